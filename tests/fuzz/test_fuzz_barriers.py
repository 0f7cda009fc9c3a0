"""A quick seeded run of `fuzz_barriers` on every backend and OpenCL driver here."""

import contextlib
import random

import fuzz_compare
import pytest
from fuzz_barriers import generate

import kernelabstractions as ka


def drivers(program):
    """Those that work here through this path."""
    found = []
    with contextlib.suppress(ka.BackendError):
        for each in ka.backend("opencl").devices():
            with contextlib.suppress(ka.BackendError):
                found.append(ka.backend("opencl", **{**each.options, "program": program}))
    return found or pytest.skip("no such OpenCL driver")


def check(seed, backends, **options):
    text = generate(random.Random(seed), **options)
    assert (finding := fuzz_compare.compare(text, backends)) is None, f"{finding}\n{text}"


@pytest.mark.parametrize("seed", range(24))
def test_debug_and_cpu_agree_with_python(seed):
    check(seed, ["debug", "cpu"])


@pytest.mark.parametrize("seed", range(24, 48))
def test_local_memory_is_zeroed_wherever_that_shows(seed):
    """The interpreter raises at a read of what is neither written nor zeroed."""
    check(seed, ["passes"], fills=False)


@pytest.mark.parametrize("program", ["c", "spirv"])
@pytest.mark.parametrize("seed", range(8, 16))
def test_every_opencl_driver_agrees_with_python(seed, program, monkeypatch):
    backends = {backend.description: backend for backend in drivers(program)}
    monkeypatch.setattr(fuzz_compare, "open_backend", backends.get)
    check(seed, backends)
