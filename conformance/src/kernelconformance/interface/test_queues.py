"""The order of work: within a thread, and across threads through events and `spawn`."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelinterface as ki

from .._compare import assert_same

pytestmark = pytest.mark.quick

PATIENCE = 120
"""Seconds, after which a thread is taken to hang."""
N = 32


def churn(dst, src, rounds):
    i = ki.get_global_id().x
    value = src[i]
    for _ in range(rounds):
        value = (value ^ (value >> 7)) * 1664525 + 1013904223
    dst[i] = value


class Chain:
    """Launches that are slow enough for unordered work to overtake them."""

    def __init__(self, device):
        self.backend, self.start = device.backend, np.arange(N, dtype=np.uint32)
        self.rounds = 4000 if device.capabilities.compiled else 20

    def launch(self, dst, src, **options):
        ki.launch(self.backend, churn, dst, src, self.rounds, ndrange=N, workgroupsize=8, **options)

    def after(self, launches):
        value = self.start
        for _ in range(launches * self.rounds):
            value = (value ^ (value >> 7)) * 1664525 + 1013904223
        return value


@pytest.fixture
def chain(device):
    return Chain(device)


def in_a_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result(PATIENCE)


def test_launches_copies_and_fills_run_in_order(device, chain):
    a, b, c = device.put(chain.start), device.zeros(N, np.uint32), device.zeros(N, np.uint32)
    for _ in range(3):
        chain.launch(b, a)
        a.fill(0)
        ki.copyto(c, b)
        ki.copyto(b, np.ones(N, np.uint32))
        chain.launch(a, c)
    device.expect(a, chain.after(6))
    device.expect(b, np.ones(N))


def test_a_host_source_may_change_once_the_copy_returns(device, chain):
    a, b, host = device.put(chain.start), device.zeros(N, np.uint32), chain.start.copy()
    chain.launch(a, a)
    ki.copyto(b, host)
    host.fill(0)
    device.expect(b, chain.start)


def test_a_temporary_stays_alive_while_work_uses_it(device, chain):
    outs = [device.zeros(N, np.uint32) for _ in range(4)]
    for out in outs:
        chain.launch(out, out)
        chain.launch(out, ki.asarray(device.backend, chain.start, copy=True))
        gc.collect(0)
        ki.ones(device.backend, N, np.uint32)
    assert_same(device.get(tuple(outs)), [chain.after(1)] * 4)


def test_finished_launches_hold_on_to_no_array(device, chain):
    def launch_and_drop():
        array = ki.zeros(device.backend, N, np.uint32)
        chain.launch(array, array)
        return weakref.ref(array)

    references = [launch_and_drop() for _ in range(3)]
    ki.synchronize(device.backend)
    gc.collect()
    assert [reference() is None for reference in references] == [True] * 3


def test_a_compiled_kernel_holds_on_to_no_array(device, chain):
    array = ki.zeros(device.backend, N, np.uint32)
    kernel, reference = ki.compile(device.backend, churn, array, array, chain.rounds), weakref.ref(array)
    del array
    gc.collect()
    assert reference() is None and kernel.inspect(stage="ir")


@pytest.mark.needs("host_arrays")
def test_launches_on_host_arrays_return_when_done(device, chain):
    a = device.put(chain.start)
    chain.launch(a, a)
    assert_same(a.copy(), chain.after(1))


@pytest.mark.parametrize("how", ["wait_on", "wait_event", "wait"])
def test_an_event_orders_another_threads_work(device, chain, how):
    a, b = device.put(chain.start), device.zeros(N, np.uint32)

    def follow(event):
        if how == "wait":
            event.wait()
        elif how == "wait_event":
            ki.wait_event(device.backend, event)
        chain.launch(b, a, wait_on=[event] if how == "wait_on" else [])
        return ki.to_numpy(b)

    for _ in range(3):
        chain.launch(a, a)
    assert_same(in_a_thread(follow, ki.record_event(device.backend)), chain.after(4))


def test_an_event_outlives_its_thread_and_can_be_awaited_twice(device, chain):
    a = device.put(chain.start)
    ki.synchronize(device.backend)
    event = in_a_thread(lambda: chain.launch(a, a) or ki.record_event(device.backend))
    chain.launch(a, a, wait_on=[event, event])
    event.wait()
    device.expect(a, chain.after(2))


def test_only_events_can_be_awaited(device, chain):
    a = device.put(chain.start)
    with pytest.raises(TypeError, match="record_event"):
        ki.wait_event(device.backend, "done")
    with pytest.raises(TypeError, match="record_event"):
        chain.launch(a, a, wait_on=[None])
    device.expect(a, chain.start)


def test_spawn_runs_after_the_callers_work_and_ends_after_its_own(device, chain):
    a, b = device.put(chain.start), device.zeros(N, np.uint32)

    def task(dst, *, src):
        chain.launch(dst, src)
        return threading.get_ident()

    chain.launch(a, a)
    assert ki.spawn(device.backend, task, b, src=a).result(PATIENCE) != threading.get_ident()
    device.expect(b, chain.after(2))


def test_an_error_belongs_to_the_thread_that_launched(device, chain):
    a = device.put(chain.start)
    future = ki.spawn(device.backend, chain.launch, device.zeros(3, np.uint32), a)
    assert isinstance(future.exception(PATIENCE), IndexError)
    ki.synchronize(device.backend)
    with device.raises(IndexError):
        chain.launch(device.zeros(3, np.uint32), a)
        in_a_thread(ki.synchronize, device.backend)
        ki.record_event(device.backend)


def test_a_change_of_priority_keeps_the_order(device, chain):
    a = device.put(chain.start)
    for priority in ("low", "high", "normal"):
        chain.launch(a, a)
        ki.set_priority(device.backend, priority)
    device.expect(a, chain.after(3))


def test_eight_threads_launch_a_kernel_that_is_not_compiled_yet(backend):
    def fresh(out, k):
        i = ki.get_global_id().x
        if i < len(out):
            out[i] += i * k

    ready = threading.Barrier(8, timeout=PATIENCE)

    def work(k):
        out = ki.zeros(backend, 300, np.int32)
        ready.wait()
        for _ in range(5):
            ki.launch(backend, fresh, out, k, ndrange=300)
        return ki.to_numpy(out)

    with ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(work, range(8), timeout=PATIENCE)), 5 * np.outer(range(8), range(300)))
