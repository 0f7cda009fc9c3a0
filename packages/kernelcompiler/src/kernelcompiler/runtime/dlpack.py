"""DLPack's capsules, read and written."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

import kernelinterface as ki

from .adoption import View, without_memory

_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_BFLOAT16 = 4, 16
_DTYPES = {(_CODES[dtype.kind], 8 * dtype.itemsize): dtype for dtype in ki.ALL_TYPES} | {
    _BFLOAT16: "bfloat16"
}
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


def _open(capsule: Any) -> tuple[_Tensor, bool | None]:
    """The tensor, and whether it is writeable. Old producers cannot say."""
    name = _name_of(capsule)
    if name == b"dltensor_versioned":
        managed = _Versioned.from_address(_pointer_of(capsule, name))
        return managed.tensor, not managed.flags & _READ_ONLY
    return _Tensor.from_address(_pointer_of(capsule, b"dltensor")), None


def read(foreign: Any, is_writeable: bool, **options: Any) -> tuple[View, object]:
    """With the capsule, which is not consumed: it releases the memory when it is collected.

    `is_writeable` answers for an old producer, and `options` go to `__dlpack__`.
    """
    try:
        capsule = foreign.__dlpack__(**options, max_version=(1, 0))
    except TypeError:  # The protocol's way to tell an older producer.
        capsule = foreign.__dlpack__(**options)
    tensor, writeable = _open(capsule)
    if (tensor.code, tensor.bits) not in _DTYPES or tensor.lanes != 1:
        raise TypeError(
            f"kernels cannot use this array's type (DLPack code {tensor.code}, {tensor.bits} bits): "
            "convert it, as to float32"
        )
    dtype, rank = ki.as_dtype(_DTYPES[tensor.code, tensor.bits]), tensor.ndim
    shape = tuple(tensor.shape[:rank]) if rank else ()
    if rank and (steps := tensor.strides):
        strides = tuple([step * dtype.itemsize for step in steps[:rank]])
    else:
        strides = ki.layouts.c_strides(shape, dtype.itemsize)
    writeable = is_writeable if writeable is None else writeable
    return View(tensor.data + tensor.byte_offset, shape, strides, dtype, writeable), capsule


def to_numpy(foreign: Any) -> Any:
    """`np.from_dlpack`, which also takes bfloat16."""
    try:
        array = np.from_dlpack(foreign)
    except (BufferError, RuntimeError):  # NumPy has used both for a type that it lacks.
        pass
    else:
        if array.flags.owndata and array.size:  # What NumPy makes of a null pointer.
            raise without_memory(foreign)
        return array
    view, capsule = read(foreign, is_writeable=False)
    if not all(view.shape):
        return np.empty(view.shape, view.dtype)
    if not view.address:
        raise without_memory(foreign)
    return _over(view, capsule).view(view.dtype)


def write(view: View, owner: object, device: tuple[int, int], max_version: Any) -> Any:
    """NumPy makes the capsule: its deleter is safe on any thread, and at exit."""
    is_bfloat16 = view.dtype.name == "bfloat16"
    array = _over(view._replace(dtype=np.dtype(np.uint16)) if is_bfloat16 else view, owner)
    capsule = array.__dlpack__(max_version=max_version)
    tensor, _ = _open(capsule)
    tensor.device_type, tensor.device = device
    if is_bfloat16:
        tensor.code, tensor.bits = _BFLOAT16
    return capsule


def _over(view: View, owner: object) -> Any:
    return np.asarray(SimpleNamespace(__array_interface__=view.interface(), owner=owner))
