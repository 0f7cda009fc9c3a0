"""Where an array's elements lie in memory, for backends and libraries. Strides are in bytes."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

__all__ = [
    "Layout",
    "alignment",
    "byte_distance",
    "byte_span",
    "c_strides",
    "coalesce",
    "layout_of",
    "may_overlap",
]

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
    """Those of a contiguous array in C order."""
    strides = []
    for extent in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(extent, 1)
    return tuple(reversed(strides))


def byte_span(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """The first byte of a non-empty view and the one past its last, from its first element."""
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + itemsize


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


def layout_of(array: Any) -> Layout:
    """The layout of a device array or a `numpy.ndarray`."""
    if not isinstance(array, np.ndarray):
        return array.layout
    return make_layout(array.dtype, array.strides, array.__array_interface__["data"][0])


def may_overlap(a: Any, b: Any) -> bool:
    """Whether two arrays could share bytes. One on a device is taken to share none with the host's."""
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and bool(np.may_share_memory(a, b))
    shift = a.backend.distance(a.memory, b.memory) if a.backend is b.backend else None
    if shift is None or not (a.size and b.size):
        return False
    (a_low, a_high), (b_low, b_high) = (byte_span(x.shape, x.strides, x.itemsize) for x in (a, b))
    return a.offset + a_low < shift + b.offset + b_high and shift + b.offset + b_low < a.offset + a_high


def byte_distance(a: Any, b: Any) -> int:
    """From the first element of one array to that of another, which `may_overlap` it."""
    if isinstance(a, np.ndarray):
        return int(b.ctypes.data - a.ctypes.data)
    return int(a.backend.distance(a.memory, b.memory) + b.offset - a.offset)
