"""Runs a case on backends and in CPython, and says where they disagree."""

import contextlib
import dataclasses
import functools
import importlib.util
import os
import re
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from fuzz_case import NAMES, Case, materialise
from fuzz_python import Array, Python, Undecided

import kernelabstractions as ka
from kernelcompiler.passes import pipeline

_KERNEL_ERRORS = ArithmeticError, IndexError, ValueError, AssertionError, UnboundLocalError, ka.BarrierError


class Outcome(NamedTuple):
    failures: set
    """The names of the exceptions that the launch may raise, or did."""
    arrays: dict
    message: str = ""


class Finding(NamedTuple):
    backend: str
    kind: str
    """Equal for findings that probably have one cause."""
    detail: str


_FORMS = {"cpu@vector": "scalar-mapping lane-refilling loop-flattening waterfall", "cpu@scalar": "vectorise"}


@functools.cache
def open_backend(name):
    """A backend, with options as in `opencl:program=c`.

    `cpu@avx2` is the cpu backend's code for another processor, and `passes` the shared passes interpreted.
    `cpu@vector`, `cpu@scalar`, `cpu@refills`, `cpu@flattens` and `cpu@waterfall` force that form.
    `cpu@shared` uses every thread, and `cpu@rival` a form that waits to be timed, as if caches were tiny.
    `simulated` is the same for a GPU's passes, and `simulated@serial` for those of a driver with no barriers.
    `simulated@eager` also takes the passes that only far larger launches and kernels would repay.
    `simulated@plain` has no shuffles. After any of these, `+teams` shares every loop of a whole-array
    operation that can be, and `+heap` does that with all temporaries in the heap.
    """
    if name.endswith(("+teams", "+heap")):
        plain, _, mode = name.rpartition("+")
        return _teaming(open_backend.__wrapped__("cpu@" if plain == "cpu" else plain), mode)
    if name in _FORMS:
        return _without(_FORMS[name])
    if name == "cpu@shared":
        return _sharing()
    if name == "cpu@rival":
        return _rivalling()
    if name in ("cpu@refills", "cpu@flattens", "cpu@waterfall"):
        return _laid_out(name.removeprefix("cpu@"))
    if name.startswith("cpu@"):
        from kernelcompiler.passes import simd

        backend = type(ka.backend("cpu"))()
        if features := name.removeprefix("cpu@"):
            backend._use(simd.Machine.with_features(features.split("+")))
        return backend
    if name == "passes":
        from kernelabstractions_debug import with_passes
        from kernelcompiler.passes import lockstep, lower, narrow

        return with_passes(
            narrow.narrow,
            lambda kernel, example: lower.lower_integers(lockstep.lockstep(kernel), index=True),
        )
    if name == "simulated@eager":
        return _eager(_simulated(False))
    if name == "simulated@plain":
        return _simulator().SimulatedGPU()
    if name.startswith("simulated"):
        return _simulated(name.endswith("@serial"))
    name, *options = name.split(":")
    return ka.backend(name, **dict(option.split("=") for option in options))


def _without(disabled):
    class Forced(type(ka.backend("cpu"))):
        name = "cpu"

        def make_version(self, *args):
            with mock.patch.dict(os.environ, KA_DISABLE=f"{os.environ.get('KA_DISABLE', '')} {disabled}"):
                return super().make_version(*args)

    return Forced()


def _sharing():
    from kernelcompiler.runtime.native.language import position
    from kernelcompiler.writers.simd import privatisation

    class Sharing(type(ka.backend("cpu"))):
        name = "cpu"

        def load_stored(self, code, example):
            code[0].schedule.is_guess = True
            with mock.patch.object(privatisation, "_UPDATES_FOR_A_PAGE", 1):
                program = super().load_stored((code[0], b"shared" + code[1]), example)
            run = program.run

            def slow_so_far(*args, **options):
                program._record[position("pace")], program._record[position("raced_size")] = 1 << 28, 0
                run(*args, **options)

            program.run = slow_so_far
            return program

    return Sharing()


def _rivalling():
    from kernelabstractions_cpu import CpuBackend, _backend
    from kernelcompiler.runtime.native.language import position

    class Rivalling(CpuBackend):
        name = "cpu"

        def load_stored(self, code, example):
            program, rivals = super().load_stored(code, example), code[0].rivals
            if rivals:
                program.rival = _backend._load_rival(rivals[code[1][0] % len(rivals)])
                program._record[position("form")] = program.rival.address
                program._record[position("credit")], program._calls_runtime = 1 << 62, True
            return program

    backend = Rivalling()
    backend._use(dataclasses.replace(backend.machine, core_cache_bytes=16))
    return backend


def _laid_out(trait):
    from kernelabstractions_cpu import CpuBackend, _backend
    from kernelcompiler.passes import pipeline, simd
    from kernelcompiler.passes.simd import lowering, refilling, regions

    class Forced(CpuBackend):
        name = "cpu"

        def build(self, kernel, example):
            state, names = lowering.SimdState(example, self.machine), [each.name for each in lowering.PASSES]
            kernel = pipeline.run(lowering.PASSES[: names.index("scalar-mapping")], kernel, state)
            for region, layout in regions.laid_out(kernel, state.schedule) if not kernel.group else ():
                is_row = 0 < layout.lanes <= layout.shape[0]
                if trait == "flattens":
                    state.schedule.layouts = [layout._replace(flattens=True)]
                elif is_row and trait == "waterfall":
                    state.schedule.layouts = [layout._replace(shape=(layout.lanes, 1, 1), waterfall=True)]
                elif is_row and len(kernel.extents) == 1 and refilling._paths(region.blocks[0]):
                    state.schedule.layouts = [layout._replace(refills=True)]
            return self.load_stored(
                _backend._keyed(simd.finish(simd.Scheduled(kernel, state.schedule))), example
            )

    return Forced()


def _simulator():
    spec = importlib.util.spec_from_file_location("simulated", Path(__file__).parents[1] / "simt/conftest.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def _simulated(is_serial):
    module = _simulator()
    if not is_serial:
        return module.SimulatedGPU(nodes=module.WARP_NODES)
    backend = module.SimulatedGPU(gpu=False, runs_barriers=False)
    backend.capabilities = dataclasses.replace(
        backend.capabilities, sub_group_size=None, ordered_sub_groups=False
    )
    return backend


def _eager(backend):
    from kernelcompiler.passes.simt import extremes, local_arrays, reciprocals, scatters

    build, key = backend.build_stored, backend.stored_key

    def build_eagerly(kernel, facts):
        group = 8 if len(kernel.extents) == 1 else scatters.WARP
        with (
            mock.patch.multiple(scatters, MAX_GROUP=group, _OPERATIONS_PER_CELL=0),
            mock.patch.multiple(local_arrays, _LEAST_BYTES=1, _LEAST_SWEEPS=0),
            mock.patch.object(extremes, "_LEAST", 1),
            mock.patch.object(reciprocals, "_REPAID_BY", dict.fromkeys(reciprocals._REPAID_BY, 1)),
        ):
            return build(kernel, facts)

    backend.build_stored, backend.stored_key = build_eagerly, lambda: (*key(), "eager")
    return backend


def _teaming(backend, mode):
    from kernelcompiler.passes.arrays import planning
    from kernelcompiler.passes.simd import teams as lanes
    from kernelcompiler.passes.simt import teams as threads

    build, key, planner = backend.build_stored, backend.stored_key, planning._Planner

    def build_teams(kernel, facts):
        with contextlib.ExitStack() as stack:
            for module, changes in (
                (planning, {"_SHORTEST": 2, "_SMALL": 0, "_FOLD": 0}),
                (planning, {"_Planner": lambda kernel, facts, width, _: planner(kernel, facts, width, 0)}),
                (lanes, {"_LEAST_GAIN": 0, **({"_FIXED_BYTES": 0} if mode == "heap" else {})}),
                (threads, {"_LEAST_GAIN": 0, "_LEAST_GAIN_OF_FEW": 0}),
                (threads, {"_LOCAL_BYTES": 1 if mode == "heap" else threads._LOCAL_BYTES}),
            ):
                stack.enter_context(mock.patch.multiple(module, **changes))
            return build(kernel, facts)

    backend.build_stored, backend.stored_key = build_teams, lambda: (*key(), mode)
    return backend


@contextlib.contextmanager
def running_passes(replacement):
    """Meanwhile, every list of passes goes to `replacement`, and none is skipped for the disk cache."""
    pipeline.all_passes()
    holders = [
        module
        for name, module in sys.modules.items()
        if name.startswith("kernelcompiler.")
        if vars(module).get("run") is pipeline.run
    ]
    with contextlib.ExitStack() as patches:
        cache = patches.enter_context(tempfile.TemporaryDirectory())
        patches.enter_context(mock.patch.dict(os.environ, KA_CACHE_DIR=cache, KA_VERIFY="1"))
        for module in holders:
            patches.enter_context(mock.patch.object(module, "run", replacement))
        yield


def in_python(case):
    """An outcome for each launch, or None where CPython has no say."""
    python = Python(case)
    for arguments in case.launches:
        args, parents = materialise(arguments, lambda parent: parent.view(Array))
        try:
            yield Outcome(python.launch(args), {name: np.asarray(parent) for name, parent in parents.items()})
        except Undecided:
            yield None


def on_backend(backend, kernel, case, arguments):
    args, parents = materialise(arguments, lambda parent: ka.asarray(backend, parent))
    failures, message = set(), ""
    try:
        with warnings.catch_warnings(action="ignore", category=ka.RecompileWarning):
            kernel(backend)(*args, **case.sizes)
        ka.synchronize(backend)
    except _KERNEL_ERRORS as error:
        if not isinstance(error, ka.BarrierError) and "work-item" not in str(error):
            raise
        failures, message = {type(error).__name__}, str(error)
    return Outcome(failures, {name: ka.to_numpy(parent) for name, parent in parents.items()}, message)


def compare(text, backends):
    """The first finding, or None. The first backend is the reference where CPython has no say."""
    case = Case(text)
    expected = list(in_python(case))
    options = dict(case.options)
    if any(outcome is None or outcome.failures for outcome in expected):
        options.pop("inbounds", None)
    kernel = ka.kernel_from_source(case.source, "kernel", NAMES, **options)
    for arguments, reference in zip(case.launches, expected):
        decided = reference is not None
        for name in backends:
            if "ki." in text and not open_backend(name).capabilities.sub_group_size:
                continue
            try:
                outcome = on_backend(open_backend(name), kernel, case, arguments)
            except Exception as error:
                if not decided and isinstance(error, ka.CompileError) and "64 bits" in str(error):
                    return None
                return Finding(name, _kind_of(error), "".join(traceback.format_exception(error, limit=-6)))
            reference = reference or outcome
            if difference := _difference(reference, outcome, arguments, decided):
                return Finding(name, *difference)
    return None


class FailsAlike:
    """Says whether a case has the same kind of finding as the first, and keeps the latest that did."""

    def __init__(self, finding, backends, compare=compare):
        self.finding, self.backends, self.compare = finding, backends, compare

    def __call__(self, text):
        try:
            found = self.compare(text, self.backends)
        except Exception:  # It is not a valid case.
            return False
        if alike := found is not None and found[:2] == self.finding[:2]:
            self.finding = found
        return alike


def _kind_of(error):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    summary = re.sub(r"\d+", "N", str(error).partition("\n")[0])[:50]
    return f"{type(error).__name__} in {frame.name}: {summary}"


def _difference(expected, actual, arguments, decided):
    # Of several items' failures any may be reported, and only CPython lists them all.
    if bool(expected.failures) != bool(actual.failures) or (decided and actual.failures - expected.failures):
        kind = f"raised {sorted(actual.failures)}, not {sorted(expected.failures)}"
        return kind, actual.message or expected.message
    for name, wanted in expected.arrays.items():
        found = actual.arrays[name]
        wrong = _unequal(wanted, found)
        if expected.failures and not name.startswith("in_"):
            arguments[name].view(wrong)[...] = False  # How far the other items got is not promised.
        if wrong.any():
            inside = arguments[name].view(wrong)
            if not inside.any():
                return "wrote outside a view", name
            at = tuple(map(int, np.argwhere(inside)[0]))
            values = [arguments[name].view(array)[at] for array in (found, wanted)]
            return (
                "wrong values",
                f"{name}{list(at)} is {values[0]!r}, not {values[1]!r}; {inside.sum()} differ",
            )
    return None


def _unequal(a, b):
    """By bits, but one NaN is as good as another."""
    bits = f"u{a.itemsize}"
    return (a.view(bits) != b.view(bits)) & ~((a != a) & (b != b))
