"""Times a kernel for each optional pass, with the pass and without it.

python -m benchmarks.passes [--on cpu,intel,pocl,cuda,nvidia] [PASS ...]
"""

import argparse
import functools
import os
import sys
from collections.abc import Callable
from unittest import mock

import kernelabstractions as ka

from .. import harness
from ..workloads import Case
from . import BACKENDS, Gain, all_gains

_ROUNDS, _LAUNCHES = 4, 3


def _new_backend(on: str) -> ka.Backend:
    """One that has compiled nothing yet."""
    name, options = BACKENDS[on]
    backend = ka.backend(name, **options)
    return type(backend)(**backend.options)


def _prepare(gain: Gain, case: Case, disabled: bool) -> tuple[Callable[[], None], str]:
    """A function that launches and waits, and the code that it runs."""
    backend = _new_backend(gain.on)
    args = ka.asarray(backend, case.args, copy=True)
    if isinstance(gain.kernel, ka.Kernel):
        bound = gain.kernel(backend, case.workgroupsize)
        launch, inspect = (functools.partial(f, *args, ndrange=case.ndrange) for f in (bound, bound.inspect))
    else:  # A call of the program itself would find the backend that has its plan already.
        runner, function = backend.runner(gain.kernel.function, gain.kernel.options), gain.kernel.function
        launch, inspect = (functools.partial(f, function, args) for f in (runner.run, runner.explain))
    with mock.patch.dict(os.environ, KA_DISABLE=gain.name * disabled):
        launch()
        code = inspect()
    case.verify(ka.to_numpy(args[0]), f"{gain.kernel.function.__name__} with{'out' * disabled} {gain.name}")

    def run() -> None:
        for _ in range(_LAUNCHES):
            launch()
        ka.synchronize(backend)

    return run, code


def measure(gain: Gain) -> list[str]:
    print(gain.name, "on", gain.on, file=sys.stderr)
    case = gain.make()
    runs, codes = zip(*(_prepare(gain, case, disabled) for disabled in (False, True)))
    rounds = [
        [harness.best_time(run, seconds=0.03, runs=2) / _LAUNCHES for run in runs] for _ in range(_ROUNDS)
    ]
    on, off = map(min, zip(*rounds))
    ratio = "same code, " * (codes[0] == codes[1]) + harness.figure(off / on)
    return [gain.name, gain.kernel.function.__name__, gain.on, f"{on * 1e3:.3f}", f"{off * 1e3:.3f}", ratio]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--on", default="cpu")
    options = parser.parse_args()
    backends = options.on.split(",")
    chosen = [g for g in all_gains() if g.on in backends and (g.name in options.names or not options.names)]
    print(harness.table(["pass", "kernel", "on", "with, ms", "without, ms", "gain"], map(measure, chosen)))


if __name__ == "__main__":
    main()
