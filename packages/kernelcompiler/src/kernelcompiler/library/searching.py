"""NumPy's functions that look numbers up: in sorted arrays, in tables and in polynomials."""

from typing import Any

import numpy as np

import kernelinterface as ki

from .axes import each, flat, vector
from .primitives import by_size
from .sorting import precedes

__kernel_library__ = True


def _bisect(a: Any, v: Any, side: str) -> int:
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) >> 1
        is_after = precedes(a[middle], v) if side == "left" else not precedes(v, a[middle])
        low, high = (middle + 1, high) if is_after else (low, middle)
    return low


def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    if side not in ("left", "right"):
        raise TypeError('np.searchsorted looks on the side "left" or "right"')
    a = vector(a, "searchsorted")
    return each(lambda x: np.int64(_bisect(a, x, side)), v)


def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins = vector(bins, "digitize")
    falls = precedes(bins[1:], bins[:-1]).any()
    if falls and precedes(bins[:-1], bins[1:]).any():
        raise ValueError("bins must be monotonically increasing or decreasing")
    rising = bins[::-1] if falls else bins

    def find(x: Any) -> Any:
        position = _bisect(rising, x, "left") if right else _bisect(rising, x, "right")
        return np.int64(len(bins) - position if falls else position)

    return each(find, x)


def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    def by_scanning(tests: Any) -> Any:
        return each(lambda x: (tests == x).any() != invert, element)

    def by_searching(tests: Any) -> Any:
        ordered = np.sort(tests)

        def find(x: Any) -> Any:
            position = _bisect(ordered, x, "left")
            return np.bool_(position < len(ordered) and ordered[position] == x) != invert

        return each(find, element)

    tests = flat(test_elements)
    return by_size(by_scanning, by_searching, tests) if np.ndim(element) else by_scanning(tests)


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    xp, fp = vector(xp, "interp"), vector(fp, "interp")
    if ki.dtype_kind(fp.dtype) not in "biuf":
        raise TypeError("np.interp takes real numbers in a kernel")
    if len(xp) != len(fp) or len(xp) == 0:
        raise ValueError("fp and xp must have the same length, which is not 0")
    return each(lambda x: _interpolated(float(x), xp, fp, left, right), x)


def _interpolated(x: float, xp: Any, fp: Any, left: Any, right: Any) -> Any:
    k = _bisect(xp, np.float64(x), "right") - 1
    if x != x and len(xp) > 1:
        return np.float64(x)
    if k < 0:
        return np.float64(float(fp[0] if left is None else left))
    if x > float(xp[-1]) and right is not None:
        return np.float64(right)
    x0, y0 = np.float64(xp[k]), np.float64(fp[k])
    if k == len(xp) - 1 or (x == x0 and not ki.derivative_order()):
        return y0
    x1, y1 = np.float64(xp[k + 1]), np.float64(fp[k + 1])
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    if y != y:  # An infinite end may still give an answer from the other side.
        y = slope * (x - x1) + y1
    return y0 if y != y and y0 == y1 else y


def polyval(p: Any, x: Any) -> Any:
    p = vector(p, "polyval")

    def evaluate(x: Any) -> Any:
        total = np.zeros((), np.result_type(x, p))[()]
        for coefficient in p:
            total = total * x + coefficient
        return total

    return each(evaluate, x)
