"""Python's `//` and `%`. Vector units cannot divide integers, but float64 holds the small ones."""

import functools

from ... import ir
from ...passes.division import Division
from ..llvm import Operand, constant
from .code import FALSE, Code
from .masks import every_lane

_LIMIT = 1 << 49
# Adding this to a whole float64 of less than 2**51 leaves that number in the low bits.
_SHIFT = ir.const(ir.F64, 3 << 51)
_SHIFT_BITS = 0x4338 << 48


def divide(code: Code, op: str, a: Operand, b: Operand, lows: tuple[int, int]) -> Operand:
    """`floordiv` or `mod`, given lower bounds on the operands."""
    power_of_two = b.number is not None and int(b.number).bit_count() == 1
    if not (a.lanes or b.lanes) or power_of_two or (b.number is not None and a.type.size < 8):
        return _with_integers(code, op, a, b, lows)
    if a.type.size < 8:
        return _with_floats(code, op, a, b)

    def general() -> list[Operand]:
        is_simple = FALSE if b.lanes else _is_small(code, b)
        by_integers = functools.partial(_with_integers, code, op, a, b, lows)
        return [*code.either(is_simple, lambda: [_in_two_steps(code, op, a, b)], lambda: [by_integers()])]

    are_small = code.all_of(_is_small(code, a), _is_small(code, b))
    return code.either(are_small, lambda: [_with_floats(code, op, a, b)], general)[0]


@functools.lru_cache(maxsize=256)
def _recipe(op: str, type: ir.Type, divisor: int | None, lows: tuple[int, int]) -> tuple[ir.Block, ir.Value]:
    """IR whose first two nodes stand for the operands."""
    builder = ir.Builder()
    a, b = builder.read(ir.Var(type)), builder.read(ir.Var(type))
    by = b if divisor is None else ir.const(type, divisor)
    return builder.block, Division(builder, magic=False).emit(op, a, by, lows)


def _with_integers(code: Code, op: str, a: Operand, b: Operand, lows: tuple[int, int]) -> Operand:
    block, result = _recipe(op, a.type, b.number, (max(min(lows[0], 0), -1), max(min(lows[1], 0), -1)))
    values = {block[0]: a, block[1]: b}

    def get(value: ir.Value) -> Operand:
        return constant(value.type, value.value) if isinstance(value, ir.Const) else values[value]

    for node in block[2:]:
        assert isinstance(node, ir.Op)
        values[node] = code.op(node.op, *map(get, node.args), type=node.type)
    return code.splat(get(result), a.lanes or b.lanes)


def _is_small(code: Code, value: Operand) -> Operand:
    shifted = code.op("add", code.cast(value, ir.U64), _LIMIT if value.type.is_signed else 0)
    return every_lane(code, code.op("lt", shifted, 2 * _LIMIT))


def _to_float(code: Code, value: Operand) -> Operand:
    if value.type.size < 8 or not value.lanes:
        return code.cast(value, ir.F64)
    return code.op("sub", code.op("bitcast", code.op("add", value, _SHIFT_BITS), type=ir.F64), _SHIFT.value)


def _with_floats(code: Code, op: str, a: Operand, b: Operand) -> Operand:
    # Half a unit keeps the true quotient further from a whole number than rounding can move it.
    divisor = _to_float(code, b)
    dividend = code.op("add", _to_float(code, a), code.op("copysign", 0.5, divisor))
    if b.lanes:
        ratio = code.op("div", dividend, divisor)
    else:
        ratio = code.op("mul", dividend, code.op("div", 1.0, divisor))
    bits = code.op("bitcast", code.op("add", code.op("floor", ratio), _SHIFT.value), type=ir.I64)
    quotient = code.cast(code.op("sub", bits, _SHIFT_BITS) if a.type.size == 8 else bits, a.type)
    return quotient if op == "floordiv" else code.op("sub", a, code.op("mul", quotient, b))


def _in_two_steps(code: Code, op: str, a: Operand, b: Operand) -> Operand:
    """For any 64-bit dividend and a small divisor. An estimate that is a little short leaves a small rest."""
    inverse = code.op("div", 1 - 2**-48, code.cast(b, ir.F64))
    estimate = code.cast(code.op("mul", code.cast(a, ir.F64), inverse), a.type)
    result = _with_floats(code, op, code.op("sub", a, code.op("mul", estimate, b)), b)
    return result if op == "mod" else code.op("add", estimate, result)
