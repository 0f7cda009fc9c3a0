"""The sort that NumPy does in pieces, on threads."""

import dataclasses
import threading

import numpy as np
import pytest

import kernelabstractions as ka
from kernelabstractions._algorithms import host_sort


def test_a_signalling_nan_beside_zeros_is_no_error():
    x = np.array([1, np.nan, -0.0, 0.0] * 10)
    x.view(np.uint64)[1] = 0x7FF0000000000001
    with np.errstate(all="raise"):
        assert ka.sort(x).tobytes() == np.sort(x, kind="stable").tobytes()


def test_it_goes_on_alone_if_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    backend, x = ka.backend("cpu"), np.random.default_rng(0).random((8, 1 << 16), np.float32)
    monkeypatch.setattr(backend, "capabilities", dataclasses.replace(backend.capabilities, compute_units=4))
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert np.array_equal(ka.sort(x), np.sort(x))


def test_the_other_threads_take_no_more_after_ctrl_c():
    done, has_stopped, before = [], threading.Event(), set(threading.enumerate())

    def do(task):
        if threading.current_thread() in before:
            raise KeyboardInterrupt
        done.append(has_stopped.wait(10))

    with pytest.raises(KeyboardInterrupt):
        host_sort._share_out(ka.backend("cpu"), do, range(100), 2)
    has_stopped.set()
    for helper in set(threading.enumerate()) - before:
        helper.join()
    assert len(done) <= 1
