"""Local and private memory, and the barriers that order them."""

import math

import numpy as np
import pytest

import kernelinterface as ki
from kernelinterface import barrier as wait_for_group

from .._values import NUMBERS, sample


def reverse(out, x):
    i, lid, n = ki.get_global_id().x, ki.get_local_id().x, ki.get_local_size().x
    tile = ki.localmem(n, x.dtype)
    tile[lid] = x[i]
    ki.barrier()
    out[i] = tile[n - 1 - lid]


@pytest.mark.parametrize("group", [1, 7, pytest.param(16, marks=pytest.mark.quick), 256])
def test_reversal_through_local_memory(device, group):
    x = np.arange(4 * group, dtype=np.int32)
    out = device.output(len(x), np.int32)
    ki.launch(device.backend, reverse, out, device.put(x), numgroups=4, workgroupsize=group)
    device.expect(out, x.reshape(4, group)[:, ::-1].ravel())


def tree_sum(out, x):
    lid, n = ki.get_local_id().x, ki.get_local_size().x
    partial = ki.localmem(n, x.dtype)
    partial[lid] = x[ki.get_global_id().x]
    ki.barrier()
    stride = n // 2
    while stride > 0:
        if lid < stride:
            partial[lid] += partial[lid + stride]
        ki.barrier()
        stride //= 2
    if lid == 0:
        out[ki.get_group_id().x] = partial[0]


@pytest.mark.quick
def test_a_tree_sum(device):
    for x in (np.ones(1024, np.float32), sample(1024, np.float32)):
        out = device.output(4, np.float32)
        ki.launch(device.backend, tree_sum, out, device.put(x), ndrange=1024, workgroupsize=256)
        device.expect(out, x.reshape(4, 256).sum(axis=1))


def transpose_tiles(out, x):
    (gx, gy, gz), (lx, ly, lz) = ki.get_global_id(), ki.get_local_id()
    tile = ki.localmem((2, 3, 5), x.dtype)
    tile[lz, ly, lx] = x[gz, gy, gx]
    wait_for_group()
    out[gz, gy, gx] = tile[-1 - lz, ::-1][ly, (lx + 1) % 5]


def test_a_three_dimensional_group(device):
    x = sample((4, 6, 10), np.int16)
    out = device.output(x.shape, np.int16)
    ki.launch(
        device.backend, transpose_tiles, out, device.put(x), numgroups=(2, 2, 2), workgroupsize=(5, 3, 2)
    )
    tiles = x.reshape(2, 2, 2, 3, 2, 5)[:, ::-1, :, ::-1]
    device.expect(out, np.roll(tiles, -1, axis=5).reshape(x.shape))


def rotated(value, by):
    lid, n = ki.get_local_id().x, ki.get_local_size().x
    ring = ki.localmem(n, value.dtype)
    ring[lid] = value
    ki.barrier()
    return ring[(lid + by) % n]


def rotate_each(outs, sources):
    i = ki.get_global_id().x
    for k in ki.unroll(range(len(outs))):
        outs[k][i] = rotated(sources[k][i], 1)


def test_local_memory_of_every_type(device):
    sources = [sample((2, 5), dtype) for dtype in device.supported(*NUMBERS)]
    outs = tuple(device.output(10, source.dtype) for source in sources)
    device.run(rotate_each, outs, tuple(device.put(s.ravel()) for s in sources), items=10, group=5)
    for out, source in zip(outs, sources):
        device.expect(out, np.roll(source, -1, axis=1).ravel(), str(source.dtype))


def new_tile():
    return ki.localmem(8, np.int32)


def distinct_tiles(out):
    i, lid = ki.get_global_id().x, ki.get_local_id().x
    a, b, c, d = ki.localmem(8, np.int32), ki.localmem(8, np.int32), new_tile(), new_tile()
    a[lid], b[lid], c[lid], d[lid] = i, 100 + i, 200 + i, 300 + i
    ki.barrier()
    out[0, i], out[1, i], out[2, i], out[3, i] = a[7 - lid], b[7 - lid], c[7 - lid], d[7 - lid]


def test_each_call_allocates_its_own_memory(device):
    out = device.output((4, 16))
    device.run(distinct_tiles, out, items=16, group=8)
    device.expect(out, np.arange(16).reshape(2, 8)[:, ::-1].ravel() + 100 * np.arange(4)[:, None])


def rotate_often(out, x, turns):
    i = ki.get_global_id().x
    value = x[i]
    for _ in range(turns):
        value = rotated(value, 1)
    out[i] = value


@pytest.mark.quick
def test_each_call_in_a_loop_does_too(device):
    x, out = sample((2, 40), np.int32), device.output(80, np.int32)
    device.run(rotate_often, out, device.put(x.ravel()), 5, items=80, group=40)
    device.expect(out, np.roll(x, -5, axis=1).ravel())


def filled(out, value):
    i, lid = ki.get_global_id().x, ki.get_local_id().x
    for turn in range(2):
        tile = ki.localmem((3, 23), np.int32, fill=value + turn)
        out[turn, i] = tile[2, 22 - lid] + tile[0, lid]
        ki.barrier()
        tile[2, lid] = -1


@pytest.mark.parametrize("items", [24, pytest.param(17, marks=pytest.mark.quick)])
def test_fill_is_visible_at_once_in_partial_groups_too(device, items):
    out = device.output((2, items))
    device.run(filled, out, 21, items=items, group=8)
    device.expect(out, [[42] * items, [44] * items])


def sized_by_an_argument(out, x):
    lid = ki.get_local_id().x
    copy = ki.localmem(len(x), x.dtype)
    for k in range(lid, len(x), ki.get_local_size().x):
        copy[k] = x[k]
    ki.barrier()
    out[lid] = copy[len(copy) - 1 - lid]


def test_local_memory_sized_by_an_arguments_length(device):
    for length in (11, 4096):  # The second takes the 16 KiB that every backend of ours has.
        x = sample(min(length, device.capabilities.max_local_memory // 4), np.float32)
        out = device.output(8, np.float32)
        device.run(sized_by_an_argument, out, device.put(x), items=8, group=8)
        device.expect(out, x[::-1][:8])


def too_much(out, size):
    tile = ki.localmem(size, np.uint8, fill=1)
    out[0] = tile[out[0]]


def test_too_much_local_memory_is_refused(device):
    out = device.zeros(1)
    with pytest.raises(ValueError, match="local"):
        device.run(too_much, out, device.capabilities.max_local_memory + 1024, group=1)
    device.expect(out, [0])


def test_the_largest_group_works_and_a_larger_one_is_refused(device):
    limits = device.capabilities
    group = min(
        limits.max_group_size, (limits.max_group_shape or (math.inf,))[0], limits.max_local_memory // 2
    )
    x = np.arange(group, dtype=np.uint16)
    out = device.output(group, np.uint16)
    with pytest.raises(ValueError, match=str(limits.max_group_size)):
        ki.launch(
            device.backend, reverse, out, device.put(x), numgroups=1, workgroupsize=limits.max_group_size + 1
        )
    ki.launch(device.backend, reverse, out, device.put(x), numgroups=1, workgroupsize=group)
    device.expect(out, x[::-1])


def survivors(out, x):
    i = ki.get_global_id().x
    scalar, small, large = x[i] * 2, ki.private(3, np.int64, fill=5), ki.private((10, 9), np.int64)
    for k in range(90):
        large[k // 9, k % 9] = k * i
    for turn in range(3):
        small[(i + turn) % 2] += x[i]
        ki.barrier()
        scalar += turn
    out[i, 0], out[i, 1], out[i, 2] = scalar, small[i % 2] + small[2], large[i % 10, -1]


@pytest.mark.quick
def test_variables_and_private_memory_survive_barriers(device):
    x, i = sample(45, np.int64), np.arange(45)
    out = device.output((45, 3))
    device.run(survivors, out, device.put(x), items=45, group=20)
    device.expect(out, np.stack([2 * x + 3, 10 + 2 * x, (i % 10 * 9 + 8) * i], axis=1))


def through_global_memory(out, scratch, divisors):
    i = ki.get_global_id().x
    quotient = 0
    if i % 3 == 0:
        quotient = 60 // divisors[i]
    if i == 1:
        scratch[0] = 42
    ki.barrier()
    out[i] = scratch[0] if i == 17 else quotient


def test_a_barrier_orders_global_memory_beside_hidden_exits(device):
    out = device.output(32)
    device.run(through_global_memory, out, device.zeros(1), device.put(np.arange(1, 33)), items=32, group=32)
    device.expect(out, [42 if i == 17 else 0 if i % 3 else 60 // (i + 1) for i in range(32)])


def leave_early(out, x, trips):
    i = ki.get_global_id().x
    ki.localmem(4, np.int64, fill=1)
    before = x[i]
    for _ in range(trips % 5):
        if int(x[trips % 8]) % 3 == 0:
            break
        ki.barrier()
    out[i] += before * 3 + ki.get_local_id().x


def skip_trips(out, x, trips):
    i, group = ki.get_global_id().x, ki.get_group_id().x
    ki.localmem(4, np.int64, fill=1)
    before = x[i]
    for trip in range((trips + group) % 5):
        if (group + trip) % 3 == 0:
            continue
        ki.barrier()
    out[i] += before * 3 + ki.get_local_id().x


@pytest.mark.quick
@pytest.mark.parametrize("kernel", [leave_early, skip_trips])
def test_each_item_runs_the_code_after_a_loop_with_a_jump_once(device, kernel):
    x, out = np.arange(1, 33), device.zeros(32)
    device.run(kernel, out, device.put(x), 3, items=32, group=8)
    device.expect(out, x * 3 + np.arange(32) % 8)


def overwrite_what_was_loaded(out, x):
    i, lid, n = ki.get_global_id().x, ki.get_local_id().x, ki.get_local_size().x
    tile = ki.localmem(n, np.int32)
    tile[lid] = x[i]
    ki.barrier()
    loaded = tile[n - 1 - lid]
    ki.barrier()
    ki.atomic_add(tile, lid, 100)
    ki.barrier()
    out[i] = loaded + tile[lid]


@pytest.mark.quick
@pytest.mark.needs("atomic int32")
@pytest.mark.parametrize("group", [1, 8])
def test_a_loaded_value_outlasts_its_element(device, group):
    x, out = np.arange(3 * group, dtype=np.int32), device.output(3 * group, np.int32)
    device.run(overwrite_what_was_loaded, out, device.put(x), items=len(x), group=group)
    device.expect(out, x.reshape(3, group)[:, ::-1].ravel() + x + 100)


def overwrite_in_a_loop(out, x, rows):
    i = ki.get_global_id().x
    before = x[0, i]
    for row in range(rows):
        x[row, i] = row + 100
    out[i] = before + ki.get_local_id().x


@pytest.mark.quick
def test_a_loaded_value_outlasts_a_loop_with_no_barrier(device):
    """A driver may add barriers of its own."""
    x, out = np.arange(96).reshape(3, 32), device.output(32)
    device.run(overwrite_in_a_loop, out, device.put(x), 3, items=32, group=8)
    device.expect(out, x[0] + np.arange(32) % 8)
