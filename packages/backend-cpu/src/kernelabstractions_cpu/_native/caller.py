"""A launch, on the thread that makes it.

A short one runs there alone, holding the GIL. One that is long, by the kernel's last launches, its estimate
or the clock, releases the GIL and shares its remaining chunks with `workers`.
"""

from kernelcompiler.runtime.native import system
from kernelcompiler.runtime.native.errors import out_of_memory, take_error
from kernelcompiler.runtime.native.language import (
    WORD,
    Pointer,
    address,
    atomic_add,
    atomic_load,
    atomic_replace,
    atomic_swap,
    call,
    pause,
    stack,
)
from kernelcompiler.writers.chunks import SCRATCH_ALIGNMENT

from . import pacing, timing
from .records import FAILURE_OFFSET, JOB_BYTES, REPORT_BYTES, Copy, Job, Routines, SiteReport, Thread
from .timing import Totals

# In the kernel's estimate of cycles
_FIRST_BATCH = 6_000
_CLEARLY_SHORT = 8_000
_LONGEST_BATCH = 4_000_000

# In nanoseconds
_MEASURABLE = 1_500
_SHORTEST_BATCH = 1_500
_WORTH_STARTING_THE_POOL = 1_000_000
_LONGEST_WITH_THE_GIL = 50_000
_BETWEEN_SIGNAL_CHECKS = 40_000_000

_HUGE = 1 << 30
_IN_THIS_PROCESS = 1


def launch(program: Routines, arguments: Pointer, geometry: int) -> int:
    """Run a kernel. Called with the GIL; returns 0 if it has set a Python exception."""
    return launch_from(program, arguments, geometry, 0)


def launch_from(program: Routines, arguments: Pointer, geometry: int, is_detached: int) -> int:
    """A thread that `is_detached` has no GIL, and gets a new reference to the exception, or 0 for none."""
    # Not on the stack: at exit a daemon thread can be ended while the workers go on.
    job = Job(system.malloc(JOB_BYTES))
    if not job:
        return out_of_memory() if is_detached else system.PyErr_NoMemory()
    system.memset(job, 0, Job.SIZE)
    job.program = program
    if program.totals and program.totals.log.observers.length:
        job.observed = program.totals
    started = 0
    if program.on_timed:
        job.program = program.form
        started = system.nanoseconds()
    job.run_chunks = job.program.run
    job.arguments = arguments
    job.geometry = geometry
    call(job.program.plan, arguments, job)
    thread = Thread(stack(Thread.SIZE))
    job.interpreter = is_detached
    is_prepared = prepare(thread, job, 0)
    if is_prepared and job.has_atomics:
        _run_with_atomics(thread)
    elif is_prepared:
        _run(thread)
    system.free(thread.scratch_memory)
    elapsed = 0
    if program.on_timed:
        elapsed = system.nanoseconds() - started + 1
        program.credit -= elapsed * max(job.members, 1)
    outcome = 0
    if not is_detached:
        if job.interpreter:
            system.PyEval_RestoreThread(job.interpreter)
        outcome = _conclude(program, job, elapsed) if is_prepared else system.PyErr_NoMemory()
    elif not is_prepared:
        outcome = out_of_memory()
    elif job.error_type or job.failed or (elapsed and program.credit < 0):
        state = system.PyGILState_Ensure()
        outcome = 0 if _conclude(program, job, elapsed) else take_error()
        system.PyGILState_Release(state)
    system.free(job)
    return outcome


def _tell_contest(program: Routines, job: Job, elapsed: int) -> int:
    """The program's credit is used up."""
    report = Pointer(stack(3 * WORD))
    report[0] = job.program
    report[1] = elapsed
    report[2] = max(job.members, 1)
    result = _deliver(job, program.on_timed, report, 3 * WORD)
    system.Py_DecRef(result)
    return result != 0


def prepare(thread: Thread, job: Job, number: int) -> int:
    """Returns whether there was memory for the thread's scratch."""
    thread.alone = 0
    thread.copy = Copy(0)
    thread.job = job
    thread.number = number
    thread.scratch_memory = system.malloc(job.scratch_bytes + SCRATCH_ALIGNMENT) if job.scratch_bytes else 0
    thread.scratch = (thread.scratch_memory + SCRATCH_ALIGNMENT - 1) & -SCRATCH_ALIGNMENT
    return thread.scratch_memory != 0 or not job.scratch_bytes


def run_batch(thread: Thread, first: int, stop: int) -> None:
    thread.batch = first
    _go_on(thread)
    call(thread.job.run_chunks, thread.job.arguments, first, stop, thread.scratch, thread)
    _break_off(thread)


# Atomics are plain updates on a thread that runs a launch alone, unless another launch has atomics too. That
# one waits before it starts, so a claim is given up after each batch, and at each poll or `print`.


def claim(job: Job) -> int:
    job.claimed = job.has_atomics == _IN_THIS_PROCESS and atomic_replace(job.program.pool.updating, 2, 3)
    return job.claimed


def unclaim(job: Job) -> None:
    atomic_add(job.program.pool.updating, -job.claimed)


def _go_on(thread: Thread) -> None:
    if thread.job.has_atomics and not thread.job.members:
        thread.alone = claim(thread.job)


def _break_off(thread: Thread) -> None:
    if thread.alone:
        thread.alone = 0
        unclaim(thread.job)


def _run_with_atomics(thread: Thread) -> None:
    pool = thread.job.program.pool
    forks = pool.forks
    atomic_add(pool.updating, 2)
    while atomic_load(pool.updating) & 1:
        pause()
    _run(thread)
    if pool.forks == forks:
        atomic_add(pool.updating, -2)


def _run(thread: Thread) -> None:
    job = thread.job
    job.cost = max(job.cost, 1)
    job.estimate = max(min(job.chunks, _HUGE) * min(job.cost, _HUGE), 1)
    if job.estimate <= _CLEARLY_SHORT and (job.chunks == 1 or not job.guessed):
        job.next = job.chunks
        if job.observed and job.observed.to_skip > 0 and not job.guessed:
            timing.skip(job.observed)
            job.observed = Totals(0)
        if job.observed:
            _begin(job)
        run_batch(thread, 0, job.chunks)
        if job.observed:
            timing.record(job.observed, job.began, system.nanoseconds())
        return
    _begin(job)
    expected = pacing.expected(job)
    threads = pacing.team_size(job.program, expected)
    if threads > 1 and job.has_atomics:
        job.allowed = pacing.allowance(job)
    _size_batches(job, expected)
    if threads > 1 and not job.allowed:
        _seek_help(thread, expected, threads)
    if expected > _LONGEST_WITH_THE_GIL:
        _release_gil(job)
    while job.next < job.chunks and not job.members and not job.stopped:
        job.next = min(job.done + min(max(3 * job.done, job.least_batch), job.most_batch), job.chunks)
        run_batch(thread, job.done, job.next)
        job.done = job.next
        if job.next < job.chunks:
            attend(thread)
    if job.members:
        call(job.program.pool.finish, thread)
    now = system.nanoseconds()
    if job.observed:
        timing.record(job.observed, job.began, now)
    if not job.stopped:
        pacing.remember(job, now - job.began)


def _begin(job: Job) -> None:
    job.began = system.nanoseconds()
    job.signals_due = job.began + _BETWEEN_SIGNAL_CHECKS


def _size_batches(job: Job, expected: int) -> None:
    job.least_batch = 1 if job.guessed else max(_FIRST_BATCH // job.cost, 1)
    job.most_batch = max(_LONGEST_BATCH // job.cost, 1)
    if job.guessed or job.allowed:  # Any chunk may be the slow one.
        job.most_batch = min(job.most_batch, job.chunks // 64 + 1)
    if job.program.pace:
        job.least_batch = min(job.chunks, _HUGE) * _SHORTEST_BATCH // (expected + 1) + 1
        if job.guessed:
            job.least_batch = min(job.least_batch, job.chunks // 12 + 1)
            job.most_batch = max(job.most_batch, min(job.least_batch, _LONGEST_BATCH // job.cost))


def attend(thread: Thread) -> None:
    """What the calling thread must do every so often."""
    job = thread.job
    if not job.began:
        _begin(job)
    now = system.nanoseconds()
    elapsed = now - job.began
    if not job.members and elapsed > _MEASURABLE:
        pace = min(elapsed * 16 // job.next, _HUGE)
        left = min(job.chunks - job.next, _HUGE) * pace // 16
        if left > 3 * pacing.WORTH_A_THREAD and (not job.allowed or pacing.is_behind(job, elapsed)):
            _seek_help(thread, elapsed - job.sought, pacing.team_size(job.program, left))
            job.sought = elapsed
        if elapsed + left > _LONGEST_WITH_THE_GIL:
            _release_gil(job)
    if now > job.signals_due and not job.copies:
        _handle_signals(job)
        job.signals_due = system.nanoseconds() + _BETWEEN_SIGNAL_CHECKS


def _seek_help(thread: Thread, missed: int, threads: int) -> None:
    """Share the remaining chunks, if the workers are not busy with another thread's launch."""
    job = thread.job
    pool = job.program.pool
    if job.chunks == 1 or job.stopped:
        return
    if not atomic_load(pool.size):
        pool.missed += missed
        if pool.missed > _WORTH_STARTING_THE_POOL:
            job.began -= system.nanoseconds()  # That is no part of the kernel's time.
            _start_pool(job)
            job.began += system.nanoseconds()
    members = min(atomic_load(pool.size), job.chunks - job.next + (job.next != 0))
    members = members if job.guessed else min(members, threads)
    if members > 1 and atomic_replace(pool.taken, 0, 1):
        _release_gil(job)
        call(pool.share, thread, members)


def _start_pool(job: Job) -> None:
    state = system.PyGILState_Ensure()
    _settle(job, system.PyObject_Vectorcall(job.program.pool.start, 0, 0, 0))
    system.PyGILState_Release(state)


def _release_gil(job: Job) -> None:
    if not job.interpreter:
        job.interpreter = system.PyEval_SaveThread()


def _handle_signals(job: Job) -> None:
    pool = job.program.pool
    if system.PyThread_get_thread_ident() != pool.main_thread or atomic_load(job.stopped):
        return
    forks = pool.forks
    state = system.PyGILState_Ensure()
    if system.PyErr_CheckSignals():
        _stop(job)
    if pool.forks != forks and job.members:  # A handler forked, and the workers stayed with the parent.
        system.PyErr_SetObject(pool.fork_error, pool.fork_message)
        _stop(job)
        job.members = 0
        job.next = job.chunks
    system.PyGILState_Release(state)


def _settle(job: Job, result: int) -> None:
    """Take the result of a call into Python."""
    if result:
        system.Py_DecRef(result)
    else:
        _stop(job)


def _stop(job: Job) -> None:
    """End the launch with the current Python exception, unless it has one already."""
    if job.error_type:
        system.PyErr_Clear()
    else:
        system.PyErr_Fetch(address(job.error_type), address(job.error), address(job.traceback))
    atomic_swap(job.stopped, 1)


def _conclude(program: Routines, job: Job, elapsed: int) -> int:
    if job.error_type:
        system.PyErr_Restore(job.error_type, job.error, job.traceback)
        return 0
    if job.failed:
        system.Py_DecRef(_deliver(job, job.program.on_failure, job + FAILURE_OFFSET, REPORT_BYTES))
        return 0
    return _tell_contest(program, job, elapsed) if elapsed and program.on_timed and program.credit < 0 else 1


def _deliver(job: Job, function: int, report: int, size: int) -> int:
    args = Pointer(stack(16))
    args[0] = system.PyBytes_FromStringAndSize(report, size)
    args[1] = job.geometry
    result = system.PyObject_Vectorcall(function, args, 2, 0) if args[0] else 0
    system.Py_DecRef(args[0])
    return result


# What kernels call, on any thread


def ka_poll(thread: Thread) -> int:
    if not thread.number:
        _break_off(thread)
        attend(thread)
        _go_on(thread)
    return atomic_load(thread.job.stopped)


def ka_fail(thread: Thread, site: int, values: int, count: int, x: int, y: int, z: int) -> None:
    """Keeps the failure that one thread would have met first, so that every run reports the same."""
    job = thread.job
    rank = 1 + (x if job.program.by_item else thread.batch)
    failed = atomic_load(job.failed)
    if failed and failed <= rank:
        return
    while atomic_swap(job.failure_lock, 1):
        pause()
    if not job.failed or job.failed > rank:
        atomic_swap(job.failed, rank)
        report = SiteReport(job + FAILURE_OFFSET)
        report.site = site
        report.x = x
        report.y = y
        report.z = z
        system.memcpy(report + SiteReport.SIZE, values, count * WORD)
    atomic_swap(job.failure_lock, 0)


def ka_print(thread: Thread, site: int, values: int, count: int) -> None:
    job = thread.job
    if atomic_load(job.stopped):
        return
    report = SiteReport(stack(REPORT_BYTES))
    report.site = site
    system.memcpy(report + SiteReport.SIZE, values, count * WORD)
    _break_off(thread)
    state = system.PyGILState_Ensure()
    _settle(job, _deliver(job, job.program.on_print, report, SiteReport.SIZE + count * WORD))
    system.PyGILState_Release(state)
    ka_poll(thread)
