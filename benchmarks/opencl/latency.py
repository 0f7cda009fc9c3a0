"""The cost of queueing a one-item kernel, against a raw pyopencl call with the same buffers."""

import math
import timeit
import warnings
from typing import Any

import numpy as np
import pyopencl as cl

import kernelabstractions as ka

from .. import harness

_CALLS = 500


@ka.kernel
def increment(*arrays):
    i = ka.index()
    for array in arrays:
        array[i] += 1


def _twin(backend: Any, count: int) -> cl.Kernel:
    parameters = ", ".join(f"global float *a{k}" for k in range(count))
    body = "".join(f"a{k}[get_global_id(0)] += 1;" for k in range(count))
    warnings.simplefilter("ignore", cl.CompilerWarning)
    return cl.Kernel(
        cl.Program(backend.context, f"kernel void twin({parameters}) {{ {body} }}").build(), "twin"
    )


def _compare(backend: Any, count: int, alternate: bool) -> list[str]:
    """With `alternate`, no launch has the arrays of the one before."""
    first = [ka.zeros(backend, 1, np.float32) for _ in range(count)]
    second = first[::-1] if alternate else first
    names = {"ours": increment(backend), "raw": _twin(backend, count), "queue": backend.queue}
    for name, arrays in (("a", first), ("b", second)):
        names |= {name: arrays, f"raw_{name}": [backend.to_pyopencl(array).data for array in arrays]}
    statements = (
        "raw(queue, (1,), (1,), *raw_a); raw(queue, (1,), (1,), *raw_b)",
        "ours(*a, ndrange=1); ours(*b, ndrange=1)",
    )
    times, rounds = [math.inf, math.inf], 30
    for _ in range(rounds):
        for position, statement in enumerate(statements):
            elapsed = timeit.timeit(statement, number=_CALLS // 2, globals=names)
            times[position] = min(times[position], elapsed / _CALLS)
            ka.synchronize(backend)
    if any(array.item() != 2 * rounds * _CALLS for array in first):
        raise AssertionError("a launch was lost")
    label = f"{count}, changing" if alternate else str(count)
    return [label, *(harness.figure(time, 1e6) for time in times), harness.figure(times[1] / times[0])]


def study(backend: Any) -> str:
    rows = [_compare(backend, *case) for case in ((0, False), (3, False), (40, False), (40, True))]
    return harness.table(["arrays", "pyopencl, µs", "ours, µs", "our cost over its"], rows)
