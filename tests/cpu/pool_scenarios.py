"""Run by test_pool.py. The kernel is written in the native subset, so that its chunks can be controlled."""

import contextlib
import ctypes
import faulthandler
import io
import os
import signal
import sys
import threading
import time
import traceback
import warnings

import numpy as np

import kernelinterface as ki
from kernelabstractions_cpu._executable import CpuProgram
from kernelcompiler import ir, signature
from kernelcompiler.runtime.native import jit, system
from kernelcompiler.runtime.native.language import CInt, address, atomic_add, atomic_load, external
from kernelcompiler.runtime.native.translate import translate

THREADS = 9
VISITS, OWNERS, FLAG, CHUNKS, COST, SCRATCH, GUESSED, MODE = range(8)
COUNT, MEET, WAIT, PRINT, FAIL, ROUNDING, IDLE, CHATTER = range(8)
GEOMETRY = ki.Geometry(ki.Dim3(1, 1, 1), ki.Dim3(1, 1, 1), 1)


@external
def ka_poll(thread: int) -> int: ...
@external
def ka_print(thread: int, site: int, values: int, count: int) -> None: ...
@external
def ka_fail(thread: int, site: int, values: int, count: int, x: int, y: int, z: int) -> None: ...
@external
def fegetround() -> CInt: ...
@external
def sched_yield() -> CInt: ...


def plan(arguments, result):
    for k in range(4):
        result[k] = arguments[CHUNKS + k]


def run(arguments, first, stop, scratch, thread):
    mode = arguments[MODE]
    if mode == IDLE:
        return
    for chunk in range(first, stop):
        arguments[OWNERS][chunk] = system.PyThread_get_thread_ident()
        scratch[0] = chunk
        scratch[1] = 0
        if mode == MEET or mode == ROUNDING:  # Only passes if every chunk has a thread of its own.
            atomic_add(arguments[FLAG][0], 1)
        if mode == MEET or mode == ROUNDING or mode == WAIT or mode == CHATTER:
            while atomic_load(arguments[FLAG][0]) < arguments[CHUNKS]:
                sched_yield()
                if mode == CHATTER:
                    ka_print(thread, 0, scratch, 2)
                if ka_poll(thread):
                    return
        if mode == ROUNDING:
            arguments[OWNERS][chunk] = fegetround()
        while mode == PRINT and scratch[1] < 3:
            ka_print(thread, 0, scratch, 2)
            scratch[1] += 1
        if mode == FAIL and chunk >= 700:
            ka_fail(thread, 1, address(scratch[0]), 1, chunk, 0, 0)
        atomic_add(arguments[VISITS][chunk], scratch[0] == chunk and scratch & 127 == 0)


def build():
    printed = ir.Site(None, None, ("text", ("slot", 0), " ", ("slot", 1), "\n"), (ir.I64,) * 2)
    failed = ir.Site(IndexError, None, ("text", "chunk ", ("slot", 0)), (ir.I64,))
    numbers = [ir.Param(ir.I64, signature.ARGS.item(k)) for k in range(5)]
    kernel = ir.Kernel("chunks", [ir.Report(printed, numbers), ir.Report(failed, [])], ())
    text = translate([plan, run], jit.triple())
    return CpuProgram(kernel, lambda: text, [text])


def launch(chunks, mode=COUNT, cost=1000, guessed=False, scratch=16, flag=None):
    visits, owners = np.zeros((2, 1 if mode == IDLE else chunks), np.int64)
    flag = np.zeros(1, np.int64) if flag is None else flag
    PROGRAM.run((visits, owners, flag), (chunks, cost, scratch, guessed, mode), GEOMETRY)
    assert mode == IDLE or (visits == 1).all()
    return owners


def meet():
    assert len(set(launch(THREADS, MEET, cost=1, guessed=True))) == THREADS


def native_threads():
    return len(os.listdir("/proc/self/task"))


@contextlib.contextmanager
def alarm(handler):
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)


@contextlib.contextmanager
def raises(error, text=""):
    try:
        yield
    except error as caught:
        assert text in str(caught), caught
    else:
        raise AssertionError(f"no {error.__name__}")


def check_small_launches_start_no_threads():
    before = native_threads()
    for _ in range(300):
        assert set(launch(8, cost=10)) == {threading.get_ident()}
    assert native_threads() == before


def check_a_few_slow_chunks_get_a_thread_each():
    meet()


def check_every_chunk_runs_once():
    for chunks in (1, 2, 3, 8, 9, 10, 63, 1000, 30_011):
        for cost in (0, 1, 300, 10**5, 2**62):
            for guessed in (False, True):
                launch(chunks, cost=cost, guessed=guessed)


def check_neighbouring_chunks_stay_on_one_thread():
    assert np.count_nonzero(np.diff(launch(200_000, cost=20))) < 2000


def check_idle_workers_use_no_time():
    meet()
    time.sleep(0.1)
    before = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - before < 0.02


def check_concurrent_callers():
    done = []

    def caller():
        for _ in range(20):
            launch(20_000)
        done.append(True)

    threads = [threading.Thread(target=caller) for _ in range(4)]
    for method in (threading.Thread.start, threading.Thread.join):
        list(map(method, threads))
    assert len(done) == 4


def check_the_gil_is_released():
    for chunks in (1, 20):
        flag = np.zeros(1, np.int64)
        threading.Timer(0.02, flag.fill, [chunks]).start()
        launch(chunks, WAIT, cost=1, guessed=True, flag=flag)


def check_ctrl_c_stops_endless_launches():
    for chunks, mode in ((1, WAIT), (500, WAIT), (2**62, IDLE)):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        with raises(KeyboardInterrupt):
            launch(chunks, mode, guessed=mode == WAIT)
        meet()


def check_a_handler_that_returns_lets_the_launch_go_on():
    flag = np.zeros(1, np.int64)

    def handler(*_):
        launch(50_000)
        flag.fill(20)

    with alarm(handler):
        launch(20, WAIT, guessed=True, flag=flag)


def check_prints_arrive_whole_and_in_order():
    with contextlib.redirect_stdout(io.StringIO()) as text:
        launch(500, PRINT)
    lines = [tuple(map(int, line.split())) for line in text.getvalue().splitlines()]
    assert sorted(lines, key=lambda line: line[0]) == [(chunk, k) for chunk in range(500) for k in range(3)]


def check_a_print_that_raises_stops_the_launch():
    with contextlib.redirect_stdout(io.StringIO()) as text, raises(ValueError, "closed file"):
        text.close()
        launch(500, CHATTER)
    meet()


def check_the_earliest_failure_is_reported():
    for _ in range(30):
        with raises(IndexError, "chunk 700, in work-item (x=700)"):
            launch(20_000, FAIL)


def check_workers_round_as_the_caller_does():
    library, upward = ctypes.CDLL(None), 0x800 if jit.triple().startswith("x86") else 0x400000
    for mode in (upward, 0):
        library.fesetround(mode)
        assert set(launch(THREADS, ROUNDING, guessed=True)) == {mode}


def check_too_much_scratch_is_a_memory_error():
    with raises(MemoryError):
        launch(10, scratch=2**60)


def check_a_child_has_a_pool_of_its_own_size():
    flag = np.zeros(1, np.int64)
    busy = threading.Thread(target=launch, args=(20, WAIT), kwargs={"guessed": True, "flag": flag})
    busy.start()
    time.sleep(0.02)
    if not (child := os.fork()):
        os.environ["KA_NUM_THREADS"] = "3"
        launch(3, MEET, guessed=True)
        os._exit(native_threads())
    flag.fill(20)
    busy.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
    meet()


def check_a_fork_in_a_signal_handler_ends_only_the_childs_launch():
    flag, children = np.zeros(1, np.int64), []

    def handler(*_):
        children.append(os.fork())
        flag.fill(20)

    try:
        with alarm(handler):
            launch(20, WAIT, guessed=True, flag=flag)
    except RuntimeError:
        meet()
        os._exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(children[0], 0)[1]) == 7


def check_code_is_unloaded_when_collected():
    def is_mapped(place):
        with open("/proc/self/maps") as maps:
            spans = [line.split()[0].split("-") for line in maps if "x" in line.split()[1]]
        return any(int(low, 16) <= place < int(high, 16) for low, high in spans)

    program = build()
    place = program._library.addresses["run"]
    assert is_mapped(place)
    del program
    assert not is_mapped(place)


if __name__ == "__main__":
    faulthandler.dump_traceback_later(150, exit=True)
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    PROGRAM = build()
    for name in [name for name in globals() if name.startswith("check_")]:
        try:
            globals()[name]()
            print(name, "passed", flush=True)
        except Exception:
            traceback.print_exc()
    print("leaving", flush=True)
    sys.stdout = io.StringIO()
    threading.Thread(target=launch, args=(500, CHATTER), daemon=True).start()
    time.sleep(0.05)
