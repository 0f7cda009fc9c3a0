"""Choosing a kernel's form by timing. The times here are made up, or play no part in the result."""

import gc
import itertools
import math
import signal
import weakref
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

import kernelabstractions as ka
from kernelabstractions_cpu import CpuBackend, _backend, _contest

FIRST, SECOND, THIRD = 1, 2, 3
WAIT = 20_000_000


def play(launches, time_of, rivals=(SECOND,), sizes=(1000,), most_items=math.inf):
    """The form of each launch, and the number of launches before each compilation."""
    forms, built = [], []
    builders = [lambda at=at: built.append(len(forms)) or SimpleNamespace(address=at) for at in rivals]
    orders = _contest._tournament(FIRST, [_contest.Rival(build, most_items) for build in builders], WAIT)
    form, credit = next(orders)
    for number, items in zip(range(launches), itertools.cycle(sizes)):
        forms.append(form)
        credit -= (taken := time_of(form, number) * items)
        if credit < 0:
            form, credit = orders.send(_contest._Launch(form, taken, 1, items))
    return forms, built


def test_nothing_is_compiled_until_the_kernel_has_run_for_long():
    assert play(2000, lambda form, number: 10)[1] == []
    assert play(1, lambda form, number: 10**9)[1] == []
    assert play(30, lambda form, number: 1000)[1] == [22]


def test_each_rival_waits_its_turn_and_for_launches_of_its_size():
    first, second = play(200, lambda form, number: 1000, (SECOND, THIRD))[1]
    assert second - first > 20
    assert play(200, lambda form, number: 1000, most_items=999)[1] == []


@pytest.mark.parametrize("sizes", [(1000,), (1000, 100, 10)])
@pytest.mark.parametrize("best", [FIRST, SECOND, THIRD])
def test_the_quickest_form_gets_nearly_all_launches(best, sizes):
    forms, _ = play(5000, lambda form, number: 1000 if form == best else 1200, (SECOND, THIRD), sizes)
    assert Counter(forms)[best] > 4500


def test_a_long_launch_is_given_to_a_much_slower_form_only_once():
    forms, _ = play(300, lambda form, number: 10**6 if form == FIRST else 7 * 10**6)
    assert Counter(forms)[SECOND] == 1


def test_neither_a_stall_nor_work_that_alternates_misleads_it():
    def time_of(form, number):
        return (1000 if form == FIRST else 1300) * (1 + number % 2) * (50 if number % 11 == 0 else 1)

    assert Counter(play(3000, time_of)[0])[FIRST] > 2700


def test_the_winner_can_lose_when_the_data_change():
    forms, _ = play(3000, lambda form, number: 1000 if (form == FIRST) == (number < 100) else 2000)
    assert (forms[99], forms[-1]) == (FIRST, SECOND)


@ka.kernel
def add_neighbours(totals, x, near, counts):
    i = ka.index()
    for k in range(counts[i]):
        totals[i] += np.sqrt(x[near[i, k]])


@pytest.fixture
def eager(monkeypatch):
    """A launch of a doubtful kernel that waits for nothing, and the rivals that have been loaded."""
    monkeypatch.setattr(_contest, "LEAST_WAIT", 0)
    monkeypatch.setattr(_contest, "WAIT_FOR_EACH_NODE", 0)
    loaded, load = [], _backend._load_rival

    def noted(rival):
        loaded.append(weakref.ref(program := load(rival)))
        return program

    monkeypatch.setattr(_backend, "_load_rival", noted)
    random = np.random.default_rng(0)
    near, counts = random.integers(0, 50, (203, 9), np.int32), random.integers(0, 10, 203, np.int32)
    return (np.zeros(203), random.random(50), near, counts), loaded


def test_each_launch_runs_once_and_gives_the_same_bits_in_every_form(eager):
    (totals, x, near, counts), loaded = eager
    bound, expected = add_neighbours(CpuBackend()), totals.copy()
    for _ in range(120):  # Native launches too
        bound(totals, x, near, counts, ndrange=len(totals))
        for k in range(9):
            expected += np.where(k < counts, np.sqrt(x[near[:, k]]), 0)
        assert totals.tobytes() == expected.tobytes()
    assert loaded


def test_every_form_reports_its_own_failures(eager):
    (totals, x, near, counts), _ = eager
    bound, bad = add_neighbours(CpuBackend()), near.copy()
    counts[77], bad[77, 2] = 5, 50
    for _ in range(12):
        bound(totals, x, near, counts, ndrange=len(totals))
        with pytest.raises(IndexError, match=r"index 50 .* work-item 77"):
            bound(totals, x, bad, counts, ndrange=len(totals))


def test_an_interrupted_compilation_leaves_the_first_form_running(eager, monkeypatch):
    arguments, _ = eager
    monkeypatch.setattr(_backend, "_load_rival", lambda rival: signal.default_int_handler(0, None))
    bound = add_neighbours(CpuBackend())
    bound(*arguments, ndrange=203)
    once = arguments[0].copy()
    with pytest.raises(KeyboardInterrupt):
        bound(*arguments, ndrange=203)
    for _ in range(3):
        bound(*arguments, ndrange=203)
    np.testing.assert_allclose(arguments[0], 5 * once)


def test_rivals_are_unloaded_with_their_kernel(eager):
    arguments, loaded = eager
    bound = ka.kernel(add_neighbours.function)(backend := CpuBackend())
    for _ in range(3):
        bound(*arguments, ndrange=203)
    assert loaded[0]() is not None
    del bound
    backend._dispatcher_for.cache_clear()
    gc.collect()
    assert loaded[0]() is None
