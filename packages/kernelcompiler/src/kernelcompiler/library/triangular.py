"""`np.linalg.qr` and `cholesky` of small matrices."""

from typing import Any

import numpy as np

import kernelinterface as ki

from .matrices import adjoint, checked, divided, part_size, require_small_basis, scales, steps
from .sums import squared

__kernel_library__ = True

QRResult: Any = type(np.linalg.qr([[1]]))  # NumPy does not export it.


def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    a = checked(a, "cholesky", square=True)
    return adjoint(_lower_factor(adjoint(a))) if ki.static(upper) else _lower_factor(a)


def _lower_factor(a: Any) -> Any:
    """In place. It needs no scaling, since no product is larger than the diagonal."""
    for i in steps(a, len(a)):
        pivot = a[i, i].real
        for j in steps(a, i):
            total = a[i, j]
            for k in steps(a, j):
                total -= a[i, k] * np.conjugate(a[j, k])
            a[i, j], a[j, i] = divided(total, a[j, j].real), 0
            pivot -= squared(a[i, j])
        if pivot <= 0:
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        a[i, i] = np.sqrt(pivot)
    return a


def qr(a: Any, mode: str = "reduced") -> Any:
    a, mode = checked(a, "qr"), ki.static(mode)
    if mode not in ("reduced", "complete", "r", "raw"):
        raise TypeError(f"the mode of np.linalg.qr is 'reduced', 'complete', 'r' or 'raw', not {mode!r}")
    height, width = ki.static(a.shape)
    # Scaling a column changes only that column of R, and keeps the sums from overflowing.
    inverses = np.zeros(width, a.real.dtype)
    for j in steps(a, width):
        scale, inverses[j] = scales(part_size(a[:, j]).max())
        a[:, j] *= scale
    weights = triangulate(a)
    for j in steps(a, width):
        for i in steps(a, min(j + 1, height)):
            a[i, j] *= inverses[j]
    if mode == "raw":
        return a.T, weights
    count = height if mode == "complete" else min(height, width)
    r = np.array([[a[i, j] if i <= j else 0 for j in range(width)] for i in range(count)], a.dtype)
    if mode == "r":
        return r
    require_small_basis(count, "mode='reduced'")
    return QRResult(basis(a, weights, count), r)


def triangulate(a: Any) -> Any:
    """Leave R in `a`, with Householder's vectors below it, and give their weights. All are as LAPACK's."""
    height, width = ki.static(a.shape)
    weights = np.zeros(min(height, width), a.dtype)
    for k in steps(a, len(weights)):
        weights[k] = _make_reflection(a, k)
        for j in steps(a, k + 1, width):
            _reflect(a, k, np.conjugate(weights[k]), a[:, j])
    return weights


def basis(a: Any, weights: Any, count: int) -> Any:
    """The first columns of Q, from what `triangulate` left."""
    q = np.eye(len(a), count, dtype=a.dtype)
    for k in steps(a, len(weights) - 1, -1, -1):
        for j in steps(a, k, count):
            _reflect(a, k, weights[k], q[:, j])
    return q


def _make_reflection(a: Any, k: int) -> Any:
    """The one that clears column `k` below the diagonal, and makes the diagonal real. Gives its weight."""
    rest = abs(a[k, k].imag)
    for i in steps(a, k + 1, len(a)):
        rest = np.maximum(rest, part_size(a[i, k]))
    if rest == 0:
        return a.dtype.type(0)
    # What earlier reflections have left of the column may be too small to square.
    scale, inverse = scales(np.maximum(rest, abs(a[k, k].real)))
    first = a[k, k] * scale
    total = squared(first)
    for i in steps(a, k + 1, len(a)):
        a[i, k] *= scale
        total += squared(a[i, k])
    diagonal = -np.copysign(np.sqrt(total), first.real)
    factor = 1 / (first - diagonal)
    for i in steps(a, k + 1, len(a)):
        a[i, k] *= factor
    a[k, k] = diagonal * inverse
    return divided(diagonal - first, diagonal)


def _reflect(a: Any, k: int, weight: Any, x: Any) -> None:
    """Apply the reflection in column `k` of `a` to the vector `x`. Its own element `k` is an implied 1."""
    if weight == 0:  # As in LAPACK, an inf then makes no NaN.
        return
    along = x[k]
    for i in steps(a, k + 1, len(a)):
        along += np.conjugate(a[i, k]) * x[i]
    along *= weight
    x[k] -= along
    for i in steps(a, k + 1, len(a)):
        x[i] -= a[i, k] * along
