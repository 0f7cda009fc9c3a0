"""NumPy's products and `np.linalg`, on vectors and small matrices."""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

from . import sums
from .numpy_extras import inexact, inexact_type, summing_type

__kernel_library__ = True


def trace(a: Any) -> Any:
    a = np.asarray(a)
    return np.array([a[k, k] for k in range(min(a.shape[:2]))]).sum(0)


def cross(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if ki.static(a.shape) == (2,) and ki.static(b.shape) == (2,):
        return a[0] * b[1] - a[1] * b[0]
    if ki.static(a.shape) != (3,) or ki.static(b.shape) != (3,):
        raise TypeError("np.cross takes two vectors of 3 elements, or of 2")
    return np.array([a[k - 2] * b[k - 1] - a[k - 1] * b[k - 2] for k in range(3)])


def outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


def vdot(a: Any, b: Any, /) -> Any:
    return np.conjugate(np.ravel(a)) @ np.ravel(b)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x, ord = np.asarray(x), ki.static(ord)
    of_matrix = x.ndim > 1 if axis is None else np.size(axis) > 1
    if of_matrix and ord not in (None, "fro"):
        raise TypeError("np.linalg.norm of a matrix has only the Frobenius norm in a kernel")
    if ord in (None, 2, "fro"):
        result = inexact_type(x)
        if x.dtype.kind == "f" and x.dtype.itemsize > 2 and x.ndim == 1 and axis is None and not keepdims:
            return np.sqrt(x @ x)
        squares = sums.squared(x.astype(summing_type(result), copy=False)).sum(axis, keepdims=keepdims)
        return np.sqrt(squares).astype(np.finfo(result).dtype, copy=False)
    sizes = abs(inexact(x))
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(sizes, axis, keepdims=keepdims)
    if ord == 0:
        return (sizes != 0).astype(sizes.dtype).sum(axis, keepdims=keepdims)
    return (sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)


def _square(a: Any) -> Any:
    a = inexact(np.asarray(a))
    if a.ndim != 2 or ki.static(a.shape[0]) != ki.static(a.shape[1]):
        raise TypeError(f"np.linalg needs one square matrix in a kernel, not the shape {ki.static(a.shape)}")
    return a


def _eliminate(a: Any, b: Any) -> int:
    """Make `a` upper triangular, with partial pivoting; `b` follows. Gives the sign of the swaps."""
    sign = 1
    for k in ki.unroll(range(len(a))):
        for row in ki.unroll(range(k + 1, len(a))):
            if abs(a[row, k]) > abs(a[k, k]):
                a[k, k:], a[row, k:] = a[row, k:].copy(), a[k, k:].copy()
                b[k], b[row], sign = b[row].copy(), b[k].copy(), -sign
        for row in ki.unroll(range(k + 1, len(a))):
            factor = a[row, k] / a[k, k] if a[k, k] != 0 else a[k, k]
            a[row, k + 1 :] -= factor * a[k, k + 1 :]
            b[row] -= factor * b[k]
    return sign


def det(a: Any) -> Any:
    a = _square(a)
    size = ki.static(len(a))
    if size == 2:
        return cross(a[0], a[1])
    if size == 3:
        return a[0] @ cross(a[1], a[2])
    a = a.copy()
    sign = _eliminate(a, np.zeros(size, a.dtype))
    return math.prod([a[k, k] for k in range(size)], start=a.dtype.type(sign))


def solve(a: Any, b: Any) -> Any:
    a, b = _square(a), inexact(np.asarray(b))
    if b.ndim not in (1, 2) or ki.static(len(b)) != ki.static(len(a)):
        raise TypeError("np.linalg.solve needs a vector or a matrix with a row for each of the system's")
    a, x = a.astype(np.result_type(a, b)), b.astype(np.result_type(a, b))
    _eliminate(a, x)
    for k in ki.unroll(reversed(range(len(a)))):
        if a[k, k] == 0:
            raise np.linalg.LinAlgError("Singular matrix")
        for column in ki.unroll(range(k + 1, len(a))):
            x[k] -= a[k, column] * x[column]
        x[k] /= a[k, k]
    return x


def inv(a: Any) -> Any:
    a = _square(a)
    return solve(a, np.eye(len(a), dtype=a.dtype))
