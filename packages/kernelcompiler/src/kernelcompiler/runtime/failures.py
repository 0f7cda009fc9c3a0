"""Kernel errors that a device has reported and no thread has raised yet. Each is taken once."""

import atexit
import functools
import os
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Set
from dataclasses import dataclass


@dataclass(eq=False)
class Failure:
    error: BaseException
    owner: object
    """Stands for the thread that launched it."""
    written: Set[int]
    """Stands for the memory that it may have spoilt."""


pending: list[Failure] = []
last_calls: list[Callable[[], None]] = []
"""What backends do at exit, to bring in their last reports."""


def add(error: BaseException, owner: object, written: Set[int]) -> None:
    pending.append(Failure(error, owner, written))


def find(owners: Collection[object], used: Collection[int] = ()) -> Failure | None:
    """The first that is of one of `owners`, or has spoilt memory that is `used`."""
    for failure in pending.copy():
        if failure.owner in owners or not failure.written.isdisjoint(used):
            return failure
    return None


def take(owners: Collection[object], used: Collection[int] = ()) -> Failure | None:
    while failure := find(owners, used):
        try:
            pending.remove(failure)
        except ValueError:  # Another thread was quicker.
            continue
        return failure
    return None


def on_foreign_thread() -> bool:
    """Whether native code started this thread, as autograd does. It never waits, so others do for it."""
    return isinstance(threading.current_thread(), threading._DummyThread)


def watch_for_exit() -> None:
    """For a thread's first work. A child of `multiprocessing` may end with no call of `atexit`."""
    if (process := sys.modules.get("multiprocessing.process")) and process.parent_process():
        _finalize_child(os.getpid())


@functools.cache
def _finalize_child(process: int) -> None:
    from multiprocessing.util import Finalize

    Finalize(None, _show_the_rest, exitpriority=0)


@atexit.register
def _show_the_rest() -> None:
    for call in last_calls:
        call()
    while pending:
        print("A kernel failed, and nothing raised its error:", file=sys.stderr)
        traceback.print_exception(pending.pop(0).error)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pending.clear)
