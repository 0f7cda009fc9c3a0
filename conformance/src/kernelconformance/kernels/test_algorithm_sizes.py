"""The algorithms choose a method by the sizes. These cases reach each, and the seams between them."""

import operator

import numpy as np
import pytest

import kernelabstractions as ka

from .._compare import assert_same
from .._device import require
from .test_algorithms import Affine, affine_maps, awkward, compose, composed


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def expect_bits(device, array, expected):
    """NaNs differ too, so that their order shows."""
    bits = f"u{expected.itemsize}"
    assert np.array_equal(device.get(array).view(bits), expected.view(bits))


def test_sort_rows_of_each_length(device, rng):
    shapes = [(5, 9), (7, 50), (1, 1100)]
    if device.capabilities.compiled:
        shapes += [(3000, 33), (300, 1000), (3, 8193), (2, 70_000), (1, 600_000)]
    for shape in shapes:
        host = awkward(rng, np.float32 if device.capabilities.compiled else np.int8, shape)
        x, order = device.put(host), np.argsort(host, kind="stable")
        device.expect(ka.argsort(x), order)
        expect_bits(device, ka.sort(x), np.take_along_axis(host, order, 1))


def test_sort_keys_of_one_to_three_bytes_in_passes(device, rng):
    length = 2_200_000 if device.capabilities.compiled else 1100
    host = rng.integers(0, 2**24, length, np.int32)
    x = device.put(host)
    device.expect(ka.argsort(x, key=np.uint8), np.argsort(np.uint8(host), kind="stable"))
    host = host[:20_000]
    order = np.argsort(host, kind="stable")
    device.expect(ka.argsort(x[:20_000], key=lambda v: (np.uint16(v >> 8), np.uint8(v))), order)


def test_sort_skewed_and_sorted_numbers(device, rng):
    require(device.capabilities, "compiled")
    length = 300_000
    for host in (np.zeros(length), np.arange(length, 0, -1), np.minimum(rng.zipf(1.3, length), 2**30)):
        device.expect(ka.sort(device.put(host, np.int32)), np.sort(host))


def test_reduce_rows_of_each_length(device, rng):
    shapes = [(9, 17), (5, 33), (3, 100), (2, 300), (1, 2100)]
    if device.capabilities.compiled:
        shapes += [(50_001, 63), (5000, 600), (1000, 4100), (2, 1_000_001)]
    for shape in shapes:
        host = rng.integers(-99, 99, shape, np.int32)
        device.expect(ka.reduce(operator.add, device.put(host), 1), host.sum(1))
        maps = affine_maps(rng, (3, min(shape[1], 5000)))
        totals = device.get(ka.reduce(compose, ka.asarray(device.backend, maps), 1).shift)
        assert totals.tolist() == [composed(Affine(*row))[-1].shift for row in zip(maps.scale, maps.shift)]


def test_scan_many_short_rows(device, rng):
    for shape in ((70, 64), (3, 255)):
        host = rng.integers(-99, 99, shape, np.int32)
        device.expect(ka.scan(operator.add, device.put(host)), host.cumsum(1))


def test_search_for_many_values(device, rng):
    require(device.capabilities, "compiled")
    sought = awkward(rng, np.float32, (1 << 14) * min(device.capabilities.compute_units, 256) + 5)
    for length, side in ((64, "left"), (1000, "right"), (70_001, "left")):
        table = np.sort(np.append(awkward(rng, np.float32, 50), rng.normal(0, 100, length - 50).astype("f4")))
        device.expect(
            ka.searchsorted(device.put(table), device.put(sought), side), table.searchsorted(sought, side)
        )


def test_results_whose_length_depends_on_the_data(device, rng):
    for length in (4096, 4097, 1_100_000) if device.capabilities.compiled else (4097,):
        host = rng.integers(0, 1000, length, np.int32)
        x = device.put(host)
        for share in (0, 3, 1000):
            device.expect(ka.compress(device.put(host < share), x), host[host < share])
        if device.capabilities.compiled:
            for actual, expected in zip(ka.unique(x, True, True, True), np.unique(host, True, True, True)):
                device.expect(actual, expected)


def test_frequent_calls_see_new_data(device, rng):
    """By the last of these, a backend that can replay calls does."""
    require(device.capabilities, "compiled", "atomic int32")
    for top in rng.integers(1, 500, 40):
        host = rng.integers(0, top, 60, np.int32)
        offsets = np.sort(rng.integers(0, 61, 5))
        x, k = device.put(host), 3 + int(top % 8 == 0)
        for actual, expected in (
            (ka.sort(x), np.sort(host)),
            (ka.topk(x, k).values, np.sort(host)[::-1][:k]),
            (ka.bincount(x), np.bincount(host)),
            (ka.compress(device.put(host > 50), x), host[host > 50]),
            *zip(ka.unique(x, return_counts=True), np.unique(host, return_counts=True)),
            (ka.segmented_reduce(np.add, x, device.put(offsets)), np.diff(np.r_[0, host.cumsum()][offsets])),
        ):
            assert np.array_equal(ka.to_numpy(actual), expected)
        assert ka.searchsorted(ka.sort(x), int(top) // 2) == np.sort(host).searchsorted(top // 2)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.float32])
def test_totals_of_a_few_blocks_cold_and_warm(device, rng, dtype):
    host = rng.integers(-3, 9, 4500).astype(dtype)
    x = device.put(host)
    for _ in range(3 + 20 * device.capabilities.compiled):
        assert_same(ka.reduce(operator.add, x), host.sum(dtype=dtype))
        assert_same(x.sum(), host.sum())
        assert_same(ka.reduce(min, x), host.min())
    if dtype is np.float32:
        x.fill(-0.0)
        assert np.signbit(ka.reduce(operator.add, x)) and not np.signbit(ka.reduce(np.add, x))
        x[:1].fill(np.inf)
        x[-1:].fill(-np.inf)
        with np.errstate(all="raise"):
            assert np.isnan(ka.reduce(np.add, x))
