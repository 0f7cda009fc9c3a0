"""The functions that have one right answer."""

from typing import Any

import numpy as np

from kernelinterface import fma, unroll

from ..primitives import op
from ._floats import BIAS, INF, NAN, Float, at_most, bits, copysign, like, pick, power_of_two, select

__kernel_library__ = True


def _modulo(a: Float, b: Float) -> Float:
    """fmod, for operands that are not negative."""
    # The quotient may be one out either way, as division is approximate under fastmath.
    quotient = op("trunc", a / b)
    rough = fma(-quotient, b, a)
    result = fma(-(quotient + select(rough < 0.0, -1.0, like(a, rough >= b))), b, a)
    if not ((quotient < pick(a, (2.0**20, 2.0**49))) & (b < pick(a, (2.0**120, 2.0**1000)))):
        result = _long_modulo(select((a < INF) & (b > 0.0), a, NAN), b)
    return result


def _long_modulo(a: Float, b: Float) -> Float:
    """Long division in binary. Every step is exact, and a NaN takes none."""
    multiple = b
    while multiple + multiple <= a:
        multiple = multiple + multiple
    while a >= b:
        a = select(a >= multiple, a - multiple, a)
        multiple = 0.5 * multiple
    return a


def fmod(x: Float, y: Float) -> Float:
    return copysign(_modulo(abs(x), abs(y)), x)


def remainder(x: Float, y: Float) -> Float:
    size = abs(y)
    rest = _modulo(abs(x), size + size)
    # A tie goes to the even quotient: 0 rather than 1, and 2 rather than 1.
    once = rest - size
    rest = select(rest + rest > size, select(once + once >= size, once - size, once), rest)
    return copysign(like(x, 1.0), x) * rest


def ldexp(x: Float, exponent: Any) -> Float:
    """In three steps, the largest last: if an earlier one rounds, the result is 0 anyway."""
    bias = pick(x, BIAS)
    last = _clamp(exponent, bias - 1)
    middle = _clamp(exponent - last, bias - 1)
    for step in unroll((_clamp(exponent - last - middle, bias - 1), middle, last)):
        x = x * power_of_two(x, bits(x).dtype.type(step + bias))
    return x


def _clamp(n: Any, limit: int) -> Any:
    return op("min", op("max", n, np.int32(-limit)), np.int32(limit))


def from_half(half: Any) -> Float:
    word = np.uint32(half)
    size = word & 0x7FFF
    rebias = select(size >= 0x7C00, np.uint32(255 - 31 << 23), np.uint32(127 - 15 << 23))
    subnormal = np.float32(np.int32(size)) * 2.0**-24
    result = select(size < 0x400, bits(subnormal), (size << 13) + rebias)
    return (result | ((word & 0x8000) << 16)).view(np.float32)


def to_half(x: Float) -> Any:
    size = at_most(abs(x), 65536.0)
    word = bits(size)
    normal = (word - (127 - 15 << 23) + 0xFFF + ((word >> 13) & 1)) >> 13
    # The floats from 0.5 up are spaced like the subnormal halves, so the addition does the rounding.
    subnormal = bits(size + 0.5) & 0x7FF
    result = select(x != x, np.uint32(0x7E00), select(size < 2.0**-14, subnormal, normal))
    return np.uint16(result | ((bits(x) >> 16) & 0x8000))


def from_bfloat(short: Any) -> Float:
    return (np.uint32(short) << 16).view(np.float32)


def to_bfloat(x: Float) -> Any:
    word = bits(x)
    # A NaN is made quiet, since rounding could carry it into infinity or zero.
    return np.uint16(select(x != x, word | 0x400000, word + 0x7FFF + ((word >> 16) & 1)) >> 16)
