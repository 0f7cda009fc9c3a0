"""Times of the workloads, for us and for each peer, and the tables made from them."""

import functools
import importlib.metadata
import importlib.util
import sys
import traceback
from collections.abc import Callable

import kernelabstractions as ka

from .. import harness, workloads
from ..harness import figure, geometric_mean, ratio
from ..workloads import Case, Workload

OURS = "ours"
PEERS = {"numba": "Numba", "intel": "Intel OpenCL", "pocl": "PoCL"}
_PLATFORMS = {"intel": "Intel", "pocl": "Portable Computing Language"}

Times = dict[str, dict[str, float]]
"""Seconds, by runner and then by workload."""
Timer = Callable[[Workload, Case, float], float]


def measure(runner: str, names: list[str], size: str, seconds: float) -> tuple[str, dict[str, float]]:
    """A runner's version and its times, in this process. A workload that fails has no time."""
    version, timer = _ours() if runner == OURS else _numba() if runner == "numba" else _opencl(runner)
    if timer is None:
        print(f"{PEERS[runner]} is not installed", file=sys.stderr)
        return version, {}
    times = {}
    for workload in (workloads.ALL[name] for name in names):
        try:
            times[workload.name] = timer(workload, workload.make(getattr(workload.sizes, size)), seconds)
        except Exception:
            print(f"{workload.name} failed on {runner}:\n{traceback.format_exc()}", file=sys.stderr)
    return version, times


def entered(peer: str, name: str) -> bool:
    """Numba has no barriers, and the unlike kernels race Intel's runtime alone."""
    return name in {"numba": workloads.PLAIN, "pocl": workloads.STANDARD}.get(peer, workloads.ALL)


def _ours() -> tuple[str, Timer]:
    backend = ka.backend("cpu")

    def time(workload: Workload, case: Case, seconds: float) -> float:
        run, output = workload.launcher(backend, case)
        run()
        case.verify(output, workload.name)
        return harness.best_time(run, seconds)

    return f"{backend.capabilities.compute_units} threads", time


def _numba() -> tuple[str, Timer | None]:
    if not importlib.util.find_spec("numba"):
        return "", None
    from . import numba_twins

    def time(workload: Workload, case: Case, seconds: float) -> float:
        run = functools.partial(getattr(numba_twins, workload.name), *case.args)
        run()
        case.verify(case.args[0], f"{workload.name} in Numba")
        return harness.best_time(run, seconds)

    return f"Numba {importlib.metadata.version('numba')}", time


def _opencl(peer: str) -> tuple[str, Timer | None]:
    if not importlib.util.find_spec("pyopencl"):
        return "", None
    import pyopencl as cl

    from ..workloads import twins

    try:
        platforms = [platform for platform in cl.get_platforms() if _PLATFORMS[peer] in platform.name]
    except cl.LogicError:  # There is no driver at all.
        platforms = []
    devices = [d for platform in platforms for d in platform.get_devices() if d.type & cl.device_type.CPU]
    if not devices:
        return "", None
    # Intel's queues do not keep their context alive.
    context = cl.Context(devices[:1])

    def time(workload: Workload, case: Case, seconds: float) -> float:
        return twins.best_time(cl.CommandQueue(context), workload, case, seconds)

    return f"{PEERS[peer]} {'.'.join(devices[0].driver_version.split('.')[:2])}", time


def against_fastest(times: Times, name: str) -> float | None:
    peers = [times[peer][name] for peer in times if peer != OURS and name in times[peer]]
    return ratio(min(peers, default=None), times[OURS].get(name))


def report(times: Times, names: list[str]) -> str:
    """A table of times in ms and of ratios, which are over 1 where we are faster."""
    peers = [peer for peer in PEERS if any(name in times.get(peer, ()) for name in names)]
    columns = {"× fastest peer": [against_fastest(times, name) for name in names]}
    if "numba" in peers:
        columns = {"× Numba": [ratio(times["numba"].get(n), times[OURS].get(n)) for n in names]} | columns
    rows = [
        [name, *(figure(times[who].get(name), 1e3) for who in (OURS, *peers)), *map(figure, ratios)]
        for name, *ratios in zip(names, *columns.values())
    ]
    means = [figure(geometric_mean(column)) for column in columns.values()]
    header = ["workload", "ours, ms", *(PEERS[peer] for peer in peers), *columns]
    return harness.table(header, [*rows, ["geometric mean", *[""] * (1 + len(peers)), *means]])
