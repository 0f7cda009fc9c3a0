"""`np.linalg.eigh` and `svd` of small matrices, by Jacobi's rotations of pairs of rows."""

from typing import Any

import numpy as np

import kernelinterface as ki

from . import triangular
from .matrices import adjoint, checked, divided, part_size, require_small_basis, scales, steps
from .sums import squared

__kernel_library__ = True

# Convergence is quadratic, and takes under ten. The limit is for rounding that keeps a pair at the threshold.
_MAX_SWEEPS = 30

# NumPy does not export these.
EighResult: Any = type(np.linalg.eigh([[1]]))
SVDResult: Any = type(np.linalg.svd([[1]]))


def eigh(a: Any, UPLO: str = "L") -> Any:
    a = _hermitian(checked(a, "eigh", square=True), UPLO)
    turned = np.eye(len(a), dtype=a.dtype)
    values = _eigenvalues(a, turned)
    return EighResult(values, adjoint(turned))


def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return _eigenvalues(_hermitian(checked(a, "eigvalsh", square=True), UPLO))


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    a = checked(a, "svd", square=ki.static(hermitian))
    a = _hermitian(a, "L") if ki.static(hermitian) else a
    is_wide = ki.static(a.shape[0] < a.shape[1])
    rows = a if is_wide else a.T.copy()
    inverse = _normalise(rows, "SVD did not converge")
    if not ki.static(compute_uv):
        return _orthogonalise(rows) * inverse
    count = ki.static(rows.shape[1] if ki.static(full_matrices) else len(rows))
    require_small_basis(count, "full_matrices=False")
    turned = np.eye(len(rows), dtype=a.dtype)
    lengths = _orthogonalise(rows, turned)
    units = _directions(rows, lengths, count)
    if is_wide:
        return SVDResult(adjoint(turned), lengths * inverse, units)
    return SVDResult(units.T.copy(), lengths * inverse, np.conjugate(turned))


def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


def _hermitian(a: Any, triangle: str) -> Any:
    """The matrix that one triangle of `a` stands for."""
    triangle = ki.static(triangle)
    if triangle not in ("L", "U", "l", "u"):
        raise TypeError("UPLO argument must be 'L' or 'U'")
    lower = a if triangle in ("L", "l") else adjoint(a)
    for i in steps(a, len(a)):
        lower[i, i] = lower[i, i].real
        for j in steps(a, i):
            lower[j, i] = np.conjugate(lower[i, j])
    return lower


def _normalise(a: Any, failure: str) -> Any:
    """Scale `a` so that only what is negligible underflows. Gives the factor that undoes it."""
    largest = part_size(a).max()
    if not np.isfinite(largest):
        raise np.linalg.LinAlgError(failure)
    scale, inverse = scales(largest)
    a *= scale
    return inverse


def _threshold(first: Any, second: Any, size: int) -> Any:
    """The square below which an element is lost in rounding, beside these two of the diagonal."""
    return abs(first * second) * (size * np.finfo(first.dtype).eps ** 2) + _floor(first.dtype)


def _floor(dtype: Any) -> Any:
    """The least threshold. Without one, a row that should be 0 would shrink by a rounding in every sweep."""
    info = np.finfo(dtype)
    return max(info.tiny, info.eps**6)


def _rotation(first: Any, second: Any, between: Any) -> tuple[Any, Any, Any]:
    """The cosine and sine that make a Hermitian 2 x 2 matrix diagonal, and what `second` then gains."""
    half = (second - first) / 2
    tangent = divided(between, half + np.copysign(np.sqrt(half * half + squared(between)), half))
    # `1 / sqrt(1 + square)` would round up for small angles, and the rows would grow with each sweep.
    square = squared(tangent)
    cosine = 1 - square / (1 + square + np.sqrt(1 + square))
    return cosine, cosine * tangent, (tangent * np.conjugate(between)).real


def _rotated(x: Any, y: Any, cosine: Any, sine: Any) -> tuple[Any, Any]:
    return cosine * x - sine * y, np.conjugate(sine) * x + cosine * y


def _sort(keys: Any, *followers: Any) -> None:
    """Into ascending order, with the rows of some matrices."""
    for p in steps(keys, len(keys)):
        for q in steps(keys, p + 1, len(keys)):
            if keys[q] < keys[p]:
                for a in (keys, *followers):
                    a[p], a[q] = a[q].copy(), a[p].copy()


def _eigenvalues(a: Any, *followers: Any) -> Any:
    """In ascending order. It uses up `a`, and does to the rows of the followers what it does to `a`'s."""
    inverse, size = _normalise(a, "Eigenvalues did not converge"), ki.static(len(a))
    values = np.array([a[k, k].real for k in range(size)])
    for _ in range(_MAX_SWEEPS):
        is_done = True
        for p in steps(a, size):
            for q in steps(a, p + 1, size):
                if squared(a[p, q]) > _threshold(values[p], values[q], size):
                    is_done = False
                    cosine, sine, gain = _rotation(values[p], values[q], a[p, q])
                    values[p] -= gain
                    values[q] += gain
                    a[p, q] = a[q, p] = 0
                    for k in steps(a, size):
                        if k != p and k != q:
                            a[p, k], a[q, k] = _rotated(a[p, k], a[q, k], cosine, sine)
                            a[k, p], a[k, q] = np.conjugate(a[p, k]), np.conjugate(a[q, k])
                    for b in followers:
                        b[p], b[q] = _rotated(b[p], b[q], cosine, sine)
        if is_done:
            break
    _sort(values, *followers)
    return values * inverse


def _inner(x: Any, y: Any) -> Any:
    total = x[0] * np.conjugate(y[0])
    for k in steps(x, 1, len(x)):
        total += x[k] * np.conjugate(y[k])
    return total


def _orthogonalise(rows: Any, *followers: Any) -> Any:
    """Rotate the rows until they are orthogonal, and put the longest first. Gives their lengths.

    Unlike the eigenvalues of `rows @ rows.T`, this keeps the digits of small singular values.
    """
    count, width = ki.static(rows.shape)
    for _ in range(_MAX_SWEEPS):
        is_done = True
        for p in steps(rows, count):
            for q in steps(rows, p + 1, count):
                x, y = rows[p], rows[q]
                first, second, between = _inner(x, x).real, _inner(y, y).real, _inner(x, y)
                if squared(between) > _threshold(first, second, width):
                    is_done = False
                    cosine, sine, _gain = _rotation(first, second, between)
                    for b in (rows, *followers):
                        b[p], b[q] = _rotated(b[p], b[q], cosine, sine)
        if is_done:
            break
    keys = -_lengths(rows)
    _sort(keys, rows, *followers)
    return -keys


def _lengths(rows: Any) -> Any:
    lengths = np.sqrt(squared(rows).sum(1))
    info = np.finfo(lengths.dtype)
    if lengths.min() * info.eps < np.sqrt(info.tiny):  # Squares have underflowed.
        for k in steps(rows, len(rows)):
            scale, inverse = scales(part_size(rows[k]).max())
            lengths[k] = np.sqrt(squared(rows[k] * scale).sum()) * inverse
    return lengths


def _directions(rows: Any, lengths: Any, count: int) -> Any:
    """`count` orthonormal rows, of which the first point along the orthogonal `rows`."""
    least = lengths[-1] * lengths[-1] * np.finfo(lengths.dtype).eps
    if ki.static(count == len(rows)) and least > np.sqrt(_floor(lengths.dtype)):
        return rows * (1 / lengths)[:, None]
    # A row is missing, or so short that `_threshold` passed it at any angle. Q is orthogonal regardless.
    columns = rows.T
    q = triangular.basis(columns, triangular.triangulate(columns), count)
    for k in steps(rows, len(rows)):
        if columns[k, k].real < 0:
            q[:, k] = -q[:, k]
    return q.T.copy()
