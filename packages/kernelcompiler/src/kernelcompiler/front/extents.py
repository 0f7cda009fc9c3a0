"""The lengths of axes at run time: what the launch shows of them, and how they broadcast."""

import functools
from collections.abc import Iterable, Sequence

from .. import ir
from ..ir.launch_bounds import Bound, Interval, LaunchBounds, compute, is_natural
from ..signature import Source, exact, geometry_field
from . import static
from .context import Context, Draft
from .values import Shape, i64

MAX_CHANGES = 3
"""Of a length, after which one version with a loop serves them all."""

_MAX_PINNED = 512


def value_of(cx: Context, bound: Bound) -> int:
    """In this launch."""
    return bound if isinstance(bound, int) else int(cx.example[bound])


def _bounds(cx: Context) -> LaunchBounds:
    def extent(axis: int) -> ir.Value | None:
        if cx.is_program:
            return cx.launching.extents[axis] if cx.launching else None
        return ir.Param(ir.I64, geometry_field("extents").item(axis, "ndrange"))

    return LaunchBounds(cx.example, cx.limits, extent)


def interval(cx: Context, value: ir.Value) -> Interval | None:
    return _bounds(cx).of(value)


def known(cx: Context, value: ir.Value) -> Bound | None:
    return _bounds(cx).known(value)


def limit(cx: Context, length: ir.Value) -> Bound | None:
    return _bounds(cx).limit(length)


def largest(bounds: Iterable[Bound | None]) -> Bound | None:
    found = list(bounds)
    return None if None in found else functools.reduce(functools.partial(compute, "max"), found)


def are_ordered(cx: Context, *pairs: tuple[Bound, Bound]) -> bool:
    """Whether each pair's first is at most its second, in this launch and so, by guards, in every one."""
    gaps = [compute("sub", high, low) for low, high in pairs if not (low == 0 and is_natural(high))]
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
