"""What functions of whole arrays share: axes, and loops that are unrolled for small arrays."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

import kernelinterface as ki

from .primitives import by_size, is_small, on_host, tabulate

__kernel_library__ = True


def _one_axis(axis: Any, ndim: int) -> int:
    return normalize_axis_index(axis, ndim)


def _axes(axis: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else tuple(normalize_axis_tuple(axis, ndim))


def one_axis(axis: Any, ndim: int) -> int:
    return on_host(_one_axis, axis, ndim)


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """None stands for them all."""
    return on_host(_axes, axis, ndim)


def flat(a: Any) -> Any:
    """Its elements in a row, only to be read."""
    a = np.asarray(a)
    return a if a.ndim == 1 else a.ravel()


def with_axis(a: Any, axis: Any) -> tuple[Any, int]:
    """An array and one of its axes. None flattens it."""
    return (flat(a), 0) if axis is None else (np.asarray(a), one_axis(axis, np.ndim(a)))


def vector(a: Any, name: str) -> Any:
    a = np.asarray(a)
    if a.ndim != 1:
        raise TypeError(f"np.{name} needs a 1-d array, not a {a.ndim}-d one")
    return a


def replaced(items: tuple[Any, ...], axis: int, *new: Any) -> tuple[Any, ...]:
    """A shape or an index, with any number of entries in place of one."""
    return *items[:axis], *new, *items[axis + 1 :]


def along(axis: int, entry: Any) -> tuple[Any, ...]:
    """A subscript for one axis."""
    return *[slice(None)] * axis, entry


def sized(function: Any, *arrays: Any) -> Any:
    """`by_size` for a function that serves both sizes. Small arrays reach it with constant shapes."""
    return by_size(function, function, *arrays)


def steps(array: Any, iterable: Any) -> Any:
    """For a loop that indexes the array. It is unrolled if that keeps the array in registers."""
    return ki.unroll(iterable) if is_small(array) else iterable


def rows(a: Any, axis: int) -> Any:
    """The subscript of each 1-d run along an axis."""
    others = steps(a, np.ndindex(replaced(a.shape, axis)))
    return map(lambda at: (*at[:axis], slice(None), *at[axis:]), others)  # noqa: C417


def kept(result: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    """The result of reducing `a`, with the axes that `keepdims` asks for."""
    return np.expand_dims(result, axes_of(axis, np.ndim(a))) if keepdims else result


def each(function: Any, a: Any) -> Any:
    """A function of a NumPy scalar, for a number or for each element of an array."""
    a = np.asarray(a)
    return sized(lambda a: tabulate(a.shape, lambda *at: function(a[at])), a) if a.ndim else function(a[()])
