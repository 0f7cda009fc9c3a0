"""Atomic operations on global and local memory."""

import numpy as np
import pytest

import kernelinterface as ki

from .._compare import assert_same
from .._values import edges, pairs, sample

EACH_TYPE = [
    *(
        pytest.param(t, marks=[pytest.mark.needs(f"atomic {t}"), pytest.mark.quick])
        for t in ("int32", "float32")
    ),
    *(
        pytest.param(t, marks=pytest.mark.needs(f"atomic {t}"))
        for t in ("uint32", "int64", "uint64", "float64")
    ),
]
SHORT_TYPES = [pytest.param(t, marks=pytest.mark.needs(f"atomic {t}")) for t in ("float16", "bfloat16")]
ON_THE_HOST = {
    "add": lambda old, value: old + value,
    "sub": lambda old, value: old - value,
    "min": min,
    "max": max,
    "swap": lambda old, value: value,
    "and": lambda old, value: old & value,
    "or": lambda old, value: old | value,
    "xor": lambda old, value: old ^ value,
}


def names_for(dtype):
    return list(ON_THE_HOST)[: 5 if ki.dtype_kind(np.dtype(dtype)) == "f" else None]


def operations(names):
    return tuple(getattr(ki, f"atomic_{name}") for name in names)


def exchange(array, index, new):
    """Compare-and-swap with the element's own bits, which must succeed, for NaN too."""
    return ki.atomic_cas(array, index, ki.atomic_load(array, index), new)


def compare_with_zero(array, index, new):
    return ki.atomic_cas(array, index, 0, new)


def overwrite(array, index, new):
    old = ki.atomic_load(array, index)
    ki.atomic_store(array, index, new)
    return old


def apply_alone(updates, cells, olds, values):
    i, lid = ki.get_global_id().x, ki.get_local_id().x
    tile = ki.localmem(ki.get_local_size().x, cells.dtype)
    for k in ki.unroll(range(len(updates))):
        olds[0, k, i] = updates[k](cells, (0, k, i), values[i])
        tile[lid] = cells[1, k, i]
        olds[1, k, i] = updates[k](tile, lid - len(tile), values[i])
        cells[1, k, i] = tile[lid]


@pytest.mark.parametrize("dtype", [*EACH_TYPE, *SHORT_TYPES])
def test_each_operation_updates_and_returns_the_old_value(device, dtype):
    values = edges(dtype)
    start, values = pairs(
        values[values != np.finfo(dtype).tiny] if ki.dtype_kind(values.dtype) == "f" else values
    )
    references = {name: ON_THE_HOST[name] for name in names_for(dtype)}
    updates = (*operations(references), exchange, overwrite, compare_with_zero)
    references["cas of equal bits"] = references["store"] = ON_THE_HOST["swap"]
    references["cas with 0"] = lambda old, value: old if any(old.tobytes()) else value
    before = np.broadcast_to(start, (2, len(updates), len(start)))
    cells, olds = device.put(before), device.output(before.shape, dtype)
    device.run(apply_alone, updates, cells, olds, device.put(values), items=len(start), group=16)
    device.expect(olds, before, "the old value at [global or local, operation, item]")
    for space, results in zip(("global", "local"), device.get(cells)):
        for result, (name, reference) in zip(results, references.items()):
            with np.errstate(all="ignore"):
                assert_same(result, list(map(reference, start, values)), f"{name} in {space} memory")


def add_by_retrying(array, index, value):
    old = ki.atomic_load(array, index)
    while (seen := ki.atomic_cas(array, index, old, old + value)) != old:
        old = seen


def contend(updates, shared, per_group, bins, values):
    i, lid = ki.get_global_id().x, ki.get_local_id().x
    tile = ki.localmem((len(updates), 3), shared.dtype, fill=50)
    for k in ki.unroll(range(len(updates))):
        if bins[i] >= 0:
            updates[k](shared[k], bins[i], values[i])
            updates[k](tile, (k, bins[i]), values[i])
    ki.barrier()
    if lid < 3:
        for k in range(len(updates)):
            per_group[ki.get_group_id().x, k, lid] = tile[k, lid]


def contend_on_the_host(names, bins, values):
    cells = np.full((len(names), 3), 50, values.dtype)
    with np.errstate(over="ignore"):
        for row, name in zip(cells, names):
            for at, value in zip(bins[bins >= 0], values[bins >= 0]):
                row[at] = ON_THE_HOST[name](row[at], value)
    return cells


@pytest.mark.parametrize("dtype", EACH_TYPE)
def test_no_update_is_lost_under_contention(device, dtype):
    names = [name for name in names_for(dtype) if name != "swap"]
    updates, names = (*operations(names), add_by_retrying), [*names, "add"]
    bins, values = sample(150, np.int32, 1) % 4 - 1, sample(150, dtype)
    shared, per_group = (
        device.put(np.full((len(names), 3), 50, dtype)),
        device.output((3, len(names), 3), dtype),
    )
    device.run(contend, updates, shared, per_group, device.put(bins), device.put(values), items=150, group=64)
    device.expect(shared, contend_on_the_host(names, bins, values), f"global memory, by rows {names}")
    groups = [contend_on_the_host(names, bins[at : at + 64], values[at : at + 64]) for at in (0, 64, 128)]
    device.expect(per_group, groups, f"local memory, by group and rows {names}")


def take_tickets(counter, tickets, holder, previous):
    i = ki.get_global_id().x
    tickets[i] = ki.atomic_add(counter, 0, 1)
    previous[i] = ki.atomic_swap(holder, 0, i)
    if i % 3 == 0:
        ki.atomic_add(counter, 1, 2)


@pytest.mark.quick
@pytest.mark.needs("atomic int32")
@pytest.mark.parametrize("items", [333, pytest.param(1_000_003, marks=pytest.mark.needs("compiled"))])
def test_every_item_sees_a_different_old_value(device, items):
    counter, holder = device.zeros(2, np.int32), device.put(np.int32([-1]))
    tickets, previous = device.output(items, np.int32), device.output(items, np.int32)
    device.run(take_tickets, counter, tickets, holder, previous, items=items)
    device.expect(counter, [items, 2 * len(range(0, items, 3))])
    assert_same(np.sort(device.get(tickets)), np.arange(items), "the sorted tickets")
    assert_same(
        np.sort(np.append(*device.get((previous, holder)))), np.arange(-1, items), "the swapped values"
    )


def sum_in_the_last_group(total, partial, finished, x):
    group, groups = ki.get_group_id().x, ki.get_num_groups().x
    ki.atomic_add(partial, group, x[ki.get_global_id().x])
    ki.fence()
    ki.barrier()
    if ki.get_local_id().x == 0:
        ki.fence()
        if ki.atomic_add(finished, 0, 1) == groups - 1:
            ki.fence()
            for other in range(groups):
                total[0] += ki.atomic_load(partial, other)


@pytest.mark.needs("atomic int32")
def test_a_fence_publishes_earlier_writes(device):
    x = sample(160, np.int32)
    total, partial, finished = (device.zeros(n, np.int32) for n in (1, 10, 1))
    device.run(sum_in_the_last_group, total, partial, finished, device.put(x), items=160, group=16)
    device.expect(total, [x.sum()])


def scatter(grid, rows, columns):
    i = ki.get_global_id().x
    ki.atomic_add(grid, (rows[i], columns[i]), 0.5)


@pytest.mark.needs("atomic float32")
def test_atomics_follow_strides_and_check_indices(device):
    rows, columns = sample(90, np.int8) % 6 - 3, sample(90, np.uint8, 1) % 4
    parent, expected = device.zeros((8, 3), np.float32), np.zeros((8, 3))
    device.run(scatter, parent[::-2].T, device.put(rows), device.put(columns), items=90)
    np.add.at(expected[::-2].T, (rows, columns), 0.5)
    device.expect(parent, expected)
    with device.raises(IndexError):
        device.run(scatter, parent[::-2].T, device.put(rows), device.put(columns + 4), items=90)
    device.expect(parent, expected)


def add_everywhere(cells, records, olds, where):
    i, lid = ki.get_global_id().x, ki.get_local_id().x
    tile, k = ki.localmem(5, cells.dtype, fill=0), where[i]
    ki.atomic_add(tile, k, 1)
    olds[i] = ki.atomic_add(cells[0], k, 1)
    ki.atomic_sub(records["x"], k, 1)
    ki.barrier()
    if lid < 5:
        ki.atomic_add(cells[1], lid, tile[lid])


@pytest.mark.parametrize("dtype", SHORT_TYPES)
def test_sums_of_short_floats_leave_their_neighbours_alone(device, dtype):
    """The neighbours are NaNs, whose bits an addition of 0 would change."""
    where, nan = sample(200, np.int32) % 5, 0xFF81
    counts, records = np.bincount(where), np.zeros(5, [("x", dtype), ("tag", np.uint16)])
    records["tag"] = nan
    for part in (np.s_[1:11], np.s_[2:12], np.s_[1:21:2]):
        host = np.full(22, nan, np.uint16).view(dtype)
        host[part] = 0
        whole, fields, olds = device.put(host), device.put(records), device.output(200, dtype)
        cells = whole[part].reshape(2, 5)
        device.run(add_everywhere, cells, fields, olds, device.put(where), items=200, group=50)
        host[part] = np.tile(counts, 2)
        assert device.get(whole).tobytes() == host.tobytes()
        assert device.get(fields).tolist() == [(-count, nan) for count in counts]
        tickets = device.get(olds).astype(int)
        assert all(sorted(tickets[where == k]) == [*range(count)] for k, count in enumerate(counts))
