"""The way to a compiler's pickling. Only a compiler knows what must travel with a function."""

from collections.abc import Callable
from typing import Any

from ._plugins import provider


def reduce_with_source(owner: Any, rebuild: Callable[..., Any], *args: Any) -> str | tuple[Any, ...]:
    """What a kernel's `__reduce__` returns: its name if it can be imported, else `rebuild(*args)`.

    The functions and classes that `args` reach go by value unless they can be imported, with their source.
    """
    pickling = provider("pickling", "pickling a kernel needs the kernelcompiler package")
    return pickling.reduce_with_source(owner, rebuild, args)
