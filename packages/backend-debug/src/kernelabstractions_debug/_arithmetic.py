"""The IR's operations on Python's numbers. A narrower float is held as the float of the same value."""

import functools
import math
import struct
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from kernelcompiler import ir

JUNK_BYTE = 0xDB
"""What undefined values are made of, so that code which relies on zeros goes wrong here too."""

FORMATS = {type: struct.Struct("=" + code) for type, code in zip(ir.Type, "?bhiqBHIQfde")}

_OPERATORS = {
    **{"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "neg": "-{}", "abs": "abs({})"},
    **{"eq": "{} == {}", "ne": "{} != {}", "lt": "{} < {}", "le": "{} <= {}"},
    **{"and": "{} & {}", "or": "{} | {}", "xor": "{} ^ {}", "min": "min({}, {})", "max": "max({}, {})"},
    "select": "{1} if {0} else {2}",
}
_INTEGER = {
    "not": "~{}",
    "floordiv": "{0} // {1} if {1} else {junk}",
    "mod": "{0} % {1} if {1} else {junk}",
    "quot": "quot({0}, {1}) if {1} and ({0} != {min} or {1} != -1) else {junk}",
    "rem": "{0} - {1} * quot({0}, {1}) if {1} and ({0} != {min} or {1} != -1) else {junk}",
    "mulhi": "{} * {} >> {bits}",
    "shl": "{0} << {1} if 0 <= {1} < {bits} else {junk}",
    "shr": "{0} >> {1} if 0 <= {1} < {bits} else {junk}",
    "popcount": "({} & {mask}).bit_count()",
    "clz": "{bits} - ({} & {mask}).bit_length()",
    "within": "{0} if {1} <= {0} <= {2} else {junk}",
}
_MAY_WRAP = frozenset(("add", "sub", "mul", "neg", "abs", "not", "floordiv", "shl", "cast"))
_NEVER_ROUNDED = frozenset(("neg", "abs", "select", "copysign", "bitcast"))


def junk(type: ir.Type) -> ir.Number:
    return FORMATS[type].unpack(bytes([JUNK_BYTE]) * type.size)[0]


def statements(node: ir.Op, result: str, operands: list[str]) -> list[str]:
    """Python that sets `result`. It can use `FUNCTIONS`, and `single`, an array of one float32."""
    type, value = node.type, _expression(node, operands)
    if type.is_short_float and node.op not in _NEVER_ROUNDED:
        wide = value if node.op == "cast" else f"convert({value}, F32)"
        return [f"{result} = convert({wide}, {type.name})"]
    if type is ir.F32 and node.op not in _NEVER_ROUNDED:
        # A float64 has enough bits that + - * / and sqrt are unharmed by being rounded twice.
        return [f"single[0] = {value}; {result} = single[0]"]
    lines = [f"{result} = {value}"]
    if type.is_int and node.op in _MAY_WRAP:
        lines.append(f"if not {type.min} <= {result} <= {type.max}: {result} = {type.name}.wrap({result})")
    return lines


def _expression(node: ir.Op, operands: list[str]) -> str:
    op, type, source = node.op, node.type, node.args[0].type
    if op in _OPERATORS:
        return _OPERATORS[op].format(*operands)
    if op == "not" and type is ir.BOOL:
        return f"not {operands[0]}"
    if op in _INTEGER:
        facts = {"bits": type.bits, "mask": type.unsigned.max, "min": type.min, "junk": junk(type)}
        return _INTEGER[op].format(*operands, **facts)
    if op == "cast":
        return _cast(operands[0], source, type)
    if op == "bitcast":
        return f"bitcast({operands[0]}, {source.name}, {type.name})"
    return f"{'fma32' if op == 'fma' and type.wide is ir.F32 else op}({', '.join(operands)})"


def _cast(value: str, source: ir.Type, type: ir.Type) -> str:
    if type is ir.F32 and source.is_int and source.bits == 64:
        return f"{source.name}.dtype.type({value}).astype('f4')"  # Rounded once.
    if type.is_float:
        return f"float({value})"
    if source.is_float:
        return f"int({value}) if {type.min - 1} < {value} < {type.max + 1} else {junk(type)}"
    return f"int({value})"


def to_bytes(value: Any, type: ir.Type) -> bytes:
    if type is not ir.F32 or value == value:
        return FORMATS[type].pack(value)
    # The hardware's conversions would quieten a signalling NaN, which may be an integer in disguise.
    (bits,) = FORMATS[ir.U64].unpack(FORMATS[ir.F64].pack(value))
    return FORMATS[ir.U32].pack(bits >> 63 << 31 | 0xFF << 23 | (bits >> 29 & 0x7FFFFF or 0x400000))


def from_bytes(data: Any, at: int, type: ir.Type) -> Any:
    (value,) = FORMATS[type].unpack_from(data, at)
    if type is not ir.F32 or value == value:
        return value
    (bits,) = FORMATS[ir.U32].unpack_from(data, at)
    return bitcast(bits >> 31 << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29, ir.U64, ir.F64)


def bitcast(value: Any, source: ir.Type, type: ir.Type) -> Any:
    return from_bytes(to_bytes(value, source), 0, type)


def convert(value: Any, type: ir.Type) -> ir.Number:
    """A number of the host's as one of `type`."""
    if not type.is_float:
        return int(value)
    with np.errstate(all="ignore"):
        return float(type.dtype.type(value))


def _total(function: Callable[..., float], special: Callable[..., Any]) -> Callable[..., float]:
    """`function`, but `special` where Python raises instead of giving C's answer."""

    def call(*operands: Any) -> float:
        try:
            return function(*operands)
        except (ArithmeticError, ValueError):
            with np.errstate(all="ignore"):
                return float(special(*operands))

    return call


def _rounding(function: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(function(x), x) if math.isfinite(x) else x


def _fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _fma32(a: float, b: float, c: float) -> float:
    """The sum rounded to odd, which then rounds to float32 as the exact one would."""
    product = a * b  # exact
    total = product + c
    if not math.isfinite(total):
        return total
    error = math.fsum((product, c, -total))
    if error and not bitcast(total, ir.F64, ir.U64) & 1:
        return math.nextafter(total, math.copysign(math.inf, error))
    return total


def _special_gamma(x: float) -> float:
    return math.nan if x <= -1 else math.copysign(math.inf, x)


def _from_bits(type: ir.Type, bits: int) -> float:
    return float(type.unsigned.dtype.type(bits).view(type.dtype))


def _to_bits(type: ir.Type, x: float) -> int:
    with np.errstate(all="ignore"):
        return int(type.dtype.type(x).view(type.unsigned.dtype))


_LIKE_NUMPY = ("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "pow", "hypot")
_LIKE_NUMPY_TOO = ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh")

FUNCTIONS: dict[str, Any] = {
    **{type.name: type for type in ir.Type},
    **{
        name: _total(getattr(math, name), getattr(np, name))
        for name in (*_LIKE_NUMPY, *_LIKE_NUMPY_TOO, "atanh", "atan2", "fmod", "ldexp")
    },
    **{name: _rounding(getattr(math, name)) for name in ("floor", "ceil", "trunc")},
    **{name: getattr(math, name) for name in ("copysign", "erf", "erfc")},
    "rint": _rounding(round),
    "div": _total(float.__truediv__, np.divide),
    "remainder": _total(math.remainder, lambda x, y: math.nan),
    "tgamma": _total(math.gamma, _special_gamma),
    "lgamma": _total(math.lgamma, lambda x: math.inf),
    "fma": _fma,
    "fma32": _fma32,
    "quot": lambda a, b: a // b if (a < 0) == (b < 0) else -(-a // b),
    "bitcast": bitcast,
    "convert": convert,
    **{type.from_bits: functools.partial(_from_bits, type) for type in ir.SHORT_FLOATS},
    **{type.to_bits: functools.partial(_to_bits, type) for type in ir.SHORT_FLOATS},
}


def combine(op: str, type: ir.Type, old: Any, *operands: Any) -> Any:
    """What an atomic operation leaves in memory."""
    value = operands[-1]
    match op:
        case "add" | "mul":
            result = old + value if op == "add" else old * value
            return convert(result, type) if type.is_float else type.wrap(result)
        case "min":
            return value if value < old else old
        case "max":
            return value if value > old else old
        case "and":
            return old & value
        case "or":
            return old | value
        case "xor":
            return old ^ value
        case "cas":
            return value if to_bytes(old, type) == to_bytes(operands[0], type) else old
    return value
