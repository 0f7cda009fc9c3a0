"""Operators on Python's ints, which have any size here. `passes.integers` fits them into words."""

import contextlib
from collections.abc import Iterator

from .. import ir
from ..ir.fold import is_oversized, unbounded
from . import calls, convert, kinds, powers
from .context import Context
from .values import Constant, Number, PyValue, Tuple, i64, integer

_OPS = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "absolute": "abs"},
    **{"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"},
    **{"left_shift": "shl", "right_shift": "shr", "floor_divide": "floordiv", "remainder": "mod"},
}
_MAX_SCALE = 512
_MAX_MASK = 128


def operate(cx: Context, name: str, *args: PyValue) -> PyValue:
    """By the name of its ufunc, an operator that makes an int of ints or bools."""
    numbers = [convert.cast(cx, arg, kinds.INT) for arg in args]
    if name == "divmod":
        return Tuple((operate(cx, "floor_divide", *numbers), operate(cx, "remainder", *numbers)))
    if name == "positive":
        return numbers[0]
    if name in ("negative", "invert"):
        return operate(cx, "subtract", Constant(0 if name == "negative" else -1), *numbers)
    if name == "power":
        return _power(cx, *numbers)
    op, values = _OPS[name], [number.value for number in numbers]
    if op in ("shl", "shr"):
        cx.check(cx.op("le", 0, values[1]), ValueError, "negative shift count")
        if op == "shl" and isinstance(values[0], ir.Const) and isinstance(values[1], ir.Param):
            values[1] = _count_of_launch(cx, values[0].value, values[1])
    elif op in ("floordiv", "mod"):
        cx.check(cx.op("ne", values[1], 0), ZeroDivisionError, "integer division or modulo by zero")
        op, values = _division(cx, op, *values)
    return integer(exact(cx, op, *values))


def exact(cx: Context, op: str, *values: ir.Value) -> ir.Value:
    """An operation of `ir.ops.UNBOUNDED`, by the name of its wrapping twin."""
    if not convert.is_unbounded(cx):
        return cx.op(op, *values)
    result = cx.op(f"int_{op}", *values)
    # The option `inbounds` needs no mark, since the pass then makes no checks at all.
    is_vouched = not (cx.checked or cx.debugging or cx.options.inbounds)
    return cx.op("int_vouch", result) if is_vouched and result not in values else result


def in_word(cx: Context, op: str, *values: ir.Value) -> ir.Value:
    """As `exact`, for a result that has to fit."""
    return convert.promote(cx, Number(kinds.INT, (exact(cx, op, *values),)), kinds.INT64).value


def add_to_total(cx: Context, op: str, side: int, *sides: PyValue) -> PyValue | None:
    """A total that is an int64 only by the manual's rule, and not by NumPy's, does not wrap."""
    total, addend = (convert.require_kind(cx, sides[k]) for k in (side, 1 - side))
    if total is not kinds.INT64 or addend.sort != "i" or addend.type.size == 8:
        return None
    values = (convert.cast(cx, each, kinds.INT64).value for each in sides)
    return Number(kinds.INT64, (in_word(cx, op, *values),))


@contextlib.contextmanager
def for_the_user(cx: Context) -> Iterator[None]:
    """For `operator.add` and its kin: a library that calls one vouches only for its own arithmetic."""
    frame, checked = cx.frame, cx.checked
    if frame is None:
        yield
        return
    frame.checked = not cx.options.inbounds
    try:
        yield
    finally:
        frame.checked = checked


def _count_of_launch(cx: Context, number: int, count: ir.Param) -> ir.Value:
    """Specialise on a count that takes a constant past 63 bits, so that `2**bits - 1` is a mask."""
    most = 63 - number.bit_length()
    if most < (given := cx.example[count.source]) <= _MAX_MASK:
        return i64(cx.example.pin(count.source))
    cx.example.guard(
        "between", count.source, (ir.I64.min, most) if given <= most else (_MAX_MASK + 1, ir.I64.max)
    )
    return count


def _division(cx: Context, op: str, a: ir.Value, b: ir.Value) -> tuple[str, list[ir.Value]]:
    if isinstance(b, ir.Const) and b.value > ir.I64.max and b.value.bit_count() == 1:
        bits = b.value.bit_length() - 1
        op, number = ("and", (1 << bits) - 1) if op == "mod" else ("shr", bits)
        return op, [a, convert.cast(cx, Constant(number), kinds.INT).value]
    match b.args[0] if isinstance(b, ir.Op) and b.op == "int_vouch" else b:
        case ir.Op(op="int_shl", args=(ir.Const(value=1), _)) if op == "mod":
            return "and", [a, exact(cx, "sub", b, i64(1))]
    _require_word(cx, b)
    if op == "floordiv":
        _require_word(cx, a)
    return op, [a, b]


def _is_word(number: int) -> bool:
    return ir.I64.min <= number <= ir.U64.max


def _require_word(cx: Context, value: ir.Value) -> None:
    if isinstance(value, ir.Const) and not _is_word(value.value):
        raise cx.error(
            "this constant needs more than the 64 bits that a division of ints has at run time",
            "Compute in floats, or mask with & in place of %.",
        )


def _power(cx: Context, base: Number, exponent: Number) -> PyValue:
    if result := powers.constant_power(cx, base, exponent):
        return result
    cx.check(
        cx.op("le", 0, exponent.value), ValueError, "integers to negative integer powers are not allowed"
    )
    if isinstance(base.value, ir.Const) and base.value.value == 2:
        return operate(cx, "left_shift", Constant(1), exponent)
    return calls.call_library(cx, "python_ints", "power", base, exponent)


def divide(cx: Context, left: PyValue, right: PyValue) -> PyValue:
    """`/`. It rounds once, unless a constant needs more than a word beside its powers of two."""
    values, scale = [convert.cast(cx, arg, kinds.INT).value for arg in (left, right)], 1.0
    for side, value in enumerate(values):
        if isinstance(value, ir.Const) and (is_oversized(value) or (side and value.value.bit_count() == 1)):
            twos = min((value.value & -value.value).bit_length() - 1, _MAX_SCALE)
            values[side], scale = unbounded(value.value >> twos), scale * 2.0 ** (-twos if side else twos)
    a, b = map(integer, values)
    if any(isinstance(value, ir.Const) and not _is_word(value.value) for value in values):
        floats = (convert.cast(cx, side, kinds.FLOAT).value for side in (left, right))
        return Number(kinds.FLOAT, (cx.op("div", *floats),))
    if not (isinstance(b, Constant) and b.value == 1):
        a = calls.call_library(cx, "python_ints", "divide", a, b)
    quotient = convert.cast(cx, a, kinds.FLOAT)
    return quotient if scale == 1 else Number(kinds.FLOAT, (cx.op("mul", quotient.value, scale),))
