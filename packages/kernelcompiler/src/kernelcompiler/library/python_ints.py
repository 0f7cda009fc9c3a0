"""The builtins and the functions of `math` on Python's ints. Their own arithmetic raises if it overflows."""

import math
from typing import Any

import numpy as np

__kernel_library__ = True


def magnitude(x: int) -> Any:
    """As a uint64, which it must fit."""
    return np.uint64(0) + abs(x)


def power(base: int, exponent: int) -> int:
    result = 1
    while exponent:
        if exponent & 1:
            result *= base
        exponent >>= 1
        if not exponent:  # The next square may overflow although the result does not.
            break
        base *= base
    return result


def divide(a: int, b: int) -> float:
    """Rounded once, as in Python, even where the operands do not fit in a float."""
    if (-(2**53) <= a) & (a <= 2**53) & (-(2**53) <= b) & (b <= 2**53) | (b == 0):
        return float(a) / float(b)
    divisor = magnitude(b)
    bits, rest = divmod(magnitude(a), divisor)
    scale = 1.0 if (a < 0) == (b < 0) else -1.0
    while bits < 2**55 and rest:
        carry = rest >= divisor - rest
        bits, rest, scale = bits * 2 + carry, rest * 2 - divisor * carry, scale / 2
    return float(bits | (rest != 0)) * scale


def round_to_digits(x: int, digits: int) -> int:
    if digits >= 0:
        return x
    if digits < -18:
        if magnitude(x) > 5 * 10**18 and digits == -19:
            raise OverflowError("round() does not fit in 64 bits")
        return 0
    unit = 10 ** (-digits)
    whole, rest = divmod(x, unit)
    return (whole + (2 * rest + (whole & 1) > unit)) * unit


def gcd(*numbers: int) -> int:
    result = np.uint64(0)
    for number in numbers:
        result = np.gcd(result, magnitude(number))
    return int(result)


def lcm(*numbers: int) -> int:
    result = 1
    for number in numbers:
        result = int(magnitude(result) // np.maximum(gcd(result, number), np.uint64(1))) * int(
            magnitude(number)
        )
    return result


def isqrt(n: int, /) -> int:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    square, root = magnitude(n), np.uint64(0)
    for bit in range((n.bit_length() - 1) // 2, -1, -1):
        trial = root | np.uint64(1) << np.uint64(bit)
        if trial * trial <= square:
            root = trial
    return int(np.uint32(root))


def factorial(n: int, /) -> int:
    return perm(n)


def perm(n: int, k: Any = None, /) -> int:
    if k is None:
        k = n
    if n < 0 or k < 0:
        raise ValueError("the arguments must be non-negative integers")
    return 0 if k > n else math.prod(n - taken for taken in range(k))


def comb(n: int, k: int, /) -> int:
    if n < 0 or k < 0:
        raise ValueError("the arguments must be non-negative integers")
    result = int(k <= n)
    for taken in range(1, min(k, n - k) + 1):
        shared = int(np.gcd(result, taken))
        result = result // shared * ((n - taken + 1) // (taken // shared))
    return result


def modular_power(base: int, exponent: int, modulus: int) -> int:
    if modulus == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    base %= modulus
    if exponent < 0:
        base = _inverse(base, abs(modulus))
    result, bits = 1 % modulus, magnitude(exponent)
    while bits:
        if bits & 1:
            result = result * base % modulus
        base = base * base % modulus
        bits >>= 1
    return result


def _inverse(number: int, modulus: int) -> int:
    """Euclid's algorithm. The factors alternate in sign, so their sizes are kept."""
    a, b = magnitude(number % modulus), magnitude(modulus)
    x, y, is_negative = np.uint64(1), np.uint64(0), False
    while b:
        a, b, x, y, is_negative = b, a % b, y, x + a // b * y, not is_negative
    if a != 1:
        raise ValueError("base is not invertible for the given modulus")
    return (-int(x) if is_negative else int(x)) % modulus
