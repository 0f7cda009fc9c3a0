"""NumPy's functions that scan an array: statistics, the positions of extremes, and running totals."""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

from . import sums
from .axes import axes_of, kept, one_axis, rows, sized, steps, with_axis
from .numpy_extras import inexact_type, summing_type
from .primitives import by_size, fold, fold_in_loop, on_host
from .views import oriented

__kernel_library__ = True


def masked(a: Any, where: Any, neutral: Any) -> Any:
    """What a reduction with `where` goes over."""
    if np.asarray(where).dtype != np.bool_:
        raise TypeError("`where` must be an array of bools")
    return np.where(np.broadcast_to(where, a.shape), a.astype(neutral.dtype, copy=False), neutral)


def deliver(out: Any, result: Any) -> None:
    if out.ndim != result.ndim or out.shape != result.shape:
        raise ValueError(f"the result has shape {result.shape}, but out has {out.shape}")
    out[...] = result


def _count(a: Any, axis: Any, keepdims: bool = False, where: Any = None) -> Any:
    """How many elements go into each result."""
    if where is None:
        return math.prod([a.shape[k] for k in axes_of(axis, a.ndim)])
    return np.broadcast_to(where, a.shape).sum(axis, keepdims=keepdims)


def _divided(total: Any, count: Any) -> Any:
    """In the type of the total, which a NumPy integer would widen."""
    is_weak = type(count) is int or total.dtype.kind == "m"
    return total / (count if is_weak else count.astype(inexact_type(total.real)))


def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None) -> Any:
    a = np.asarray(a)
    result = inexact_type(a) if dtype is None else np.dtype(dtype)
    total = a.sum(axis, summing_type(result), keepdims=keepdims, where=where)
    return _divided(total, _count(a, axis, keepdims, where)).astype(result, copy=False)


def var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False, where: Any = None
) -> Any:
    a = np.asarray(a)
    result = inexact_type(a) if dtype is None else np.dtype(dtype)
    if ki.dtype_kind(result) not in "fc" or not np.can_cast(a.dtype, result, "same_kind"):
        raise TypeError(f"the variance of {a.dtype} cannot be computed as {result} in a kernel")
    centre = mean(a, axis, summing_type(result), keepdims=axis is not None, where=where)
    squares = sums.squared(a - centre).sum(axis, keepdims=keepdims, where=where)
    freedom = _count(a, axis, keepdims, where) - ddof
    spread = squares / max(freedom, 0) if where is None else _divided(squares, np.maximum(freedom, 0))
    return spread.astype(np.finfo(result).dtype, copy=False)


def std(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False, where: Any = None
) -> Any:
    return np.sqrt(var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=where))


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = np.asarray(a)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        return (result, np.full_like(result, _count(a, axis))[()]) if returned else result
    weights = np.asarray(weights)
    if weights.ndim == a.ndim:
        fits = weights.shape == a.shape
    elif weights.ndim == 1 and axis is not None:
        fits = len(weights) == a.shape[axis]
        weights = oriented(weights, one_axis(axis, a.ndim), a.ndim)
    else:
        raise TypeError("np.average needs weights of the array's shape, or a vector of them and an axis")
    if not fits:
        raise ValueError(f"the weights do not match an array of shape {a.shape}")
    dtype = np.result_type(inexact_type(a), weights)
    scale = np.broadcast_to(weights, a.shape).sum(axis, dtype, keepdims=keepdims)
    if np.any(scale == 0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    result = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale
    return (result, scale) if returned else result


def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(np.asarray(a).astype(np.bool_), axis, keepdims=keepdims)


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    a, b = np.asarray(a1), np.asarray(a2)
    if a.ndim != b.ndim or a.shape != b.shape:
        return False

    def is_equal(*at: int) -> Any:
        return (a[at] == b[at]) | (a[at] != a[at]) & (b[at] != b[at]) & bool(equal_nan)

    return bool(sized(lambda a: fold(np.logical_and, bool, a.shape, is_equal), a))


_MAX_CHAIN = 16
"""Comparisons that wait for each other. More are quicker as two reductions."""


def _position_of_best(a: Any, axis: Any, keepdims: bool, is_least: bool) -> Any:
    extreme, pick, beats = (np.min, np.minimum, np.less) if is_least else (np.max, np.maximum, np.greater)
    items, along = with_axis(a, axis)
    if items.shape[along] == 0:
        raise ValueError("attempt to get argmin or argmax of an empty sequence")

    def by_folds(items: Any) -> Any:
        best = extreme(items, along, keepdims=items.ndim > 1)
        length = items.shape[along]
        positions = oriented(np.arange(length), along, items.ndim)
        return np.where((items == best) | (items != items), positions, length - 1).min(along)

    def when_small(items: Any) -> Any:
        length = len(items)
        if length > _MAX_CHAIN and ki.dtype_kind(items.dtype) in "iuf":
            best = fold_in_loop(pick, items.dtype, length, lambda k: items[k])

            def if_best(k: int) -> int:
                return k if (items[k] == best) | (items[k] != items[k]) else length

            return np.int64(fold_in_loop(np.minimum, np.int32, length, if_best))
        position, best = 0, items[0]
        for k in range(1, length):
            if (best == best) & (beats(items[k], best) | (items[k] != items[k])):
                position, best = k, items[k]
        return np.int64(position)

    found = by_size(when_small, by_folds, items) if items.ndim == 1 else by_folds(items)
    return kept(found, a, axis, keepdims)


def argmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _position_of_best(a, axis, keepdims, True)


def argmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _position_of_best(a, axis, keepdims, False)


def _accumulated_type(ufunc: Any, given: Any, dtype: Any) -> Any:
    return ufunc.accumulate(np.ones(1, given), dtype=dtype).dtype


def accumulate(ufunc: Any, array: Any, axis: Any = 0, dtype: Any = None) -> Any:
    array, axis = with_axis(array, axis)
    dtype = on_host(_accumulated_type, ufunc, array.dtype, dtype)

    def run(array: Any) -> Any:
        result = array.astype(dtype)
        if result.size:
            for at in rows(result, axis):
                row = result[at]
                total = row[0]
                for k in steps(result, range(1, len(row))):
                    row[k] = total = ufunc(total, row[k])
        return result

    return sized(run, array)


def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return accumulate(np.add, a, axis, dtype)


def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return accumulate(np.multiply, a, axis, dtype)
