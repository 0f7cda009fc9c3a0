"""Sorting, searching, counting, and arrays as sets."""

import functools
from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki

from .. import _algorithms as algorithms
from .._algorithms.selection import nonzero
from .creation import linspace
from .functions import implements
from .ufuncs import operand, placed

__kernel_library__ = True


def _sorting(sort: Any, a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return sort(a, axis=axis)


def _partitioning(sort: Any, a: Any, kth: Any, axis: int | None = -1) -> Any:
    """A sorted array is partitioned everywhere."""
    length = a.size if axis is None else np.size(a, axis)
    if not all(-length <= k < length for k in np.ravel(kth)):
        raise ValueError(f"kth({kth}) is out of bounds for a length of {length}")
    return sort(a, axis=axis)


implements(np.sort)(functools.partial(_sorting, algorithms.sort))
implements(np.argsort)(functools.partial(_sorting, algorithms.argsort))
implements(np.partition)(functools.partial(_partitioning, algorithms.sort))
implements(np.argpartition)(functools.partial(_partitioning, algorithms.argsort))
implements(np.nonzero)(nonzero)
implements(np.flatnonzero)(lambda a: nonzero(a.reshape(-1))[0])


@implements(np.lexsort)
def _lexsort(keys: Any, axis: int = -1) -> Any:
    keys = np.unstack(keys) if isinstance(keys, ki.DeviceArray) else tuple(keys)
    if len({key.shape for key in keys}) > 1:
        raise ValueError("all keys must have the same shape")
    return algorithms.argsort(keys[::-1], axis=axis)


@implements(np.argwhere)
def _argwhere(a: Any) -> Any:
    return np.stack(nonzero(np.atleast_1d(a)), axis=1)[:, : a.ndim]


@implements(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    v = placed(ki.get_backend(a), v) if isinstance(v, list | tuple) else operand(v)
    return algorithms.searchsorted(a if sorter is None else a[sorter], v, side)


implements(np.unique)(algorithms.unique)


class UniqueAllResult(NamedTuple):
    values: Any
    indices: Any
    inverse_indices: Any
    counts: Any


class UniqueCountsResult(NamedTuple):
    values: Any
    counts: Any


class UniqueInverseResult(NamedTuple):
    values: Any
    inverse_indices: Any


_unique = functools.partial(algorithms.unique, equal_nan=False)
implements(np.unique_values)(lambda x: _unique(x))
implements(np.unique_all)(lambda x: UniqueAllResult(*_unique(x, True, True, True)))
implements(np.unique_counts)(lambda x: UniqueCountsResult(*_unique(x, return_counts=True)))
implements(np.unique_inverse)(lambda x: UniqueInverseResult(*_unique(x, return_inverse=True)))


def _together(a: Any, b: Any) -> tuple[Any, Any]:
    """One of them is on the device."""
    backend = (a if isinstance(a, ki.DeviceArray) else b).backend
    return placed(backend, a), placed(backend, b)


@implements(np.isin)
def _isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Any:
    element, table = _together(element, test_elements)
    if not table.size:
        return np.full_like(element, bool(invert), bool)
    table = algorithms.sort(table, axis=None)
    look: Any = _Lookup(table, bool(invert))
    return algorithms.map(look, element, algorithms.searchsorted(table, element))


class _Lookup(NamedTuple):
    table: Any
    invert: bool

    def __call__(self, value: Any, place: Any) -> Any:
        return (self.table[min(int(place), len(self.table) - 1)] == value) != self.invert


@implements(np.union1d)
def _union1d(ar1: Any, ar2: Any) -> Any:
    return np.unique(np.concatenate(_together(ar1, ar2), axis=None))


@implements(np.intersect1d)
def _intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    ar1, ar2 = _together(ar1, ar2)
    values = np.unique(ar1.astype(np.result_type(ar1, ar2), copy=False))
    return values[_isin(values, ar2)]


@implements(np.setdiff1d)
def _setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    ar1, ar2 = _together(ar1, ar2)
    values = ar1.reshape(-1) if assume_unique else np.unique(ar1)
    return values[_isin(values, ar2, invert=True)]


@implements(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    counts = algorithms.bincount(x, minlength)
    if weights is None:
        return counts
    if operand(weights).shape != x.shape:
        raise ValueError("the weights and the values must have the same length")
    totals = np.zeros_like(counts, np.float64)
    np.add.at(totals, x.astype(np.int64) if x.dtype == bool else x, weights)
    return totals


@implements(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    a = operand(a)
    if weights is not None and operand(weights).shape != a.shape:
        raise ValueError("the weights must have the shape of the values")
    edges = _even_edges(a, bins, range) if np.ndim(bins) == 0 else placed(a.backend, bins)
    if edges.ndim != 1:
        raise ValueError("bins must have one axis")
    algorithms.map(_check_rising, edges[:-1], edges[1:])
    # The first and last totals take what lies outside. The last bin includes its upper edge.
    places = np.searchsorted(edges, a, "right") - (a == edges[-1, ...])
    totals = ki.zeros(a.backend, len(edges) + 1, np.int64 if weights is None else weights.dtype)
    np.add.at(totals, places, 1 if weights is None else weights)
    counts = totals[1:-1]
    return counts / np.diff(edges).astype(float) / counts.sum(keepdims=True) if density else counts, edges


def _even_edges(a: Any, bins: Any, limits: Any) -> Any:
    if not isinstance(bins, int | np.integer):
        raise TypeError("on device arrays, bins must be an int or an array of edges")
    if bins < 1:
        raise ValueError("there must be at least one bin")
    if limits is not None or not a.size:
        return placed(a.backend, np.histogram_bin_edges(np.empty(0, a.dtype), bins, limits))
    dtype = a.dtype if ki.dtype_kind(a.dtype) == "f" else np.float64
    ends = [extreme(a, keepdims=True).reshape(()).astype(dtype) for extreme in (np.min, np.max)]
    low, high = algorithms.map(_widened, *ends)
    return linspace(a.backend, low, high, bins + 1, True, None)


def _widened(low: Any, high: Any) -> tuple[Any, Any]:
    if not (np.isfinite(low) and np.isfinite(high)):
        raise ValueError(f"the range of the values, {low} to {high}, is not finite")
    return (low - 0.5, high + 0.5) if low == high else (low, high)


def _check_rising(edge: Any, following: Any) -> bool:
    if edge > following:
        raise ValueError("bins must increase monotonically")
    return True


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    x, bins = _together(x, bins)
    side: Any = "left" if right else "right"
    if len(bins) < 2:
        return algorithms.searchsorted(bins, x, side)
    falls = bins[0, ...] > bins[-1, ...]
    rising = np.where(falls, bins[::-1], bins)
    algorithms.map(_check_rising, rising[:-1], rising[1:])
    places = algorithms.searchsorted(rising, x, side)
    return np.where(falls, len(bins) - places, places)
