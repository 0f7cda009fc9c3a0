"""The instructions for each pure operation of the IR."""

from collections.abc import Sequence

from ... import ir
from .text import Function, Operand, constant, type_name

_FAST = "reassoc contract arcp afn "  # Not `nnan`, `ninf` or `nsz`: the math library needs those values.
_FLOAT_BINARY = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_COMPARISONS = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole"}
_FLOAT_INTRINSICS = {"abs": "fabs", "rint": "roundeven"} | {
    name: name for name in ("sqrt", "fma", "floor", "ceil", "trunc", "copysign")
}
_PLAIN = frozenset(("add", "sub", "mul", "and", "or", "xor"))
_NO = constant(ir.BOOL, False)


def apply(code: Function, op: str, type: ir.Type, args: Sequence[Operand], fastmath: bool = False) -> Operand:
    """Emit any operation but `floordiv`, `mod`, and math with no routine. It never traps or gives poison.

    The operands all have the same lanes, except that the condition of a `select` may be a scalar.
    """
    first, lanes = args[0], args[-1].lanes
    if op == "select":
        return code.value(type, lanes, f"select {first}, {args[1]}, {args[2]}")
    if op == "cast":
        return _cast(code, first, type)
    if op == "bitcast":
        return code.value(type, lanes, f"bitcast {first} to {type_name(type, lanes)}")
    if op in ir.ops.MATH and code.module.routines:
        return code.module.routines.call(code, op, type, args)
    if first.type.is_float:
        return _float(code, op, args, _FAST if fastmath else "")
    return _integer(code, op, args)


def _binary(code: Function, instruction: str, left: Operand, right: Operand) -> Operand:
    return code.value(left.type, left.lanes, f"{instruction} {left}, {right.text}")


def _freeze(code: Function, value: Operand) -> Operand:
    return code.value(value.type, value.lanes, f"freeze {value}")


def _float(code: Function, op: str, args: Sequence[Operand], flags: str) -> Operand:
    first = args[0]
    if op in _FLOAT_BINARY:
        return _binary(code, f"{_FLOAT_BINARY[op]} {flags}".rstrip(), *args)
    if op in _FLOAT_COMPARISONS:
        return code.value(ir.BOOL, first.lanes, f"fcmp {_FLOAT_COMPARISONS[op]} {first}, {args[1].text}")
    if op == "neg":
        return code.value(first.type, first.lanes, f"fneg {first}")
    return code.intrinsic(_FLOAT_INTRINSICS[op], *args)


def _integer(code: Function, op: str, args: Sequence[Operand]) -> Operand:
    first = args[0]
    type, lanes = first.type, first.lanes
    sign = "s" if type.is_signed else "u"
    if op in _PLAIN:
        return _binary(code, op, *args)
    match op:
        case "eq" | "ne" | "lt" | "le":
            predicate = op if op in ("eq", "ne") else sign + op
            return code.value(ir.BOOL, lanes, f"icmp {predicate} {first}, {args[1].text}")
        case "not":
            return _binary(code, "xor", first, constant(type, -1, lanes))
        case "neg":
            return _binary(code, "sub", constant(type, 0, lanes), first)
        case "abs":
            return code.intrinsic("abs", first, _NO) if type.is_signed else first
        case "min" | "max":
            return code.intrinsic(sign + op, *args)
        case "shl" | "shr":
            return _shift(code, "shl" if op == "shl" else "ashr" if type.is_signed else "lshr", *args)
        case "quot" | "rem":
            return _binary(code, sign + ("div" if op == "quot" else "rem"), first, _divisor(code, *args))
        case "mulhi":
            return _multiply_high(code, *args)
        case "popcount":
            return code.intrinsic("ctpop", first)
        case "clz":
            return code.intrinsic("ctlz", first, _NO)
        case "within":
            return first
    raise NotImplementedError(f"the operation {op} must be lowered before LLVM IR is written")


def _shift(code: Function, instruction: str, value: Operand, count: Operand) -> Operand:
    result = _binary(code, instruction, value, count)
    return (
        result if count.number is not None and 0 <= count.number < value.type.bits else _freeze(code, result)
    )


def _divisor(code: Function, dividend: Operand, divisor: Operand) -> Operand:
    """The divisor, or 1 where the division would trap."""
    if divisor.number not in (None, 0, -1):
        return divisor
    type, lanes = divisor.type, divisor.lanes

    def equals(value: Operand, number: int) -> Operand:
        return _integer(code, "eq", [value, constant(type, number, lanes)])

    traps = equals(divisor, 0)
    if type.is_signed:
        overflows = _binary(code, "and", equals(dividend, type.min), equals(divisor, -1))
        traps = _binary(code, "or", traps, overflows)
    return apply(code, "select", type, [traps, constant(type, 1, lanes), divisor])


def _multiply_high(code: Function, left: Operand, right: Operand) -> Operand:
    type, lanes = left.type, left.lanes
    element = f"i{2 * type.bits}"
    wide = f"<{lanes} x {element}>" if lanes else element
    count = f"splat ({element} {type.bits})" if lanes else type.bits
    a, b = (code.compute(f"{'sext' if type.is_signed else 'zext'} {x} to {wide}") for x in (left, right))
    high = code.compute(f"lshr {wide} {code.compute(f'mul {wide} {a}, {b}')}, {count}")
    return code.value(type, lanes, f"trunc {wide} {high} to {left.type_name}")


def _cast(code: Function, value: Operand, type: ir.Type) -> Operand:
    source, lanes = value.type, value.lanes
    if source.is_float == type.is_float and source.bits == type.bits:
        return (
            Operand(type, lanes, value.text) if value.number is None else constant(type, value.number, lanes)
        )
    if source.is_float and type.is_float:
        instruction = "fpext" if source.bits < type.bits else "fptrunc"
    elif source.is_float:
        instruction = "fptosi" if type.is_signed else "fptoui"
    elif type.is_float:
        instruction = "sitofp" if source.is_signed else "uitofp"
    else:
        instruction = "trunc" if source.bits > type.bits else "sext" if source.is_signed else "zext"
    result = code.value(type, lanes, f"{instruction} {value} to {type_name(type, lanes)}")
    return _freeze(code, result) if source.is_float and not type.is_float else result
