"""The pool, the native executor and the disk cache, as a user meets them."""

import gc
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import BuiltinFunctionType

import numpy as np
import pytest

import kernelabstractions as ka
from kernelabstractions_cpu import _dispatch

HOT = _dispatch.LAUNCHES_BEFORE_LOADING + 50
SCALE = 2


@pytest.fixture(scope="module")
def cpu():
    return ka.backend("cpu")


@ka.kernel
def scaled(out, a):
    i = ka.index()
    out[i] = SCALE * a[i]


@ka.kernel
def wait_for(flag, out):
    while not ka.atomic_load(flag, 0):
        pass
    out[ka.index()] = 1


def is_native(callable_object):
    return isinstance(callable_object.__call__, BuiltinFunctionType)


@pytest.fixture
def hot(cpu):
    """Arrays with which `scaled` no longer passes through Python."""
    out, a = np.zeros(8), np.arange(8.0)
    for _ in range(HOT):
        scaled(cpu)(out, a, ndrange=8)
    assert is_native(scaled) and is_native(scaled(cpu))
    return out, a


def test_a_hot_launch_runs_no_python(cpu, hot):
    (out, a), calls = hot, []
    out.fill(0)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    scaled(cpu)(out, a, ndrange=8)
    sys.setprofile(None)
    assert calls == []
    assert (out == 2 * a).all()


def test_nor_does_one_with_keywords(cpu, hot):
    (out, a), calls = hot, []
    for _ in range(HOT):
        scaled(cpu)(a=a, out=out, ndrange=8)
    b = a + 1
    references = sys.getrefcount(out), sys.getrefcount(b)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    scaled(cpu)(ndrange=8, out=out, a=b)
    sys.setprofile(None)
    assert calls == [] and (out == 2 * b).all()
    for wrong in ({"a": b, "size": out}, {"a": b}, {"a": b, "out": out, "size": 1}):
        with pytest.raises(TypeError, match="argument"):
            scaled(cpu)(ndrange=8, **wrong)
    del wrong
    gc.collect()
    assert (sys.getrefcount(out), sys.getrefcount(b)) == references


def test_a_backends_own_option_never_reaches_the_kernel(cpu, monkeypatch):
    def fill(out, value):
        out[0] = value

    seen, bound = [], ka.kernel(fill)(cpu, ndrange=1)
    monkeypatch.setattr(type(cpu), "launch_options", ("stream", "value"))
    monkeypatch.setattr(cpu, "launch", lambda _, call, **options: seen.append((call.args[1], options)))
    bound(np.zeros(1), 2, stream=3, value=4)
    assert seen == [(2, {"stream": 3, "value": 4})]
    with pytest.raises(TypeError, match="value= goes to the launch"):
        bound(out=np.zeros(1), value=4)


def test_a_hot_kernel_sees_every_change(cpu, hot, monkeypatch):
    out, a = hot
    for source, count in ((a[::-1], 8), (a.astype(np.float32), 8), (a, 3), (a, 0)):
        out.fill(0)
        scaled(cpu)(out, source, ndrange=count)
        assert out.tolist() == [*(2 * source[:count]), *[0] * (8 - count)]
    monkeypatch.setitem(globals(), "SCALE", 5)
    scaled(cpu)(out, a, ndrange=8)
    assert (out == 5 * a).all()


def test_a_hot_kernel_still_refuses_bad_launches(cpu, hot):
    out, a = hot
    with pytest.raises(IndexError):
        scaled(cpu)(out, a[:5], ndrange=8)
    with pytest.raises(TypeError, match="ndrange"):
        scaled(cpu)(out, a, ndrange=8.0)
    with pytest.raises(TypeError, match="unexpected keyword argument 'size'"):
        scaled(cpu)(out, a, ndrange=8, size=8)
    with pytest.raises(TypeError):
        scaled(cpu)(out, ndrange=8)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        scaled(cpu)(out, a, ndrange=8)


def test_a_failing_launch_raises_from_native_code_too(cpu):
    @ka.kernel
    def gather(out, where):
        out[where[ka.index()]] = 1

    out, where = np.zeros(4), np.arange(4)
    for _ in range(HOT):
        gather(cpu)(out, where, ndrange=4)
    where[2] = 9
    with pytest.raises(IndexError, match="9.*work-item 2"):
        gather(cpu)(out, where, ndrange=4)


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_million_launches_leak_nothing(cpu, hot):
    out, a = hot
    watched = out, a, a.dtype, cpu, scaled(cpu), scaled.function
    gc.collect()
    memory, references = resident_bytes(), list(map(sys.getrefcount, watched))
    for _ in range(1_000_000):
        scaled(cpu)(out, a, ndrange=8)
    assert list(map(sys.getrefcount, watched)) == references
    assert resident_bytes() - memory < 2**20


def test_a_launch_allocates_nothing_that_grows_with_the_range(cpu):
    out, a = np.zeros(2**21), np.ones(2**21)
    scaled(cpu)(out, a, ndrange=len(a))
    tracemalloc.start()
    scaled(cpu)(out, a, ndrange=len(a))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000


def test_a_hot_kernels_code_is_freed(cpu):
    backend, out = type(cpu)(), np.zeros(1)
    kernel = ka.kernel(scaled.function)
    for _ in range(HOT):
        kernel(backend)(out, out, ndrange=1)
    program = weakref.ref(kernel(backend)._launcher.versions[0].program)
    del backend, kernel
    gc.collect()
    assert program() is None


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
@pytest.mark.parametrize("items", [1, 5000])
def test_ctrl_c_stops_an_endless_loop_and_the_next_launch_works(cpu, items):
    flag, out = np.ones(1, np.int32), np.zeros(items)
    wait_for(cpu)(flag, out, ndrange=items)
    flag[0] = out[:] = 0
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        wait_for(cpu)(flag, out, ndrange=items)
    signal.signal(signal.SIGINT, previous)
    threading.Timer(0.02, flag.fill, [1]).start()
    wait_for(cpu)(flag, out, ndrange=items)
    assert out.all()


def test_threads_share_a_kernel_while_it_compiles_and_turns_hot(cpu):
    @ka.kernel
    def increment(a):
        a[ka.index()] += 1

    def work(a):
        for _ in range(HOT):
            increment(cpu)(a, ndrange=len(a))

    arrays = [np.zeros(10 ** (k % 4 + 2), np.int32) for k in range(8)]
    threads = [threading.Thread(target=work, args=(a,)) for a in arrays]
    for method in (threading.Thread.start, threading.Thread.join):
        list(map(method, threads))
    assert all((a == HOT).all() for a in arrays)


REBOUND = """
import dataclasses, kernelabstractions as ka

@dataclasses.dataclass
class Holder:
    values: object

    def get(self, i):
        return self.values[i]

def make():
    cell = None

    def rebind(value):
        nonlocal cell
        cell = value

    @ka.kernel
    def total(out):
        i = ka.index()
        out[i] = TABLE[i] + cell[i] + HOLDER.get(i) + helper(i)

    return total, rebind

def make_helper(values):
    return lambda i: values[i]
"""


def test_threads_launch_while_others_rebind_all_that_the_kernel_captures(cpu, tmp_path):
    """It bites hardest without the GIL. An array that is freed too soon is poisoned, and spoils a sum."""
    (path := tmp_path / "rebound.py").write_text(REBOUND)
    exec(compile(REBOUND, path, "exec"), names := {"__name__": __name__})
    (total, rebind), holder, done = names["make"](), names["Holder"], threading.Event()

    def ones():
        weakref.finalize(view := (whole := np.ones(64))[:], whole.fill, np.nan)
        return view

    def mutate():
        names.update(TABLE=ones(), HOLDER=holder(ones()), helper=names["make_helper"](ones()))
        names["HOLDER"].values = ones()
        holder.unused = object()
        rebind(ones())

    def keep_mutating():
        while not done.wait(1e-5):
            mutate()

    def work(_):
        out = np.zeros(64)
        for _ in range(3000):
            total(cpu)(out, ndrange=64)
            assert out.sum() == 4 * 64

    mutate()
    work(0)
    assert is_native(total(cpu))
    with ThreadPoolExecutor(6) as pool:
        mutators = [pool.submit(keep_mutating) for _ in range(2)]
        try:
            list(pool.map(work, range(4)))
        finally:
            done.set()
        assert [mutator.result() for mutator in mutators] == [None] * 2


PROGRAM = """
import sys, numpy as np, kernelabstractions as ka, helper
from kernelcompiler.runtime.native import jit
from kernelcompiler.runtime import cache

cache._edited_since_import = lambda package: False
emit, builds = jit._emit, []
jit._emit = lambda *args: builds.append(1) or emit(*args)
OFFSET = int(sys.argv[1])

@ka.kernel
def fill(out, where):
    out[where[ka.index()]] = helper.value() + OFFSET

out = np.zeros(1, np.int64)
fill(ka.backend("cpu"))(out, np.array([0]), ndrange=1)
try:
    fill(ka.backend("cpu"))(out, np.array([5]), ndrange=1)
except IndexError as error:
    print(out[0], "built" if builds else "cached", str(error).split("line ")[1].split(",")[0])
"""


def test_the_disk_cache_follows_edits_and_survives_damage(tmp_path):
    def run(value, offset, blank_lines=0):
        (tmp_path / "helper.py").write_text(f"def value():\n    return {value}\n")
        (tmp_path / "main.py").write_text("\n" * blank_lines + PROGRAM)
        env = {**os.environ, "KA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "main.py", str(offset)]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).strip()

    assert run(1, 10) == "11 built 13"
    assert run(1, 10, blank_lines=5) == "11 cached 18"
    assert run(2, 10) == "12 built 13"
    assert run(1, 20) == "21 built 13"
    for entry in (tmp_path / "cache").glob("*/*"):
        os.truncate(entry, entry.stat().st_size // 2)
    assert run(1, 10) == "11 built 13"


def test_importing_loads_no_llvm():
    script = "import sys, kernelabstractions; print({'llvmlite', 'kernelcompiler'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_change_to_a_dict_is_noticed_however_often_it_was_unchanged():
    table, out = {"a": 1, 2: 20}, np.zeros(1)

    @ka.kernel
    def read(out):
        out[0] = table.get("a", -1) + table.get(2, -2) + table.get("b", -3) * len(table)

    launch = read(ka.backend("cpu"))
    for key, value in (("a", 1), ("a", 5), ("a", 6), (2, 0.5), ("b", 7), ("c", 0), ("a", None), (2, None)):
        table.pop(key) if value is None else table.update({key: value})
        for _ in range(40):
            launch(out, ndrange=1)
            assert out[0] == table.get("a", -1) + table.get(2, -2) + table.get("b", -3) * len(table)
