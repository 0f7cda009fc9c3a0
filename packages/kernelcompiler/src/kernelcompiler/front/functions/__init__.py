"""The functions that the compiler implements itself, found by identity. Each module loads on first use.

To add one, write it in the kernel language in a module of `library`, and name it in one of `_MODULES`:

    implements(np.cross)(from_library("algebra", "cross"))

A ufunc needs only the function, under the ufunc's name, in `library.floats`, `integers` or `complexes`.
What the language cannot say is a `Handler` of its own, which emits IR.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .. import calls

Handler: TypeAlias = Callable[..., Any]
"""Takes the context, then the call's arguments as values, and gives a value."""
_H = TypeVar("_H", bound=Handler)

_MODULES = (
    "intrinsics",
    "python",
    "iterables",
    "maths",
    "numpy_scalars",
    "numpy_arrays",
    "views",
    "reductions",
    "products",
    "numpy_library",
    "loops",
    "groups",
    "aliasing",
    "decompositions",
    "derivatives",
)
_handlers: dict[int, tuple[Any, Handler]] = {}
_methods: dict[str, Handler] = {}

WRITE_IT_OUT = "Write it as a loop in a plain Python function, or compute it before the launch."
# By the start of the function's full name.
_HINTS = {
    ("np.random.", "random."): "Use ka.rng(seed).",
    ("kernelinterface.", "kernelabstractions."): "It is a function of the host's: call it before the launch.",
    ("filter", "itertools."): "Write a generator expression, or a loop.",
    ("warnings.", "logging."): "Use print, or raise.",
    ("scipy.special.",): "The math module has erf, erfc, gamma and lgamma. Write others as plain functions.",
}


def implements(*things: Any, method: str | None = None) -> Callable[[_H], _H]:
    """Register the handler of some functions, and of the method of numbers and arrays with this name."""

    def register(handler: _H) -> _H:
        _handlers.update((id(thing), (thing, handler)) for thing in things if thing is not None)
        if method:
            _methods[method] = handler
        return handler

    return register


def from_library(module: str, name: str) -> Handler:
    """The handler that inlines a function of `library`."""
    return lambda cx, *args, **keywords: calls.call_library(cx, module, name, *args, **keywords)


def _find(look: Callable[[], Any]) -> Any:
    for name in _MODULES:
        if found := look():
            return found
        _load(name)
    return look()


@functools.cache
def _load(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")


def handler_for(thing: Any) -> Handler | None:
    is_dtype = isinstance(thing, type) and issubclass(thing, np.generic)
    if is_dtype or (isinstance(thing, np.ufunc) and thing.signature is None):
        return _load("numpy_scalars").handler_for(thing)
    found = _find(lambda: _handlers.get(id(thing)))
    return found and found[1]


def program_handler(cx: Any, thing: Any) -> Handler | None:
    """As `handler_for`, with those that only programs have, or that take the place of a kernel's there."""
    return _load("programs").handler_for(cx, thing, handler_for(thing))


def under_derivative(cx: Any, thing: Any, args: Any) -> Any:
    """The library's function that is then called in its place, if there is one."""
    return _load("derivatives").stand_in(cx, thing, args)


def method_for(name: str) -> Handler | None:
    return _find(lambda: _methods.get(name))


def refusal(thing: Any) -> tuple[str, str]:
    """The message and the hint for something callable that has no handler."""
    if isinstance(thing, type) and issubclass(thing, BaseException):
        return "an exception cannot be made before it is raised", f'Write raise {thing.__name__}("...").'
    name = _full_name(thing)
    if isinstance(thing, np.ufunc) and "." not in name:
        hint = "Call the plain function. Numba's @vectorize keeps it, unless it has target='parallel'."
        return f"the compiled ufunc {name} cannot be used in a kernel", hint
    hint = next((hint for starts, hint in _HINTS.items() if name.startswith(starts)), WRITE_IT_OUT)
    return f"{name} cannot be used in a kernel", hint


def _full_name(thing: Any) -> str:
    owner = getattr(thing, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{_full_name(owner)}.{thing.__name__}"
    if isinstance(thing, np.ufunc):  # Not all of them say where they are from.
        home = next(
            (m for m in ("numpy", "scipy.special") if hasattr(sys.modules.get(m), thing.__name__)), ""
        )
    else:
        home = getattr(thing, "__module__", None) or type(owner).__module__
    parts = [*home.removeprefix("_").split("."), getattr(thing, "__name__", type(thing).__name__)]
    return ".".join(
        {"numpy": "np"}.get(part, part) for part in parts if part not in ("builtins", "_main__", "")
    )
