"""The error of a queued launch is raised once, or shown at exit. It is never lost."""

import _thread
import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelinterface as ki

from .test_processes import python
from .test_queues import PATIENCE, in_a_thread

pytestmark = [pytest.mark.quick, pytest.mark.needs("tracks_errors")]

TABLE = np.arange(3)


def poke(out, where):
    out[where[0]] = 7


def count(total, source):
    total[0] += 1 + (source[0] < 0)


def count_from_a_table(total, source):
    total[0] += TABLE[1 + (source[0] < 0)]


class Work:
    """`fail` writes `out` and reads `where`. Both kernels are compiled, so that nothing delays a launch."""

    def __init__(self, backend, launches=1):
        self.backend = backend
        self.out, self.where, self.total = (ki.zeros(backend, 1, np.int64) for _ in range(3))
        for _ in range(launches):
            self.fail()
            self.count(self.where)
        self.total.fill(0)
        self.where.fill(99)
        ki.synchronize(backend)

    def fail(self):
        ki.launch(self.backend, poke, self.out, self.where, numgroups=1)

    def count(self, source, kernel=count):
        ki.launch(self.backend, kernel, self.total, source, numgroups=1)


@pytest.fixture
def work(device):
    return Work(device.backend)


@pytest.mark.parametrize("launches", [1, 60], ids=["cold", "warm"])
@pytest.mark.parametrize("kernel", [count, count_from_a_table])
def test_a_later_launch_raises_it_once_and_does_not_run(device, launches, kernel):
    work, ran, end = Work(device.backend, launches), 0, time.monotonic() + PATIENCE
    work.fail()
    with pytest.raises(IndexError, match="99"):
        while time.monotonic() < end:
            time.sleep(0.02)
            work.count(work.where, kernel)
            ran += 1
    work.count(work.where, kernel)
    assert work.total.item() == ran + 1


def test_the_very_next_launch_raises_once_the_work_is_known_to_be_over(work):
    work.fail()
    ki.record_event(work.backend).wait()
    with pytest.raises(IndexError):
        work.count(work.where)
        if not work.backend.capabilities.unified_memory:  # Such a device may be slow to answer.
            ki.synchronize(work.backend)
    ki.synchronize(work.backend)


USES = {
    "download": lambda work: ki.to_numpy(work.out),
    "view": lambda work: work.out[::-1].item(),
    "copy": lambda work: work.out.copy(),
    "fill": lambda work: work.out.fill(0),
    "launch": lambda work: work.count(work.out),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("ended", [False, True], ids=["idle", "ended"])
def test_a_thread_that_first_uses_what_it_wrote_raises_it(device, work, use, ended):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work.fail).result(PATIENCE)
        if ended:
            pool.shutdown()
        with device.raises(IndexError, "99"):
            use(work)
        if not ended:
            pool.submit(ki.synchronize, work.backend).result(PATIENCE)
    use(work)


def test_a_thread_that_uses_other_arrays_does_not(work):
    other = ki.zeros(work.backend, 1, np.int64)
    ki.synchronize(work.backend)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ki.launch, work.backend, poke, other, ki.zeros(work.backend, 1, np.int64), numgroups=1)
        pool.submit(ki.synchronize, work.backend).result(PATIENCE)
        pool.submit(work.fail).result(PATIENCE)
        assert (other.item(), work.where.item()) == (7, 99)
        assert isinstance(pool.submit(ki.synchronize, work.backend).exception(PATIENCE), IndexError)
    assert work.out.item() == 7


def test_new_threads_inherit_it_only_through_the_array(work):
    in_a_thread(work.fail)
    for _ in range(3):
        assert in_a_thread(work.total.item) == 0
    with pytest.raises(IndexError):
        in_a_thread(work.out.item)


def test_any_wait_raises_that_of_a_thread_which_native_code_started(work):
    """As PyTorch's autograd does, for `backward`."""
    done = threading.Event()
    _thread.start_new_thread(lambda: (work.fail(), done.set()), ())
    assert done.wait(PATIENCE)
    with pytest.raises(IndexError):
        ki.synchronize(work.backend)
    ki.synchronize(work.backend)


def test_what_is_left_at_exit_is_shown_once(backend, tmp_path):
    code = """
        import threading
        def bad(array, k):
            print("text", k)
            array[k] = 1
        def launch(k):
            ki.launch(backend, bad, ki.zeros(backend, 1, np.int64), k, numgroups=1)
        for target in (launch, ki.synchronize):
            thread = threading.Thread(target=target, args=(101 if target is launch else backend,))
            thread.start()
            thread.join()
        ignored, asked = ki.spawn(backend, launch, 102), ki.spawn(backend, launch, 103)
        asked.exception()
        launch(104)
    """
    output = python(backend, code, script=tmp_path / "main.py")
    assert [output.count(f"text {k}") for k in range(101, 105)] == [1, 1, 1, 1], output
    assert [output.count(f"IndexError: index {k}") for k in range(101, 105)] == [1, 1, 0, 1], output


CHILD = """
import multiprocessing, kernelinterface as ki
def bad(array):
    array[101] = 1
def work():
    backend = ki.backend({name!r}, **{options!r})
    ki.launch(backend, bad, ki.zeros(backend, 1, int), numgroups=1)
if __name__ == "__main__":
    child = multiprocessing.get_context({method!r}).Process(target=work)
    child.start()
    child.join()
"""


def test_a_child_process_shows_what_is_left_too(backend, tmp_path):
    method = "fork" if "fork" in multiprocessing.get_all_start_methods() else "spawn"
    script = tmp_path / "main.py"
    script.write_text(CHILD.format(name=backend.name, options=dict(backend.options), method=method))
    errors = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300).stderr
    assert errors.count("IndexError: index 101") == 1, errors
