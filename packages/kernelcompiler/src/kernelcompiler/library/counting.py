"""NumPy's functions that find an array's distinct values, or count them."""

from typing import Any

import numpy as np

import kernelinterface as ki

from .axes import flat, vector
from .numpy_extras import inexact_type
from .primitives import tabulate
from .sorting import precedes

__kernel_library__ = True


def unique(
    ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    wanted = ki.static((return_index, return_inverse, return_counts))
    values = flat(ar)
    order = np.argsort(values) if wanted[0] or wanted[1] else None
    ordered = np.sort(values) if order is None else values[order]
    is_new = tabulate(len(ordered), lambda k: precedes(ordered[max(k - 1, 0)], ordered[k]) | (k == 0))
    starts = np.flatnonzero(is_new)
    results: tuple[Any, ...] = (ordered[starts],)
    if order is not None and wanted[0]:
        results += (order[starts],)
    if wanted[1]:
        inverse = np.empty(len(values), np.int64)
        inverse[order] = is_new.cumsum() - 1
        results += (inverse.reshape(np.shape(ar)),)
    if wanted[2]:
        results += (np.diff(starts, append=len(values)),)
    return results if len(results) > 1 else results[0]


def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate((ar1, ar2), None))


def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    values = unique(ar1).astype(np.result_type(np.asarray(ar1), np.asarray(ar2)), copy=False)
    return values[np.isin(values, ar2)]


def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    values = flat(ar1) if ki.static(assume_unique) else unique(ar1)
    return values[np.isin(values, ar2, invert=True)]


def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    x = vector(x, "bincount")
    if x.dtype.kind not in "biu":
        raise TypeError(f"np.bincount counts integers, not {x.dtype}")
    bins = x.astype(np.int64, copy=False)
    if minlength < 0 or bins.min(initial=0) < 0:
        raise ValueError("np.bincount takes no negative element or minlength")
    if weights is not None and len(vector(weights, "bincount")) != len(x):
        raise ValueError("The weights and list don't have the same length.")
    length = max(int(bins.max(initial=-1)) + 1, int(minlength))
    totals = np.zeros(length, np.int64 if weights is None else np.float64)
    for k in range(len(bins)):
        totals[bins[k]] += 1 if weights is None else weights[k]
    return totals


def _even_edges(values: Any, count: int, ends: Any) -> Any:
    if count < 1:
        raise ValueError("`bins` must be positive, when an integer")
    if ends is None:
        real = inexact_type(values).type
        low, high = (real(values.min()), real(values.max())) if len(values) else (real(0), real(1))
    else:
        low, high = ends[0] * 1.0, ends[1] * 1.0
    if not (low <= high and np.isfinite(low) and np.isfinite(high)):
        raise ValueError(f"the range [{low}, {high}] of a histogram must be finite, and rise")
    low, high = (low - 0.5, high + 0.5) if low == high else (low, high)
    edges = np.linspace(low, high, count + 1, dtype=np.result_type(low, high, values))
    if (edges[:-1] >= edges[1:]).any():
        raise ValueError(f"Too many bins for data range. Cannot create {count} finite-sized bins.")
    return edges


def _even_bin(edges: Any, x: Any) -> int:
    """An estimate, which the edges themselves correct."""
    count = len(edges) - 1
    k = min(int((x - edges[0]) / (edges[-1] - edges[0]) * count), count - 1)
    k -= int(x < edges[k])
    return k + int(x >= edges[k + 1])


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    values = flat(a)
    if isinstance(bins, str) or ki.dtype_kind(values.dtype) not in "iuf":
        raise TypeError("np.histogram takes real numbers, and a count of bins or their edges, in a kernel")
    if weights is not None and np.shape(weights) != np.shape(a):
        raise ValueError("weights should have the same shape as a.")
    edges = vector(bins, "histogram") if np.ndim(bins) else _even_edges(values, bins, range)
    if (edges[:-1] > edges[1:]).any():
        raise ValueError("`bins` must increase monotonically, when an array")
    shares = np.broadcast_to(1, len(values)) if weights is None else flat(weights)
    totals = np.zeros(len(edges) - 1, shares.dtype)
    for x, share in zip(values, shares):
        if len(totals) and edges[0] <= x <= edges[-1]:
            k = int(np.searchsorted(edges, x, "right")) - 1 if np.ndim(bins) else _even_bin(edges, x)
            totals[min(k, len(totals) - 1)] += share
    return totals / np.diff(edges).astype(float) / totals.sum() if ki.static(density) else totals, edges
