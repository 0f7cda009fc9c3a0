"""Medians and quantiles. One of a long array is found by selection, in linear time."""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

from .axes import axes_of, each, flat, sized, steps
from .numpy_extras import inexact_type, is_exact
from .primitives import is_small
from .sorting import select

__kernel_library__ = True


def _each_row(function: Any, a: Any, axis: Any, keepdims: bool, dtype: Any, *leading: int) -> Any:
    """Reduce by a function of a vector, whose result has the `leading` axes."""
    axes = axes_of(axis, a.ndim)

    def run(a: Any) -> Any:
        moved = np.moveaxis(a, axes, range(-len(axes), 0))
        outer = moved.shape[: a.ndim - len(axes)]
        result = np.empty((*leading, *outer), dtype)
        for at in steps(a, np.ndindex(outer)):
            result[..., *at] = function(flat(moved[at]))
        return result[()]

    result = sized(run, a)
    return np.expand_dims(result, [k + len(leading) for k in axes]) if keepdims else result


def _ranked(row: Any, low: int, high: int) -> tuple[Any, Any]:
    """The elements of two ranks that are equal or adjacent. The second is NaN if any element is."""
    if is_small(row):
        ordered = np.sort(row)
        last = ordered[-1]
        return ordered[low], np.where(last != last, last, ordered[high])
    own = row.copy()
    select(low, own)
    least = own[low + 1 :].min(initial=own[-1])
    return own[low], np.where((high > low) | (least != least), least, own[low])


def _numbers(row: Any, skips_nan: bool) -> Any:
    return row[row == row] if skips_nan and not is_exact(row) else row


def median_of(a: Any, axis: Any, keepdims: bool, skips_nan: bool) -> Any:
    a = np.asarray(a)
    if ki.dtype_kind(a.dtype) not in "biufm":
        raise TypeError(f"an array of {a.dtype} has no median in a kernel")

    def middle(row: Any) -> Any:
        row = _numbers(row, skips_nan)
        if len(row) == 0:
            return np.mean(row)
        pair = _ranked(row, (len(row) - 1) // 2, len(row) // 2)
        return np.mean(pair[1:]) if len(row) % 2 else np.mean(pair)

    return _each_row(middle, a, axis, keepdims, inexact_type(a))


def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return median_of(a, axis, keepdims, False)


def _between(low: Any, high: Any, weight: Any) -> Any:
    """As NumPy does it, so that it is exact at both ends."""
    gap = high - low
    return high - gap * (1 - weight) if weight >= 0.5 else low + gap * weight


def quantile_of(a: Any, q: Any, whole: int, axis: Any, method: str, keepdims: bool, skips_nan: bool) -> Any:
    a, q = np.asarray(a), np.asarray(q) if np.ndim(q) else q
    if method != "linear" or ki.dtype_kind(a.dtype) not in "iuf" or np.ndim(q) > 1:
        raise TypeError(
            'a quantile takes real numbers, one q or a vector, and the method "linear" in a kernel'
        )
    q = q / whole
    if not np.all((q >= 0) & (q <= 1)):
        raise ValueError(f"q must be in the range [0, {whole}]")
    dtype = np.result_type(inexact_type(a), q)

    def at(count: int, q: Any, ranked: Any) -> Any:
        if count == 0:
            if not skips_nan:
                raise IndexError("an empty array has no quantile")
            return dtype.type(math.nan)
        position = (count - 1) * q
        below = min(int(position), count - 1)
        low, high = ranked(below, min(below + 1, count - 1))
        return _between(dtype.type(low), dtype.type(high), dtype.type(position - below))

    def one(row: Any) -> Any:
        row = _numbers(row, skips_nan)
        return at(len(row), q, lambda low, high: _ranked(row, low, high))

    def several(row: Any) -> Any:
        ordered = np.sort(_numbers(row, skips_nan))

        def ranked(low: int, high: int) -> tuple[Any, Any]:
            return ordered[low], ordered[high if ordered[-1] == ordered[-1] else -1]

        return each(lambda q: at(len(ordered), q, ranked), q)

    return _each_row(several if np.ndim(q) else one, a, axis, keepdims, dtype, *np.shape(q))


def quantile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    return quantile_of(a, q, 1, axis, method, keepdims, False)


def percentile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    return quantile_of(a, q, 100, axis, method, keepdims, False)
