"""Referring to host objects from compiled code, which backends keep for as long as the process lasts.

A user's function, class or module leads to all of its globals. If compiled code kept one alive, dropped
arrays would never be freed, and Python would not flush a script's open files at exit.
"""

import contextlib
import functools
import sys
import weakref
from types import ModuleType
from typing import Any

from kernelinterface import sources

_IMMUTABLE_TYPE = 1 << 8


class Pinned:
    """An object that compares by identity, and is kept alive."""

    __slots__ = ("object", "id")

    def __init__(self, thing: Any) -> None:
        self.object, self.id = thing, id(thing)

    def __hash__(self) -> int:
        return self.id

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Pinned) and other.id == self.id and other.object is self.object


class Watched(Pinned):
    """One that is not kept alive. Once it is gone its `object` is None, and no launch can bring it again."""

    __slots__ = ("reference",)

    def __init__(self, thing: Any) -> None:
        self.reference, self.id = weakref.ref(thing), id(thing)

    @property
    def object(self) -> Any:
        return self.reference()


def watch(thing: Any) -> Pinned:
    """`Watched`, unless it lives for good anyway, or cannot be."""
    if type(thing).__weakrefoffset__ and not is_fixed(thing):
        with contextlib.suppress(TypeError):
            return Watched(thing)
    return Pinned(thing)


def is_fixed_module(name: Any) -> bool:
    """Whether it is of Python, NumPy, SciPy or this project, whose functions and classes nobody alters."""
    return (
        str(name).partition(".")[0] in ("numpy", "scipy")
        or sources.is_ours(name)
        or sources.is_standard(name)
    )


def is_fixed(thing: Any) -> bool:
    """Whether it is such a module, or a function or class that one has by name, or a class written in C.

    What those modules make for a user, as `make_dataclass` does, may claim to be theirs.
    """
    if isinstance(thing, ModuleType):
        return sys.modules.get(name := vars(thing).get("__name__", "")) is thing and is_fixed_module(name)
    if isinstance(thing, type) and thing.__flags__ & _IMMUTABLE_TYPE:
        return True
    if not callable(thing) or not is_fixed_module(module := str(getattr(thing, "__module__", None))):
        return False
    names = str(getattr(thing, "__qualname__", "")).split(".")
    return (
        functools.reduce(lambda owner, name: getattr(owner, name, None), names, sys.modules.get(module))
        is thing
    )
