"""python -m benchmarks.arrays [--on cuda] [--publish] [NAME ...]"""

import argparse
import functools

import kernelabstractions as ka

from .. import harness
from .kernels import ON_CPU, ON_CUDA

PAGE = harness.ROOT / "docs" / "arrays.md"


def _ours(case, args, backend):
    """A launch, checked."""
    arrays = [ka.asarray(backend, arg.copy()) for arg in args]
    run = functools.partial(case.kernel(backend), *arrays, ndrange=case.items(args))
    run()
    case.verify(args, ka.to_numpy(arrays[0]), backend.name)
    return run


def time_on_cpu(side, numbers, seconds):
    times = []
    for case in map(ON_CPU.__getitem__, numbers):
        args = case.make()
        if side == "ours":
            run = _ours(case, args, ka.backend("cpu"))
        else:
            from . import numba_twins

            function, copies = (
                case.with_numpy if side == "NumPy" else getattr(numba_twins, case.name),
                [*args],
            )
            copies[0] = args[0].copy()
            (run := functools.partial(function, *copies))()
            case.verify(args, copies[0], side)
        times.append(harness.best_time(run, seconds))
    return times


def _on_cpu(numbers, seconds):
    """The sides take turns, since a shared machine's speed drifts."""
    names = "ours", "NumPy", "Numba"
    turns = [
        {side: harness.isolated(time_on_cpu, side, numbers, seconds) for side in names} for _ in range(3)
    ]
    sides = {side: [*map(min, *(turn[side] for turn in turns))] for side in names}
    return sides, harness.processor() + f", {ka.backend('cpu').description}"


def _on_cuda(numbers, seconds):
    from ..cuda.race import device_time
    from . import triton_twins

    backend, sides = ka.backend("cuda"), {"ours": [], "Triton": []}
    for case in map(ON_CUDA.__getitem__, numbers):
        args = case.make()
        launches, output = triton_twins.launchers(case.name, args)
        best = min(launches, key=functools.partial(device_time, seconds=seconds / 100))
        case.verify(args, output.cpu().numpy(), "Triton")
        for side, run in (("ours", _ours(case, args, backend)), ("Triton", best)):
            sides[side].append(device_time(run, seconds=seconds / 10))
    return sides, backend.description


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--on", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--publish", action="store_true")
    options = parser.parse_args(argv)
    cases, measure = (ON_CPU, _on_cpu) if options.on == "cpu" else (ON_CUDA, _on_cuda)
    numbers = [k for k, case in enumerate(cases) if not options.names or case.name in options.names]
    sides, hardware = measure(numbers, options.seconds)
    ratios = [min(peers) / ours for ours, *peers in zip(*sides.values())]
    rows = [
        [
            f"{cases[k].name}, {cases[k].label}",
            *(harness.figure(t, 1e6) for t in times),
            harness.figure(ratio),
        ]
        for k, ratio, *times in zip(numbers, ratios, *sides.values())
    ]
    rows.append(["geometric mean", *[""] * len(sides), harness.figure(harness.geometric_mean(ratios))])
    table = harness.table(["case", *(f"{side}, µs" for side in sides), "ratio"], rows)
    print(text := f"{table}\n\n{hardware}: `python -m benchmarks.arrays --on {options.on}`")
    if options.publish:
        harness.publish(options.on, text, PAGE)


if __name__ == "__main__":
    main()
