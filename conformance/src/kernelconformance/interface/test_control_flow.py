"""Statements. Neighbouring items take different paths, and plain Python gives the expected values."""

import numpy as np
import pytest

import kernelinterface as ki

from .._tables import Table, check
from .._values import pairs, sample

SMALL = np.arange(-3, 14)


def branches(a, b):
    if a < 0:
        kind = 1
    elif a < 5:
        kind = 2 if b % 2 else 3
        if b > 9:
            kind += 10
    else:
        kind = 4
    x, y = a, b
    if a > b:
        x, y = y, x
    first = second = a + 1
    second *= 2
    return (kind, x, y, first, second, 0 < a < 1, 0 <= a < b <= 9, a < b > 3 != a)


def short_circuits(a, b):
    found = (half := a // 2) > 1 and (half := half + b) > 6
    return (
        b != 0 and a // b > 1,
        b == 0 or a % b == 0,
        a // b if b else a,
        0 != b <= 12 // b,
        a and b,
        a or b,
        not (a and b),
        found,
        half,
        a in (1, 5, b),
        a not in (2, 3),
        a in range(2, 12, 3),
        a is None,
        a is not None,
    )


def unpacking(a, b):
    (p, q), r = (a, b), a - b
    first, *middle, last = (a, b, r, p * q)
    [u, v] = q, p
    u, v = v, u + v
    annotated: int = u
    return (p, q, r, first, middle[0], middle[1], len(middle), last, annotated, v)


@pytest.mark.quick
def test_branches_and_assignment(device):
    check(
        device,
        *(
            Table(function, *pairs(SMALL[::2], SMALL[::3]))
            for function in (branches, short_circuits, unpacking)
        ),
    )


def over_a_range(start, stop, step):
    total = count = 0
    last = -99
    for last in range(start, stop, step):
        total += last + 1
        count += 1
    backwards = 0
    for k in reversed(range(start, stop, step)):
        backwards = (backwards * 3 + k % 7) % 1001
    return (total % 2**40, count, last, backwards, len(range(start, stop, step)))


def loop_variable(n):
    k = 7
    for k in range(n):  # noqa: B007
        pass
    visits, limit = 0, int(n)
    for j in range(limit):
        j += 5
        limit -= 1
        visits += j
    return (k, visits, limit)


def test_ranges(device):
    top = 2**63 - 1
    bounds = [(88, -1, -8), (0, 10, 3), (5, 5, 1), (5, 0, 1), (0, 5, -1), (-7, 8, 5), (9, -9, -4), (0, 1, 99)]
    bounds += [(top - 5, top, 3), (-top + 5, -top - 1, -4), (-top, top, 2**62)]
    assert over_a_range(88, -1, -8)[0] == 540
    check(device, Table(over_a_range, *np.int64(bounds).T), Table(loop_variable, np.int32([3, 0, -2, 1, 9])))


def sum_range(out, start, stop, step):
    total = 0
    for k in range(start, stop, step):
        total += k + 1
    out[0] = total


def test_range_bounds_as_arguments(device):
    for bounds in [(88, -1, -8), (0, 9, 1), (3, 3, 2), (-4, 30, 7)]:
        out = device.output(1)
        device.run(sum_range, out, *bounds)
        device.expect(out, [sum(k + 1 for k in range(*bounds))], f"the sum over range{bounds}")


def collatz(start):
    n, steps = abs(start) + 1, 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return (steps,)


def exits(n):
    total = 0
    for i in range(n):
        if i % 3 == 1:
            continue
        j = 0
        while True:
            j += 1
            if j > i:
                break
            if (i + j) % 2:
                continue
            total += j
        if total > 20:
            break
    else:
        total = -total
    k = 0
    while k < n:
        k += 2
        if k == 8:
            break
    else:
        k += 100
    return (total, k)


def else_leaves_the_outer_loop(n):
    trail = 0
    for i in range(2, n):
        for j in range(2, i):
            if i % j == 0:
                break
        else:
            if i > 6:
                break
            continue
        trail = trail * 10 + i
    return (trail,)


def first_factors(n):
    for i in range(2, n):
        for j in range(i, n):
            if i * j == n:
                return i, j
    if n < 0:
        return -1, -1
    return 0, 0


def carried(n):
    a, b, previous = 0, 1, -1
    for _ in range(n):
        previous = a
        a, b = b, a + b
    while (n := n - 3) > 0:
        b += 1
    return (a, b, previous, n)


@pytest.mark.quick
def test_loops_that_diverge(device):
    functions = (collatz, exits, else_leaves_the_outer_loop, first_factors, carried)
    check(device, *(Table(function, SMALL) for function in functions))


def over_tuples(a, b):
    values = (a, b, a - b, a * 2)
    weighted = folded = 0
    for k, value in enumerate(values, start=1):
        weighted += k * value
    for x, (y, z) in zip(reversed(values), ((1, 2), (3, 4), (5, 6))):
        if x == 0:
            continue
        if x > 12:
            break
        folded += x * y - z
    else:
        folded += 1000
    unrolled = 0
    for value in (a, np.int8(3), True):
        unrolled += value
    return (weighted, folded, unrolled, values[a % 4], values[-1 - b % 4], values[1:][0], (values + (7,))[-1])


def comprehensions(a, b):
    k = 50
    squares = [(a + k) ** 2 for k in range(3)]
    grid = tuple(i * a + j * b for i in range(2) for j in range(3) if i != j)
    return (
        k,
        squares[2],
        len(grid),
        grid[-1],
        sum(grid),
        sum((value for value in grid), 5),
        max(grid),
        min(value - 1 for value in squares),
        any(value > 9 for value in grid),
        all(value and 12 // value for value in (a, b)),
        (a, b) == (1, 0),
        bool((a, b) < (b, a)),
        (2 * (a, b))[2],
    )


def test_tuples_and_comprehensions(device):
    check(
        device,
        *(Table(function, *pairs(SMALL[::2], SMALL[::3])) for function in (over_tuples, comprehensions)),
    )


def over_arrays(out, rows, weights):
    i = ki.get_global_id().x
    out[i, 0], out[i, 1], out[i, 2], out[i, 3], out[i, 4] = fold_row(rows, weights, i)


def fold_row(rows, weights, i):
    total = position = backwards = nested = 0
    for value in rows[i]:
        total += value
    for k, (value, weight) in enumerate(zip(rows[i], weights)):
        if value > 80:
            break
        position += k * value * weight
    for value in reversed(rows[i, : i % 5]):
        backwards = backwards * 100 + value
    for row in rows[:2]:
        for value in row:
            nested += value
    past_the_end = i < len(weights) and weights[i] > 0
    return total, position, backwards, nested, past_the_end


def test_loops_over_arrays(device):
    rows, weights = sample((19, 7), np.int64), sample(5, np.int64, 1)
    out = device.output((19, 5))
    device.run(over_arrays, out, device.put(rows), device.put(weights), items=19)
    device.expect(out, [fold_row(rows, weights, i) for i in range(19)])


def returns_early(out, keep):
    i = ki.get_global_id().x
    out[i] = 1
    if not keep[i]:
        return
    for k in range(5):
        out[i] += 1
        if k == i % 7:
            return
    out[i] = -1


def test_return_stops_one_item_only(device):
    keep = sample(70, bool)
    out = device.output(70)
    device.run(returns_early, out, device.put(keep), items=70)
    device.expect(out, [1 if not keep[i] else i % 7 + 2 if i % 7 < 5 else -1 for i in range(70)])


def unrolled(out, parts, limit):
    i = ki.get_global_id().x
    total = 0
    for k in ki.unroll(range(len(parts))):
        if k == 1 and i % 2:
            continue
        if total > limit:
            break
        total += int(parts[k][i])
    out[i] = total


def test_unroll_makes_the_counter_a_constant(device):
    parts = tuple(sample(9, dtype, seed) for seed, dtype in enumerate((np.int8, np.float32, np.uint32)))
    out = device.output(9)
    device.run(unrolled, out, tuple(map(device.put, parts)), 90, items=9)
    expected = np.zeros(9, int)
    for k, part in enumerate(parts):
        expected += part.astype(int) * (expected <= 90) * ((k != 1) | (np.arange(9) % 2 == 0))
    device.expect(out, expected)


def step(log, digit):
    log[0] = log[0] * 10 + digit
    return digit


def in_order(log, out):
    out[step(log, 2)] = step(log, 1)
    out[step(log, 3)] += step(log, 4)
    out[0] = step(log, 5) < step(log, 6) < step(log, 0) < step(log, 9)
    out[1] = log[0] + step(log, 7) + log[0]
    k = 4
    k, out[k] = 5, 8


def test_evaluation_order_is_pythons(device):
    expected = np.zeros(1, np.int64), np.zeros(6, np.int64)
    log, out = map(device.put, expected)
    device.run(in_order, log, out)
    in_order(*expected)
    device.expect(log, expected[0], "the order of the calls")
    device.expect(out, expected[1])


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_a_recurrence_that_items_end_at_different_times(device, dtype):
    def fibonacci(out, counts):
        i = ki.get_global_id().x
        p, q = out.dtype.type(0), out.dtype.type(1)
        for _ in range(counts[i]):
            p, q = q, p + q
        out[i] = p

    out = device.output(8, dtype)
    device.run(fibonacci, out, device.put(3 * np.arange(8)), items=8)
    device.expect(out, [0, 2, 8, 34, 144, 610, 2584, 10946])
