"""Throughput: each workload against its peers, and the plain kernels against the copy engine."""

import importlib
import time

import cupy
import numpy as np

import kernelabstractions as ka

from .. import harness
from ..workloads.standard import triad

TWINS = {"CUDA C": "c_twins", "numba-cuda": "numba_twins", "Triton": "triton_twins"}
OPENCL = "our OpenCL"


def device_time(run, wait=None, seconds=0.02):
    """The time of one launch among enough to hide the cost of launching and waiting."""
    wait = wait or cupy.cuda.Device().synchronize

    def batch(count):
        start = time.perf_counter()
        for _ in range(count):
            run()
        wait()
        return (time.perf_counter() - start) / count

    batch(1)  # It may have to compile.
    count = max(int(seconds / batch(1)), 1)
    return min(batch(count) for _ in range(2))


def race(workload, case, peers):
    """The time of our kernel, under "ours", and of each peer's best launch. All results are checked."""
    backend = ka.backend("cuda")
    run, output = workload.launcher(backend, case)
    run()
    expected = ka.to_numpy(output)
    case.verify(expected, f"{workload.name} on cuda")
    times = {"ours": device_time(run)}
    expected, initial = cupy.asarray(expected), cupy.asarray(case.args[0])
    args = [cupy.asarray(x) if isinstance(x, np.ndarray) else x for x in case.args]
    for peer in TWINS.keys() & peers:
        for launch in importlib.import_module(f".{TWINS[peer]}", __package__).launchers(workload, case, args):
            args[0][...] = initial
            launch()
            _compare(args[0], expected, f"{workload.name} in {peer}")
            times[peer] = min(times.get(peer, np.inf), device_time(launch))
    if OPENCL in peers:
        opencl = ka.backend("opencl", platform="NVIDIA")
        run, output = workload.launcher(opencl, case)
        run()
        _compare(cupy.asarray(ka.to_numpy(output)), expected, f"{workload.name} on opencl")
        times[OPENCL] = device_time(run, opencl.synchronize)
    return times


def _compare(actual, expected, who):
    """With our result, which NumPy has checked. Contraction moves a few of a fractal's points."""
    if expected.dtype.names:
        actual, expected = (array.view(array.dtype[0]) for array in (actual, expected))
    tolerance = 1e-3 * float(abs(expected).max()) if expected.dtype.kind == "f" else 0
    if cupy.isclose(actual, expected, rtol=0, atol=tolerance).mean() < 0.995:
        raise AssertionError(f"{who} gave a wrong result")


@ka.kernel
def copy(out, a):
    i = ka.index()
    out[i] = a[i]


def bandwidth(n=2**28):
    """A table of the bytes read and written per second, on float32 arrays of 1 GiB."""
    backend = ka.backend("cuda")
    theirs = [cupy.random.random(n, np.float32) for _ in range(3)]
    out, a, b = (ka.asarray(backend, array, copy=True) for array in theirs)
    engine = 8 * n / device_time(lambda: ka.copyto(out, b))
    rates = {"device-to-device copy": engine}
    rates["copy kernel"] = 8 * n / device_time(lambda: copy(backend)(out, a, ndrange=n))
    assert cupy.array_equal(cupy.from_dlpack(out.copy()), theirs[1])
    rates["triad kernel"] = 12 * n / device_time(lambda: triad(backend)(out, a, b, ndrange=n))
    assert cupy.array_equal(cupy.from_dlpack(out.copy()), theirs[1] + 3 * theirs[2])
    rows = [(name, harness.figure(rate, 1e-12), f"{rate / engine:.0%}") for name, rate in rates.items()]
    return harness.table(("1 GiB arrays", "TB/s", "of the copy"), rows)
