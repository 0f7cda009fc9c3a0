"""Derivatives of a program's array code, taken on the host."""

import math

import numpy as np
import pytest

import kernelabstractions as ka

from .._derivatives import check, close, distinct, real
from .._programs import long


def lengths(*sizes):
    """Past 2,048 elements sorts and masks are calls from Python, and past 8,192 steps are parallel."""
    compiled = pytest.mark.needs("compiled")
    return pytest.mark.parametrize("n", [pytest.param(n, marks=[compiled] * (n > 100)) for n in sizes])


@ka.program
def expressions(x, y, scale):
    t = np.tanh(x * y) + scale / x
    e = np.exp(t - t.max())
    return e / e.mean(), np.where(x > 1, t, -y) ** 2, (t - t.mean()).std(), x @ y, np.cumsum(x - y) / len(t)


@pytest.mark.quick
@lengths(12, 20_011)
def test_expressions_and_reductions(device, n):
    check(device, expressions, distinct(n), distinct(n, 1), 0.7)


@lengths(12, 20_011)
def test_overwrites_and_views(device, n):
    def overwrite(x, y):
        before = x * y
        x[:] = np.cos(y) * x
        x[1:] = x[:-1] * y[1:]
        y[::-1] = y
        view = before[::2]
        view *= x[::2]
        before[3:6] = 2
        y[0] = x[1] * y[2]
        return before, x * y

    check(device, overwrite, distinct(n), distinct(n, 1))


@pytest.mark.needs("atomic float32")
@lengths(12, 3001, 20_011)
def test_indexing_and_sorting(device, n):
    def index(x, y, at):
        stored, added, last, masked = x.copy(), x.copy(), x.copy(), x.copy()
        stored[at] = y * y
        np.add.at(added, at, y * x)
        last[at] += y
        masked[x > 1] = y[x > 1] ** 2
        return x[at] * y, stored, added, last, masked, y[x > 1], np.sort(x), y[np.argsort(x)]

    at = np.random.default_rng(0).integers(-n // 2, n // 2, n)
    check(device, index, distinct(n), distinct(n, 1), at)


@pytest.mark.parametrize("rows", [4, pytest.param(2003, marks=pytest.mark.needs("compiled"))])
def test_axes_and_broadcasting(device, rows):
    def columns(m, row, column):
        t = m * row + column
        joined = np.concatenate((np.roll(t, 1, axis=0), np.pad(m, ((1, 1), (0, 0)), mode="edge")))
        return t.sum(axis=0), t.max(axis=1), t.prod(axis=1), m.var(axis=0), t @ row, column.T @ m, joined

    check(device, columns, distinct((rows, 5)), distinct(5, 1), distinct((rows, 1), 2))


@pytest.mark.parametrize("n", [3, pytest.param(200, marks=pytest.mark.needs("compiled"))])
def test_products_of_matrices(device, n):
    def layers(a, b):
        hidden = np.tanh(a @ b / n - 1)
        return hidden @ b.T, a.T @ a

    check(device, layers, distinct((n, n + 1)), distinct((n + 1, n + 2), 1))


def test_linear_systems_too_large_for_registers(device):
    def systems(m, b):
        a = m / 9 + np.eye(9, dtype=m.dtype)[::-1]
        return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), np.linalg.norm(a)

    check(device, systems, distinct((9, 9)), distinct(9, 1))


@pytest.mark.needs("complex64")
def test_a_small_array_that_only_an_open_loop_hands_on(device):
    def f(a, trips, row):
        done = 0
        while done < trips and a[row, 1]:
            a, done = np.clip(a[::1], 0.0, 1.2), done + 1
        return np.sin(a).sum()

    check(device, f, distinct((5, 2)), 1, 0)


def test_singular_matrices_have_their_cofactors(device):
    dtype = real(device)
    large = np.diag([0.0, *[1.0] * 8, 2.0])[::-1]
    close(ka.grad(np.linalg.det)(device.put(large, dtype)), np.diag([-2.0, *[0.0] * 9])[::-1])
    small, along = (device.put(np.diag(d), dtype) for d in ([2.0, 0, 3, 0], [0.0, 1, 0, 0]))
    close(ka.jvp(ka.grad(np.linalg.det), (small,), (along,))[1], np.diag([0.0, 0, 0, 6]))


def test_a_length_is_smooth_where_some_coordinates_are_zero(device):
    x, along = device.zeros(2, np.float32), device.put(np.float32([1, 2]))
    length = lambda x: math.hypot(x[0], x[1], np.float32(2))  # noqa: E731
    close(ka.jvp(ka.grad(length), (x,), (along,))[1], [0.5, 1])


def test_complex_values_inside(device):
    def interference(phase, amplitude):
        field = amplitude * np.exp(1j * phase)
        field[1:] *= field[:-1].conj()
        return np.abs(field.mean()) ** 2, field.imag * 2

    check(device, interference, distinct(long(device)), distinct(long(device), 1))


@lengths(12, 20_011)
def test_loops_and_branches_that_the_data_decides(device, n):
    def relax(u, rate, steps):
        v = u.copy()
        for k in range(steps):
            v[1:-1] = u[1:-1] + rate * np.sin(u[2:] - u[:-2])
            u, v = v, u
            if k == 1:
                continue
            if u.mean() > 1.1:
                break
            u *= 1.04
        while u.mean() < 3:
            u = u * 1.2 + rate * np.cos(u)
        return u

    check(device, relax, distinct(n), 0.2, 9)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ka.bfloat16])
def test_narrow_floats(device, dtype):
    def mixed(x, scale):
        wide = x.astype(np.float32) if x.itemsize == 2 else x
        return np.tanh(x * scale), (wide * wide).sum().astype(x.dtype)

    check(device, mixed, distinct(70), 0.5, dtype=dtype)


def test_strided_and_broadcast_arguments(device):
    host, row = distinct((6, 8)), distinct(3, 1)
    x, y = device.put(host, real(device))[::-2, 1::2].T, device.put(row, real(device))
    gradients = ka.grad(lambda x, y: (x * x * y).sum(), (0, 1))(x, np.broadcast_to(y, (4, 3)))
    # Each element of a broadcast argument is a variable of its own.
    close(gradients[0], 2 * host[::-2, 1::2].T * row)
    close(gradients[1], host[::-2, 1::2].T ** 2)


def test_ties_and_what_does_not_reach_the_result(device):
    def kinks(x, y):
        roots = np.where(y > 0, np.sqrt(y), 0)
        return x.max() + 2 * x.min() + (4 * np.maximum(x, y) + np.abs(y) + roots).sum()

    n = long(device)
    x, y = np.resize([0, 1, 1, 0, 0], n), np.resize([0, 1, -1, 1, 0], n)
    by_x, by_y = 4.0 * (x >= y), 4 * (y > x) + np.sign(y) + 0.5 * (y > 0)
    by_x[:2] += 2, 1
    args = device.put(x, np.float32), device.put(y, np.float32)
    for gradient, expected in zip(ka.grad(kinks, (0, 1))(*args), (by_x, by_y), strict=True):
        device.expect(gradient + 0, expected)
    tangents = np.arange(n) % 7 + 1, np.arange(n) % 3
    tangent = ka.jvp(kinks, args, tuple(device.put(each, np.float32) for each in tangents))[1]
    assert tangent == by_x @ tangents[0] + by_y @ tangents[1]
