"""Reductions by a ufunc, and `ufunc.at`. Small arrays are unrolled, and others looped over."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from .. import (
    arithmetic,
    arrays,
    calls,
    control,
    convert,
    copying,
    gathers,
    indexing,
    kinds,
    looped,
    operators,
    small,
    static,
)
from ..context import Context
from ..values import FALSE, NONE, ZERO, Array, Constant, Indices, Native, PyValue, describe, i64, is_none
from . import implements
from .numpy_arrays import plain
from .numpy_scalars import astype
from .views import axes_of

_SUMS = np.add, np.multiply
_IDEMPOTENT = np.minimum, np.maximum, np.fmin, np.fmax


def _pairwise(add: Callable[[PyValue, PyValue], PyValue], items: Sequence[PyValue]) -> PyValue:
    """In NumPy's order, for its bits."""
    if len(items) < 8:
        return functools.reduce(add, items)
    whole = len(items) - len(items) % 8
    partial = [functools.reduce(add, items[k:whole:8]) for k in range(8)]
    while len(partial) > 1:
        partial = [add(a, b) for a, b in zip(partial[::2], partial[1::2])]
    return functools.reduce(add, items[whole:], partial[0])


def from_zero(cx: Context, total: PyValue) -> PyValue:
    """NumPy's sums start from 0.0, so none is -0.0."""
    is_inexact = convert.require_kind(cx, total).sort in "fc"
    return operators.binary(cx, "add", total, ZERO) if is_inexact and not cx.options.fastmath else total


def _reduce(
    ufunc: np.ufunc,
    cx: Context,
    a: PyValue,
    axis: PyValue = NONE,
    dtype: PyValue = NONE,
    *,
    keepdims: PyValue = FALSE,
    initial: PyValue = NONE,
    where: PyValue = NONE,
    out: PyValue = NONE,
) -> PyValue:
    if not is_none(out):
        target = plain(cx, out)
        dtype = (
            Constant(np.result_type(plain(cx, a).dtype, target.dtype))
            if is_none(dtype) and ufunc in _SUMS
            else dtype
        )
        result = plain(
            cx, _reduce(ufunc, cx, a, axis, dtype, keepdims=keepdims, initial=initial, where=where)
        )
        calls.call_library(cx, "reductions", "deliver", target, result)
        return out
    array = plain(cx, a)
    try:
        natural = ufunc.reduce(np.ones(1, array.dtype)).dtype
    except (TypeError, ValueError):
        raise cx.error(f"np.{ufunc.__name__} cannot reduce {describe(array)}") from None
    kind = kinds.strong(natural if is_none(dtype) else static.to_dtype(cx, dtype))
    wide = kind.wide
    identity = [] if ufunc.identity is None else [convert.cast(cx, Constant(ufunc.identity), wide)]
    keep = static.to_object(cx, keepdims, "keepdims")
    axes = tuple(range(len(array.shape))) if is_none(axis) else axes_of(cx, axis, len(array.shape))
    no_identity = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
    start = [] if is_none(initial) else [convert.cast(cx, convert.for_store(cx, initial, kind), wide)]
    if start and not identity and ufunc not in _IDEMPOTENT:
        raise cx.error(f"np.{ufunc.__name__}.reduce takes no `initial` in a kernel")
    if not is_none(where):
        if not (identity or start):
            raise cx.error(f"np.{ufunc.__name__} has no identity, so `where` needs an `initial`")
        neutral = convert.cast(cx, (identity or start)[0], kind)
        array = plain(cx, calls.call_library(cx, "reductions", "masked", array, where, neutral))

    def combine(x: PyValue, y: PyValue) -> PyValue:
        return arithmetic.ufunc(cx, ufunc, convert.cast(cx, x, wide), convert.cast(cx, y, wide))

    def loops(array: Array) -> PyValue:
        kept = [axis for axis in range(len(array.shape)) if axis not in axes]
        moved = arrays.transposed(array, [*kept, *sorted(axes)])
        outer, inner = moved.shape[: len(kept)], moved.shape[len(kept) :]
        if not (identity or start):
            cx.check(cx.op("ne", arrays.size_of(cx, inner), 0), ValueError, no_identity)

        def element(at: Indices) -> PyValue:
            total = looped.fold(cx, ufunc, wide, inner, lambda rest: arrays.load(cx, moved, [*at, *rest]))
            for first in start:
                is_empty = cx.op("eq", arrays.size_of(cx, inner), 0)
                total = control.choose(cx, is_empty, first, combine(first, total))  # type: ignore[assignment]
            return convert.cast(cx, total, kind)

        if not keep:
            return looped.generate(cx, outer, element)
        shape = [i64(1) if axis in axes else length for axis, length in enumerate(array.shape)]
        return looped.generate(cx, shape, lambda at: element([at[axis] for axis in kept]))

    def fold(grid: small.Grid) -> PyValue:
        items = [*identity * (grid.size < 2), *grid.flat]
        along_rows = ufunc is np.add and len(array.shape) - 1 in axes
        total = _pairwise(combine, items) if along_rows else functools.reduce(combine, items)
        total = combine(start[0], total) if start else total
        return convert.cast(cx, from_zero(cx, total) if ufunc is np.add else total, kind)

    def unrolled(array: Array) -> PyValue:
        grid = small.grid_of(cx, array)
        if not grid.size:
            return loops(array)
        results = _along(grid, axes, fold)
        return small.result(cx, np.expand_dims(results, axes) if keep else results)

    gives_array = len(axes) < len(array.shape) or keep
    return small.by_size(cx, [array], unrolled, loops, (lambda shape: shape) if gives_array else None)


def _along(grid: small.Grid, axes: tuple[int, ...], fold: Callable[[small.Grid], PyValue]) -> small.Grid:
    kept = grid.ndim - len(axes)
    moved = np.moveaxis(grid, axes, range(kept, grid.ndim))
    return small.build(moved.shape[:kept], lambda index: fold(moved[(*index, ...)]))


@implements(np.ufunc.reduce)
def _ufunc_reduce(
    cx: Context,
    ufunc: Constant,
    array: PyValue,
    axis: PyValue = ZERO,
    dtype: PyValue = NONE,
    **options: PyValue,
) -> PyValue:
    reduce = Native("reduce", functools.partial(_reduce, ufunc.value))
    return calls.call(cx, reduce, [array, axis, dtype], options)


@implements(np.ufunc.at)
def _ufunc_at(cx: Context, ufunc: Constant, a: PyValue, indices: PyValue, /, *b: PyValue) -> PyValue:
    name = f"np.{ufunc.value.__name__}.at"
    if not isinstance(a, Array) or ufunc.value.nout > 1:
        raise cx.error(f"{name} cannot update {describe(a)}")
    calls.require_count(cx, name, ufunc.value.nin + 1, [a, indices, *b])
    operands = [small.as_operand(cx, operand) for operand in b]

    def combine(*values: PyValue) -> PyValue:
        return astype(cx, calls.call(cx, ufunc, values), Constant(a.dtype))

    if gathers.is_advanced(indices):
        gathers.update(cx, a, indices, operands, combine, ufunc.value)
    else:
        copying.update(cx, plain(cx, indexing.select(cx, a, indices)[0]), operands, combine)
    return NONE


for _functions, _ufunc in (
    ((np.sum,), np.add),
    ((np.prod,), np.multiply),
    ((np.min, np.amin), np.minimum),
    ((np.max, np.amax), np.maximum),
    ((np.any,), np.logical_or),
    ((np.all,), np.logical_and),
):
    implements(*_functions, method=_functions[0].__name__)(functools.partial(_reduce, _ufunc))
