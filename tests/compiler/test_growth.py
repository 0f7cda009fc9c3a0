"""The work of compiling grows in proportion to a kernel's size. It is counted in calls, not timed."""

import cProfile
import itertools
import re

import numpy as np
import pytest
from benchmarks import growth

import kernelabstractions as ka
from kernelcompiler import offline
from kernelcompiler.passes import simd
from kernelcompiler.runtime.native import jit
from kernelcompiler.writers.ptx import _machine
from kernelcompiler.writers.simd import code

BACKENDS = {"avx2": lambda: offline.llvm(["avx2"]), "ptx": offline.ptx}


def code_of(name, size, backend, stage="llvm"):
    shape = growth.SHAPES[name]
    return growth.bound(shape, size, backend).inspect(*growth.arguments(shape, size, backend), stage=stage)


def calls(name, size, backend):
    with cProfile.Profile() as profile:
        code_of(name, size, backend)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *itertools.product(["elif", "sines"], BACKENDS),
        *zip(
            ["gathers", "own updates", "live variables", "loop variables", "barriers"],
            itertools.cycle(BACKENDS),
        ),
    ],
)
def test_each_doubling_adds_twice_what_the_last_did(name, target, monkeypatch):
    monkeypatch.setenv("KA_VERIFY", "")
    backend = BACKENDS[target]()
    code_of(name, 30, backend)  # For the imports and the library.
    small, middle, large = (calls(name, size, backend) for size in (32, 64, 128))
    assert large - middle < 2.25 * (middle - small)


@pytest.mark.parametrize("target", BACKENDS)
def test_a_further_math_call_adds_a_few_lines(target):
    small, large = (code_of("powers", size, BACKENDS[target]()).count("\n") for size in (20, 40))
    assert large - small < 20 * 50


def test_llvm_gets_no_long_block_on_a_cpu():
    blocks = re.split(r"\n(?:cut\.\d+:|  br i1 .*)", code_of("arithmetic", 400, BACKENDS["avx2"]()))
    assert max(block.count(" = f") for block in blocks) in range(
        code._MAX_STRAIGHT // 2, code._MAX_STRAIGHT + 2
    )


def test_what_a_check_reports_is_not_widened_on_a_cpu():
    """LLVM takes cubic time over a widened length that many failures use."""
    text = code_of("gathers", 8, BACKENDS["avx2"]())
    widened = re.findall(r"(%v\d+) = [sz]ext i32 ", text)
    assert "@ka_fail(ptr %thread, i64 7" in text
    assert not any(f"store i64 {name}," in text for name in widened)


def test_a_kernel_with_very_many_branches_gets_the_lowest_level(monkeypatch, tmp_path):
    monkeypatch.setenv("KA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit, "MAX_OPTIMISED_BRANCHES", 20)
    cpu, shape, levels, machine = ka.backend("cpu"), growth.SHAPES["elif"], [], jit._machine
    monkeypatch.setattr(jit, "_machine", lambda level: levels.append(level) or machine(level))
    out, a, at, *_ = args = growth.arguments(shape, 40, cpu)
    at[:] = np.arange(len(at)) - 9
    growth.bound(shape, 40, cpu)(*args)
    i, j = np.arange(len(out)), at[: len(out)]
    expected = np.where(j < 0, a[i + 1], np.where(j < 40, a[i] + a[i + j], a[i])) + a[i + 1]
    np.testing.assert_array_equal(out, expected)
    assert levels[0] == 0


@pytest.mark.parametrize("limit", ["MAX_OPTIMISED_LINES", "MAX_OPTIMISED_ARITHMETIC"])
def test_a_very_large_kernel_is_left_to_ptxas(limit, monkeypatch):
    levels, machine = [], _machine._machine
    monkeypatch.setattr(_machine, "_machine", lambda *args: levels.append(args[1]) or machine(*args))
    assert ".entry" in code_of("barriers", 3, offline.ptx(), "native")
    monkeypatch.setattr(_machine, limit, 1)
    assert ".entry" in code_of("barriers", 3, offline.ptx(), "native")
    assert levels == [2, 0]


def test_llvm_does_not_see_a_comparison_that_many_branches_use(monkeypatch):
    monkeypatch.setattr(simd.Machine, "slow_masked_stores", True)
    few, many = (code_of("own updates", size, BACKENDS["avx2"]()) for size in (8, code._MAX_BRANCHES))
    assert ".hidden" in many and ".hidden" not in few
