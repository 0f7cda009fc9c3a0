"""A float to a small constant power, by multiplications that keep what rounding drops.

A *pair* is a float and its error. So the result is rounded once, as that of the host's `pow` is.
"""

import math
from typing import Any

import numpy as np

from kernelinterface import fma

from .primitives import is_fastmath, op

__kernel_library__ = True


def constant_power(x: Any, n: float) -> Any:
    """`n` is a multiple of a half, and not 0."""
    if n % 1:
        # `pow` differs from `sqrt` at -0 and -inf.
        size = op("select", (x == 0) | (x == -math.inf), abs(x), x)
        base, count = np.sqrt(size), int(2 * n)
        pair = base, fma(-base, base, size) * (0.5 * (1 / base))
    else:
        pair, count = (x, None), int(n)
    high, low = _power(pair if count > 0 else _inverse(*pair), abs(count))
    if n in (0.5, -1) or low is None or is_fastmath():
        return high
    return op("select", abs(low) < abs(high), high + low, high)  # Zeros and infinities have no error.


def _inverse(high: Any, low: Any) -> tuple[Any, Any]:
    """It comes first, since a positive power can overflow where its reciprocal is only subnormal."""
    inverse = 1 / high
    error = fma(-high, inverse, 1)
    return inverse, inverse * (error if low is None else fma(-low, inverse, error))


def _power(pair: tuple[Any, Any], count: int) -> tuple[Any, Any]:
    if count == 1:
        return pair
    half = _power(pair, count // 2)
    square = _product(half, half)
    return _product(square, pair) if count % 2 else square


def _product(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
    high = a[0] * b[0]
    low = fma(a[0], b[0], -high)
    for error, factor in ((a[1], b[0]), (b[1], a[0])):
        if error is not None:
            low = fma(error, factor, low)
    return high, low
