"""Device arrays take operators, ufuncs, assignment and reductions as NumPy's arrays do."""

import numpy as np
import pytest

import kernelabstractions as ka

from .._compare import assert_same
from .._device import require

_rng = np.random.default_rng(6)
HOST = {
    "a": _rng.normal(size=(5, 7)).astype(np.float32),
    "b": _rng.normal(size=7).astype(np.float32),
    "i": _rng.integers(-100, 100, (5, 7), np.int8),
    "u": _rng.integers(1, 256, (5, 1), np.uint8),
}
HOST["a"][1, 2] = np.nan

EXACT = """
    a + 2 * b; -abs(a.T[::-1]); i * u; i // 7 % 3; u < 300; (a == a).all(); (i > 0).any(axis=1); b ** 2
    a / i; np.maximum(a, b); np.divmod(i, u)[1]; np.add(i, 1, dtype=np.int32); b.astype(np.int16)
    i.sum(); i.sum(axis=0); u.sum(); (i > 0).sum(axis=-1, keepdims=True); a.min(axis=0); i.max(initial=120)
    np.argmax(a); i.argmin(axis=1); np.cumsum(i); np.where(i > 0, a, 0); np.sort(b); np.count_nonzero(i)
    np.concatenate([i, u], axis=1); np.zeros_like(i); np.array_equal(i, i.copy()); a[:0].sum(axis=0)
    u.clip(-1, 300); i.clip(max=5); np.array_equal(a, a, equal_nan=True); np.concatenate([i, u], axis=None)
    b.astype(None); (i > 0).conj(); np.gcd.reduce(i[:1]); i.T.flatten(); np.size(a, 1)
    (-abs(b * 0)).sum(); 300 in u; 5 in i - i + 5; np.isclose(b, 1); np.searchsorted(np.sort(b), 0.1)
    np.stack([b, b[::-1]], 1); np.roll(i, (1, -2), (0, 1)); np.flip(a[None]).squeeze(); np.tile(u, (2, 3))
    np.repeat(b, i[0] & 3); np.pad(i, (6, 2), "reflect"); np.triu(a, 1); np.diag(b, 1); np.diff(i, axis=0)
    np.isin(i, u); np.argwhere(i > 0); np.subtract.outer(b, b); np.arange(1, 9, 2, like=i); (b * 9).round()
"""
ROUNDED = """
    np.sin(a); b.mean(); np.exp(b[None] * 1j); np.allclose(b, b + 1e-9); a.std(axis=0); np.linalg.norm(b)
    np.median(a, axis=1); np.tanh(b * 1j + np.inf).real
"""


@pytest.fixture
def arrays(device):
    require(device.capabilities, "device_arrays")
    return {name: device.put(array) for name, array in HOST.items()}


def expressions(text, ulps):
    return [(part.strip(), ulps) for part in text.replace("\n", ";").split(";") if part.strip()]


@pytest.mark.parametrize(("expression", "ulps"), expressions(EXACT, 0) + expressions(ROUNDED, 16))
def test_expression(device, arrays, expression, ulps):
    with np.errstate(all="ignore"):
        expected = eval(expression, {"np": np}, HOST)
    require(device.capabilities, np.asarray(expected).dtype.name)
    if expression == "a / i" and not device.capabilities.exact_float32:
        ulps = 3  # OpenCL's bound for a division.
    actual = eval(expression, {"np": np}, arrays)
    assert isinstance(actual, ka.DeviceArray) == isinstance(expected, np.ndarray)
    assert np.asarray(ka.to_numpy(actual)).dtype == np.asarray(expected).dtype
    assert_same(ka.to_numpy(actual), expected, expression, ulps)


@pytest.mark.parametrize(
    "statement",
    [
        *("b[1:-1] = b[2:]", "b[1:] = b[:-1]", "a[...] = a[::-1]", "a[:, ::2] = u", "a[1] = 3"),
        *("b[:3] = [1, 2, 3]", "a += b", "b[1:] *= b[:-1]", "np.negative(i, out=a)", "b.real = 2"),
        *("np.clip(a[0], -1, b, out=b)", "np.clip(b, None, None, out=a[0])"),
    ],
)
def test_statement(device, arrays, statement):
    expected = {name: array.copy() for name, array in HOST.items()}
    for names in (expected, arrays):
        exec(statement, {"np": np}, names)
    for name, array in arrays.items():
        device.expect(array, expected[name], name)


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("a + np.ones(7)", TypeError),
        ("np.ones(7) + a", TypeError),
        ("a == None", TypeError),
        ("a @ a", ValueError),
        ("np.fft.fft(b)", TypeError),
        ("np.subtract.reduce(b)", TypeError),
        ("np.add(a, a, where=False)", TypeError),
        ("np.ravel(a, 'F')", TypeError),
        ("i += 0.5", TypeError),
        ("i[2, 3] = 4", TypeError),
        ("a[b > 0]", IndexError),
        ("a[[0, 5]]", IndexError),
        ("a[b]", IndexError),
        ("a[a > 0] = b[:2]", ValueError),
        ("u + 300", OverflowError),
        ("a + a.T", ValueError),
        ("b += a", ValueError),
        ("a[0] = a", ValueError),
        ("b[:0].max()", ValueError),
        ("bool(a == a)", ValueError),
    ],
)
def test_what_is_not_supported_raises(arrays, statement, error):
    with pytest.raises(error):
        exec(statement, {"np": np}, arrays)


def test_repr_shows_the_values_and_only_the_corners_of_many(device):
    require(device.capabilities, "device_arrays")
    host = np.arange(3000, dtype=np.int32).reshape(30, 100)
    text = repr(device.put(host))
    assert "int32" in text and "(30, 100)" in text and device.backend.name in text
    assert np.array2string(host, separator=",").replace(" ", "") in text.replace(" ", "")
