"""The table of NumPy's functions that take device arrays, and the way to it from NumPy's protocols."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

import kernelinterface as ki

_F = TypeVar("_F", bound=Callable[..., Any])

_FUNCTIONS: dict[Any, Callable[..., Any]] = {}
_MAKERS: set[Any] = set()


def implements(*functions: Any, like: bool = False) -> Callable[[_F], _F]:
    """Registers what functions of NumPy do.

    For a method of `np.ufunc`, it gets the ufunc first. With `like`, it gets the backend of `like=` first.
    """

    def register(implementation: _F) -> _F:
        _FUNCTIONS.update(dict.fromkeys(functions, implementation))
        _MAKERS.update(functions if like else ())
        return implementation

    return register


def function(called: Any, args: tuple[Any, ...], kwargs: dict[str, Any], like: Any) -> Any:
    if called not in _FUNCTIONS:
        raise unsupported(_name(called))
    args, kwargs = _with_our_dtypes(args, kwargs)
    args = (like.backend, *args) if called in _MAKERS else args
    try:
        return _FUNCTIONS[called](*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(_FUNCTIONS[called]).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise unsupported(_name(called), f" with these arguments ({mismatch})") from None
        raise


def ufunc(called: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if called.signature and method == "__call__":
        return function(called, inputs, options, None)
    implementation = _FUNCTIONS.get(getattr(np.ufunc, method))
    if implementation is None or getattr(np, called.__name__, None) is not called:
        raise unsupported(called.__name__ + ("" if method == "__call__" else f".{method}"))
    inputs, options = _with_our_dtypes(inputs, options)
    return implementation(called, *inputs, **options)


def _with_our_dtypes(
    args: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    def ours(value: Any) -> Any:
        return ki.as_dtype(value) if ki.is_from_torch(value, "dtype") else value

    return tuple(map(ours, args)), {name: ours(value) for name, value in keywords.items()}


def _name(called: Any) -> str:
    return f"{getattr(called, '__module__', 'numpy')}.{called.__name__}"


def unsupported(name: str, detail: str = "") -> TypeError:
    return TypeError(f"{name} is not supported on device arrays{detail}: write a kernel, or use to_numpy")
