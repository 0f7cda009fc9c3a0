"""`ka.rng`: a stream that depends on the seed and the item's linear index alone."""

import math

import numpy as np
import pytest

import kernelabstractions as ka

from .._compare import assert_same

ITEMS, FEW, DRAWS = 240, 20, 8


@ka.kernel
def draw(uniform, normal, integers, seed):
    n = ka.index(ka.Global, ka.Linear)
    rng = ka.rng(seed)
    for k in range(DRAWS):
        uniform[n, k] = rng.random(uniform.dtype)
        normal[n, k] = rng.normal(normal.dtype)
        integers[n, k] = rng.integers(-3, 7)


def drawn(device, seed, dtype=np.float32, ndrange=FEW, workgroupsize=None):
    items = ndrange if isinstance(ndrange, int) else math.prod(map(len, ndrange))
    outs = tuple(device.output((items, DRAWS), t) for t in (dtype, dtype, np.int64))
    draw(device.backend, workgroupsize)(*outs, seed, ndrange=ndrange)
    return device.get(outs)


def uncorrelated(a, b):
    return abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.12


@pytest.mark.parametrize("dtype", [pytest.param(np.float32, marks=pytest.mark.quick), np.float64])
def test_distributions(device, dtype):
    """The limits are five standard errors."""
    uniform, normal, integers = drawn(device, 1, dtype, ITEMS)
    assert 0 <= uniform.min() and uniform.max() < 1
    assert abs(uniform.mean() - 0.5) < 0.033 and abs(uniform.var() - 1 / 12) < 0.009
    assert abs(normal.mean()) < 0.115 and abs(normal.var() - 1) < 0.16
    assert abs((abs(normal) < 1).mean() - 0.6827) < 0.054
    assert set(integers.flat) == set(range(-3, 7))
    assert abs(np.bincount(integers.ravel() + 3) - 192).max() < 66
    assert len(np.unique(uniform)) > uniform.size - 4
    assert uncorrelated(uniform[1:], uniform[:-1]) and uncorrelated(uniform[:, 1:], uniform[:, :-1])
    assert uncorrelated(uniform, normal) and uncorrelated(uniform, integers)
    assert dtype is np.float32 or (uniform != uniform.astype(np.float32)).mean() > 0.99


def test_every_bit_of_the_seed_counts(device):
    first = drawn(device, 1)[0]
    assert_same(drawn(device, 1)[0], first)
    for seed in (0, 2, 2**32 + 1):
        other = drawn(device, seed)[0]
        assert not len(np.intersect1d(other, first))


@pytest.mark.parametrize(("ndrange", "workgroupsize"), [(FEW, 7), ((range(5, 9), range(5)), (3, 2))], ids=str)
def test_the_shape_of_the_launch_does_not_count(device, ndrange, workgroupsize):
    for actual, expected in zip(drawn(device, 1, np.float32, ndrange, workgroupsize), drawn(device, 1)):
        assert_same(actual, expected)


@pytest.mark.quick
def test_every_backend_draws_what_the_generator_does_on_the_host(device, monkeypatch):
    uniform, normal, _ = drawn(device, 2**40 + 7)
    for item in (0, 1, FEW - 1):
        monkeypatch.setitem(ka.rng.__globals__, "index", lambda *_, item=item: item)
        with np.errstate(over="ignore"):
            rng = ka.rng(2**40 + 7)
            draws = [
                (rng.random(np.float32), rng.normal(np.float32), rng.integers(0, 10)) for _ in range(DRAWS)
            ]
        assert_same(uniform[item], [draw[0] for draw in draws], "the uniform numbers")
        np.testing.assert_allclose(normal[item], [draw[1] for draw in draws], atol=1e-5)


def skip(rng, count):
    for _ in range(count):
        rng.random(np.float32)


@ka.kernel
def draw_unevenly(out, plain, wide):
    i = ka.index()
    rng, again = ka.rng(5), ka.rng(5)
    skip(rng, i % 4)
    out[i] = rng.random(np.float32)
    for k in range(4):
        plain[i, k] = again.random(np.float32)
    wide[i, 0], wide[i, 1] = rng.integers(-(2**62), 2**62), rng.integers(i, i + 1)


def test_a_helper_advances_its_callers_generator(device):
    out, plain, wide = (
        device.output(40, np.float32),
        device.output((40, 4), np.float32),
        device.output((40, 2)),
    )
    draw_unevenly(device.backend)(out, plain, wide, ndrange=40)
    i = np.arange(40)
    device.expect(out, device.get(plain)[i, i % 4])
    spread, only = device.get(wide).T
    assert -(2**62) <= spread.min() < -(2**60) and 2**60 < spread.max() < 2**62 and (spread % 2).any()
    assert_same(only, i)


@ka.kernel
def draw_between(out, low, high):
    out[ka.index()] = ka.rng(1).integers(low, high)


def test_the_bounds_of_integers_span_an_int64_at_most(device):
    out = device.output(40)
    draw_between(device.backend)(out, -(2**63), 2**63, ndrange=40)
    assert device.get(out).min() < -(2**62) and device.get(out).max() > 2**62
    with device.raises(ValueError, "int64"):
        draw_between(device.backend)(out, 0, 2**64 - 1, ndrange=40)
