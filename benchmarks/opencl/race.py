"""Each workload against its twin in OpenCL C, which gets the best of several group sizes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import kernelabstractions as ka

from .. import harness
from ..workloads import Case, Workload, twins

_MODES = {"checked": {}, "inbounds": {"inbounds": True}}


def _ours(backend: ka.Backend, workload: Workload, case: Case, seconds: float, **options: Any) -> float:
    launch, output = workload.launcher(backend, case, **options)
    launch()
    case.verify(ka.to_numpy(output), f"{workload.name} on {backend!r}")

    def run() -> None:
        launch()
        ka.synchronize(backend)

    return harness.best_time(run, seconds)


def study(backends: Sequence[Any], chosen: Sequence[Workload], size: str, seconds: float) -> str:
    """Our speed over the twin's. Both round alike: no contraction, and exact division where it is offered."""
    flags = "-cl-fp32-correctly-rounded-divide-sqrt" if backends[0].capabilities.exact_float32 else ""
    columns = [(backend, mode) for backend in backends for mode in _MODES]
    rows, ratios = [], []
    for workload in chosen:
        case = workload.make(getattr(workload.sizes, size))
        strict = dataclasses.replace(workload, twin=f"#pragma OPENCL FP_CONTRACT OFF\n{workload.twin}")
        twin = twins.best_time(backends[0].queue, strict, case, seconds, flags)
        ratios.append([twin / _ours(b, workload, case, seconds, **_MODES[mode]) for b, mode in columns])
        rows.append([workload.name, harness.figure(twin, 1e3), *map(harness.figure, ratios[-1])])
    rows.append(["geometric mean", "", *(harness.figure(harness.geometric_mean(c)) for c in zip(*ratios))])
    header = ["workload", "twin, ms", *(f"{backend.options['program']}, {mode}" for backend, mode in columns)]
    return harness.table(header, rows)
