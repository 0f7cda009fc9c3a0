"""NumPy's datetime64 and timedelta64, as int64 counts of one unit. A ufunc's function has its name."""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

__kernel_library__ = True

NAT = -(2**63)
_EPOCH = 719468
"""The days from the 1st of March of the year 0 to 1970. A year that starts in March ends on its leap day."""
_ERA = 146097
"""The days in 400 years."""


def isnat(a: Any) -> Any:
    return a == NAT


def isnan(a: Any) -> Any:
    return a == NAT


def isfinite(a: Any) -> Any:
    return a != NAT


def isinf(a: Any) -> Any:
    return False


def _has_nat(a: Any, b: Any) -> Any:
    return (a == NAT) | (b == NAT)


def equal(a: Any, b: Any) -> Any:
    return (a == b) & (a != NAT)


def not_equal(a: Any, b: Any) -> Any:
    return (a != b) | (a == NAT)


def less(a: Any, b: Any) -> Any:
    return (a < b) & (a != NAT)


def less_equal(a: Any, b: Any) -> Any:
    return (a <= b) & (a != NAT)


def greater(a: Any, b: Any) -> Any:
    return less(b, a)


def greater_equal(a: Any, b: Any) -> Any:
    return less_equal(b, a)


def minimum(a: Any, b: Any) -> Any:
    return np.minimum(a, b)


def maximum(a: Any, b: Any) -> Any:
    return np.where(_has_nat(a, b), NAT, np.maximum(a, b))


def fmin(a: Any, b: Any) -> Any:
    return np.where(_has_nat(a, b), np.maximum(a, b), np.minimum(a, b))


def fmax(a: Any, b: Any) -> Any:
    return np.maximum(a, b)


def positive(a: Any) -> Any:
    return a


def negative(a: Any) -> Any:
    return -a  # NaT wraps round to itself, here and in `absolute`.


def absolute(a: Any) -> Any:
    return abs(a)


def add(a: Any, b: Any) -> Any:
    return np.where(_has_nat(a, b), NAT, a + b)


def subtract(a: Any, b: Any) -> Any:
    return np.where(_has_nat(a, b), NAT, a - b)


def divide(a: Any, b: Any) -> Any:
    return np.where(_has_nat(a, b), math.nan, a / b)


def floor_divide(a: Any, b: Any) -> Any:
    return 0 if _has_nat(a, b) | (b == 0) else a // b


def remainder(a: Any, b: Any) -> Any:
    return NAT if _has_nat(a, b) | (b == 0) else a % b


def divmod(a: Any, b: Any) -> Any:
    return floor_divide(a, b), remainder(a, b)


def of_float(x: Any) -> Any:
    return np.int64(x) if abs(np.float64(x)) < 2.0**63 else NAT


def multiply_by_number(a: Any, x: Any) -> Any:
    return np.where(a == NAT, NAT, of_float(a * x) if ki.dtype_kind(x.dtype) == "f" else a * x)


def divide_by_number(a: Any, x: Any) -> Any:
    """It rounds towards zero, and so does NumPy's `//`."""
    if ki.dtype_kind(x.dtype) == "f":
        return np.where(a == NAT, NAT, of_float(a / x))
    return NAT if (a == NAT) | (x == 0) else (a - np.fmod(a, x)) // x


def floor_divide_by_number(a: Any, x: Any) -> Any:
    return divide_by_number(a, x)


def in_unit(a: Any, before: Any, calendar: Any, after: Any) -> Any:
    """Scale by a fraction, go between months and days if there is a `calendar`, and scale by another."""
    scaled = a * before[0] // before[1]
    return np.where(a == NAT, NAT, (scaled if calendar is None else calendar(scaled)) * after[0] // after[1])


def first_day_of(month: Any) -> Any:
    year, since_march = 1970 + (month - 2) // 12, (month - 2) % 12
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * since_march + 2) // 5 - _EPOCH


def month_of(day: Any) -> Any:
    era, in_era = (day + _EPOCH) // _ERA, (day + _EPOCH) % _ERA
    year = (in_era - in_era // 1460 + in_era // 36524 - in_era // (_ERA - 1)) // 365
    in_year = in_era - (365 * year + year // 4 - year // 100)
    return (400 * era + year - 1970) * 12 + (5 * in_year + 2) // 153 + 2
