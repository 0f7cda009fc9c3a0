"""The cost of small launches, against Numba's."""

import importlib.util
from typing import Any

import numpy as np

import kernelabstractions as ka

from .. import harness, workloads
from ..harness import figure

_ONE_ITEM = "one item, {} arrays"
_STENCIL = "16³ stencil"


@ka.kernel
def _two(out, a):
    i = ka.index()
    out[i] = a[i]


@ka.kernel
def _many(out, *arrays):
    i = ka.index()
    out[i] = sum(a[i] for a in arrays)


def _arrays(count: int) -> dict[str, Any]:
    return {f"a{k}": np.ones(1, np.float32) for k in range(count)}


def _time(callee: str, arrays: dict[str, Any], extra: str = "", **names: Any) -> float:
    return harness.call_time(f"{callee}({', '.join(arrays)}{extra})", arrays | names)


def _stencil_time(callee: str, extra: str = "", **names: Any) -> float:
    case = workloads.ALL["stencil7"].make(16)
    time = _time(callee, dict(zip(("out", "a"), case.args)), extra, interior=case.ndrange, **names)
    case.verify(case.args[0], _STENCIL)
    return time


def ours(bind_once: bool) -> dict[str, float]:
    cpu, times = ka.backend("cpu"), {}
    callee = "bound" if bind_once else "kernel(cpu)"
    for count, kernel in ((2, _two), (40, _many)):
        arrays = _arrays(count)
        names = {"kernel": kernel, "cpu": cpu, "bound": kernel(cpu)}
        times[_ONE_ITEM.format(count)] = _time(callee, arrays, ", ndrange=1", **names)
        assert arrays["a0"][0] == count - 1
    kernel = workloads.ALL["stencil7"].kernel
    times[_STENCIL] = _stencil_time(callee, ", ndrange=interior", kernel=kernel, cpu=cpu, bound=kernel(cpu))
    return times


def numba_times(parallel: bool) -> dict[str, float]:
    import numba

    from . import numba_twins

    jit, times = numba.njit(parallel=parallel, error_model="numpy"), {}
    for count in (2, 40):
        arrays, namespace = _arrays(count), {"prange": numba.prange}
        total = " + ".join(f"{name}[i]" for name in list(arrays)[1:])
        exec(f"def f({', '.join(arrays)}):\n for i in prange(len(a0)):\n  a0[i] = {total}", namespace)
        times[_ONE_ITEM.format(count)] = _time("f", arrays, f=jit(namespace["f"]))
        assert arrays["a0"][0] == count - 1
    times[_STENCIL] = _stencil_time("f", f=jit(numba_twins.stencil7.py_func))
    return times


def study(peers: list[str]) -> str:
    columns = {"`kernel(backend)(...)`": harness.isolated(ours, False), "bound": harness.isolated(ours, True)}
    if "numba" in peers and importlib.util.find_spec("numba"):
        columns["Numba serial"] = harness.isolated(numba_times, False)
        columns["Numba parallel"] = harness.isolated(numba_times, True)
    rows = [[name, *(figure(times[name], 1e6) for times in columns.values())] for name in columns["bound"]]
    return harness.table(["launch, µs", *columns], rows)
