"""`ka.profile` sees every launch, and changes none."""

import functools
import gc
import json
import threading
import time
import weakref

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

from .test_interception import INTERFACES, WARM, increment, repeat


def calls(profile):
    return {record.name: record.calls for record in profile.kernels}


def spans(profile, folder, category="kernel"):
    profile.save(folder / "trace.json")
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    return [event for event in events if event["ph"] == "X" and category in event["cat"].split(",")]


def spin(a, turns):
    state = a[ka.index()]
    for _ in range(turns):
        state = (state ^ (state >> 3)) + np.uint32(1)
    a[ka.index()] = state


def poke(a, where):
    a[where[0]] = 1


@pytest.mark.parametrize("interface", [pytest.param("bound", marks=pytest.mark.quick), *[*INTERFACES][1:]])
def test_cold_and_warm_launches_are_counted_once(device, backend, interface):
    a = device.zeros(1, np.int32)
    launch = INTERFACES[interface](backend, a)
    with ka.profile() as cold:
        repeat(launch)
    repeat(launch)
    with ka.profile() as warm:
        repeat(launch)
    repeat(launch)
    assert [*calls(cold).values()] == [WARM] and calls(warm) == calls(cold)
    [record] = warm.kernels
    assert record.seconds > 0 and record.compile_seconds == 0 and record.backend is backend
    device.expect(a, [4 * WARM])


def test_compiling_is_timed_apart(device, backend, tmp_path):
    a = device.zeros(1, np.int32)

    @ka.kernel
    def fresh(a):
        a[0] = 5

    with ka.profile() as profile:
        fresh(backend)(a, ndrange=1)
        fresh(backend)(a, ndrange=0)
    [record] = profile.kernels
    assert (record.name, record.calls, record.file) == ("fresh", 1, __file__)
    assert 0 < record.compile_seconds < profile.seconds
    assert {span["name"] for span in spans(profile, tmp_path, "compile")} == {"compile fresh"}


def test_the_slowest_kernel_comes_first_with_the_time_that_it_took(device, backend):
    a, b = device.zeros(1, np.uint32), device.zeros(1, np.int32)
    quick, slow = ka.kernel(increment)(backend), ka.kernel(spin)(backend)
    turns = 10_000_000 if backend.capabilities.compiled else 10_000
    quick(b, ndrange=1), slow(a, turns, ndrange=1), ka.synchronize(backend)
    with ka.profile() as profile:
        quick(b, ndrange=1)
        slow(a, turns, ndrange=1)
    first, second = profile.kernels  # This waits, and the block did not.
    assert (first.name, second.name) == ("spin", "increment") and first.seconds > 5e-4
    assert str(profile).index("spin") < str(profile).index("increment")
    start = time.perf_counter()
    with ka.profile() as profile:
        slow(a, turns, ndrange=1)
    assert profile.kernels[0].seconds < time.perf_counter() - start


def test_algorithms_go_by_their_own_names_and_their_users_functions(device, backend):
    def halve(value):
        return value // 2

    def shifted(value, by):
        return value + by

    def clear(i):
        x[i] = 0

    x = device.put([3, 1, 2], np.int32)
    with ka.profile() as profile:
        ka.map(halve, x), ka.map(functools.partial(shifted, by=1), x), ka.foreach_index(clear, x)
        ka.mapreduce(halve, np.maximum, x), ka.scan(np.minimum, x), ka.sort(x, key=halve)
        if not backend.capabilities.host_arrays:
            x * x
            assert "map(multiply)" in calls(profile)
    starts = {name.partition(":")[0] for name in calls(profile)}
    assert {"map(halve)", "map(shifted)", "foreach_index(clear)", "scan(minimum)", "sort(halve)"} <= starts
    assert starts & {"reduce(halve, maximum)", "reduce(maximum, halve)"}


def test_kernels_of_one_name_stay_apart_and_versions_of_one_do_not(device, backend):
    arrays = device.zeros(2, np.int32), device.zeros(2, np.float32)
    with ka.profile() as profile:
        for a in arrays:
            ka.map(lambda x: x + 1, a)
        ka.map(lambda x: x + 2, arrays[0])
    counts = sorted((r.line, r.calls) for r in profile.kernels if r.name == "map(<lambda>)")
    assert [count for _, count in counts] == [2, 1]


def test_profiles_nest_and_overlap(device, backend):
    a = device.zeros(1, np.int32)
    launch = INTERFACES["bound"](backend, a)
    with ka.profile() as outer:
        repeat(launch, 50)
        with ka.profile() as inner:
            repeat(launch, 30)
            assert calls(outer) == {"increment": 80}
        late = ka.profile().__enter__()
        repeat(launch, 7)
        with pytest.raises(RuntimeError, match="running already"), outer:
            pass
    repeat(launch, 2)
    late.__exit__(None, None, None)
    assert [calls(each)["increment"] for each in (outer, inner, late)] == [87, 30, 9]
    assert inner.kernels[0].seconds < outer.kernels[0].seconds
    with inner:
        launch()
    assert calls(inner) == {"increment": 31} and not ki.Observer.active


def test_every_threads_launches_are_on_a_track_of_their_own(device, backend, tmp_path):
    arrays, together = [device.zeros(1, np.int32) for _ in range(3)], threading.Barrier(3)

    def work(a):
        together.wait()
        repeat(INTERFACES["bound"](backend, a))

    with ka.profile() as profile:
        for future in [ka.spawn(backend, work, a) for a in arrays]:
            future.result()
    assert calls(profile) == {"increment": 3 * WARM}
    events = spans(profile, tmp_path)
    for track in {event["tid"] for event in events}:
        own = [event for event in events if event["tid"] == track]
        assert len(own) == WARM and all(a["ts"] + a["dur"] <= b["ts"] for a, b in zip(own, own[1:]))
    assert len(events) == 3 * WARM


def test_an_exact_profile_estimates_nothing(device, backend):
    with ka.profile(exact=True) as profile:
        repeat(INTERFACES["bound"](backend, device.zeros(1, np.int32)))
    assert [(record.calls, record.estimated) for record in profile.kernels] == [(WARM, 0)]


def test_errors_come_as_they_would_and_reading_takes_none(device, backend):
    a, where = device.zeros(2, np.int32), device.put([7], np.int32)
    with device.raises(IndexError), ka.profile() as profile:
        ka.kernel(poke)(backend)(a, where, ndrange=1)
        assert calls(profile) == {"poke": 1}
    assert calls(profile) == {"poke": 1}
    with pytest.raises(KeyboardInterrupt), ka.profile() as profile:
        with pytest.raises(TypeError):
            ka.kernel(increment)(backend)(ndrange=1)
        ka.kernel(increment)(backend)(a, ndrange=2)
        raise KeyboardInterrupt
    assert calls(profile) == {"increment": 1} and not ki.Observer.active
    device.expect(a, [1, 1])


def test_a_profile_keeps_nothing_of_the_users_alive(backend):
    def launch():
        a = ka.zeros(backend, 4, np.int32)

        def visit(i):
            a[i] += 1

        repeat(lambda: ka.foreach_index(visit, a))
        ka.synchronize(backend)
        return weakref.ref(a), weakref.ref(visit)

    with ka.profile() as profile:
        references = launch()
        gc.collect()
        assert [reference() for reference in references] == [None, None]
    assert calls(profile)["foreach_index(visit)"] == WARM
