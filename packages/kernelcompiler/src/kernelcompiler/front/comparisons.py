"""Comparing numbers. Integers compare exactly, whatever their types."""

import operator
import sys
from collections.abc import Callable
from typing import Any

from .. import ir
from . import arithmetic, convert, kinds, literals
from .context import Context
from .values import Captured, Constant, Number, PyValue, kind_of

PYTHON: dict[str, Callable[[Any, Any], Any]] = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_OPS = {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le"}
_MAX_FLOAT = int(sys.float_info.max)


def compare(cx: Context, name: str, left: PyValue, right: PyValue) -> ir.Value:
    if name.startswith("greater"):
        return compare(cx, name.replace("greater", "less"), right, left)
    a, b = (convert.require_kind(cx, value, "a comparison") for value in (left, right))
    if a.sort in "bi" and b.sort in "bi":
        return _integers(cx, name, left, right)
    kind = kinds.promote(a, b)
    if {a, b} == {kinds.INT, kinds.FLOAT}:
        return _int_with_float(cx, name, left, right)
    x, y = (convert.cast(cx, value, kind) for value in (left, right))
    op = _OPS[name]
    if {a, b} == {kinds.INT, kinds.COMPLEX} and op in ("eq", "ne"):
        whole, (real, imag) = (left, y.parts) if a is kinds.INT else (right, x.parts)
        exactly = _int_with_float(cx, name, whole, Number(kinds.FLOAT, (real,)))
        return cx.op("and" if op == "eq" else "or", exactly, cx.op(op, imag, 0.0))
    if kind.sort == "c":
        if op not in ("eq", "ne"):
            raise cx.error("complex numbers have no order", "Compare their .real, or their abs().")
        return cx.op("and" if op == "eq" else "or", *(cx.op(op, *pair) for pair in zip(x.parts, y.parts)))
    return cx.op(op, x.value, y.value)


def _int_with_float(cx: Context, name: str, left: PyValue, right: PyValue) -> ir.Value:
    """Python compares them exactly, which matters where the int rounds to the float."""
    order = 1 if kind_of(left) is kinds.INT else -1
    whole, real = (
        convert.cast(cx, value, convert.require_kind(cx, value)) for value in (left, right)[::order]
    )
    exact, y = whole.value, real.value
    if isinstance(exact, ir.Const):
        nearest = float(max(min(exact.value, _MAX_FLOAT), -_MAX_FLOAT))
        x: ir.Value = ir.const(ir.F64, nearest)
    else:
        x = convert.cast(cx, whole, kinds.FLOAT).value
    rounded = cx.op(_OPS[name], *(x, y)[::order])
    if any(isinstance(part, ir.Const) and not abs(part.value) >= 2**53 for part in (x, y)):
        return rounded
    if isinstance(exact, ir.Const):
        tied: ir.Value = ir.const(ir.BOOL, PYTHON[name](*(exact.value, nearest)[::order]))
    else:  # They are close, so their low words tell them apart.
        signed = cx.builder.select(cx.op("lt", y, 2.0**63), y, cx.op("sub", y, 2.0**64))
        gap = cx.op("sub", convert.explicit(cx, whole, kinds.INT64).value, cx.builder.cast(signed, ir.I64))
        tied = cx.op(_OPS[name], *(gap, ir.const(ir.I64, 0))[::order])
    return cx.builder.select(cx.op("eq", x, y), tied, rounded)


def _integers(cx: Context, name: str, left: PyValue, right: PyValue) -> ir.Value:
    if folded := arithmetic.fold(cx, PYTHON[name], [left, right]):
        return convert.cast(cx, folded, kinds.BOOL).value
    found = [convert.require_kind(cx, value) for value in (left, right)]
    if any(kind is kinds.INT and isinstance(v, Number) for kind, v in zip(found, (left, right))):
        return cx.op(_OPS[name], *(convert.cast(cx, value, kinds.INT).value for value in (left, right)))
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
