"""Powers with a constant exponent, as multiplications and square roots."""

import math

from .. import ir
from . import arithmetic, convert
from .context import Context
from .values import Constant, Number, Value

# Each multiplication costs half an ulp, and `pow` may be 16 off.
_MAX_FLOAT_EXPONENT = 16


def constant_power(cx: Context, base: Number, exponent: Number) -> Value | None:
    """`base ** exponent`, of one kind, or None if it needs the general function."""
    parts = [part.value for part in exponent.parts if isinstance(part, ir.Const)]
    if len(parts) < len(exponent.parts) or any(parts[1:]):
        return None
    n, sort = parts[0], base.kind.sort
    if sort == "i":
        return _product(cx, base, n) if n >= 0 else None
    if not abs(n) <= _MAX_FLOAT_EXPONENT or (2 * n if sort == "f" else n) % 1:
        return None
    if n >= 0:
        return _positive(cx, base, n)
    one = convert.cast(cx, Constant(1), base.kind)
    if sort == "c" or n >= -1 or cx.options.fastmath:
        return arithmetic.operate(cx, "divide", one, _positive(cx, base, -n))
    # The positive power can overflow where its reciprocal is only subnormal, so large bases are scaled down.
    precision, limit = (24, 128) if base.kind.type is ir.F32 else (53, 1024)
    shift = 2 * math.ceil(precision / -n / 2)
    large = cx.op("lt", 2.0 ** int((limit - 1) / -n), cx.op("abs", base.value))
    scale = cx.builder.select(large, ir.const(base.kind.type, 2.0**-shift), one.value)
    power = _positive(cx, Number(base.kind, (cx.op("mul", base.value, scale),)), -n)
    numerator = cx.builder.select(large, ir.const(base.kind.type, 2.0 ** (shift * n)), one.value)
    return arithmetic.operate(cx, "divide", Number(base.kind, (numerator,)), power)


def _positive(cx: Context, base: Number, n: float) -> Value:
    if n % 1 == 0:
        return _product(cx, base, int(n))
    # `pow` differs from `sqrt` at -0 and -inf.
    x = cx.op("add", base.value, 0.0)
    x = cx.builder.select(cx.op("eq", x, -math.inf), ir.const(x.type, math.inf), x)
    root = Number(base.kind, (cx.op("sqrt", x),))
    return (
        root
        if n < 1
        else arithmetic.operate(cx, "multiply", _product(cx, Number(base.kind, (x,)), int(n)), root)
    )


def _product(cx: Context, base: Value, n: int) -> Value:
    if n < 2:
        return base if n else convert.cast(cx, Constant(1), convert.require_kind(cx, base))
    half = _product(cx, base, n // 2)
    square = arithmetic.operate(cx, "multiply", half, half)
    return arithmetic.operate(cx, "multiply", square, base) if n % 2 else square
