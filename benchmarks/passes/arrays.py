"""The passes for whole-array operations."""

import numpy as np

import kernelabstractions as ka

from ..workloads.workload import Case, close, uniform
from . import gain

SHAPE = 8192, 600


@ka.kernel
def canberra(out, x, y):
    i = ka.index()
    out[i] = (abs(x[i] - y[i]) / (abs(x[i]) + abs(y[i]) + 1)).sum()


@gain("array-fusion", canberra, "cpu")
@gain("array-vectors", canberra, "cpu")
@gain("array-teams", canberra, "cuda")
def _canberra():
    x, y = uniform((2, *SHAPE))
    expected = (abs(x - y) / (abs(x) + abs(y) + 1)).sum(axis=1)
    return Case((np.zeros_like(expected), x, y), expected.shape, lambda out: close(out, expected))


@ka.kernel
def regression(out, x, y):
    i = ka.index()
    a, b, n = x[i], y[i], x.shape[1]
    sum_a, sum_b, products, squares = a.sum(), b.sum(), a @ b, a @ a
    out[i] = (n * products + sum_a * sum_b) / (n * squares + sum_a * sum_a)


@gain("sibling-fusion", regression, "cpu")
def _regression():
    x, y = uniform((2, 64, 50_000))
    n, sum_x = x.shape[1], x.sum(axis=1)
    expected = (n * (x * y).sum(axis=1) + sum_x * y.sum(axis=1)) / (n * (x * x).sum(axis=1) + sum_x * sum_x)
    return Case((np.zeros_like(expected), x, y), expected.shape, lambda out: close(out, expected))
