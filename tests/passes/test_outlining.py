"""A kernel with very many math functions calls them, and gets the same bits."""

import dataclasses
import math

import numpy as np
import pytest

import kernelabstractions as ka
from kernelcompiler import ir, offline
from kernelcompiler.passes import outlining

UNARY = (np.sin, np.cos, np.tan, np.exp, np.log, np.cbrt, np.tanh, np.arcsin, math.erf)
BINARY = (np.power, np.fmod, np.hypot, np.arctan2)


def everything(out, a, b):
    i = ka.index()
    for k, function in enumerate(UNARY):
        out[k, i] = function(a[i])
    if i % 3:
        for k, function in enumerate(BINARY):
            out[len(UNARY) + k, i] = function(a[i], b[i])
    out[-1, i] = np.ldexp(a[i], i % 7) + np.sin(b[0])


def waves(out, a):
    i = ka.index()
    x = a[i]
    for k in ka.unroll(range(40)):
        x = math.sin(x + k) + math.cos(x + k)
    for _ in range(len(a)):
        x += math.log(abs(x))
    out[i] = x


@pytest.mark.parametrize(
    ("dtype", "fastmath", "is_scalar"), [("f4", False, False), ("f8", False, False), ("f4", True, True)]
)
def test_routines_give_what_copies_do(monkeypatch, dtype, fastmath, is_scalar):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((2, 203)) * 10.0 ** rng.integers(-3, 4, (2, 203))).astype(dtype)
    a[:8] = 0, -0.0, np.inf, -np.inf, np.nan, 1e30, -1e22, 1e-40
    results = []
    for limit in (1 << 30, 0):
        monkeypatch.setattr(outlining, "MAX_INLINED", limit)
        backend, out = type(ka.backend("cpu"))(), np.zeros((len(UNARY) + len(BINARY) + 1, len(a)), dtype)
        if is_scalar:
            backend._use(dataclasses.replace(backend.machine, register_bytes=0))
        bound = ka.kernel(everything, fastmath=fastmath)(backend)
        bound(out, a, b, ndrange=len(a))
        assert ("routines=" in bound.inspect(out, a, b, ndrange=len(a), stage="ir")) == (not limit)
        results.append(out)
    if fastmath:
        np.testing.assert_allclose(*results, rtol=1e-5)
    else:
        np.testing.assert_array_equal(*results)


@pytest.mark.needs_pass("outline-math")
@pytest.mark.parametrize("make", [offline.ptx, lambda: offline.llvm(["avx2"])], ids=["ptx", "avx2"])
def test_only_the_calls_in_loops_are_inlined_in_a_large_kernel(make):
    backend = make()
    a = ka.allocate(backend, 64, np.float64)
    bound = ka.kernel(waves)(backend)
    kernel = ir.parse(bound.inspect(a, a, ndrange=64, stage="ir"))
    assert {node.op for node in ir.walk(kernel.body) if isinstance(node, ir.Op)} & ir.ops.MATH.keys() == {
        "sin",
        "cos",
    }
    assert "routine" in bound.inspect(a, a, ndrange=64, stage="native")
