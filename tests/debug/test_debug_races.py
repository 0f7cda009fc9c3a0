"""What the debug backend reports, and what it must not."""

import inspect
import operator
import threading
import tracemalloc

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelabstractions_debug import UnwrittenReadError


def debug():
    return ka.backend("debug")


def zeros(shape, dtype=np.int32):
    return ka.zeros(debug(), shape, dtype)


def run(function, *args, ndrange=8, group=None, **options):
    ka.kernel(function, padding="skip", **options)(debug(), group)(*args, ndrange=ndrange)
    ka.synchronize(debug())


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"line {first + next(k for k, line in enumerate(lines) if text in line)},"


def shift(a, b):
    i = ka.index()
    x = b[i + 1]
    a[i] = x


@pytest.mark.parametrize("inbounds", [False, True])
def test_a_race_names_both_lines_both_items_and_the_element(inbounds):
    a = zeros(9)
    with pytest.raises(ka.RaceError) as caught:
        run(shift, a, a, inbounds=inbounds)
    for part in ("work-item 0 reads b[1]", "work-item 1 writes a[1]", "global"):
        assert part in str(caught.value)
    assert line_of(shift, "x = b") in str(caught.value) and line_of(shift, "a[i] = x") in str(caught.value)


def test_views_race_only_where_they_overlap():
    a = zeros(20)
    run(shift, a[::2], a[1::2])
    run(shift, a[1:], a)
    with pytest.raises(ka.RaceError, match=r"(?s)writes a\[3\].*reads b\[6\]|reads b\[5\].*writes a\[4\]"):
        run(shift, a[9::-1], a[:10], ndrange=range(3, 8, 1))
    with pytest.raises(ka.RaceError):
        run(shift, a, a.restride((80,), (1,), dtype=np.uint8))


def test_fields_of_one_element_are_separate():
    def fields(a):
        if ka.index() == 0:
            a[0]["x"] = 1
        else:
            a[0]["y"] = 2

    a = zeros(1, [("x", "i1"), ("y", "f8")])
    run(fields, a, ndrange=2)
    assert ka.to_numpy(a).tolist() == [(1, 2.0)]


def reverse(a, wait: ka.Static):
    tile = ka.localmem((2, 4), np.int32)
    j, i = ka.index(ka.Local)
    tile[j, i] = i
    if wait:
        ka.barrier()
    a[ka.index()] = tile[1 - j, i]


def test_a_missing_barrier_is_a_race_and_not_an_unwritten_read():
    run(reverse, zeros((2, 8)), True, ndrange=(2, 8), group=(2, 4))
    with pytest.raises(ka.RaceError, match=r"(?s)local.*\(0, 0\) reads tile\[1, 0\].*\(1, 0\) writes"):
        run(reverse, zeros((2, 8)), False, ndrange=(2, 8), group=(2, 4))


def test_a_barrier_orders_its_own_group_only():
    def rotate(a, out):
        i = ka.index()
        a[i] = i
        ka.barrier()
        out[i] = a[(i + 1) % 8]

    run(rotate, zeros(8), zeros(8), group=8)
    with pytest.raises(ka.RaceError):
        run(rotate, zeros(8), zeros(8), group=4)


@pytest.mark.parametrize("reader", [0, 17, 62])
def test_one_early_reader_among_many_is_remembered(reader):
    def late_write(a, out, reader):
        i = ka.index()
        if i >= 64 or i == reader:
            out[i] = a[0]
        ka.barrier()
        if i == 127:
            a[0] = 1

    run(late_write, zeros(1), zeros(128), -1, ndrange=128, group=64)
    with pytest.raises(ka.RaceError, match=f"work-item {reader} reads"):
        run(late_write, zeros(1), zeros(128), reader, ndrange=128, group=64)


def test_a_sub_group_barrier_orders_its_own_sub_group_only():
    def swap(out, by_lane: ka.Static):
        tile = ka.localmem(8, np.int32)
        i = ka.index()
        slot = ki.get_sub_group_id() * ki.get_sub_group_size() + ki.get_sub_group_local_id() if by_lane else i
        tile[slot] = i
        ki.sub_group_barrier()
        out[i] = tile[slot ^ 1]

    run(swap, zeros(8), True, group=8)
    with pytest.raises(ka.RaceError):
        run(swap, zeros(8), False, group=8)


def test_a_write_before_a_return_is_ordered_by_the_next_barrier():
    def hand_over(out):
        tile = ka.localmem(1, np.int32)
        if ka.index() == 7:
            tile[0] = 5
            return
        ka.barrier()
        out[ka.index()] = tile[0]

    out = zeros(8)
    run(hand_over, out, group=8)
    assert ka.to_numpy(out).tolist() == [5] * 7 + [0]


@pytest.mark.parametrize("plain", [0, 7])
def test_atomics_race_only_with_plain_accesses(plain):
    def count(total, out, plain):
        if ka.index() == plain:
            out[0] = total[0]
        else:
            ka.atomic_add(total, 0, 1)

    run(count, zeros(1), zeros(1), -1)
    with pytest.raises(ka.RaceError, match=r"atomically updates total\[0\]"):
        run(count, zeros(1), zeros(1), plain)


def last_group_sums(x, partial, done, out, fenced: ka.Static):
    last = ka.localmem(1, np.int32)
    lid, groups = ka.index(ka.Local), ka.numgroups()[0]
    total = ka.group_reduce(operator.add, x[ka.index()])
    if lid == 0:
        partial[ka.index(ka.Group)] = total
        if fenced:
            ka.fence()
        last[0] = ka.atomic_add(done, 0, 1) == groups - 1
        ka.fence()
    ka.barrier()
    if last[0]:
        for g in range(lid, groups, 4):
            ka.atomic_add(out, 0, partial[g])
        if fenced and lid == 0:
            done[0] = 0


def test_a_fence_and_an_atomic_pass_a_message():
    x, out = ka.asarray(debug(), np.arange(80, dtype=np.int32)), zeros(1)
    run(last_group_sums, x, zeros(20), zeros(1), out, True, ndrange=80, group=4)
    assert out.item() == sum(range(80))
    with pytest.raises(ka.RaceError, match="partial"):
        run(last_group_sums, x, zeros(20), zeros(1), out, False, ndrange=80, group=4)


def test_a_fence_does_not_cover_later_writes():
    def too_late(data, flag):
        if ka.index() == 0:
            ka.fence()
            data[0] = 1
            ka.atomic_store(flag, 0, 1)
        elif ka.atomic_load(flag, 0):
            ka.fence()
            data[1] = data[0]

    with pytest.raises(ka.RaceError):
        run(too_late, zeros(2), zeros(1), ndrange=2)


@pytest.mark.parametrize(("size", "group"), [(1, 1), (13, 5), (70, 64)])
def test_group_operations_are_clean(size, group):
    def totals(out):
        for k in range(2):
            out[ka.index(), k] = ka.group_reduce(operator.add, 1) * 100 + ka.group_scan(operator.add, 1)

    out = zeros((size, 2))
    run(totals, out, ndrange=size, group=group)
    expected = [min(group, size - i // group * group) * 100 + i % group + 1 for i in range(size)]
    assert ka.to_numpy(out).T.tolist() == [expected] * 2


@pytest.mark.parametrize("allocate", [ka.localmem, ka.private])
def test_unwritten_memory_is_reported(allocate):
    def peek(out, at):
        scratch = allocate(4, np.int32)
        scratch[1] = 5
        out[0] = scratch[at]

    run(peek, zeros(1), 1, ndrange=1)
    with pytest.raises(UnwrittenReadError, match=r"work-item 0 reads scratch\[2\]") as caught:
        run(peek, zeros(1), 2, ndrange=1, inbounds=True)
    assert line_of(peek, "scratch[at]") in str(caught.value)


def test_an_unwritten_read_of_an_empty_array():
    def peek(out, at):
        stack = np.empty(3, np.int32)
        stack[:2] = 1
        out[0] = stack[at]

    run(peek, zeros(1), 1, ndrange=1)
    with pytest.raises(UnwrittenReadError, match=r"reads stack\[2\]"):
        run(peek, zeros(1), 2, ndrange=1)


@pytest.mark.parametrize("allocate", [ka.localmem, ka.private, np.empty])
def test_an_array_in_a_loop_does_not_inherit_the_last_one(allocate):
    def stale(out, writes):
        at = ka.index(ka.Local)
        for trip in range(3):
            scratch = allocate(2, np.int32)
            if trip < writes:
                scratch[at] = trip
            out[at] += scratch[at]

    run(stale, zeros(2), 3, ndrange=2, group=2)
    with pytest.raises(UnwrittenReadError, match=r"work-item 0 reads scratch\[0\]"):
        run(stale, zeros(2), 2, ndrange=2, group=2)


def test_a_group_does_not_inherit_local_memory():
    def stale(out):
        tile = ka.localmem(1, np.int32)
        if ka.index() == 0:
            tile[0] = 1
        ka.atomic_add(tile, 0, 1)

    with pytest.raises(UnwrittenReadError, match="work-item 1"):
        run(stale, zeros(1), ndrange=2, group=1)


def skipped_barrier(a):
    if ka.index() % 2:
        ka.barrier()


def two_barriers(a):
    if ka.index() % 2:
        ka.barrier()
    else:
        ka.barrier()


def other_iteration(a):
    for k in range(2):
        if k == ka.index() % 2:
            ka.barrier()


def part_of_a_sub_group(a):
    if ki.get_sub_group_local_id() == 0:
        ki.sub_group_barrier()
    ka.barrier()


@pytest.mark.parametrize("function", [skipped_barrier, two_barriers, other_iteration, part_of_a_sub_group])
def test_divergent_barriers(function):
    with pytest.raises(ka.BarrierError, match=function.__name__):
        run(function, zeros(1), group=8, inbounds=True)


@pytest.mark.parametrize("offset", [-1, 1])
def test_a_broken_inbounds_promise_is_reported(offset):
    def store(a, offset):
        a[ka.index() + offset] = 1

    with pytest.raises(IndexError):
        run(store, zeros(8), offset, inbounds=True)


def test_errors_and_output_wait_for_the_host(capsys):
    @ka.kernel
    def noisy(a):
        print("item", ka.index())
        a[ka.index()] = 1

    a = zeros(1)
    noisy(debug())(a, ndrange=2)
    ka.record_event(debug()).wait()
    assert capsys.readouterr().out == ""
    with pytest.raises(IndexError):
        ka.to_numpy(a)
    assert capsys.readouterr().out == "item 0\nitem 1\n"
    assert a.item() == 1


@pytest.mark.parametrize("order", ["nothing", "event", "synchronize", "disjoint"])
def test_another_threads_work_needs_ordering(order):
    a, events = zeros(18), []

    def produce():
        ka.kernel(shift)(debug())(a[:9], zeros(9), ndrange=8)
        events.append(ka.record_event(debug()))
        if order == "synchronize":
            ka.synchronize(debug())

    thread = threading.Thread(target=produce)
    thread.start()
    thread.join()
    if order == "event":
        ka.wait_event(debug(), events[0])
    if order == "nothing":
        with pytest.raises(ka.RaceError, match="between threads"):
            ka.to_numpy(a)
    else:
        assert not ka.to_numpy(a[9:] if order == "disjoint" else a).any()


def test_untouched_memory_is_not_tracked():
    a, b = ka.allocate(debug(), 1 << 26, np.uint8), zeros(9, np.uint8)
    run(shift, a, b)
    tracemalloc.start()
    try:
        run(shift, a, b)
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()
