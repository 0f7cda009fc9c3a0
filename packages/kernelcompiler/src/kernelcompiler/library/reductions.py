"""NumPy's functions that scan an array: statistics, searches and look-ups."""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

from . import sums
from .numpy_extras import inexact_type, is_exact, summing_type

__kernel_library__ = True


def _count(a: Any, axis: Any) -> int:
    """How many elements go into each result."""
    axes = range(a.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    return math.prod([a.shape[k] for k in axes])


def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    a = np.asarray(a)
    result = inexact_type(a) if dtype is None else np.dtype(dtype)
    total = a.sum(axis, summing_type(result), keepdims=keepdims)
    return (total / _count(a, axis)).astype(result, copy=False)


def var(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    a = np.asarray(a)
    result = inexact_type(a)
    centre = mean(a, axis, summing_type(result), keepdims=axis is not None)
    squares = sums.squared(a - centre).sum(axis, keepdims=keepdims)
    return (squares / max(_count(a, axis) - ddof, 0)).astype(np.finfo(result).dtype, copy=False)


def std(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


def median(a: Any) -> Any:
    ordered = np.sort(a, axis=None)
    count = len(ordered)
    middle = mean(ordered[(count - 1) // 2 : count // 2 + 1])
    return middle if is_exact(ordered) or not count else np.where(np.isnan(ordered[-1]), math.nan, middle)


def count_nonzero(a: Any) -> Any:
    return np.int64(sum(int(x != 0) for x in np.asarray(a).flat))


def array_equal(a1: Any, a2: Any) -> bool:
    a, b = np.asarray(a1), np.asarray(a2)
    return a.shape == b.shape and all(x == y for x, y in zip(a.flat, b.flat))


def _position_of_best(a: Any, beats: Any) -> Any:
    items = np.asarray(a).flat
    if len(items) == 0:
        raise ValueError("attempt to get argmin or argmax of an empty sequence")
    position, best = 0, items[0]
    for k in range(1, len(items)):
        if (best == best) & (beats(items[k], best) | (items[k] != items[k])):
            position, best = k, items[k]
    return np.int64(position)


def argmin(a: Any) -> Any:
    return _position_of_best(a, np.less)


def argmax(a: Any) -> Any:
    return _position_of_best(a, np.greater)


def cumsum(a: Any) -> Any:
    result = np.ravel(a).astype(np.sum(a).dtype)
    for k in ki.unroll(range(1, len(result))):
        result[k] += result[k - 1]
    return result


def _vector(a: Any, name: str) -> Any:
    a = np.asarray(a)
    if a.ndim != 1:
        raise TypeError(f"np.{name} needs a 1-d array, not a {a.ndim}-d one")
    return a


def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    if side not in ("left", "right") or np.ndim(v):
        raise TypeError('np.searchsorted looks for one number in a kernel, on the side "left" or "right"')
    a, v = _vector(a, "searchsorted"), np.asarray(v)[()]
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) >> 1
        is_after = _precedes(a[middle], v) if side == "left" else not _precedes(v, a[middle])
        low, high = (middle + 1, high) if is_after else (low, middle)
    return np.int64(low)


def _precedes(a: Any, b: Any) -> Any:
    return (a < b) | (b != b) & (a == a)


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = float(x), _vector(xp, "interp"), _vector(fp, "interp")
    if len(xp) != len(fp) or len(xp) == 0:
        raise ValueError("fp and xp must have the same length, which is not 0")
    k = int(searchsorted(xp, x, "right")) - 1
    if x != x and len(xp) > 1:
        return np.float64(x)
    if k < 0:
        return np.float64(float(fp[0] if left is None else left))
    if x > float(xp[-1]) and right is not None:
        return np.float64(right)
    x0, y0 = np.float64(xp[k]), np.float64(fp[k])
    if k == len(xp) - 1 or x == x0:
        return y0
    x1, y1 = np.float64(xp[k + 1]), np.float64(fp[k + 1])
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    if y != y:  # An infinite end may still give an answer from the other side.
        y = slope * (x - x1) + y1
    return y0 if y != y and y0 == y1 else y


def polyval(p: Any, x: Any) -> Any:
    p, x = _vector(p, "polyval"), np.asarray(x)[()]
    total = np.zeros_like(x, np.result_type(x, p))[()]
    for coefficient in p:
        total = total * x + coefficient
    return total
