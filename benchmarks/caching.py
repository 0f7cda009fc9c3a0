"""Compile times with empty caches, and in the next process.

python -m benchmarks.caching [--on cpu,intel,pocl,cuda,nvidia] [WORKLOAD ...]
"""

import argparse
import functools
import operator
import tempfile
import time
from collections.abc import Callable

import numpy as np

import kernelabstractions as ka

from . import harness, workloads
from .harness import figure, ratio
from .passes import BACKENDS

_ALGORITHMS = {
    "reduce": functools.partial(ka.reduce, operator.add),
    "scan": functools.partial(ka.scan, operator.add),
    "argsort": ka.argsort,
}


def compile_times(on: str, names: list[str]) -> dict[str, float]:
    """Each one's first run less its second, once another kernel has started the compiler and the driver."""
    name, options = BACKENDS[on]
    backend, times = ka.backend(name, **options), {}

    def timed(run: Callable[[], object]) -> float:
        start = time.perf_counter()
        run()
        ka.synchronize(backend)
        return time.perf_counter() - start

    keys = ka.asarray(backend, np.arange(5000, dtype=np.int32)[::-1].copy())
    abs(keys)
    for name in names:
        workload = workloads.ALL[name]
        run, output = workload.launcher(backend, case := workload.make(workload.sizes.tiny))
        first = timed(run)
        case.verify(ka.to_numpy(output), name)
        times[name] = first - timed(run)
    for name, algorithm in _ALGORITHMS.items():
        first, second = (timed(functools.partial(algorithm, keys)) for _ in range(2))
        times[name] = first - second
    return times | {"all": sum(times.values())}


def study(on: str, names: list[str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        env = harness.caches_in(folder)
        cold, warm = (harness.isolated(compile_times, on, names, env=env) for _ in range(2))
    rows = [
        [name, figure(cold[name], 1e3), figure(warm[name], 1e3), figure(ratio(cold[name], warm[name]))]
        for name in cold
    ]
    return harness.table([f"compiling for {on}, ms", "empty caches", "next process", "gain"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--on", default="cpu")
    parser.add_argument("--publish", action="store_true", help="write the table into docs/performance.md")
    options = parser.parse_args()
    if unknown := {*options.names} - {*workloads.ALL} | {*options.on.split(",")} - {*BACKENDS}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    for on in options.on.split(","):
        print(text := study(on, options.names or list(workloads.UNLIKE)), end="\n\n", flush=True)
        if options.publish:
            harness.publish(f"caching-{on}", f"{text}\n\n{harness.processor()}.")


if __name__ == "__main__":
    main()
