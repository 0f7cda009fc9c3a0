"""NumPy's views, beyond the slices, transposes and reshapes that the array handle has."""

import operator
from typing import Any

import numpy as np

import kernelinterface as ki

from .._algorithms.columns import broadcast_strides


def broadcast_to(array: ki.DeviceArray, shape: Any) -> ki.DeviceArray:
    shape = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    if np.broadcast_shapes(array.shape, shape) != shape:
        raise ValueError(f"cannot broadcast an array of shape {array.shape} to {shape}")
    return array.restride(shape, broadcast_strides(array, array.ndim, shape), writeable=False)


def real(val: ki.DeviceArray) -> ki.DeviceArray:
    return _part(val, 0) if val.dtype.kind == "c" else val


def imag(val: ki.DeviceArray) -> ki.DeviceArray:
    if val.dtype.kind == "c":
        return _part(val, 1)
    return broadcast_to(ki.zeros(val.backend, (), val.dtype), val.shape)


def _part(array: ki.DeviceArray, which: int) -> ki.DeviceArray:
    size = array.itemsize // 2
    return array.restride(array.shape, array.strides, which * size, f"f{size}")
