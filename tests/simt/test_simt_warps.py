"""What the threads of a GPU's groups and warps do for each other, and for their own registers."""

import collections
import itertools
import operator

import numpy as np
import pytest

import kernelabstractions as ka
from kernelabstractions_debug import _memory
from kernelcompiler import ir


@pytest.fixture
def updates(monkeypatch):
    """The thread and the offset of each atomic operation on an array."""
    made, plain = [], _memory._atomic

    def counting(node, *context):
        run = plain(node, *context)
        if node.buffer.space is not ir.Space.GLOBAL or not node.buffer.source or node.op == "load":
            return run
        return lambda item, *args: (made.append((item.id[0], args[0])), run(item, *args))[1]

    monkeypatch.setattr(_memory, "_atomic", counting)
    return made


def run(kernel, gpu, *args, group=None, ndrange):
    """Gives the first array."""
    args = ka.asarray(gpu, args)
    kernel(gpu, group)(*args, ndrange=ndrange)
    return ka.to_numpy(args[0])


def nodes(gpu, kind):
    return [node for node in ir.walk(gpu.launched[-1][0].kernel.body) if isinstance(node, kind)]


def integers(stop, shape, dtype=np.int32):
    return np.random.default_rng(0).integers(0, stop, shape).astype(dtype)


@ka.kernel
def scatter(out, places, x):
    at = ka.index(ka.Global, ka.Cartesian)
    if x[at].sum() != 7:
        out[places[at]] += x[at]


def scattered(length, places, x):
    out, kept = np.zeros((length, x.shape[-1]), x.dtype), x.sum(-1) != 7
    np.add.at(out, places[kept], x[kept])
    return out


@pytest.mark.needs_pass("scatter-privatisation")
@pytest.mark.parametrize(("shape", "dtype"), [((9000,), "int32"), ((270, 37), "float64"), ((9000,), "uint8")])
def test_a_group_gathers_a_small_table_in_local_memory(gpu, updates, shape, dtype):
    places, x = integers(20, shape) - 3, integers(9, (*shape, 2), dtype)
    out = run(scatter, gpu, np.zeros((20, 2), dtype), places, x, ndrange=shape)
    assert (out == scattered(20, places, x)).all()
    assert len(updates) <= 2 * out.size * np.prod(gpu.launched[-1][1].groups)


def test_a_private_table_serves_only_the_arrays_that_fit_it(gpu):
    x = integers(3, (8200, 1))
    for length, step in ((10, 1), (64, 1), (65, 1), (10, -1), (30, 3)):
        places, out = integers(length, 8200), ka.zeros(gpu, (length * abs(step), 1), np.int32)[::step]
        scatter(gpu)(out, *ka.asarray(gpu, (places, x)), ndrange=8200)
        assert (ka.to_numpy(out) == scattered(length, places, x)).all()


@pytest.mark.needs_pass("warp-aggregation")
@pytest.mark.parametrize(("width", "dtype"), [(1, "float32"), (2, "int64"), (3, "int16"), (5, "float64")])
def test_neighbouring_lanes_update_an_element_once(warps, updates, width, dtype):
    places, x = np.sort(integers(40, 203)), 8 + integers(9, (203, width), dtype)
    out = run(scatter, warps, np.zeros((40, width), dtype), places, x, ndrange=203)
    assert (out == scattered(40, places, x)).all()
    assert len(updates) < x.size  # Each update here is a load and a swap.


@pytest.mark.parametrize("width", [2, 3, 4, 7])
def test_lanes_swap_operands_so_that_each_updates_one_column(warps, updates, width):
    places, x = np.random.default_rng(0).permutation(203), integers(4, (203, width))
    out = run(scatter, warps, np.zeros((203, width), np.int32), places, x, ndrange=203)
    assert (out == scattered(203, places, x)).all()
    assert any(offset // width != places[thread] for thread, offset in updates)


def test_an_update_ahead_of_a_failure_is_not_lost(warps):
    @ka.kernel
    def pair(out, places):
        i = ka.index()
        out[places[i], 0] += 1
        assert i != 5
        out[places[i], 1] += 1

    out = ka.zeros(warps, (3, 2), np.int32)
    with pytest.raises(AssertionError):
        pair(warps)(out, ka.zeros(warps, 16, np.int32), ndrange=16)
        ka.synchronize(warps)
    assert ka.to_numpy(out)[0].tolist() == [16, 15]


@ka.kernel
def overlaps(out, x):
    i = ka.index()
    a, b, c, d = x[i]
    out[i, 0] = max(min(a, b), min(c, d), -a, min(d, b, -c))
    out[i, 1] = max(min(a, -b), min(c, -d)) < min(max(a, c), max(b, d))


@pytest.mark.needs_pass("hardware-extremes")
def test_the_hardware_s_extremes_give_python_s_nans_and_zeros(warps):
    x = np.random.default_rng(0).choice(np.float32([np.nan, 0.0, -0.0, 1, -1, 2, np.inf]), (300, 4))
    out = run(overlaps, warps, np.zeros((300, 2), np.float32), x, ndrange=300)
    expected = run(overlaps, ka.backend("debug"), np.zeros_like(out), x, ndrange=300)
    assert list(map(repr, out.flat)) == list(map(repr, expected.flat))
    assert nodes(warps, ir.Extreme)


@pytest.mark.needs_pass("register-arrays")
def test_an_array_that_bounded_loops_index_lies_in_registers(gpu):
    @ka.kernel
    def differences(out, x):
        i, row = ka.index(), ka.private(90, np.int32)
        for k in range(90):
            row[k] = x[i] * k * k
        for order in range(1, 90):
            for k in range(order % 3, 90 - order):
                if row[k] < -50:
                    break
                row[k] = row[k + 1] - row[k]
        out[i] = row[0] + row[1] + row[40]

    x = np.int32([1, -2, 3])
    expected = run(differences, ka.backend("debug"), 0 * x, x, ndrange=3)
    assert (run(differences, gpu, 0 * x, x, ndrange=3) == expected).all()
    assert all(node.buffer.space is ir.Space.GLOBAL for node in nodes(gpu, ir.Load))


@ka.kernel
def shares(out, x, rows):
    i = ka.index()
    for row in range(rows):
        assert row < 3 + ka.index(ka.Group)
        out[i] += x[i] * ka.group_reduce(operator.add, x[i])


@pytest.mark.needs_pass("full-groups", "group-exits")
@pytest.mark.parametrize("group", [16, 12])
def test_a_group_whose_items_only_stop_together_keeps_no_roll_of_them(warps, group):
    x = integers(9, 48)
    out, sums = ka.zeros(warps, 48, np.int32), x.reshape(-1, group).sum(1).repeat(group)
    with pytest.raises(AssertionError):
        shares(warps, group)(out, ka.asarray(warps, x), 4, ndrange=48)
        ka.synchronize(warps)
    assert (ka.to_numpy(out) == x * sums * np.where(np.arange(48) < group, 3, 4)).all()
    assert not any(node.buffer.is_roll for node in nodes(warps, ir.Load))
    assert bool(nodes(warps, ir.Ballot)) == bool(group % 8)


def ragged(rows=35):
    """The starts of rows of which a few are long, and a place for each element."""
    lengths = integers(4, rows)
    lengths[[2, 5, 17, 33]] = 45, 20, 64, 30
    return np.append(0, lengths.cumsum()).astype(np.int32), integers(50, lengths.sum())


@pytest.fixture
def loaders(monkeypatch):
    """How many loads each thread makes."""
    made, plain = collections.Counter(), _memory.LaunchMemory.accessor

    def counting(memory, node):
        run = plain(memory, node)
        return lambda item, *args: (made.update([item.id[0]] * isinstance(node, ir.Load)), run(item, *args))[
            1
        ]

    monkeypatch.setattr(_memory.LaunchMemory, "accessor", counting)
    return made


@ka.kernel
def pull(out, starts, places, x):
    row, total, last = ka.index(), np.float32(0), 0
    for k in range(starts[row], starts[row + 1]):
        total = total * np.float32(0.9) + x[places[k]] * np.float32(row)
        last = k if x[places[k]] > 0.5 else last
    out[row] = total + np.float32(last)


@ka.kernel
def push(out, starts, places, x):
    row = ka.index()
    if row % 4 == 3:
        return
    if x[row] >= 0:
        for k in range(starts[row], starts[row + 1]):
            if places[k] == 70:
                break
            out[places[k]] += row + k


@pytest.mark.needs_pass("loop-sharing")
@pytest.mark.parametrize(("kernel", "dtype"), [(pull, "float32"), (push, "int64")])
def test_a_warp_shares_out_a_long_loop(warps, loaders, kernel, dtype):
    args = np.zeros(50, dtype), *ragged(), np.random.default_rng(0).random(50, np.float32)
    out = run(kernel, warps, *args, ndrange=35)
    assert loaders[17] < 40
    assert (out == run(kernel, ka.backend("debug"), *args, ndrange=35)).all()


def test_a_shared_loop_may_scatter_into_a_group_s_table(warps, monkeypatch):
    monkeypatch.setattr("kernelcompiler.passes.simt.scatters._OPERATIONS_PER_CELL", 0)  # Two rounds
    args = np.zeros(50, np.int32), *ragged(600), np.ones(600, np.float32)
    out = run(push, warps, *args, ndrange=600)
    assert nodes(warps, ir.Shuffle) and warps.launched[-1][0].tiling.rounds.x > 1
    assert (out == run(push, ka.backend("debug"), *args, ndrange=600)).all()


def test_an_index_in_an_uneven_loop_may_come_from_floats(warps):
    @ka.kernel
    def resample(out, starts, x):
        row = ka.index()
        for k in range(starts[row], starts[row + 1]):
            out[row] += x[int(min(2.5, k * 0.1)) + int(1.5 if k % 3 else 0.5)]

    args = np.zeros(35), ragged()[0], np.arange(9.0)
    assert (
        run(resample, warps, *args, ndrange=35) == run(resample, ka.backend("cpu"), *args, ndrange=35)
    ).all()


@pytest.mark.parametrize(("kernel", "dtype"), [(pull, "float32"), (push, "int64")])
@pytest.mark.parametrize("place", [-3, 70, 99])
def test_a_shared_loop_ends_at_the_trip_where_it_would_alone(warps, kernel, dtype, place):
    starts, places = ragged()
    places[starts[17] + 29] = place
    outcomes = []
    for backend in warps, ka.backend("debug"):
        args, error = (
            ka.asarray(backend, (np.zeros(50, dtype), starts, places, np.ones(50, np.float32))),
            None,
        )
        try:
            kernel(backend)(*args, ndrange=35)
            ka.synchronize(backend)
        except IndexError as raised:
            error = str(raised).splitlines()[0]
        outcomes.append((error, ka.to_numpy(args[0]).tolist()))
    assert outcomes[0] == outcomes[1]


@pytest.mark.needs_pass("shared-reciprocals")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_shared_reciprocal_gives_the_exact_quotients(gpu, dtype):
    @ka.kernel
    def ratios(out, x):
        i = ka.index()
        out[i] = x[i, 0] / 7, x[i, 1] / 1e-30, *(x[i, :5] / x[i, 5])

    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = [0.0, -0.0, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, 2 - info.eps, -1]
    anywhere = np.ldexp(rng.uniform(-1, 1, (300, 6)), rng.integers(info.minexp - 20, info.maxexp, (300, 6)))
    x = np.vstack([rng.choice(edges, (200, 6)), anywhere, rng.normal(size=(200, 6))]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = np.column_stack([x[:, 0] / 7, x[:, 1] / 1e-30, x[:, :5] / x[:, 5:]])
    out = run(ratios, gpu, np.zeros_like(expected), x, ndrange=len(x))
    assert list(map(repr, out.flat)) == list(map(repr, expected.flat))
    assert any(node.op == "fma" for node in nodes(gpu, ir.Op))


@pytest.mark.needs_pass("register-rows")
def test_a_row_that_an_outer_loop_comes_back_to_is_loaded_once(gpu, loaders):
    @ka.kernel
    def scores(out, x, y):
        i = ka.index()
        for j in range(len(y)):
            total = 0
            for k in range(x.shape[1]):
                total += x[i, k] * y[j, k]
            out[i, j] = total

    for width in 200, 0, 9, 10:
        x, y = integers(9, (3, width)), integers(5, (7, width))
        loaders.clear()
        assert (run(scores, gpu, np.zeros((3, 7), np.int32), x, y, ndrange=3) == x @ y.T).all()
    assert loaders[0] == width + y.size


@pytest.mark.needs_pass("local-arrays")
@pytest.mark.parametrize("shape", [(35,), (2, 33)])
def test_an_array_that_an_item_sweeps_lies_in_local_memory(gpu, shape):
    @ka.kernel
    def sieve(out, steps):
        at, marks = ka.index(ka.Global, ka.Cartesian), ka.private(70, np.int32, 0)
        for start in range(len(steps)):
            for k in range(start, 70, steps[at] + 20):
                marks[k] += k + marks[k - 1]
        out[at] = marks[steps[at] + 21]

    steps = integers(9, shape)
    out, expected = (run(sieve, on, 0 * steps, steps, ndrange=shape) for on in (gpu, ka.backend("debug")))
    assert (out == expected).all()
    assert {node.buffer.space for node in nodes(gpu, ir.Store)} == {ir.Space.GLOBAL, ir.Space.LOCAL}


@ka.kernel
def sum_of_near(out, bounds, others, x):
    i, total = ka.index(), np.float32(0)
    for k in range(bounds[i, 0], bounds[i, 1]):
        distance = x[others[k]] - x[i]
        if distance > 0:
            total = total / 2 + distance
    out[i] = total


@pytest.mark.needs_pass("load-batching")
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_loop_that_branches_loads_for_several_trips_at_once(gpu, dtype):
    bounds, others, x = integers(12, (40, 2), dtype), integers(40, 12), integers(9, 40, np.float32)
    expected = np.zeros(40, np.float32)
    for i, (start, stop) in enumerate(bounds):
        for distance in x[others[start:stop]] - x[i]:
            expected[i] = expected[i] / 2 + distance if distance > 0 else expected[i]
    assert (run(sum_of_near, gpu, np.zeros_like(x), bounds, others, x, ndrange=40) == expected).all()
    heads = (itertools.takewhile(lambda node: not node.blocks, loop.blocks[0]) for loop in nodes(gpu, ir.For))
    assert max(sum(isinstance(node, ir.Load) for node in head) for head in heads) == 8


@ka.kernel
def carry_much(out, x, inner: ka.Static):
    """Thirty doubles wait while the inner loop uses some."""
    i = ka.index()
    state = np.array([x[i + k] for k in range(30)])
    used = state[:inner].copy()
    for _ in range(len(out)):
        for j in range(len(out)):
            for k in range(j, len(x)):
                used += x[k] * used
    out[i] = (state * used.mean()).sum()


@pytest.mark.needs_pass("register-limit")
def test_registers_are_limited_only_where_the_inner_loops_need_few(make_gpu):
    gpu = make_gpu(limits_registers=True)
    for inner, limit in (2, 64), (30, None):
        out = run(carry_much, gpu, np.zeros(1), np.full(30, 2.0**-20), inner, ndrange=1)
        assert np.isclose(out[0], 30 * 2.0**-40 * (1 + 2.0**-20) ** 30, rtol=1e-12, atol=0)
        assert gpu.launched[-1][0].max_registers == limit


@pytest.mark.parametrize("width", [1, 3, 8, 11])
def test_a_warp_adds_up_a_row_that_all_its_lanes_update(warps, updates, width):
    @ka.kernel
    def columns(out, x):
        i = ka.index()
        for t in range(len(out)):
            out[t] += x[i] * t

    x = integers(9, (19, width))  # The last warp is not whole.
    out = run(columns, warps, np.zeros((70, width), np.int32), x, ndrange=19)
    assert (out == np.arange(70)[:, None] * x.sum(0)).all()
    assert all(offset % width % 8 == thread % 8 for thread, offset in updates if thread < 16)
