"""Constants, and what the exact operations give on them."""

import functools
import math
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .nodes import Const
from .types import BOOL, F64, I64, SHORT_FLOATS, Type

MAX_BITS = 4096
"""Of an unbounded constant. Python refuses to print much longer ones."""


def const(type: Type, value: Any) -> Const:
    """The constant nearest to `value`; integers wrap. Equal constants are usually one object."""
    if not type.is_float:
        number = bool(value) if type is BOOL else int(value)
        return _integer(type, number if type.min <= number <= type.max else type.wrap(number))
    if type is not F64:
        with np.errstate(over="ignore"):
            value = type.dtype.type(value)
    return _float(type, struct.pack("d", value))


def unbounded(value: int) -> Const:
    """A constant for `ops.UNBOUNDED`."""
    return _integer(I64, int(value))


def is_oversized(constant: Const) -> bool:
    return constant.type is I64 and not I64.min <= constant.value <= I64.max


@functools.lru_cache(maxsize=1 << 14)
def _integer(type: Type, value: int) -> Const:
    return Const(type, value)


@functools.lru_cache(maxsize=1 << 14)
def _float(type: Type, bits: bytes) -> Const:
    return Const(type, struct.unpack("d", bits)[0])


TRUE, FALSE = const(BOOL, True), const(BOOL, False)


def _quot(a: int, b: int) -> int:
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


_EXACT: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "floordiv", "mod")},
    "and": operator.and_,
    "or": operator.or_,
    "min": min,
    "max": max,
    "quot": _quot,
    "rem": lambda a, b: a - b * _quot(a, b),
    "within": lambda x, low, high: x,
    "copysign": math.copysign,
}
_RING = {name: _EXACT[name] for name in ("add", "sub", "mul")}
_UNBOUNDED: dict[str, Callable[..., int]] = {
    **{f"int_{name}": _EXACT[name] for name in "add sub mul abs and or xor floordiv mod".split()},
    "int_shl": operator.lshift,
    "int_shr": operator.rshift,
    "int_unsigned": I64.unsigned.wrap,
    "int_wrap": I64.wrap,
    "int_vouch": int,
}
_ROUNDED = {"div": np.divide, "sqrt": np.sqrt} | {
    n: getattr(np, n) for n in ("floor", "ceil", "trunc", "rint")
}


def fold(op: str, type: Type, args: Sequence[Const]) -> Const | None:
    """The result of `op`, or None where it is undefined or a device may round it differently."""
    if type.is_int and len(args) == 2 and op in _RING:  # Most are offsets into small arrays.
        return (
            None
            if is_oversized(args[0]) or is_oversized(args[1])
            else const(type, _RING[op](args[0].value, args[1].value))
        )
    values, source = [arg.value for arg in args], args[0].type
    if op.removeprefix("int_") in ("floordiv", "mod", "quot", "rem") and values[1] == 0:
        return None
    if op in _UNBOUNDED:
        if op in ("int_shl", "int_shr") and not 0 <= values[1] <= MAX_BITS:
            return None
        number = _UNBOUNDED[op](*values)
        return unbounded(number) if number.bit_length() <= MAX_BITS else None
    if type is not BOOL and any(map(is_oversized, args)):
        return None
    if op in _EXACT:  # A narrower float's sum or product is right when rounded from float64.
        return const(type, _EXACT[op](*values))
    if op in _ROUNDED:
        with np.errstate(all="ignore"):
            return const(type, _ROUNDED[op](*values))
    match op:
        case "int_fit":
            return args[0]
        case "add_fits" | "sub_fits" | "mul_fits":
            return const(type, I64.min <= _EXACT[op[:3]](*values) <= I64.max)
        case "not":
            return const(type, not values[0] if type is BOOL else ~values[0])
        case "shl" | "shr" if 0 <= values[1] < type.bits:
            return const(type, values[0] << values[1] if op == "shl" else values[0] >> values[1])
        case "mulhi":
            return const(type, values[0] * values[1] >> type.bits)
        case "popcount":
            return const(type, type.unsigned.wrap(values[0]).bit_count())
        case "clz":
            return const(type, type.bits - type.unsigned.wrap(values[0]).bit_length())
        case "cast" if source.is_float and type.is_int:
            return const(type, values[0]) if type.min - 1 < values[0] < type.max + 1 else None
        case "cast":  # Through the source's dtype, so that a big integer is rounded once.
            return const(type, source.dtype.type(values[0]) if type.is_float else values[0])
        case "bitcast":
            result = source.dtype.type(values[0]).view(type.dtype)
            return const(type, result) if values[0] == values[0] and result == result else None
    for short in SHORT_FLOATS:
        if op == short.to_bits:
            return const(type, short.dtype.type(const(short, values[0]).value).view(type.dtype))
        if op == short.from_bits and (real := fold("bitcast", short, args)):
            return const(type, real.value)
    return None
