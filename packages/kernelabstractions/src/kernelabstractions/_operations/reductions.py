"""NumPy's reductions and running totals."""

import functools
import math
import operator
from typing import Any

import numpy as np

from .._algorithms.columns import prepare
from .._algorithms.reduction import reduce_columns
from . import ufuncs
from .functions import implements
from .ufuncs import Cast

__kernel_library__ = True


def _with_dtype(ufunc: np.ufunc, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    return ufuncs.reduce(ufunc, a, axis, *args, **options)


def _without_dtype(ufunc: np.ufunc, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    return ufuncs.reduce(ufunc, a, axis, None, *args, **options)


def _cumulative(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return ufuncs.accumulate(ufunc, a, axis, dtype, out)


def _from_identity(
    ufunc: np.ufunc,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Any:
    if axis is None and x.ndim > 1:
        raise ValueError("an array with several axes needs axis=")
    totals = ufuncs.accumulate(ufunc, np.atleast_1d(x), axis or 0, dtype, None if include_initial else out)
    if not include_initial:
        return totals
    widths = [(int(k in ufuncs.axes_of(totals, axis)), 0) for k in range(totals.ndim)]
    return ufuncs.into(out, np.pad(totals, widths, constant_values=ufunc.identity))


@implements(np.mean)
def _mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    result = np.mean(np.ones(1, a.dtype), dtype=dtype).dtype
    wide = None if result.kind == "m" else np.promote_types(result, np.float32)
    axes = ufuncs.axes_of(a, axis)
    count = math.prod(a.shape[k] for k in axes)
    kept = [extent for k, extent in enumerate(a.shape) if k not in axes]
    if count and not (kept or keepdims) and out is None:  # The host has to fetch the sum anyway.
        mean = a.backend.on_host(operator.truediv, ufuncs.reduce(np.add, a, axis, wide), count)
        return a.backend.on_host(result.type, mean)
    total = ufuncs.reduce(np.add, a, axis, wide, keepdims=True)
    return ufuncs.finish((total / count).reshape(kept), result, a, axis, out, keepdims)


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    backend, columns, shape = prepare(a)
    counts = reduce_columns(
        backend, Cast(bool, (None,), (np.dtype(np.int64),)), np.add, columns, shape, axis, None
    )
    return ufuncs.finish(counts.result(), np.int64, a, axis, None, keepdims)


def _counted(value: Any) -> tuple[Any, int, int]:
    return value, 0, 1


def _best(beats: Any, a: tuple[Any, int, int], b: tuple[Any, int, int]) -> tuple[Any, int, int]:
    """Of two adjacent runs, each a best value, its position and the run's length. A NaN wins."""
    later = (a[0] == a[0]) & (beats(b[0], a[0]) | (b[0] != b[0]))
    return b[0] if later else a[0], a[2] + b[1] if later else a[1], a[2] + b[2]


def _position(op: Any, a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    if 0 in [a.shape[k] for k in ufuncs.axes_of(a, axis)]:
        raise ValueError("attempt to get argmin or argmax of an empty sequence")
    backend, columns, shape = prepare(a)
    _, positions, _ = reduce_columns(backend, _counted, op, columns, shape, axis, None).parts
    return ufuncs.finish(positions, np.int64, a, axis, out, keepdims)


_FOLDS: tuple[tuple[Any, Any, Any], ...] = (
    (np.sum, _with_dtype, np.add),
    (np.prod, _with_dtype, np.multiply),
    (np.min, _without_dtype, np.minimum),
    (np.amin, _without_dtype, np.minimum),
    (np.max, _without_dtype, np.maximum),
    (np.amax, _without_dtype, np.maximum),
    (np.nanmin, _without_dtype, np.fmin),
    (np.nanmax, _without_dtype, np.fmax),
    (np.any, _without_dtype, np.logical_or),
    (np.all, _without_dtype, np.logical_and),
    (np.argmin, _position, functools.partial(_best, np.less)),
    (np.argmax, _position, functools.partial(_best, np.greater)),
    (np.cumsum, _cumulative, np.add),
    (np.cumprod, _cumulative, np.multiply),
    (np.cumulative_sum, _from_identity, np.add),
    (np.cumulative_prod, _from_identity, np.multiply),
)
for _function, _implementation, _op in _FOLDS:
    implements(_function)(functools.partial(_implementation, _op))
