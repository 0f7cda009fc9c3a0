"""NumPy's views, beyond the slices, transposes and reshapes that the array handle has; and its questions."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import kernelinterface as ki

from .._algorithms.columns import broadcast_strides
from .functions import implements

_NO_BYTES = np.dtype([])
_ANCHOR = np.zeros(16, np.uint8)


def hollow(array: Any) -> Any:
    """A host array with this one's shape and strides, whose elements take no memory."""
    return np.lib.stride_tricks.as_strided(np.ndarray((), _NO_BYTES, _ANCHOR), array.shape, array.strides)


def _as_numpy_would(function: Callable[..., Any], array: Any, *args: Any, **options: Any) -> Any:
    """NumPy checks the arguments, and makes its views of a hollow array, from which ours are read off."""
    origin = hollow(array)

    def view(made: Any) -> Any:
        if not isinstance(made, np.ndarray):  # Its one element.
            return array[...]
        offset = made.ctypes.data - origin.ctypes.data if made.size else 0
        return array.restride(made.shape, made.strides, offset, writeable=made.flags.writeable)

    made = function(origin, *args, **options)
    return [*map(view, made)] if isinstance(made, list) else view(made)


def _each(function: Callable[..., Any], *arrays: Any) -> Any:
    views = [_as_numpy_would(function, x) if isinstance(x, ki.DeviceArray) else function(x) for x in arrays]
    return views[0] if len(views) == 1 else tuple(views)


for _function in (
    *(np.squeeze, np.expand_dims, np.moveaxis, np.rollaxis, np.swapaxes, np.transpose, np.matrix_transpose),
    *(np.flip, np.fliplr, np.flipud, np.rot90, np.diagonal, np.lib.stride_tricks.sliding_window_view),
    *(np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit),
):
    implements(_function)(functools.partial(_as_numpy_would, _function))
for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    implements(_function)(functools.partial(_each, _function))


@implements(np.unstack)
def _unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    moved = np.moveaxis(x, axis, 0)
    return tuple(moved[k, ...] for k in range(len(moved)))


@implements(np.reshape)
def _reshape(a: Any, /, shape: Any, *, copy: bool | None = None) -> Any:
    result = (a.copy() if copy else a).reshape(shape)
    if copy is False and result.allocation is not a.allocation:
        raise ValueError("copy=False, but this reshape needs a copy")
    return result


def reinterpreted(array: ki.DeviceArray, dtype: Any = None) -> ki.DeviceArray:
    """`ndarray.view`."""
    dtype = array.dtype if dtype is None else ki.similar(array, 0, dtype).dtype  # That checks it.
    if dtype.itemsize == array.itemsize:
        return array.restride(array.shape, array.strides, dtype=dtype)
    if not array.ndim or (array.shape[-1] > 1 and array.strides[-1] != array.itemsize):
        raise ValueError("to change to a dtype of another size, the last axis must be contiguous")
    length, rest = divmod(array.shape[-1] * array.itemsize, dtype.itemsize)
    if rest:
        raise ValueError(f"the last axis does not hold a whole number of {dtype}")
    return array.restride((*array.shape[:-1], length), (*array.strides[:-1], dtype.itemsize), dtype=dtype)


@implements(np.broadcast_to)
def broadcast_to(array: ki.DeviceArray, shape: Any) -> ki.DeviceArray:
    shape = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    if np.broadcast_shapes(array.shape, shape) != shape:
        raise ValueError(f"cannot broadcast an array of shape {array.shape} to {shape}")
    return array.restride(shape, broadcast_strides(array, array.ndim, shape), writeable=False)


@implements(np.broadcast_arrays)
def broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    ki.get_backend(arrays)
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(array if array.shape == shape else broadcast_to(array, shape) for array in arrays)


@implements(np.real)
def real(val: ki.DeviceArray) -> ki.DeviceArray:
    return _part(val, 0) if val.dtype.kind == "c" else val


@implements(np.imag)
def imag(val: ki.DeviceArray) -> ki.DeviceArray:
    if val.dtype.kind == "c":
        return _part(val, 1)
    return broadcast_to(ki.zeros(val.backend, (), val.dtype), val.shape)


def _part(array: ki.DeviceArray, which: int) -> ki.DeviceArray:
    size = array.itemsize // 2
    return array.restride(array.shape, array.strides, which * size, f"f{size}")


@implements(np.result_type)
def _result_type(*args: Any) -> Any:
    return np.result_type(*(x.dtype if isinstance(x, ki.DeviceArray) else x for x in args))


implements(np.ravel)(lambda a: a.reshape(-1))
implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a, axis=None: np.size(hollow(a), axis))
implements(np.iscomplexobj)(lambda x: x.dtype.kind == "c")
implements(np.isrealobj)(lambda x: x.dtype.kind != "c")
implements(np.can_cast)(lambda from_, to, casting="safe": np.can_cast(from_.dtype, to, casting))
