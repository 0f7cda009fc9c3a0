"""Compiles and loads functions that are written in `language`."""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from . import jit

_T = TypeVar("_T")
METH_KEYWORDS, METH_O, METH_FASTCALL = 0x03, 0x08, 0x80


def load(*functions: Callable[..., Any], level: int) -> dict[str, int]:
    """The addresses of these functions, by name. They are never unloaded."""

    def write() -> str:
        from .translate import translate

        return translate(functions, jit.triple())

    names = [function.__name__ for function in functions]
    packages = sorted({function.__module__.partition(".")[0] for function in functions})
    code = jit.object_code([names, sys.version], write, level, packages)
    return forever(jit.Library(code, names, {})).addresses


def builtins(conventions: dict[Callable[..., Any], int]) -> dict[str, Callable[[Any], Any]]:
    """Load functions, each with its METH_ flags. By name: what makes a builtin of one, given its `self`."""
    addresses, makers = load(*conventions, level=1), dict[str, Callable[[Any], Any]]()
    new = python_function(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )

    def make(definition: int, self: Any) -> Any:
        return new(definition, self, None)

    for function, convention in conventions.items():
        text = ctypes.create_string_buffer(function.__name__.encode())
        words = (ctypes.c_int64 * 4)(ctypes.addressof(text), addresses[function.__name__], convention, 0)
        forever((text, words))
        makers[function.__name__] = functools.partial(make, ctypes.addressof(words))
    return makers


def forever(thing: _T) -> _T:
    """Keep an object alive through the interpreter's exit, when native threads may still be using it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def capsule_pointer(capsule: Any, name: bytes | None) -> int:
    return int(
        python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            capsule, name
        )
    )


def python_function(name: str, returns: Any, *takes: Any) -> Any:
    """A function of CPython's C API, typed without changing what other users of ctypes see."""
    return ctypes.PYFUNCTYPE(returns, *takes)((name, ctypes.pythonapi))
