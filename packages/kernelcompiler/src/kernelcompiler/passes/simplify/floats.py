"""Rules for floats. Their intervals settle most checks on storing a clamped value as an integer."""

import math

from ... import ir
from ...analysis.float_intervals import FloatIntervals


def decide(
    intervals: FloatIntervals, builder: ir.Builder, op: str, a: ir.Value, b: ir.Value
) -> ir.Value | None:
    """Something simpler than a comparison of floats, if their bounds allow."""
    if a is b:
        return (
            ir.const(ir.BOOL, op != "ne") if op in ("eq", "ne") and not intervals.of(a).may_be_nan else None
        )
    if op not in ("lt", "le") or not (isinstance(a, ir.Const) or isinstance(b, ir.Const)):
        return None
    left, right = intervals.of(a), intervals.of(b)
    if left.low > right.high:
        return ir.FALSE
    if left.high >= right.low:
        return None
    unsure = [value for value, interval in ((a, left), (b, right)) if interval.may_be_nan]
    return builder.op("eq", unsure[0], unsure[0]) if len(unsure) == 1 else None if unsure else ir.TRUE


def adds_needless_zero(a: ir.Value, b: ir.Value) -> bool:
    """Adding -0.0 changes nothing, and 0.0 only -0.0, which no sum with a square in it is."""
    if not (isinstance(b, ir.Const) and b.type.is_float and b.value == 0):
        return False
    if math.copysign(1, b.value) < 0:
        return True
    while isinstance(a, ir.Op) and a.op == "add":
        a = a.args[0]
    return isinstance(a, ir.Op) and a.op == "mul" and a.args[0] is a.args[1]
