"""The pool and the queues' bookkeeping."""

import os
import threading
import weakref

import numpy as np
import pytest

import kernelinterface as ki
from kernelcompiler.runtime.memory import Borrowed


def on_another_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def used(gpu, n=1000):
    return ki.asarray(gpu, np.zeros(n, np.uint8))


def test_a_queue_reuses_its_own_memory_without_waiting(gpu):
    gpu.threads.queue.busy = True
    first = used(gpu).memory.handle
    assert used(gpu, 990).memory.handle is first


def test_memory_that_a_busy_queue_used_is_kept_from_others(gpu):
    queue = gpu.threads.queue
    first = used(gpu).memory.handle
    queue.busy = True
    other = on_another_thread(lambda: used(gpu))
    assert other.memory.handle is not first
    queue.busy = False
    assert on_another_thread(lambda: used(gpu)).memory.handle is first


def test_recycled_memory_waits_for_its_last_use_on_another_queue(gpu):
    used(gpu)
    recycled = ki.allocate(gpu, 1000, np.uint8)

    def write():
        ki.copyto(recycled, np.ones(1000, np.uint8))
        return gpu.threads.queue.followed

    assert ki.spawn(gpu, write).result() == [gpu.threads.queue] * 2  # Its event, and the memory.


def test_a_plain_thread_follows_the_last_that_used_an_array_and_a_spawned_one_does_not(gpu):
    array, mine = used(gpu), gpu.threads.queue

    def write():
        for _ in range(2):
            ki.copyto(array, np.ones(1000, np.uint8))
        return gpu.threads.queue, gpu.threads.queue.followed.copy()

    theirs, followed = on_another_thread(write)
    assert followed == [mine]
    assert write() == (mine, [theirs])
    theirs.followed.clear()
    assert len(ki.spawn(gpu, write).result()[1]) == 1  # The event of `spawn` alone.
    assert write() == (mine, [theirs])


def test_spare_memory_is_bounded_and_is_given_up_before_failing(make_gpu):
    gpu = make_gpu(room=100_001)
    arrays = [used(gpu, 10_000) for _ in range(9)]
    with pytest.raises(MemoryError, match="no room for 10000 bytes"):
        used(gpu, 10_000)
    del arrays
    ki.synchronize(gpu)
    assert 0 < gpu.pool.spare_bytes <= 25_000
    assert ki.allocate(gpu, 100_001, np.uint8).memory.size == 100_001


def test_trimming_waits_for_another_thread_only_if_asked_and_never_finishes_its_queue(make_gpu):
    gpu = make_gpu(room=100_000)
    mine = gpu.threads.queue
    arrays = [used(gpu, 10_000) for _ in range(5)]
    mine.busy, mine.finish = True, None
    arrays.clear()
    on_another_thread(lambda: ki.synchronize(gpu))
    assert gpu.pool.spare_bytes > 50_000
    assert on_another_thread(lambda: gpu.pool.trim(0) or gpu.room) == 100_000


def test_memory_outside_the_pool_is_made_room_for(make_gpu):
    gpu = make_gpu(room=100_000)
    used(gpu, 20_000)
    handle, _ = gpu.with_room(gpu.create_memory, 90_000)
    assert handle.nbytes == 90_000


def test_what_an_ended_thread_held_is_let_go(gpu):
    gpu.threads.queue.finish()

    def work():
        owner = np.zeros(8, np.uint8)
        gpu.threads.queue.busy = True
        gpu.threads.queue.hold(owner)
        return gpu.threads.queue, weakref.ref(owner)

    queue, alive = on_another_thread(work)
    assert alive() is not None
    queue.busy = False
    ki.synchronize(gpu)
    assert alive() is None


def test_a_device_with_no_bell_is_asked_by_a_later_launch(gpu, monkeypatch):
    def poke(out, k):
        out[k] = 1

    monkeypatch.setattr("kernelcompiler.runtime.report_buffer._POLL_INTERVAL", 0)
    out = used(gpu, 4)
    for k in [0] * 40 + [4]:
        ki.launch(gpu, poke, out, k, numgroups=1)
    with pytest.raises(IndexError):
        ki.launch(gpu, poke, out, 1, numgroups=1)
    assert ki.to_numpy(out).tolist() == [1, 0, 0, 0]


def test_borrowed_memory_outlives_the_work_on_it(gpu):
    queue, owner = gpu.threads.queue, np.zeros(8, np.uint8)
    alive = weakref.ref(owner)
    array = ki.DeviceArray(gpu, ki.Allocation(Borrowed(owner, 0, 8)), (8,), owner.dtype)
    queue.busy = True
    array.copy()
    del array, owner
    assert alive() is not None
    queue.busy = False
    ki.synchronize(gpu)
    assert alive() is None


def test_threads_that_have_ended_hand_on_their_queues(gpu):
    assert len({on_another_thread(lambda: gpu.threads.queue) for _ in range(20)}) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_an_explanation(gpu):
    array = used(gpu)
    if (child := os.fork()) == 0:
        try:
            ki.to_numpy(array)
        except ki.BackendError as error:
            os._exit(7 * ("forked" in str(error)))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
