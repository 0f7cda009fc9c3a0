"""The functions of `math` and `cmath`, and the builtins on numbers, that are built from simpler ones."""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

from . import python_ints
from .primitives import make_complex, with_tangent
from .sums import two_sum

__kernel_library__ = True


def log(x: Any, base: Any = None, /) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def hypot(*coordinates: Any) -> Any:
    if len(coordinates) < 3:
        return _length(*coordinates)
    # The length of the first two has a kink where that of all has none.
    return with_tangent(_length, _length_tangent, *coordinates)


def _length_tangent(t: Any, r: Any, *coordinates: Any) -> Any:
    return sum(a * (0 if r == 0 else x / r) for a, x in zip(t, coordinates))


def _length(*coordinates: Any) -> Any:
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
        high, error = two_sum(high, float(item))
        middle, error = two_sum(middle, error)
        low += error
    if not math.isfinite(high):
        return high
    high, error = two_sum(high, middle)
    return high + (error + low)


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
        return python_ints.round_to_digits(int(x), int(digits))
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
