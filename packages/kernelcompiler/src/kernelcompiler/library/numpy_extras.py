"""NumPy's functions that are not ufuncs, on numbers and small arrays."""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

from .primitives import make_complex

__kernel_library__ = True


def _is_exact(x: Any) -> bool:
    return x.dtype.kind in "biu"


def _inexact(x: Any) -> Any:
    return x.astype(np.float64) if _is_exact(x) else x


def around(x: Any, decimals: int = 0) -> Any:
    if x.dtype.kind == "c":
        return make_complex(around(x.real, decimals), around(x.imag, decimals))
    if _is_exact(x):
        return x if decimals >= 0 else x.dtype.type(around(np.float64(x), decimals))
    scale = 10.0 ** abs(int(decimals))
    return np.rint(x * scale) / scale if decimals >= 0 else np.rint(x / scale) * scale


def fix(x: Any) -> Any:
    return np.trunc(x)


def angle(z: Any, deg: bool = False) -> Any:
    turned = np.arctan2(z.imag, z.real)
    return turned * (180 / math.pi) if deg else turned


def sinc(x: Any) -> Any:
    y = math.pi * x
    return 1 if y == 0 else np.sin(y) / y


def nan_to_num(x: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if _is_exact(x):
        return x
    if x.dtype.kind == "c":
        return make_complex(nan_to_num(x.real, nan, posinf, neginf), nan_to_num(x.imag, nan, posinf, neginf))
    same, info = x.dtype.type, np.finfo(x.dtype)
    high, low = same(info.max if posinf is None else posinf), same(info.min if neginf is None else neginf)
    return same(nan) if x != x else high if x == math.inf else low if x == -math.inf else x


def isreal(x: Any) -> Any:
    return x.imag == 0


def iscomplex(x: Any) -> Any:
    return x.imag != 0


def isposinf(x: Any) -> Any:
    return x == math.inf


def isneginf(x: Any) -> Any:
    return x == -math.inf


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    b = b * 1.0
    near = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return near | np.isnan(a) & np.isnan(b) & bool(equal_nan)


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    return bool(np.all(np.isclose(a, b, rtol, atol, equal_nan)))


def array_equal(a1: Any, a2: Any) -> bool:
    a, b = np.asarray(a1), np.asarray(a2)
    return a.shape == b.shape and all(x == y for x, y in zip(a.flat, b.flat))


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    if low is not None:
        a = np.maximum(a, _within_type(low, a))
    return a if high is None else np.minimum(a, _within_type(high, a))


def _within_type(bound: Any, a: Any) -> Any:
    """A Python int beyond an integer type's range clips nothing, and is no error."""
    if type(bound) is not int or not hasattr(a, "dtype") or a.dtype.kind not in "iu":
        return bound
    info = np.iinfo(a.dtype)
    return min(max(bound, info.min), min(info.max, 2**63 - 1))


def item(array: Any, *index: Any) -> Any:
    if len(index) == 1 and not isinstance(index[0], tuple):
        return array.flat[index[0]]
    if index:
        return array[index[0] if len(index) == 1 else index]
    if array.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    return array.flat[0]


def accurate_sum(items: Any, zero: Any) -> Any:
    """In blocks, which keeps the error near that of NumPy's pairwise sum."""
    total, count = zero, len(items)
    for outer in range(0, count, 4096):
        middle = zero
        for inner in range(outer, min(outer + 4096, count), 64):
            block = zero
            for k in range(inner, min(inner + 64, count)):
                block += zero.dtype.type(items[k])
            middle += block
        total += middle
    return total


def long_dot(a: Any, b: Any, total: Any) -> Any:
    if len(a) != len(b):
        raise ValueError(f"matmul: the shapes {a.shape} and {b.shape} do not match")
    for x, y in zip(a, b):
        total += x * y
    return total


def mean(a: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    total = a.sum(axis, np.float64) if _is_exact(a) else a.sum(axis)
    return total / (a.size if axis is None else a.shape[axis])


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


def trace(a: Any) -> Any:
    return np.array([a[k, k] for k in range(min(a.shape))]).sum()


def cumsum(a: Any) -> Any:
    result = np.ravel(a).astype(np.sum(a).dtype)
    for k in ki.unroll(range(1, len(result))):
        result[k] += result[k - 1]
    return result


def cross(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if ki.static(a.shape) == (2,) and ki.static(b.shape) == (2,):
        return a[0] * b[1] - a[1] * b[0]
    if ki.static(a.shape) != (3,) or ki.static(b.shape) != (3,):
        raise TypeError("np.cross takes two vectors of 3 elements, or of 2")
    return np.array([a[k - 2] * b[k - 1] - a[k - 1] * b[k - 2] for k in range(3)])


def outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


def vdot(a: Any, b: Any, /) -> Any:
    return np.conjugate(np.ravel(a)) @ np.ravel(b)


def norm(x: Any, ord: Any = None, axis: Any = None) -> Any:
    x, ord = np.asarray(x), ki.static(ord)
    if ord is not None and axis is None and x.ndim > 1 and ord != "fro":
        raise TypeError("np.linalg.norm of a matrix has only the Frobenius norm in a kernel")
    if ord is None or ord in (2, "fro"):
        if x.dtype.kind == "f" and x.ndim == 1 and axis is None:
            return np.sqrt(x @ x)
        x = _inexact(x)
        return np.sqrt((x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x).sum(axis))
    sizes = abs(_inexact(x))
    if math.isinf(ord):
        return sizes.max(axis) if ord > 0 else sizes.min(axis)
    return (sizes != 0).astype(sizes.dtype).sum(axis) if ord == 0 else (sizes**ord).sum(axis) ** (1 / ord)


def det(a: Any) -> Any:
    a = _inexact(np.asarray(a))
    shape = ki.static(a.shape)
    if shape == (2, 2):
        return cross(a[0], a[1])
    if shape != (3, 3):
        raise TypeError("np.linalg.det takes a 2 x 2 or 3 x 3 matrix in a kernel")
    return a[0] @ cross(a[1], a[2])
