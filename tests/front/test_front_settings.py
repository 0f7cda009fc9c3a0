"""Compiling leaves the settings of the process as its threads have set them."""

import gc
import sys
import warnings

import numpy as np
import pytest

import kernelabstractions as ka


def settings():
    return gc.isenabled(), gc.get_threshold(), sys.getrecursionlimit(), list(warnings.filters)


class Spy:
    """Acts while a kernel that reads it is being compiled, as another thread might."""

    def __init__(self, action):
        self.action = action

    def __get__(self, item, cls):
        self.action()
        return 1


def run(action, depth):
    chain = "".join(f"    elif out[0] == {k}: out[0] = 0\n" for k in range(depth))
    text = f"def f(out):\n    if out[0] < 0: pass\n{chain}    else: out[0] = Holder.spy\n"
    kernel = ka.kernel_from_source(text, namespace={"Holder": type("Holder", (), {"spy": Spy(action)})})
    out = np.full(1, 1000)
    kernel(ka.backend("cpu"))(out, ndrange=1)
    assert out[0] == 1


def test_other_threads_see_no_change():
    before, seen = settings(), []
    run(lambda: seen.append(settings()), 1)
    assert seen and all(each == before for each in seen)


@pytest.mark.parametrize("depth", [1, 150], ids=["plain", "deep"])
def test_what_is_set_meanwhile_stays(depth):
    before, pending = settings(), [True]

    def change():
        if pending and pending.pop():
            gc.disable()
            sys.setrecursionlimit(20_000)

    try:
        run(change, depth)
        assert (gc.isenabled(), sys.getrecursionlimit()) == (False, 20_000)
    finally:
        gc.enable()
        sys.setrecursionlimit(before[2])
    run(lambda: None, depth)
    assert settings() == before
