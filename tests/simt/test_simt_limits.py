"""What a device lacks, or limits, does not show."""

import itertools
import math

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelcompiler.lowered import grid, reports
from kernelcompiler.passes import simt


@pytest.mark.parametrize("workgroupsize", [None, (2, 1, 100)])
@pytest.mark.parametrize("limit", [{"max_groups": (1, 2, 1)}, {"max_launch": 1024}], ids=["axes", "total"])
def test_a_range_past_the_grid_takes_several_launches(make_gpu, workgroupsize, limit):
    @ka.kernel
    def number(out):
        out[ka.index()] += ka.index(ka.Global, ka.Linear)

    gpu = make_gpu(**limit)
    for shape in ((1, 2, 1), (3, 5, 300)):
        out = ka.zeros(gpu, shape, np.int32)
        number(gpu)(out, ndrange=shape, workgroupsize=workgroupsize)
        np.testing.assert_array_equal(ka.to_numpy(out).ravel(), np.arange(out.size))
    assert len(gpu.launched) > 3
    assert max(math.prod(launch.threads) for _, launch in gpu.launched) <= 1024


def test_groups_and_errors_are_numbered_across_launches(make_gpu):
    @ka.kernel
    def group_of(out):
        out[ka.index()] = ka.index(ka.Group)

    gpu = make_gpu(max_groups=(2, 1, 1))
    out = ka.zeros(gpu, 22, np.int32)
    group_of(gpu, 3)(out, ndrange=23)
    with pytest.raises(IndexError, match="work-item 22"):
        ka.synchronize(gpu)
    np.testing.assert_array_equal(ka.to_numpy(out), np.arange(22) // 3)


def test_launches_cover_any_range_with_groups_that_fit():
    limits = ki.Dim3(1024, 1024, 64)
    groups = [ki.Dim3(256, 1, 1), ki.Dim3(8, 32, 1), ki.Dim3(4, 1, 32)]
    for *extents, best in itertools.product((1, 3, 767, 2**33), (1, 100_000), (1, 70), groups):
        geometry = ki.Geometry(ki.Dim3(*extents), best, 3, automatic=True)
        launches = grid.plan(geometry, grid.ThreadTiling(group=best), simt.Device(), limits)
        assert math.prod(launches[0].group) <= math.prod(best) and launches[0].group.z <= limits.z
        for axis, extent in enumerate(extents):
            pieces = sorted({(launch.origin[axis], launch.threads[axis]) for launch in launches})
            ends = [origin + threads for origin, threads in pieces]
            assert [origin for origin, _ in pieces] == [0, *ends[:-1]]
            assert 0 <= ends[-1] - extent < launches[0].group[axis]


def test_more_arrays_than_the_driver_takes_still_alias(make_gpu):
    @ka.kernel
    def chain(arrays):
        i = ka.index()
        for k in ka.unroll(range(1, len(arrays))):
            arrays[k][i] += arrays[k - 1][i]

    gpu = make_gpu(max_argument_bytes=64)
    expected = [np.arange(5) + k for k in range(12)]
    arrays = [ka.asarray(gpu, array) for array in expected]
    chain(gpu)((*arrays, arrays[0]), ndrange=5)
    assert gpu.launched[-1][0].arguments.indirect
    for before, after in zip(expected, [*expected[1:], expected[0]]):
        after += before
    np.testing.assert_array_equal(ka.to_numpy(tuple(arrays)), expected)


def test_a_float_that_overflows_float32_is_infinite(gpu):
    @ka.kernel
    def scale(out, factor):
        out[0] *= factor

    out = ka.ones(gpu, 1, np.float32)
    scale(gpu)(out, 1e300, ndrange=1)
    assert out.item() == np.inf


@pytest.mark.parametrize("dtype", [np.int32, np.uint64, np.float32, np.float64])
def test_every_atomic_is_built_from_compare_and_swap(gpu, dtype):
    @ka.kernel
    def fold(out, a):
        i = ka.index()
        ka.atomic_add(out, 0, a[i])
        ka.atomic_min(out, 1, a[i])
        ka.atomic_max(out, 2, a[i])
        if i == 0:
            ka.atomic_store(out, 3, ka.atomic_swap(out, 4, a[1]) + ka.atomic_load(out, 5))

    a = np.array([5, -7, 9, 2]).astype(dtype)
    out = ka.asarray(gpu, np.full(6, 3, dtype))
    fold(gpu)(out, ka.asarray(gpu, a), ndrange=4)
    assert ka.to_numpy(out).tolist() == [12, min(a.min(), 3), a.max(), 6, a[1], 3]


def test_shuffles_and_ballots_go_through_local_memory(gpu):
    def exchange(out, a):
        i = ki.get_global_id().x
        out[0, i] = ki.shfl_xor(a[i], 1)
        out[1, i] = ki.sub_group_ballot(a[i] > 0)

    a = np.array([1.0, -2, 3, 4, -5, -6, -7, 8, 9, -10])
    out = ka.zeros(gpu, (2, 10))
    ki.launch(gpu, exchange, out, ka.asarray(gpu, a), numgroups=1, workgroupsize=10)
    np.testing.assert_array_equal(ka.to_numpy(out), [a[np.arange(10) ^ 1], [0b10001101] * 8 + [1] * 2])


def test_prints_that_overflow_the_log_are_said_to_be_lost(gpu, capsys, monkeypatch):
    @ka.kernel
    def chatter(n):
        for k in range(n):
            print(k, k / 2)

    monkeypatch.setattr(reports, "LOG_WORDS", 10)
    chatter(gpu)(9, ndrange=1)
    with pytest.warns(RuntimeWarning, match="the rest was lost"):
        ka.synchronize(gpu)
    chatter(gpu)(1, ndrange=1)
    ka.synchronize(gpu)
    assert capsys.readouterr().out == "0 0.0\n1 0.5\n2 1.0\n0 0.0\n"


def test_the_first_error_names_its_own_launch(gpu):
    @ka.kernel
    def touch(out):
        out[ka.index()] = 1

    out = ka.zeros(gpu, 4)
    with pytest.raises(IndexError, match="work-item 4"):
        for ndrange in (4, range(3, 5), range(9, 10), 4):
            touch(gpu)(out, ndrange=ndrange)
        ka.synchronize(gpu)
    ka.synchronize(gpu)
