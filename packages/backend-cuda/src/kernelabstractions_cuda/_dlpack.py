"""DLPack's capsules, read and written."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelcompiler.runtime.adoption import View

CUDA, CUDA_MANAGED = 2, 13
_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_DTYPES = {(_CODES[dtype.kind], 8 * dtype.itemsize): dtype for dtype in ki.ALL_TYPES}
_READ_ONLY = 1


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: Any) -> tuple[_Tensor, bool]:
    """The tensor, and whether it may be writeable. Old producers cannot say."""
    name = _name_of(capsule)
    if name == b"dltensor_versioned":
        managed = _Versioned.from_address(_pointer_of(capsule, name))
        return managed.tensor, not managed.flags & _READ_ONLY
    return _Tensor.from_address(_pointer_of(capsule, b"dltensor")), True


def read(capsule: Any) -> View:
    """The capsule is not consumed: it keeps the memory alive, and releases it when it is collected."""
    tensor, writeable = _open(capsule)
    dtype, rank = _DTYPES.get((tensor.code, tensor.bits)), tensor.ndim
    if dtype is None or tensor.lanes != 1:
        raise TypeError(
            f"kernels cannot use this array's type, which NumPy lacks (DLPack code {tensor.code}, "
            f"{tensor.bits} bits): convert it, as to float32"
        )
    shape = tuple(tensor.shape[:rank]) if rank else ()
    if rank and (steps := tensor.strides):
        strides = tuple([step * dtype.itemsize for step in steps[:rank]])
    else:
        strides = ki.layouts.c_strides(shape, dtype.itemsize)
    return View(tensor.data + tensor.byte_offset, shape, strides, dtype, writeable)


def write(interface: dict[str, Any], owner: object, device: int, max_version: Any) -> Any:
    """A capsule for an array interface. NumPy makes it: its deleter is safe on any thread, and at exit."""
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).__dlpack__(
        max_version=max_version
    )
    tensor, _ = _open(capsule)
    tensor.device_type, tensor.device = CUDA, device
    return capsule
