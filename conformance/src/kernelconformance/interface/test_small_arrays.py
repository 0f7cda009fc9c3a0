"""Arrays of up to 64 elements that are made inside a kernel. They behave, and alias, as NumPy's do."""

import numpy as np
import pytest

import kernelinterface as ki

from .._tables import Table, check
from .._values import sample


def columns(dtype, count=3):
    return [sample(11, dtype, seed) - 40 for seed in range(count)]


def creation(x, y, z):
    zeros, ones = np.zeros(3, x.dtype), np.ones((2, 2), np.uint8)
    matrix = np.array([[x, y], [z, x]])
    return (
        zeros[1],
        ones[1, 0],
        len(zeros),
        np.full(4, y)[3],
        np.zeros_like(matrix)[0, 0],
        np.array((x, 2, y), np.int16)[2],
        np.array([x, y]).astype(np.int8)[1],
        matrix[1, 0],
        matrix.T[1, 0],
        matrix[1][1],
        matrix[:, 1][0],
        matrix.shape[1],
        matrix.ndim,
        matrix.size,
        matrix.flat[2],
        np.ones(64, x.dtype).sum(),
    )


def arithmetic(x, y, z):
    u, v = np.array([x, y, z]), np.array([z, x, x])
    outer = u[:, None] * v
    first, second, third = u - v
    return (
        first,
        second * third,
        (2 * u + v)[1],
        (u // 4)[0],
        (x - u)[2],
        (-u)[1],
        (u**2)[2],
        abs(u)[0],
        np.maximum(u, v)[1],
        np.where(u > 0, u, v)[1],
        (u < v)[2],
        (u > 0).any(),
        (u > 0).all(),
        outer[2, 1],
        (outer + u)[1, 2],
        u.sum(),
        u.min(),
        outer.max(),
        np.sum(outer),
        outer.sum(axis=0)[1],
        sum(u),
        max(u),
        u[::-1][0],
    )


def linear_algebra(x, y, z):
    u, v = np.array([x, y, z]), np.array([z, x, x])
    m = np.array([[x, y, z], [z, x, y]])
    return (u @ v, np.dot(u, v), u.dot(u), (m @ u)[1], (u @ m.T)[0], (m @ m.T)[0, 1], *np.cross(u, v))


def norms(x, y, z):
    u = np.array([x, y, z])
    return (np.linalg.norm(u), (u / np.linalg.norm(u))[1], np.sqrt(u * u + 1)[2], np.exp(u / 64)[0])


def test_creation_and_arithmetic(device):
    check(device, Table(creation, *columns(np.float32)), Table(arithmetic, *columns(np.float32)))


def test_integer_elements_follow_numpys_types(device):
    check(
        device, *(Table(function, *columns(np.int8)) for function in (creation, arithmetic, linear_algebra))
    )


def test_linear_algebra(device):
    check(
        device,
        Table(linear_algebra, *columns(np.float32), ulps=1),
        Table(norms, *columns(np.float32), ulps=8),
    )


def double_in_place(v):
    v *= 2


def aliasing(x, y, z):
    u = np.array([x, y, z])
    alias, copy, tail, fresh = u, u.copy(), u[1:], u + 0
    alias[0] = 5
    alias += 1
    tail[1] = -7
    double_in_place(tail)
    rebound = u
    rebound = rebound + 1
    held = (u, 1)
    held[0][0] -= 3
    shifted = np.array([x, y, z])
    shifted[1:] = shifted[:-1]
    shifted += shifted[::-1]
    rows = np.array([[x, y], [z, x + 1]])
    rows[0], rows[1] = rows[1], rows[0]
    return (*u, *copy, *fresh, rebound[0], *shifted, *rows[0], *rows[1])


def aliasing_by_path(x, y, z):
    a, b = np.array([x, y]), np.array([y, z])
    picked = a if x > y else b
    picked[0] = 99
    previous, current = a, b
    for _ in range(z % 4):
        previous, current = current, current + previous
        previous[1] += 1
    best = latest = a
    for k in range(y % 4):
        if (x + k) % 3:
            latest = (latest + b)[::-1]
            best = latest if (z + k) % 2 else best
        latest[0] += 1
    return (*a, *b, *previous, *current, *best, *latest)


def run_time_indices(x, y, z):
    counts, grid = np.zeros(4, np.int32), np.zeros((2, 3), np.int32)
    for value in (x, y, z):
        counts[value % 4] += 1
        grid[value % 2, value % 3 - 3] += value
    total = np.zeros(3, np.int32)
    for k in range(x % 5):
        step = np.zeros(3, np.int32)
        step[k % 3] += y
        total += step + grid[k % 2]
    return (*counts, counts[-1 - y % 4], *grid[z % 2], *total)


@pytest.mark.quick
def test_aliasing_is_numpys(device):
    check(device, Table(aliasing, *columns(np.int32)), Table(run_time_indices, *columns(np.int32)))


def test_aliasing_across_branches_and_loops(device):
    check(device, Table(aliasing_by_path, *columns(np.int32)))


def pull_on(i, force, position):
    total = np.zeros(position.shape[1], position.dtype)
    for j in range(len(position)):
        d = position[j] - position[i]
        total += d * (d @ d % 7)
    force[i] = total
    row, snapshot = force[i], force[i].copy()
    row *= 2
    force[i] -= snapshot // 2


def pull(force, position):
    pull_on(ki.get_global_id().x, force, position)


@pytest.mark.parametrize("dimensions", [2, pytest.param(3, marks=pytest.mark.quick)])
def test_rows_of_an_argument_are_vectors(device, dimensions):
    position = sample((19, dimensions), np.float32)
    force, expected = device.output(position.shape, np.float32), np.empty_like(position)
    device.run(pull, force, device.put(position), items=19)
    for i in range(19):
        pull_on(i, expected, position)
    device.expect(force, expected)


def accumulate_rows(out, totals, rows):
    i = ki.get_global_id().x
    totals[i] += rows[i]
    totals[i, 1:] -= totals[i, :-1]
    out[i] = rows[0, 16 * i : 16 * i + 16].sum()


def test_updates_take_any_length_and_sums_take_a_ragged_last_block(device):
    rows, start = sample((5, 70), np.int32, 1), sample((5, 70), np.int32, 2)
    out, totals = device.output(5), device.put(start)
    device.run(accumulate_rows, out, totals, device.put(rows), items=5)
    device.expect(totals, np.diff(start + rows, prepend=0))
    device.expect(out, np.add.reduceat(rows[0], range(0, 70, 16)))


def use_slices(out, rows, n):
    i = ki.get_global_id().x
    rows[i, 3 : 3 + n] += 2
    rows[i, :n] = divmod(rows[i, 4 : 4 + n] * 3, 2)[0]
    halves = rows[i, :n] / 2
    out[i] = halves.sum() + halves.dtype.itemsize + (rows[i, :n] > 0).all()


@pytest.mark.parametrize("n", [0, 2])
@pytest.mark.needs("float64")
def test_a_slice_may_be_empty(device, n):
    start = sample((5, 8), np.int32, 1)
    out, rows = device.output(5, np.float64), device.put(start)
    device.run(use_slices, out, rows, n, items=5)
    start[:, 3 : 3 + n] += 2
    start[:, :n] = start[:, 4 : 4 + n] * 3 // 2
    device.expect(rows, start)
    device.expect(out, (start[:, :n] / 2).sum(1) + 8 + (start[:, :n] > 0).all(1))
