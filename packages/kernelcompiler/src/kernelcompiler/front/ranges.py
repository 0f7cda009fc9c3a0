"""`range`. Its bounds are Python ints, which raise where they are used unless they fit in 64 bits."""

from .. import ir
from ..ir.fold import is_oversized
from . import convert, ints
from .context import Context
from .values import Items, PyValue, Span, i64, integer

_SHORT_STEP = 2**16


def make(cx: Context, *bounds: PyValue) -> Span:
    values = [_exact(cx, bound) for bound in bounds]
    cx.check(cx.op("ne", values[2], 0), ValueError, "range() arg 3 must not be zero")
    return Span(range, tuple(map(integer, values)))


def _exact(cx: Context, bound: PyValue) -> ir.Value:
    return convert.exact_int(cx, bound, "a bound of range()").value


def bounds_of_loop(cx: Context, span: Span) -> tuple[ir.Value, ir.Value, ir.Value]:
    """Start, stop and step. A stop that no loop gets to in time, as in `range(10**30)`, may be any size."""
    start, stop, step = (_exact(cx, item) for item in span.items)
    if isinstance(stop, ir.Const) and is_oversized(stop) and _is_short(step):
        is_near = cx.op("and", cx.op("le", -(2**62), start), cx.op("le", start, 2**62))
        cx.check(is_near, OverflowError, "this range does not fit in 64 bits")
        stop = i64(ir.I64.max if stop.value > 0 else ir.I64.min)
    return start, stop, step


def _is_short(step: ir.Value) -> bool:
    return isinstance(step, ir.Const) and 0 < abs(step.value) <= _SHORT_STEP


def items(cx: Context, span: Span, for_loop: bool = False) -> Items:
    """With `for_loop`, a length that outlasts any launch need not be exact."""
    start, stop, step = bounds_of_loop(cx, span) if for_loop else (_exact(cx, item) for item in span.items)

    def get(position: PyValue) -> PyValue:
        value = cx.op("add", cx.op("mul", convert.index(cx, position), step), start)
        if isinstance(step, ir.Const) and not isinstance(value, ir.Const):
            bounds = (start, cx.op("sub", stop, 1)) if step.value > 0 else (cx.op("add", stop, 1), start)
            value = cx.op("within", value, *bounds)
        elif not isinstance(value, ir.Const):
            rising = cx.op("lt", 0, step)
            low = cx.builder.select(rising, start, cx.op("add", stop, 1))
            value = cx.op("within", value, low, cx.builder.select(rising, cx.op("sub", stop, 1), start))
        return integer(value)

    return Items(_length(cx, start, stop, step, for_loop), get, ())


def _length(cx: Context, start: ir.Value, stop: ir.Value, step: ir.Value, for_loop: bool) -> ir.Value:
    builder = cx.builder
    if isinstance(step, ir.Const) and step.value == 1:
        return ints.in_word(cx, "sub", cx.op("max", stop, start), start)
    rising = cx.op("lt", 0, step)
    low, high = builder.select(rising, start, stop), builder.select(rising, stop, start)
    distance, size = cx.op("sub", cx.op("sub", high, low), 1), cx.op("abs", step)  # Both may pass 2**63.
    steps = cx.op("floordiv", builder.cast(distance, ir.U64), builder.cast(size, ir.U64))
    steps = builder.cast(cx.op("min", steps, ir.I64.max - for_loop), ir.I64)
    if _is_short(step):
        assert isinstance(size, ir.Const)
        far = i64(ir.I64.max // size.value - 1) if for_loop else steps
        steps = builder.select(cx.op("lt", distance, 0), far, cx.op("floordiv", distance, size))
    if for_loop:
        return builder.select(cx.op("lt", low, high), cx.op("add", steps, 1), i64(0))
    return ints.in_word(cx, "add", builder.select(cx.op("lt", low, high), steps, i64(-1)), i64(1))
