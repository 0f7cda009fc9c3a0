"""The items that only fill up a group: skipped, run, or refused for want of a choice."""

import operator

import numpy as np
import pytest

import kernelabstractions as ka

from .._values import sample

TILE = 16


def tiled_product(C, A: ka.Const, B: ka.Const):
    (i, j), (li, lj) = ka.index(), ka.index(ka.Local)
    a, b = ka.localmem((TILE, TILE), C.dtype), ka.localmem((TILE, TILE), C.dtype)
    total = C.dtype.type(0)
    for start in range(0, A.shape[1], TILE):
        a[li, lj] = A[i, start + lj] if i < A.shape[0] and start + lj < A.shape[1] else 0
        b[li, lj] = B[start + li, j] if start + li < B.shape[0] and j < B.shape[1] else 0
        ka.barrier()
        for k in range(TILE):
            total += a[li, k] * b[k, lj]
        ka.barrier()
    if i < C.shape[0] and j < C.shape[1]:
        C[i, j] = total


def multiply(device, kernel, n):
    a, b = sample((n, n), np.float32), sample((n, n), np.float32, 1)
    out = device.output((n, n), np.float32)
    kernel(device.backend, (TILE, TILE))(out, device.put(a), device.put(b), ndrange=(n, n))
    device.expect(out, a @ b)


@pytest.mark.quick
def test_a_tiled_product_runs_its_padding(device):
    multiply(device, ka.kernel(padding="run")(tiled_product), 20)


def test_local_memory_with_padding_needs_a_choice(device):
    undecided = ka.kernel(tiled_product)
    multiply(device, undecided, 16)
    with pytest.raises(ValueError, match="padding=") as caught:
        multiply(device, undecided, 20)
    assert "skip" in str(caught.value) and "run" in str(caught.value)


def stamp(cells):
    I = ka.index()
    cells[I] += 1 + ka.ndrange()[-1]


@pytest.mark.parametrize(
    ("ndrange", "workgroupsize", "padded"),
    [
        pytest.param((3, range(1, 10, 2)), (2, 4), np.s_[:4, 1:17:2], id="2d", marks=pytest.mark.quick),
        pytest.param((3, 1, 2, 5), (2, 1, 1, 4), np.s_[:4, :1, :2, :8], id="4d"),
    ],
)
def test_padding_that_runs_continues_the_range(device, ndrange, workgroupsize, padded):
    expected = np.zeros((5, *[2] * (len(ndrange) - 2), 20), np.int32)
    cells = device.put(expected)
    ka.kernel(padding="run")(stamp)(device.backend, workgroupsize)(cells, ndrange=ndrange)
    expected[padded] = 6
    device.expect(cells, expected)


def group_total(value):
    tile = ka.localmem(ka.groupsize(), np.int32, fill=0)
    tile[ka.index(ka.Local)] = value
    ka.barrier()
    return sum_of(tile)


def sum_of(tile):
    total = 0
    for k in range(tile.size):
        total += tile.flat[k]
    return total


@ka.kernel(padding="skip")
def totals(out, x):
    I = ka.index(ka.Global, ka.Cartesian)
    out[0, *I] = group_total(x[I])
    out[1, *I] = ka.group_scan(operator.add, x[I])


@pytest.mark.parametrize(
    ("shape", "group"),
    [((21,), (8,)), pytest.param((5, 7), (2, 4), marks=pytest.mark.quick), ((3, 3, 2, 3), (2, 2, 1, 2))],
    ids=str,
)
def test_collectives_in_a_helper_go_on_without_skipped_padding(device, shape, group):
    x = sample(shape, np.int32)
    out, expected = device.output((2, *shape), np.int32), np.zeros((2, *shape))
    totals(device.backend, group)(out, device.put(x), ndrange=shape)
    for corner in np.ndindex(*(-(-np.array(shape) // group))):
        block = tuple(slice(at * size, (at + 1) * size) for at, size in zip(corner, group))
        expected[0][block] = x[block].sum()
        expected[1][block] = x[block].cumsum().reshape(x[block].shape)
    device.expect(out, expected)


@ka.kernel
def through_a_tile(out, x):
    tile = ka.localmem(ka.groupsize(), x.dtype)
    lid = ka.index(ka.Local)
    tile[-1 - lid] = x[ka.index()]
    ka.barrier()
    out[ka.index()] = tile[-1 - lid] + 0 * tile[lid]


def test_an_automatic_group_never_needs_the_choice(device):
    x = sample(300, np.int32)
    out = device.output(300, np.int32)
    through_a_tile(device.backend)(out, device.put(x), ndrange=300)
    device.expect(out, x)


@ka.kernel
def count_the_group(out):
    ka.barrier()
    out[ka.index()] = ka.group_reduce(operator.add, 1)


def test_barriers_and_group_operations_alone_need_no_choice(device):
    out = device.output(11)
    count_the_group(device.backend, 8)(out, ndrange=11)
    device.expect(out, [8] * 8 + [3] * 3)
