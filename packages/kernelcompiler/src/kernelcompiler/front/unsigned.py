"""Python ints from 2**63 up to 2**64, which `x & (2**64 - 1)` and `int(u64)` give.

Sums and products wrap, so their signs are unknown. A mask makes the sign known again, and whatever then
depends on it reads the bits as unsigned. So a 64-bit hash that was written for Python gives its results.
"""

from collections.abc import Sequence

import numpy as np

from .. import ir
from . import arithmetic, calls, convert, kinds, literals
from .context import Context
from .values import Captured, Constant, Number, Value, is_unsigned, kind_of

_ON_NATURALS = ("bitwise_or", "bitwise_xor", "floor_divide", "remainder", "divmod", "absolute", "positive")


def _is_large(cx: Context, value: Value) -> bool:
    if isinstance(value, Constant | Captured) and kind_of(value) is kinds.INT:
        return value.value > ir.I64.max and literals.fits(cx, value, ir.U64)
    return is_unsigned(value)


def _is_natural(cx: Context, value: Value) -> bool:
    if isinstance(value, Constant | Captured):
        return literals.fits(cx, value, ir.U64)
    assert isinstance(value, Number)
    match value.value:
        case ir.Op(op="cast", args=[source]) if source.type.size < 8:
            return not (source.type.is_signed or source.type.is_float)
        case ir.Op(op="and", args=args) if any(isinstance(arg, ir.Const) and arg.value >= 0 for arg in args):
            return True
    return value.unsigned


def holds_for(cx: Context, values: Sequence[Value]) -> bool:
    """Whether these Python ints are all to be read as unsigned."""
    return any(_is_large(cx, value) for value in values) and all(_is_natural(cx, value) for value in values)


def operate(cx: Context, name: str, *args: Value) -> Value | None:
    """An operator on Python ints, or None if reading them as signed does as well."""
    left, right = args[0], args[-1]
    if name == "remainder" and isinstance(right, Constant | Captured) and right.value == 2**64:
        if isinstance(right, Captured):
            cx.example.pin(right.source)
        return operate(cx, "bitwise_and", left, Constant(ir.U64.max))
    if name == "bitwise_and" and any(_is_large(cx, arg) for arg in args):
        bits = cx.op("and", *(convert.cast(cx, arg, kinds.INT).value for arg in args))
        is_small = any(not _is_large(cx, arg) and _is_natural(cx, arg) for arg in args)
        return Number(kinds.INT, (bits,), unsigned=not is_small)
    if name == "right_shift" and _is_large(cx, left):
        args = left, Number(kinds.INT, (arithmetic.shift_count(cx, right),))
    elif name == "remainder" and _is_large(cx, left) and isinstance(right, Number) and not right.unsigned:
        return calls.call_library(cx, "maths_extras", "unsigned_remainder", left, right)
    elif name not in _ON_NATURALS or not holds_for(cx, args):
        return None
    result = arithmetic.ufunc(cx, getattr(np, name), *(convert.cast(cx, arg, kinds.UINT64) for arg in args))
    return calls.call_library(cx, "maths_extras", "as_ints", result)
