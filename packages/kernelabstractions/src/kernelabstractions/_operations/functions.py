"""The functions of NumPy that take device arrays."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import kernelinterface as ki

from .. import _algorithms as algorithms
from .._algorithms.columns import prepare
from .._algorithms.reduction import reduce_columns
from . import ufuncs
from .ufuncs import Cast, cast_to, operand

__kernel_library__ = True


def function(called: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if called not in _FUNCTIONS:
        raise TypeError(
            f"np.{called.__name__} is not supported on device arrays: write a kernel, or use to_numpy"
        )
    return _FUNCTIONS[called](*args, **kwargs)


def _astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    if x.dtype == dtype:
        return x.copy() if copy else x
    return algorithms.map(cast_to(np.dtype(dtype)), x, out=ki.similar(x, dtype=dtype))


def _with_dtype(ufunc: np.ufunc, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    return ufuncs.reduce(ufunc, a, axis, *args, **options)


def _without_dtype(ufunc: np.ufunc, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    return ufuncs.reduce(ufunc, a, axis, None, *args, **options)


def _cumulative(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return ufuncs.accumulate(ufunc, a, axis, dtype, out)


def _mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    result = np.mean(np.ones(1, a.dtype), dtype=dtype).dtype
    total = ufuncs.reduce(np.add, a, axis, np.promote_types(result, np.float32), keepdims=True)
    count = math.prod(a.shape[k] for k in ufuncs.axes_of(a, axis))
    kept = [extent for k, extent in enumerate(a.shape) if k not in ufuncs.axes_of(a, axis)]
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
    return ufuncs.finish(
        reduce_columns(backend, _counted, op, columns, shape, axis, None).parts[1],
        np.int64,
        a,
        axis,
        out,
        keepdims,
    )


def _where(condition: Any, x: Any, y: Any, /) -> Any:
    condition, x, y = map(operand, (condition, x, y))
    dtype = np.result_type(*(getattr(value, "dtype", value) for value in (x, y)))
    return algorithms.map(Cast(np.where, (None, dtype, dtype), (dtype,)), condition, x, y)


def _elementwise(called: Any, *args: Any) -> Any:
    return algorithms.map(called, *(operand(x) for x in args))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None) -> Any:
    if a_min is not None:
        a = np.maximum(a, a_min, out=out)
    return a if a_max is None else np.minimum(a, a_max, out=out)


def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    return _elementwise(np.isclose, a, b, rtol, atol, equal_nan)


def _array_equal(a1: Any, a2: Any) -> bool:
    return operand(a1).shape == operand(a2).shape and bool((a1 == a2).all())


def _like(make: Any, a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return make(a.backend, a.shape if shape is None else shape, a.dtype if dtype is None else dtype)


def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    result = _like(ki.allocate, a, dtype, shape=shape)
    result[...] = fill_value
    return result


def _concatenate(arrays: Any, axis: int = 0) -> Any:
    parts = [operand(array) for array in arrays]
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


def _on_dtypes(called: Any, *args: Any) -> Any:
    return called(*(x.dtype if isinstance(x, ki.DeviceArray) else x for x in args))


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
    np.searchsorted: algorithms.searchsorted,
    np.bincount: lambda x, /, *, minlength=0: algorithms.bincount(x, minlength),
    np.empty_like: functools.partial(_like, ki.allocate),
    np.zeros_like: functools.partial(_like, ki.zeros),
    np.ones_like: functools.partial(_like, ki.ones),
    np.full_like: _full_like,
    np.concatenate: _concatenate,
    np.result_type: functools.partial(_on_dtypes, np.result_type),
    **{getattr(np, name): operator.attrgetter(name) for name in ("shape", "ndim", "size", "real", "imag")},
    **{
        getattr(np, name): getattr(ki.DeviceArray, name)
        for name in ("copy", "reshape", "ravel", "broadcast_to")
    },
    np.transpose: lambda a, axes=None: a.transpose(axes),
}
