"""Joining, repeating, shifting and padding arrays."""

import functools
import operator
from typing import Any

import numpy as np

import kernelinterface as ki

from .._algorithms.tabulating import tabulate
from .creation import arange
from .functions import implements, unsupported
from .ufuncs import axes_of, into, operand, placed

__kernel_library__ = True
__kernel_inbounds__ = True


def _between(axis: int, start: int | None, stop: int | None) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))


def _parts(arrays: Any) -> list[Any]:
    """Numbers become 0-d arrays."""
    parts = [*map(operand, np.unstack(arrays) if isinstance(arrays, ki.DeviceArray) else arrays)]
    backend = ki.get_backend(tuple(parts))
    return [placed(backend, part) for part in parts]


@implements(np.concatenate)
def _concatenate(
    arrays: Any, axis: int | None = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    parts = _parts(arrays)
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    if not all(part.ndim for part in parts):
        raise ValueError("cannot concatenate a number or a 0-d array")
    (axis,) = axes_of(parts[0], axis)
    if len({(part.shape[:axis], part.ndim, part.shape[axis + 1 :]) for part in parts}) > 1:
        raise ValueError(f"cannot concatenate the shapes {[part.shape for part in parts]} along axis {axis}")
    shape = (*parts[0].shape[:axis], sum(part.shape[axis] for part in parts), *parts[0].shape[axis + 1 :])
    examples = [np.empty(0, own) for own in {part.dtype for part in parts}]
    dtype = np.concatenate(examples, dtype=dtype if out is None else out.dtype, casting=casting).dtype
    result, start = ki.similar(parts[0], shape, dtype), 0
    for part in parts:
        result[_between(axis, start, start := start + part.shape[axis])] = part
    return into(out, result)


@implements(np.stack)
def _stack(arrays: Any, axis: int = 0, out: Any = None, **options: Any) -> Any:
    parts = _parts(arrays)
    if len({part.shape for part in parts}) > 1:
        raise ValueError("all input arrays must have the same shape")
    shape = np.expand_dims(parts[0], operator.index(axis)).shape
    return _concatenate([part.reshape(shape) for part in parts], axis, out, **options)


def _stack_along(widened: Any, axis: int, tup: Any, **options: Any) -> Any:
    parts = [*map(widened, _parts(tup))]
    return _concatenate(parts, min(axis, parts[0].ndim - 1), **options)


def _as_columns(part: Any) -> Any:
    return part if part.ndim > 1 else part.reshape(part.size, 1)


implements(np.vstack)(functools.partial(_stack_along, np.atleast_2d, 0))
implements(np.hstack)(functools.partial(_stack_along, np.atleast_1d, 1))
implements(np.dstack)(functools.partial(_stack_along, np.atleast_3d, 2))
implements(np.column_stack)(functools.partial(_stack_along, _as_columns, 1))


@implements(np.append)
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return _concatenate(
        [arr, placed(ki.get_backend(arr), values) if isinstance(arr, ki.DeviceArray) else values], axis
    )


@implements(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    counts = [*map(operator.index, reps if np.iterable(reps) else (reps,))]
    counts, shape = [1] * (A.ndim - len(counts)) + counts, (1,) * (len(counts) - A.ndim) + A.shape
    spread = A.reshape([n for extent in shape for n in (1, extent)])
    copies = np.broadcast_to(spread, [n for pair in zip(counts, shape) for n in pair]).copy()
    return copies.reshape([*map(operator.mul, counts, shape)])


@implements(np.repeat)
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    a = operand(a)
    a, (axis,) = (a.reshape(-1), (0,)) if axis is None or not a.ndim else (a, axes_of(a, axis))
    if not isinstance(repeats, ki.DeviceArray) and np.size(repeats) == 1:
        head, count, tail = a.shape[: axis + 1], int(np.asarray(repeats).item()), a.shape[axis + 1 :]
        copies = np.broadcast_to(np.expand_dims(a, axis + 1), (*head, count, *tail)).copy()
        return copies.reshape(*head[:-1], head[-1] * count, *tail)
    repeats = repeats if isinstance(repeats, ki.DeviceArray) else np.asarray(repeats, np.int64)
    if repeats.dtype.kind not in "biu":
        raise TypeError(f"repeats must be integers, not {repeats.dtype}")
    repeats = np.broadcast_to(repeats.astype(np.int64, copy=False), a.shape[axis])
    if repeats.min(initial=0) < 0:
        raise ValueError("repeats must not be negative")
    ends = placed(a.backend, np.cumsum(repeats))
    return np.take(a, np.searchsorted(ends, arange(a.backend, repeats.sum()), "right"), axis)


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return _roll(a.reshape(-1), shift, 0).reshape(a.shape)
    shifts, pairs = [0] * a.ndim, np.broadcast(shift, axis)
    if pairs.ndim > 1:
        raise ValueError("shift and axis must be numbers or sequences of them")
    for steps, along in pairs:
        shifts[axes_of(a, along)[0]] += int(steps)
    cuts = tuple(-steps % max(extent, 1) for steps, extent in zip(shifts, a.shape))
    return tabulate(a.backend, a.shape, a.dtype, _rolled, a, cuts)


def _rolled(at: tuple[int, ...], a: Any, cuts: tuple[int, ...]) -> Any:
    return a[
        tuple(k + cut - (extent if k + cut >= extent else 0) for k, cut, extent in zip(at, cuts, a.shape))
    ]


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0 or not operand(a).ndim:
        raise ValueError(f"diff needs an order of 0 or more and an array with axes, not {n} and {a.shape}")
    (axis,) = axes_of(a, axis)
    if n and (prepend is not None or append is not None):
        parts = [placed(a.backend, part) for part in (prepend, a, append) if part is not None]
        slab = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        a = _concatenate([part if part.ndim else np.broadcast_to(part, slab) for part in parts], axis)
    for _ in range(n):
        a = (np.not_equal if a.dtype == bool else np.subtract)(
            a[_between(axis, 1, None)], a[_between(axis, 0, -1)]
        )
    return a


def _edge(k: int, extent: int) -> int:
    return min(max(k, 0), extent - 1)


def _wrap(k: int, extent: int) -> int:
    return k % extent


def _reflect(k: int, extent: int) -> int:
    period = max(2 * extent - 2, 1)
    return min(k % period, period - k % period)


def _symmetric(k: int, extent: int) -> int:
    return min(k % (2 * extent), 2 * extent - 1 - k % (2 * extent))


_ORIGINS = {"edge": _edge, "wrap": _wrap, "reflect": _reflect, "symmetric": _symmetric}


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = None) -> Any:
    if (given := np.asarray(pad_width)).dtype.kind != "i":
        raise TypeError("pad_width must be of integral type")
    if (given < 0).any():
        raise ValueError("pad_width must not be negative")
    widths = np.broadcast_to(given, (array.ndim, 2)).tolist()
    shape = tuple(extent + sum(pair) for extent, pair in zip(array.shape, widths))
    if mode in _ORIGINS:
        if constant_values is not None:
            raise ValueError(f"the mode {mode!r} takes no constant_values")
        if any(padded and not extent for padded, extent in zip(shape, array.shape)):
            raise ValueError(f"the mode {mode!r} cannot extend an empty axis")
        starts = tuple(before for before, _ in widths)
        return tabulate(array.backend, shape, array.dtype, _padded, array, starts, _ORIGINS[mode])
    if mode not in ("constant", "empty"):
        raise unsupported("numpy.pad", f" with the mode {mode!r}")
    result = ki.similar(array, shape)
    result[(*[slice(before, before + extent) for (before, _), extent in zip(widths, array.shape)], ...)] = (
        array
    )
    values = np.broadcast_to(0 if constant_values is None else constant_values, (array.ndim, 2))
    for axis, ((before, after), (first, last)) in enumerate(zip(widths, values)):
        result[_between(axis, 0, before)] = first
        result[_between(axis, shape[axis] - after, None)] = last
    return result


def _padded(at: tuple[int, ...], array: Any, starts: tuple[int, ...], origin: Any) -> Any:
    inside = [k - start for k, start in zip(at, starts)]
    return array[tuple(k if 0 <= k < extent else origin(k, extent) for k, extent in zip(inside, array.shape))]
