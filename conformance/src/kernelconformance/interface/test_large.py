"""Nothing wraps at 2**31 or 2**32, and no grid limit shows."""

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
