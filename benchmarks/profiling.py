"""What `ka.profile` costs: on small launches, and on whole applications.

python -m benchmarks.profiling [--on cpu|cuda|intel|pocl|nvidia] [--size SIZE] [--publish] [NAME ...]
"""

import argparse
import contextlib
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import kernelabstractions as ka

from . import harness
from .applications import ALL, sides
from .applications.race import PEERS, open_backend, start

_LAUNCHES = 10_000
_SHORTEST_RUN = 0.02


@ka.kernel
def halve(y: Any, x: Any) -> None:
    y[ka.index()] = x[ka.index()] / 2


def small_launches(backend: ka.Backend, items: int) -> Callable[[], None]:
    bound, x, y = halve(backend), ka.ones(backend, items, np.float32), ka.ones(backend, items, np.float32)

    def run() -> None:
        for _ in range(_LAUNCHES):
            bound(y, x, ndrange=items)
        ka.synchronize(backend)

    return run


def compare(run: Callable[[], object], seconds: float) -> list[str]:
    """Runs with and without a profile in turn. A short one is repeated inside it, as a step would be."""
    run()
    repeats, profile = int(_SHORTEST_RUN / harness.best_time(run, 0, 3)) + 1, ka.profile()

    def timed(context: Any) -> float:
        begin = time.perf_counter()
        with context:
            for _ in range(repeats):
                run()
        return (time.perf_counter() - begin) / repeats

    rounds: list[tuple[float, float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < 5 or time.perf_counter() < deadline:
        contexts = [contextlib.nullcontext(), profile := ka.profile()]
        order = (0, 1) if len(rounds) % 2 else (1, 0)
        times = {side: timed(contexts[side]) for side in order}
        rounds.append((times[0], times[1]))
    off, cost = statistics.median(each[0] for each in rounds), statistics.median(b / a - 1 for a, b in rounds)
    calls, busy = (sum(getattr(k, name) for k in profile.kernels) / repeats for name in ("calls", "seconds"))
    figures = harness.figure(off, 1e3), harness.figure(busy, 1e3), harness.figure(off / calls, 1e6)
    return [f"{calls:,.0f}", *figures, f"{cost:.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help='applications, or "launches"')
    parser.add_argument("--on", default="cpu", choices=list(PEERS))
    parser.add_argument("--size", choices=["tiny", "cpu", "gpu"])
    parser.add_argument("--seconds", type=float, default=1, help="to spend timing each row")
    parser.add_argument("--publish", action="store_true", help="write the table into docs/performance.md")
    options = parser.parse_args()
    backend, rows = open_backend(options.on), []
    size = options.size or ("cpu" if backend.capabilities.serial_groups else "gpu")
    for name in options.names or ["launches", *ALL]:
        if name == "launches":
            runs = {f"launches of {n:,} items": small_launches(backend, n) for n in (8, 20_000)}
        else:
            data = ALL[name].make(getattr(ALL[name].SIZES, size))
            runs = {name: start(ALL[name], sides.Ours(ALL[name], backend), data)[0]}
        for label, run in runs.items():
            rows.append([label, *compare(run, options.seconds)])
            print(*rows[-1], sep="  ", file=sys.stderr)
    header = ["program", "launches", "ms", "in kernels, ms", "µs a launch", "cost of a profile"]
    hardware = f"{harness.processor()}, " * (options.on == "cpu") + backend.description
    print(text := f"On {hardware}.\n\n{harness.table(header, rows)}")
    if options.publish:
        harness.publish(f"profiling-{options.on}", text)


if __name__ == "__main__":
    main()
