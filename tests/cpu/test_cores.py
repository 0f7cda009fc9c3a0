"""How many threads the pool takes, and on which cores."""

import ast
import builtins
import ctypes.util
import io
import os
import subprocess
import sys

import pytest

import kernelinterface as ki
from kernelabstractions_cpu import _cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses affinity masks, cgroups and /proc")


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5", "1025", "9" * 5000], ids=lambda text: text[:5])
def test_a_bad_thread_count_is_refused(monkeypatch, setting):
    monkeypatch.setenv("KA_NUM_THREADS", setting)
    with pytest.raises(ki.BackendError, match="KA_NUM_THREADS must be a whole number from 1 to 1024"):
        _cores.thread_count()


@pytest.mark.parametrize(
    "setting, quota, expected", [(" 7 ", "100000", 7), ("", "max", 3), ("", "150000", 2), ("", "900000", 3)]
)
def test_the_count_follows_the_setting_or_else_the_mask_and_the_quota(monkeypatch, setting, quota, expected):
    def opened(path, *args, real=open, **options):
        return (
            io.StringIO(f"{quota} 100000\n")
            if str(path).endswith("/cpu.max")
            else real(path, *args, **options)
        )

    monkeypatch.setattr(builtins, "open", opened)
    monkeypatch.setattr(
        os.path, "exists", lambda path, real=os.path.exists: str(path).endswith("/cpu.max") or real(path)
    )
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {1, 5, 6})
    monkeypatch.setenv("KA_NUM_THREADS", setting)
    assert _cores.thread_count() == expected


LAUNCH = """
import ctypes, os, sys, threading
import numpy as np
import kernelabstractions as ka

@ka.kernel
def root(a):
    a[ka.index()] **= 0.3

def launch():
    backend, before = ka.backend("cpu"), set(os.listdir("/proc/self/task"))
    for _ in range(10):
        root(backend)(np.ones(10**6), ndrange=10**6)
    workers = [os.sched_getaffinity(int(task)) for task in set(os.listdir("/proc/self/task")) - before]
    print((backend.capabilities.compute_units, os.sched_getaffinity(0), workers))
"""


def pool_after(steps, cores, **variables):
    """The backend's count of threads, the caller's mask, and each worker's."""
    environment = {name: value for name, value in os.environ.items() if name != "KA_NUM_THREADS"}
    text = f"import os; os.sched_setaffinity(0, {cores})\n{LAUNCH}\n{steps}"
    done = subprocess.run(
        [sys.executable, "-c", text], env=environment | variables, capture_output=True, text=True, timeout=200
    )
    assert done.stdout, done.stderr
    return ast.literal_eval(done.stdout)


@pytest.fixture
def two(monkeypatch):
    monkeypatch.delenv("KA_NUM_THREADS", raising=False)
    if _cores.thread_count() < 2:
        pytest.skip("needs two cores")
    return sorted(os.sched_getaffinity(0))[:2]


@pytest.fixture
def load_openmp():
    if not (library := ctypes.util.find_library("gomp")):
        pytest.skip("needs libgomp")
    return f"ctypes.CDLL({library!r})\n"


@pytest.mark.parametrize("setting", ["", "2"])
def test_workers_get_the_cores_that_openmp_took_from_the_caller(two, load_openmp, setting):
    found = pool_after(load_openmp + "launch()", two, OMP_PROC_BIND="true", KA_NUM_THREADS=setting)
    assert found == (2, {two[0]}, [set(two)])


@pytest.mark.parametrize("is_set_later", [False, True])
def test_a_deliberate_mask_holds_beside_openmp(two, load_openmp, is_set_later):
    steps = f"{load_openmp}os.sched_setaffinity(0, {two[1:]}); launch()"
    assert pool_after(steps, two if is_set_later else two[1:], OMP_PROC_BIND="true") == (1, {two[1]}, [])


def test_a_thread_that_outlives_the_main_one_starts_a_pool(two):
    steps = "threading.Thread(target=lambda: (threading.main_thread().join(), launch())).start()"
    assert pool_after(steps, two) == (2, set(two), [set(two)])
