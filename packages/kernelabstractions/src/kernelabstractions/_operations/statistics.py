"""Spreads, averages, quantiles and norms. As with any reduction, a result with no axes is on the host."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki

from .. import _algorithms as algorithms
from .._algorithms.tabulating import tabulate
from .functions import implements, unsupported
from .ufuncs import Cast, axes_of, finish, into, operand, placed

__kernel_library__ = True


def _finished(kept: Any, dtype: Any, a: Any, axis: Any, out: Any, keepdims: bool) -> Any:
    """From a result that still has the reduced axes, as `keepdims` leaves them."""
    shape = [extent for k, extent in enumerate(a.shape) if k not in axes_of(a, axis)]
    return finish(kept.reshape(shape), dtype, a, axis, out, keepdims)


def _total(f: Any, op: np.ufunc, axes: tuple[int, ...], dtype: Any, *arrays: Any, init: Any = None) -> Any:
    """The fold of `f`'s values, on the device, with the axes kept."""
    result = ki.similar(arrays[0], [1 if k in axes else n for k, n in enumerate(arrays[0].shape)], dtype)
    algorithms.mapreduce(f, op, *arrays, axis=axes, init=init, out=np.squeeze(result, axes))
    return result


def _types(a: Any, dtype: Any = None) -> tuple[Any, Any]:
    """The dtype of a mean, and the one to compute it in."""
    result = np.mean(np.ones(1, a.dtype), dtype=dtype).dtype
    return result, np.promote_types(result, np.float32)


def _real(dtype: Any) -> Any:
    return np.zeros((), dtype).real.dtype


def _squared(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _deviation(x: Any, mean: Any) -> Any:
    return _squared(x - mean)


def _deviation_unless_nan(x: Any, mean: Any) -> Any:
    return _squared(x - mean if x == x else x.dtype.type(0))


def _unless_nan(x: Any) -> Any:
    return x if x == x else x.dtype.type(0)


def _is_number(x: Any) -> Any:
    return np.int64(x == x)


def _mean_and_count(skips_nan: bool, a: Any, axes: tuple[int, ...], wide: Any) -> tuple[Any, Any]:
    if skips_nan:
        count = _total(_is_number, np.add, axes, np.int64, a).astype(_real(wide))
    else:
        count = _real(wide).type(math.prod(a.shape[k] for k in axes))
    total = _total(Cast(_unless_nan if skips_nan else np.positive, (wide,), (wide,)), np.add, axes, wide, a)
    return np.divide(total, count, out=total), count


def _spread(
    is_root: bool,
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    """Two passes, as in NumPy: the mean, and then the squares of what is left."""
    if correction is not None and ddof:
        raise ValueError("ddof and correction cannot both be given")
    (result, wide), axes = _types(a, dtype), axes_of(a, axis)
    wide = np.promote_types(wide, np.complex64) if a.dtype.kind == "c" else wide
    real, (own_mean, count) = _real(wide), _mean_and_count(skips_nan, a, axes, wide)
    deviation = Cast(_deviation_unless_nan if skips_nan else _deviation, (wide, wide), (real,))
    total = _total(deviation, np.add, axes, real, a, own_mean if mean is None else operand(mean))
    share: Any = _Share(real.type(ddof if correction is None else correction), is_root, skips_nan)
    return _finished(algorithms.map(share, total, count), _real(result), a, axis, out, keepdims)


class _Share(NamedTuple):
    lost: Any
    is_root: bool
    skips_nan: bool

    def __call__(self, total: Any, count: Any) -> Any:
        freedom = np.maximum(count - self.lost, 0)
        variance = total.dtype.type(np.nan) if self.skips_nan and not freedom else total / freedom
        return np.sqrt(variance) if self.is_root else variance


implements(np.var)(functools.partial(_spread, False, False))
implements(np.std)(functools.partial(_spread, True, False))
implements(np.nanvar)(functools.partial(_spread, False, True))
implements(np.nanstd)(functools.partial(_spread, True, True))


@implements(np.nanmean)
def _nanmean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    result, wide = _types(a, dtype)
    return _finished(_mean_and_count(True, a, axes_of(a, axis), wide)[0], result, a, axis, out, keepdims)


@implements(np.nansum)
def _nansum(a: Any, *args: Any, **options: Any) -> Any:
    return np.sum(algorithms.map(_unless_nan, a) if ki.dtype_kind(a.dtype) in "fc" else a, *args, **options)


def _kept(reduction: Any, a: Any, axis: Any, **options: Any) -> Any:
    """With `keepdims`, which leaves the result on the device unless `a` has no axes."""
    return placed(a.backend, reduction(a, axis, keepdims=True, **options))


@implements(np.ptp)
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    spans = _kept(np.max, a, axis) - _kept(np.min, a, axis)
    return _finished(spans, spans.dtype, a, axis, out, keepdims)


@implements(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    weights = placed(ki.get_backend(a), weights)
    if weights.shape != a.shape:
        if axis is None:
            raise TypeError("axis must be given where the shapes of a and weights differ")
        if weights.shape != tuple(a.shape[k] for k in axes_of(a, axis)):
            raise ValueError(f"weights of shape {weights.shape} do not match axis {axis} of shape {a.shape}")
        spread = weights[(..., *[None] * (a.ndim - weights.ndim))]
        weights = np.moveaxis(spread, range(weights.ndim), axes_of(a, axis))
    dtype = np.result_type(a, weights, *[np.float64] * (a.dtype.kind in "biu"))
    totals = (_kept(np.sum, x, axis, dtype=dtype) for x in (np.multiply(a, weights, dtype=dtype), weights))
    return _finished(algorithms.map(_weighted, *totals), dtype, a, axis, None, keepdims)


def _weighted(total: Any, weight: Any) -> Any:
    if weight == 0:
        raise ZeroDivisionError("the weights sum to zero")
    return total / weight


def _sorted_lines(a: Any, axis: Any) -> Any:
    """With the reduced axes last, as one."""
    axes = axes_of(a, axis)
    moved = np.moveaxis(a, axes, range(-len(axes), 0))
    others = moved.shape[: a.ndim - len(axes)]
    return np.sort(moved.reshape(*others, math.prod(a.shape[k] for k in axes)))


@implements(np.median)
def _median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    lines = _sorted_lines(a, axis)
    length = lines.shape[-1]
    middle = _kept(np.mean, lines[..., (length - 1) // 2 : length // 2 + 1], -1)
    if length and ki.dtype_kind(a.dtype) in "fc":  # NaN sorts last.
        middle = np.where(np.isnan(lines[..., -1:]), lines[..., -1:], middle)
    return _finished(middle, middle.dtype, a, axis, out, keepdims)


def _quantile(
    scale: int,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    if method != "linear" or isinstance(q, ki.DeviceArray):
        raise unsupported("a quantile", " unless it is linear, and q is on the host")
    dtype = (np.quantile if scale == 1 else np.percentile)(np.ones(1, a.dtype), q).dtype  # It checks them.
    lines = _sorted_lines(a, axis)
    if not lines.shape[-1]:
        raise IndexError("an empty array has no quantiles")
    weights, below = np.modf(np.asarray(q, np.float64) / scale * (lines.shape[-1] - 1))
    places = [placed(a.backend, x, own) for x, own in ((below, np.int64), (weights, dtype))]
    found = tabulate(a.backend, np.shape(q) + lines.shape[:-1], dtype, _interpolated, lines, *places)
    if not np.ndim(q):
        return _finished(found, dtype, a, axis, out, keepdims)
    return into(out, np.expand_dims(found, [np.ndim(q) + k for k in axes_of(a, axis)]) if keepdims else found)


def _interpolated(at: tuple[int, ...], lines: Any, below: Any, weights: Any) -> Any:
    line, k, weight = lines[at[below.ndim :]], int(below[at[: below.ndim]]), weights[at[: below.ndim]]
    low, high, last = (
        weight.dtype.type(line[place]) for place in (k, min(k + 1, len(line) - 1), len(line) - 1)
    )
    if last != last:
        return last
    return low + (high - low) * weight if weight < 0.5 else high - (high - low) * (1 - weight)


implements(np.quantile)(functools.partial(_quantile, 1))
implements(np.percentile)(functools.partial(_quantile, 100))


@implements(np.cov)
def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    given = [operand(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise ValueError("cov needs arrays with at most two axes")
    rows = [np.atleast_2d(x) if rowvar or x.ndim < 2 else x.T for x in given]
    data = np.concatenate(rows, dtype=np.result_type(*rows, np.float64))
    data -= data.mean(axis=1, keepdims=True)
    freedom = data.shape[1] - (int(not bias) if ddof is None else ddof)
    return np.squeeze(data @ data.T.conj() / max(freedom, 0))


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    c = _cov(x, y, rowvar)
    if not c.ndim:
        return finish(c / c, c.dtype, c, None, None, False)
    spreads = np.sqrt(np.diagonal(c).real)
    c = c / spreads[:, None] / spreads
    for part in (c.real, c.imag)[: 1 + (c.dtype.kind == "c")]:
        np.clip(part, -1, 1, out=part)
    return c


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    (result, wide), axes = _types(x), axes_of(x, axis)
    if len(axes) not in (1, 2) and not (ord is None and axis is None):
        raise ValueError("a norm is over one axis or two")
    if ord is None or (len(axes) == 2 and ord in ("fro", "f")):
        norms = _vector_norm(x, 2, axes, wide)
    elif len(axes) == 1 and not isinstance(ord, str):
        norms = _vector_norm(x, ord, axes, wide)
    elif len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        summed, compared = axes if ord in (1, -1) else axes[::-1]
        norms = _vector_norm(_vector_norm(x, 1, (summed,), wide), ord * np.inf, (compared,), _real(wide))
    elif len(axes) == 2 and ord in (2, -2, "nuc"):
        raise unsupported("numpy.linalg.norm", " by singular values")
    else:
        raise ValueError(f"invalid norm order {ord!r} for {len(axes)} axes")
    return _finished(norms, _real(result), x, axis, None, keepdims)


def _vector_norm(x: Any, order: Any, axes: tuple[int, ...], wide: Any) -> Any:
    real = _real(wide)

    def total(f: Any, op: np.ufunc, *more: Any, init: Any = None) -> Any:
        return _total(Cast(f, (wide, *[real] * len(more)), (real,)), op, axes, real, x, *more, init=init)

    if order == np.inf:
        return total(np.abs, np.maximum, init=real.type(0))
    if order == -np.inf:
        return total(np.abs, np.minimum)
    if order in (0, 1):
        return total(np.abs if order else bool, np.add)
    if order == 2:
        return np.sqrt(total(_squared, np.add))
    return total(_power, np.add, real.type(order)) ** real.type(1 / order)


def _power(x: Any, exponent: Any) -> Any:
    return np.abs(x) ** exponent
