"""The thread pool. The scenarios run in one process that has more threads than most machines have cores."""

import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest

import kernelinterface as ki
from kernelabstractions_cpu import _pool
from kernelabstractions_cpu._native import caller, entries, workers
from kernelabstractions_cpu._native.translate import translate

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


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5", "1025", "9" * 5000], ids=lambda text: text[:5])
def test_a_bad_thread_count_is_refused(monkeypatch, setting):
    monkeypatch.setenv("KA_NUM_THREADS", setting)
    with pytest.raises(ki.BackendError, match="KA_NUM_THREADS must be a whole number from 1 to 1024"):
        _pool.thread_count()


def test_the_thread_count_follows_the_setting_or_else_the_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {1, 5, 6})
    monkeypatch.setenv("KA_NUM_THREADS", " 7 ")
    assert _pool.thread_count() == 7
    monkeypatch.setenv("KA_NUM_THREADS", "")
    assert _pool.thread_count() == 3


def test_the_runtime_compiles_for_arm_and_needs_no_support_library():
    llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
    triple = "aarch64-unknown-linux-gnu"
    functions = [caller.launch, caller.ka_fail, caller.ka_print, workers.serve, workers.finish, entries.run]
    machine = llvm.Target.from_triple(triple).create_target_machine(opt=0, reloc="pic", codemodel="small")
    assembly = machine.emit_assembly(llvm.parse_assembly(translate(functions, triple)))
    assert "yield" in assembly
    assert "__aarch64" not in assembly
