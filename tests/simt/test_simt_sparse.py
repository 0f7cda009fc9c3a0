"""Launches of few threads with long loops, which must hide their own waits."""

import numpy as np
import pytest

import kernelabstractions as ka
from kernelcompiler import ir

STEPS = 259


@ka.kernel
def smooth(out, x, taps):
    i, state = ka.index(), np.zeros(16, np.int32)
    for t in range(len(x)):
        state = ((state * 3 + x[t, i]) * 5 ^ state >> 2) % 7 + taps[t]
        out[t, i] = state.sum()


def smoothed(backend):
    """The nodes of the kernel, once it has given NumPy's result. The simulator loads what is prefetched."""
    rng, state = np.random.default_rng(0), np.zeros((2, 16), np.int32)
    x, taps = rng.integers(0, 9, (STEPS, 2), np.int32), rng.integers(0, 999, (STEPS, 16), np.uint16)
    out, expected = ka.asarray(backend, np.zeros_like(x)), []
    smooth(backend)(out, *ka.asarray(backend, (x, taps)), ndrange=2)
    for t in range(STEPS):
        state = ((state * 3 + x[t, :, None]) * 5 ^ state >> 2) % 7 + taps[t]
        expected.append(state.sum(1))
    np.testing.assert_array_equal(ka.to_numpy(out), expected)
    return list(ir.walk(backend.launched[-1][0].kernel.body))


@pytest.mark.needs_pass("trip-prefetching")
def test_a_trip_asks_for_what_a_later_one_loads(warps):
    assert {node.buffer.name for node in smoothed(warps) if isinstance(node, ir.Prefetch)} == {"taps"}


@pytest.mark.needs_pass("load-pipelining")
def test_a_trip_loads_for_the_next_and_keeps_halves_packed(warps):
    loads = [node for node in smoothed(warps) if isinstance(node, ir.Load) and node.buffer.name == "taps"]
    assert {load.type for load in loads} == {ir.U32}
