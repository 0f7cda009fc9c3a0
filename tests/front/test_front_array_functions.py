"""NumPy's functions of whole arrays, against NumPy, on the backend that checks every access."""

import numpy as np
import pytest

import kernelabstractions as ka
from kernelconformance._device import Device
from kernelconformance._rows import check_rows

# The results of x, y (with NaN), k (small ints) and m (three columns), all of the length n.
OF_ANY_LENGTH = [
    "np.sort(y), y.argsort(kind='stable'), np.sort(m, 0), np.sort(m > 0, None)",
    "np.sort(times(k)), times(k).cumsum(), np.diff(times(k)), np.unique(times(k))",
    "*np.nonzero(m > 0), *np.where(k), np.argwhere(m > 0), np.count_nonzero(m, 0)",
    "np.arange(n), np.arange(n, 0, -2, np.int32), np.arange(0.5, n, 0.7), np.hanning(n)",
    "np.linspace(x.sum(), 3, n), *np.linspace(0, 1, n, False, True), np.linspace(-5, 3, n, dtype=int)",
    "np.eye(n, 3, -1), np.tril(m), np.triu(m, 1), np.diag(x[:3], -1), np.diag(m, 1), m.trace()",
    "np.concatenate((m, m), 1), np.stack((x, k), -1), np.hstack((x, 1)), np.column_stack((x, m))",
    "np.roll(x, k.sum()), np.roll(m, 4), np.roll(m, (1, -1), (0, 1)), np.append(m, 3)",
    "np.fliplr(m), np.expand_dims(x, (0, 2)), m[:, :1].squeeze(1), np.moveaxis(m[None], 0, -1)",
    "np.broadcast_to(x, (2, n)), np.ascontiguousarray(m.T), m.ravel('F'), m.copy(order='F').T.ravel()",
    "m.take(k, 0, mode='wrap'), np.take_along_axis(m, k[:, None] % 3, 1), np.delete(m, 1, 1)",
    "np.repeat(x, 2), m.repeat(k % 2, 0), np.tile(x, (2, 2)), np.kron(x, [1, 2]), *np.meshgrid(x, [1, 2])",
    "np.diff(m, 2, 0), np.diff(x > 0), np.diff(k, prepend=0), m.cumprod(1), np.maximum.accumulate(y)",
    "x.max(initial=0), m.min(0, where=m > 0, initial=9), x.mean(where=k > 1), k.var(dtype='f4')",
    "np.array_equal(x, y), np.array_equal(y, y, True), np.array_equal(x, m), np.array_equal(x, x[1:])",
    "np.median(y), np.median(m, 0, keepdims=True), np.nanmedian(y)",
    "np.nansum(y), np.nancumsum(y), np.nanmean(y), np.nanstd(y, ddof=1), np.nanmean(k)",
    "np.digitize(x, [1, 0, -1], True), np.isin(k, y), np.isin(1, k), np.polyval([1, 2, 3], m)",
    "*np.unique(k, True, True, True), np.unique(y)",
    "np.intersect1d(k, x), np.setdiff1d(k, [1, 2]), np.bincount(k, minlength=3)",
    "*np.histogram(x), *np.histogram(k, 3, (0, 4)), *np.histogram(x, [-1, 0, 2], weights=x)",
    "np.einsum('ij,ik->jk', m, m), np.einsum('...j,...j', m, m), np.einsum('ii->i', m.T @ m), np.inner(x, k)",
    "np.add.outer(x, [1, 2]), np.cross(m, m[::-1]), *updated(x.copy(), k, m.copy())",
    "np.array([v for v in x if v > 0], int), sum(sorted(range(n), key=lambda j: -k[j])[:2])",
    "np.pad(m, ((1, 2), (0, 1)), constant_values=7)",
    "sum(i * j * v for (i, j), v in np.ndenumerate(m)) + x.sum()",
]
OF_SOME = [
    "np.pad(x, (9, 2), 'reflect'), np.pad(x, 7, 'wrap'), np.pad(m, 1, 'edge'), np.array(x, ndmin=2)",
    "*np.unravel_index(m.argmax(), m.shape), *np.unravel_index(k, (2, 3)), isinstance(x.tolist(), list)",
    "y.argmin(), y.argmax(), m.argmin(0), m.argmax(1, keepdims=True), times(k).argmax()",
    "np.ptp(m, 0), *np.average(m, 0, k + 1, True), np.nanmin(y), np.nanargmax(y)",
    "np.quantile(y, 0.3), np.percentile(m, [10, 100], 0), np.nanpercentile(y, 30)",
    "np.partition(y, n // 2)[n // 2], x[np.argpartition(x, -1)[-1]]",
    "np.interp(m, np.arange(n), x), np.array(sorted(x, key=abs, reverse=True)), np.array(x.tolist())",
    "np.convolve(x, [1, 2, 3, 4], 'same'), np.correlate(x, x[:3]), np.correlate(x[:2], x, 'same')",
    "np.linalg.det(a := np.eye(n)[:9, :9][::-1] + x[:9] / 29), np.linalg.solve(a, m[:9]), np.linalg.inv(a)",
]


def times(k):
    return np.where(k == 3, np.timedelta64("NaT"), k.astype("m8[s]"))


def updated(x, k, m):
    np.add.at(x, k % max(len(x), 1), 1)
    np.maximum.at(m, (np.arange(len(m)) // 2, k % 3), x)
    np.negative.at(x, slice(1, 3))
    np.fill_diagonal(m, [1, 2])
    m.sort(0)
    return x, m


def function_of(text):
    namespace = {"np": np, "times": times, "updated": updated}
    source = f"def f(x, y, k, m):\n    n = len(x)\n    return {text},"
    return ka.kernel_from_source(source, namespace=namespace).__wrapped__


@pytest.mark.parametrize("length", ["small", "from the data"])
@pytest.mark.parametrize("text", OF_ANY_LENGTH + OF_SOME)
def test_results_are_numpys(text, length):
    check_rows(Device(ka.backend("debug")), function_of(text), length)


@pytest.mark.parametrize("text", OF_ANY_LENGTH)
def test_an_array_may_be_empty(text):
    check_rows(Device(ka.backend("debug")), function_of(text), "empty")


def test_a_slice_may_be_cut_short():
    text = "np.sort(y), m.ravel('F'), np.roll(x, 1), np.vstack((x, k)), m.cumsum(0), np.diff(x), y.argmax()"
    check_rows(Device(ka.backend("debug")), function_of(text), "cut short")


@ka.kernel
def sort_prefixes(values, orders, x):
    n = ka.index()
    values[n, :n], orders[n, :n] = np.sort(x[:n]), np.argsort(x[:n])


def test_sorting_is_stable_at_every_length():
    x = np.random.default_rng(0).choice([np.nan, -np.inf, np.inf, -0.0, 0.0, *range(9)], 300)
    values, orders = np.zeros((300, 300)), np.zeros((300, 300), int)
    sort_prefixes(ka.backend("cpu"))(values, orders, x, ndrange=300)
    for n in range(300):
        np.testing.assert_array_equal(values[n, :n], np.sort(x[:n]))
        np.testing.assert_array_equal(orders[n, :n], np.argsort(x[:n], kind="stable"))


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("x[: k[0] * 0].argmin()", ValueError, "empty sequence"),
        ("np.nanargmax(x * np.nan)", ValueError, "All-NaN"),
        ("np.concatenate((m, m.T))", ValueError, "cannot join"),
        ("np.partition(x, n)", ValueError, "out of bounds"),
        ("np.take(x, k + n)", IndexError, "out of bounds"),
        ("np.repeat(x, k - 9)", ValueError, "negative"),
        ("np.bincount(k - 9)", ValueError, "negative"),
        ("np.quantile(x, 2)", ValueError, "range"),
        ("np.histogram(x * np.nan)", ValueError, "finite"),
        ("np.linspace(0, 1, -n)", ValueError, "non-negative"),
        ("np.arange(0, 1, k[0] * 0)", ZeroDivisionError, "zero"),
        ("np.broadcast_to(x, 3)", ValueError, "broadcast"),
        ("np.einsum('i,i', x, x[1:])", ValueError, "broadcast"),
        ("np.linalg.inv(np.ones((9, 9)))", np.linalg.LinAlgError, "Singular"),
        ("np.linalg.det(m)", np.linalg.LinAlgError, "square"),
        ("sorted(x * np.nan)", ValueError, "NaN"),
        ("np.sort(x, 1)", ka.CompileError, "axis 1 is out of bounds"),
        ("np.sort(x * 1j)", ka.CompileError, "cannot be sorted"),
        ("np.einsum('ij', x)", ka.CompileError, "too many subscripts"),
        ("np.diagonal(m).fill(0)", ka.CompileError, "read-only"),
        ("np.quantile(times(k), 0.5)", ka.CompileError, "real numbers"),
        ("x.max(where=x > 0)", ka.CompileError, "initial"),
        ("sorted(x) == sorted(x)", ka.CompileError, "cannot be compared"),
    ],
)
def test_bad_arguments_get_a_clear_error(text, error, message):
    x, k, m = (ka.asarray(ka.backend("debug"), a) for a in (np.ones(70), np.ones(70, int), np.ones((70, 3))))
    with pytest.raises(error, match=message):
        Device(ka.backend("debug")).run(lambda f, *rows: f(*rows), function_of(text), x, x, k, m)
