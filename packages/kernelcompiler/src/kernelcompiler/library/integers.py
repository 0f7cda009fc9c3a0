"""NumPy's ufuncs on integers and bools, by name, where the IR has no single operation."""

from typing import Any

import numpy as np

from .primitives import op

__kernel_library__ = True


def _same(x: Any) -> Any:
    return x


conjugate = floor = ceil = trunc = _same


def isfinite(x: Any) -> Any:
    return np.True_


def isnan(x: Any) -> Any:
    return np.False_


isinf = isnan


def fmin(a: Any, b: Any) -> Any:
    return np.minimum(a, b)


def fmax(a: Any, b: Any) -> Any:
    return np.maximum(a, b)


def square(x: Any) -> Any:
    return x * x


def sign(x: Any) -> Any:
    return x.dtype.type(x > 0) - x.dtype.type(x < 0)


def divmod(a: Any, b: Any) -> Any:
    return a // b, a % b


def fmod(a: Any, b: Any) -> Any:
    rest = a % b
    return rest - b if rest != 0 and (a < 0) != (b < 0) else rest


def reciprocal(x: Any) -> Any:
    if x == 0:
        raise ZeroDivisionError("integer division or modulo by zero")
    return x if abs(x) == 1 else x.dtype.type(0)


def power(base: Any, exponent: Any) -> Any:
    if exponent < 0:
        raise ValueError("integers to negative integer powers are not allowed")
    result = base.dtype.type(1)
    while exponent:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


def _magnitude(x: Any) -> Any:
    return abs(x).view(f"u{x.itemsize}")


def gcd(a: Any, b: Any) -> Any:
    x, y = _magnitude(a), _magnitude(b)
    while y:
        x, y = y, x % y
    return a.dtype.type(x)


def lcm(a: Any, b: Any) -> Any:
    divisor = gcd(a, b).view(f"u{a.itemsize}")
    return a.dtype.type(_magnitude(a) // divisor * _magnitude(b) if divisor else 0)


def bitwise_count(x: Any) -> Any:
    return op("popcount", _magnitude(x))
