"""NumPy's functions that copy elements into a new arrangement."""

from typing import Any

import numpy as np

import kernelinterface as ki

from .axes import along, flat, one_axis, replaced, sized, with_axis
from .primitives import tabulate

__kernel_library__ = True


def _parts(arrays: Any) -> list[Any]:
    parts = [np.asarray(part) for part in arrays]
    if not parts:
        raise TypeError("need at least one array to join")
    return parts


def concatenate(arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Any:
    parts = [flat(part) if axis is None else part for part in _parts(arrays)]
    if any(part.ndim != parts[0].ndim for part in parts):
        raise TypeError("all the input arrays must have the same number of dimensions")
    axis = one_axis(0 if axis is None else axis, parts[0].ndim)
    dtype = np.result_type(*parts) if dtype is None else dtype
    if not all(np.can_cast(part.dtype, dtype, "same_kind") for part in parts):
        raise TypeError(f"these arrays cannot be joined as {np.dtype(dtype)}: use astype")
    for part in parts[1:]:
        if replaced(part.shape, axis) != replaced(parts[0].shape, axis):
            raise ValueError(f"cannot join the shapes {parts[0].shape} and {part.shape} along axis {axis}")

    def join(*parts: Any) -> Any:
        length = sum([part.shape[axis] for part in parts])
        result, start = np.empty(replaced(parts[0].shape, axis, length), dtype), 0
        for part in parts:
            stop = start + part.shape[axis]
            result[along(axis, slice(start, stop))] = part.astype(dtype, copy=False)
            start = stop
        return result

    return sized(join, *parts)


def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Any:
    return concatenate([np.expand_dims(part, axis) for part in _parts(arrays)], axis, dtype=dtype)


def hstack(tup: Any, *, dtype: Any = None) -> Any:
    parts = [np.atleast_1d(part) for part in _parts(tup)]
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype)


def vstack(tup: Any, *, dtype: Any = None) -> Any:
    return concatenate([np.atleast_2d(part) for part in tup], dtype=dtype)


def column_stack(tup: Any) -> Any:
    return concatenate([np.atleast_2d(part).T if part.ndim < 2 else part for part in _parts(tup)], 1)


def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((arr, values), axis)


def _moved(a: Any, axis: int, length: int, source: Any) -> Any:
    """An array that has at each position along the axis what `a` has at `source(position)`."""
    shape = replaced(a.shape, axis, length)
    return tabulate(shape, lambda *at: a[replaced(at, axis, source(at[axis]))])


def _rolled(a: Any, shift: Any, axis: int) -> Any:
    def run(a: Any) -> Any:
        length = a.shape[axis]
        part = abs(int(shift)) % max(length, 1)  # A small shift gives a constant, and so no checks.
        distance = length - part if shift < 0 else part
        return _moved(a, axis, length, lambda k: k - distance)

    return sized(run, a)


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None:
        rolled = roll(flat(a), shift, 0)
        return rolled if a.ndim == 1 else rolled.reshape(a.shape)
    shifts, axes = [tuple(x) if np.ndim(x) else (x,) for x in (shift, axis)]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise TypeError("np.roll needs a shift for each axis")
    for k in ki.unroll(range(max(len(shifts), len(axes)))):
        a = _rolled(a, shifts[k % len(shifts)], one_axis(axes[k % len(axes)], a.ndim))
    return a


def take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise TypeError('the mode of np.take is "raise", "wrap" or "clip"')
    (a, axis), indices = with_axis(a, axis), np.asarray(indices)
    if not np.can_cast(indices.dtype, np.int64, "same_kind"):
        raise TypeError(f"np.take needs integers as indices, not {indices.dtype}")
    indices, length = indices.astype(np.int64, copy=False), a.shape[axis]
    if mode != "raise":
        indices = indices % max(length, 1) if mode == "wrap" else np.clip(indices, 0, length - 1)
    return a[along(axis, np.asarray(indices))]


def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, axis = with_axis(arr, axis)
    if indices.ndim != arr.ndim or indices.dtype.kind not in "iu":
        raise TypeError("np.take_along_axis needs integers with as many axes as the array")
    others = [np.arange(arr.shape[k])[:, *[None] * (arr.ndim - 1 - k)] for k in range(arr.ndim)]
    return arr[replaced(tuple(others), axis, indices)]


def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = with_axis(arr, axis)
    stays = np.ones(arr.shape[axis], np.bool_)
    stays[obj] = False
    return arr[along(axis, stays)]


def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = with_axis(a, axis)
    length = a.shape[axis]
    if np.ndim(repeats) > 1 or np.asarray(repeats).dtype.kind not in "biu":
        raise TypeError("np.repeat needs an integer, or a vector of them")
    if np.ndim(repeats) == 0:
        if repeats < 0:
            raise ValueError("negative dimensions are not allowed")
        return _moved(a, axis, length * int(repeats), lambda k: k // int(repeats))
    counts = np.broadcast_to(repeats, length).astype(np.int64)
    if (counts < 0).any():
        raise ValueError("repeats may not contain negative values.")
    sources, start = np.empty(counts.sum(), np.int64), 0
    for position, count in enumerate(counts):
        for k in range(start, start + int(count)):
            sources[k] = position
        start += int(count)
    return _moved(a, axis, len(sources), lambda k: sources[k])


def tile(A: Any, reps: Any) -> Any:
    reps = tuple(reps) if np.ndim(reps) else (reps,)
    a = np.expand_dims(A, tuple(range(len(reps) - np.ndim(A))))
    reps = (1,) * (a.ndim - len(reps)) + reps
    shape = [length * int(count) for length, count in zip(a.shape, reps)]
    return tabulate(shape, lambda *at: a[tuple(k % length for k, length in zip(at, a.shape))])


def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    a = np.asarray(array)
    if mode not in ("constant", "edge", "wrap", "reflect") or np.ndim(constant_values):
        raise TypeError('np.pad has the modes "edge", "wrap", "reflect", and "constant" with one value')
    if np.asarray(pad_width).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    widths = np.broadcast_to(pad_width, (a.ndim, 2))
    if (widths < 0).any():
        raise ValueError("index can't contain negative values")
    if mode != "constant" and any(n == 0 and widths[k].any() for k, n in enumerate(a.shape)):
        raise ValueError("can't extend an empty axis using modes other than 'constant'")
    filler = np.array(constant_values, a.dtype)[()]

    def folded(k: int, length: int) -> int:
        if mode == "reflect":
            k %= max(2 * length - 2, 1)
            return min(k, 2 * length - 2 - k)
        return k % length if mode == "wrap" else min(max(k, 0), length - 1)

    def element(*at: int) -> Any:
        inner = [k - int(widths[axis, 0]) for axis, k in enumerate(at)]
        if mode != "constant":
            return a[tuple(map(folded, inner, a.shape))]
        return a[tuple(inner)] if all(0 <= k < n for k, n in zip(inner, a.shape)) else filler

    return tabulate([n + int(widths[k, 0]) + int(widths[k, 1]) for k, n in enumerate(a.shape)], element)


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a, n = np.asarray(a), ki.static(n)
    if n == 0:
        return a
    if n < 0 or a.ndim == 0:
        raise TypeError("np.diff needs an array that has an axis, and an order that is not negative")
    axis = one_axis(axis, a.ndim)
    parts = [part for part in (prepend, a, append) if part is not None]
    if len(parts) > 1:
        edge = replaced(a.shape, axis, 1)
        a = concatenate([part if np.ndim(part) else np.broadcast_to(part, edge) for part in parts], axis)

    def once(a: Any) -> Any:
        differ = np.not_equal if a.dtype == np.bool_ else np.subtract
        shape = replaced(a.shape, axis, max(a.shape[axis] - 1, 0))
        return tabulate(shape, lambda *at: differ(a[replaced(at, axis, at[axis] + 1)], a[at]))

    for _ in ki.unroll(range(n)):
        a = sized(once, a)
    return a
