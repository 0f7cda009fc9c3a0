"""`abs(z) <= 2` needs no square root."""

import math

from ... import ir

_MODERATE = 2.0**-30, 2.0**30


def compare_squares(builder: ir.Builder, op: str, a: ir.Value, b: ir.Value) -> ir.Value | None:
    """For a `hypot` and a constant. It is as accurate, and squares that overflow or vanish still compare."""
    length, limit = (a, b) if isinstance(b, ir.Const) else (b, a)
    if op not in ("lt", "le") or not isinstance(length, ir.Op) or length.op != "hypot":
        return None
    if not isinstance(limit, ir.Const) or not _MODERATE[0] < limit.value < _MODERATE[1]:
        return None
    x, y = length.args
    squares = builder.op("add", builder.op("mul", x, x), builder.op("mul", y, y))
    if length is a:
        return builder.op(op, squares, builder.op("mul", limit, limit))
    # An infinite side makes an infinite length, even beside a NaN.
    infinite = (builder.op("eq", builder.op("abs", side), math.inf) for side in (x, y))
    return builder.op(
        "or", builder.op(op, builder.op("mul", limit, limit), squares), builder.op("or", *infinite)
    )
