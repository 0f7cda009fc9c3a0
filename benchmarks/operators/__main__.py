"""python -m benchmarks.operators [--on cuda] [--publish] [NAME ...]"""

import argparse
import concurrent.futures
import functools
import importlib
import os
import sys

import torch
from examples.training import layers

import kernelabstractions as ka
from kernelabstractions.torch import op

from .. import harness
from . import timing, torch_twins
from .cases import CASES

PAGE = harness.ROOT / "docs" / "operator-speed.md"
_JOBS = 14
"""The processes that compile at once. Each holds its case's tensors."""
_TOLERANCES = {"float32": 1e-4, "bfloat16": 2e-2}


@functools.cache
def _ours(name):
    return op(getattr(layers, name))


def _step(side, case, cotangent, args):
    """The result, and then the gradients."""
    if side == "ours":
        layer = _ours(case.name)
    else:
        layer = getattr(importlib.import_module(f".{side.lower()}_twins", __package__), case.name)
    result = layer(*args)
    return result.detach(), *torch.autograd.grad(
        result, [arg for arg in args if arg.requires_grad], cotangent
    )


def _expected(case, cotangent, args):
    """From eager PyTorch in float32."""
    wide = [arg.detach().float().requires_grad_() if arg.requires_grad else arg for arg in args]
    result = getattr(torch_twins, case.name)(*wide)
    gradients = torch.autograd.grad(result, [arg for arg in wide if arg.requires_grad], cotangent.float())
    return result.detach(), *gradients


def _check(side, case, found, expected):
    for k, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        error = float((ours - theirs).abs().max() / theirs.abs().max())
        if not error <= _TOLERANCES[case.dtype]:
            raise AssertionError(f"{case}: output {k} of {side} is off by {error:.1e} of the largest")


def warm_up(side, number):
    """It leaves the compiled code in the disk caches."""
    case = CASES["cuda"][number]
    _step(side, case, *case.tensors("cuda"))


def time_on_cpu(side, numbers):
    times = []
    for case in map(CASES["cpu"].__getitem__, numbers):
        run = functools.partial(_step, side, case, *(tensors := case.tensors("cpu")))
        if side == "ours":
            _check(side, case, run(), _expected(case, *tensors))
        times.append(harness.best_time(run, 0.5))
    return times


def _on_cpu(numbers):
    """The sides take turns, since a shared machine's speed drifts."""
    turns = [[harness.isolated(time_on_cpu, side, numbers) for side in ("ours", "torch")] for _ in range(3)]
    ours, eager = ([*map(min, *side)] for side in zip(*turns))
    columns = {"ours, ms": ours, "PyTorch, ms": eager, "against PyTorch": [*map(harness.ratio, eager, ours)]}
    return columns, f"{harness.processor()}, {ka.backend('cpu').description}"


def _on_cuda(numbers):
    import triton

    with concurrent.futures.ThreadPoolExecutor(min(os.cpu_count(), _JOBS)) as pool:
        jobs = [(side, number) for number in reversed(numbers) for side in ("Triton", "ours")]
        list(pool.map(lambda job: harness.isolated(warm_up, *job), jobs))
    device, wall = ({side: [] for side in ("ours", "Triton", "torch")} for _ in range(2))
    for case in map(CASES["cuda"].__getitem__, numbers):
        expected = _expected(case, *(tensors := case.tensors("cuda")))
        for side in device:
            found = (run := functools.partial(_step, side, case, *tensors))()
            if side == "torch":
                device[side].append(timing.device_time(run, 1, 2))
                continue
            _check(side, case, found, expected)
            device[side].append(timing.device_time(run, rounds=4))
            wall[side].append(min(timing.wall_time(run) for _ in range(2)))
        print(case, *(f"{side} {times[-1] * 1e3:.3f}" for side, times in device.items()), file=sys.stderr)
    columns = {"ours, ms": device["ours"], "Triton, ms": device["Triton"], "PyTorch, ms": device["torch"]}
    for title, times, peer in (
        ("against Triton", device, "Triton"),
        ("with the host", wall, "Triton"),
        ("against PyTorch", device, "torch"),
    ):
        columns[title] = [*map(harness.ratio, times[peer], times["ours"])]
    return columns, f"{ka.backend('cuda').description}, Triton {triton.__version__}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--on", choices=CASES, default="cpu")
    parser.add_argument("--publish", action="store_true")
    options = parser.parse_args()
    cases = CASES[options.on]
    numbers = [k for k, case in enumerate(cases) if not options.names or case.name in options.names]
    columns, hardware = (_on_cpu if options.on == "cpu" else _on_cuda)(numbers)
    cells = [[str(cases[k]) for k in numbers] + ["geometric mean"]]
    for title, figures in columns.items():
        is_time = title.endswith("ms")
        mean = "" if is_time else harness.figure(harness.geometric_mean(figures))
        cells.append([*(harness.figure(figure, 1e3 if is_time else 1) for figure in figures), mean])
    table = harness.table(["case", *columns], zip(*cells))
    command = f"`python -m benchmarks.operators --on {options.on}`"
    print(text := f"{table}\n\n{hardware}, PyTorch {torch.__version__}: {command}")
    if options.publish:
        harness.publish(options.on, text, PAGE)


if __name__ == "__main__":
    main()
