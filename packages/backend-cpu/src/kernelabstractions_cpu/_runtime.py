"""Compiles and loads the functions of `_native`."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from . import _jit

_T = TypeVar("_T")


def load(*functions: Callable[..., Any], level: int) -> dict[str, int]:
    """The addresses of these functions, by name. They are never unloaded."""

    def write() -> str:
        from ._native.translate import translate

        return translate(functions, _jit.triple())

    names = [function.__name__ for function in functions]
    code = _jit.object_code([names, sys.version], write, level)
    return forever(_jit.Library(code, names, {})).addresses


def forever(thing: _T) -> _T:
    """Keep an object alive through the interpreter's exit, when native threads may still be using it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def python_function(name: str, returns: Any, *takes: Any) -> Any:
    """A function of CPython's C API, typed without changing what other users of ctypes see."""
    return ctypes.PYFUNCTYPE(returns, *takes)((name, ctypes.pythonapi))
