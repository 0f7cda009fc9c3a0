"""NumPy's ufuncs on floats, by name, where the IR has no single operation."""

import math
from typing import Any

import numpy as np

from .primitives import op

__kernel_library__ = True


def conjugate(x: Any) -> Any:
    return x


def isnan(x: Any) -> Any:
    return x != x


def isinf(x: Any) -> Any:
    return abs(x) == math.inf


def isfinite(x: Any) -> Any:
    return abs(x) < math.inf


def signbit(x: Any) -> Any:
    return x.view(f"i{x.itemsize}") < 0


def sign(x: Any) -> Any:
    return x if x != x else x.dtype.type(x > 0) - x.dtype.type(x < 0)


def heaviside(x: Any, at_zero: Any) -> Any:
    return x if x != x else at_zero if x == 0 else x.dtype.type(x > 0)


def square(x: Any) -> Any:
    return x * x


def reciprocal(x: Any) -> Any:
    return 1 / x


def power(base: Any, exponent: Any) -> Any:
    return op("pow", base, exponent)


float_power = power


def minimum(a: Any, b: Any) -> Any:
    return op("select", (a < b) | (a != a), a, b)


def maximum(a: Any, b: Any) -> Any:
    return op("select", (a > b) | (a != a), a, b)


def fmin(a: Any, b: Any) -> Any:
    return op("select", (a < b) | (b != b), a, b)


def fmax(a: Any, b: Any) -> Any:
    return op("select", (a > b) | (b != b), a, b)


def degrees(x: Any) -> Any:
    return x * (180 / x.dtype.type(math.pi))


def radians(x: Any) -> Any:
    return x * (x.dtype.type(math.pi) / 180)


rad2deg, deg2rad = degrees, radians


def _truncated_remainder(a: Any, b: Any) -> tuple[Any, Any]:
    """C's remainder, and whether it has the wrong sign for Python's."""
    rest = op("fmod", a, b)
    return rest, (rest != 0) & ((rest < 0) != (b < 0))


def remainder(a: Any, b: Any) -> Any:
    rest, wrong_sign = _truncated_remainder(a, b)
    return rest + b if wrong_sign else np.copysign(rest, b) if rest == 0 else rest


def floor_divide(a: Any, b: Any) -> Any:
    rest, wrong_sign = _truncated_remainder(a, b)
    quotient = (a - rest) / b - a.dtype.type(wrong_sign)
    # It is a whole number but for rounding.
    whole = np.floor(quotient)
    whole += a.dtype.type(quotient - whole > 0.5)
    return a / b if b == 0 else np.copysign(whole, a / b) if quotient == 0 else whole


def divmod(a: Any, b: Any) -> Any:
    return floor_divide(a, b), remainder(a, b)


def modf(x: Any) -> Any:
    whole = np.trunc(x)
    return np.copysign(0 if isinf(x) else x - whole, x), whole


def ldexp(x: Any, exponent: Any) -> Any:
    return op("ldexp", x, np.int32(min(max(exponent, -100_000), 100_000)))


def frexp(x: Any) -> Any:
    info = np.finfo(x.dtype)
    if x == 0 or not isfinite(x):
        return x, np.int32(0)
    subnormal = abs(x) < info.tiny
    bits = (x * 2.0**64 if subnormal else x).view(f"u{x.itemsize}")
    field, half = (1 << info.nexp) - 1, info.maxexp - 2
    exponent = np.int32(bits >> info.nmant & field) - half - 64 * np.int32(subnormal)
    return (bits & ~bits.dtype.type(field << info.nmant) | half << info.nmant).view(x.dtype), exponent


def nextafter(x: Any, toward: Any) -> Any:
    if x != x or toward != toward:
        return x + toward
    if x == toward:
        return toward
    if x == 0:
        return np.copysign(np.finfo(x.dtype).smallest_subnormal, toward)
    bits = x.view(f"i{x.itemsize}")
    return (bits + 1 if (x < toward) == (x > 0) else bits - 1).view(x.dtype)


def spacing(x: Any) -> Any:
    outwards = x >= 0 or x.dtype == np.float16  # NumPy's float16 always looks upwards.
    infinity = x.dtype.type(math.inf)
    return x - x if isinf(x) else nextafter(x, infinity if outwards else -infinity) - x


def logaddexp(a: Any, b: Any) -> Any:
    return a + math.log(2) if a == b else maximum(a, b) + np.log1p(np.exp(-abs(a - b)))


def logaddexp2(a: Any, b: Any) -> Any:
    return a + 1 if a == b else maximum(a, b) + np.log1p(np.exp2(-abs(a - b))) * math.log2(math.e)
