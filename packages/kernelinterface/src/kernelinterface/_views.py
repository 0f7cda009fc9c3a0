"""The arithmetic of array views: shapes, strides and offsets, with no memory involved."""

import operator
from typing import Any

import numpy as np

from .layouts import Shape, c_strides, coalesce

_NO_BYTES = np.dtype([])


def hollow(shape: Any) -> Any:
    """An array with no memory, on which NumPy reads and checks the arguments of a method."""
    return np.empty(shape, _NO_BYTES)


def is_c_contiguous(shape: Shape, strides: Shape, itemsize: int) -> bool:
    expected = c_strides(shape, itemsize)
    if strides == expected:
        return True
    return 0 in shape or all(n == 1 or s == e for n, s, e in zip(shape, strides, expected))


def basic_index(shape: Shape, strides: Shape, key: Any) -> tuple[Shape, Shape, int] | None:
    """The shape, strides and byte offset that NumPy's basic indexing gives. None for any other key."""
    entries = key if isinstance(key, tuple) else (key,)
    used = ellipses = 0
    for entry in entries:
        if entry is Ellipsis:
            ellipses += 1
        elif type(entry) is slice or type(entry) is int or isinstance(entry, np.integer):
            used += 1
        elif entry is not None:
            return None
    if used > len(shape):
        raise IndexError(f"too many indices: the array has {len(shape)} axes, but {used} were indexed")
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    new_shape: Shape = ()
    new_strides: Shape = ()
    offset = axis = 0
    for entry in entries:
        if type(entry) is slice:
            start, stop, step = entry.indices(shape[axis])
            length, stride = len(range(start, stop, step)), strides[axis]
            new_shape += (length,)
            new_strides += (stride * step if length > 1 else stride,)
            offset += stride * start if length else 0
            axis += 1
        elif entry is None:
            new_shape, new_strides = (*new_shape, 1), (*new_strides, 0)
        elif entry is Ellipsis:
            start, axis = axis, axis + len(shape) - used
            new_shape, new_strides = new_shape + shape[start:axis], new_strides + strides[start:axis]
        else:
            offset += strides[axis] * position(entry, axis, shape[axis])
            axis += 1
    return new_shape + shape[axis:], new_strides + strides[axis:], offset


def position(entry: Any, axis: int, extent: int) -> int:
    """An index along one axis, checked and counted from the start."""
    index = operator.index(entry)
    if not -extent <= index < extent:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {extent}")
    return index % extent


def reshaped_strides(shape: Shape, strides: Shape, itemsize: int, new_shape: Shape) -> Shape | None:
    """The strides of a view with `new_shape`, or None if only a copy can have it."""
    if is_c_contiguous(shape, strides, itemsize):
        return c_strides(new_shape, itemsize)
    extents, (steps,) = coalesce(shape, strides)
    runs = list(zip(extents, steps))
    result, left, step = [], 1, itemsize
    for extent in reversed(new_shape):
        if left == 1 and extent != 1:
            left, step = runs.pop()
        if left % extent:
            return None
        result.append(step)
        left, step = left // extent, step * extent
    return tuple(reversed(result))
