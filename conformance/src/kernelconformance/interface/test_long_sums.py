"""Reductions of arrays of any length, inside a kernel, are as accurate as NumPy's."""

import numpy as np
import pytest

import kernelinterface as ki

from .._values import sample

LENGTH = 6000
"""No more, since some drivers end an item's loops after 65,535 trips in all."""


def statistics(a, b):
    return a.sum(), a.mean(), a.var(), a.std(ddof=1), np.vdot(a, b), np.linalg.norm(a)


def products(a, b):
    return a @ b, np.dot(a, a), np.add.reduce(a)


def evaluate(out, function, a, b):
    for k, value in enumerate(function(a, b)):
        out[k] = value


def computed(device, function, a, b, view=..., **options):
    out = device.output(len(function(a[:2], b[:2])), np.result_type(a, np.float16))
    device.run(evaluate, out, function, device.put(a)[view], device.put(b)[view], **options)
    return device.get(out)


def assert_accurate(device, function, a, b, view=..., **options):
    exact = function(*(each[view].astype(np.clongdouble) for each in (a, b)))
    error = abs(computed(device, function, a, b, view, **options) / np.array(exact) - 1)
    assert error.max() < 4 * np.finfo(a.dtype).eps, error


@pytest.mark.parametrize(
    "dtype", [pytest.param(np.float32, marks=pytest.mark.quick), np.float64, np.complex64]
)
@pytest.mark.parametrize("function", [statistics, products])
def test_rounding_errors_do_not_add_up(device, function, dtype):
    a = np.resize([0.1, 0.7, 0.3 + 0.2j if dtype is np.complex64 else 0.3], LENGTH).astype(dtype)
    assert_accurate(device, function, a, a[::-1])


@pytest.mark.parametrize("fastmath", [False, True])
def test_a_large_first_term_does_not_swamp_the_others(device, fastmath):
    a = np.ones(LENGTH, np.float32)
    a[0] = 2**15
    assert_accurate(device, products, a, a, fastmath=fastmath)
    assert_accurate(device, products, a * a * 4, np.ones_like(a), fastmath=fastmath)


def test_views_of_several_axes(device):
    a = np.resize(np.float32([0.1, 0.7, 0.3]), (10, LENGTH // 100, 10))
    assert_accurate(device, statistics, a, a + 1, np.s_[::-1, :, ::2])


def test_float16_is_added_up_in_float32(device):
    a = np.resize(np.float16([0.1, 0.7, 0.3]), LENGTH)
    assert_accurate(device, statistics, a, a)
    assert_accurate(device, products, a, a)


@pytest.mark.needs("float64")
def test_integers(device):
    a, b = sample((10, 20), np.int64), sample((10, 20), np.int64, 1)
    np.testing.assert_allclose(computed(device, statistics, a, b), statistics(a, b), rtol=1e-14)


@pytest.mark.parametrize("values", [[np.inf], [np.inf, -np.inf], [np.nan], [3e38, 3e38]], ids=str)
def test_infinities_and_nans_come_through(device, values):
    a, b = np.ones((2, 600), np.float32)
    a[[5, 300][: len(values)]] = values
    with np.errstate(all="ignore"):
        np.testing.assert_equal(computed(device, products, a, b), products(a, b))


def signs_of_sums(out, zeros, ones):
    i = ki.get_global_id().x
    out[0, i], out[1, i], out[2, i] = zeros[i].sum(), zeros[i].mean(), zeros[i] @ ones[i]


@pytest.mark.parametrize("length", [3, 100])
def test_no_sum_is_a_negative_zero(device, length):
    out, ones = device.output((3, 2), np.float32), np.ones((2, length), np.float32)
    device.run(signs_of_sums, out, device.put(ones * -0.0), device.put(ones), items=2)
    device.expect(out, np.zeros((3, 2)))
