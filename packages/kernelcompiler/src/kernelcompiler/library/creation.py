"""NumPy's functions that make ranges of numbers, and matrices with a pattern."""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

from .axes import flat, steps
from .primitives import tabulate
from .views import oriented

__kernel_library__ = True


def _require_real(name: str, *numbers: Any) -> None:
    if any(np.ndim(x) or ki.dtype_kind(np.asarray(x).dtype) not in "biuf" for x in numbers):
        raise TypeError(f"np.{name} takes real numbers in a kernel")


def _is_whole(x: Any) -> bool:
    return isinstance(x, (int, np.integer, np.bool_))


def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    step = 1 if step is None else step
    _require_real("arange", start, stop, step)
    if dtype is None:
        dtype = np.result_type(np.int64, *[np.result_type(x) for x in (start, stop, step)])
    if step == 0:
        raise ZeroDivisionError("division by zero")
    if _is_whole(start) and _is_whole(stop) and _is_whole(step):
        numbers = range(int(start), int(stop), int(step))
        return tabulate(len(numbers), lambda k: np.astype(np.int64(numbers.start) + k * numbers.step, dtype))
    count = np.ceil((stop - start) / step)
    if not abs(count) < 2.0**63:
        raise ValueError("arange: cannot compute length")
    # NumPy rounds the first two, and goes on by their difference.
    first, second = np.array(start, dtype)[()], np.array(start + step, dtype)[()]
    return tabulate(max(int(count), 0), lambda k: first + np.int64(k).astype(dtype) * (second - first))


def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None
) -> Any:
    _require_real("linspace", start, stop)
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    natural = np.result_type(start, stop, 1.0)
    real = natural.type if natural in ki.get_capabilities().types else np.float32
    start, stop, gaps = real(start), real(stop), int(num) - 1 if endpoint else int(num)
    step = (stop - start) / max(gaps, 1)
    dtype = natural if dtype is None else np.dtype(dtype)

    def element(k: int) -> Any:
        x = start + (k * step if step != 0 else real(k) / max(gaps, 1) * (stop - start))
        x = stop if k == gaps and k > 0 else x
        return dtype.type(np.floor(x) if dtype.kind in "iu" else x)

    samples = tabulate(num, element)
    return (samples, natural.type(step if gaps > 0 else math.nan)) if retstep else samples


def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None
) -> Any:
    powers = np.power(base, linspace(start, stop, num, endpoint))
    return powers if dtype is None else powers.astype(dtype)


def _of_bools(rows: int, columns: Any, dtype: Any, test: Any) -> Any:
    shape = rows, rows if columns is None else columns
    return tabulate(shape, lambda i, j: np.bool_(test(j - i)).astype(float if dtype is None else dtype))


def eye(N: int, M: Any = None, k: int = 0, dtype: Any = None) -> Any:
    return _of_bools(N, M, dtype, lambda offset: offset == k)


def identity(n: int, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype)


def tri(N: int, M: Any = None, k: int = 0, dtype: Any = None) -> Any:
    return _of_bools(N, M, dtype, lambda offset: offset <= k)


def _zero(a: Any) -> Any:
    return np.zeros((), a.dtype)[()]


def _below(m: Any, k: int) -> Any:
    if m.ndim == 0:
        raise TypeError("np.triu and np.tril need an array that has an axis")
    return tri(m.shape[-2:][0], m.shape[-1], k, bool)


def tril(m: Any, k: int = 0) -> Any:
    m = np.asarray(m)
    return np.where(_below(m, k), m, _zero(m))


def triu(m: Any, k: int = 0) -> Any:
    m = np.asarray(m)
    return np.where(_below(m, k - 1), _zero(m), m)


def diag(v: Any, k: int = 0) -> Any:
    v = np.asarray(v)
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise TypeError("np.diag needs a 1-d or a 2-d array")
    size = len(v) + abs(int(k))
    return tabulate((size, size), lambda i, j: v[min(i, j)] if j - i == k else _zero(v))


def fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim < 2:
        raise TypeError("np.fill_diagonal needs an array that is at least 2-d")
    if a.ndim > 2 and min(a.shape) != max(a.shape):
        raise ValueError("All dimensions of input must be of equal length")
    values = flat(val).copy()
    if len(values):
        for k in steps(a, range(min(a.shape))):
            a[(k,) * a.ndim] = values[k % len(values)]


def meshgrid(*xi: Any, indexing: str = "xy") -> tuple[Any, ...]:
    if indexing not in ("xy", "ij"):
        raise TypeError("Valid values for `indexing` are 'xy' and 'ij'.")
    vectors = [flat(x) for x in xi]
    axes = (1, 0, *range(2, len(xi))) if indexing == "xy" and len(xi) > 1 else tuple(range(len(xi)))
    shape = [len(vectors[axis]) for axis in axes]
    return tuple(tabulate(shape, lambda *at: x[at[axis]]) for x, axis in zip(vectors, axes))  # noqa: B023


def _cosine_window(count: int, constant: float, first: float) -> Any:
    count = max(int(count), 0)
    window = constant + first * np.cos(math.pi * np.arange(1 - count, count, 2) / max(count - 1, 1))
    return np.where(count == 1, 1.0, window)


def hanning(M: int) -> Any:
    return _cosine_window(M, 0.5, 0.5)


def hamming(M: int) -> Any:
    return _cosine_window(M, 0.54, 0.46)


def _grid_axes(key: Any) -> tuple[Any, ...]:
    """The vectors of `np.mgrid` and `np.ogrid`, in one type."""

    def axis(span: Any) -> Any:
        start, step = 0 if span.start is None else span.start, 1 if span.step is None else span.step
        if isinstance(step, complex):
            return np.linspace(start, span.stop, int(abs(step)))
        return np.arange(start, span.stop, step)

    vectors = [axis(span) for span in (key if isinstance(key, tuple) else (key,))]
    return tuple([vector.astype(np.result_type(*vectors), copy=False) for vector in vectors])


def mgrid(key: Any) -> Any:
    vectors = _grid_axes(key)
    return np.stack(meshgrid(*vectors, indexing="ij")) if isinstance(key, tuple) else vectors[0]


def ogrid(key: Any) -> Any:
    vectors = _grid_axes(key)
    if not isinstance(key, tuple):
        return vectors[0]
    return tuple([oriented(x, axis, len(vectors))[*[None] * axis, ...] for axis, x in enumerate(vectors)])


def indices(dimensions: Any, dtype: Any = int) -> Any:
    return np.stack(meshgrid(*[np.arange(length, dtype=dtype) for length in dimensions], indexing="ij"))
