"""NumPy's products. Each arranges its operands for `matmul`, or only multiplies."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import kernelinterface as ki

from .._algorithms.columns import scalar_of
from .._algorithms.products import matmul
from .functions import implements
from .ufuncs import into, operand, placed, strong


def operands(a: Any, b: Any, dtype: Any = None) -> list[Any]:
    arrays = [operand(a), operand(b)]
    if not all(isinstance(x, ki.DeviceArray) and x.ndim for x in arrays):
        raise ValueError("an operand of this product has no axes; to scale by a number, use *")
    if dtype is not None and not all(np.can_cast(x.dtype, dtype, "same_kind") for x in arrays):
        raise TypeError(f"cannot multiply {a.dtype} and {b.dtype} in {np.dtype(dtype)}")
    return arrays if dtype is None else [x.astype(dtype, copy=False) for x in arrays]


def _target(out: Any) -> Any:
    out = out[0] if isinstance(out, tuple) else out
    if not (out is None or isinstance(out, ki.DeviceArray)):
        raise TypeError("out must be a device array: copy the result with to_numpy or copyto")
    return out


def delivered(result: Any, out: Any) -> Any:
    """As with a reduction, one number goes to the host."""
    return scalar_of(result.backend, result) if out is None and not result.ndim else into(out, result)


@implements(np.matmul)
def _matmul(a: Any, b: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    return _product(operands(a, b, dtype), out, dtype is not None)


def _product(pair: list[Any], out: Any, as_dot: bool) -> Any:
    result = matmul(pair[0], pair[1], _target(out), as_dot)
    return delivered(result, None) if out is None else result


def vecdot(a: Any, b: Any, axis: int = -1, dtype: Any = None) -> Any:
    a, b = (np.moveaxis(x, axis, -1) for x in operands(a, b, dtype))
    return matmul(a.conj()[..., None, :], b[..., None], None, dtype is not None)[..., 0, 0]


@implements(np.vecdot)
def _vecdot(a: Any, b: Any, /, out: Any = None, *, axis: int = -1, dtype: Any = None) -> Any:
    return delivered(vecdot(a, b, axis, dtype), _target(out))


@implements(np.matvec)
def _matvec(a: Any, b: Any, /, out: Any = None) -> Any:
    return into(out, _matmul(a[..., :, :], operand(b)[..., None])[..., 0])


@implements(np.vecmat)
def _vecmat(a: Any, b: Any, /, out: Any = None) -> Any:
    return into(out, _matmul(operand(a).conj()[..., None, :], b[..., :, :])[..., 0, :])


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = operand(a), operand(b)
    pair = axes if np.iterable(axes) else (range(a.ndim - axes, a.ndim), range(axes))
    left, right = (normalize_axis_tuple(own, x.ndim) for own, x in zip(pair, (a, b), strict=True))
    if (summed := [a.shape[k] for k in left]) != [b.shape[k] for k in right]:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not match along axes {left} and {right}")
    a, b = np.moveaxis(a, left, range(-len(left), 0)), np.moveaxis(b, right, range(len(right)))
    rows, columns, depth = a.shape[: a.ndim - len(left)], b.shape[len(right) :], math.prod(summed)
    a, b = a.reshape(math.prod(rows), depth), b.reshape(depth, math.prod(columns))
    return matmul(a, b, None, True).reshape(rows + columns)


implements(np.tensordot)(tensordot)


@implements(np.dot)
def _dot(a: Any, b: Any, out: Any = None) -> Any:
    if not (np.ndim(a) and np.ndim(b)):
        return np.multiply(strong(a), strong(b), out=out)
    if np.ndim(b) <= 2:
        return _product(operands(a, b), out, True)
    return into(out, tensordot(a, b, (-1, -2)))


@implements(np.inner)
def _inner(a: Any, b: Any, /) -> Any:
    return delivered(tensordot(a, b, (-1, -1)), None) if np.ndim(a) and np.ndim(b) else _dot(a, b)


@implements(np.vdot)
def _vdot(a: Any, b: Any, /) -> Any:
    return _dot(np.ravel(a).conj(), np.ravel(b))


@implements(np.outer)
def _outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(np.ravel(a)[:, None], np.ravel(b), out=out)


@implements(np.kron)
def _kron(a: Any, b: Any) -> Any:
    a, b = operand(a), operand(b)
    if not (np.ndim(a) and np.ndim(b)):
        return _dot(a, b)
    pairs = [*zip((1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape)]
    left, right = [n for m, _ in pairs for n in (m, 1)], [n for _, m in pairs for n in (1, m)]
    return (a.reshape(left) * b.reshape(right)).reshape([*map(math.prod, pairs)])


@implements(np.cross)
def _cross(a: Any, b: Any, *, axis: int = -1) -> Any:
    a, b = (np.moveaxis(x, axis, -1) for x in operands(a, b))
    if (a.shape[-1], b.shape[-1]) != (3, 3):
        raise ValueError("a cross product needs vectors of length 3")
    u, v = np.unstack(a, axis=-1), np.unstack(b, axis=-1)
    return np.stack([u[k - 2] * v[k - 1] - u[k - 1] * v[k - 2] for k in range(3)], axis)


@implements(np.trace)
def _trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype, out)


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    backend = (a if isinstance(a, ki.DeviceArray) else v).backend
    a, v = sorted((np.atleast_1d(placed(backend, x)) for x in (a, v)), key=len, reverse=True)
    if a.ndim != 1 or v.ndim != 1 or not len(v):
        raise ValueError("convolve needs two arrays with one axis, and neither empty")
    margins = {"full": (len(v) - 1,) * 2, "same": (len(v) // 2, (len(v) - 1) // 2), "valid": (0, 0)}
    if mode not in margins:
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(a, margins[mode]), len(v))
    return matmul(windows, v[::-1], None, True)
