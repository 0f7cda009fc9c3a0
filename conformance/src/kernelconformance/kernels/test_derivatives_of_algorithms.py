"""Derivatives through the algorithms, with their own functions too."""

import operator

import numpy as np
import pytest

import kernelabstractions as ka

from .._derivatives import check, distinct
from .._programs import long
from .test_derivatives_of_launches import compose, recurrence
from .test_derivatives_of_programs import lengths

pytestmark = pytest.mark.needs("atomic float32")


def near_one(n):
    """Factors whose product neither overflows nor vanishes."""
    return 1 + (distinct(n, 2) - 1) / np.sqrt(n)


@lengths(12, 20_011)
def test_map_and_reduce(device, n):
    def folds(x, factors, scale):
        return (
            ka.map(lambda a, b: np.sin(a * scale) * b, x, factors),
            ka.reduce(operator.add, x, init=scale),
            ka.reduce(max, x),
            ka.reduce(np.multiply, factors),
            ka.mapreduce(lambda a, b: a * b, min, x, factors),
            ka.reduce(compose, (factors, x))[1],
        )

    def like(x, factors, scale):
        plain = x.sum() + scale, x.max(), factors.prod(), (x * factors).min()
        return np.sin(x * scale) * factors, *plain, recurrence(factors, x)[-1]

    check(device, folds, distinct(n), near_one(n), 0.7, like=like)


@lengths(12, 20_011)
def test_scan(device, n):
    def scans(x, factors):
        plain = ka.scan(operator.add, x), ka.scan(max, x), ka.scan(operator.mul, factors)
        return *plain, ka.scan(compose, (factors, x))[1]

    def like(x, factors):
        return x.cumsum(), np.maximum.accumulate(x), factors.cumprod(), recurrence(factors, x)

    check(device, scans, distinct(n), near_one(n), like=like)


@lengths(12, 3001, 20_011)
def test_sorting_and_selecting(device, n):
    def select(x, y):
        ordered = ka.sort(x), ka.sort(x, key=operator.neg), y[ka.argsort(x)]
        return *ordered, ka.topk(x, 3).values, ka.compress(x > 1, x * y)

    def like(x, y):
        return np.sort(x), -np.sort(-x), y[np.argsort(x)], -np.sort(-x)[:3], (x * y)[x > 1]

    check(device, select, distinct(n), distinct(n, 1), like=like)


@lengths(12, 20_011)
def test_segments(device, n):
    def segments(x, floor, offsets):
        return ka.segmented_reduce(np.add, x * x, offsets), ka.segmented_reduce(max, x, offsets, init=floor)

    def like(x, floor, offsets):
        parts = np.split(x, offsets)[1:-1]
        return np.array([p @ p for p in parts]), np.array([p.max(initial=floor) for p in parts])

    check(device, segments, distinct(n), 0.25, np.array([1, 3, 3, 4, n - 2]), like=like)


def test_along_an_axis_and_with_a_factor_of_zero(device):
    def along(m):
        products = ka.reduce(operator.mul, m, axis=0), ka.scan(operator.mul, m, axis=1)
        return *products, ka.sort(m, axis=0), ka.topk(m, 2, largest=False).values

    def like(m):
        return m.prod(axis=0), m.cumprod(axis=1), np.sort(m, axis=0), np.sort(m)[:, :2]

    m = distinct((4, 5))
    m[1, 2] = 0
    check(device, along, m, like=like)


def test_ties_keep_their_order(device):
    def ranked(x, weights):
        return ka.sort(x) @ weights + 100 * ka.reduce(max, x) + 1000 * ka.topk(x, 2).values.sum()

    n = long(device)
    x, weights, expected = np.arange(n) % 3, np.arange(n) % 7, np.zeros(n)
    expected[np.argsort(x, kind="stable")] = weights
    expected[[2, 5]] += 1100, 1000
    device.expect(ka.grad(ranked)(device.put(x, np.float32), device.put(weights, np.float32)), expected)
