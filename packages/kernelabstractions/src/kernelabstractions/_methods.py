"""Kernels that are methods. Only these short-lived objects hold the owner, which is the first argument.

They are partials because Python makes and calls those without running any bytecode.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import kernelinterface as ki

from ._transport import with_source


def is_method(function: Any) -> bool:
    """A kernel that a class only keeps as an attribute is none."""
    if type(function) is not FunctionType:
        return False
    code, scope = function.__code__, function.__qualname__.rpartition(".")[0]
    is_in_class = bool(scope) and not scope.endswith(">")
    return is_in_class or code.co_varnames[: code.co_argcount][:1] in (("self",), ("cls",))


@ki.untraced
def bind(kernel: Any, owner: Any, /, *args: Any, **keywords: Any) -> "BoundMethod":
    return BoundMethod(kernel(*args, **keywords), owner)


class KernelMethod(functools.partial[Any]):
    # `owner.kernel`: a partial of `bind`, on the kernel and the owner.

    __slots__ = ()
    __doc__ = property(lambda self: self.args[0].__doc__)

    def __getattr__(self, name: str) -> Any:
        if name == "__wrapped__":  # Whoever called that would leave the owner out.
            raise AttributeError(name)
        return getattr(self.args[0], name)

    def __reduce__(self) -> tuple[Any, ...]:
        """The owner goes as any argument does, and its class brings the source of the other methods."""
        kernel, owner = self.args
        cls, name = owner if isinstance(owner, type) else type(owner), kernel.__name__
        found = getattr(owner, name, None)
        is_found = isinstance(found, KernelMethod) and found.args[0] is kernel
        return _load, (with_source(cls), name if is_found else kernel, owner)

    def __repr__(self) -> str:
        return f"<{repr(self.args[0])[1:-1]} of {self.args[1]!r}>"


class BoundMethod(functools.partial[None]):
    """`owner.kernel(backend)`: a partial of the bound kernel, on the owner."""

    __slots__ = ()
    func: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)

    def over(self, *sizes: Any, **options: Any) -> Callable[..., None]:
        return functools.partial(self.func.over(*sizes, **options), *self.args)

    def inspect(self, /, *args: Any, **keywords: Any) -> str:
        return self.func.inspect(*self.args, *args, **keywords)

    def explain(self, /, *args: Any, **keywords: Any) -> str:
        return self.func.explain(*self.args, *args, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        method = KernelMethod(bind, self.kernel, *self.args)
        return _load_bound, (method, self.backend, self.workgroupsize, self.ndrange)

    def __repr__(self) -> str:
        return f"<{repr(self.func)[1:-1]}, of {type(self.args[0]).__name__}>"


def _load(_cls: Any, kernel: Any, owner: Any) -> Any:
    return getattr(owner, kernel) if isinstance(kernel, str) else KernelMethod(bind, kernel, owner)


def _load_bound(method: Any, *args: Any) -> Any:
    return method(*args)
