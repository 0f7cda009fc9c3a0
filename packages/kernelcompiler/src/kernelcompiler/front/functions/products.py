"""`@` and `np.dot`. Small products are unrolled, and all others are loops."""

import functools
from collections.abc import Sequence

import numpy as np

from ... import ir
from .. import arrays, calls, convert, copying, extents, kinds, looped, operators, small, static
from ..context import Context
from ..values import NONE, Array, Constant, Indices, PyValue, describe, is_none
from . import implements
from .numpy_arrays import plain
from .reductions import from_zero


@implements(np.matmul)
def _matmul(cx: Context, a: PyValue, b: PyValue, /, out: PyValue = NONE, *, dtype: PyValue = NONE) -> PyValue:
    left, right = plain(cx, a), plain(cx, b)
    if not (left.shape and right.shape):
        raise cx.error(
            f"@ takes arrays that have an axis, not {describe(left)} and {describe(right)}", "Use *."
        )
    kind = kinds.promote(left.kind, right.kind)
    if not is_none(dtype):
        kind = kinds.strong(static.to_dtype(cx, dtype))
    elif kind.type is ir.BF16:  # NumPy has no loop for it.
        kind = kind.wide
    if not all(np.can_cast(operand.dtype, kind.dtype, "same_kind") for operand in (left, right)):
        raise cx.error(
            f"cannot multiply {describe(left)} and {describe(right)} as {kind.dtype}", "Use astype."
        )
    wide = kind.wide

    def product(p: PyValue, q: PyValue) -> PyValue:
        return operators.binary(
            cx, "mul", *(convert.cast(cx, convert.cast(cx, x, kind), wide) for x in (p, q))
        )

    def inner(row: small.Grid, column: small.Grid) -> PyValue:
        total = functools.reduce(functools.partial(operators.binary, cx, "add"), map(product, row, column))
        return convert.cast(cx, from_zero(cx, convert.cast(cx, total, wide)), kind)

    def unrolled(left: Array, right: Array) -> PyValue:
        x, y = small.grid_of(cx, left), small.grid_of(cx, right)
        if x.ndim > 2 or y.ndim > 2 or not (x.size and y.size) or x.shape[-1] != y.shape[0]:
            return loops(left, right)
        shape, split = _result_shape(x.shape, y.shape), x.ndim - 1
        return small.result(cx, small.build(tuple(shape), lambda at: inner(x[at[:split]], y.T[at[split:]])))

    def loops(left: Array, right: Array) -> PyValue:
        rows, columns = left.shape[-2:-1], right.shape[1:][-1:]
        count, other = left.shape[-1], right.shape[-1 - len(columns)]
        shapes = ("tuple", *left.shape), " and ", ("tuple", *right.shape)
        fits = ir.TRUE if extents.same(cx, count, other) else cx.op("eq", count, other)
        cx.check(fits, ValueError, "matmul: the shapes ", *shapes, " do not match")
        count = other if extents.known(cx, count) is None and extents.known(cx, other) is not None else count
        stack = extents.broadcast(cx, [left.shape[:-2], right.shape[:-2]])

        def element(at: Indices) -> PyValue:
            outer, i, j = at[: len(stack)], at[len(stack) :][: len(rows)], at[len(stack) + len(rows) :]
            mine, its = (extents.stretched(cx, outer, x.shape[:-2], stack) for x in (left, right))

            def term(k: Indices) -> PyValue:
                return product(arrays.load(cx, left, [*mine, *i, *k]), arrays.load(cx, right, [*its, *k, *j]))

            return convert.cast(cx, looped.fold(cx, np.add, wide, [count], term), kind)

        return looped.generate(cx, [*stack, *rows, *columns], element)

    are_vectors = len(left.shape) == len(right.shape) == 1
    result = None
    if cx.on_host:
        from .. import delegation

        result = delegation.matmul(cx, left, right, kind.dtype)
    result = result or small.by_size(
        cx, [left, right], unrolled, loops, None if are_vectors else _result_shape
    )
    if is_none(out):
        return result
    copying.assign(cx, target := plain(cx, out), operators.same_kind(cx, result, target))
    return out


def _result_shape(left: Sequence[int], right: Sequence[int]) -> Sequence[int]:
    return *left[:-1], *right[1:]


@implements(np.dot, method="dot")
def _dot(cx: Context, a: PyValue, b: PyValue, out: PyValue = NONE) -> PyValue:
    if not all(small.is_array_like(x) and getattr(x, "shape", True) for x in (a, b)):
        return calls.call(cx, Constant(np.multiply), [a, b], {"out": out})
    left, right = plain(cx, a), plain(cx, b)
    if len(right.shape) > 2 and len(left.shape) > 1:
        raise cx.error(
            f"np.dot cannot take {describe(left)} and {describe(right)} in a kernel", "Use np.einsum."
        )
    return _matmul(cx, left, right, out, dtype=Constant(kinds.promote(left.kind, right.kind).dtype))
