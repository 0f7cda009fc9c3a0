"""Whole-array operations at any length, as nests of `ir.Each` loops, which passes fuse and vectorise."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import ir
from ..ir.launch_bounds import as_source
from . import arithmetic, arrays, convert, extents, temporaries
from .context import Context
from .kinds import Kind
from .values import Array, Constant, Indices, Number, PyValue, Shape, Tuple, i64, tuple_of

Element: TypeAlias = Callable[[Indices], PyValue]
"""Compiles the code for one element. It must assign no variable, and write nothing that another uses."""

_FOLDS: dict[Any, str] = {np.add: "add", np.multiply: "mul", np.minimum: "min", np.maximum: "max"}
_BITWISE: dict[Any, str] = {np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor"}
_OF_BOOLS: dict[Any, str] = {
    **_BITWISE,
    **dict.fromkeys((np.add, np.maximum, np.logical_or), "or"),
    **dict.fromkeys((np.multiply, np.minimum, np.logical_and), "and"),
    np.logical_xor: "xor",
}


def steady(cx: Context, shape: Shape) -> list[ir.Value]:
    return [extents.steady(cx, length) for length in shape]


def each(cx: Context, shape: Shape, body: Callable[[Indices], object], in_order: bool = False) -> None:
    """Loops over every index of `shape`. With `in_order`, trips may write what others use."""

    def visit(outer: Indices) -> None:
        if len(outer) == len(shape):
            block, start, count = cx.builder.block, len(cx.builder.block), len(cx.births)
            with cx.for_elements():
                body(outer)
            if cx.is_program and not cx.launching:  # Planning must see which small arrays are one trip's own.
                block[start:start] = (ir.Renew(b) for b in [*cx.births][count:] if not b.is_temporary)
        elif extents.is_unit(length := shape[len(outer)]):
            visit((*outer, i64(0)))
        else:
            most = as_source(extents.limit(cx, length))
            loop = cx.builder.emit(ir.For(i64(0), length, []) if in_order else ir.Each(length, [], most))
            with cx.builder.inside(loop.blocks[0]), cx.going_on():
                visit((*outer, loop))

    visit(())


def generate(cx: Context, shape: Shape, element: Element) -> PyValue:
    """A new array of what `element` gives, or several if that is a tuple. With no axes, it is a number."""
    if not shape:
        return element(())
    shape, builder = steady(cx, shape), cx.builder
    found: list[tuple[ir.Block, Indices, PyValue]] = []

    def compute(indices: Indices) -> None:
        value = element(indices)
        found.append((builder.block, indices, value))

    with builder.inside([]) as loops, cx.going_on():
        each(cx, shape, compute)
    if not found:
        builder.block += loops
        cx.fail(ValueError, "the elements of this array cannot be computed")
    # Only now is the type known.
    ((innermost, indices, value),) = found
    parts = value.items if isinstance(value, Tuple) else (value,)
    results = [temporaries.allocate(cx, shape, convert.require_kind(cx, part).dtype) for part in parts]
    with builder.inside(innermost), cx.going_on():
        for result, part in zip(results, parts):
            arrays.store(cx, result, indices, part)
    builder.block += loops
    return tuple_of(results) if isinstance(value, Tuple) else results[0]


def load(cx: Context, value: PyValue, indices: Indices, shape: Shape) -> PyValue:
    """An element of an array or a number that has been broadcast to `shape`."""
    if not isinstance(value, Array):
        return value
    return arrays.load(cx, value, extents.stretched(cx, indices, value.shape, shape))


def elementwise(cx: Context, function: Callable[..., PyValue], args: Sequence[PyValue]) -> PyValue:
    shape = extents.broadcast(cx, [arg.shape for arg in args if isinstance(arg, Array)])
    return generate(cx, shape, lambda at: function(*(load(cx, arg, at, shape) for arg in args)))


def copy(cx: Context, array: Array) -> Array:
    result = temporaries.allocate(cx, shape := steady(cx, array.shape), array.dtype)
    each(cx, shape, lambda at: arrays.store(cx, result, at, arrays.load(cx, array, at)))
    return result


def fold(cx: Context, ufunc: np.ufunc, kind: Kind, shape: Shape, term: Element) -> Number:
    """Combine the terms, in `kind`. If the ufunc has no identity, there must be some."""
    op = _operation(ufunc, kind)
    if op is None:
        return _fold_in_order(cx, ufunc, kind, shape, term)

    def inner(outer: Indices) -> Sequence[ir.Value]:
        """Each axis has accumulators of its own, so that any one loop can be vectorised."""
        if len(outer) == len(shape):
            return convert.cast(cx, term(outer), kind).parts
        totals = [ir.Var(kind.type, "total") for _ in range(kind.width)]
        for total in totals:
            cx.builder.assign(total, 0 if op == "add" else ir.identity(op, kind.type))

        def add(indices: Indices) -> None:
            for total, part in zip(totals, inner((*outer, *indices))):
                cx.builder.assign(total, ir.folded(cx.builder, op, cx.builder.read(total), part))

        each(cx, [extents.steady(cx, shape[len(outer)])], add)
        return [cx.builder.read(total) for total in totals]

    return Number(kind, tuple(inner(())))


def _operation(ufunc: np.ufunc, kind: Kind) -> str | None:
    """The one of `ops.FOLDS` that does the same to each part."""
    if kind.sort == "b":
        return _OF_BOOLS.get(ufunc)
    if kind.sort == "c":
        return "add" if ufunc is np.add else None
    return None if kind.is_time else _FOLDS.get(ufunc) or _BITWISE.get(ufunc)


def _fold_in_order(cx: Context, ufunc: np.ufunc, kind: Kind, shape: Shape, term: Element) -> Number:
    builder, totals = cx.builder, [ir.Var(kind.type, "total") for _ in range(kind.width)]
    builder.assign(started := ir.Var(ir.BOOL), ufunc.identity is not None)

    def keep(value: PyValue) -> None:
        for total, part in zip(totals, convert.cast(cx, value, kind).parts):
            builder.assign(total, part)

    def so_far() -> Number:
        return Number(kind, tuple(map(builder.read, totals)))

    def add(indices: Indices) -> None:
        value = convert.cast(cx, term(indices), kind)
        with builder.when(builder.read(started)) as branch, cx.going_on():
            keep(arithmetic.ufunc(cx, ufunc, so_far(), value))
        with builder.inside(branch.blocks[1]):
            keep(value)
        builder.assign(started, True)

    for total in totals:
        builder.assign(total, 0)
    if ufunc.identity is not None:
        keep(Constant(ufunc.identity))
    each(cx, shape, add, in_order=True)
    return so_far()
