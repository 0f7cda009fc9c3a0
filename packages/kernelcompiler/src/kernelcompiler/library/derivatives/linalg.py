"""What stands for the functions of `np.linalg` under a derivative, at every size."""

import functools
from typing import Any

import numpy as np

import kernelinterface as ki

from ..matrices import adjoint
from ..primitives import is_small, plainly, with_rules, with_tangent
from ..spectral import EighResult, SVDResult
from ..triangular import QRResult

__kernel_library__ = True

_SPLIT = 1 / 8
"""Equal eigenvalues move this far apart, times the largest and the root of the type's epsilon."""


def _is_matrix(a: Any) -> bool:
    return np.ndim(a) == 2 and ki.dtype_kind(np.asarray(a).dtype) in "fc"


def _hermitian(a: Any, triangle: str = "L") -> Any:
    """The matrix that one triangle stands for."""
    lower = np.tril(a if triangle in ("L", "l") else adjoint(a), -1)
    return lower + adjoint(lower) + np.diag(np.diagonal(a).real)


def _apart(values: Any) -> Any:
    """Ascending values, of which none are nearly equal.

    Where two are, the vectors have no derivative, though a function of the matrix may. Theirs is divided by
    the gap, which that function's cancels. Both sides move alike, so that a symmetric one hardly changes.
    """
    size = abs(values).max()
    gap = (size if size > 0 else values.dtype.type(1)) * (_SPLIT * np.finfo(values.dtype).eps ** 0.5)
    up, down = values.copy(), values.copy()
    for k in range(1, len(values)):
        up[k], down[-1 - k] = max(up[k], up[k - 1] + gap), min(down[-1 - k], down[-k] - gap)
    return up if values[0] >= 0 > down[0] else up / 2 + down / 2


def _inverses(x: Any) -> Any:
    return np.where(x == 0, 0, 1 / x)


def _eigh(splits: bool, triangle: Any, a: Any) -> Any:
    values, vectors = np.linalg.eigh(a, triangle)
    return EighResult(_apart(values) if splits else values, vectors)


def _eigh_tangent(triangle: str, t: Any, result: Any, a: Any) -> Any:
    values, vectors = result
    change = adjoint(vectors) @ _hermitian(t[0], triangle) @ vectors
    return np.diagonal(change).real, vectors @ (change * _inverses(values - values[:, None]))


def eigh(a: Any, UPLO: str = "L", splits: bool = True) -> Any:
    if not _is_matrix(a):
        return plainly(np.linalg.eigh, a, UPLO)
    function, rule = functools.partial(_eigh, splits, UPLO), functools.partial(_eigh_tangent, UPLO)
    return with_tangent(function, rule, np.asarray(a), has_products=True)


def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigh(a, UPLO, ki.derivative_order() > 1)[0]


def _svd(splits: bool, is_full: bool, a: Any) -> Any:
    u, s, vh = np.linalg.svd(a, is_full)
    return SVDResult(u, _apart(s[::-1])[::-1].copy() if splits else s, vh)


def _svd_tangent(t: Any, result: Any, a: Any) -> Any:
    (left, s, right), count = result, min(a.shape)
    u, v = left[:, :count], adjoint(right[:count])
    change = adjoint(u) @ t[0] @ v
    even = (change + adjoint(change)) / 2 * _inverses(s - s[:, None])
    odd = (change - adjoint(change)) / 2 * _inverses(s + s[:, None])
    du, dv = u @ (even + odd), v @ (even - odd)
    if a.shape[0] > count:
        du += (t[0] @ v - u @ change) * _inverses(s)
    if a.shape[1] > count:
        dv += (adjoint(t[0]) @ u - v @ adjoint(change)) * _inverses(s)
    return _completed(left, du), np.diagonal(change).real, adjoint(_completed(adjoint(right), dv))


def _completed(basis: Any, tangent: Any) -> Any:
    """The tangent of a whole basis, from that of its first columns. The others only stay orthogonal."""
    count, whole = tangent.shape[1], np.zeros(basis.shape, basis.dtype)
    whole[:, :count] = tangent
    if basis.shape[1] > count:
        whole[:, count:] = -basis[:, :count] @ (adjoint(tangent) @ basis[:, count:])
    return whole


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if not _is_matrix(a):
        return plainly(np.linalg.svd, a, full_matrices, compute_uv, hermitian)
    a, wants_vectors = _hermitian(a) if ki.static(hermitian) else np.asarray(a), ki.static(compute_uv)
    function = functools.partial(
        _svd, wants_vectors or ki.derivative_order() > 1, wants_vectors and full_matrices
    )
    result = with_tangent(function, _svd_tangent, a, has_products=True)
    return result if wants_vectors else result[1]


def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


def _inverse_of_upper(r: Any) -> Any:
    """With infinities where `inv` would raise, since it is computed even if nothing needs it."""
    inverse = np.eye(len(r), dtype=r.dtype)
    for k in range(len(r) - 1, -1, -1):
        inverse[k] /= r[k, k]
        for row in range(k):
            inverse[row] -= r[row, k] * inverse[k]
    return inverse


def _qr_tangent(t: Any, result: Any, a: Any) -> Any:
    """Of the square part of R. What lies right of that follows from Q."""
    (basis, upper), count = result, min(a.shape)
    q, r = basis[:, :count], upper[:count, :count]
    spread = t[0][:, :count] @ _inverse_of_upper(r)
    change = adjoint(q) @ spread
    lower, turns = np.tril(change, -1), np.diagonal(change)
    turn = lower - adjoint(lower) + np.diag(turns - turns.real)
    dq = _completed(basis, q @ (turn - change) + spread)
    return dq, np.triu(adjoint(dq) @ a + adjoint(basis) @ t[0])


def qr(a: Any, mode: str = "reduced") -> Any:
    """The code would miss how a column that is already clear can change."""
    if not _is_matrix(a) or mode not in ("reduced", "complete", "r"):
        return plainly(np.linalg.qr, a, mode)
    function = functools.partial(np.linalg.qr, mode="reduced" if mode == "r" else mode)
    result = QRResult(*with_tangent(function, _qr_tangent, np.asarray(a), has_products=True))
    return result[1] if mode == "r" else result


def _cholesky_tangent(t: Any, lower: Any, a: Any) -> Any:
    inverse = _inverse_of_upper(adjoint(lower))
    change = adjoint(inverse) @ _hermitian(t[0]) @ inverse
    return lower @ (np.tril(change, -1) + np.diag(np.diagonal(change) / 2))


def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    if not _is_matrix(a) or is_small(a):
        return plainly(np.linalg.cholesky, a, upper=upper)
    lower = with_tangent(np.linalg.cholesky, _cholesky_tangent, adjoint(a) if upper else a, has_products=True)
    return adjoint(lower) if upper else lower


def _solve_forward(k: int, t: Any, x: Any, a: Any, b: Any) -> Any:
    return np.linalg.solve(a, t if k else -(t @ x))


def _solve_backward(k: int, c: Any, x: Any, a: Any, b: Any) -> Any:
    gradient = np.linalg.solve(adjoint(a), c)
    if not k:
        gradient = -(np.outer(gradient, np.conjugate(x)) if x.ndim == 1 else gradient @ adjoint(x))
    return gradient if (b if k else a).dtype.kind == "c" else gradient.real


def solve(a: Any, b: Any) -> Any:
    """The rules store nothing of the elimination."""
    if not _is_matrix(a) or is_small(a):
        return plainly(np.linalg.solve, a, b)
    return with_rules(np.linalg.solve, _solve_forward, _solve_backward, np.asarray(a), np.asarray(b))


def inv(a: Any) -> Any:
    return (
        solve(a, np.eye(len(a), dtype=a.dtype))
        if _is_matrix(a) and not is_small(a)
        else plainly(np.linalg.inv, a)
    )


def _cofactors(a: Any, determinant: Any) -> Any:
    """They are linear along a change of rank one, which makes a matrix regular unless they are all 0."""
    if determinant != 0:
        return determinant * np.linalg.inv(a).T
    steps = np.arange(len(a)) ** 2
    change = (np.outer(np.cos(steps), np.cos(1 + 2 * steps)) * (abs(a).max() / len(a))).astype(a.dtype)
    above, below = np.linalg.det(a + change), np.linalg.det(a - change)
    if above != 0 and below != 0:
        return (above * np.linalg.inv(a + change) + below * np.linalg.inv(a - change)).T / 2
    return np.zeros_like(a)


def det(a: Any) -> Any:
    """Complete pivoting leaves a singular matrix's zeros to the last block, which needs no division."""
    if not _is_matrix(a) or (is_small(a) and len(a) < 4):
        return plainly(np.linalg.det, a)
    if not is_small(a) and ki.derivative_order() < 2:  # The rule's own derivative would cancel badly.
        return with_tangent(np.linalg.det, lambda t, r, a: (_cofactors(a, r) * t[0]).sum(), a)
    a, product = np.array(a), plainly(np.linalg.det, a).dtype.type(1)
    for k in range(len(a) - 3):
        row, column, best = k, k, abs(a[k, k])
        for i in range(k, len(a)):
            for j in range(k, len(a)):
                if abs(a[i, j]) > best:
                    row, column, best = i, j, abs(a[i, j])
        a[k], a[row] = a[row].copy(), a[k].copy()
        a[:, k], a[:, column] = a[:, column].copy(), a[:, k].copy()
        product *= a[k, k] if (row == k) == (column == k) else -a[k, k]
        for i in range(k + 1, len(a)):
            a[i] -= a[i, k] / a[k, k] * a[k] if best != 0 else 0 * a[k]
    last = np.eye(3, dtype=a.dtype)
    for i in range(min(len(a), 3)):
        for j in range(min(len(a), 3)):
            last[2 - i, 2 - j] = a[-1 - i, -1 - j]
    return product * plainly(np.linalg.det, last)
