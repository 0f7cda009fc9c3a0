"""Sums, extremes, products and sorting of arrays. Small ones are unrolled, and others looped over."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...library import primitives
from .. import arithmetic, calls, cases, convert, copying, kinds, operators, sequences, small, static
from ..context import Context
from ..values import FALSE, MINUS_ONE, NONE, ZERO, Array, Constant, Flat, Native, PyValue, describe, is_none
from . import from_library, implements
from .numpy_arrays import as_array, axes_of


def _plain(cx: Context, value: PyValue) -> Array:
    array = as_array(cx, value)
    if not isinstance(array, Array):
        raise cx.error(f"cannot compute with {describe(array)}", "Take one of its fields.")
    return array


def _pairwise(add: Callable[[PyValue, PyValue], PyValue], items: Sequence[PyValue]) -> PyValue:
    """In NumPy's order, for its bits."""
    if len(items) < 8:
        return functools.reduce(add, items)
    whole = len(items) - len(items) % 8
    partial = [functools.reduce(add, items[k:whole:8]) for k in range(8)]
    while len(partial) > 1:
        partial = [add(a, b) for a, b in zip(partial[::2], partial[1::2])]
    return functools.reduce(add, items[whole:], partial[0])


def _from_zero(cx: Context, total: PyValue) -> PyValue:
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
) -> PyValue:
    array = _plain(cx, a)
    try:
        natural = ufunc.reduce(np.ones(1, array.dtype)).dtype
    except (TypeError, ValueError):
        raise cx.error(f"np.{ufunc.__name__} cannot reduce {describe(array)}") from None
    kind = kinds.strong(natural if is_none(dtype) else static.to_dtype(cx, dtype))
    wide = kind.wide
    identity = [] if ufunc.identity is None else [convert.cast(cx, Constant(ufunc.identity), wide)]
    keep = static.to_object(cx, keepdims, "keepdims")
    axes = tuple(range(len(array.shape))) if is_none(axis) else axes_of(cx, axis, len(array.shape))

    def combine(x: PyValue, y: PyValue) -> PyValue:
        return arithmetic.ufunc(cx, ufunc, convert.cast(cx, x, wide), convert.cast(cx, y, wide))

    def looped(array: Array) -> PyValue:
        if ufunc is np.add and wide.sort in "fc":
            total = calls.call_library(cx, "sums", "total", Flat(array), *identity)
        else:
            step = Native(ufunc.__name__, lambda cx, x, y: combine(x, y))
            total = calls.call(cx, Constant(functools.reduce), [step, Flat(array), *identity])
        return convert.cast(cx, total, kind)

    def fold(grid: small.Grid) -> PyValue:
        items = [*identity * (grid.size < 2), *grid.flat]
        if not items:
            cx.fail(
                ValueError, f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
            )
        along_rows = ufunc is np.add and len(array.shape) - 1 in axes
        total = _pairwise(combine, items) if along_rows else functools.reduce(combine, items)
        return convert.cast(cx, _from_zero(cx, total) if ufunc is np.add else total, kind)

    def unrolled(array: Array) -> PyValue:
        results = _along(small.grid_of(cx, array), axes, fold)
        return small.result(cx, np.expand_dims(results, axes) if keep else results)

    if len(axes) < len(array.shape) or keep:
        return unrolled(array)
    return small.unrolled_or_looped(cx, [array], unrolled, looped)


def _along(grid: small.Grid, axes: tuple[int, ...], fold: Callable[[small.Grid], PyValue]) -> small.Grid:
    kept = grid.ndim - len(axes)
    moved = np.moveaxis(grid, axes, range(kept, grid.ndim))
    return small.build(moved.shape[:kept], lambda index: fold(moved[(*index, ...)]))


@implements(primitives.by_size)
def _by_size(cx: Context, unrolled: PyValue, looped: PyValue, *arrays: PyValue) -> PyValue:
    return small.unrolled_or_looped(
        cx,
        [_plain(cx, array) for array in arrays],
        lambda *views: calls.call(cx, unrolled, views),
        lambda *views: calls.call(cx, looped, views),
    )


@implements(np.ufunc.reduce)
def _ufunc_reduce(
    cx: Context,
    ufunc: Constant,
    array: PyValue,
    axis: PyValue = ZERO,
    dtype: PyValue = NONE,
    *,
    keepdims: PyValue = FALSE,
) -> PyValue:
    return _reduce(ufunc.value, cx, array, axis, dtype, keepdims=keepdims)


for _functions, _ufunc in (
    ((np.sum,), np.add),
    ((np.prod,), np.multiply),
    ((np.min, np.amin), np.minimum),
    ((np.max, np.amax), np.maximum),
    ((np.any,), np.logical_or),
    ((np.all,), np.logical_and),
):
    implements(*_functions, method=_functions[0].__name__)(functools.partial(_reduce, _ufunc))

for _name in ("mean", "var", "std", "argmin", "argmax", "cumsum"):
    implements(getattr(np, _name), method=_name)(from_library("reductions", _name))
for _name in ("median", "count_nonzero", "array_equal"):
    implements(getattr(np, _name))(from_library("reductions", _name))
for _name in ("searchsorted", "interp", "polyval"):
    implements(getattr(np, _name))(cases.by_type(from_library("reductions", _name)))
for _name in ("cross", "outer", "vdot"):
    implements(getattr(np, _name))(from_library("algebra", _name))
for _name in ("norm", "det", "solve", "inv"):
    implements(getattr(np.linalg, _name))(from_library("algebra", _name))
implements(np.trace, method="trace")(from_library("algebra", "trace"))


def _exchanges(count: int) -> Iterator[tuple[int, int]]:
    """The pairs of Batcher's merge exchange, which sorts any number of items."""
    top = block = 1 << max(count - 1, 1).bit_length() - 1
    while block:
        limit, side, distance = top, 0, block
        while distance:
            yield from ((k, k + distance) for k in range(count - distance) if k & block == side)
            limit, side, distance = limit // 2, block, limit - block
        block //= 2


@implements(np.sort)
def _sort(cx: Context, a: PyValue, axis: PyValue = MINUS_ONE) -> PyValue:
    array = _plain(cx, a)
    grid = small.grid_of(cx, array).ravel() if is_none(axis) else small.grid_of(cx, array)
    (along,) = axes_of(cx, Constant(0 if is_none(axis) else static.to_int(cx, axis, "the axis")), grid.ndim)
    rows = np.moveaxis(grid, along, -1)
    for row in (rows[index] for index in np.ndindex(*rows.shape[:-1])):
        for low, high in _exchanges(len(row)):
            pair = calls.call_library(cx, "reductions", "in_order", row[low], row[high])
            row[low], row[high] = sequences.items(cx, pair)
    return small.new(cx, grid, array.kind)


@implements(method="sort")
def _sort_in_place(cx: Context, a: PyValue, axis: PyValue = MINUS_ONE) -> PyValue:
    copying.assign(cx, _plain(cx, a), _sort(cx, a, axis))
    return NONE


@implements(np.matmul)
def _matmul(cx: Context, a: PyValue, b: PyValue, /) -> PyValue:
    left, right = _plain(cx, a), _plain(cx, b)
    ranks = len(left.shape), len(right.shape)
    if not set(ranks) <= {1, 2}:
        raise cx.error(
            f"@ takes vectors and matrices, not {describe(left)} and {describe(right)}",
            "Loop over the other axes.",
        )
    kind = kinds.promote(left.kind, right.kind)
    wide = kind.wide

    def looped(left: Array, right: Array) -> PyValue:
        zero = convert.cast(cx, ZERO, wide)
        return convert.cast(cx, calls.call_library(cx, "sums", "dot", left, right, zero), kind)

    def inner(row: small.Grid, column: small.Grid) -> PyValue:
        terms = [operators.binary(cx, "mul", convert.cast(cx, p, wide), q) for p, q in zip(row, column)]
        total = functools.reduce(functools.partial(operators.binary, cx, "add"), terms or [ZERO])
        return convert.cast(cx, _from_zero(cx, convert.cast(cx, total, wide)), kind)

    def unrolled(left: Array, right: Array) -> PyValue:
        x, y = small.grid_of(cx, left), small.grid_of(cx, right)
        if x.shape[-1] != y.shape[0]:
            cx.fail(ValueError, f"matmul: the shapes {x.shape} and {y.shape} do not match")
        shape, split = x.shape[:-1] + y.shape[1:], x.ndim - 1
        small.require_small(cx, shape)
        return small.result(cx, small.build(shape, lambda at: inner(x[at[:split]], y.T[at[split:]])))

    return (
        small.unrolled_or_looped(cx, [left, right], unrolled, looped)
        if ranks == (1, 1)
        else unrolled(left, right)
    )


@implements(np.dot, method="dot")
def _dot(cx: Context, a: PyValue, b: PyValue) -> PyValue:
    if all(small.is_array_like(x) and getattr(x, "shape", True) for x in (a, b)):
        return _matmul(cx, a, b)
    return calls.call(cx, Constant(np.multiply), [a, b])
