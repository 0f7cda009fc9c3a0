"""Barriers go on without the items that are not live, raise if the others diverge, and never hang."""

import numpy as np
import pytest

import kernelinterface as ki

from .._device import require
from .._values import sample


def total_of(tile, value):
    tile[ki.get_local_id().x] = value
    ki.barrier()
    total = 0
    for other in tile:
        total += other
    ki.barrier()
    return total


def leave_in_turn(out, x, last_turn):
    """Each item sums the tile once a turn. One that has returned leaves its last value there."""
    i = ki.get_global_id().x
    tile = ki.localmem(ki.get_local_size().x, np.int64, fill=0)
    if last_turn[i] < 0:
        return
    for turn in range(3):
        out[i] += total_of(tile, x[i] + turn)
        if turn == last_turn[i]:
            return
    out[i] += total_of(tile, 1)


def leave_in_turn_on_the_host(x, last_turn):
    out, tile = np.zeros_like(x), np.zeros_like(x)
    for turn in range(4):
        live = last_turn >= turn
        tile[live] = (x + turn)[live] if turn < 3 else 1
        out[live] += tile.sum()
    return out


@pytest.mark.parametrize("leaving", ["none", "some", "all-but-one", "first", "all"])
@pytest.mark.parametrize("items", [40, pytest.param(43, marks=pytest.mark.quick), 21])
def test_barriers_go_on_without_padding_and_returned_items(device, items, leaving):
    x, i = sample(items, np.int64), np.arange(items)
    last_turn = {
        "none": 9 + 0 * i,
        "some": sample(items, np.int64, 1) % 6 - 1,
        "all-but-one": np.where(i % 20 == 13, 9, -1),
        "first": np.where(i % 20 == 0, -1, 9),
        "all": i % 3 - 1,
    }[leaving]
    out = device.zeros(items)
    device.run(leave_in_turn, out, device.put(x), device.put(last_turn), items=items, group=20)
    groups = [
        leave_in_turn_on_the_host(x[at : at + 20], last_turn[at : at + 20]) for at in range(0, items, 20)
    ]
    device.expect(out, np.concatenate(groups))


def guided(out, conditions, turns):
    """Whether its barriers are valid depends on the data alone, so no compiler can prove it."""
    i = ki.get_global_id().x
    tile = ki.localmem(8, np.int64, fill=0)
    total = 0
    if conditions[i]:
        total += total_of(tile, i)
    else:
        total -= total_of(tile, 1)
    turn = 0
    while turn < turns[i]:
        turn += 1
        if turn == 2:
            continue
        total += total_of(tile, turn)
        if turn == 4:
            break
    out[i] = total


def run_guided(device, conditions, turns):
    out = device.output(len(turns))
    device.run(guided, out, device.put(conditions, bool), device.put(turns), items=len(turns), group=8)
    return out


@pytest.mark.quick
def test_valid_barriers_need_no_proof(device):
    conditions, turns, sizes = [True, False, True, False], [0, 3, 9, 1], [8, 8, 8, 3]
    out = run_guided(device, np.repeat(conditions, sizes), np.repeat(turns, sizes))
    device.expect(out, np.repeat([28, -8 + 8 * 4, sum(range(16, 24)) + 8 * 8, 0], sizes))


@pytest.mark.parametrize(
    ("conditions", "turns"),
    [([1, 0] * 4, [0] * 8), ([1] * 7 + [0], [0] * 8), ([1] * 8, [1] * 7 + [3]), ([1] * 8, [0] + [1] * 7)],
    ids=["two-barriers", "one-item-astray", "one-item-loops-on", "one-item-skips-the-loop"],
)
def test_divergent_barriers_raise_and_never_hang(device, conditions, turns):
    with device.raises(ki.BarrierError):
        run_guided(device, [1] * 8 + conditions + [1] * 3, [1] * 8 + turns + [1] * 3)
    device.expect(run_guided(device, [0] * 19, [0] * 19), [-8] * 16 + [-3] * 3, "the next launch")


def odd_items_wait(out):
    if ki.get_local_id().x % 2:
        ki.barrier()
    out[ki.get_global_id().x] = 1


def different_iterations(out):
    for turn in range(2):
        if ki.get_local_id().x % 2 == turn:
            ki.barrier()
    out[ki.get_global_id().x] = 1


def wait_unless(skip):
    if skip:
        return
    ki.barrier()


def a_helper_returns(out):
    wait_unless(ki.get_local_id().x == 3)
    out[ki.get_global_id().x] = 1


@pytest.mark.parametrize(
    "function",
    [pytest.param(odd_items_wait, marks=pytest.mark.quick), different_iterations, a_helper_returns],
)
def test_all_live_items_must_reach_the_same_barrier(device, function):
    with device.raises(ki.BarrierError, match=r"test_live_items\.py"):
        device.run(function, device.output(8), items=8, group=8)


def the_rest_return(out):
    i, lid = ki.get_global_id().x, ki.get_local_id().x
    tile = ki.localmem(8, np.int64)
    if lid < 5:
        tile[lid] = i
        ki.barrier()
        out[i] = tile[4 - lid]
    else:
        out[i] = -1
        return


def test_a_branch_may_hold_a_barrier_if_the_other_items_return(device):
    out = device.output(16)
    device.run(the_rest_return, out, items=16, group=8)
    device.expect(out, [4, 3, 2, 1, 0, -1, -1, -1, 12, 11, 10, 9, 8, -1, -1, -1])


def fail_between_barriers(out, x, picks):
    i = ki.get_global_id().x
    tile = ki.localmem(8, np.int64, fill=0)
    for turn in range(3):
        out[i] += total_of(tile, x[picks[i] * turn])


@pytest.mark.quick
@pytest.mark.parametrize("failing", [[0], [5, 6], list(range(8, 16)), [18]], ids=str)
def test_a_failing_item_hangs_no_barrier(device, failing):
    picks, x = np.zeros(19, np.int64), device.put([1, 2, 3])
    out = device.zeros(19)
    with device.raises(IndexError):
        device.run(
            fail_between_barriers, out, x, device.put(np.isin(range(19), failing) * 7), items=19, group=8
        )
    out = device.zeros(19)
    device.run(fail_between_barriers, out, x, device.put(picks), items=19, group=8)
    device.expect(out, [24] * 16 + [9] * 3, "the next launch")


def pass_by_and_return(out, x):
    i, lid = ki.get_global_id().x, ki.get_local_id().x
    tile = ki.localmem(8, np.int64, fill=0)
    if lid < 4:
        ki.barrier()
        out[i] = tile[7 - lid] + out[i + 4]
    if lid >= 4:
        tile[lid], out[i] = x[i], 100
        return


@pytest.mark.quick
def test_a_barrier_waits_for_items_that_pass_it_by_and_return(device):
    x, out = sample((2, 8), np.int64), device.output(16)
    device.run(pass_by_and_return, out, device.put(x.ravel()), items=16, group=8)
    device.expect(out, np.hstack([x[:, :3:-1] + 100, np.full((2, 4), 100)]).ravel())


def hand_over(out, x):
    """A tree sum whose items publish their totals only as they drop out."""
    lid = ki.get_local_id().x
    tile = ki.localmem(32, np.int64, fill=0)
    total, stride = x[ki.get_global_id().x], 16
    while lid < stride:
        ki.barrier()
        total += tile[lid + stride]
        stride //= 2
    tile[lid] = total
    if lid == 0:
        out[ki.get_group_id().x] = total
    return


def test_a_barrier_waits_for_items_that_leave_its_loop_and_return(device):
    x, out = sample(75, np.int64), device.output(3)
    device.run(hand_over, out, device.put(x), items=75, group=32)
    device.expect(out, [x[:32].sum(), x[32:64].sum(), x[64:].sum()])


def sit_out(out, first_absence, last_turn):
    """An item skips the barriers from some turn on, and goes round alone until its last."""
    lid = ki.get_local_id().x
    tile = ki.localmem(8, np.int64, fill=0)
    for turn in range(4):
        if turn == last_turn[lid]:
            tile[lid] = out[lid]
            return
        out[lid] += 1
        if turn >= first_absence[lid]:
            continue
        ki.barrier()
        out[lid] += 10 * tile[7]
        ki.barrier()


def test_a_barrier_waits_for_an_item_through_later_iterations(device):
    first_absence = device.put([9] * 7 + [1])
    out = device.zeros(8)
    device.run(sit_out, out, first_absence, device.put([9] * 7 + [3]), items=8, group=8)
    device.expect(out, [4 + 3 * 30] * 7 + [3])
    with device.raises(ki.BarrierError, match=r"test_live_items\.py"):
        device.run(sit_out, device.zeros(8), first_absence, device.put([9] * 8), items=8, group=8)


def wait_for_a_flag(out, ending):
    lid = ki.get_local_id().x
    flag = ki.localmem(1, np.int64, fill=0)
    while lid > 0:
        ki.barrier()
        if flag[0]:
            break
    out[lid] = 1
    if lid == 0:
        flag[0] = 1
        assert ending[0] != 1, "it gave up"
        if ending[0] == 2:
            return


def test_a_loop_that_waits_for_an_absent_item_never_hangs(device):
    out = device.output(8)
    with device.raises(ki.BarrierError):
        device.run(wait_for_a_flag, out, device.put([0]), items=8, group=8)
    with device.raises(AssertionError, match="gave up"):
        device.run(wait_for_a_flag, out, device.put([1]), items=8, group=8)
    out = device.output(8)
    device.run(wait_for_a_flag, out, device.put([2]), items=8, group=8)
    device.expect(out, [1] * 8)


def lanes_pass_by(out, returns):
    i, lane = ki.get_global_id().x, ki.get_sub_group_local_id()
    tile = ki.localmem(ki.get_num_sub_groups(), np.int64, fill=0)
    if lane > 0:
        ki.sub_group_barrier()
        out[i] = tile[ki.get_sub_group_id()]
    if lane == 0:
        tile[ki.get_sub_group_id()] = out[i] = 7
        if returns[0]:
            return


def test_a_sub_group_barrier_waits_for_lanes_that_pass_it_by(device):
    require(device.capabilities, "sub_group_size")
    items = 2 * device.capabilities.sub_group_size
    out = device.output(items)
    device.run(lanes_pass_by, out, device.put([1]), items=items, group=items)
    device.expect(out, [7] * items)
    if items > 2:
        with device.raises(ki.BarrierError):
            device.run(lanes_pass_by, out, device.put([0]), items=items, group=items)


def endless_loops(out, x, loop, n):
    """Only the failure of every item ends these loops."""
    i = ki.get_global_id().x

    def step():
        ki.barrier()
        out[i] += x[out[i]]

    if loop == 0:
        for _ in range(2**60):
            step()
    elif loop == 1:
        for _ in range(n >> 53):
            for _ in range(n >> 53):
                for _ in range(n >> 53):
                    for _ in range(n >> 53):
                        step()
    elif loop == 2:
        size = np.int64(1)
        while size < n:  # It wraps, and then stays at 0.
            step()
            size *= 2
    else:
        count = np.int32(0)
        while count < n:
            step()
            count += 1


def test_long_and_wrapping_loops_end_once_their_items_have_failed(device):
    for loop in range(4):
        out = device.zeros(11)
        with device.raises(IndexError):
            device.run(endless_loops, out, device.put([1] * 70), loop, 2**63 - 1, items=11, group=8)


def work_queue(out, taken, jobs, leader_stays):
    """Only the group's first item can end the loop."""
    is_leader = ki.get_local_id().x == 0
    job = ki.localmem(1, np.int32, fill=0)
    while leader_stays or not is_leader:
        if is_leader:
            job[0] = ki.atomic_add(taken, 0, 1)
        ki.barrier()
        number = job[0]
        ki.barrier()
        if number >= jobs:
            break
        if is_leader:
            out[number] = number


@pytest.mark.needs("atomic int32")
def test_a_loop_that_waits_for_a_failed_item_never_hangs(device):
    out = device.output(1100)
    device.run(work_queue, out, device.zeros(1, np.int32), 1100, True, items=3, group=3)
    device.expect(out, np.arange(1100))
    for error, leader_stays in ((IndexError, True), (ki.BarrierError, False)):
        with device.raises(error):
            device.run(work_queue, out[:5], device.zeros(1, np.int32), 9, leader_stays, items=3, group=3)


def long_loop_of_survivors(out, stays, n):
    i = ki.get_global_id().x
    if not stays[i]:
        return
    for _ in range(n):
        ki.barrier()
        out[i] += 1


def test_a_long_loop_runs_for_as_long_as_it_has_items(device):
    stays = np.arange(6) == 4
    out = device.zeros(6)
    device.run(long_loop_of_survivors, out, device.put(stays), 2500, items=6, group=3)
    device.run(long_loop_of_survivors, out, device.put(stays & False), 2**60, items=6, group=3)
    device.expect(out, 2500 * stays)
