"""Compiles and loads functions that are written in `language`."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from . import jit

_T = TypeVar("_T")


def load(*functions: Callable[..., Any], level: int) -> dict[str, int]:
    """The addresses of these functions, by name. They are never unloaded."""

    def write() -> str:
        from .translate import translate

        return translate(functions, jit.triple())

    names = [function.__name__ for function in functions]
    packages = sorted({function.__module__.partition(".")[0] for function in functions})
    code = jit.object_code([names, sys.version], write, level, packages)
    return forever(jit.Library(code, names, {})).addresses


def forever(thing: _T) -> _T:
    """Keep an object alive through the interpreter's exit, when native threads may still be using it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def python_function(name: str, returns: Any, *takes: Any) -> Any:
    """A function of CPython's C API, typed without changing what other users of ctypes see."""
    return ctypes.PYFUNCTYPE(returns, *takes)((name, ctypes.pythonapi))
