"""Sub-groups. Each kernel records which sub-group and lane an item is, and the host works from that."""

import itertools
import operator

import numpy as np
import pytest

import kernelinterface as ki

from .._compare import assert_same
from .._values import sample

ITEMS = 200
with_sub_groups = pytest.mark.needs("sub_group_size")
SHARES = pytest.mark.parametrize("share", [100, 60], ids=["all-live", "some-live"])


def note_place(places, i):
    places[i, 0] = ki.get_group_id().x
    places[i, 1] = ki.get_sub_group_id()
    places[i, 2] = ki.get_sub_group_local_id()


def sub_groups(places, live):
    """For each sub-group, its live items by lane, in lane order."""
    found = {}
    for item in sorted(np.flatnonzero(live), key=lambda item: places[item, 2]):
        found.setdefault(tuple(places[item, :2]), {})[int(places[item, 2])] = item
    return found.values()


def run_ragged(device, function, share, *args):
    """Run two groups and a part of a third, each with a partly empty sub-group."""
    group = min(device.capabilities.sub_group_size * 3 // 2 + 1, device.capabilities.max_group_size)
    items = min(2 * group + 3, ITEMS)
    live = (sample(ITEMS, np.int32, 5) < share) & (np.arange(ITEMS) < items)
    places = device.zeros((ITEMS, 3))
    device.run(function, places, device.put(live), *args, items=items, group=group)
    return sub_groups(device.get(places), live)


def record_ids(places, sizes):
    x, y, _ = ki.get_global_id()
    i = y * ki.get_global_size().x + x
    note_place(places, i)
    sizes[i, 0], sizes[i, 1] = len(ki.private(ki.get_sub_group_size(), np.int8)), ki.get_num_sub_groups()


@with_sub_groups
@pytest.mark.parametrize("group", [(64, 1), (21, 1), (5, 6)], ids=str)
def test_ids_tell_a_groups_items_apart(device, group):
    width, size = device.capabilities.sub_group_size, group[0] * group[1]
    places, sizes = device.output((2 * size, 3)), device.output((2 * size, 2))
    ki.launch(
        device.backend, record_ids, places, sizes, numgroups=2, workgroupsize=group, sub_group_size=width
    )
    places, sizes = device.get((places, sizes))
    assert (sizes == [width, len(set(places[:, 1]))]).all()
    assert len(set(map(tuple, places))) == 2 * size
    assert ((0 <= places[:, 1:]) & (places[:, 1:] < sizes[:, ::-1])).all()
    if device.capabilities.ordered_sub_groups:
        assert_same(places[places[:, 0] == 0, 1], np.arange(size) // width, "the sub-group id")


def shuffle(places, live, outs, sources, lanes):
    i = ki.get_global_id().x
    if not live[i]:
        return
    note_place(places, i)
    for k in ki.unroll(range(len(outs))):
        value = sources[k][i]
        outs[k][i, 0] = ki.shfl(value, lanes[i])
        outs[k][i, 1] = ki.shfl_down(value, 1)
        outs[k][i, 2] = ki.shfl_up(value, 2)
        outs[k][i, 3], outs[k][i, 4] = ki.shfl_xor((value, value), 3)[1], ki.shfl(value, 0)


@with_sub_groups
@SHARES
@pytest.mark.parametrize(
    "dtypes",
    [
        pytest.param((np.float32, np.int64), marks=pytest.mark.quick),
        (np.bool_, np.int8, np.float16, np.complex128),
    ],
    ids=["common", "others"],
)
def test_shuffles(device, dtypes, share):
    sources = [sample(ITEMS, dtype) for dtype in device.supported(*dtypes)]
    sources = [source * -0x100000001 if source.dtype == np.int64 else source for source in sources]
    lanes = sample(ITEMS, np.int32, 2) % (device.capabilities.sub_group_size + 4) - 2
    outs = tuple(device.zeros((ITEMS, 5), source.dtype) for source in sources)
    found = run_ragged(device, shuffle, share, outs, tuple(map(device.put, sources)), device.put(lanes))
    for out, source in zip(outs, sources):
        expected = np.zeros(out.shape, source.dtype)
        for members in found:
            for lane, item in members.items():
                wanted = (lanes[item], lane + 1, lane - 2, lane ^ 3, 0)
                expected[item] = [source[members.get(other, item)] for other in wanted]
        device.expect(out, expected, f"{source.dtype} at [item, (shfl, down, up, xor, broadcast)]")


def vote(places, live, out, flags):
    i = ki.get_global_id().x
    if not live[i]:
        return
    note_place(places, i)
    out[i, 0] = ki.sub_group_ballot(flags[i])
    out[i, 1] = ki.sub_group_any(flags[i])
    out[i, 2] = ki.sub_group_all(flags[i])


@pytest.mark.quick
@with_sub_groups
@SHARES
@pytest.mark.parametrize("true", [0, 10, 50, 100])
def test_votes(device, true, share):
    flags = sample(ITEMS, np.int32, 3) < true
    out, expected = device.zeros((ITEMS, 3), np.uint64), np.zeros((ITEMS, 3), np.uint64)
    for members in run_ragged(device, vote, share, out, device.put(flags)):
        items = list(members.values())
        ballot = sum(1 << lane for lane, item in members.items() if flags[item])
        expected[items] = np.array([ballot, int(flags[items].any()), int(flags[items].all())], np.uint64)
    device.expect(out, expected, "[item, (ballot, any, all)]")


def append_digits(a, b):
    """Associative but not commutative: a number and its scale, modulo 2**32."""
    return a[0] * b[1] + b[0], a[1] * b[1]


def fold(places, live, out, x):
    i = ki.get_global_id().x
    if not live[i]:
        return
    note_place(places, i)
    out[i, 0] = ki.sub_group_reduce(operator.add, x[i])
    out[i, 1] = ki.sub_group_reduce(append_digits, (x[i], np.uint32(101)))[0]
    out[i, 2] = ki.sub_group_scan(append_digits, (x[i], np.uint32(101)))[0]


@with_sub_groups
@SHARES
def test_reduce_and_scan_go_in_lane_order(device, share):
    x = sample(ITEMS, np.uint32)
    out, expected = device.zeros((ITEMS, 3), np.uint32), np.zeros((ITEMS, 3), np.uint32)
    for members in run_ragged(device, fold, share, out, device.put(x)):
        items = list(members.values())
        scan = [n % 2**32 for n, _ in itertools.accumulate(((int(x[i]), 101) for i in items), append_digits)]
        expected[items] = [(x[items].sum(), scan[-1], prefix) for prefix in scan]
    device.expect(out, expected, "[item, (sum, reduce, scan)]")


def exchange_in_turns(places, live, out, turns):
    """Sub-groups make different numbers of turns: only the items of one must stay together."""
    i, sub_group, lane = ki.get_global_id().x, ki.get_sub_group_id(), ki.get_sub_group_local_id()
    size = ki.get_sub_group_size()
    slots = ki.localmem((ki.get_local_size().x, size), np.int16, fill=0)[sub_group]
    if not live[i]:
        return
    note_place(places, i)
    turns[i] = sub_group + 1
    for turn in range(sub_group + 1):
        slots[lane] = i + turn
        ki.sub_group_barrier()
        out[i] += slots[(lane + 1) % size] + ki.sub_group_reduce(operator.add, 1)
        ki.sub_group_barrier()


@with_sub_groups
@SHARES
def test_a_sub_group_barrier_orders_memory(device, share):
    out, expected = device.zeros(ITEMS), np.zeros(ITEMS, int)
    turns = device.zeros(ITEMS)
    found = run_ragged(device, exchange_in_turns, share, out, turns)
    turns = device.get(turns)
    for members in found:
        for lane, item in members.items():
            other = members.get((lane + 1) % device.capabilities.sub_group_size)
            expected[item] = sum(
                len(members) + (0 if other is None else other + turn) for turn in range(turns[item])
            )
    device.expect(out, expected)


def work_queue(out, taken):
    """Only a sub-group's first lane can end the loop."""
    job = np.int32(0)
    while job < 9:
        if ki.get_sub_group_local_id() == 0:
            job = ki.atomic_add(taken, 0, 1)
            out[job] = job
        job = ki.shfl(job, 0)


@with_sub_groups
@pytest.mark.needs("atomic int32")
def test_a_loop_that_waits_for_a_failed_lane_never_hangs(device):
    out, width = device.output(10), device.capabilities.sub_group_size
    device.run(work_queue, out, device.zeros(1, np.int32), items=width, group=width)
    device.expect(out, np.arange(10))
    with device.raises(IndexError):
        device.run(work_queue, out[:5], device.zeros(1, np.int32), items=width, group=width)


def ask_for_the_width(out):
    out[0] = ki.get_sub_group_size()


def test_only_the_declared_width_is_on_offer(device):
    width, out = device.capabilities.sub_group_size, device.output(1)
    with pytest.raises(ValueError, match="sub_group_size"):
        ki.launch(device.backend, ask_for_the_width, out, numgroups=1, sub_group_size=2 * (width or 1))
    if width is None:
        with pytest.raises(ki.CompileError, match="sub.group"):
            ki.launch(device.backend, ask_for_the_width, out, numgroups=1)
    else:
        ki.launch(device.backend, ask_for_the_width, out, numgroups=1)
        device.expect(out, [width])
