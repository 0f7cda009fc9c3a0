"""How a GPU runs whole-array operations: teams, rounds, vectors, and launches that share a heap."""

import dataclasses

import numpy as np
import pytest

import kernelabstractions as ka
from kernelcompiler import ir


@pytest.fixture(params=["gpu", "warps"])
def any_gpu(request):
    return request.getfixturevalue(request.param)


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


@ka.kernel
def each_item(body, *arrays):
    body(ka.index(), *arrays)


def run(backend, body, *arrays, items=None, view=...):
    """Compares with NumPy, and gives what was lowered."""
    items, moved = items or len(arrays[0]), [ka.asarray(backend, array) for array in arrays]
    each_item(backend)(body, *(array[view] for array in moved), ndrange=items)
    expected = [array.copy() for array in arrays]
    for i in np.ndindex(items) if isinstance(items, tuple) else range(items):
        body(i, *(array[view] for array in expected))
    for array, wanted in zip(moved, expected):
        np.testing.assert_array_equal(ka.to_numpy(array), wanted)
    return backend.launched[-1][0]


def count(lowered, cls):
    return sum(isinstance(node, cls) for node in ir.walk(lowered.kernel.body))


def centre(i, y, x):
    d = x[i] - x[i].max()
    y[i] = d * d.sum()


def mirror(i, y, x):
    y[i] = x[i] * 2
    y[i, 0] += y[i, -1]
    y[i] += y[i, ::-1]


def ragged(i, y, lengths):
    table = np.zeros(lengths[i], np.int32)
    table[i % len(table)] = i
    table += table[::-1]
    y[i] = table.sum() + table[-1]


@pytest.mark.needs_pass("array-teams")
def test_a_team_runs_an_item_that_has_long_rows(any_gpu):
    assert run(any_gpu, centre, numbers(3, 100), numbers(3, 100)).kernel.team > 1


def test_short_rows_keep_a_thread_each(warps):
    assert run(warps, centre, numbers(20, 4), numbers(20, 4)).kernel.team == 1


@pytest.mark.needs_pass("array-loops")
def test_no_whole_array_node_is_left(warps):
    lowered = run(warps, mirror, numbers(3, 100), numbers(3, 100))
    assert not count(lowered, ir.Each | ir.Allocate | ir.Reserve)


@pytest.mark.filterwarnings("ignore::kernelabstractions.RecompileWarning")
@pytest.mark.parametrize("body", [centre, mirror])
def test_lengths_around_those_of_whole_rounds(warps, body):
    for length in (128, 127, 129, 124, 132, 96, 65, 64, 256, 260, 1):
        run(warps, body, numbers(2, length), numbers(2, length))


def test_only_aligned_rows_move_as_vectors(warps):
    given = numbers(2, 136), numbers(2, 136)
    assert count(run(warps, centre, *given, view=np.s_[:, :128]), ir.LoadVector)
    for view in (np.s_[:, 1:129], np.s_[:, :126], np.s_[:, 127::-1]):
        assert not count(run(warps, centre, *given, view=view), ir.LoadVector)
    assert not count(run(warps, centre, numbers(2, 130), numbers(2, 130), view=np.s_[:, :128]), ir.LoadVector)


def test_a_row_is_loaded_once_for_all_its_passes(warps):
    lowered = run(warps, centre, numbers(2, 128), numbers(2, 128))
    assert count(lowered, ir.LoadVector) == count(lowered, ir.StoreVector) > 0


def test_a_shorter_loop_leaves_the_rest_of_a_row_in_registers_alone(warps):
    def body(i, y, x):
        row = x[i] * 2
        row[:70] = 1
        y[i] = row

    run(warps, body, numbers(2, 128), numbers(2, 128))


def test_few_items_with_very_long_rows_get_several_warps(any_gpu):
    for body in (centre, mirror):
        lowered = run(any_gpu, body, numbers(1, 1100), numbers(1, 1100))
        assert lowered.kernel.team > any_gpu.capabilities.sub_group_size


def test_teams_that_share_a_group_keep_their_temporaries_apart(warps):
    lowered = run(warps, mirror, numbers(131, 70), numbers(131, 70))
    assert 1 < lowered.kernel.team < warps.launched[-1][1].group[0]


def test_a_range_of_two_axes(any_gpu):
    def body(at, y, x):
        y[at] = x[at][::-1] * x[at].sum()

    assert run(any_gpu, body, numbers(2, 3, 90), numbers(2, 3, 90), items=(2, 3)).kernel.team > 1


def test_a_failure_stops_the_whole_team_and_no_other(any_gpu):
    def body(i, y, x, at):
        total = x[at[i]].sum()
        y[i] = total

    x, at = numbers(50), np.zeros((5, 200), np.int32)
    at[2, 133], y = 50, ka.zeros(any_gpu, (5, 200), np.float32)
    with pytest.raises(IndexError, match=r"work-item 2\b"):
        each_item(any_gpu)(body, y, ka.asarray(any_gpu, x), ka.asarray(any_gpu, at), ndrange=5)
        ka.synchronize(any_gpu)
    assert any_gpu.launched[-1][0].kernel.team > 1
    assert (ka.to_numpy(y).T == 200 * x[0] * (np.arange(5) != 2)).all()


@pytest.mark.parametrize("has_warps", [False, True])
def test_a_launch_is_split_so_that_its_heap_fits(make_gpu, warps, has_warps):
    backend = make_gpu(room=1 << 23, **({"nodes": warps.traits.nodes} if has_warps else {}))
    lowered = run(backend, ragged, np.zeros(11, np.int32), np.arange(11) * 9 + 1)
    assert lowered.heap and len(backend.launched) > 1


def test_a_split_launch_of_two_axes_reuses_a_heap_of_known_size(make_gpu):
    def body(at, y, n):
        table = np.empty(n.shape[0] * 10_000, np.int32)
        table[-1 - at[0]] = at[1]
        y[at] = table[-1 - at[0]] + 1

    backend = make_gpu(room=1 << 23)
    lowered = run(backend, body, np.zeros((3, 5), np.int32), np.zeros(3), items=(3, 5))
    assert lowered.heap.per_item >= 120_000 and len(backend.launched) > 1


def test_a_full_heap_fails_only_the_item_that_asks_too_much(make_gpu):
    backend = make_gpu(room=1 << 23)
    y = ka.zeros(backend, 3, np.int32)
    with pytest.raises(MemoryError, match=r"(?s)`table`.*work-item 0\b"):
        each_item(backend)(ragged, y, ka.asarray(backend, np.array([1 << 30, 5, 5])), ndrange=3)
        ka.synchronize(backend)
    assert ka.to_numpy(y).tolist() == [0, 2, 4]


def test_a_device_with_no_barriers_or_sub_groups(make_gpu):
    backend = make_gpu(gpu=False, runs_barriers=False)
    backend.capabilities = dataclasses.replace(
        backend.capabilities, sub_group_size=None, ordered_sub_groups=False
    )
    assert run(backend, mirror, numbers(3, 100), numbers(3, 100)).kernel.team == 1
    run(backend, ragged, np.zeros(5, np.int32), np.arange(5) * 40 + 1)
