"""The functions of NumPy that take device arrays."""

import functools
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import kernelinterface as ki

from .. import _algorithms as algorithms
from .._algorithms.columns import prepare
from .._algorithms.reduction import reduce_columns
from . import ufuncs, views
from .ufuncs import Cast, cast_to, operand

__kernel_library__ = True


def function(called: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if called not in _FUNCTIONS:
        raise _unsupported(called, "")
    try:
        return _FUNCTIONS[called](*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(_FUNCTIONS[called]).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise _unsupported(called, f" with these arguments ({mismatch})") from None
        raise


def _unsupported(called: Any, detail: str) -> TypeError:
    name = f"{called.__module__}.{called.__name__}"
    return TypeError(f"{name} is not supported on device arrays{detail}: write a kernel, or use to_numpy")


def _astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x.copy() if copy else x
    return algorithms.map(cast_to(dtype), x, out=ki.similar(x, dtype=dtype))


def _with_dtype(ufunc: np.ufunc, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    return ufuncs.reduce(ufunc, a, axis, *args, **options)


def _without_dtype(ufunc: np.ufunc, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    return ufuncs.reduce(ufunc, a, axis, None, *args, **options)


def _cumulative(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return ufuncs.accumulate(ufunc, a, axis, dtype, out)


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


def _where(condition: Any, x: Any, y: Any, /) -> Any:
    condition, x, y = map(operand, (condition, x, y))
    dtype = np.result_type(*(getattr(value, "dtype", value) for value in (x, y)))
    # NumPy decides whether a Python int that does not fit wraps or raises: its versions differ.
    x, y = (np.where(True, v, np.zeros((), dtype))[()] if v.__class__ is int else v for v in (x, y))
    choose: Any = Cast(np.where, (None, dtype, dtype), (dtype,))
    return algorithms.map(choose, condition, x, y)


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
    bounds = [x if isinstance(x, ki.DeviceArray) else a.backend.on_host(dtype.type, x) for x in bounds]
    clipped: Any = Cast(_between, (dtype,) * 3, (dtype,))
    return algorithms.map(clipped, a, *bounds)


def _between(x: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(x, low), high)


def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    if b.__class__ in (int, float) and isinstance(a, ki.DeviceArray) and a.dtype.kind == "f":
        # Beside a Python number, the tolerance would be worked out in float64.
        b = float(b) if np.dtype(np.float64) in a.backend.capabilities.types else a.dtype.type(b)
    return algorithms.map(np.isclose, *map(operand, (a, b, rtol, atol, equal_nan)))


def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    if np.shape(operand(a1)) != np.shape(operand(a2)):
        return False
    return bool(np.all((a1 == a2) | (a1 != a1) & (a2 != a2) if equal_nan else a1 == a2))


def _like(make: Any, a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return make(a.backend, a.shape if shape is None else shape, a.dtype if dtype is None else dtype)


def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    result = _like(ki.allocate, a, dtype, shape=shape)
    result[...] = fill_value
    return result


def _concatenate(arrays: Any, axis: int | None = 0) -> Any:
    parts = [operand(array) for array in arrays]
    if not all(isinstance(part, ki.DeviceArray) for part in parts):
        raise ValueError("cannot concatenate an array and a number")
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    (axis,) = ufuncs.axes_of(parts[0], axis)
    if len({(part.shape[:axis], part.ndim, part.shape[axis + 1 :]) for part in parts}) > 1:
        raise ValueError(f"cannot concatenate the shapes {[part.shape for part in parts]} along axis {axis}")
    shape = (*parts[0].shape[:axis], sum(part.shape[axis] for part in parts), *parts[0].shape[axis + 1 :])
    result, start = ki.similar(parts[0], shape, np.result_type(*(part.dtype for part in parts))), 0
    for part in parts:
        result[(slice(None),) * axis + (slice(start, start := start + part.shape[axis]),)] = part
    return result


def _sorting(sort: Any, a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return sort(a, axis=axis)


def _result_type(*args: Any) -> Any:
    return np.result_type(*(x.dtype if isinstance(x, ki.DeviceArray) else x for x in args))


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.sum: functools.partial(_with_dtype, np.add),
    np.prod: functools.partial(_with_dtype, np.multiply),
    **dict.fromkeys((np.min, np.amin), functools.partial(_without_dtype, np.minimum)),
    **dict.fromkeys((np.max, np.amax), functools.partial(_without_dtype, np.maximum)),
    np.any: functools.partial(_without_dtype, np.logical_or),
    np.all: functools.partial(_without_dtype, np.logical_and),
    np.argmin: functools.partial(_position, functools.partial(_best, np.less)),
    np.argmax: functools.partial(_position, functools.partial(_best, np.greater)),
    np.cumsum: functools.partial(_cumulative, np.add),
    np.cumprod: functools.partial(_cumulative, np.multiply),
    np.mean: _mean,
    np.count_nonzero: _count_nonzero,
    np.astype: _astype,
    np.where: _where,
    np.clip: _clip,
    np.isclose: _isclose,
    np.allclose: lambda *args, **options: bool(_isclose(*args, **options).all()),
    np.array_equal: _array_equal,
    np.sort: functools.partial(_sorting, algorithms.sort),
    np.argsort: functools.partial(_sorting, algorithms.argsort),
    np.unique: algorithms.unique,
    np.searchsorted: lambda a, v, side="left": algorithms.searchsorted(a, operand(v), side),
    np.bincount: lambda x, /, *, minlength=0: algorithms.bincount(x, minlength),
    np.empty_like: functools.partial(_like, ki.allocate),
    np.zeros_like: functools.partial(_like, ki.zeros),
    np.ones_like: functools.partial(_like, ki.ones),
    np.full_like: _full_like,
    np.concatenate: _concatenate,
    np.result_type: _result_type,
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: math.prod(a.shape[k] for k in ufuncs.axes_of(a, axis)),
    np.real: views.real,
    np.imag: views.imag,
    np.copy: lambda a: a.copy(),
    np.ravel: lambda a: a.reshape(-1),
    np.reshape: lambda a, shape: a.reshape(shape),
    np.broadcast_to: views.broadcast_to,
    np.transpose: lambda a, axes=None: a.transpose(axes),
}
