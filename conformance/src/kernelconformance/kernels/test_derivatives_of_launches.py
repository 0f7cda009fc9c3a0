"""Derivatives through the kernels that a program launches."""

import operator

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

from .._derivatives import check, close, distinct, real
from .._programs import long
from .test_derivatives_in_kernels import LOOP_POINTS, loops

pytestmark = pytest.mark.needs("atomic float32")

GROUP = 8


def launching(kernel, results, group=None):
    """A program that launches `kernel` over its first argument, behind some outputs of that shape."""

    def launch(x, *others):
        outs = tuple(np.zeros_like(x) for _ in range(results))
        kernel(ka.get_backend(x), group)(*outs, x, *others, ndrange=x.shape)
        return outs

    return ka.program(launch)


def test_an_items_loops_of_run_time_length(device):
    @ka.kernel
    def each(out, x, lengths):
        i = ka.index()
        out[i] = loops(x[i], lengths[i])

    def launch(x, lengths):
        out = np.zeros((len(x), 9), x.dtype)
        each(ka.get_backend(x))(out, x, lengths, ndrange=len(x))
        return tuple(out[:, k] for k in range(9))

    def like(x, lengths):
        return tuple(np.transpose([*map(loops, x, lengths)]))

    points = np.array(LOOP_POINTS)
    check(device, launch, points[:, :3].copy(), points[:, 3].astype(int), like=like)


def test_an_items_open_loop_may_take_derivatives_of_its_own(device):
    @ka.kernel
    def halve(out, x):
        i = ka.index()
        y, cube = x[i], lambda y: y * y * y
        while y > 0.25:
            y -= ka.grad(ka.grad(cube))(y) / 12
        out[i] = y

    def f(x):
        out = np.empty_like(x)
        halve(ka.get_backend(x))(out, x, ndrange=len(x))
        return out.sum()

    close(ka.grad(f)(device.put(np.float32([0.2, 0.4, 1.5]))), [1, 0.5, 0.125])


@pytest.mark.quick
def test_gathers_and_stores_in_place(device):
    @ka.kernel
    def gather(y, x, at):
        i = ka.index()
        y[i] = x[at[i]]

    @ka.kernel
    def turn(x, t):
        i = ka.index()
        x[i] = np.cos(t) * x[i]

    @ka.kernel
    def overwrite(y, q, p):
        i = ka.index()
        y[i] = p[i] * p[i]
        if i % 2:
            y[i] = 3
        for _ in range(5):
            q[i] += p[i]

    def launch(x, q, t, at):
        backend, picked, y = ka.get_backend(x), np.empty_like(x), np.empty_like(x)
        gather(backend)(picked, x, at, ndrange=len(x))
        turn(backend)(x, t, ndrange=len(x))
        overwrite(backend)(y, q, x, ndrange=len(x))
        turn(backend)(y, t, ndrange=range(2, len(x), 3))
        return picked, x, y, q

    def like(x, q, t, at):
        picked = x[at]
        x *= np.cos(t)
        y = np.where(np.arange(len(x)) % 2, 3, x * x)
        y[2::3] *= np.cos(t)
        q += 5 * x
        return picked, x, y, q

    check(device, launch, distinct(70), distinct(70, 1), 0.6, np.arange(70) ** 2 % 11 - 3, like=like)


def test_stencils(device):
    @ka.kernel
    def stencils(guarded, periodic, clamped, u, rate):
        i, j = ka.index()
        n, m = u.shape
        if 0 < i < n - 1 and 0 < j < m - 1:
            guarded[i, j] = rate * (u[i - 1, j] + u[i + 1, j]) * u[i, j - 1] - u[i, j + 1] ** 2
        periodic[i, j] = u[i - 1, j] * u[(i + 1) % n, (j + 2) % m]
        clamped[i, j] = u[max(i - 1, 0), j] * u[i, min(j + 1, m - 1)]

    def like(u, rate):
        edged = np.pad(u, 1, mode="edge")
        guarded = np.pad(rate * (u[:-2, 1:-1] + u[2:, 1:-1]) * u[1:-1, :-2] - u[1:-1, 2:] ** 2, 1)
        return guarded, np.roll(u, 1, 0) * np.roll(u, (-1, -2), (0, 1)), edged[:-2, 1:-1] * edged[1:-1, 2:]

    program = launching(stencils, 3)
    # In the second, an element is its own neighbour.
    for shape in (9, 11), (3, 2):
        check(device, program, distinct(shape), 0.3, like=like)


def test_rows_of_a_sparse_matrix(device):
    @ka.kernel
    def product(y, x, values, starts, columns):
        i = ka.index()
        row = slice(starts[i], starts[i + 1])
        y[i] = np.tanh(values[row] @ x[columns[row]] / 50)

    def like(x, values, starts, columns):
        return (np.tanh([values[a:b] @ x[columns[a:b]] / 50 for a, b in zip(starts, starts[1:])]),)

    starts, columns = np.array([0, 3, 3, 80, 81, 90]), np.arange(90) ** 2 % 5
    check(device, launching(product, 1), distinct(5), distinct(90, 1), starts, columns, like=like)


def test_local_memory_and_barriers(device):
    @ka.kernel(padding="skip")
    def share(mirrored, sums, x):
        i, k = ka.index(), ka.index(ka.Local)
        tile = ka.localmem(GROUP, x.dtype)
        tile[k] = x[i] * x[i]
        ka.barrier()
        mirrored[i] = tile[GROUP - 1 - k] * x[i]
        half = GROUP // 2
        while half:
            ka.barrier()
            if k < half:
                tile[k] += np.sin(tile[k + half])
            half //= 2
        ka.barrier()
        sums[i] = tile[0] * x[i]

    def like(x):
        tiles = (x * x).reshape(-1, GROUP)
        mirrored = tiles[:, ::-1].ravel() * x
        while half := tiles.shape[1] // 2:
            tiles = tiles[:, :half] + np.sin(tiles[:, half:])
        return mirrored, np.repeat(tiles, GROUP) * x

    check(device, launching(share, 2, GROUP), distinct(3 * GROUP), like=like)


def test_barriers_go_on_without_items_that_return(device):
    @ka.kernel(padding="skip")
    def share(y, totals, x):
        i, k = ka.index(), ka.index(ka.Local)
        tile = ka.localmem(GROUP, x.dtype, fill=2)
        if i % 5 == 1:
            return
        tile[k] = x[i] * x[i]
        if i % 5 == 2:
            return
        ka.barrier()
        y[i] = tile[(k + 2) % GROUP] * x[i]
        totals[i] = ka.group_reduce(operator.add, y[i])

    def like(x):
        rest = np.arange(len(x)) % 5
        live = (rest != 1) & (rest != 2)
        tiles = np.append(np.where(rest == 1, 2, x * x), [2] * 3).reshape(-1, GROUP)
        y = np.roll(tiles, -2, 1).ravel()[:-3] * x * live
        groups = np.arange(len(x)) // GROUP
        return y, np.bincount(groups, y)[groups] * live

    check(device, launching(share, 2, GROUP), distinct(3 * GROUP - 3), like=like)


def compose(f, g):
    """Of maps `t -> a * t + b`. It is associative, and does not commute."""
    return f[0] * g[0], f[1] * g[0] + g[1]


def recurrence(a, b):
    """The second part of a scan of `compose`, along the last axis."""
    products = np.cumprod(a, axis=-1)
    return products * np.cumsum(b / products, axis=-1)


def test_group_operations(device):
    @ka.kernel
    def together(sums, largest, products, running, composed, x):
        i = ka.index()
        sums[i] = ka.group_reduce(operator.add, x[i] * x[i])
        largest[i] = ka.group_reduce(max, x[i])
        products[i] = ka.group_reduce(operator.mul, x[i])
        running[i] = ka.group_scan(operator.add, x[i])
        composed[i] = ka.group_scan(compose, (x[i], np.sin(x[i])))[1]

    def like(x):
        rows = x.reshape(-1, GROUP)
        folds = (rows * rows).sum(1), rows.max(1), rows.prod(1)
        scans = rows.cumsum(1), recurrence(rows, np.sin(rows))
        return *(np.repeat(fold, GROUP) for fold in folds), *(scan.ravel() for scan in scans)

    check(device, launching(together, 5, GROUP), distinct(3 * GROUP), like=like)


@pytest.mark.needs("sub_group_size")
def test_sub_group_operations(device):
    width = device.capabilities.sub_group_size

    @ka.kernel
    def exchange(first, down, up, across, sums, running, x):
        i = ka.index(ka.Group) * width + ki.get_sub_group_local_id()
        first[i] = ki.shfl(x[i], 0) * x[i]
        down[i] = ki.shfl_down(x[i], 1) * x[i]
        up[i] = ki.shfl_up(x[i], 2) * x[i]
        across[i] = ki.shfl_xor(x[i], 1) * x[i]
        sums[i] = ki.sub_group_reduce(operator.add, x[i]) * ki.sub_group_reduce(max, x[i])
        running[i] = ki.sub_group_scan(operator.add, x[i] * x[i])

    def like(x):
        rows, lane = x.reshape(-1, width), np.arange(width)
        sources = 0 * lane, lane + 1, lane - 2, lane ^ 1
        moved = [rows[:, np.where((0 <= at) & (at < width), at, lane)].ravel() * x for at in sources]
        return *moved, np.repeat(rows.sum(1) * rows.max(1), width), (rows * rows).cumsum(1).ravel()

    check(device, launching(exchange, 6, width), distinct(2 * width), like=like)


def test_atomic_sums_and_updates(device):
    @ka.kernel
    def accumulate(total, sums, highest, lowest, products, x, bins):
        i = ka.index()
        ka.atomic_add(total, 0, x[i])
        ka.atomic_sub(total, 1, x[i] * x[i])
        sums[bins[i]] += x[i] * x[i]
        highest[bins[i]] = max(highest[bins[i]], x[i])
        ka.atomic_min(lowest, bins[i], x[i])
        products[bins[i]] *= x[i]

    def launch(x, start, bins):
        outs = tuple(start.copy() for _ in range(5))
        accumulate(ka.get_backend(x))(*outs, x, bins, ndrange=len(x))
        return outs

    def like(x, start, bins):
        outs = [start.copy() for _ in range(5)]
        outs[0][:2] += x.sum(), -x @ x
        for ufunc, out, values in zip(
            (np.add, np.maximum, np.minimum, np.multiply), outs[1:], (x * x, x, x, x)
        ):
            ufunc.at(out, bins, values)
        return tuple(outs)

    # A product cannot be divided by its factor 0. Some bins keep their start as their extreme.
    x = np.append(distinct(39), 0)
    check(device, launch, x, np.array([1.0, 2.0, 0.25, 1.1, 0.9]), np.arange(40) % 4, like=like)


def test_equal_values_from_many_items_count_once(device):
    @ka.kernel
    def agree(same, highest, x):
        same[0] = x[0] * x[0]
        highest[0] = max(highest[0], x[ka.index()])

    x = np.resize([3, 5, 1, 5], 70)
    program, args = launching(agree, 2), (device.put(x, np.float32),)
    _, pullback = ka.vjp(program, *args)
    ones, zeros = device.put(np.ones(70), np.float32), device.zeros(70, np.float32)
    close(pullback((ones, zeros))[0], 6 * np.eye(70)[0])
    # Items have no order, so any of the tied ones may be the first.
    gradient = device.get(pullback((zeros, ones))[0])
    assert gradient.sum() == 1 and x[gradient != 0].tolist() == [5]
    assert [device.get(part)[0] for part in ka.jvp(program, args, (ones,))[1]] == [6, 1]


def test_slots_from_a_counter_are_those_of_the_forward_run(device):
    @ka.kernel
    def append(y, z, owners, counts, x):
        i = ka.index()
        if i % 3:
            slot = ka.atomic_add(counts, 0, 1)
            y[slot], owners[0, slot] = x[i] * x[i], i
            counts[1] += 1
            slot = counts[1] - 1
            z[slot], owners[1, slot] = x[i] * x[i], i

    def compact(x, owners):
        y, z = np.zeros(owners.shape[1], x.dtype), np.zeros(owners.shape[1], x.dtype)
        append(ka.get_backend(x))(y, z, owners, np.zeros(2, np.int32), x, ndrange=len(x))
        return y, z

    n, dtype = long(device), real(device)
    x, kept = distinct(n), np.count_nonzero(np.arange(n) % 3)
    weights, owners = distinct((2, kept), 1), device.zeros((2, kept))
    _, pullback = ka.vjp(compact, device.put(x, dtype), owners)
    expected = 2 * x * np.bincount(device.get(owners).ravel(), weights.ravel(), n)
    close(pullback(tuple(device.put(row, dtype) for row in weights))[0], expected)
    _, tangents = ka.jvp(compact, (device.put(x, dtype), owners), (device.put(x, dtype), None))
    for tangent, items in zip(tangents, device.get(owners), strict=True):
        close(tangent, 2 * x[items] ** 2)


def test_random_numbers_are_those_of_the_forward_run(device):
    @ka.kernel
    def draw(normal, uniform, walk, a, b, seed):
        i, rng = ka.index(), ka.rng(seed)
        normal[i] = rng.normal(a[i], b[i], dtype=a.dtype)
        uniform[i] = rng.uniform(a[i], a[i] + b[i], dtype=a.dtype)
        p = rng.exponential(b[i], dtype=a.dtype)
        while rng.random(a.dtype) < 0.7:
            p *= a[i] * rng.random(a.dtype)
        walk[i] = p

    dtype, program = real(device), launching(draw, 3)
    a, b = np.ones(70), distinct(70)
    args = device.put(a, dtype), device.put(b, dtype), 5
    normal, uniform, walk = plain = device.get(program(*args))
    # Each is linear in `b`, so the results tell what was drawn.
    by_b = (normal - a) / b, (uniform - a) / b, walk / b
    results, pullback = ka.vjp(program, *args)
    zeros, ones = device.zeros(70, dtype), device.put(np.ones(70), dtype)
    close(pullback((ones, ones, zeros))[0], 2 * a)
    close(pullback((ones, ones, ones))[1], sum(by_b))
    for k, tangent in enumerate(ka.jvp(program, args, (zeros, ones, None))[1]):
        close(results[k], plain[k])
        close(tangent, by_b[k])


@pytest.mark.parametrize("outer", ["reverse", "forward"])
@pytest.mark.parametrize("inner", ["reverse", "forward"])
def test_second_order(device, outer, inner):
    @ka.kernel
    def residuals(r, x, target):
        i = ka.index()
        r[i] = x[i] * x[i - 1] - target[i]

    # Two in three residuals are 0, and so are their cotangents, whose own derivatives are not.
    x, v, w = (np.random.default_rng(seed).integers(1, 4, 12).astype(float) for seed in range(3))
    r = (np.arange(12) % 3 == 0) * 2.0
    dtype = real(device)
    at, along, across, target = (device.put(each, dtype) for each in (x, v, w, x * np.roll(x, 1) - r))

    def loss(x):
        r = np.empty_like(x)
        residuals(ka.get_backend(x))(r, x, target, ndrange=len(x))
        return (r * r).sum() / 2

    def slope(x):
        return ka.grad(loss)(x) @ along if inner == "reverse" else ka.jvp(loss, (x,), (along,))[1]

    dr = v * np.roll(x, 1) + x * np.roll(v, 1)
    expected = dr * np.roll(x, 1) + r * np.roll(v, 1) + np.roll(dr * x + r * v, -1)
    if outer == "reverse":
        close(ka.grad(slope)(at), expected)
    elif inner == "reverse":
        close(ka.jvp(ka.grad(loss), (at,), (along,))[1], expected)
    else:
        close(ka.jvp(slope, (at,), (across,))[1], expected @ w)
