"""The standard's functions of arrays, as calls of NumPy's, which reach the device by its protocols."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .._algorithms import products
from .._operations import products as other_products
from .._operations.ufuncs import axes_of, placed

_F = TypeVar("_F", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}

_UNARY = """
    abs acos acosh asin asinh atan atanh bitwise_invert ceil conj cos cosh exp expm1 floor imag isfinite isinf
    isnan log log10 log1p log2 logical_not matrix_transpose negative nonzero positive real reciprocal round
    sign signbit sin sinh sqrt square tan tanh trunc unique_all unique_counts unique_inverse unique_values
"""
_BINARY = """
    add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign divide equal
    floor_divide greater greater_equal hypot less less_equal logaddexp logical_and logical_or logical_xor
    maximum minimum multiply nextafter not_equal pow remainder subtract
"""


def _public(function: _F) -> _F:
    """A leading underscore keeps a builtin's name free here."""
    function.__name__ = function.__qualname__ = function.__name__.lstrip("_")
    FUNCTIONS[function.__name__] = function
    return function


def _unary(f: Any) -> Callable[..., Any]:
    return lambda x, /: f(x)


def _binary(f: Any) -> Callable[..., Any]:
    return lambda x1, x2, /: f(x1, x2)


# Reductions


def _reduced(f: Any, x: Any, axis: Any, keepdims: bool, **options: Any) -> Any:
    """With its axes kept, NumPy's result stays on the device."""
    axes = axes_of(x, axis)
    if not x.ndim:
        return f(x[None], keepdims=True, **options).reshape(())
    kept = f(x, axis=axis, keepdims=True, **options)
    return kept if keepdims else kept.reshape([n for k, n in enumerate(x.shape) if k not in axes])


def _reduction(f: Any) -> Callable[..., Any]:
    return lambda x, /, *, axis=None, keepdims=False: _reduced(f, x, axis, keepdims)


def _total(f: Any) -> Callable[..., Any]:
    return lambda x, /, *, axis=None, dtype=None, keepdims=False: _reduced(f, x, axis, keepdims, dtype=dtype)


def _spread(f: Any) -> Callable[..., Any]:
    return lambda x, /, *, axis=None, correction=0.0, keepdims=False: _reduced(
        f, x, axis, keepdims, ddof=correction
    )


def _running(f: Any) -> Callable[..., Any]:
    return lambda x, /, *, axis=None, dtype=None, include_initial=False: f(
        x, axis=axis, dtype=dtype, include_initial=include_initial
    )


def _triangle(f: Any) -> Callable[..., Any]:
    return lambda x, /, *, k=0: f(x, k)


for _form, _names in (
    (_unary, _UNARY),
    (_binary, _BINARY),
    (_reduction, "all any argmax argmin count_nonzero max mean min"),
    (_total, "prod sum"),
    (_spread, "std var"),
    (_running, "cumulative_prod cumulative_sum"),
    (_triangle, "tril triu"),
):
    for _name in _names.split():
        _function = _form(getattr(np, _name))
        _function.__name__ = _name
        _public(_function)


# Products


@_public
def matmul(x1: Any, x2: Any, /) -> Any:
    return products.matmul(*other_products.operands(x1, x2))


@_public
def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    return np.tensordot(x1, x2, axes)


@_public
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    return other_products.vecdot(x1, x2, axis)


# Shapes


@_public
def broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    return np.broadcast_arrays(*arrays)


@_public
def broadcast_to(x: Any, /, shape: Any) -> Any:
    return np.broadcast_to(x, shape)


@_public
def concat(arrays: Any, /, *, axis: int | None = 0) -> Any:
    return np.concatenate(arrays, axis)


@_public
def expand_dims(x: Any, /, axis: Any = 0) -> Any:
    return np.expand_dims(x, axis)


@_public
def flip(x: Any, /, *, axis: Any = None) -> Any:
    return np.flip(x, axis)


@_public
def meshgrid(*arrays: Any, indexing: Any = "xy") -> tuple[Any, ...]:
    return np.meshgrid(*arrays, indexing=indexing)


@_public
def moveaxis(x: Any, source: Any, destination: Any, /) -> Any:
    return np.moveaxis(x, source, destination)


@_public
def permute_dims(x: Any, /, axes: Any) -> Any:
    return np.transpose(x, axes)


@_public
def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Any:
    return np.repeat(x, repeats, axis)


@_public
def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Any:
    return np.reshape(x, shape, copy=copy)


@_public
def roll(x: Any, /, shift: Any, *, axis: Any = None) -> Any:
    return np.roll(x, shift, axis)


@_public
def squeeze(x: Any, /, axis: Any) -> Any:
    return np.squeeze(x, axis)


@_public
def stack(arrays: Any, /, *, axis: int = 0) -> Any:
    return np.stack(arrays, axis)


@_public
def tile(x: Any, repetitions: Any, /) -> Any:
    return np.tile(x, repetitions)


@_public
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    return np.unstack(x, axis=axis)


# Choosing, searching and sorting


@_public
def clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    return np.clip(x, min, max).astype(x.dtype, copy=False)


@_public
def diff(x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> Any:
    return np.diff(x, n, axis, prepend, append)


@_public
def where(condition: Any, x1: Any, x2: Any, /) -> Any:
    return np.where(condition, x1, x2)


@_public
def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Any:
    return np.take(x, indices, axis)


@_public
def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Any:
    return np.take_along_axis(x, indices, axis)


@_public
def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Any:
    return np.isin(_beside(x1, x2), _beside(x2, x1), invert=invert)


@_public
def searchsorted(x1: Any, x2: Any, /, *, side: Any = "left", sorter: Any = None) -> Any:
    return np.searchsorted(x1, _beside(x2, x1), side, sorter)


def _beside(x: Any, array: Any) -> Any:
    """A Python number as a 0-d array, in the type that it takes beside another."""
    return placed(array.backend, x, np.result_type(array, x)) if isinstance(x, int | float | complex) else x


@_public
def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    # Reversing before and after leaves equal values in their order.
    return np.flip(np.sort(np.flip(x, axis), axis), axis).copy() if descending else np.sort(x, axis)


@_public
def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    if not descending:
        return np.argsort(x, axis)
    from_the_end = np.flip(np.argsort(np.flip(x, axis), axis), axis)
    return x.shape[axis] - 1 - from_the_end
