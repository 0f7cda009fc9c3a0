"""Kernels for the passes that rely on ranges, aliasing and the zeroing of arrays."""

import numpy as np

import kernelabstractions as ka

from ..workloads import Case
from . import gain

_EVERYWHERE = "cpu", "cuda", "intel"


def _random(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@ka.kernel
def autocorrelation(out, x, lags):
    i = ka.index()
    total = np.float32(0)
    for k in range(lags):
        total += x[i + k] * x[i + 2 * lags - k]
    out[i] = total


@gain("bounds-checks", autocorrelation, *_EVERYWHERE)
def _():
    n, lags = 1 << 20, 24
    x = _random(n + 2 * lags)
    expected = sum(x[k : k + n] * x[2 * lags - k :][:n] for k in range(lags))
    return Case((np.zeros(n, np.float32), x, lags), (n,), lambda out: np.allclose(out, expected, 1e-4))


@ka.kernel
def best_friend(out, starts, friends, scores):
    i, best = ka.index(), np.float32(0)
    for k in range(starts[i], starts[i + 1]):
        best = max(best, scores[friends[k]])
    out[i] = best


@gain("scalar-items", best_friend, "intel")
def _():
    n, rng = 1 << 15, np.random.default_rng(0)
    starts = np.append(0, rng.geometric(0.1, n).cumsum()).astype(np.int32)
    friends, scores = rng.integers(0, n, starts[-1], np.int32), _random(n)
    expected = np.maximum.reduceat(scores[friends], starts[:-1])
    return Case((np.zeros_like(scores), starts, friends, scores), (n,), lambda out: (out == expected).all())


@ka.kernel
def power_sums(out, x, weights):
    i = ka.index()
    out[i] = 0
    for k in range(len(weights)):
        out[i] = out[i] * x[i] + weights[k]


@gain("alias-versioning", power_sums, *_EVERYWHERE)
def _():
    n = 1 << 20
    x, weights = _random(n), _random(32)
    expected = np.polyval(weights, x)
    return Case((np.zeros(n, np.float32), x, weights), (n,), lambda out: np.allclose(out, expected, 1e-4))


@ka.kernel
def divisors(out, most):
    i, count = ka.index(), 0
    for k in range(1, most):
        count += i % k == 0
    out[i] = count


@gain("narrow", divisors, *_EVERYWHERE)
def _():
    n, most = 1 << 18, 48
    expected = sum(np.arange(n) % k == 0 for k in range(1, most))
    return Case((np.zeros(n, np.int32), most), (n,), lambda out: np.array_equal(out, expected))


@ka.kernel
def reversed_digits(out, x):
    i, count = ka.index(), 0
    rest, digits = x[i], ka.private(256, np.int32)
    while rest:
        digits[count] = rest % 7
        rest, count = rest // 7, count + 1
    total = np.int32(0)
    for k in range(count):
        total = 7 * total + digits[k]
    out[i] = total


@gain("skip-zeroing", reversed_digits, *_EVERYWHERE)
def _():
    x = np.arange(1 << 17, dtype=np.int32) % 7**4
    table = np.array([int(np.base_repr(number, 7)[::-1], 7) for number in range(7**4)])
    return Case((np.zeros_like(x), x), x.shape, lambda out: np.array_equal(out, table[x]))


@ka.kernel
def nth_digit(out, x):
    i, count = ka.index(), 0
    rest, digits = x[i], ka.private(1024, np.int32)
    while rest:
        digits[count] = rest % 7
        rest, count = rest // 7, count + 1
    out[i] = digits[i % 5]


@gain("lazy-zeroing", nth_digit, *_EVERYWHERE)
def _():
    x = np.arange(1 << 17, dtype=np.int32) % 7**4
    expected = x // 7 ** (np.arange(len(x)) % 5) % 7
    return Case((np.zeros_like(x), x), x.shape, lambda out: np.array_equal(out, expected))
