"""Python's `//` and `%`. Vector units cannot divide integers, but float64 holds the small ones."""

import functools
from collections.abc import Callable, Sequence

from ... import ir
from ...passes.division import Division
from ..llvm import Operand, constant
from .code import FALSE, VectorCode
from .masks import every_lane

_LIMIT = 1 << 49
# Adding this to a float64 of less than 2**51 leaves the nearest integer in the low bits.
_SHIFT = ir.const(ir.F64, 3 << 51)
_SHIFT_BITS = 0x4338 << 48


def divide(code: VectorCode, op: str, a: Operand, b: Operand, lows: tuple[int, int]) -> Operand:
    """`floordiv` or `mod`, given lower bounds on the operands."""
    return divide_all(code, op, [(a, b)], lows)[0]


def divide_all(
    code: VectorCode, op: str, pairs: Sequence[tuple[Operand, Operand]], lows: tuple[int, int]
) -> Sequence[Operand]:
    """Several divisions of one type, which share their branches."""
    each = functools.partial(_each, code, op, pairs)
    size, number = pairs[0][0].type.size, pairs[0][1].number
    is_easy = number is not None and (size < 8 or int(number).bit_count() == 1)
    if is_easy or not all(a.lanes or b.lanes for a, b in pairs):
        return each(_with_integers, lows)()
    if number is None and len({b for _, b in pairs}) == 1 and not (divisor := pairs[0][1]).lanes:
        is_power = code.op("eq", code.op("and", divisor, code.op("sub", divisor, 1)), 0)
        is_power = code.all_of(is_power, code.op("lt", 0, divisor))
        return code.either(is_power, each(_with_bits), lambda: _in_general(code, op, pairs, lows))
    return _in_general(code, op, pairs, lows)


def _in_general(
    code: VectorCode, op: str, pairs: Sequence[tuple[Operand, Operand]], lows: tuple[int, int]
) -> Sequence[Operand]:
    each = functools.partial(_each, code, op, pairs)
    if pairs[0][0].type.size < 8:
        return each(_with_floats)()
    dividends, divisors = (code.all_of(*(_is_small(code, x) for x in side)) for side in zip(*pairs))
    is_simple = FALSE if any(b.lanes for _, b in pairs) else divisors
    general = functools.partial(code.either, is_simple, each(_in_two_steps), each(_with_integers, lows))
    return code.either(code.all_of(dividends, divisors), each(_with_floats), general)


def _each(
    code: VectorCode,
    op: str,
    pairs: Sequence[tuple[Operand, Operand]],
    method: Callable[..., Operand],
    *extra: object,
) -> Callable[[], list[Operand]]:
    return lambda: [method(code, op, a, b, *extra) for a, b in pairs]


def _with_bits(code: VectorCode, op: str, a: Operand, b: Operand) -> Operand:
    """For a power of two."""
    low_bits = code.op("sub", b, 1)
    return code.op("and", a, low_bits) if op == "mod" else code.op("shr", a, code.op("popcount", low_bits))


def divide_small(
    code: VectorCode, op: str, dividends: Sequence[Operand], divisor: int, low: int, high: int
) -> tuple[Operand, ...] | None:
    """With one multiplication of 32 bits, if the bounds on the dividends leave room for it."""
    whole = min(low // divisor, 0)  # Taking off so many divisors leaves no dividend negative.
    high -= whole * divisor

    def divided(a: Operand, factor: int, shift: int) -> Operand:
        raised = code.op("sub", a, whole * divisor)
        quotient = code.op("shr", code.op("mul", raised, factor), shift)
        if op == "floordiv":
            return code.op("add", quotient, whole)
        return code.op("sub", raised, code.op("mul", quotient, divisor))

    for shift in range(31):
        factor = -(-(1 << shift) // divisor)
        if (factor * divisor - (1 << shift)) * high < 1 << shift and factor * max(high, 1) <= ir.I32.max:
            return tuple(divided(a, factor, shift) for a in dividends)
    return None


@functools.lru_cache(maxsize=256)
def _recipe(op: str, type: ir.Type, divisor: int | None, lows: tuple[int, int]) -> tuple[ir.Block, ir.Value]:
    """IR whose first two nodes stand for the operands."""
    builder = ir.Builder()
    a, b = builder.read(ir.Var(type)), builder.read(ir.Var(type))
    by = b if divisor is None else ir.const(type, divisor)
    return builder.block, Division(builder, magic=False).emit(op, a, by, lows)


def _with_integers(code: VectorCode, op: str, a: Operand, b: Operand, lows: tuple[int, int]) -> Operand:
    block, result = _recipe(op, a.type, b.number, (max(min(lows[0], 0), -1), max(min(lows[1], 0), -1)))
    values = {block[0]: a, block[1]: b}

    def get(value: ir.Value) -> Operand:
        return constant(value.type, value.value) if isinstance(value, ir.Const) else values[value]

    for node in block[2:]:
        assert isinstance(node, ir.Op)
        values[node] = code.op(node.op, *map(get, node.args), type=node.type)
    return code.splat(get(result), a.lanes or b.lanes)


def _is_small(code: VectorCode, value: Operand) -> Operand:
    bits = code.cast(value, ir.U64)
    if not value.type.is_signed:
        return every_lane(code, code.op("lt", bits, _LIMIT))
    return every_lane(code, code.op("lt", code.op("add", bits, _LIMIT), 2 * _LIMIT))


def _to_float(code: VectorCode, value: Operand) -> Operand:
    if value.type.size < 8 or not value.lanes:
        return code.cast(value, ir.F64)
    return code.op("sub", code.op("bitcast", code.op("add", value, _SHIFT_BITS), type=ir.F64), _SHIFT.value)


def _with_floats(code: VectorCode, op: str, a: Operand, b: Operand) -> Operand:
    # Flooring is rounding what is a half less. Half a unit more keeps that further from a tie than any error.
    divisor = _to_float(code, b)
    bias = code.op("sub", code.op("copysign", 0.5, divisor), code.op("mul", divisor, 0.5))
    dividend = code.op("add", _to_float(code, a), bias)
    if b.lanes:
        ratio = code.op("div", dividend, divisor)
    else:
        ratio = code.op("mul", dividend, code.op("div", 1.0, divisor))
    bits = code.op("bitcast", code.op("add", ratio, _SHIFT.value), type=ir.I64)
    quotient = code.cast(code.op("sub", bits, _SHIFT_BITS) if a.type.size == 8 else bits, a.type)
    return quotient if op == "floordiv" else code.op("sub", a, code.op("mul", quotient, b))


def _in_two_steps(code: VectorCode, op: str, a: Operand, b: Operand) -> Operand:
    """For any 64-bit dividend and a small divisor. An estimate that is a little short leaves a small rest."""
    inverse = code.op("div", 1 - 2**-48, code.cast(b, ir.F64))
    estimate = code.cast(code.op("mul", code.cast(a, ir.F64), inverse), a.type)
    result = _with_floats(code, op, code.op("sub", a, code.op("mul", estimate, b)), b)
    return result if op == "mod" else code.op("add", estimate, result)
