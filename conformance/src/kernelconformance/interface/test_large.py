"""Launches that fill a device. Nothing wraps at 2**31 or 2**32, and no grid limit shows."""

import numpy as np
import pytest

import kernelinterface as ki

from .._values import sample

pytestmark = pytest.mark.needs("compiled")


def mark_the_last(out):
    i = ki.get_global_id().x
    left = ki.get_global_size().x - 1 - i
    if left < len(out):
        out[left] = i


def test_more_than_2_to_the_31_items(device):
    out = device.output(5)
    for items in (100, 2**31 + 3):
        device.run(mark_the_last, out, items=items)
        device.expect(out, items - 1 - np.arange(5))


def exchange_ends(out, sparse, whole):
    i = ki.get_global_id().x
    out[i] = sparse[i] + whole[len(whole) - 1 - i]
    sparse[i] = i


@pytest.mark.parametrize("step", [2**30, -(2**30)], ids=["forwards", "backwards"])
def test_elements_more_than_2_to_the_31_bytes_apart(device, step):
    """Only a few pages of the array are ever touched."""
    whole = ki.allocate(device.backend, 2**31 + 64, np.uint8)
    sparse, out = whole[8:-8][::step], device.output(3)
    ki.copyto(sparse, np.uint8([10, 20, 30]))
    ki.copyto(whole[-3:], np.uint8([3, 2, 1]))
    device.run(exchange_ends, out, sparse, whole, items=3)
    device.expect(out, [11, 22, 33])
    device.expect(sparse, [0, 1, 2])


def increment(cells):
    x, y, z = ki.get_global_id()
    cells[z, y, x] += 1


@pytest.mark.parametrize(
    ("shape", "group"),
    [((1, 100_000, 100), None), ((1, 70_001, 2), (2, 1, 1)), ((70_001, 1, 2), (2, 1, 1))],
    ids=["automatic", "y", "z"],
)
def test_more_groups_than_a_gpus_grid_holds(device, shape, group):
    start = np.resize(sample(1009, np.uint8), shape)
    cells = device.put(start)
    device.run(increment, cells, items=shape[::-1], group=group)
    device.expect(cells, start + 1)


def triad(out, a, b):
    i = ki.get_global_id().x
    out[i] = a[i] + 3 * b[i]


def test_arrays_far_larger_than_a_cache_at_odd_offsets(device):
    n = 2**24 + 5
    x = np.resize(sample(1009, np.float32), n + 3)
    out, source = device.zeros(n + 3, np.float32), device.put(x)
    device.run(triad, out[1:-2], source[:n], source[3:], items=n)
    device.run(triad, out[1:-2], out[1:-2], source[3:], items=n)
    device.expect(out, np.pad(x[:n] + 6 * x[3:], (1, 2)))


def transpose(out, x):
    i, j, k = ki.get_global_id()
    out[k, j, i] += x[k, i, j]


def test_a_large_ragged_transpose(device):
    x = sample((3, 1031, 517), np.int32)
    out = device.zeros((3, 517, 1031), np.int32)
    device.run(transpose, out, device.put(x), items=(1031, 517, 3))
    device.expect(out, x.transpose(0, 2, 1))


def reverse_and_pick(out, x, picks):
    i, lid = ki.get_global_id().x, ki.get_local_id().x
    tile = ki.localmem(64, x.dtype)
    tile[lid] = x[i]
    ki.barrier()
    out[i] = tile[63 - lid + picks[i]]


def test_groups_that_run_at_once_keep_their_memory_and_errors_apart(device):
    x, picks = np.arange(64 * 20_000, dtype=np.int32), np.zeros(64 * 20_000, np.int8)
    out, source = device.output(len(x), np.int32), device.put(x)
    device.run(reverse_and_pick, out, source, device.put(picks), items=len(x), group=64)
    device.expect(out, x.reshape(-1, 64)[:, ::-1].ravel())
    picks[987_654] = 100
    with device.raises(IndexError, match="987654"):
        device.run(reverse_and_pick, out, source, device.put(picks), items=len(x), group=64)
