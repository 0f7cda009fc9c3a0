"""What runs in processes of its own. Values and gradients go to files, where the sides are compared."""

import functools
import gc
import importlib
import math
import re
import time
import traceback
from pathlib import Path

import numpy as np

import kernelabstractions as ka

from .. import harness
from .problems import PROBLEMS

WARMING_STEPS = 2
RUNS = 10
"""Of ours, at least: the first few calls may still be tuning."""


def _timed(run):
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


@ka.program
def _trivial(x):
    return (2 * x).sum()


def _started(on):
    """The backend, with its driver and the compiler loaded, which would dilute a ratio of compile times."""
    backend = ka.backend(on)
    _trivial(ka.ones(backend, 10_000))
    return backend


def _caller(backend, function, args):
    args = [ka.asarray(backend, arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    ka.synchronize(backend)

    def run():
        result = function(*args)
        ka.synchronize(backend)
        return result

    return run


def compile_forward(on, name, size):
    """How much longer the first call takes than a later one."""
    problem = PROBLEMS[name]
    run = _caller(_started(on), problem.program, problem.args(problem.sizes[size]))
    return _timed(run)[0] - harness.best_time(run, seconds=0)


def time_ours(on, name, size, seconds, folder):
    """The gradient goes first, so that it finds nothing compiled."""
    backend, problem = _started(on), PROBLEMS[name]
    args = problem.args(problem.sizes[size])
    both = _caller(backend, ka.value_and_grad(problem.program, problem.argnums), args)
    first, (value, gradients) = _timed(both)
    np.savez(Path(folder, f"{name}-ours"), value, *map(ka.to_numpy, gradients))
    gradient = harness.best_time(both, seconds, RUNS)
    forward = harness.best_time(_caller(backend, problem.program, args), seconds, RUNS)
    return {"forward": forward, "gradient": gradient, "compile": first - gradient}


def _twins(peer):
    return importlib.import_module(f"{__package__}.{peer}_twins")


def warm_torch(on, name, size):
    """Fill Inductor's disk cache. A step's code does not depend on the number of steps."""
    problem = PROBLEMS[name]
    *lengths, last = problem.sizes[size]
    args = problem.args([*lengths, last if name in ("rendering", "mixture") else WARMING_STEPS])
    next(_twins("torch").forms(name, problem.argnums, args, on))()


def time_peer(on, peer, names, size, seconds, folder):
    """Its version, and the time of each problem's fastest form. One that fails does not cost the others."""
    twins, times = _twins(peer), {}
    for name in names:
        problem, found = PROBLEMS[name], []
        try:
            for run in twins.forms(name, problem.argnums, problem.args(problem.sizes[size]), on):
                value, gradients = run()
                np.savez(Path(folder, f"{name}-{peer}-{len(found)}"), *map(twins.fetch, (value, *gradients)))
                found.append(harness.best_time(run, seconds, runs=2))
        except Exception:
            traceback.print_exc()
        print(f"{name}, {peer}: {', '.join(harness.figure(t, 1e3) for t in found) or '-'} ms", flush=True)
        times[name], run = min(found, default=None), None
        gc.collect()
    return twins.VERSION, times


def _memory(backend, on):
    """The bytes in use and the most so far, plus a constant. They are one on cuda, whose pool keeps all."""
    if on == "cuda":
        from cuda.bindings import driver

        return [-backend.context.call(driver.cuMemGetInfo)] * 2
    status = Path("/proc/self/status").read_text()
    return [1024 * int(re.search(rf"{field}:\s*(\d+)", status)[1]) for field in ("VmRSS", "VmHWM")]


def time_steps(on, side, steps, memory):
    """The seismic problem's times for a step, and the peak of memory beyond its arguments."""
    backend, problem = ka.backend(on), PROBLEMS["seismic"]
    function, args = ka.value_and_grad(problem.program, memory=memory), problem.args((side, steps))
    _caller(backend, function, problem.args((side, WARMING_STEPS)))()
    both, forward = _caller(backend, function, args), _caller(backend, problem.program, args)
    if on == "cuda":
        backend.pool.trim(0)
    before, _ = _memory(backend, on)
    first, (value, gradient) = _timed(both)
    _, peak = _memory(backend, on)
    assert math.isclose(value, forward(), rel_tol=1e-4) and np.isfinite(ka.to_numpy(gradient)).all()
    best = functools.partial(harness.best_time, seconds=1, runs=1)
    return {
        "forward": best(forward) / steps,
        "gradient": min(first, best(both)) / steps,
        "peak": peak - before,
    }
