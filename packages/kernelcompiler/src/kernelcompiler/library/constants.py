"""What the host computes from constants. It does so again at each launch, if one is captured and changes.

Sources name these functions, so they must load without the front end.
"""

from typing import Any

import numpy as np

MAX_BITS = 1 << 16


def is_too_long(name: str, left: Any, right: Any) -> bool:
    """Whether an operator's result has more than `MAX_BITS`, without computing it."""
    if not (isinstance(left, int) and isinstance(right, int) and left):
        return False
    bits = left.bit_length() - 1
    least = {"power": bits * right, "left_shift": bits + right, "multiply": bits + right.bit_length()}
    return least[name] > MAX_BITS


def power(base: Any, exponent: Any) -> Any:
    if is_too_long("power", base, exponent):
        raise OverflowError
    result = base**exponent
    if isinstance(result, complex) and not isinstance(base * exponent, complex):
        raise ValueError
    return result


def left_shift(value: Any, count: Any) -> Any:
    if is_too_long("left_shift", value, count):
        raise OverflowError
    return value << count


def invert(value: Any) -> Any:
    return ~int(value) if isinstance(value, int) else ~value


@np.errstate(all="ignore")
def is_exact(number: Any, dtype: np.dtype[Any]) -> bool:
    """Whether a float type holds each part of a Python number."""
    real, imag = number.real, number.imag
    try:
        is_real_held = float(dtype.type(float(real))) == real or real != real
    except OverflowError:
        return False
    return bool(is_real_held and (not imag or float(dtype.type(imag)) == imag or imag != imag))


def count_of(time: Any) -> int:
    """Of the units in a datetime64 or a timedelta64."""
    return int(time.view(np.int64))
