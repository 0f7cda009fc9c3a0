"""The functions of `math` and `cmath`, and the builtins on numbers, that are built from simpler ones."""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

from .primitives import make_complex

__kernel_library__ = True


def log(x: Any, base: Any = None, /) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def hypot(*coordinates: Any) -> Any:
    length = abs(coordinates[0]) if coordinates else 0.0
    for x in coordinates[1:]:
        length = np.hypot(length, x)
    return length


def dist(p: Any, q: Any, /) -> Any:
    return math.hypot(*[_real(a) - _real(b) for a, b in zip(p, q, strict=True)])


def _real(x: Any) -> Any:
    return x if isinstance(x, np.float32) else float(x)


def sumprod(p: Any, q: Any, /) -> Any:
    return sum(a * b for a, b in zip(p, q, strict=True))


def fsum(iterable: Any, /) -> float:
    """With three floats of precision, where Python keeps as many as it needs."""
    high = middle = low = 0.0
    for item in iterable:
        high, error = _two_sum(high, float(item))
        middle, error = _two_sum(middle, error)
        low += error
    if not math.isfinite(high):
        return high
    high, error = _two_sum(high, middle)
    return high + (error + low)


def _two_sum(a: float, b: float) -> tuple[float, float]:
    total = ki.fma(a, 1.0, b)  # Not `+`, which fastmath may rearrange.
    b_part = ki.fma(a, -1.0, total)
    return total, ki.fma(ki.fma(b_part, -1.0, total), -1.0, a) + ki.fma(b_part, -1.0, b)


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    near = abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return (a == b) | near & ~np.isinf(a) & ~np.isinf(b)


def ulp(x: Any, /) -> Any:
    size = abs(x)
    above = np.nextafter(size, math.inf)
    return (
        size if not np.isfinite(size) else size - np.nextafter(size, 0) if np.isinf(above) else above - size
    )


def frexp(x: Any, /) -> tuple[Any, int]:
    mantissa, exponent = np.frexp(x)
    return mantissa, int(exponent)


def is_integer(x: Any) -> bool:
    return bool(np.isfinite(x) and x == np.trunc(x))


def phase(z: Any, /) -> Any:
    return np.arctan2(z.imag, z.real)


def polar(z: Any, /) -> tuple[Any, Any]:
    return abs(z), phase(z)


def rect(r: Any, phi: Any) -> Any:
    return make_complex(r * np.cos(phi), r * np.sin(phi))


def round_to_digits(x: Any, digits: int) -> Any:
    if isinstance(x, np.generic):
        return np.round(x, digits)
    if isinstance(x, int):
        if digits >= 0:
            return int(x)
        if digits < -18:
            return 0
        unit = 10 ** (-int(digits))
        whole, rest = divmod(x, unit)
        return (whole + (2 * rest + (whole & 1) > unit)) * unit
    # Python rounds the exact value, so what the scaling lost breaks a tie.
    scale = 10.0 ** min(abs(digits), 308)
    scaled = x * scale if digits >= 0 else x / scale
    if not abs(scaled) < 2.0**52:
        return x
    lost = ki.fma(x, scale, -scaled) if digits >= 0 else ki.fma(-scaled, scale, x)
    nearest = np.rint(scaled)
    if abs(scaled - nearest) == 0.5 and lost != 0:
        nearest = np.copysign(np.floor(scaled) + (lost > 0), x)
    return float(nearest / scale if digits >= 0 else nearest * scale)


def divide_ints(a: int, b: int) -> float:
    """Rounded once, as in Python, even where the operands do not fit in a float."""
    if (-(2**53) <= a) & (a <= 2**53) & (-(2**53) <= b) & (b <= 2**53) | (b == 0):
        return float(a) / float(b)
    divisor = np.uint64(abs(b))
    bits, rest = divmod(np.uint64(abs(a)), divisor)
    scale = 1.0 if (a < 0) == (b < 0) else -1.0
    while bits < 2**55 and rest:
        bits, rest, scale = bits * 2 + (rest * 2 >= divisor), min(rest * 2, rest * 2 - divisor), scale / 2
    return float(bits | (rest != 0)) * scale


def unsigned_remainder(a: int, b: int) -> int:
    rest = int(np.int64(np.uint64(a) % np.uint64(abs(b))))
    return rest + b if (b < 0) & (rest != 0) else rest


def as_ints(result: Any) -> Any:
    return tuple(map(int, result)) if isinstance(result, tuple) else int(result)


def gcd(*numbers: int) -> int:
    result = 0
    for number in numbers:
        result = int(np.gcd(result, number))
    return result


def lcm(*numbers: int) -> int:
    result = 1
    for number in numbers:
        result = int(np.lcm(result, number))
    return result


def isqrt(n: int, /) -> int:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = 0
    for bit in range((n.bit_length() - 1) // 2, -1, -1):
        trial = root | 1 << bit
        if np.uint64(trial) * np.uint64(trial) <= n:
            root = trial
    return root


def factorial(n: int, /) -> int:
    return perm(n)


def perm(n: int, k: Any = None, /) -> int:
    if k is None:
        k = n
    if n < 0 or k < 0:
        raise ValueError("the arguments must be non-negative integers")
    if k > n or k > 66:  # From there on, the low 64 bits are all zero.
        return 0
    return math.prod(range(n - k + 1, n + 1))


def comb(n: int, k: int, /) -> int:
    if n < 0 or k < 0:
        raise ValueError("the arguments must be non-negative integers")
    result = int(k <= n)
    for taken in range(1, min(k, n - k) + 1):
        shared = math.gcd(result, taken)
        factor = (n - taken + 1) // (taken // shared)
        if result // shared > (2**63 - 1) // factor:
            raise OverflowError("comb() does not fit in 64 bits")
        result = result // shared * factor
    return result


def modular_power(base: int, exponent: int, modulus: int) -> int:
    if modulus == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    size = abs(modulus)
    base %= size
    if exponent < 0:
        base, exponent = _inverse(base, size), -exponent
    result = 1 % size
    while exponent:
        if exponent & 1:
            result = _multiply_mod(result, base, size)
        base = _multiply_mod(base, base, size)
        exponent = exponent >> 1 & (2**63 - 1)
    return result % modulus


def _inverse(a: int, modulus: int) -> int:
    b, x, y = modulus, 1, 0
    while b:
        a, b, x, y = b, a % b, y, x - a // b * y
    if a != 1:
        raise ValueError("base is not invertible for the given modulus")
    return x % modulus


def _multiply_mod(a: int, b: int, modulus: int) -> int:
    if modulus <= 2**31:
        return a * b % modulus
    product, term, size = np.uint64(0), np.uint64(a), np.uint64(modulus)
    while b:
        if b & 1:
            product = min(product + term, product + term - size)
        term, b = min(term + term, term + term - size), b >> 1
    return int(product)
