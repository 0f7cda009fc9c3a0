"""For native code that has no GIL. An error is a new reference to a Python exception, or 0 for none."""

from . import system
from .language import WORD, Pointer, stack


def check_signals() -> int:
    state = system.PyGILState_Ensure()
    error = take_error() if system.PyErr_CheckSignals() else 0
    system.PyGILState_Release(state)
    return error


def take_error() -> int:
    """The exception that is set. It needs the GIL."""
    parts = Pointer(stack(3 * WORD))
    system.PyErr_Fetch(parts, parts + WORD, parts + 2 * WORD)
    system.PyErr_NormalizeException(parts, parts + WORD, parts + 2 * WORD)
    system.Py_DecRef(parts[0])
    system.Py_DecRef(parts[2])
    return parts[1]


def out_of_memory() -> int:
    state = system.PyGILState_Ensure()
    system.PyErr_NoMemory()
    error = take_error()
    system.PyGILState_Release(state)
    return error


def call_python(function: int, number: int) -> int:
    """Call it with an int, and give what it raises."""
    state = system.PyGILState_Ensure()
    args = Pointer(stack(WORD))
    args[0] = system.PyLong_FromLongLong(number)
    result = system.PyObject_Vectorcall(function, args, 1, 0) if args[0] else 0
    error = 0 if result else take_error()
    system.Py_DecRef(result)
    system.Py_DecRef(args[0])
    system.PyGILState_Release(state)
    return error
