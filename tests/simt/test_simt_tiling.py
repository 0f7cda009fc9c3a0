"""Several items to a thread give what one item to a thread does."""

import numpy as np
import pytest

import kernelabstractions as ka
from kernelcompiler import ir


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


def run(gpu, kernel, *arrays, ndrange=None, **options):
    """The first array afterwards, and the lowered kernel."""
    arrays = ka.asarray(gpu, arrays)
    kernel(gpu)(*arrays, ndrange=ndrange or arrays[0].shape, **options)
    lowered = gpu.launched[-1][0]
    return ka.to_numpy(arrays[0]), lowered


def count(lowered, kind):
    return sum(isinstance(node, kind) for node in ir.walk(lowered.kernel.body))


@ka.kernel
def triad(out, a, b):
    I = ka.index()
    out[I] = a[I] + 3 * b[I]


@pytest.mark.parametrize(("dtype", "items"), [(np.uint8, 16), (np.float32, 4), (np.float64, 2)])
def test_aligned_arrays_move_as_vectors(gpu, dtype, items):
    for n in (128, 301):
        a = numbers(n, dtype=dtype)
        out, lowered = run(gpu, triad, np.zeros_like(a), a, a[::-1].copy())
        np.testing.assert_array_equal(out, a + 3 * a[::-1])
        assert lowered.tiling.items == (items, 1, 1)
        assert (count(lowered, ir.LoadVector), count(lowered, ir.StoreVector)) == (2, 1)


def test_each_alignment_finds_its_own_version(gpu):
    a = numbers(304)
    for start, vectors in ((0, 2), (1, 0), (4, 2), (2, 0)):
        view = ka.asarray(gpu, a)[start : start + 300]
        out, lowered = run(gpu, triad, np.zeros(300, np.float32), view, view)
        np.testing.assert_array_equal(out, 4 * a[start : start + 300])
        assert (lowered.tiling.items.x, count(lowered, ir.LoadVector)) == (4, vectors)


@pytest.mark.parametrize("shape", [(17, 132), (18, 3), (2, 131), (17, 2, 5), (3, 17, 2), (2, 3, 2, 17)])
def test_ragged_ranges_visit_each_item_once(gpu, shape):
    a = numbers(*shape)
    device = ka.asarray(gpu, a)
    out, lowered = run(gpu, triad, device, device, np.ones_like(a))
    np.testing.assert_array_equal(out, a + 3)
    assert not lowered.read_only


def test_only_arrays_that_nothing_writes_are_read_only(gpu):
    a = ka.asarray(gpu, numbers(600))
    assert len(run(gpu, triad, a[:200], a[200:400], a[400:])[1].read_only) == 2
    assert not run(gpu, triad, a[:200], a[200:400], a[:200])[1].read_only


def test_a_given_group_size_is_kept(gpu):
    a = numbers(700)
    for size in (100, 700):
        _, lowered = run(gpu, triad, a, a, a, workgroupsize=size)
        assert (lowered.tiling.axes, gpu.launched[-1][1].group.x) == (0, size)


def test_a_transpose_moves_vectors_both_ways(gpu):
    @ka.kernel
    def transpose(out, a):
        i, j = ka.index()
        out[i, j] = a[j, i]

    for shape, vectors in (((20, 128), 4), ((19, 130), 0)):
        a = numbers(*shape[::-1])
        out, lowered = run(gpu, transpose, np.zeros(shape, np.float32), a)
        np.testing.assert_array_equal(out, a.T)
        assert count(lowered, ir.LoadVector) == count(lowered, ir.StoreVector) == vectors


def test_neighbouring_rows_share_their_loads(gpu):
    @ka.kernel
    def smooth(out, a):
        i, j = ka.index()
        out[i, j] = a[i - 1, j] + a[i, j] + a[i + 1, j]

    a = numbers(23, 9)
    out, lowered = run(gpu, smooth, np.zeros_like(a), a, ndrange=(range(1, 22), 9))
    np.testing.assert_array_equal(out[1:-1], a[:-2] + a[1:-1] + a[2:])
    assert count(lowered, ir.Load) == 6 + 3  # Four rows together, and one alone.


def test_items_go_through_a_common_loop_together(gpu):
    @ka.kernel
    def matmul(out, a, b):
        i, j = ka.index()
        total = np.float32(0)
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        out[i, j] = total

    a, b = numbers(18, 3), numbers(3, 132)
    out, lowered = run(gpu, matmul, np.zeros((18, 132), np.float32), a, b)
    np.testing.assert_array_equal(out, a @ b)
    assert lowered.tiling.items == (4, 4, 1)


def test_a_loop_that_items_leave_at_different_times_keeps_one_item_each(gpu):
    @ka.kernel
    def halvings(out, a):
        i = ka.index()
        left = a[i]
        while left:
            left //= 2
            out[i] += 1

    a = numbers(200, dtype=np.int32)
    out, lowered = run(gpu, halvings, np.zeros_like(a), a)
    assert out.tolist() == [n.bit_length() for n in a.tolist()] and not lowered.tiling.axes


def test_branches_and_returns_before_and_after_a_write(gpu):
    def branchy(i, out, a):
        if i < 6 or i > 190:
            return
        out[i] += 1
        bonus = 0
        if i % 3:
            bonus = a[i]
        if a[i] > 50:
            return
        out[i] += bonus + 10

    a = numbers(203, dtype=np.int32)
    expected = np.zeros_like(a)
    for i in range(len(a)):
        branchy(i, expected, a)
    out, lowered = run(gpu, ka.kernel(lambda out, a: branchy(ka.index(), out, a)), np.zeros_like(a), a)
    np.testing.assert_array_equal(out, expected)
    assert lowered.tiling.items.x == 4


@pytest.mark.parametrize("write_first", [False, True])
def test_a_failing_item_is_named_and_stops_no_other(gpu, write_first):
    @ka.kernel
    def gather(out, a, where):
        i = ka.index()
        if write_first:
            out[i] += 1000
        out[i] += a[where[i]]

    a, where = numbers(100, dtype=np.int32), numbers(200, dtype=np.int32)
    expected = a[where] + 1000 * write_first
    where[77], expected[77] = 100, 1000 * write_first
    out = ka.zeros(gpu, 200, np.int32)
    with pytest.raises(IndexError, match="work-item 77"):
        run(gpu, gather, out, a, where)
    np.testing.assert_array_equal(ka.to_numpy(out), expected)
    assert gpu.launched[-1][0].tiling.items.x == 4


def test_each_item_has_its_own_private_array(gpu):
    @ka.kernel
    def pick(out, a):
        i = ka.index()
        table = ka.private(4, np.int32, fill=i)
        table[a[i] % 4] = -1
        out[i] = table[i % 4]

    a, i = numbers(200, dtype=np.int32), np.arange(200)
    out, lowered = run(gpu, pick, np.zeros_like(a), a)
    np.testing.assert_array_equal(out, np.where(a % 4 == i % 4, -1, i))
    assert lowered.tiling.axes


@pytest.mark.parametrize("bad", [None, 2, 9, 12])
def test_a_speculative_loop_starts_again_and_fails_where_it_should(gpu, bad):
    @ka.kernel
    def chase(out, stops, where, links):
        i = ka.index()
        at = total = 0
        for k in range(stops[i]):
            at = links[at + where[k]]
            total += at
        out[i] = total

    where, links = numbers(13, dtype=np.int32) % 4 - 1, numbers(9, dtype=np.int32) % 6
    stops, at, expected = np.arange(14, dtype=np.int32), 0, [0]
    for step in where:
        at = links[at + step]
        expected.append(expected[-1] + at)
    out = ka.zeros(gpu, 14, np.int32)
    if bad is None:
        run(gpu, chase, out, stops, where, links)
    else:
        where[bad], expected[bad + 1 :] = 50, [0] * (13 - bad)
        with pytest.raises(IndexError, match=r"index 5\d .*links"):
            run(gpu, chase, out, stops, where, links)
    assert ka.to_numpy(out).tolist() == expected
    assert count(gpu.launched[-1][0], ir.Rolled) == 1


def test_an_unchecked_index_is_not_used_after_an_earlier_iteration_has_failed(gpu):
    @ka.kernel(inbounds=True)
    def add_up(out, stops, where, x):
        i, total = ka.index(), 0
        for k in range(stops[i]):
            total += x[where[k]]
            assert where[k + 1] < len(x)
        out[i] = total

    where = np.array([0, 1, 10**9, 0, 0, 0])
    with pytest.raises(AssertionError, match=r"assert where"):
        run(gpu, add_up, np.zeros(2, int), np.full(2, 5), where, np.arange(3))


@pytest.mark.parametrize(("size", "loops"), [(8, 0), (1 << 40, 2)])
def test_nested_loops_over_barriers_are_unrolled_if_short(gpu, size, loops):
    @ka.kernel
    def network(out):
        at, keys, key, span = ka.index(), ka.localmem(8, np.int32), out[ka.index()], 2
        while span <= size:
            gap = min(span, 8) // 2
            while gap > 0:
                keys[at] = key
                ka.barrier()
                other = keys[at ^ gap]
                key = min(key, other) if (at & span == 0) == (at & gap == 0) else max(key, other)
                ka.barrier()
                gap //= 2
            span *= 2
        out[at] = key

    a = numbers(8, dtype=np.int32)
    out, lowered = run(gpu, network, a, workgroupsize=8)
    waiting = [
        loop
        for loop in ir.walk(lowered.kernel.body)
        if isinstance(loop, ir.Loop) and any(isinstance(node, ir.Barrier) for node in ir.walk([loop]))
    ]
    assert out.tolist() == sorted(a) and len(waiting) == loops


@ka.kernel
def convolve(out, signal, taps):
    i, total = ka.index(), np.float32(0)
    for k in range(len(taps)):
        total += signal[i + k] * taps[k]
    out[i] = total


@pytest.mark.parametrize(("vectorises_loops", "items"), [(False, 16), (True, 1)])
def test_a_cpu_driver_that_makes_no_vectors_across_loops_gets_adjacent_items(
    make_gpu, vectorises_loops, items
):
    cpu = make_gpu(gpu=False, vectorises_loops=vectorises_loops)
    signal, taps = numbers(1032), numbers(3)
    out, lowered = run(cpu, convolve, np.zeros(1030, np.float32), signal, taps)
    np.testing.assert_array_equal(out, np.correlate(signal, taps))
    assert (lowered.tiling.items, lowered.tiling.spacing) == ((items, 1, 1), 1)
    with pytest.raises(IndexError, match="work-item 1030"):
        run(cpu, convolve, np.zeros(1040, np.float32), signal, taps, ndrange=1031)
