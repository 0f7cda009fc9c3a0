"""New arrays: those like another, ranges, and matrices made by the position of their elements."""

import functools
import math
import operator
from typing import Any

import numpy as np

import kernelinterface as ki

from .._algorithms.folding import computed_in
from .._algorithms.tabulating import tabulate
from .functions import implements
from .ufuncs import placed
from .views import broadcast_arrays

__kernel_library__ = True
__kernel_inbounds__ = True


def _new(
    make: Any, backend: ki.Backend, shape: Any, dtype: Any = None, order: str = "C", *, device: None = None
) -> Any:
    _require_c_order(order)
    return make(backend, shape, dtype)


def _require_c_order(order: str) -> None:
    if order != "C":
        raise TypeError("a new device array is in C order: transpose one for another")


def _like(make: Any, a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return make(a.backend, a.shape if shape is None else shape, a.dtype if dtype is None else dtype)


for _function, _function_like, _make in (
    (np.empty, np.empty_like, ki.allocate),
    (np.zeros, np.zeros_like, ki.zeros),
    (np.ones, np.ones_like, ki.ones),
):
    implements(_function, like=True)(functools.partial(_new, _make))
    implements(_function_like)(functools.partial(_like, _make))


@implements(np.full, like=True)
def full(
    backend: ki.Backend,
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    *,
    device: None = None,
) -> Any:
    if dtype is None:
        dtype = (fill_value if isinstance(fill_value, ki.DeviceArray) else np.asarray(fill_value)).dtype
    result = _new(ki.allocate, backend, shape, dtype, order)
    result[...] = fill_value
    return result


@implements(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full(
        a.backend, a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype
    )


implements(np.copy)(lambda a: a.copy())


@implements(np.asarray, like=True)
def asarray(backend: ki.Backend, a: Any, dtype: Any = None, *, copy: bool | None = None) -> Any:
    """It also takes any library's array, and nested lists of device arrays."""
    if holds_arrays(a):
        made = np.stack([asarray(backend, item, dtype) for item in a])
    elif isinstance(a, ki.DeviceArray) or (
        hasattr(a, "__dlpack__") and not isinstance(a, np.ndarray | np.generic)
    ):
        moved = ki.asarray(backend, a, copy)
        if dtype is None or moved.dtype == dtype:
            return moved
        made = moved.astype(dtype)
    else:
        made = placed(backend, a, dtype)
    if copy is False:
        raise ValueError("copy=False, but a new array is needed")
    return made


def holds_arrays(items: Any) -> bool:
    if not isinstance(items, list | tuple):
        return False
    kinds = {item.__class__ for item in items}
    if any(issubclass(kind, ki.DeviceArray) for kind in kinds):
        return True
    return any(issubclass(kind, list | tuple) for kind in kinds) and any(map(holds_arrays, items))


@implements(np.array, like=True)
def _array(backend: ki.Backend, object: Any, dtype: Any = None, *, copy: bool | None = True) -> Any:
    return asarray(backend, object, dtype, copy=copy)


@implements(np.arange, like=True)
def arange(backend: ki.Backend, start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = (
        x.item() if isinstance(x, ki.DeviceArray) else x for x in (start, stop, 1 if step is None else step)
    )
    if dtype is None:
        dtype = np.result_type(np.int64, *[np.asarray(x).dtype for x in (start, stop, step)])
    start, stop, step = (x.item() if isinstance(x, np.generic) else x for x in (start, stop, step))
    are_ints = all(isinstance(x, int) for x in (start, stop, step))
    length = max(-((start - stop) // step) if are_ints else math.ceil((stop - start) / step), 0)
    # As in NumPy, the first two elements decide the others.
    first = np.array([start, start + step][:length] + [0, 0], dtype)[:2]
    first = first.astype(computed_in(first.dtype))
    return tabulate(backend, (length,), dtype, _stepped, first[0], np.diff(first)[0])


def _stepped(at: tuple[int], start: Any, step: Any) -> Any:
    return start + step.dtype.type(at[0]) * step


def linspace(backend: ki.Backend, start: Any, stop: Any, num: int, endpoint: bool, dtype: Any) -> Any:
    """The ends are numbers or 0-d arrays."""
    if (num := operator.index(num)) < 0:
        raise ValueError(f"the number of samples, {num}, must not be negative")
    wide = np.result_type(start, stop, 1.0)
    if wide not in backend.capabilities.types:
        wide = np.dtype(np.complex64 if wide.kind == "c" else np.float32)
    ends = [x.astype(wide) if isinstance(x, ki.DeviceArray) else wide.type(x) for x in (start, stop)]
    dtype = wide if dtype is None else np.dtype(dtype)
    spaced = _floor_of_spaced if dtype.kind in "iu" else _spaced
    return tabulate(backend, (num,), dtype, spaced, *ends, max(num - bool(endpoint), 1))


def _spaced(at: tuple[int], first: Any, last: Any, steps: int) -> Any:
    start, stop = (x[()] if isinstance(x, np.ndarray) else x for x in (first, last))
    real = start.real.dtype.type
    return (
        stop if at[0] == steps else real(at[0]) * ((stop - start) / real(steps)) + start if at[0] else start
    )


def _floor_of_spaced(at: tuple[int], first: Any, last: Any, steps: int) -> Any:
    return np.floor(_spaced(at, first, last, steps))


@implements(np.linspace)
def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any = None) -> Any:
    if np.ndim(start) or np.ndim(stop):
        raise TypeError("on device arrays, the ends of linspace must be numbers or 0-d arrays")
    return linspace(ki.get_backend((start, stop)), start, stop, num, endpoint, dtype)


@implements(np.eye, like=True)
def eye(
    backend: ki.Backend,
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = float,
    order: str = "C",
    *,
    device: None = None,
) -> Any:
    _require_c_order(order)
    return tabulate(backend, (N, N if M is None else M), dtype, _is_on_diagonal, operator.index(k))


def _is_on_diagonal(at: tuple[int, int], k: int) -> bool:
    return at[1] - at[0] == k


def _triangle(sign: int, m: Any, k: int = 0) -> Any:
    if not m.ndim:
        raise TypeError("a triangle needs an array with axes")
    m = np.broadcast_to(m, m.shape * 2) if m.ndim == 1 else m
    return tabulate(
        m.backend, m.shape, m.dtype, _in_triangle, m, sign, operator.index(k), np.zeros((), m.dtype)[()]
    )


def _in_triangle(at: tuple[int, ...], m: Any, sign: int, k: int, zero: Any) -> Any:
    return m[at] if sign * (at[-1] - at[-2] - k) >= 0 else zero


implements(np.triu)(functools.partial(_triangle, 1))
implements(np.tril)(functools.partial(_triangle, -1))


@implements(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("diag needs an array with one or two axes")
    result = ki.zeros(v.backend, (len(v) + abs(k),) * 2, v.dtype)
    _main_diagonal(result[max(-k, 0) :, max(k, 0) :])[...] = v
    return result


def _main_diagonal(a: Any) -> Any:
    """One that can be written."""
    return a.restride((min(a.shape),), (sum(a.strides),))


@implements(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError("fill_diagonal needs a matrix, or more axes that are all of one length")
    np.put(_main_diagonal(a), arange(a.backend, min(a.shape)), val)


@implements(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Any, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    ki.get_backend(xi)
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [x.reshape([x.size if k == axis else 1 for k in range(len(xi))]) for x, axis in zip(xi, axes)]
    return tuple(grid.copy() if copy else grid for grid in (lines if sparse else broadcast_arrays(*lines)))
