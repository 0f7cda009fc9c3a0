"""`ki.intercept`, and a wrapper on `Launcher.run`, see every launch, however warm."""

import contextlib

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

from .._device import require

WARM = 100


def increment(a):
    a[ka.index()] += 1


def increment_by_id(a):
    a[ki.get_global_id().x] += 1


def bound_kernel(backend, a, **options):
    bound = ka.kernel(increment)(backend)
    return lambda: bound(a, ndrange=1, **options)


def bound_anew(backend, a):
    kernel = ka.kernel(increment)
    return lambda: kernel(backend)(a, ndrange=1)


def held_shortcut(backend, a):
    bound, calls = ka.kernel(increment)(backend), []

    def launch():
        if len(calls) < WARM:
            calls.append(bound.__call__)
        calls[-1](a, ndrange=1)

    return launch


def compiled_kernel(backend, a):
    kernel = ki.compile(backend, increment_by_id, a)
    return lambda: kernel(a, ndrange=1)


def closure(backend, a):
    def visit(i):
        a[i] += 1

    return lambda: ka.foreach_index(visit, a)


def algorithm(backend, a):
    return lambda: ka.map(lambda x: x + 1, a, out=a)


INTERFACES = {
    "bound": bound_kernel,
    "bound anew": bound_anew,
    "held": held_shortcut,
    "wait_on": lambda backend, a: bound_kernel(backend, a, wait_on=[ka.record_event(backend)]),
    "launch": lambda backend, a: lambda: ki.launch(backend, increment_by_id, a, ndrange=1),
    "compiled": compiled_kernel,
    "foreach_index": closure,
    "algorithm": algorithm,
}


def repeat(launch, count=WARM):
    for _ in range(count):
        launch()


@contextlib.contextmanager
def recording():
    calls = []

    def record(proceed, backend, call):
        calls.append((backend, call))
        proceed()

    with ki.intercept(record):
        yield calls


@pytest.mark.parametrize("interface", [pytest.param("bound", marks=pytest.mark.quick), *[*INTERFACES][1:]])
def test_cold_and_warm_launches_are_seen_once(device, backend, interface):
    a = device.zeros(1, np.int32)
    launch = INTERFACES[interface](backend, a)
    with recording() as cold:
        launch()
    repeat(launch)
    with recording() as warm:
        repeat(launch)
    repeat(launch)
    assert (len(cold), len(warm)) == (1, WARM)
    assert all(seen is backend and call.geometry.items == 1 for seen, call in warm)
    device.expect(a, [3 * WARM + 1])


def test_operators_and_strided_copies_are_seen(device, backend):
    require(device.capabilities, "device_arrays")
    a = device.put(np.int32([1, 2, 3, 4]))
    for operation in (lambda: a + a, a[::2].copy):
        repeat(operation, 20)
        with recording() as calls:
            operation()
        assert len(calls) == 1


def test_the_launches_of_other_threads_are_seen(device, backend):
    a = device.zeros(1, np.int32)
    launch = bound_kernel(backend, a)
    repeat(launch)
    with recording() as calls:
        ka.spawn(backend, repeat, launch).result()
    assert len(calls) == WARM


def test_interceptors_nest_around_the_launch_and_may_withhold_it(device, backend):
    a, events = device.zeros(1, np.int32), []
    launch = bound_kernel(backend, a)

    def around(name):
        def interceptor(proceed, backend, call):
            events.append((name, int(device.get(call.args[0])[0])))
            proceed()
            events.append((name, int(device.get(call.args[0])[0])))

        return interceptor

    with ki.intercept(outer := around("outer")), ki.intercept(around("inner")):
        with ki.intercept(outer):
            pass
        launch()
    assert events == [("outer", 0), ("inner", 0), ("inner", 1), ("outer", 1)]
    with pytest.raises(ZeroDivisionError), ki.intercept(lambda *_: 1 / 0):
        launch()
    launch()
    device.expect(a, [2])


@pytest.mark.parametrize("before", [0, WARM], ids=["cold", "warm"])
def test_a_wrapper_on_the_launcher_sees_every_launch(device, backend, before, monkeypatch):
    a, seen = device.zeros(1, np.int32), []
    kernel = ka.kernel(lambda a: increment(a), inbounds=bool(before))
    launcher = backend.launcher(kernel.function, kernel.options)
    with monkeypatch.context() as patch:  # A backend may make a launcher for each caller.
        patch.setattr(backend, "launcher", lambda *_: launcher)
        bound = kernel(backend)
    repeat(launch := lambda: bound(a, ndrange=1), before)
    run = launcher.run
    launcher.run = lambda *args: (seen.append(args), run(*args))
    try:
        repeat(launch)
    finally:
        launcher.run = run
    repeat(launch)
    assert len(seen) == WARM
    device.expect(a, [before + 2 * WARM])
