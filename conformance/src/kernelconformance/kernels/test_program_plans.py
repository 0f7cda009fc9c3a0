"""What a program compiles, and how its calls look from outside."""

import concurrent.futures
import copy
import gc
import pickle
import re
import sys
import weakref

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

from .._programs import CALLS, line_of, long, numbers


@ka.kernel
def bump(x, by):
    x[ka.index()] += by


@ka.program
def advance(x, steps):
    """Adds 0, 1, 2 and so on."""
    for k in range(steps):
        bump(ka.get_backend(x))(x, k, ndrange=len(x))
    return x * 2


def steps_of(program, *args):
    return int(re.search(r"(\d+) steps?", program.explain(*args))[1])


def test_explain_lists_the_steps_by_line_and_runs_none(device):
    x = device.zeros(70)
    listing = advance.explain(x, steps=3)
    assert re.search(f"bump.*{line_of(advance, 'bump(')}", listing), listing
    assert re.search(line_of(advance, "for k"), listing), listing
    device.expect(x, np.zeros(70))


@pytest.mark.needs("compiled")
def test_expressions_fuse_across_statements(device):
    @ka.program
    def chain(out, x, y):
        t = x[1:] - x[:-1]
        u = np.abs(t) * y[1:] + 1
        out[1:] = np.where(u > 0, u, t)

    @ka.program
    def distance(x, y):
        d = x - y
        return (d * d).sum()

    out, x, y = (device.put(numbers(long(device), seed)) for seed in range(3))
    assert steps_of(chain, out, x, y) == 1 and "allocate" not in chain.explain(out, x, y)
    assert steps_of(distance, x, y) <= 2 and "allocate" not in distance.explain(x, y)


def test_a_loop_of_ten_thousand_steps_has_the_plan_of_one_of_ten(device):
    def relaxation(steps):
        @ka.program
        def relax(u, v):
            for k in range(steps):
                v[1:-1] = u[2:] - u[:-2]
                bump(ka.get_backend(u))(v, k, ndrange=len(v))
                u, v = v, u

        return relax

    u, v = device.zeros(long(device)), device.zeros(long(device))
    assert relaxation(10_000).explain(u, v) == relaxation(10).explain(u, v)


@pytest.mark.filterwarnings("error::kernelinterface.RecompileWarning")
def test_other_arrays_numbers_and_lengths_need_no_new_plan(device):
    @ka.program
    def step(x, by):
        bump(ka.get_backend(x))(x, by, ndrange=len(x))
        return x[by:].sum()

    def check(k):
        n = long(device) + 2 * k
        assert step(device.zeros(n), k) == k * (n - k)

    for k in range(2, 8):  # The first few may be specialised for their lengths.
        check(k)
    with ka.profile() as profile:
        for k in range(8, 22):
            check(k)
    assert profile.kernels and not any(record.compile_seconds for record in profile.kernels)


@pytest.mark.needs("host_arrays")
def test_a_repeated_call_on_the_host_runs_no_python_for_each_step(device):
    def python_calls(steps):
        events, earlier = [], sys.getprofile()
        sys.setprofile(lambda frame, event, arg: events.append(event))
        try:
            advance(x, steps)
        finally:
            sys.setprofile(earlier)
        return events.count("call")

    x = device.zeros(70)
    for _ in range(CALLS):
        advance(x, 1000)
    assert python_calls(1000) < 200


def test_profiles_and_interceptors_see_every_step_cold_or_warm(device):
    def record(proceed, backend, call):
        proceed()
        seen.append(call.function.__name__)

    x = device.zeros(70)
    for _ in range(2):
        seen = []
        with ka.profile() as profile:
            advance(x, 4)
        with ki.intercept(record):
            advance(x, 3)
        assert {record.name: record.calls for record in profile.kernels}["bump"] == 4
        assert seen.count("bump") == 3 and len(seen) > 3
        for _ in range(CALLS):
            advance(x, 2)
    device.expect(x, np.full(70, 2 * (6 + 3 + CALLS)))


def test_a_program_pickles_and_keeps_its_functions_name(device):
    assert (advance.__name__, advance.__doc__) == ("advance", "Adds 0, 1, 2 and so on.")
    advance(device.zeros(70), 3)
    for again in (pickle.loads(pickle.dumps(advance)), copy.deepcopy(advance)):
        device.expect(again(device.zeros(70), 3), np.full(70, 6))


def test_a_program_keeps_no_array_alive(device, backend):
    for _ in range(CALLS):
        x = ka.zeros(backend, 70, np.int64)
        references = weakref.ref(x), weakref.ref(advance(x, 2))
        ka.synchronize(backend)
        del x
        gc.collect()
        assert [reference() is None for reference in references] == [True, True]


def test_threads_call_one_program_at_once(device, backend):
    @ka.program
    def total(x, k):
        t = x + k
        for _ in range(3):
            t = t[::-1] + t.max()
        return t.sum()

    def work(k):
        x = ka.zeros(backend, long(device), np.int64)
        return [total(x, k) for _ in range(30 if device.capabilities.compiled else 2)]

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for k, totals in enumerate(pool.map(work, range(3))):
            assert set(totals) == {8 * k * long(device)}
    assert set(ka.spawn(backend, work, 5).result()) == {40 * long(device)}


@ka.kernel
def reversed_in_fours(y, x, by):
    i, j, tile = ka.index(), ka.index(ka.Local), ka.localmem(4, x.dtype)
    tile[j] = x[i] * by
    ka.barrier()
    y[i] += tile[3 - j]


def test_independent_trips(backend):
    """Numbers, small arrays and temporaries pass between launches and loops, each trip with its own."""

    def rows(x, weights, steps):
        y = np.empty_like(x)
        for k in range(len(x)):
            ki.independent(k, (y,))
            shared, ends = 2 * weights, np.array([x[k, 0], x[k, -1]])
            total, row = x[k].sum(), np.zeros(x.shape[1], x.dtype)
            for step in range(steps):
                reversed_in_fours(ka.get_backend(x), 4)(row, x[k] + shared, total + step, ndrange=len(row))
                total = row.max() % 7 + ends[step % 2]
            y[k] = row + total
        return y

    x = np.arange(5 * 72, dtype=np.int32).reshape(5, 72) % 11
    expected = np.zeros_like(x)
    for row, given in zip(expected, x):
        total = given.sum()
        for step in range(3):
            row += ((given + 2 * x[1]) * (total + step)).reshape(-1, 4)[:, ::-1].ravel()
            total = row.max() % 7 + given[[0, -1]][step % 2]
        row += total
    found = ka.program(rows)(*ka.asarray(backend, (x, x[1].copy())), 3)
    np.testing.assert_array_equal(ka.to_numpy(found), expected)
