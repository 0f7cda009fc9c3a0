"""What a slice picks from an axis. One that the launch shows to lie inside it costs next to nothing."""

from collections import Counter

import numpy as np

from .. import ir
from ..library.sequences import slice_indices
from . import arithmetic, arrays, calls, convert, extents, static
from .context import Context
from .values import Constant, Span, Tuple, i64, integer, is_none

_MAX_TERM_DEPTH = 4


def resolve(cx: Context, span: Span, extent: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The first index, the length and the step."""
    start, stop, step = (
        None if is_none(item) else convert.index(cx, item, "a slice's bound") for item in span.items
    )
    stride = 1 if step is None else step.value if isinstance(step, ir.Const) else 0
    if start is None and stop is None and abs(stride) == 1:
        return i64(0) if stride > 0 else cx.op("sub", extent, 1), extent, i64(stride)
    args = [Constant(None) if value is None else integer(value) for value in (start, stop, step, extent)]
    result = all(isinstance(arg, Constant) for arg in args) and arithmetic.fold(cx, slice_indices, args)
    if not result and 0 < stride < ir.UNSIZED and (inside := _inside(cx, start, stop, extent)):
        return inside[0], cx.op("floordiv", cx.op("add", inside[1], stride - 1), stride), i64(stride)
    if not result and stride == 1:
        extent = _like_earlier(cx, start, stop, extent)
        first, last = (
            _clamped(cx, end, default, extent) for end, default in ((start, i64(0)), (stop, extent))
        )
        result = Tuple((integer(first), integer(cx.op("max", cx.op("sub", last, first), 0)), Constant(1)))
    result = result or calls.call_library(cx, "sequences", "slice_indices", *args)
    assert isinstance(result, Tuple)
    first, length, step = (convert.index(cx, item) for item in result.items)
    if not ir.is_leaf(length):
        _note(cx, length, start, stop, step, extent)
    return first, length, step


def _like_earlier(cx: Context, start: ir.Value | None, stop: ir.Value | None, extent: ir.Value) -> ir.Value:
    """The axis of an equal slice of another array, if it is as long: then both get one length."""
    earlier = (
        axis for *ends, _, axis in cx.slices.values() if ends == [start, stop] and axis and ir.is_leaf(axis)
    )
    return next((axis for axis in earlier if extents.same(cx, axis, extent)), extent)


def _clamped(cx: Context, end: ir.Value | None, default: ir.Value, extent: ir.Value) -> ir.Value:
    if end is None:
        return default
    bounds = extents.interval(cx, end)
    if bounds and isinstance(bounds.low, int) and bounds.low >= 0:
        return cx.op("min", end, extent)
    near = cx.op("min", cx.op("max", end, cx.op("neg", extent)), extent)
    return cx.op(
        "within", cx.builder.select(cx.op("lt", near, 0), cx.op("add", near, extent), near), 0, extent
    )


def _inside(
    cx: Context, start: ir.Value | None, stop: ir.Value | None, extent: ir.Value
) -> tuple[ir.Value, ir.Value] | None:
    """The start, and the distance to the stop, if guards can show that neither end is out of range."""
    ends = [i64(0), extent]
    for position, end in enumerate((start, stop)):
        if end is not None:
            if (found := extents.interval(cx, end)) is None:
                return None
            ends[position] = cx.op("add", end, extent) if extents.value_of(cx, found.high) < 0 else end
    distance = _difference(cx, *ends)
    gaps = [extents.interval(cx, gap) for gap in (ends[0], distance, _difference(cx, ends[1], extent))]
    if not all(gaps):
        return None
    signs = [
        (found.high, -1)
        for end, moved in zip((start, stop), ends)
        if end is not None and end is not moved and (found := extents.interval(cx, end))
    ]
    return (
        (ends[0], distance)
        if extents.are_ordered(cx, *signs, *((0, gap.low) for gap in gaps if gap))
        else None
    )


def _note(
    cx: Context,
    length: ir.Value,
    start: ir.Value | None,
    stop: ir.Value | None,
    step: ir.Value,
    extent: ir.Value,
) -> None:
    """What is known of a length that may be cut short."""
    cx.slices[length], most = (start, stop, step, extent), extents.limit(cx, extent)
    if stop is not None and isinstance(step, ir.Const) and step.value > 0:
        with cx.builder.inside([]):
            distance = _difference(cx, i64(0) if start is None else start, stop)
        known = static.peek(cx, distance)
        if known and known.const.value > 0:
            if cx.checked and any(_may_wrap(end, _MAX_TERM_DEPTH) for end in (start, stop) if end):
                last = cx.op("mul", cx.op("sub", length, 1), step)
                fits = cx.op("lt", last, _difference(cx, i64(0) if start is None else start, stop))
                cx.check(fits, OverflowError, "a bound of this slice overflowed its integer type")
            cx.nominal_lengths[length] = known._replace(
                const=ir.const(ir.I64, -(-known.const.value // step.value))
            )
            if (exactly := extents.known(cx, distance)) is not None and extents.are_ordered(cx, (1, exactly)):
                most = exactly
    if most is not None:
        cx.limits[length] = most


def _difference(cx: Context, start: ir.Value, stop: ir.Value) -> ir.Value:
    """`stop - start`, less what cancels, as in `a[3 * i : 3 * (i + 1)]`."""
    terms: Counter[frozenset[tuple[ir.Value, int]]] = Counter()
    products: dict[frozenset[tuple[ir.Value, int]], tuple[ir.Value, ...]] = {}
    for sign, value in ((1, stop), (-1, start)):
        for factor, product in _terms(value, _MAX_TERM_DEPTH):
            terms[key := frozenset(Counter(product).items())] += sign * factor
            products.setdefault(key, product)
    total = i64(0)
    for key, factor in terms.items():
        if factor:
            factors = [i64(abs(factor)), *(cx.builder.cast(value, ir.I64) for value in products[key])]
            total = cx.op("add" if factor > 0 else "sub", total, arrays.size_of(cx, factors))
    return total


def _is_conversion(value: ir.Value) -> bool:
    """To an integer that is at least as wide."""
    if not (isinstance(value, ir.Op) and value.op.removeprefix("int_") in ("cast", "wrap", "fit", "vouch")):
        return False
    return not value.args[0].type.is_float and value.args[0].type.size <= value.type.size


def _may_wrap(value: ir.Value, depth: int) -> bool:
    """Whether its `_terms` leave out a wrap to fewer than 64 bits."""
    if _is_conversion(value):
        new, old = value.type, value.args[0].type
        return (new.size < 8 and not np.can_cast(old.dtype, new.dtype)) or _may_wrap(value.args[0], depth)
    if not (depth and isinstance(value, ir.Op) and value.op.removeprefix("int_") in ("add", "sub", "mul")):
        return False
    return value.type.size < 8 or any(_may_wrap(arg, depth - 1) for arg in value.args)


def _terms(value: ir.Value, depth: int) -> list[tuple[int, tuple[ir.Value, ...]]]:
    if isinstance(value, ir.Const):
        return [(value.value, ())]
    op = value.op.removeprefix("int_") if isinstance(value, ir.Op) else None
    if _is_conversion(value):
        return _terms(value.args[0], depth)
    if not (depth and op in ("add", "sub", "mul")):
        return [(1, (value,))]
    left, right = (_terms(arg, depth - 1) for arg in value.args)
    if op == "mul":
        return [(a * b, p + q) for a, p in left for b, q in right]
    return left + [(factor if op == "add" else -factor, product) for factor, product in right]
