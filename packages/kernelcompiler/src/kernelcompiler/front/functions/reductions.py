"""Sums, extremes and products of arrays. Small ones are unrolled; longer ones are the library's loops."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from .. import arithmetic, calls, convert, kinds, operators, small, static
from ..context import Context
from ..values import NONE, Array, Constant, Flat, Native, Value, describe, is_none
from . import implements
from .numpy_arrays import as_array, axes_of
from .python import from_library

_FALSE = Constant(False, birth=0)
_IDENTITIES = {np.add: 0, np.multiply: 1, np.logical_or: False, np.logical_and: True}


def _plain(cx: Context, value: Value) -> Array:
    array = as_array(cx, value)
    if not isinstance(array, Array):
        raise cx.error(f"cannot compute with {describe(array)}", "Take one of its fields.")
    return array


def _pairwise(add: Callable[[Value, Value], Value], items: Sequence[Value]) -> Value:
    """In NumPy's order, for its bits."""
    if len(items) < 8:
        return functools.reduce(add, items)
    whole = len(items) - len(items) % 8
    partial = [functools.reduce(add, items[k:whole:8]) for k in range(8)]
    while len(partial) > 1:
        partial = [add(a, b) for a, b in zip(partial[::2], partial[1::2])]
    return functools.reduce(add, items[whole:], partial[0])


def _reduce(
    ufunc: np.ufunc,
    cx: Context,
    a: Value,
    axis: Value = NONE,
    dtype: Value = NONE,
    *,
    keepdims: Value = _FALSE,
) -> Value:
    array = _plain(cx, a)
    kind = kinds.strong(
        ufunc.reduce(np.ones(1, array.dtype)).dtype if is_none(dtype) else static.to_dtype(cx, dtype)
    )
    wide = kinds.FLOAT32 if kind.is_half else kind
    identity = [convert.cast(cx, Constant(_IDENTITIES[ufunc]), wide)] if ufunc in _IDENTITIES else []
    keep = static.to_object(cx, keepdims, "keepdims")

    def combine(x: Value, y: Value) -> Value:
        return arithmetic.ufunc(cx, ufunc, convert.cast(cx, x, wide), convert.cast(cx, y, wide))

    if is_none(axis) and not keep and small.try_shape(cx, array) is None:
        step = Native(ufunc.__name__, lambda cx, x, y: combine(x, y))
        if ufunc is np.add and wide.sort in "fc":
            return convert.cast(
                cx, calls.call_library(cx, "numpy_extras", "accurate_sum", Flat(array), *identity), kind
            )
        return convert.cast(
            cx, calls.call(cx, Constant(functools.reduce), [step, Flat(array), *identity]), kind
        )

    grid = small.grid_of(cx, array)
    axes = tuple(range(grid.ndim)) if is_none(axis) else axes_of(cx, axis, grid.ndim)
    moved = np.moveaxis(grid, axes, range(grid.ndim - len(axes), grid.ndim))

    def fold(index: tuple[int, ...]) -> Value:
        items = list(moved[(*index, ...)].flat) or identity
        if not items:
            cx.fail(
                ValueError, f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
            )
        along_rows = ufunc is np.add and grid.ndim - 1 in axes
        return convert.cast(
            cx, _pairwise(combine, items) if along_rows else functools.reduce(combine, items), kind
        )

    results = small.build(moved.shape[: grid.ndim - len(axes)], fold)
    return small.result(cx, np.expand_dims(results, axes) if keep else results)


for _functions, _ufunc in (
    ((np.sum,), np.add),
    ((np.prod,), np.multiply),
    ((np.min, np.amin), np.minimum),
    ((np.max, np.amax), np.maximum),
    ((np.any,), np.logical_or),
    ((np.all,), np.logical_and),
):
    implements(*_functions, method=_functions[0].__name__)(functools.partial(_reduce, _ufunc))

for _name in ("mean", "argmin", "argmax", "trace", "cumsum"):
    implements(getattr(np, _name), method=_name)(from_library("numpy_extras", _name))
for _function in (np.cross, np.outer, np.vdot, np.array_equal, np.linalg.norm, np.linalg.det):
    implements(_function)(from_library("numpy_extras", _function.__name__))


@implements(np.matmul)
def _matmul(cx: Context, a: Value, b: Value, /) -> Value:
    left, right = _plain(cx, a), _plain(cx, b)
    ranks = len(left.shape), len(right.shape)
    if not set(ranks) <= {1, 2}:
        raise cx.error(f"@ takes vectors and matrices, not {describe(left)} and {describe(right)}")
    kind = kinds.promote(left.kind, right.kind)
    if ranks == (1, 1) and None in (small.try_shape(cx, left), small.try_shape(cx, right)):
        return calls.call_library(
            cx, "numpy_extras", "long_dot", left, right, convert.cast(cx, Constant(0), kind)
        )
    x, y = small.grid_of(cx, left), small.grid_of(cx, right)
    if x.shape[-1] != y.shape[0]:
        cx.fail(ValueError, f"matmul: the shapes {x.shape} and {y.shape} do not match")
    wide = kinds.FLOAT32 if kind.is_half else kind

    def entry(index: tuple[int, ...]) -> Value:
        pairs = zip(x[index[: x.ndim - 1]], y[(slice(None), *index[x.ndim - 1 :])])
        terms = [operators.binary(cx, "mul", convert.cast(cx, p, wide), q) for p, q in pairs] or [Constant(0)]
        return convert.cast(cx, functools.reduce(functools.partial(operators.binary, cx, "add"), terms), kind)

    return small.result(cx, small.build(x.shape[:-1] + y.shape[1:], entry))


@implements(np.dot, method="dot")
def _dot(cx: Context, a: Value, b: Value) -> Value:
    if small.is_array_like(a) and small.is_array_like(b):
        return _matmul(cx, a, b)
    return calls.call(cx, Constant(np.multiply), [a, b])
