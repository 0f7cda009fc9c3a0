"""The namespace of the array API standard, and libraries that are written against it."""

import dataclasses
import gc
import os
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import kernelabstractions as ka
from kernelabstractions import array_api

DEBUG = ka.backend("debug")
xp = array_api.namespace(DEBUG)


def test_results_stay_standard_and_outputs_stay_themselves():
    x, plain = xp.arange(4), ka.zeros(DEBUG, 4, np.int64)
    results = x + plain, plain + x, x.T, x[1], x[x > 1], np.cumsum(x), xp.max(x), *xp.unique_counts(x), *x
    assert {type(result) for result in results} == {array_api.Array}
    for target in (x, plain):
        same = target
        same += x
        assert same is target
    assert plain.tolist() == [0, 2, 4, 6] and type(x.sum()) is np.int64


def test_an_operand_is_freed_without_the_collector():
    x = xp.arange(4)
    gone = weakref.ref(x)
    gc.disable()
    try:
        x = xp.flip(x)
        assert gone() is None
    finally:
        gc.enable()


def test_nothing_is_computed_on_the_host():
    assert xp.sqrt(4.0).device is DEBUG
    for call in (
        lambda: xp.sqrt(np.ones(2)),
        lambda: xp.concat([np.ones(2)]),
        lambda: xp.ones(2) + np.ones(2),
    ):
        with pytest.raises(TypeError, match="asarray"):
            call()


def test_moving_and_pickling():
    x, cpu = xp.asarray([1.5, 2.5]), ka.backend("cpu")
    assert array_api.namespace(cpu) is np
    assert x.to_device(cpu).tolist() == np.from_dlpack(x, device="cpu").tolist() == [1.5, 2.5]
    copy, module = pickle.loads(pickle.dumps((x, xp)))
    assert module is xp and float(copy[1]) == 2.5
    with pytest.raises(BufferError):
        np.from_dlpack(x)
    with pytest.raises(ValueError, match="api_version"):
        x.__array_namespace__(api_version="1999.01")


def test_a_device_without_float64_has_narrower_defaults(monkeypatch):
    types = DEBUG.capabilities.types - {np.dtype(np.float64), np.dtype(np.complex128)}
    monkeypatch.setattr(DEBUG, "capabilities", dataclasses.replace(DEBUG.capabilities, types=types))
    made = xp.asarray([0.5]), xp.zeros(1), xp.arange(2.0), xp.linspace(0, 1, 2), xp.full(1, 0.5), xp.eye(1)
    assert {x.dtype for x in made} == {xp.float32}
    assert "float64" not in xp.__array_namespace_info__().dtypes()


def test_scikit_learn_and_scipy():
    """In a process of its own, since SciPy reads its setting as it is imported."""
    pytest.importorskip("sklearn", "1.8")
    if "opencl" not in ka.backends():
        pytest.skip("the opencl backend does not work here")
    script = Path(__file__).with_name("libraries.py")
    subprocess.run([sys.executable, script], env={**os.environ, "SCIPY_ARRAY_API": "1"}, check=True)
