"""NumPy's products and `np.linalg`, on vectors and matrices."""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

from . import sums
from .axes import flat, sized, steps
from .numpy_extras import inexact, inexact_type, summing_type
from .primitives import is_small, tabulate

__kernel_library__ = True


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


def cross(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    size = ki.static(a.shape[-1:])
    if size not in ((2,), (3,)) or ki.static(b.shape[-1:]) != size:
        raise TypeError("np.cross takes vectors of 3 elements, or of 2, along the last axis")
    x, y = np.moveaxis(a, -1, 0), np.moveaxis(b, -1, 0)
    if size == (2,):
        return x[0] * y[1] - x[1] * y[0]
    parts = [x[k - 2] * y[k - 1] - x[k - 1] * y[k - 2] for k in range(3)]
    return np.array(parts) if a.ndim == b.ndim == 1 else np.stack(parts, -1)


def outer(a: Any, b: Any) -> Any:
    return flat(a)[:, None] * flat(b)


def kron(a: Any, b: Any) -> Any:
    ndim = max(np.ndim(a), np.ndim(b))
    a, b = [np.expand_dims(x, tuple(range(ndim - np.ndim(x)))) for x in (a, b)]

    def element(*at: int) -> Any:
        pairs = [divmod(k, length) for k, length in zip(at, b.shape)]
        return a[tuple(k for k, _ in pairs)] * b[tuple(k for _, k in pairs)]

    return tabulate([m * n for m, n in zip(a.shape, b.shape)], element)


def ufunc_outer(ufunc: Any, A: Any, B: Any, /, *, dtype: Any = None) -> Any:
    b = np.asarray(B)
    return ufunc(np.asarray(A)[..., *[None] * b.ndim], b, dtype=dtype)


def vdot(a: Any, b: Any, /) -> Any:
    return np.dot(np.conjugate(np.ravel(a)), np.ravel(b))


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x, ord = np.asarray(x), ki.static(ord)
    of_matrix = x.ndim > 1 if axis is None else np.size(axis) > 1
    if of_matrix and ord not in (None, "fro"):
        raise TypeError("np.linalg.norm of a matrix has only the Frobenius norm in a kernel")
    if ord in (None, 2, "fro"):
        result = inexact_type(x)
        if (
            ki.dtype_kind(x.dtype) == "f"
            and x.dtype.itemsize > 2
            and x.ndim == 1
            and axis is None
            and not keepdims
        ):
            return _length(x @ x)
        squares = sums.squared(x.astype(summing_type(result), copy=False)).sum(axis, keepdims=keepdims)
        return _length(squares).astype(np.finfo(result).dtype, copy=False)
    sizes = abs(inexact(x))
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(sizes, axis, keepdims=keepdims)
    if ord == 0:
        return (sizes != 0).astype(sizes.dtype).sum(axis, keepdims=keepdims)
    return (sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)


def _length(square: Any) -> Any:
    """Its derivative at 0 is 0, as that of `abs` is."""
    return np.where(square == 0, 0, np.sqrt(square)) if ki.derivative_order() else np.sqrt(square)


def _square(a: Any) -> Any:
    a = inexact(np.asarray(a))
    if a.ndim != 2 or ki.dtype_kind(a.dtype) not in "fc":
        raise TypeError(
            f"np.linalg needs one matrix of numbers in a kernel, not a {a.ndim}-d array of {a.dtype}"
        )
    if a.shape[0] != a.shape[1]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    return a


def _eliminate(a: Any, b: Any) -> int:
    """Make `a` upper triangular, with partial pivoting; `b` follows. Gives the sign of the swaps."""
    sign = 1
    for k in steps(a, range(len(a))):
        # In registers, a row cannot be chosen at run time, so each that is better is swapped in.
        for row in steps(a, range(k + 1, len(a))) if is_small(a) else (k + int(abs(a[k:, k]).argmax()),):
            if abs(a[row, k]) > abs(a[k, k]):
                a[k, k:], a[row, k:] = a[row, k:].copy(), a[k, k:].copy()
                b[k], b[row], sign = b[row].copy(), b[k].copy(), -sign
        for row in steps(a, range(k + 1, len(a))):
            factor = a[row, k] / a[k, k] if a[k, k] != 0 else a[k, k]
            a[row, k + 1 :] -= factor * a[k, k + 1 :]
            b[row] -= factor * b[k]
    return sign


def _det(a: Any) -> Any:
    if is_small(a) and a.shape == (2, 2):
        return cross(a[0], a[1])
    if is_small(a) and a.shape == (3, 3):
        return a[0] @ cross(a[1], a[2])
    a = a.copy()
    return _eliminate(a, np.zeros(len(a), a.dtype)) * np.diagonal(a).prod()


def det(a: Any) -> Any:
    return sized(_det, _square(a))


def _solve(a: Any, b: Any) -> Any:
    a, x = a.astype(np.result_type(a, b)), b.astype(np.result_type(a, b))
    _eliminate(a, x)
    for k in steps(a, reversed(range(len(a)))):
        if a[k, k] == 0:
            raise np.linalg.LinAlgError("Singular matrix")
        for column in steps(a, range(k + 1, len(a))):
            x[k] -= a[k, column] * x[column]
        x[k] /= a[k, k]
    return x


def solve(a: Any, b: Any) -> Any:
    a, b = _square(a), inexact(np.asarray(b))
    if b.ndim not in (1, 2):
        raise TypeError("np.linalg.solve needs a vector or a matrix on the right in a kernel")
    if len(b) != len(a):
        raise ValueError(f"solve: the shapes {a.shape} and {b.shape} do not match")
    return sized(_solve, a, b)


def inv(a: Any) -> Any:
    return sized(lambda a: _solve(a, np.eye(len(a), dtype=a.dtype)), _square(a))
