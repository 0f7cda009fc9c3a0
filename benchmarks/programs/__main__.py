"""python -m benchmarks.programs [--on cuda] [--publish] [NAME ...]"""

import argparse
import functools
import math
import time

import numpy as np

import kernelabstractions as ka

from .. import harness
from .cases import NUMPY_STYLE, SOLVERS

PAGE = harness.ROOT / "docs" / "programs.md"
CASES = [*SOLVERS, *NUMPY_STYLE]
SIDES = {"cpu": ("ours", "NumPy", "Numba"), "cuda": ("ours", "CuPy", "JAX")}
LAUNCHES = 100


def _forms(case, on, side):
    """Its functions, what copies an array to it, what brings one back, and what waits."""
    if side == "ours":
        backend = ka.backend(on)
        move = functools.partial(ka.asarray, backend, copy=True)
        return [ka.program(case.function)], move, ka.to_numpy, lambda _: ka.synchronize(backend)
    if on == "cpu":
        from . import numba_twins

        plain = [] if case in SOLVERS else [case.function]
        return plain if side == "NumPy" else numba_twins.forms(case.name), np.array, np.asarray, id
    from .gpu_twins import cupy, jax, jitted, solve

    if side == "CuPy":
        wait = cupy.cuda.Device().synchronize
        return [solve if case in SOLVERS else case.function], cupy.array, cupy.asnumpy, lambda _: wait()
    return [] if case in SOLVERS else [jitted(case)], jax.numpy.array, np.asarray, jax.block_until_ready


def time_side(on, side, numbers, seconds):
    """For each case, the least time and some of the result. Each call has new copies of the arguments."""
    found = []
    for case in map(CASES.__getitem__, numbers):
        (functions, move, fetch, wait), given, best, sample = (
            _forms(case, on, side),
            case.args(),
            math.inf,
            None,
        )
        for function in functions:
            deadline, turns = math.inf, 0
            while turns < 4 or time.perf_counter() < deadline:
                wait(args := [move(arg) if isinstance(arg, np.ndarray) else arg for arg in given])
                start = time.perf_counter()
                wait(result := function(*args))
                best, turns = min(best, time.perf_counter() - start), turns + 1
                deadline = min(deadline, time.perf_counter() + seconds)
            sample = np.array_split(fetch(result).ravel(), 10)
        found.append(sample and [best, [float(part.sum()) for part in sample]])
    return found


@ka.kernel
def nudge(y, x):
    i = ka.index()
    y[i] += x[i]


@ka.program
def many_launches(y, x):
    for _ in range(LAUNCHES):
        nudge(ka.get_backend(x))(y, x, ndrange=len(x))


@ka.program
def small(a, b):
    return 2.0 * a + b


def _overhead(on):
    backend = ka.backend(on)
    names = {"x": ka.ones(backend, 100 if on == "cpu" else 1000), "backend": backend, **globals()}
    names["y"] = ka.similar(names["x"])
    each = harness.call_time("many_launches(y, x); ka.synchronize(backend)", names, 50) / LAUNCHES
    text = f"Each of {LAUNCHES} small launches takes {harness.figure(each, 1e6)} µs."
    if on == "cpu":
        call = harness.figure(harness.call_time("small(x, x)", names), 1e6)
        text += f" A call that gives `2.0 * a + b`, of 100 elements, takes {call} µs."
    return text


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--on", choices=SIDES, default="cpu")
    parser.add_argument("--seconds", type=float, default=0.3)
    parser.add_argument("--turns", type=int, default=1, help="on a shared machine, whose speed drifts")
    parser.add_argument("--publish", action="store_true")
    options = parser.parse_args(argv)
    on, sides = options.on, SIDES[options.on]
    numbers = [k for k, case in enumerate(CASES) if not options.names or case.name in options.names]
    run = functools.partial(harness.isolated, time_side, on, env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    turns = [[run(side, numbers, options.seconds) for side in sides] for _ in range(options.turns)]
    rows, columns = [], []
    for position, case in enumerate(map(CASES.__getitem__, numbers)):
        found = [[turn[k][position] for turn in turns] for k in range(len(sides))]
        for side, results in zip(sides, found):
            assert not results[0] or np.allclose(results[0][1], found[0][0][1], rtol=1e-6), (case.name, side)
        ours, *peers = (results[0] and min(seconds for seconds, _ in results) for results in found)
        ratios = [harness.ratio(peer, ours) for peer in peers]
        ratios += [min(filter(None, ratios))] * (on == "cpu")
        rows.append([f"{case.name}, {case.size}", harness.figure(ours, 1e3), *map(harness.figure, ratios)])
        columns += [ratios] * (case in NUMPY_STYLE)
    rows += [
        ["mean, without solve", "", *(harness.figure(harness.geometric_mean(c)) for c in zip(*columns))]
    ] * bool(columns)
    header = ["case", "ours, ms", *(f"against {side}" for side in sides[1:]), *["the better"] * (on == "cpu")]
    hardware = f"{harness.processor()}, " * (on == "cpu") + ka.backend(on).description
    print(text := f"{harness.table(header, rows)}\n\n{_overhead(on)} Hardware: {hardware}.")
    if options.publish:
        harness.publish(f"programs-{on}", text, PAGE)


if __name__ == "__main__":
    main()
