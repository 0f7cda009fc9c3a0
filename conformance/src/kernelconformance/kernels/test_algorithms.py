"""`map`, `reduce`, `scan` and their kin, against NumPy on seeded random shapes and views."""

import itertools
import math
import operator
import tracemalloc
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytest

import kernelabstractions as ka

from .._compare import assert_same
from .._device import require

LENGTHS = (1, 2, 9, 33, 34, 255, 256, 257, 1000, 4099)
AFFINE = np.dtype([("scale", "u4"), ("shift", "u4")])


class Best(NamedTuple):
    value: Any
    position: Any


@dataclass
class Affine:
    scale: Any
    shift: Any


def compose(f, g):
    """Associative, and far from commutative."""
    return Affine(f.scale * g.scale, f.shift * g.scale + g.shift)


def composed(maps):
    with np.errstate(over="ignore"):
        return list(itertools.accumulate(map(Affine, maps.scale, maps.shift), compose))


def affine_maps(rng, shape):
    return Affine(rng.integers(0, 2**32, shape, np.uint32) | 1, rng.integers(0, 2**32, shape, np.uint32))


@pytest.fixture
def rng():
    return np.random.default_rng(6)


def views(device, host):
    """A reversed, transposed and stepped view, on the host and on the backend."""
    return [array[::-1, :, 1::2].transpose(2, 0, 1) for array in (host, device.put(host))]


@pytest.mark.quick
def test_map_broadcasts_arrays_and_passes_numbers(device, rng):
    for rows, columns in rng.integers(2, 40, (5, 2)):
        a, b = rng.random((rows, 1), np.float32), rng.random(columns, np.float32)
        result = ka.map(lambda x, y, k: x * k + y, device.put(a), device.put(b), 0.5)
        assert result.dtype == np.float32 and ka.get_backend(result) is device.backend
        device.expect(result, a * 0.5 + b)


def test_map_gives_tuples_structs_and_small_arrays(device):
    a = np.arange(-5, 6, dtype=np.int32)
    best, (flag, vector) = ka.map(lambda x: (Best(x * 2, int(x)), (x > 0, np.array([x, -x]))), device.put(a))
    assert isinstance(best, Best) and [x.dtype for x in (*best, flag)] == [np.int32, np.int64, bool]
    for actual, expected in zip((*best, flag, vector), (a * 2, a, a > 0, np.stack([a, -a], 1))):
        device.expect(actual, expected)
    device.expect(ka.map(lambda b: b.value - b.position, best), a)


def test_map_into_an_array_that_overlaps_its_operand(device):
    host = np.arange(700, dtype=np.int32)
    x = device.put(host)
    out = x[1:]
    assert ka.map(operator.add, x[:-1], 1000, out=out) is out
    host[1:] = host[:-1] + 1000
    ka.map(operator.add, x, 1000, out=x)
    device.expect(x, host + 1000)


@dataclass
class Subtract:
    array: Any

    def __call__(self, value):
        return value - first_of(self.array)


def first_of(array):
    return array[0]


@pytest.mark.parametrize(
    "capture",
    [lambda y: lambda v: v - y[0], lambda y: lambda v, head=y[:1]: v - head[0], Subtract],
    ids=["directly", "view", "object"],
)
def test_map_into_an_array_that_its_function_reads(device, capture):
    host = np.arange(1, 701, dtype=np.int32)
    y, other = device.put(host), device.zeros(len(host), np.int32)
    for out in (other, y):  # What is right for the first is not for the second.
        device.expect(ka.map(capture(y), y, out=out), host - 1)


def test_map_into_an_array_that_only_some_values_look_up(device):
    host = np.arange(700, dtype=np.int32)
    y, pairs = device.put(host), Best(device.put(host % 2), device.put(host[::-1]))
    ka.map(lambda pair: y[pair.position] if pair.value else pair.value, pairs, out=y)
    device.expect(y, np.where(host % 2, host[::-1], 0))


def test_the_type_of_a_result_allows_for_every_value(device):
    x = device.put([0, 1], np.float32)
    device.expect(ka.map(lambda pair: pair[1] / 2 if pair[0] else np.int8(3), (x, x)), np.float32([3, 0.5]))
    assert ka.map(lambda pair: pair[1] / 2 if pair[0] else np.int8(3), (x, x)).dtype == np.float32


def test_map_checks_the_users_function_and_what_it_stores(device):
    table, x = device.put([1, 300], np.int32), device.put([0, 1, 2], np.int32)
    out = device.zeros(3, np.int8)
    with device.raises(IndexError, "table"):
        ka.map(lambda k: table[k] % 2, x, out=out)
    with device.raises(OverflowError):
        ka.map(lambda k: table[k % 2], x, out=out)
    with pytest.raises(ValueError, match="shape"):
        ka.map(abs, x, out=out[:2])
    with pytest.raises(ValueError, match="broadcast"):
        ka.map(operator.add, x, table)
    with pytest.raises(TypeError, match="list"):
        ka.map(operator.add, x, [1, 2, 3])
    with pytest.raises(TypeError, match="out must"):
        ka.map(abs, x, out=[0, 0, 0])
    with pytest.raises(ValueError, match="out is read-only"):
        ka.map(abs, x, out=np.broadcast_to(out, (3,)))
    with pytest.raises(ka.CompileError, match="foreach_index"):
        ka.map(lambda k: ka.rng(k).integers(9), x)


@pytest.mark.quick
def test_reduce_gives_a_numpy_scalar(device, rng):
    for length in (*LENGTHS, 8193, 13_400):
        x = rng.integers(-1000, 1000, length, np.int32)
        total = ka.reduce(lambda a, b: a + b, device.put(x))
        assert type(total) is np.int32 and total == x.sum()


def test_reduce_keeps_the_order(device, rng):
    for length in LENGTHS:
        maps = affine_maps(rng, length)
        assert ka.reduce(compose, ka.asarray(device.backend, maps)) == composed(maps)[-1]


def test_argmin_is_a_reduce(device, rng):
    x = rng.integers(0, 50, 3000).astype(np.float32)
    operands = device.put(x), device.put(np.arange(len(x)))
    best = ka.mapreduce(Best, lambda a, b: b if b.value < a.value else a, *operands)
    assert best == Best(x.min(), x.argmin()) and type(best.value) is np.float32


def test_reduce_over_records(device, rng):
    x = np.zeros(300, AFFINE)
    x["scale"], x["shift"] = rng.permutation(300), np.arange(300)
    assert (
        ka.reduce(lambda a, b: b if b["scale"] > a["scale"] else a, device.put(x)) == x[x["scale"].argmax()]
    )


@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2), None])
def test_reduce_along_axes_of_a_view(device, rng, axis):
    for shape in ((3, 40, 6), (37, 18, 9)):
        host, x = views(device, rng.integers(-99, 99, shape, np.int32))
        assert_same(ka.to_numpy(ka.reduce(operator.add, x, axis)), host.sum(axis, np.int32))


def test_reduce_long_rows_and_columns(device, rng):
    host = rng.integers(-99, 99, (3, 700), np.int32)
    device.expect(ka.reduce(max, device.put(host), 1), host.max(1))
    device.expect(ka.reduce(max, device.put(host.T), 0), host.max(1))


def test_the_type_that_op_gives(device):
    x = device.put([2, 0, 3], np.int32)
    assert ka.reduce(np.logical_or, x) is np.True_ and ka.reduce(np.logical_and, x) is np.False_
    with pytest.raises(TypeError, match="same parts"):
        ka.reduce(operator.add, (x, x))


@pytest.mark.parametrize(
    "ufunc, dtype",
    [
        (np.add, np.uint8),
        (np.add, bool),
        (np.multiply, np.int8),
        (np.maximum, np.int16),
        (np.add, np.float16),
    ],
)
def test_a_ufunc_widens_as_its_own_methods_do(device, ufunc, dtype):
    for length in (20, 9000):
        host = np.resize([3, 1, 1] if ufunc is np.multiply else [5, 0, 1], length).astype(dtype)
        x, total = device.put(host), ufunc.reduce(host)
        assert type(result := ka.reduce(ufunc, x)) is type(total) and result == total
    rows, host = x.reshape(3, -1), host.reshape(3, -1)
    # NumPy's own float16 scan rounds at each step, and stalls.
    running = ufunc.accumulate(host, 1, np.float32 if dtype is np.float16 else None).astype(total.dtype)
    for actual, expected in ((ka.reduce(ufunc, rows, 1), running[:, -1]), (ka.scan(ufunc, rows), running)):
        assert actual.dtype == expected.dtype
        device.expect(actual, expected)


def test_a_ufunc_widens_what_f_gives_and_starts_as_numpy_does(device):
    x = device.put(np.full(300, 200), np.uint8)
    assert ka.mapreduce(lambda v: v > 0, np.add, x) == 300
    assert ka.reduce(np.add, x, init=1000) == 61_000
    assert ka.mapreduce(lambda v: np.array([v, v // 2]), np.add, x).tolist() == [60_000, 30_000]
    assert ka.reduce(np.gcd, device.put([-4], np.int32)) == 4
    assert not np.signbit(ka.reduce(np.add, device.put([-0.0], np.float32)))


@pytest.mark.parametrize(
    "op",
    [np.subtract, np.divide, np.power, np.equal, operator.sub, operator.isub, operator.lt, pow, math.atan2],
)
def test_a_function_that_is_not_associative_is_refused(device, op):
    x = device.zeros(9000, np.float32)
    for fold in (ka.reduce, ka.scan, lambda op, x: ka.mapreduce(abs, op, x)):
        with pytest.raises(TypeError, match=f"{op.__name__} is not associative"):
            fold(op, x)


def test_equality_is_associative_on_bools(device, rng):
    host = rng.random(100) < 0.5
    device.expect(ka.scan(np.equal, device.put(host)), np.equal.accumulate(host))


def test_a_nan_hides_no_values_from_max(device):
    """Folded in a tree, Python's `max` would lose the values that come just after one."""
    for position in (1, 150, 299):
        host = np.arange(300, dtype=np.float32)
        host[position] = np.nan
        assert np.isnan(ka.reduce(max, device.put(host)))
        device.expect(ka.scan(max, device.put(host)), np.maximum.accumulate(host))


def test_init_comes_first_and_once_and_can_widen(device):
    x = device.put(np.full(500, 200), np.uint8)
    total = ka.reduce(operator.add, x, init=np.int64(7))
    assert type(total) is np.int64 and total == 100_007
    assert ka.reduce(lambda a, b: a, x, init=3) == np.uint8(3)
    with pytest.raises(OverflowError):
        ka.reduce(operator.add, x, init=-1)


def test_empty_arrays(device):
    nothing = device.zeros((0, 3), np.int32)
    assert ka.reduce(operator.add, nothing, init=5) == 5
    assert ka.reduce(np.multiply, nothing) == 1
    device.expect(ka.reduce(operator.add, nothing, 0, init=2), [2, 2, 2])
    with pytest.raises(ValueError, match="empty"):
        ka.reduce(max, nothing)
    assert ka.reduce(max, nothing, 1).shape == (0,)
    for result in (
        ka.map(abs, nothing),
        ka.scan(max, nothing),
        ka.sort(nothing),
        ka.argsort(nothing, axis=0),
    ):
        assert result.shape == (0, 3)
    assert ka.compress(device.zeros(0, bool), nothing).shape == (0, 3)
    device.expect(ka.searchsorted(nothing[:, 0], device.put([1, 2], np.int32)), [0, 0])
    device.expect(ka.bincount(nothing[:, 0], 2), [0, 0])


def test_float_sums_are_accurate_and_repeat(device, rng):
    length = 3_000_001 if device.capabilities.compiled else 20_001
    for host in (np.full(length, 0.1, np.float32), rng.random(length, np.float32)):
        exact, x = math.fsum(host.tolist()), device.put(host)
        totals = {ka.reduce(operator.add, x) for _ in range(2)}
        assert len(totals) == 1
        assert abs(float(totals.pop()) - exact) <= abs(float(host.sum()) - exact) + 2 * np.spacing(host.sum())


@pytest.mark.quick
def test_scan(device, rng):
    for length in (*LENGTHS, 9001, 1_000_003) if device.capabilities.compiled else (1, 34, 257, 4099):
        x = rng.integers(-1000, 1000, length, np.int32)
        device.expect(ka.scan(operator.add, device.put(x)), x.cumsum())


def test_scan_keeps_the_order(device, rng):
    for length in (1, 100, 5000):
        maps = affine_maps(rng, length)
        result, expected = ka.scan(compose, ka.asarray(device.backend, maps)), composed(maps)
        device.expect(result.scale, [f.scale for f in expected])
        device.expect(result.shift, [f.shift for f in expected])


@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_scan_along_an_axis_of_a_view(device, rng, axis):
    host, x = views(device, rng.integers(-99, 99, (40, 20, 7), np.int32))
    device.expect(ka.scan(operator.add, x, axis), host.cumsum(axis))


def test_scan_long_rows(device, rng):
    host = rng.integers(-99, 99, (2, 900), np.int32)
    device.expect(ka.scan(max, device.put(host)), np.maximum.accumulate(host, 1))


def awkward(rng, dtype, shape):
    """Many ties, both ends of the range, and for floats both zeros and NaNs of both signs."""
    if np.dtype(dtype).kind in "iu":
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1]
        pool = [*np.array(special, dtype), *rng.integers(*special[:2], 60, dtype)]
    else:
        pool = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-7, -1e-7, *rng.normal(0, 100, 60)]
    return rng.choice(np.array(pool, dtype), shape)


@pytest.mark.parametrize("dtype", [pytest.param(np.float32, marks=pytest.mark.quick), np.int8, np.int64])
def test_sort_and_argsort_are_stable_with_nan_last(device, rng, dtype):
    if dtype is np.int64:  # Eight passes.
        require(device.capabilities, "compiled")
    for length in (1, 70, 257, 1500, 100_001) if device.capabilities.compiled else (1, 30, 257):
        host = awkward(rng, dtype, length)
        x, order = device.put(host), np.argsort(host, kind="stable")
        device.expect(ka.argsort(x), order)
        device.expect(ka.sort(x), host[order])
        device.expect(x, host)


def test_sort_complex_numbers(device, rng):
    host = awkward(rng, np.float32, (60, 2)).view(np.complex64)[:, 0]
    device.expect(ka.argsort(device.put(host)), np.argsort(host, kind="stable"))


def test_sort_structs_by_a_key_of_several_parts(device, rng):
    for length in (50, 600 if device.capabilities.compiled else 260):
        host = Best(rng.integers(-3, 3, length, np.int16), rng.permutation(length).astype(np.int32))
        result = ka.sort(ka.asarray(device.backend, host), key=lambda b: (b.position % 3 == 0, -b.value))
        order = np.lexsort((-host.value, host.position % 3 == 0))
        device.expect(result.value, host.value[order])
        device.expect(result.position, host.position[order])


@pytest.mark.parametrize("axis", [0, 1, None])
def test_sort_along_an_axis_of_a_view(device, rng, axis):
    host, x = views(device, awkward(rng, np.int8, (270, 2, 3)))
    device.expect(ka.argsort(x, axis=axis), np.argsort(host, axis, kind="stable"))


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(device, rng, side):
    for length in (1, 2, 7, 100):
        table, sought = np.sort(awkward(rng, np.float32, length)), awkward(rng, np.float32, (3, 20))
        sought[0] = rng.choice(table, 20)
        device.expect(
            ka.searchsorted(device.put(table), device.put(sought), side), table.searchsorted(sought, side)
        )
    assert ka.searchsorted(device.put([1, 3, 3, 9], np.uint64), -1, side) == 0
    with pytest.raises(ValueError, match="side"):
        ka.searchsorted(device.put(table), 1, "middle")


def test_compress(device, rng):
    for length, share in itertools.product((1, 40, 3000), (0, 0.3, 1)):
        mask, x = rng.random(length) < share, rng.random(length, np.float32)
        device.expect(ka.compress(device.put(mask), device.put(x)), x[mask])
    with pytest.raises(ValueError, match="shape"):
        ka.compress(device.put(mask[1:]), device.put(x))


def test_compress_rows_and_views(device, rng):
    host, x = views(device, rng.integers(0, 9, (5, 4, 90), np.int32))
    for mask in (host[:, 0, 0] > 3, host > 3, np.array(True), np.array(False)):
        device.expect(ka.compress(device.put(mask), x), host[mask])
    with pytest.raises(TypeError, match="mask"):
        ka.compress((x, x), x)


def test_bincount(device, rng):
    require(device.capabilities, "atomic int32")
    for length, top, minlength in ((1, 1, 0), (5000, 200, 300), (50, 70_000, 0), (3000, 3, 2)):
        x = rng.integers(0, top, 2 * length, np.int32)
        counts = ka.bincount(device.put(x)[::2], minlength)
        assert counts.dtype == np.int64
        device.expect(counts, np.bincount(x[::2], minlength=minlength))
    with pytest.raises(ValueError, match="negative"):
        ka.bincount(device.put([1, -1], np.int32)[::-1])
    with pytest.raises(TypeError, match="integers"):
        ka.bincount(device.put([1], np.float32))


def test_scratch_is_at_most_twice_the_input_and_output(device, rng):
    require(device.capabilities, "host_arrays", "complex128")
    x = rng.integers(0, 256, (30, 257, 4), np.uint8)
    for run, expected in (
        (lambda: ka.sort(x, axis=1), np.sort(x, 1)),
        (lambda: ka.reduce(operator.add, x, init=np.complex128(0)), x.sum()),
    ):
        assert_same(run(), expected)
        ratios = []
        for _ in range(3):  # Now and then, a launch prepares a quicker path.
            tracemalloc.start()
            size = run().nbytes
            ratios.append((tracemalloc.get_traced_memory()[1] - size) / (x.nbytes + size))
            tracemalloc.stop()
        assert min(ratios) <= 2


def test_more_than_2_to_the_31_elements(device):
    """A view with a stride of zero, so that it takes no memory."""
    require(device.capabilities, "compiled")
    length = 2**31 + 5
    ones = np.broadcast_to(device.put([1], np.uint8), (length,))
    assert ka.reduce(operator.add, ones, init=np.int64(0)) == length
    assert ka.searchsorted(ones, np.uint8(1), "right") == length


def test_a_fold_of_python_ints_is_exact_or_raises(device):
    assert ka.mapreduce(int, operator.mul, device.put(np.arange(1, 21))) == 2432902008176640000
    with device.raises(OverflowError):
        ka.mapreduce(int, operator.mul, device.put(np.arange(1, 26)))
    with device.raises(OverflowError):
        ka.mapreduce(lambda v: int(v) ** 2, lambda a, b: a + b, device.put(np.full(300, 10**9)))
