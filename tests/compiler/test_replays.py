"""`ki.replayed`: what is replayed, and that a replay does what the function does."""

import operator
from typing import Any, NamedTuple

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelinterface import _replay


class Pair(NamedTuple):
    a: Any
    b: Any


def mixed(a, b, c):
    return Pair(a + b, np.array([a, c]))


def least(p, q):
    return q if q.a < p.a else p


@ka.kernel
def store(a, value):
    a[ka.index()] = value


def views(rng, backend):
    """Arrays of the same shapes and strides each time, and a number."""
    m, k = (ka.asarray(backend, rng.integers(1, 9, shape).astype("i4")) for shape in ((4, 6), 6))
    return m, k, int(rng.integers(1, 9))


ALGORITHMS = [
    lambda m, k, n: ka.map(mixed, m.T[::-1], k[:, None], n),
    lambda m, k, n: ka.map(operator.add, m[:, 1:], m[:, :-1], out=m[:, 1:]),
    lambda m, k, n: ka.reduce(least, Pair(m[::2], m[1::2])),
    lambda m, k, n: ka.mapreduce(int, operator.mul, m, axis=[0], init=2),
    lambda m, k, n: ka.reduce(np.add, m[:0], axis=0),
    lambda m, k, n: ka.scan(np.maximum, m.T, axis=None),
]
OPERATIONS = [
    lambda m, k, n: (n - m * k) // np.int16(3),
    lambda m, k, n: operator.iadd(m[0], k),
    lambda m, k, n: (m * 0.5) ** 2 + np.where(m > n, k, 0),
    lambda m, k, n: (m.sum(), m.argmin(axis=0), np.mean(m), m.cumsum()),
    lambda m, k, n: (np.concatenate([k, k[::-1]]), m.T.copy(), np.zeros_like(k), np.full_like(k, 3, "f8")),
    lambda m, k, n: (m.ravel(), k.broadcast_to((2, 6)), np.clip(m, 2, 5), m.astype("f4")),
]


def facts(result):
    leaves = [*ki.structures.walk(result)]
    flags = [getattr(leaf, "writeable", True) for leaf in leaves]
    return type(result), flags, [(type(x), x.dtype, x.shape, ka.to_numpy(x).tolist()) for x in leaves]


@pytest.mark.parametrize(
    ("name", "function"),
    [*(("cpu", f) for f in ALGORITHMS), *(("debug", f) for f in ALGORITHMS + OPERATIONS)],
)
def test_a_replay_agrees_with_its_function_on_other_arguments(name, function):
    backend = ka.backend(name)
    replay = backend.record(function, views(np.random.default_rng(0), backend), {})
    for seed in (1, 2):
        ours, theirs = (views(np.random.default_rng(seed), backend) for _ in range(2))
        (result,) = replay(ours, {})
        assert facts(result) == facts(function(*theirs)) and facts(ours[:2]) == facts(theirs[:2])


def combine(a, b, out):
    return ka.reduce(np.add, a), ka.map(operator.sub, a, b, out=out)


@pytest.mark.parametrize("name", ["cpu", "debug"])
def test_views_that_overlap_at_random_are_replayed_rightly_or_missed(name):
    backend, rng, replays, hits = ka.backend(name), np.random.default_rng(3), [], 0
    for _ in range(60):
        host, places = rng.integers(0, 99, (9, 3), np.int32), rng.integers(0, 8, 3)
        steps = rng.choice([1, -1], 3, p=[0.9, 0.1])
        whole = ka.asarray(backend, host, copy=True)
        args, (a, b, out) = (
            tuple(x[at : at + 2, ::k] for at, k in zip(places, steps)) for x in (whole, host)
        )
        if outcome := next(filter(None, (replay(args, {}) for replay in replays)), None):
            ((total, result),), hits = outcome, hits + 1
            assert total == a.sum() and result is args[2]
            out[...] = a - b
            assert ka.to_numpy(whole).tolist() == host.tolist()
        elif replay := backend.record(combine, args, {}):
            replays.append(replay)
            assert ka.to_numpy(whole).tolist() == host.tolist()
    assert hits >= 20


def test_a_replay_misses_whatever_differs():
    cpu, x = ka.backend("cpu"), np.ones((2, 3), np.int32)
    replay = cpu.record(ka.reduce, (np.add, x), {"axis": 0})
    assert replay((np.add, x + 1), {"axis": 0})[0].tolist() == [4, 4, 4]
    others = x[:1], x.astype("f4"), np.asfortranarray(x), x.astype(">i4"), np.ma.array(x), (x,), None
    assert not any(replay((np.add, other), {"axis": 0}) for other in others)
    options = {}, {"axis": 1}, {"axis": False}, {"init": 0}, {"axis": 0, "init": 1}
    assert not any(replay((np.add, x), each) for each in options)
    assert not replay((np.multiply, x), {"axis": 0})


def test_a_number_is_converted_and_checked_at_each_call():
    x = ka.ones(ka.backend("debug"), 1, np.int8)
    assert [(x + k % 100).item() for k in range(150)] == [1 + k % 100 for k in range(150)]
    with pytest.raises(OverflowError):
        x + 200


def counted(body):
    calls = []

    @ki.replayed
    def function(x, *args):
        calls.append(ki.get_backend(x).is_recording)
        return body(x, *args)

    return function, calls


def test_a_function_that_reads_an_array_is_not_replayed_but_its_host_steps_are():
    reads, calls = counted(lambda x: ka.to_numpy(x)[0])
    defers, few = counted(lambda x: ki.get_backend(x).on_host(np.ndarray.item, x))
    for value in range(40):
        assert reads(np.array([value])) == defers(np.array([value])) == value
    assert calls.count(False) == 40 and few.count(False) == _replay.FIRST_AFTER


def test_kinds_that_never_last_are_ever_more_seldom_recorded():
    function, calls = counted(lambda x, value: store(ki.get_backend(x))(x, int(value), ndrange=1))
    for value in range(600):
        function(x := np.zeros(1), value)
        assert x[0] == value
    assert calls.count(True) <= 2 * 8  # Each recording is tried with the number as a variable first.
    calls.clear()
    for length in range(1, 60):
        for _ in range(20):
            function(np.zeros(length), 0)
    assert calls.count(True) <= 2 * 12


def test_a_wrapped_launcher_sees_replayed_launches():
    cpu, seen, x = ka.backend("cpu"), [], np.zeros(1)
    function, calls = counted(lambda x: store(ki.get_backend(x))(x, 1.0, ndrange=1))
    for _ in range(100):
        function(x)
    launcher = cpu.launcher(store.function, store.options)
    run, launcher.run = launcher.run, lambda *args: seen.append(run(*args))
    function(x)
    launcher.run = run
    assert len(seen) == 1 and len(calls) < 20


def test_scratch_that_a_function_frees_as_it_goes_is_not_piled_up():
    def rounds(x, count):
        for _ in range(count):
            store(ki.get_backend(x))(ka.similar(x, 1 << 18), 1.0, ndrange=1)

    cpu = ka.backend("cpu")
    assert cpu.record(rounds, (np.zeros(1), 1), {}) and not cpu.record(rounds, (np.zeros(1), 3), {})
