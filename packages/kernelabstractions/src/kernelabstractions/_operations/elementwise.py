"""NumPy's functions that work element by element, but are no ufuncs."""

import operator
from typing import Any

import numpy as np

import kernelinterface as ki

from .. import _algorithms as algorithms
from .functions import implements
from .ufuncs import Cast, assign, cast_to, into, operand

__kernel_library__ = True


@implements(np.astype)
def _astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x.copy() if copy else x
    return algorithms.map(cast_to(dtype), x, out=ki.similar(x, dtype=dtype))


@implements(np.where)
def _where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    if len(choices) != 2:
        raise ValueError("where takes both x and y, or neither")
    x, y = choices
    condition, x, y = map(operand, (condition, x, y))
    dtype = np.result_type(*(getattr(value, "dtype", value) for value in (x, y)))
    # NumPy decides whether a Python int that does not fit wraps or raises: its versions differ.
    x, y = (np.where(True, v, np.zeros((), dtype))[()] if v.__class__ is int else v for v in (x, y))
    choose: Any = Cast(np.where, (None, dtype, dtype), (dtype,))
    return algorithms.map(choose, condition, x, y)


@implements(np.clip)
def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if isinstance(a, ki.DeviceArray) and a.dtype.kind in "iu":  # A Python int past the type is no bound.
        low = None if low.__class__ is int and low < np.iinfo(a.dtype).min else low
        high = None if high.__class__ is int and high > np.iinfo(a.dtype).max else high
    if high is None:
        return np.maximum(a, a if low is None else low, out=out)
    if low is None or out is not None or not isinstance(a, ki.DeviceArray):
        return np.minimum(a if low is None else np.maximum(a, low), high, out=out)
    bounds = [operand(low), operand(high)]
    # Each number's class gives an example of it.
    dtype = np.result_type(a.dtype, *(x.dtype if hasattr(x, "dtype") else x.__class__() for x in bounds))
    dtype = np.dtype(np.float32) if dtype.kind == "V" else dtype  # NumPy has no loop for bfloat16.
    bounds = [x if isinstance(x, ki.DeviceArray) else a.backend.on_host(dtype.type, x) for x in bounds]
    clipped: Any = Cast(_between, (dtype,) * 3, (dtype,))
    return algorithms.map(clipped, a, *bounds)


def _between(x: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(x, low), high)


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    if b.__class__ in (int, float) and isinstance(a, ki.DeviceArray) and ki.dtype_kind(a.dtype) == "f":
        # Beside a Python number, the tolerance would be worked out in float64.
        b = float(b) if np.dtype(np.float64) in a.backend.capabilities.types else a.dtype.type(b)
    return algorithms.map(np.isclose, *map(operand, (a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    if np.shape(operand(a1)) != np.shape(operand(a2)):
        return False
    return bool(np.all((a1 == a2) | (a1 != a1) & (a2 != a2) if equal_nan else a1 == a2))


@implements(np.allclose)
def _allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return bool(_isclose(a, b, rtol, atol, equal_nan).all())


@implements(np.round, np.around)
def _round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    decimals = operator.index(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return into(out, a.copy())
    if not decimals:
        return np.rint(a, out=out)
    if a.dtype.kind == "c":
        result = np.empty_like(a)
        result.real, result.imag = _round(a.real, decimals), _round(a.imag, decimals)
        return into(out, result)
    dtype = np.round(np.zeros(1, a.dtype), decimals).dtype
    wide = dtype if ki.dtype_kind(dtype) == "f" else np.dtype(np.float64)
    rounded: Any = Cast(_to_places if decimals > 0 else _to_tens, (wide, wide), (dtype,))
    return into(out, algorithms.map(rounded, a, wide.type(10.0 ** abs(decimals))))


def _to_places(x: Any, scale: Any) -> Any:
    return np.rint(x * scale) / scale


def _to_tens(x: Any, scale: Any) -> Any:
    return np.rint(x / scale) * scale


@implements(np.nan_to_num)
def _nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    result = x.copy() if copy else x
    if ki.dtype_kind(x.dtype) in "fc":
        limits = np.finfo(x.dtype)
        given = nan, limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
        for part in (result.real, result.imag)[: 1 + (x.dtype.kind == "c")]:
            algorithms.map(_finite, part, *map(part.dtype.type, given), out=part)
    return result


def _finite(x: Any, nan: Any, high: Any, low: Any) -> Any:
    return nan if x != x else x if np.isfinite(x) else high if x > 0 else low


@implements(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    angle = np.arctan2(z.imag, z.real)
    return np.degrees(angle) if deg else angle


@implements(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind") -> None:
    if not isinstance(dst, ki.DeviceArray):
        raise TypeError("np.copyto does not fetch a device array: use ka.copyto")
    example = np.zeros((), src.dtype) if isinstance(src, ki.DeviceArray) else src
    np.copyto(np.empty(np.shape(example), dst.dtype), example, casting)  # For its errors.
    if isinstance(src, int | float | complex | np.generic):
        return dst.fill(src)
    assign(dst, src)
