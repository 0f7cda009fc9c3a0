"""A program means what its function does with NumPy arrays."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pytest

import kernelabstractions as ka

from .._programs import CALLS, agrees, expect_alike, long, numbers


@dataclasses.dataclass
class State:
    u: Any
    steps: int

    def advanced(self, by):
        return State(self.u + by, self.steps + 1)


class Extremes(NamedTuple):
    low: Any
    high: Any


def formula(x, y):
    t = 2 * x + y
    x += np.where(t > 0, t, -y)
    return t - x.max(), (t * y).sum()


def overlapping_slices(x, y):
    x[1:] = x[:-1] + y[1:]
    y[::-1] = y
    x[::2] -= x[::-1][::2]
    y[:-3] += y[3:]


def values_as_of_their_line(x, y):
    before, first = x * 2, x[0]
    x[:] = y
    view = before[1:]
    view += first
    return before + x


def swaps(x, y):
    old, new, spare = x, y, np.zeros_like(x)
    for k in range(4):
        new[1:-1] = old[2:] - old[:-2] + k
        old, new, spare = new, spare, old
    return old, new


def rotations_in_a_while_loop(x, y):
    z, k = x + 1, 0
    while k < 4:
        k += 1
        z, x, y = x, y, z
    return x


def results_of_branches(x, y):
    if x.max() > 0:
        row = y[None] + 1
        row[::2] += 1
        return row, x[len(y) // 2]
    return x[:, None] + 2, x[len(y) // 3]


def changing_shapes(x, y):
    u = x
    for k in range(3):
        u = u[1:] - u[:-1] + y[k]
    return u


def loops_on_the_data(x, y):
    steps = 0
    while x.max() < 9:
        steps += 1
        x += 2
        if y[steps] > 0:
            continue
        y -= x
        if y.min() < -1000:
            break
    else:
        return steps, x[steps:]
    return -1, y


def masks_and_indices(x, y):
    at = np.abs(y).astype(np.int64)
    x[y < 0] = 1
    x[at] += 1
    np.add.at(y, at[:20], 1)
    return x[x > 1], y[at]


def matrices(x, y):
    m = x[: len(x) // 7 * 7].reshape(-1, 7)
    m -= m.min(axis=1, keepdims=True)
    return m.sum(axis=0), m @ y[:7], m.T @ m, m[:, None, :2] * y[:3, None]


def helpers_and_structs(x, y):
    def extremes(a):
        return Extremes(a.min(), a.max())

    state = State(x, 0)
    for _ in range(2):
        state = state.advanced(y * extremes(state.u).high)
    return state, extremes(state.u)


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(formula, marks=pytest.mark.quick),
        overlapping_slices,
        values_as_of_their_line,
        swaps,
        rotations_in_a_while_loop,
        results_of_branches,
        changing_shapes,
        loops_on_the_data,
        masks_and_indices,
        matrices,
        helpers_and_structs,
    ],
)
def test_results_and_writes_are_numpys(device, function):
    agrees(device, ka.program(function), numbers(long(device)), numbers(long(device), 1))


def test_one_program_takes_empty_short_and_long_arrays(device):
    @ka.program
    def shift(x, by):
        x[1:] = x[:-1] * by
        return x.sum(), x + 1

    for n in (0, 1, 5, 100, long(device), 5):
        agrees(device, shift, numbers(n, n), n % 3 + 1, calls=2)


def test_arguments_may_come_to_alias_overlap_and_broadcast(device):
    @ka.program
    def mix(out, a):
        out[:] = a * 2
        out += a

    n = long(device)
    whole, expected = device.put(numbers(2 * n)), numbers(2 * n)
    for a in (np.s_[n:], np.s_[n:], np.s_[:n], np.s_[1 : n + 1], np.s_[n - 1 :: -1], np.s_[:1], np.s_[n:]):
        mix(whole[:n], whole[a])
        mix.function(expected[:n], expected[a])
        device.expect(whole, expected, f"with {a}, the array")


def test_numbers_follow_the_kernel_language(device):
    @ka.program
    def arithmetic(x, n):
        return n // -2, n**2 % 5, x[0] + 1, x * 2, np.int32(n) - 9, n > 3, len(x), x.dtype, None

    @ka.program
    def huge(x, n):
        return n**5 + len(x)

    agrees(device, arithmetic, np.array([100, -3], np.int8), 7)
    assert huge(device.zeros(1), 1000) == 10**15 + 1
    with device.raises(OverflowError):
        huge(device.zeros(1), 10**6)


def test_a_list_of_numbers_comes_back_as_a_list(device):
    @ka.program
    def listed(x):
        return x.tolist()

    for n in (3, 600):
        agrees(device, listed, numbers(n, dtype=np.int32))


def test_a_view_of_records_may_be_returned(device):
    @ka.program
    def rest(records):
        records["b"] += records["a"]
        return records[1:]

    result = rest(device.put([(1, 2), (3, 4)], [("a", np.int32), ("b", np.int32)]))
    assert device.get(result).tolist() == [(3, 7)]


def test_new_arrays_are_made_on_the_backend_of_the_arguments(device):
    @ka.program
    def make(x, n):
        made = np.zeros(n, np.int32), np.arange(n), np.full((2, n), x[0]), np.ones_like(x)
        return made, np.array([1, n]), np.eye(2, dtype=np.float32), np.arange(x[1])

    agrees(device, make, np.array([7, 3], np.int32), 70)


def test_the_backend_is_found_in_structs_and_keywords(device):
    @ka.program
    def ramp(n, *, state):
        return np.arange(n) + state.u[0]

    expect_alike(device, ramp(3, state=State(device.put([5]), 0)), np.array([5, 6, 7]))


@pytest.mark.needs("host_arrays")
def test_a_program_with_no_arrays_runs_on_the_host():
    @ka.program
    def squares(n):
        return np.arange(n) ** 2

    assert type(squares(4)) is np.ndarray and squares(4).tolist() == [0, 1, 4, 9]


@pytest.mark.needs("device_arrays")
def test_arrays_of_two_backends_are_refused(device):
    @ka.program
    def add(x, y):
        x += y

    x = device.zeros(3)
    add(x, device.put([1, 2, 3]))
    with pytest.raises(TypeError):
        add(x, np.ones(3, np.int64))
    device.expect(x, [1, 2, 3])


def test_elements_are_read_and_written_without_waiting(device):
    @ka.program
    def normalise(x, y):
        x[0] = x[1] + y[-1]
        y *= x[0] - y.max()

    args = numbers(long(device)), numbers(long(device), 1)
    agrees(device, normalise, *args)
    assert "wait" not in normalise.explain(*map(device.put, args))


def test_keywords_and_defaults_meet_parameters_as_in_python(device):
    @ka.program
    def line(x, /, slope=2, *more, offset=0, function=abs):
        return function(x) * slope + offset + sum(more)

    x = numbers(5, dtype=np.int32)
    agrees(device, line, x)
    agrees(device, line, x, offset=1, slope=3)
    agrees(device, line, x, 4, 5, 6, function=np.negative)
    for args, keywords in [((), {"unknown": 1}), ((1,), {"slope": 1})]:
        with pytest.raises(TypeError, match=[*keywords][0]):
            line(device.put(x), *args, **keywords)


def test_a_returned_array_is_never_reused(device):
    @ka.program
    def scaled(x, k):
        t = x * k
        for _ in range(k):
            t = t + 1
        return t, (t - k)[1:]

    host = numbers(long(device))
    x = device.put(host)
    results = [scaled(x, k) for k in range(5)]
    for k, result in enumerate(results):
        expect_alike(device, result, scaled.function(host, k))


def test_a_result_is_the_argument_where_python_has_that(device):
    @ka.program
    def latest(a, b, steps):
        for _ in range(steps):
            b[:] = a + 1
            a, b = b, a
        return a

    @ka.program
    def unchanged(state, x):
        x += 1
        return state, state.u, x

    a, b = device.zeros(70), device.zeros(70)
    for steps in (0, 1, 2, 3):
        assert latest(a, b, steps) is (a, b)[steps % 2]
    state = State(a, 1)
    for _ in range(CALLS):
        assert [*map(id, unchanged(state, b))] == [id(state), id(a), id(b)]


def test_returned_views_share_memory_as_in_python(device):
    @ka.program
    def views(x):
        t = x + 1
        return x[1::2], t, t[::-1], x.copy()

    for _ in range(CALLS):
        x = device.zeros(70, np.int32)
        odd, t, backwards, copy = views(x)
        odd.fill(5)
        backwards[:1].fill(9)
        device.expect(x, [0, 5] * 35)
        device.expect(t, [1] * 69 + [9])
        device.expect(copy, [0] * 70)


OFFSET = 1


def test_nothing_captured_goes_stale(device, monkeypatch):
    weights, state, function, trips = device.put([1, 2, 3]), State(None, 0), abs, 1

    @ka.program
    def combine(x):
        for _ in range(trips):
            x = function(x) * weights
        return x + OFFSET + state.steps

    def check(expected):
        for _ in range(CALLS):
            device.expect(combine(x), expected)

    x = device.put([-1, -1, -1])
    check([2, 3, 4])
    weights.fill(2)
    check([3, 3, 3])
    weights = device.put([4, 5, 6])
    check([5, 6, 7])
    monkeypatch.setitem(globals(), "OFFSET", 10)
    check([14, 15, 16])
    state.steps = 100
    check([114, 115, 116])
    function = np.positive
    check([106, 105, 104])
    trips = 2
    check([94, 85, 74])


def test_nothing_runs_only_the_first_time(device, capsys):
    calls = device.zeros(1)

    @ka.program
    def count(x):
        fresh = np.zeros(70, np.int64)
        fresh += x[0]
        calls[0] += 1
        print("call", calls[0], f"of {len(x)}: {fresh.sum():4d}")

    for _ in range(CALLS):
        count(device.put([2]))
    device.expect(calls, [CALLS])
    assert capsys.readouterr().out == "".join(f"call {k + 1} of 1:  140\n" for k in range(CALLS))


def test_programs_call_programs_and_may_be_methods(device):
    @ka.program
    def bump(x, by=1):
        x += by
        return x.sum()

    @dataclasses.dataclass
    class Model:
        rate: int

        @ka.program
        def step(self, x):
            return bump(x, by=self.rate) + bump(x[:1])

    @ka.program
    def twice(model, x):
        return model.step(x), model.step(x)

    model, x = Model(2), device.zeros(3)
    assert model.step(x) == 9
    model.rate = 10
    assert (model.step(x), twice(model, x)) == (51, (93, 135))
    device.expect(x, [36, 32, 32])
