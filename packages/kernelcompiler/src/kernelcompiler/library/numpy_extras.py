"""NumPy's functions of numbers that are not ufuncs."""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

from .primitives import make_complex

__kernel_library__ = True


def is_exact(x: Any) -> bool:
    return x.dtype.kind in "biu"


def inexact(x: Any) -> Any:
    return x.astype(np.float64) if is_exact(x) else x


def inexact_type(x: Any) -> Any:
    return np.dtype(np.float64) if is_exact(x) else x.dtype


def summing_type(dtype: Any) -> Any:
    """The scalar type that NumPy adds such numbers in."""
    if dtype.kind == "m":
        return dtype  # Its scalar type has no unit.
    return np.float32 if dtype.itemsize < 4 and dtype.kind not in "biu" else dtype.type


def around(x: Any, decimals: int = 0) -> Any:
    if x.dtype.kind == "c":
        return make_complex(around(x.real, decimals), around(x.imag, decimals))
    if is_exact(x):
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
    return 1 - y * y / 6 if y == 0 else np.sin(y) / y  # So that it has its curvature at 0.


def nan_to_num(x: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if is_exact(x):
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


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    if low is not None and high is not None and hasattr(a, "dtype") and a.dtype.kind == "V":
        a = a * np.float32(1)  # NumPy has no loop for bfloat16.
    if ki.derivative_order():  # At a bound, the derivative is that of `a`.
        a = a if low is None else np.maximum(a, _within_type(low, a))
        return a if high is None else np.minimum(a, _within_type(high, a))
    if low is not None:
        a = np.maximum(_within_type(low, a), a)  # In this order, a zero keeps its sign.
    return a if high is None else np.minimum(_within_type(high, a), a)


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
