"""The thread pool. The scenarios run in one process that has more threads than most machines have cores."""

import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest

from kernelabstractions_cpu._native import caller, entries, workers
from kernelcompiler.runtime.native.translate import translate

SCENARIOS = Path(__file__).with_name("pool_scenarios.py")
NAMES = [
    line[4:].partition("(")[0] for line in SCENARIOS.read_text().splitlines() if line.startswith("def check_")
]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals and /proc")


@pytest.fixture(scope="module")
def outcomes():
    env = {**os.environ, "KA_NUM_THREADS": "9"}
    return subprocess.run([sys.executable, SCENARIOS], env=env, capture_output=True, text=True, timeout=200)


@pytest.mark.parametrize("name", NAMES)
def test_scenario(outcomes, name):
    assert f"{name} passed" in outcomes.stdout.splitlines(), outcomes.stderr


def test_the_interpreter_exits_during_a_daemon_threads_launch(outcomes):
    assert "leaving" in outcomes.stdout.splitlines()
    assert outcomes.returncode == 0, outcomes.stderr


def test_the_runtime_compiles_for_arm_and_needs_no_support_library():
    llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
    triple = "aarch64-unknown-linux-gnu"
    functions = [caller.launch, caller.ka_fail, caller.ka_print, workers.serve, workers.finish, entries.run]
    machine = llvm.Target.from_triple(triple).create_target_machine(opt=0, reloc="pic", codemodel="small")
    assembly = machine.emit_assembly(llvm.parse_assembly(translate(functions, triple)))
    assert "yield" in assembly
    assert "__aarch64" not in assembly
