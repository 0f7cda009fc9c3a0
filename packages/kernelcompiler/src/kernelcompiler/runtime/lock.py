"""The conditions that every compilation runs under."""

import os
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

import kernelinterface as ki

_T = TypeVar("_T")
_RECURSION_LIMIT = 10_007  # A number that no user would choose.

# One compilation at a time: they are all Python, so threads would gain nothing.
compile_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # A child must not inherit half a compilation.
    os.register_at_fork(
        before=compile_lock.acquire, after_in_parent=compile_lock.release, after_in_child=compile_lock.release
    )


def compiling(work: Callable[[], _T]) -> _T:
    """Do work that recurses as deeply as the kernel is nested. Users' errors show none of its frames."""
    with compile_lock:
        try:
            try:
                return _in_one_chunk(work)
            except (RecursionError, ki.CompileError) as error:
                if not any(isinstance(cause, RecursionError) for cause in (error, error.__context__)):
                    raise
            return _with_deep_stack(work)
        except ki.CompileError as error:
            raise error.with_traceback(None) from None
        except RecursionError:
            raise ki.CompileError("the kernel is nested too deeply: flatten its branches") from None


def _in_one_chunk(work: Callable[[], _T]) -> _T:
    """CPython keeps frames in chunks of 16 KiB, and maps and unmaps one whenever a call crosses their edge.

    This function claims a frame of 256 KiB that it never touches, and so gets a chunk with as much to spare.
    """
    return work()


_in_one_chunk.__code__ = _in_one_chunk.__code__.replace(co_stacksize=1 << 15)


def _with_deep_stack(work: Callable[[], _T]) -> _T:
    """The limit is every thread's. So it is raised only at need, and stays if another has set it since."""
    limit = sys.getrecursionlimit()
    if limit < _RECURSION_LIMIT:
        sys.setrecursionlimit(_RECURSION_LIMIT)
    try:
        return work()
    finally:
        if sys.getrecursionlimit() == _RECURSION_LIMIT:
            sys.setrecursionlimit(limit)
