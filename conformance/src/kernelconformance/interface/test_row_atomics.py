"""Explicit atomics whose index picks several elements."""

import numpy as np
import pytest

import kernelinterface as ki

from .._compare import assert_same
from .._values import sample

pytestmark = pytest.mark.needs("atomic int32")

ON_THE_HOST = {
    ki.atomic_add: np.add,
    ki.atomic_sub: np.subtract,
    ki.atomic_min: np.minimum,
    ki.atomic_max: np.maximum,
    ki.atomic_and: np.bitwise_and,
    ki.atomic_or: np.bitwise_or,
    ki.atomic_xor: np.bitwise_xor,
}


def scatter(atomics, cells, bins, rows):
    i = ki.get_global_id().x
    for k in ki.unroll(range(len(atomics))):
        atomics[k](cells, (k, bins[i]), rows[i])


@pytest.mark.parametrize("length", [0, pytest.param(3, marks=pytest.mark.quick), 70])
def test_no_update_is_lost(device, length):
    bins, rows = sample(20, np.int32, 1) % 3, sample((20, length), np.int32)
    expected = np.full((len(ON_THE_HOST), 3, length), 50, np.int32)
    cells = device.put(expected)
    device.run(scatter, tuple(ON_THE_HOST), cells, device.put(bins), device.put(rows), items=20)
    for part, ufunc in zip(expected, ON_THE_HOST.values()):
        ufunc.at(part, bins, rows)
    device.expect(cells, expected)


def take_tickets(counters, tickets):
    tile = ki.localmem((2, 3), np.int32, fill=0)
    i = ki.get_global_id().x
    tickets[0, i] = ki.atomic_add(counters, 1, (1, 2, 3))
    tickets[1, i] = ki.atomic_add(tile, -1, 1)


def test_the_old_values_are_an_array(device):
    counters, tickets = device.zeros((2, 3), np.int32), device.output((2, 32, 3), np.int32)
    device.run(take_tickets, counters, tickets, items=32, group=32)
    device.expect(counters, [[0, 0, 0], [32, 64, 96]])
    steps = np.int32([[[1, 2, 3]], [[1, 1, 1]]])
    assert_same(np.sort(device.get(tickets), axis=1), np.arange(32, dtype=np.int32)[:, None] * steps)


def exchange(cells, olds):
    olds[0] = ki.atomic_swap(cells, 0, [4, 5, 6])
    olds[1] = ki.atomic_cas(cells, 0, (4, 0, 6), -olds[0])
    olds[2] = ki.atomic_load(cells, 0)
    assert ki.atomic_store(cells, 0, 9) is None
    olds[3, 0] = ki.atomic_add(
        cells,
        0,
        1,
    ).sum()


def test_swap_cas_load_and_store(device):
    cells, olds = device.put(np.int32([[1, 2, 3]])), device.zeros((4, 3), np.int32)
    device.run(exchange, cells, olds)
    device.expect(olds, [[1, 2, 3], [4, 5, 6], [-1, 5, -3], [27, 0, 0]])
    device.expect(cells, [[10] * 3])


def add(cells, index, value):
    ki.atomic_add(cells, index, value)


@pytest.mark.needs("atomic float32")
@pytest.mark.parametrize("width", [4, 40])
@pytest.mark.parametrize(
    ("index", "shape"), [(1, None), (1, ()), (-1, (3, 1)), (..., (1,)), ((slice(None), 2), (2, 1))], ids=str
)
def test_the_operand_broadcasts(device, index, shape, width):
    value = 0.5 if shape is None else sample(shape, np.float32)
    parent, expected = device.zeros((width, 3, 2), np.float32), np.zeros((2, 3, width), np.float32)
    device.run(add, parent.T, index, value if shape is None else device.put(value), items=2)
    expected[index] += 2 * value
    device.expect(parent, expected.T)


def add_segments(cells, starts, x):
    i = ki.get_global_id().x
    ki.atomic_add(cells, slice(0, starts[i + 1] - starts[i]), x[starts[i] : starts[i + 1]])
    ki.atomic_add(cells[3 * i : 3 * i + 3], ..., 1000)


def test_the_length_may_depend_on_the_data(device):
    cells, x = device.zeros(5, np.int32), device.put(np.arange(8, dtype=np.int32))
    device.run(add_segments, cells, device.put([0, 5, 5, 8]), x, items=3)
    device.expect(cells, 1000 + np.array([5, 7, 9, 3, 4]))


def test_an_operand_that_overlaps_counts_as_it_was(device):
    cells = device.put(np.int32([1, 2, 3, 4]))
    device.run(add, cells[1:], ..., cells[:-1])
    device.expect(cells, [1, 3, 5, 7])


@pytest.mark.parametrize("length", [3, 70])
def test_mistakes_change_nothing(device, length):
    cells = device.zeros((2, length), np.int32)
    for shape in (2, (1, length)):
        with device.raises(ValueError, "could not broadcast"):
            device.run(add, cells, 0, device.put(np.ones(shape, np.int32)))
    with device.raises(IndexError):
        device.run(add, cells, 2, 1)
    with pytest.raises(ki.CompileError, match="needs an integer"):
        device.run(add, cells, 0, (0.5,))
    with pytest.raises(ki.CompileError, match="number"):
        device.run(add, cells, (0, 0), cells[1])
    device.expect(cells, np.zeros((2, length)))
