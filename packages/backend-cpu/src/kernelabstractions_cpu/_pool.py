"""The thread pool's Python side: starting it, and starting again after a fork."""

import ctypes
import functools
import os
import threading

from kernelcompiler.runtime.native import loading
from kernelcompiler.runtime.native.language import WORD, position

from ._cores import thread_count, unbound
from ._native import caller
from ._native.records import SEAT_SPACING, Seat, WorkerPool

_FORK_MESSAGE = "a signal handler forked during this launch, which can finish only in the parent process"


@functools.cache
def caller_functions() -> dict[str, int]:
    """The addresses of `launch`, `launch_from`, and of what kernels call."""
    return loading.load(
        caller.launch, caller.launch_from, caller.ka_poll, caller.ka_fail, caller.ka_print, level=0
    )


@functools.cache
def _worker_functions() -> dict[str, int]:
    from ._native import workers

    return loading.load(workers.share, workers.finish, workers.serve, level=0)


def _start() -> None:
    """Called by the first launch that is worth sharing. Other launches go on alone meanwhile."""
    if not _starting.acquire(blocking=False):
        return
    try:
        if not _pool[position("size")]:
            with unbound():
                count = thread_count()
                _pool[position("size")] = _start_workers(count) if count > 1 else 1
    finally:
        _starting.release()


def _start_workers(count: int) -> int:
    """Returns the number of seats that are filled, which is less if the system refuses a thread."""
    functions, pointer = _worker_functions(), ctypes.c_void_p
    new_lock = loading.python_function("PyThread_allocate_lock", pointer)
    acquire = loading.python_function("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)
    start_thread = loading.python_function("PyThread_start_new_thread", ctypes.c_long, pointer, pointer)
    memory = loading.forever(ctypes.create_string_buffer((count + 2) * SEAT_SPACING))
    seats = -(-ctypes.addressof(memory) // SEAT_SPACING) * SEAT_SPACING + SEAT_SPACING  # After the board.
    for name, value in {"seats": seats, "share": functions["share"], "finish": functions["finish"]}.items():
        _pool[position(name)] = value
    for number in range(count):
        seat = seats + number * SEAT_SPACING
        if not (bell := new_lock()):
            raise MemoryError
        acquire(bell, 1)
        ctypes.memmove(seat, Seat.create(bell=bell, owner=ADDRESS), Seat.SIZE)
        if number and start_thread(functions["serve"], seat) == -1:
            return number
    return count


def rest() -> None:
    """Have the workers stop spinning, since another library's threads need the cores."""
    if seats := _pool[position("seats")]:
        ctypes.c_int64.from_address(seats - SEAT_SPACING + position("resting") * WORD).value = 1


def _forget_workers() -> None:
    global _starting, printing
    _starting, printing = threading.Lock(), threading.RLock()
    _pool[position("main_thread")] = threading.get_ident()
    _pool[position("forks")] += 1
    for field in range(position("size"), len(_pool)):
        _pool[field] = 0


_starting = threading.Lock()
printing = threading.RLock()
"""Held around a kernel's `print`, since text files are not safe to share between threads."""

_pool = loading.forever(
    WorkerPool.create(
        start=id(loading.forever(_start)),
        fork_error=id(RuntimeError),
        fork_message=id(loading.forever(_FORK_MESSAGE)),
        main_thread=threading.main_thread().ident or 0,
    )
)
ADDRESS = ctypes.addressof(_pool)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
