"""Timing one application on two sides, and the table of all."""

import functools
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

import kernelabstractions as ka

from .. import harness
from ..harness import figure
from ..passes import BACKENDS
from . import ALL, Application, sides

PEERS = {
    "cpu": ("Numba", sides.Numba),
    "cuda": ("CUDA C", sides.CudaC),
    **dict.fromkeys(("intel", "pocl", "nvidia"), ("OpenCL C", sides.OpenCLC)),
}
HELD_OUT = {"gridding", "stereo", "watershed"}
"""Written after the compiler was tuned, so they have a mean of their own."""
_LEAST_ROUNDS = 3


class Result(NamedTuple):
    """Each field has our seconds, then the peer's."""

    best: list[float]
    compiling: list[float]

    @property
    def ratio(self) -> float:
        return self.best[1] / self.best[0]


def open_backend(on: str) -> ka.Backend:
    name, options = BACKENDS[on]
    return ka.backend(name, **options)


def start(application: Application, side: Any, data: SimpleNamespace) -> tuple[Callable[[], float], Any]:
    """A function that times the program on the side's own copy of the data, and the array of its result."""
    own = {name: side.array(x) if isinstance(x, np.ndarray) else x for name, x in vars(data).items()}
    program = functools.partial(application.run, side.launch, SimpleNamespace(**own))

    def run() -> float:
        side.wait()
        begin = time.perf_counter()
        program()
        side.wait()
        return time.perf_counter() - begin

    return run, own[application.RESULT[0]]


def require_agreement(application: Application, ours: np.ndarray, theirs: np.ndarray) -> None:
    error = np.abs(ours - theirs.astype(np.float64)).sum() / np.abs(theirs).sum(dtype=np.float64)
    if not error <= application.RESULT[1]:
        raise AssertionError(f"the two sides of {application.__name__} differ by {error:.1e}")


def race(application: Application, backend: ka.Backend, peer: Any, size: str, seconds: float) -> Result:
    data = application.make(getattr(application.SIZES, size))
    both = [side(application, backend) for side in (sides.Ours, peer)]
    runs, results = zip(*(start(application, side, data) for side in both))
    first = [run() for run in runs]
    require_agreement(application, *(side.host(result) for side, result in zip(both, results)))
    rounds, deadline = [], time.perf_counter() + seconds
    # It lets the other side's threads stop spinning.
    pause = 0.02 * backend.capabilities.serial_groups
    while len(rounds) < _LEAST_ROUNDS or time.perf_counter() < deadline:
        rounds.append([time.sleep(pause) or run() for run in runs])
    best = [*map(min, zip(*rounds))]
    return Result(best, [max(cold - warm, 0) for cold, warm in zip(first, best)])


def report(results: dict[str, Result], peer: str) -> str:
    header = [
        "application",
        "field",
        "ours, ms",
        f"{peer}, ms",
        "times as fast",
        "our compile, s",
        "theirs, s",
    ]
    rows = []
    for label, is_held_out in ("geometric mean", False), ("that of these three", True):
        chosen = {name: result for name, result in results.items() if (name in HELD_OUT) == is_held_out}
        for name, result in chosen.items():
            times = (figure(time, 1e3) for time in result.best)
            others = map(figure, (result.ratio, *result.compiling))
            rows.append([name + "*" * ALL[name].IRREGULAR, ALL[name].FIELD, *times, *others])
        if mean := harness.geometric_mean(result.ratio for result in chosen.values()):
            rows.append([label, "", "", "", figure(mean), "", ""])
    return harness.table(header, rows)
