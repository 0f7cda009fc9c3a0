"""Comparing numbers. Integers compare exactly, whatever their types."""

import operator
from collections.abc import Callable
from typing import Any

from .. import ir
from . import arithmetic, convert, kinds, literals
from .context import Context
from .values import Captured, Constant, Value, is_unsigned

PYTHON: dict[str, Callable[[Any, Any], Any]] = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_OPS = {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le"}


def compare(cx: Context, name: str, left: Value, right: Value) -> ir.Value:
    if name.startswith("greater"):
        return compare(cx, name.replace("greater", "less"), right, left)
    left, right = (convert.cast(cx, x, kinds.UINT64) if is_unsigned(x) else x for x in (left, right))
    a, b = (convert.require_kind(cx, value, "a comparison") for value in (left, right))
    if a.sort in "bi" and b.sort in "bi":
        return _integers(cx, name, left, right)
    kind = kinds.promote(a, b)
    x, y = (convert.cast(cx, value, kind) for value in (left, right))
    op = _OPS[name]
    if kind.sort == "c":
        if op not in ("eq", "ne"):
            raise cx.error("complex numbers have no order", "Compare their .real, or their abs().")
        return cx.op("and" if op == "eq" else "or", *(cx.op(op, *pair) for pair in zip(x.parts, y.parts)))
    rounded = cx.op(op, x.value, y.value)
    if {a, b} != {kinds.INT, kinds.FLOAT}:
        return rounded
    # Python compares an int with a float exactly, which matters where the int rounds to the float.
    whole, real = (left, y) if a is kinds.INT else (right, x)
    small = [
        part for part in (x.value, y.value) if isinstance(part, ir.Const) and not abs(part.value) >= 2**53
    ]
    if small or isinstance(whole, Constant | Captured) and not literals.fits(cx, whole, ir.I64):
        return rounded
    ordered = (whole, convert.cast(cx, real, kinds.INT))[:: 1 if a is kinds.INT else -1]
    too_large = ir.const(ir.BOOL, PYTHON[name](*(0, 1)[:: 1 if a is kinds.INT else -1]))
    tied = cx.builder.select(cx.op("lt", real.value, 2.0**63), _integers(cx, name, *ordered), too_large)
    return cx.builder.select(cx.op("eq", x.value, y.value), tied, rounded)


def _integers(cx: Context, name: str, left: Value, right: Value) -> ir.Value:
    if folded := arithmetic.fold(cx, PYTHON[name], [left, right]):
        return convert.cast(cx, folded, kinds.BOOL).value
    found = [convert.require_kind(cx, value) for value in (left, right)]
    for side, value in enumerate((left, right)):
        if isinstance(value, Constant | Captured):
            other = found[1 - side] if found[1 - side].sort == "i" else kinds.strong("u1")
            if not literals.fits(cx, value, other.type):
                # It is beyond all that the other side can be, for which 0 stands.
                return ir.const(ir.BOOL, PYTHON[name](*(value.value, 0)[:: -1 if side else 1]))
            found[side] = other
    a, b = (kinds.strong(kind.dtype if kind.sort == "i" else "u1") for kind in found)
    if not kinds.mixes_signs(a, b):
        return cx.op(_OPS[name], *(convert.cast(cx, v, kinds.promote(a, b)).value for v in (left, right)))
    signed = convert.cast(cx, right if a is kinds.UINT64 else left, kinds.INT64).value
    unsigned = cx.op(_OPS[name], *(convert.cast(cx, v, kinds.UINT64).value for v in (left, right)))
    if_negative = PYTHON[name](*((0, -1) if a is kinds.UINT64 else (-1, 0)))
    return cx.builder.select(cx.op("lt", signed, 0), ir.const(ir.BOOL, if_negative), unsigned)
