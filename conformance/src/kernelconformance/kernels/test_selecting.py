"""`topk`, `unique` and `segmented_reduce`, against NumPy."""

import functools
import itertools
import operator

import numpy as np
import pytest

import kernelabstractions as ka

from .._device import require
from .test_algorithms import AFFINE, Affine, Best, affine_maps, awkward, compose, views


@pytest.fixture
def rng():
    return np.random.default_rng(13)


def best_first(host, largest, axis=-1):
    """A stable argsort, from either end."""
    if not largest:
        return np.argsort(host, axis, kind="stable")
    return host.shape[axis] - 1 - np.flip(np.argsort(np.flip(host, axis), axis, kind="stable"), axis)


def expect_top(device, host, x, k, axis=-1, largest=True):
    order = np.take(best_first(host, largest, axis), np.arange(k), axis)
    top = ka.topk(x, k, axis, largest)
    assert top.values.dtype == host.dtype and top.indices.dtype == np.int64
    device.expect(top.indices, order)
    device.expect(top.values, np.take_along_axis(host, order, axis))


@pytest.mark.parametrize("dtype, largest", [(np.float32, True), (np.int8, False)])
def test_topk_breaks_ties_by_position_and_takes_nan_as_largest(device, rng, dtype, largest):
    cases = [(1, 1), (30, 0), (30, 30), (200, 7), (4211, 3), (200_003, 100)]
    for length, k in cases if device.capabilities.compiled else cases[:-1]:
        host = awkward(rng, dtype, length)
        expect_top(device, host, device.put(host), k, largest=largest)


def test_topk_finds_values_in_one_block_and_at_the_end(device):
    for host in (np.arange(4211, dtype=np.int16), np.arange(4211, 0, -1, dtype=np.int16)):
        expect_top(device, host, device.put(host), 5)


def test_topk_along_an_axis_of_a_view(device, rng):
    host, x = views(device, awkward(rng, np.int8, (25, 3, 8)))
    for axis in range(3):
        expect_top(device, host, x, 2, axis)
    device.expect(ka.topk(x, 4, None, largest=False).indices, np.argsort(host, None, kind="stable")[:4])
    assert ka.topk(x[:0], 2).values.shape == (0, 25, 2)
    for k in (-1, 4):
        with pytest.raises(ValueError, match="k must"):
            ka.topk(x, k)


def test_topk_of_many_rows(device, rng):
    require(device.capabilities, "compiled")
    host = awkward(rng, np.float32, (1000, 301))
    expect_top(device, host, device.put(host), 4)


def test_topk_of_structs_by_a_key(device, rng):
    host = Best(rng.integers(-3, 3, 4100, np.int8), rng.integers(0, 900, 4100, np.int16))
    top = ka.topk(ka.asarray(device.backend, host), 6, key=lambda b: (b.value, b.position % 2 == 0))
    order = np.lexsort((host.position % 2, -host.value))[:6]
    device.expect(top.indices, order)
    device.expect(top.values.position, host.position[order])


def expect_unique(device, host, x, **options):
    results = ka.unique(x, True, True, True, **options)
    for actual, expected in zip(results, np.unique(host, True, True, True, **options), strict=True):
        assert actual.dtype == expected.dtype
        device.expect(actual, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_unique_gives_what_numpy_does(device, rng, dtype):
    for shape in ((0,), (), (5, 6), (300,), (50_001,) if device.capabilities.compiled else (1,)):
        host = np.asarray(awkward(rng, dtype, shape), dtype)
        x = device.put(host)
        expect_unique(device, host, x)
        # NumPy's own choice between 0.0 and -0.0 is the first only where it gives positions too.
        values, _, counts = np.unique(host, return_index=True, return_counts=True)
        device.expect(ka.unique(x), values)
        device.expect(ka.unique(x, return_counts=True)[1], counts)
        device.expect(x, host)


def test_unique_joins_nans_unless_told_not_to(device, rng):
    host = awkward(rng, np.float32, 30)
    host[[3, 20]] = np.nan, -np.nan
    expect_unique(device, host, device.put(host), equal_nan=False)
    expect_unique(device, host.view(np.complex64), device.put(host.view(np.complex64)))


def test_numpy_hands_unique_over(device):
    values, counts = np.unique(device.put([3, 1, 3], np.int32), return_counts=True)
    device.expect(values, [1, 3])
    device.expect(counts, [1, 2])


def test_unique_slices_along_an_axis(device, rng):
    host, x = views(device, rng.integers(0, 2, (20, 2, 4), np.int8))
    for axis in (1, -1):
        expect_unique(device, host, x, axis=axis)
    expect_unique(device, host[:0], x[:0], axis=1)
    host = np.float32([[np.nan, 1], [0, 1], [np.nan, 1], [0, 1]])
    expect_unique(device, host, device.put(host), axis=0)


def test_unique_tuples_and_records(device, rng):
    host = np.zeros(30, AFFINE)
    host["scale"], host["shift"] = rng.integers(0, 3, (2, 30))
    x, (values, counts) = device.put(host), np.unique(host, return_counts=True)
    device.expect(ka.unique(x), values)
    (scales, shifts), actual = ka.unique((x["scale"], x["shift"]), return_counts=True)
    for pair in ((scales, values["scale"]), (shifts, values["shift"]), (actual, counts)):
        device.expect(*pair)


def uneven_offsets(rng, longest):
    """They start late. Some segments are empty, and some end where the blocks of any scheme would."""
    lengths = [3, 0, 0, 13, 16, 32, 33, 1, 0, 158, 768, *rng.integers(0, 70, 20), longest, 0, 600]
    return np.cumsum(lengths)


def segments(offsets):
    return [slice(*pair) for pair in itertools.pairwise(offsets)]


def test_segmented_reduce_of_empty_and_uneven_segments(device, rng):
    offsets = uneven_offsets(rng, 300_000 if device.capabilities.compiled else 1500)
    host = rng.integers(-99, 99, offsets[-1] + 50, np.int8)
    totals = ka.segmented_reduce(np.add, device.put(host), device.put(offsets, np.int32))
    assert totals.dtype == np.int64
    device.expect(totals, [host[segment].sum() for segment in segments(offsets)])


def test_segmented_reduce_keeps_the_order_and_starts_from_init(device, rng):
    offsets = uneven_offsets(rng, 20_000 if device.capabilities.compiled else 1000)
    maps, init = affine_maps(rng, offsets[-1]), Affine(np.uint32(3), np.uint32(5))
    totals = ka.segmented_reduce(compose, ka.asarray(device.backend, maps), device.put(offsets), init=init)
    with np.errstate(over="ignore"):
        expected = [
            functools.reduce(compose, map(Affine, maps.scale[s], maps.shift[s]), init)
            for s in segments(offsets)
        ]
    device.expect(totals.scale, [f.scale for f in expected])
    device.expect(totals.shift, [f.shift for f in expected])


def test_segmented_reduce_folds_nothing_across_an_offset(device):
    def same(a, b):
        assert a == b
        return a

    lengths = [40, 9, 600, 30, 100]
    x, offsets = device.put(np.repeat([7, 8, 9, 10, 11], lengths), np.int32), np.cumsum(lengths)
    device.expect(ka.segmented_reduce(same, x, device.put(offsets[:-1])), [8, 9, 10])


def test_segmented_reduce_along_an_axis_into_out(device, rng):
    host, x = views(device, rng.integers(-99, 99, (90, 20, 6), np.int32))
    for axis, offsets in ((1, [0, 2, 85, 90]), (-1, [1, 4, 20])):
        expected = np.maximum.reduceat(host, offsets[:-1], axis)
        out = device.output(expected.shape, np.int32)
        assert ka.segmented_reduce(max, x, device.put(offsets), axis, out=out) is out
        device.expect(out, expected)
    host = np.arange(40, dtype=np.int32)
    x = device.put(host)
    ka.segmented_reduce(operator.add, x, device.put(np.arange(0, 41, 2)), out=x[20:])
    device.expect(x[20:], host[::2] + host[1::2])


def test_segmented_sums_are_accurate(device):
    length = 3_000_000 if device.capabilities.compiled else 5000
    host = np.full(length, 0.1, np.float32)
    total = ka.segmented_reduce(np.add, device.put(host), device.put([1, length]))
    device.expect(total, [host[1:].sum(dtype=np.float64)], ulps=4)


def test_segmented_reduce_of_nothing(device):
    nothing = device.zeros(0, np.float32)
    device.expect(ka.segmented_reduce(np.multiply, nothing, device.put([0, 0, 0])), [1, 1])
    assert ka.segmented_reduce(max, nothing, device.put([0])).shape == (0,)


def test_segmented_reduce_refuses_bad_offsets(device):
    for length in (9, 900):
        x = device.zeros(length, np.int32)
        for offsets in ([0, 5, 4], [-1, 3], [0, length + 1], [2**40, 2**41]):
            with device.raises(ValueError, "offsets must not fall"):
                ka.segmented_reduce(np.add, x, device.put(offsets))
    with device.raises(ValueError, "segment 1 is empty"):
        ka.segmented_reduce(max, x, device.put([0, 3, 3]))
    with pytest.raises(TypeError, match="integers"):
        ka.segmented_reduce(np.add, x, device.put([0, 1], np.float32))
    with pytest.raises(ValueError, match="one entry more"):
        ka.segmented_reduce(np.add, x, device.zeros(0, np.int32))
    with pytest.raises(ValueError, match="shape"):
        ka.segmented_reduce(np.add, x, device.put([0, 1, 2]), out=device.output(3))
    with pytest.raises(TypeError, match="not associative"):
        ka.segmented_reduce(np.subtract, x, device.put([0, 1]))
