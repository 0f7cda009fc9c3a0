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
    return 0 in shape or all(n == 1 or s == e for n, s, e in zip(shape, strides, expected))


def basic_index(shape: Shape, strides: Shape, key: Any) -> tuple[Shape, Shape, int]:
    """The shape, strides and byte offset that NumPy's basic indexing gives."""
    entries = list(key) if isinstance(key, tuple) else [key]
    used = sum(entry is not None and entry is not Ellipsis for entry in entries)
    ellipses = [at for at, entry in enumerate(entries) if entry is Ellipsis]
    if used > len(shape):
        raise IndexError(f"too many indices: the array has {len(shape)} axes, but {used} were indexed")
    if len(ellipses) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    at = ellipses[0] if ellipses else len(entries)
    entries[at : at + 1] = [slice(None)] * (len(shape) - used)
    axes, offset, axis = [], 0, 0
    for entry in entries:
        if entry is None:
            axes.append((1, 0))
            continue
        if isinstance(entry, slice):
            picked = range(shape[axis])[entry]
            axes.append((len(picked), strides[axis] * (picked.step if len(picked) > 1 else 1)))
            offset += strides[axis] * picked.start if picked else 0
        else:
            offset += strides[axis] * position(entry, axis, shape[axis])
        axis += 1
    return tuple(extent for extent, _ in axes), tuple(stride for _, stride in axes), offset


def position(entry: Any, axis: int, extent: int) -> int:
    """An index along one axis, checked and counted from the start."""
    if isinstance(entry, bool) or not isinstance(entry, int | np.integer):
        raise TypeError(
            f"a device array is indexed by ints, slices, None and ..., not {type(entry).__name__}; "
            "select by a mask with ka.compress"
        )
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
