"""`agrees` runs a function of an array and an int on the debug backend and in CPython, on the same data."""

import numpy as np
import pytest

import kernelabstractions as ka


@ka.kernel
def run(out, function, a, n):
    for k, value in enumerate(function(a, n)):
        out[k] = value


def compare(function, rtol=1e-12):
    backend = ka.backend("debug")
    for n in (0, 1, 2, 5):
        a = np.random.default_rng(n).normal(size=(4, 3))
        on_device = ka.asarray(backend, a)
        expected = np.array(function(a, n), float)
        out = ka.zeros(backend, len(expected))
        run(backend)(out, function, on_device, n, ndrange=1)
        np.testing.assert_allclose(ka.to_numpy(out), expected, rtol=rtol, err_msg=f"n = {n}")
        np.testing.assert_allclose(ka.to_numpy(on_device), a, rtol=1e-12, err_msg=f"n = {n}")


@pytest.fixture
def agrees():
    return compare
