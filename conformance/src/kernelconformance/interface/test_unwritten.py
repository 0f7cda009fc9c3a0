"""Local and private memory reads as zero until it is written.

Each kernel then spoils its arrays, for the next item or group that gets the same memory.
"""

import numpy as np
import pytest

import kernelinterface as ki

GROUP, ITEMS = 8, 512
PLACE = np.arange(ITEMS) % GROUP


def expect(device, function, expected, *args, items=ITEMS):
    """A backend may report the read instead."""
    __tracebackhide__ = True
    out = device.zeros(len(expected), np.int32)
    try:
        device.run(function, out, *args, items=items, group=GROUP)
    except RuntimeError as error:
        if "unwritten" not in str(error):
            raise
    else:
        device.expect(out, expected)


def ids():
    return ki.get_global_id().x, ki.get_local_id().x


@pytest.mark.quick
@pytest.mark.needs("atomic int32")
def test_a_counter_in_local_memory(device):
    def count(out):
        total = ki.localmem(1, np.int32)
        ki.atomic_add(total, 0, 1)
        ki.barrier()
        out[ids()[0]] = total[0]

    expect(device, count, np.full(ITEMS, GROUP))


def write_some(tile, at, x):
    if x > 0:
        tile[at] = 1


def write_crossed(tile, at, x):
    if x > 0:
        tile[at] = 1
    else:
        tile[GROUP - 1 - at] = 1


def write_first(tile, at, x):
    if at < GROUP - 1:
        tile[at] = 1


def write_until(tile, at, x):
    for k in range(2):
        if x <= 0:
            break
        tile[at] = 1 + 0 * k


@pytest.mark.parametrize("write", [write_some, write_crossed, write_first, write_until])
def test_elements_that_a_branch_passes_over(device, write):
    def kernel(out, x):
        (i, at), tile = ids(), ki.localmem(GROUP, np.int32)
        write(tile, at, x[i])
        ki.barrier()
        out[i] = tile[GROUP - 1 - at]
        ki.barrier()
        tile[at] = -1

    x = (PLACE < GROUP - 1).astype(np.int32)
    tile = np.zeros(GROUP, np.int32)
    for at in range(GROUP):
        write(tile, at, x[at])
    expect(device, kernel, tile[GROUP - 1 - PLACE], device.put(x))


@pytest.mark.parametrize("padded", [False, True], ids=["returned", "padding"])
def test_elements_of_items_that_are_not_live(device, padded):
    def kernel(out, count):
        (i, at), tile = ids(), ki.localmem(GROUP, np.int32)
        if not padded and i >= count:
            return
        tile[at] = 1
        ki.barrier()
        out[i] = tile.sum()

    expected = [GROUP] * (ITEMS - GROUP) + [3] * 3 + [0] * (GROUP - 3)
    count = ITEMS - GROUP + 3
    expect(device, kernel, expected, count, items=count if padded else ITEMS)


def test_a_local_array_that_only_some_items_make(device):
    def kernel(out, x):
        i, at = ids()
        if x[i] > 0:
            tile = ki.localmem(GROUP, np.int32)
            out[i] = tile[at] + 1
            tile[at] = -1

    expect(device, kernel, PLACE % 2, device.put(PLACE % 2, np.int32))


def group_total(value):
    total = ki.localmem(1, np.int32)
    ki.atomic_add(total, 0, value)
    ki.barrier()
    return total[0]


@pytest.mark.parametrize("is_evident", [True, False], ids=["one count", "a count for each item"])
@pytest.mark.needs("atomic int32")
def test_a_local_array_is_new_in_each_trip(device, is_evident):
    def kernel(out, trips):
        i = ids()[0]
        for trip in range(trips[0 if is_evident else i]):
            out[i] += group_total(trip + 1)

    expect(device, kernel, np.full(ITEMS, 6 * GROUP), device.put(np.full(ITEMS, 3), np.int32))


def test_a_local_array_is_new_in_each_trip_with_no_barrier(device):
    def kernel(out, trips):
        i, at = ids()
        for _ in range(trips):
            tile = ki.localmem(GROUP, np.int32)
            tile[at] += 1
            out[i] += tile[at]

    expect(device, kernel, np.full(ITEMS, 3), 3)


def test_zeroing_is_no_barrier_for_items_that_go_their_own_ways(device):
    def kernel(out, trips):
        i, at = ids()
        for trip in range(3):
            ki.barrier()
            if trip >= trips[i]:
                continue
            tile = ki.localmem(GROUP, np.int32)
            tile[at] = trip + 1
            out[i] += tile[at]

    out = device.zeros(ITEMS, np.int32)
    device.run(kernel, out, device.put(PLACE % 4, np.int32), items=ITEMS, group=GROUP)
    device.expect(out, np.array([0, 1, 3, 6])[PLACE % 4])


@pytest.mark.parametrize(
    ("allocate", "length"),
    [
        (ki.private, 4),
        pytest.param(ki.private, 40, marks=pytest.mark.quick),
        (ki.private, 300),
        (np.empty, 40),
    ],
)
def test_a_private_array_is_new_in_each_trip(device, allocate, length):
    def tally(at):
        counts = allocate(length, np.int32)
        counts[at] += 1
        return counts[at] + counts[length - 1]

    def kernel(out, x, trips):
        i = ids()[0]
        for _ in range(trips):
            out[i] += tally(x[i])

    expect(device, kernel, np.full(ITEMS, 3), device.put(PLACE % 3, np.int32), 3)


@pytest.mark.parametrize("length", [16, 100])
def test_a_private_array_that_is_filled_with_one_byte(device, length):
    def kernel(out, value):
        (i, at), cells = ids(), ki.private(length, np.int8, fill=np.int8(value))
        out[i] = cells[at]
        cells[at] = 1

    expect(device, kernel, np.full(ITEMS, -77), -77)


def test_a_large_private_array_that_is_written_from_the_start_or_with_gaps(device):
    def kernel(out, x):
        i, cells = ids()[0], ki.private(400, np.int32)
        for k in range(x[i]):
            cells[k] = 1
        cells[x[i] * (1 + i % 2)] = 10
        for k in range(400):
            out[i] += cells[k]

    expect(device, kernel, PLACE + 10, device.put(PLACE, np.int32))


@pytest.mark.parametrize("allocate", [ki.localmem, ki.private])
@pytest.mark.needs("complex64", "float16")
def test_every_field_of_a_record(device, allocate):
    record = np.dtype([("flag", "?"), ("z", "c8"), ("pair", "f2", 2)])

    def kernel(out):
        (i, at), records = ids(), allocate(GROUP, record)
        out[i] = 1 + records["flag"][at] + (records["z"][at] != 0) + (records["pair"][at, 1] != 0)
        records["flag"][at], records["z"][at], records["pair"][at, 1] = True, 1j, 1

    expect(device, kernel, np.ones(ITEMS))
