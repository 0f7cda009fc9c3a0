"""The functions that the compiler implements itself, found by identity. Each module loads on first use."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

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
    "reductions",
    "groups",
)
_handlers: dict[int, tuple[Any, Handler]] = {}
_methods: dict[str, Handler] = {}

_HINTS = {
    "numpy.random": "Use ka.rng(seed).",
    "random": "Use ka.rng(seed).",
    "kernel": "It is a function of the host's: call it before the launch.",
}


def implements(*things: Any, method: str | None = None) -> Callable[[_H], _H]:
    """Register the handler of some functions, and of the method of numbers and arrays with this name."""

    def register(handler: _H) -> _H:
        _handlers.update((id(thing), (thing, handler)) for thing in things if thing is not None)
        if method:
            _methods[method] = handler
        return handler

    return register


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


def method_for(name: str) -> Handler | None:
    return _find(lambda: _methods.get(name))


def hint_for(thing: Any) -> str:
    module = str(getattr(thing, "__module__", None) or type(getattr(thing, "__self__", None)).__module__)
    default = "Write it as a loop in a plain Python function, or compute it before the launch."
    return next((hint for prefix, hint in _HINTS.items() if module.lstrip("_").startswith(prefix)), default)
