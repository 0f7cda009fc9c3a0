"""What the conformance suite cannot ask of profiles: the command line, their size, and plain backends."""

import json
import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelabstractions import _trace

SCRIPT = """
import atexit, sys, threading, numpy as np, kernelabstractions as ka

@ka.kernel
def clear(a):
    a[ka.index()] = 0

def launch():
    clear(ka.backend("cpu"))(np.ones(4), ndrange=4)

launch()
threading.Timer(0.05, launch).start()
atexit.register(lambda: print(sys.modules["__main__"].launch is launch))
print(__name__, __file__, __package__, sys.argv, sys.path[0], sorted(globals()))
exec(sys.argv[1])
"""


@ka.kernel
def clear(a):
    a[ka.index()] = 0


def python(folder, *words):
    return subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("target", "ending"),
    [
        (["sub/script.py"], "1 / 0"),
        (["-m", "sub.script"], "sys.exit(3)"),
        (["sub"], "raise KeyboardInterrupt"),
    ],
)
def test_the_command_runs_a_script_as_python_does(tmp_path, target, ending):
    (tmp_path / "sub").mkdir()
    for name in ("script.py", "__main__.py"):
        (tmp_path / "sub" / name).write_text(SCRIPT)
    words = *target, f"import os; os.chdir('sub'); {ending}", "-o", "--", "-h"
    plain = python(tmp_path, *words)
    ours = python(tmp_path, "-m", "kernelabstractions", "profile", "-o", "trace.json", *words)
    assert ours.returncode == plain.returncode in (1, 3, -signal.SIGINT, 0xC000013A)
    assert ours.stdout.startswith(plain.stdout) and "2 launches took" in ours.stdout
    assert ours.stderr.splitlines()[-4:] == plain.stderr.splitlines()[-4:]
    assert ours.stderr == plain.stderr or "Interrupt" in ending
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event.get("cat") == "kernel"] == ["clear"] * 2


@pytest.mark.parametrize(
    ("words", "message"),
    [([], "name a script"), (["absent.py"], "no file"), (["-o", "no/t.json", "-m", "this"], "cannot write")],
)
def test_the_command_refuses_what_cannot_work(tmp_path, words, message):
    result = python(tmp_path, "-m", "kernelabstractions", "profile", *words)
    assert result.returncode == 2 and message in result.stderr and not result.stdout


def test_memory_is_bounded_and_the_trace_says_what_it_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr(_trace, "MAX_SPANS", 1000)
    bound, a = clear(ka.backend("cpu")), np.ones(4)

    def launches(count):
        for _ in range(count // 1000):
            with ka.profile():
                for _ in range(1000):
                    bound(a, ndrange=4)

    with ka.profile() as profile:
        launches(10_000)
        tracemalloc.start()
        launches(300_000)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    profile.save(tmp_path / "trace.json")
    assert profile.kernels[0].calls == 310_000 and peak < 2_000_000
    left_out = json.loads((tmp_path / "trace.json").read_text())["otherData"]["launches_left_out"]
    assert left_out in (309_000, 309_001)  # One span may be the compilation.


@pytest.mark.parametrize("exact", [False, True])
def test_brief_launches_on_cpu_are_sampled_unless_exact(exact):
    bound, a = clear(ka.backend("cpu")), np.ones(4)
    with ka.profile(exact=exact) as profile:
        for _ in range(10_000):
            bound(a, ndrange=4)
    [record] = profile.kernels
    assert record.calls == 10_000 and (record.estimated == 0) == exact and ("~" in str(profile)) != exact


class Plain(ki.Backend):
    """It has no compiler of ours, and knows nothing of profiles."""

    name, capabilities, known = "plain", ki.Capabilities(), False
    allocate = copy = synchronize = None

    def compile(self, call):
        time.sleep(0 if self.known else 0.01)
        self.known = True

    def launch(self, executable, call):
        time.sleep(0.002)


def test_the_interface_times_a_backend_that_does_not_measure():
    bound = clear(Plain())
    with ka.profile() as profile:
        for size in (4, 4, 0):
            bound(None, ndrange=size)
    [record] = profile.kernels
    assert (record.name, record.calls) == ("clear", 2) and record.seconds >= 0.004
    assert record.compile_seconds >= 0.01 and "On plain, a time is that of the launching call" in str(profile)
    assert "does not say" in bound.explain(None, ndrange=4)


def test_an_empty_profile_and_bad_options(tmp_path):
    with ka.profile() as profile:
        pass
    profile.save(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"] == []
    assert profile.kernels == [] and str(profile).startswith("No kernel was launched")
    with pytest.raises(TypeError, match="True or False"):
        ka.profile(exact=1)
