"""CPython's and NumPy's structs, as far as `executor` reads them."""

import ctypes
import functools

import numpy as np

from kernelcompiler.runtime.native.language import WORD, Pointer, Record, position


class _Header(Record):
    """The counts of an object's references, which take more room without the GIL."""


_Header.SIZE = object.__basicsize__ - WORD


class PyObject(_Header):
    type: int


class PyVarObject(PyObject):
    length: int


TUPLE_ITEMS = tuple.__basicsize__


CLASS_VERSION = PyObject.SIZE // WORD + 46
"""The word of a class that starts with `tp_version_tag`. A change to the class makes it 0, and then new."""


class NumPyArray(PyObject):
    data: int
    ndim: int  # A C int, like `flags`.
    shape: Pointer
    strides: Pointer
    base: int
    dtype: int
    flags: int


WRITEABLE = 0x400


@functools.cache
def are_as_described() -> bool:
    """Whether known objects of this interpreter hold what the records say, where they say."""
    if WORD != ctypes.sizeof(ctypes.c_void_p):
        return False
    whole = np.zeros((3, 5, 7), np.int16)
    view = whole[1:, ::2]
    view.flags.writeable = False
    items = whole, view, None
    return (
        _words(id(items) + _Header.SIZE, 2) == [id(tuple), len(items)]
        and _words(id(items) + TUPLE_ITEMS, len(items)) == list(map(id, items))
        and _class_is_as_described()
        and np.ndarray.__basicsize__ >= NumPyArray.SIZE
        and all(map(_array_is_as_described, (whole, view)))
    )


def _class_is_as_described() -> bool:
    cls, versions = type("Probe", (), {}), set()
    for name in "abc":
        setattr(cls, name, None)
        getattr(cls, name)
        versions.add(ctypes.c_uint(_words(id(cls), CLASS_VERSION + 1)[-1]).value)
    return len(versions - {0}) == 3


def _array_is_as_described(array: "np.typing.NDArray[np.int16]") -> bool:
    words = _words(id(array), NumPyArray.SIZE // WORD)
    field = {name: words[position(name)] for name in ("type", *NumPyArray.__annotations__)}
    # The pointers are followed only once all around them has proved right.
    return (
        (field["type"], field["data"], field["dtype"]) == (id(np.ndarray), array.ctypes.data, id(array.dtype))
        and ctypes.c_int(field["ndim"]).value == array.ndim
        and field["base"] == (0 if array.base is None else id(array.base))
        and bool(field["flags"] & WRITEABLE) == array.flags.writeable
        and _words(field["shape"], array.ndim) == list(array.shape)
        and _words(field["strides"], array.ndim) == list(array.strides)
    )


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address))
