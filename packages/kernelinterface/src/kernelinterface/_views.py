"""The arithmetic of array views: shapes, strides and offsets, with no memory involved."""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]


class Layout(NamedTuple):
    """What compiled code is specialised on, of an array."""

    dtype: np.dtype[Any]
    ndim: int
    unit_axis: int | None
    """The last axis if its elements are adjacent, else the first if they are, else None."""
    aligned: bool
    """Whether the address and every stride are multiples of `alignment(dtype)`."""


def alignment(dtype: np.dtype[Any]) -> int:
    """The size of the widest real scalar in `dtype`."""
    if dtype.fields is not None:
        return max((alignment(field[0].base) for field in dtype.fields.values()), default=1)
    return max(dtype.itemsize // (2 if dtype.kind == "c" else 1), 1)


def make_layout(dtype: np.dtype[Any], strides: Shape, address: int) -> Layout:
    unit_axis = None
    if strides and strides[-1] == dtype.itemsize:
        unit_axis = len(strides) - 1
    elif strides and strides[0] == dtype.itemsize:
        unit_axis = 0
    return Layout(dtype, len(strides), unit_axis, math.gcd(address, *strides) % alignment(dtype) == 0)


@functools.lru_cache(1024)
def c_strides(shape: Shape, itemsize: int) -> Shape:
    strides = []
    for extent in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(extent, 1)
    return tuple(reversed(strides))


def is_c_contiguous(shape: Shape, strides: Shape, itemsize: int) -> bool:
    expected = c_strides(shape, itemsize)
    return 0 in shape or all(n == 1 or s == e for n, s, e in zip(shape, strides, expected))


def byte_span(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """The first byte of a non-empty view and the one past its last, from its first element."""
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + itemsize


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


def resolve_shape(shape: Shape, size: int) -> Shape:
    """`shape` with its -1 worked out."""
    known = math.prod(extent for extent in shape if extent != -1)
    if shape.count(-1) == 1 and known > 0:
        result = tuple(size // known if extent == -1 else extent for extent in shape)
    else:
        result = shape
    if min(result, default=0) < 0 or math.prod(result) != size:
        raise ValueError(f"cannot reshape an array of size {size} into shape {shape}")
    return result


def coalesce(shape: Shape, *strides: Shape) -> tuple[Shape, list[Shape]]:
    """The fewest axes that visit the same elements, in the same order, in each of several views."""
    axes: list[tuple[int, Shape]] = []
    for extent, steps in zip(shape, zip(*strides)):
        if extent == 1:
            continue
        if axes and axes[-1][1] == tuple(extent * step for step in steps):
            axes[-1] = (axes[-1][0] * extent, steps)
        else:
            axes.append((extent, steps))
    return tuple(extent for extent, _ in axes), [tuple(s[k] for _, s in axes) for k in range(len(strides))]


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
