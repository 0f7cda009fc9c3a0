"""The lengths of axes at run time: what the launch shows of them, and how they broadcast."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .. import ir
from ..signature import Source, exact, fixed, geometry_field
from ..signature.operations import EXACT
from . import static
from .context import Bound, Context, Draft
from .values import Shape, i64

MAX_CHANGES = 3
"""Of a length, after which one version with a loop serves them all."""

_MAX_DEPTH = 12
_MAX_PINNED = 512
_UNCHANGED = ("int_fit", "int_vouch", "int_wrap")


class Interval(NamedTuple):
    low: Bound
    high: Bound


def compute(op: str, a: Bound, b: Bound) -> Bound:
    """One of the `EXACT` operations."""
    if isinstance(a, int) and isinstance(b, int):
        return EXACT[op](a, b)
    if op in ("add", "mul") and isinstance(a, int):
        a, b = b, a
    if (op, b) in (("add", 0), ("sub", 0), ("mul", 1), ("floordiv", 1)) or (op in ("min", "max") and a == b):
        return a
    return 0 if (op, b) == ("mul", 0) or (op == "sub" and a == b) else exact(op, a, b)


def as_source(bound: Bound | None) -> Source | None:
    return fixed(bound) if isinstance(bound, int) else bound


def value_of(cx: Context, bound: Bound) -> int:
    """In this launch."""
    return bound if isinstance(bound, int) else int(cx.example[bound])


def interval(cx: Context, value: ir.Value, depth: int = _MAX_DEPTH, may_wrap: bool = True) -> Interval | None:
    """Bounds that hold for every item. Where 64-bit arithmetic wraps, they hold for what it would give."""
    if value in cx.limits:
        return Interval(0, cx.limits[value])
    if not (depth and value.type.is_int):
        return None
    match value:
        case ir.Const():
            return Interval(value.value, value.value)
        case ir.Param():
            return Interval(source := cx.example.as_int(value.source), source)
        case ir.Id(kind=ir.IdKind.GLOBAL) if cx.is_program:
            count = cx.launching and interval(cx, cx.launching.extents[value.axis], depth - 1, False)
            return Interval(0, compute("sub", count.high, 1)) if count else None
        case ir.Id(kind=ir.IdKind.GLOBAL):
            return Interval(0, compute("sub", geometry_field("extents").item(value.axis, "ndrange"), 1))
        case ir.For():
            start, stop = (interval(cx, arg, depth - 1, False) for arg in value.args)
            return start and stop and Interval(start.low, compute("sub", stop.high, 1))
        case ir.Index():
            length = interval(cx, value.args[1], depth - 1, False)
            return length and Interval(0, compute("sub", length.high, 1))
        case ir.Op() if value.type is ir.I64:
            return _of_operation(cx, value, depth - 1, may_wrap)
    return None


def _of_operation(cx: Context, node: ir.Op, depth: int, may_wrap: bool) -> Interval | None:
    first, op = node.args[0], node.op.removeprefix("int_")
    if node.op in _UNCHANGED or (op == "cast" and first.type.is_int and first.type.size < 8):
        return interval(cx, first, depth, may_wrap) if may_wrap or node.op != "int_wrap" else None
    if op == "within":
        low, high = (interval(cx, arg, depth, False) for arg in node.args[1:])
        return Interval(low.low, high.high) if low and high else None
    is_ring = op in ("add", "sub", "mul")
    wraps = is_ring and op == node.op and not (op == "add" and isinstance(node.args[1], ir.Const))
    if not (is_ring or op in ("min", "max", "floordiv")) or (wraps and not may_wrap):
        return None
    a, b = (interval(cx, arg, depth, may_wrap and is_ring) for arg in node.args)
    if not (a and b) or (op == "floordiv" and not (isinstance(b.low, int) and 0 < b.low == b.high)):
        return None
    if op == "sub":
        return Interval(compute(op, a.low, b.high), compute(op, a.high, b.low))
    if op != "mul" or (_is_natural(a.low) and _is_natural(b.low)):
        return Interval(compute(op, a.low, b.low), compute(op, a.high, b.high))
    corners = list(dict.fromkeys(compute(op, x, y) for x in a for y in b))
    return Interval(*(functools.reduce(functools.partial(compute, end), corners) for end in ("min", "max")))


def _is_natural(bound: Bound) -> bool:
    return bound >= 0 if isinstance(bound, int) else bound.kind == "extent"


def known(cx: Context, value: ir.Value) -> Bound | None:
    """A value that is the same for all items, if the host can work it out."""
    found = interval(cx, value)
    return found.low if found and found.low == found.high else None


def limit(cx: Context, length: ir.Value) -> Bound | None:
    found = interval(cx, length)
    return found and found.high


def largest(bounds: Iterable[Bound | None]) -> Bound | None:
    found = list(bounds)
    return None if None in found else functools.reduce(functools.partial(compute, "max"), found)


def are_ordered(cx: Context, *pairs: tuple[Bound, Bound]) -> bool:
    """Whether each pair's first is at most its second, in this launch and so, by guards, in every one."""
    gaps = [compute("sub", high, low) for low, high in pairs if not (low == 0 and _is_natural(high))]
    if any(value_of(cx, gap) < 0 for gap in gaps):
        return False
    for gap in gaps:
        if isinstance(gap, Source):
            cx.example.require(gap, 0)
    return True


def same(cx: Context, a: ir.Value, b: ir.Value) -> bool:
    """Whether two lengths are equal in this launch, and so, by a guard, in every one."""
    if a is b:
        return True
    first, second = known(cx, a), known(cx, b)
    if first is None or second is None or value_of(cx, first) != value_of(cx, second):
        return False
    if isinstance(gap := compute("sub", first, second), Source):
        cx.example.require(gap, 0, 0)
    return True


def is_unit(length: ir.Value) -> bool:
    return isinstance(length, ir.Const) and length.value == 1


def is_one(cx: Context, length: ir.Value) -> bool | None:
    """None if that is not known at launch."""
    found = known(cx, length)
    if not isinstance(found, Source):
        return None if found is None else found == 1
    return cx.example.at_least(exact("eq", found, 1), 1)


def steady(cx: Context, length: ir.Value) -> ir.Value:
    """A short length as a constant, unless it keeps changing. Short loops gain much by that."""
    found = static.peek(cx, length)
    if not found or any(cx.has_changed(source, MAX_CHANGES) for source in found.sources):
        return length
    if found.const.value > _MAX_PINNED:
        if isinstance(source := known(cx, length), Source):
            cx.example.at_least(source, _MAX_PINNED + 1)  # So that a short one gets its own version.
        return length
    return i64(static.pin(cx, found))


def broadcast(cx: Context, shapes: Sequence[Shape]) -> list[ir.Value]:
    """The shape of a result, checked."""
    result: list[ir.Value] = [i64(1)] * max(map(len, shapes), default=0)
    fits: ir.Value = ir.TRUE
    for shape in shapes:
        for axis, length in enumerate(shape, len(result) - len(shape)):
            result[axis], is_valid = _joined(cx, result[axis], length)
            fits = cx.op("and", fits, is_valid)
    listed: list[Draft] = [part for shape in shapes if shape for part in (" ", ("tuple", *shape))]
    cx.check(fits, ValueError, "operands could not be broadcast together with shapes", *listed)
    return result


def _joined(cx: Context, a: ir.Value, b: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The length that two broadcast to, and whether they can."""
    if is_unit(a) or is_unit(b):
        return (b if is_unit(a) else a), ir.TRUE
    if same(cx, a, b):
        return (b if isinstance(b, ir.Const) else a), ir.TRUE
    for mine, other in ((a, b), (b, a)):
        if (answer := is_one(cx, mine)) is not None:
            return (other, ir.TRUE) if answer else (mine, stretches(cx, other, mine))
    result = cx.builder.select(cx.op("eq", a, 1), b, a)
    if (most := largest(limit(cx, length) for length in (a, b))) is not None:
        cx.limits[result] = most
    return result, stretches(cx, b, result)


def stretches(cx: Context, length: ir.Value, target: ir.Value) -> ir.Value:
    """Whether an axis can be broadcast to a length."""
    if same(cx, length, target):
        return ir.TRUE
    return cx.op("or", cx.op("eq", length, target), cx.op("eq", length, 1))


def stretched(cx: Context, indices: Sequence[ir.Value], shape: Shape, target: Shape) -> list[ir.Value]:
    """The indices into an array of `shape`, for those into what it has been broadcast to."""
    result = [i64(0)] * len(shape)
    for axis in range(-min(len(shape), len(target)), 0):
        length = shape[axis]
        answer = False if same(cx, length, target[axis]) else is_one(cx, length)
        moves = cx.op("ne", length, 1) if answer is None else ir.const(ir.BOOL, not answer)
        result[axis] = cx.op("mul", indices[axis], cx.builder.cast(moves, ir.I64))
    return result
