"""Dividing two words by one, by the method of Möller and Granlund (2011).

The reciprocal has no branch, so it is computed once for a loop, or for good if the modulus is a constant.
"""

from typing import Any

import numpy as np

from .primitives import op

__kernel_library__ = True

_HALF = 0xFFFFFFFF


def congruent(high: Any, low: Any, modulus: Any, fits: Any) -> Any:
    """See `ir.ops`."""
    if fits:
        return low
    sign, size = np.uint64(high >> 63), np.maximum(np.uint64(modulus), 1)
    top, bottom = np.uint64(high) ^ sign, np.uint64(low) ^ sign  # For a negative x, x is ~(~x).
    shift = op("clz", size)
    divisor = op("shl", size, shift)
    reciprocal = _reciprocal(divisor)
    rest = _remainder(
        _spilled(top, shift), op("shl", top, shift) | _spilled(bottom, shift), divisor, reciprocal
    )
    rest = op("shr", _remainder(rest, op("shl", bottom, shift), divisor, reciprocal), shift)
    return np.int64(rest - (size & np.uint64(np.int64(rest) >> 63)) ^ sign)


def _spilled(word: Any, shift: Any) -> Any:
    return op("shr", word >> 1, 63 - shift)


def _remainder(top: Any, bottom: Any, divisor: Any, reciprocal: Any) -> Any:
    """`top` is below the divisor, whose highest bit is set."""
    fraction = reciprocal * top + bottom
    quotient = op("mulhi", reciprocal, top) + top + np.uint64(fraction < bottom) + 1
    rest = bottom - quotient * divisor
    rest = np.where(rest > fraction, rest + divisor, rest)
    return np.where(rest >= divisor, rest - divisor, rest)


def _reciprocal(divisor: Any) -> Any:
    """(2**128 - 1) // divisor - 2**64, by long division in half words."""
    first, rest = _digit(~divisor, divisor)
    return first << 32 | _digit(rest, divisor)[0]


def _digit(rest: Any, divisor: Any) -> tuple[Any, Any]:
    """The quotient and the remainder of `rest`, followed by 32 ones."""
    leading, trailing = divisor >> 32, divisor & _HALF
    digit = op("floordiv", rest, leading)
    ahead, behind = (rest - digit * leading) << 32 | _HALF, digit * trailing
    excess = np.where(behind > ahead, np.uint64(behind - ahead > divisor) + 1, 0)
    return digit - excess, ahead - behind + excess * divisor
