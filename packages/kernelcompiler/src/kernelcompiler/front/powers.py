"""Powers with a constant exponent, as multiplications and square roots."""

from .. import ir
from . import arithmetic, calls, convert
from .context import Context
from .values import Constant, Number, PyValue

# Past it, the multiplications gain little on `pow`.
_MAX_FLOAT_EXPONENT = 16


def constant_power(cx: Context, base: Number, exponent: Number) -> PyValue | None:
    """`base ** exponent`, of one kind, or None if it needs the general function."""
    parts = [part.value for part in exponent.parts if isinstance(part, ir.Const)]
    if len(parts) < len(exponent.parts) or any(parts[1:]):
        return None
    n, sort = parts[0], base.kind.sort
    if sort == "i":
        return _product(cx, base, n) if n >= 0 else None
    if not abs(n) <= _MAX_FLOAT_EXPONENT or (2 * n if sort == "f" else n) % 1:
        return None
    if sort == "f" and n not in (0, 1, 2):
        return calls.call_library(cx, "powers", "constant_power", base, Constant(n))
    power = _product(cx, base, int(abs(n)))
    return power if n >= 0 else arithmetic.operate(cx, "divide", Constant(1), power)


def _product(cx: Context, base: PyValue, n: int) -> PyValue:
    if n < 2:
        return base if n else convert.cast(cx, Constant(1), convert.require_kind(cx, base))
    half = _product(cx, base, n // 2)
    square = arithmetic.operate(cx, "multiply", half, half)
    return arithmetic.operate(cx, "multiply", square, base) if n % 2 else square
