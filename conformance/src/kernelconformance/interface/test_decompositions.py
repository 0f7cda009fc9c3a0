"""`svd`, `eigh`, `qr` and `cholesky` of small matrices, degenerate ones included."""

import numpy as np
import pytest

import kernelinterface as ki

ULPS = 16
SQUARE = [
    pytest.param(3, np.float32, marks=pytest.mark.quick),
    (1, np.float32),
    (2, np.complex64),
    (3, np.float64),
    (5, np.complex128),
    (8, np.float32),
]
SHAPES = [
    pytest.param((3, 3), np.float32, marks=pytest.mark.quick),
    ((1, 1), np.float32),
    ((2, 3), np.complex64),
    ((4, 2), np.float64),
    ((5, 3), np.complex128),
    ((8, 8), np.float32),
]


def each(function, outputs, a):
    i = ki.get_global_id().x
    for out, part in ki.unroll(zip(outputs, function(a[i]), strict=True)):
        assert ki.static(part.shape == out.shape[1:] and part.dtype == out.dtype)
        out[i] = part


def apply(device, function, a, like=None):
    """The results for each matrix, which must have the shapes and types of NumPy's."""
    matrices = device.put(a)
    parts = function(a[0] if like is None else like)
    outputs = tuple(device.output((len(a), *part.shape), part.dtype) for part in parts)
    device.run(each, function, outputs, matrices, items=len(a))
    device.expect(matrices, a, "the argument")
    return [device.get(out) for out in outputs]


def normal(shape, dtype, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def awkward(shape, dtype):
    (height, width), info = shape, np.finfo(dtype)
    a, eye, side = normal(shape, dtype), np.eye(*shape), normal((height, 1), dtype, 1)
    mirror = (np.eye(height) - 2 * side @ adjoint(side) / np.vdot(side, side)) @ eye
    grades = np.logspace(0, -30, height)[:, None]
    return np.array(
        [
            *(a, 0 * a, np.ones(shape), side @ a[:1], a[:, :2] @ a[:2][:width], a * np.arange(width)),
            *(eye, 0 - eye[::-1], mirror, mirror * np.maximum(np.arange(width), 1), eye + a * info.eps),
            *(a * info.tiny * 2**30, a * (info.max / 32), a * grades, a * grades[::-1], eye * grades),
            a * np.logspace(-15, 15, width),
        ],
        dtype,
    )


def adjoint(a):
    return a.conj().mT


def wide(a):
    return a.astype(np.complex128)


def assert_near(actual, expected, a):
    """Within a few ulps of the norm of each matrix of `a`."""
    errors = abs(actual - expected).reshape(len(a), -1).max(1)
    norms = np.hypot.reduce(abs(wide(a)).reshape(len(a), -1), axis=1)
    assert (errors <= ULPS * np.finfo(a.dtype).eps * norms).all()


def assert_orthonormal(columns):
    error = adjoint(wide(columns)) @ columns - np.eye(columns.shape[2])
    assert abs(error).max() <= ULPS * np.finfo(columns.dtype).eps


def full_svd(a):
    result = np.linalg.svd(a)
    return result.U, result.S, result.Vh


def thin_svd(a):
    return np.linalg.svd(a, full_matrices=False)


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        pytest.param(full_svd, (3, 3), np.float32, marks=pytest.mark.quick),
        *((full_svd, *case) for case in SHAPES[1:]),
        (thin_svd, (2, 4), np.complex64),
        (thin_svd, (12, 2), np.float32),
    ],
)
def test_svd(device, function, shape, dtype):
    a = awkward(shape, dtype)
    u, s, vh = apply(device, function, a)
    assert (s[:, :-1] >= s[:, 1:]).all() and not np.signbit(s).any()
    assert_near(s, np.linalg.svdvals(a), a)
    assert_near(wide(u[..., : min(shape)]) * s[:, None] @ vh[:, : min(shape)], a, a)
    assert_orthonormal(u)
    assert_orthonormal(adjoint(vh))


def test_a_singular_value_may_be_too_small_to_square(device):
    a = np.array([np.diag([1e-25, -1, 1e-30])], np.float32)
    assert np.allclose(apply(device, full_svd, a)[1], [1, 1e-25, 1e-30], 1e-6, 0)


def eigh(a):
    result = np.linalg.eigh(a)
    return result.eigenvalues, result.eigenvectors


@pytest.mark.parametrize(("size", "dtype"), SQUARE)
def test_eigh(device, size, dtype):
    a = awkward((size, size), dtype)
    a = a / 2 + adjoint(a) / 2
    w, v = apply(device, eigh, np.where(np.tri(size, dtype=bool), a, np.nan))
    assert (w[:, :-1] <= w[:, 1:]).all()
    assert_near(w, np.linalg.eigvalsh(a), a)
    assert_near(wide(v) * w[:, None] @ adjoint(v), a, a)
    assert_orthonormal(v)


def qr(a):
    result = np.linalg.qr(a)
    return result.Q, result.R


@pytest.mark.parametrize(("shape", "dtype"), SHAPES)
def test_qr(device, shape, dtype):
    a = awkward(shape, dtype)
    q, r = apply(device, qr, a)
    assert (r == np.triu(r)).all()
    assert_near(wide(q) @ r, a, a)
    assert_orthonormal(q)
    # In the others, a sign turns on rounding.
    sure = [0, 1, 6, 7, 11, 12]
    assert abs(q[sure] - np.linalg.qr(a[sure]).Q).max() < 1e-4


def cholesky(a):
    return np.linalg.cholesky(np.conjugate(a.T)), np.linalg.cholesky(a, upper=True)


@pytest.mark.parametrize(("size", "dtype"), SQUARE)
def test_cholesky(device, size, dtype):
    a, info, grades = normal((size, size), dtype), np.finfo(dtype), np.logspace(8, -8, size)
    a = a @ adjoint(a) + np.eye(size)
    a = np.array([a, a * info.tiny * 2**30, a * (info.max / 64), a * np.outer(grades, grades)], dtype)
    lower, upper = apply(device, cholesky, np.triu(a))
    assert (lower == np.tril(lower)).all() and (upper == adjoint(lower)).all()
    assert (lower.diagonal(0, 1, 2).real > 0).all()
    assert_near(wide(lower) @ upper, a, a)


def with_options(a):
    return (
        np.linalg.svdvals(a),
        np.linalg.svd(a.T, compute_uv=False),
        np.linalg.svd(a[:2], hermitian=True).S,
        np.linalg.eigvalsh(a[:2]),
        np.linalg.eigvalsh(a[:2], "U"),
        np.linalg.eigh(a[1:], UPLO="U")[0],
        np.linalg.qr(a, "r"),
        *np.linalg.qr(a, mode="complete"),
        *np.linalg.qr(a, mode="raw"),
    )


@pytest.mark.parametrize("dtype", [np.complex64, pytest.param(np.int16, marks=pytest.mark.needs("float64"))])
def test_options_and_integers(device, dtype):
    a = (10 * normal((3, 3, 2), np.result_type(dtype, np.float32))).astype(dtype)
    for i, results in enumerate(zip(*apply(device, with_options, a))):
        for actual, expected in zip(results, with_options(a[i])):
            assert abs(actual - expected).max() <= ULPS * np.finfo(actual.dtype).eps * abs(expected).max()


@pytest.mark.parametrize(
    ("function", "corner", "message"),
    [
        (cholesky, -1, "not positive definite"),
        (cholesky, 0, "not positive definite"),
        (full_svd, np.nan, "SVD did not converge"),
        (full_svd, np.inf, "SVD did not converge"),
        (eigh, np.nan, "Eigenvalues did not converge"),
        (eigh, -np.inf, "Eigenvalues did not converge"),
    ],
)
def test_what_has_no_decomposition_raises(device, function, corner, message):
    a = np.array([np.eye(2), np.diag([1, corner])], np.float32)
    with device.raises(np.linalg.LinAlgError, message):
        apply(device, function, a)


@pytest.mark.parametrize("function", [qr, cholesky])
def test_nan_spreads_as_in_numpy(device, function):
    a = np.array([[[np.nan, 1], [1, 2]]], np.float32)
    for result in apply(device, function, a, like=np.eye(2, dtype=np.float32)):
        assert np.isnan(result.diagonal(0, 1, 2)).all()


@pytest.mark.parametrize(
    ("function", "shape", "message"),
    [
        (eigh, (2, 3), "needs one square matrix"),
        (qr, (2, 2, 2), "needs one matrix"),
        (cholesky, (9, 9), "64 elements"),
        (full_svd, (9, 2), "full_matrices=False"),
        (lambda a: np.linalg.qr(a, "complete"), (9, 2), "mode='reduced'"),
        (lambda a: np.linalg.qr(a, "economic"), (2, 2), "not 'economic'"),
        (lambda a: np.linalg.eigh(a, "X"), (2, 2), "UPLO"),
        (lambda a: np.linalg.svd(a.astype(np.float16)), (2, 2), "float16"),
    ],
)
def test_refusals(device, function, shape, message):
    with pytest.raises(ki.CompileError, match=message):
        device.run(each, function, (), device.zeros((1, *shape), np.float32))
