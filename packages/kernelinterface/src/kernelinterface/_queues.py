"""Waiting for work, and ordering it across threads."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from ._frameworks import Place, as_backend
from ._launch import events_of

if TYPE_CHECKING:
    from concurrent.futures import Future

_T = TypeVar("_T")


def synchronize(backend: Place) -> None:
    """Wait for this thread's work, with the GIL released, and raise any kernel error."""
    backend = as_backend(backend)
    backend.synchronize()


def record_event(backend: Place) -> Any:
    """An event that completes when this thread's work so far has. `event.wait()` blocks the host."""
    backend = as_backend(backend)
    return backend.record_event()


def wait_event(backend: Place, event: Any) -> None:
    """Order this thread's later work after an event, or several, of any thread or backend."""
    backend = as_backend(backend)
    for each in events_of(event):
        backend.wait_event(each)


def set_priority(backend: Place, priority: Literal["low", "normal", "high"]) -> None:
    """Hint at the priority of this thread's later work."""
    backend = as_backend(backend)
    if priority not in ("low", "normal", "high"):
        raise ValueError(f'priority must be "low", "normal" or "high", not {priority!r}')
    backend.set_priority(priority)


class SpawnedThread(threading.Thread):
    """A thread of `spawn`, which orders its work at both ends. In between, it should overlap with others'."""


def spawn(backend: Place, fn: Callable[..., _T], /, *args: Any, **keywords: Any) -> "Future[_T]":
    """Run `fn(*args, **keywords)` on its own thread and queue, after the caller's queued work.

    The future completes when the work that `fn` queued has, and holds any kernel error. An error that
    nobody asks the future for goes to stderr.
    """
    from ._futures import WatchedFuture  # slow to import

    device = as_backend(backend)
    event = device.record_event()
    future: Future[_T] = WatchedFuture()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            device.wait_event(event)
            try:
                result = fn(*args, **keywords)
            finally:
                device.synchronize()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    SpawnedThread(target=run, name="kernelinterface.spawn").start()
    return future
