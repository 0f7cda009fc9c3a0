"""The cost of a launch, and of a kernel's first call."""

import tempfile
import time
import timeit

import numpy as np

import kernelabstractions as ka

from .. import harness
from ..workloads import STANDARD

_ITEMS = 256
_CALLS = 200


def launch_times():
    """Seconds on the host for the triad's launch, which has three arrays."""
    import cupy

    from .c_twins import as_cuda

    backend, triad = ka.backend("cuda"), STANDARD["triad"]
    names = {
        "ours": triad.kernel(backend),
        "raw": cupy.RawKernel(as_cuda(triad.opencl(guarded=True)), "triad"),
        "n": np.int32(_ITEMS),
    }
    names |= {name: ka.ones(backend, _ITEMS, np.float32) for name in "abc"}
    names |= {name: cupy.ones(_ITEMS, np.float32) for name in "xyz"}
    statements = (
        f"ours(a, b, c, ndrange={_ITEMS})",
        f"raw((1,), ({_ITEMS},), (x, y, z, n))",
        f"ours(x, y, z, ndrange={_ITEMS})",
    )
    # They take turns, because the host's speed drifts by more than they differ.
    timers = [timeit.Timer(text, cupy.cuda.Device().synchronize, globals=names) for text in statements]
    rounds = [[timer.timeit(_CALLS) / _CALLS for timer in timers] for _ in range(100)]
    assert (ka.to_numpy(names["a"]) == 4).all() and (names["x"] == 4).all()
    return np.median(rounds, axis=0)


def first_call():
    """From a process that has its arrays on the GPU to a small kernel's result."""
    backend = ka.backend("cuda")
    out, a, b = (ka.ones(backend, _ITEMS, np.float32) for _ in range(3))
    start = time.perf_counter()
    STANDARD["triad"].kernel(backend)(out, a, b, ndrange=_ITEMS)
    ka.synchronize(backend)
    elapsed = time.perf_counter() - start
    assert (ka.to_numpy(out) == 4).all()
    return elapsed


def latency():
    ours, theirs, foreign = launch_times()
    with tempfile.TemporaryDirectory() as folder:
        caches = harness.caches_in(folder)
        cold, warm = (harness.isolated(first_call, env=caches) for _ in range(2))
    rows = [
        ("launch with three arrays", f"{harness.figure(ours, 1e6)} µs"),
        ("the same through CuPy's RawKernel", f"{harness.figure(theirs, 1e6)} µs"),
        ("our launch with three CuPy arrays as they are", f"{harness.figure(foreign, 1e6)} µs"),
        ("first call, with empty caches", f"{harness.figure(cold, 1e3)} ms"),
        ("first call, in the next process", f"{harness.figure(warm, 1e3)} ms"),
    ]
    return harness.table(("", "time"), rows)
