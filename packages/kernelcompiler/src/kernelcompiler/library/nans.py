"""NumPy's reductions that leave NaN out."""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

from .quantiles import median_of, quantile_of

__kernel_library__ = True


def _present(a: Any) -> Any:
    """The `where` of a reduction. As in NumPy, NaT counts as a number."""
    return a == a if ki.dtype_kind(a.dtype) in "fc" else None


def _filled(a: Any, value: Any) -> Any:
    a = np.asarray(a)
    return np.where(a == a, a, value) if ki.dtype_kind(a.dtype) in "fc" else a


def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return _filled(a, 0).sum(axis, dtype, keepdims=keepdims)


def nanprod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return _filled(a, 1).prod(axis, dtype, keepdims=keepdims)


def nancumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return _filled(a, 0).cumsum(axis, dtype)


def nancumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return _filled(a, 1).cumprod(axis, dtype)


def _extreme(a: Any, axis: Any, keepdims: bool, ufunc: Any, worst: float) -> Any:
    a = np.asarray(a)
    if ki.dtype_kind(a.dtype) != "f":
        return ufunc.reduce(a, axis, keepdims=keepdims)
    # Two plain folds can be vectorised, which one by `fmin` cannot.
    best = (np.min if worst > 0 else np.max)(_filled(a, worst), axis, keepdims=keepdims)
    return np.where((a == a).any(axis, keepdims=keepdims), best, math.nan)


def nanmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _extreme(a, axis, keepdims, np.fmin, math.inf)


def nanmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _extreme(a, axis, keepdims, np.fmax, -math.inf)


def _searchable(a: Any, axis: Any, worst: float) -> Any:
    a = np.asarray(a)
    if ki.dtype_kind(a.dtype) in "fc" and a.size and np.any((a != a).all(axis)):
        raise ValueError("All-NaN slice encountered")
    return _filled(a, worst)


def nanargmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _searchable(a, axis, math.inf).argmin(axis, keepdims=keepdims)


def nanargmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _searchable(a, axis, -math.inf).argmax(axis, keepdims=keepdims)


def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    a = np.asarray(a)
    return a.mean(axis, dtype, keepdims=keepdims, where=_present(a))


def nanvar(a: Any, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    a = np.asarray(a)
    present = _present(a)
    spread = a.var(axis, dtype, ddof=ddof, keepdims=keepdims, where=present)
    return (
        spread if present is None else np.where(present.sum(axis, keepdims=keepdims) > ddof, spread, math.nan)
    )


def nanstd(a: Any, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return median_of(a, axis, keepdims, True)


def nanquantile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    return quantile_of(a, q, 1, axis, method, keepdims, True)


def nanpercentile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    return quantile_of(a, q, 100, axis, method, keepdims, True)
