"""Queues that wait inside the driver, and can be interrupted all the same."""

import _thread
import contextlib
import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from .queue import Queue

_MAX_DETOURS = 2048


class BlockingQueue(Queue):
    """For drivers that polling would slow: Intel's CPU runtime leaves a core to the thread that waits."""

    def __init__(self) -> None:
        super().__init__()
        self._waiter: _Waiter | None = None
        self.detours: deque[Any] = deque(maxlen=_MAX_DETOURS)
        """For each launch that was timed on a second queue: the marker that it follows, and its own."""

    @abstractmethod
    def block(self, marker: Any) -> None:
        """The driver's own wait, with the GIL released."""

    def finish(self) -> None:
        """The core that is left to this thread works only for the queue that it waits on."""
        earlier = tuple(self.detours)
        self.detours.clear()
        self.wait(self.mark(), earlier)

    def wait(self, marker: Any, earlier: tuple[Any, ...] = ()) -> None:
        def block() -> None:
            for each in (*earlier, marker):
                self.block(each)

        if self.reaches_within(marker, self.spin) if self.spin else self.reached(marker):
            return
        if threading.current_thread() is not threading.main_thread():  # It gets no signals.
            return block()
        # An interrupted wait leaves its waiter behind, since that is still busy.
        try:
            waiter, self._waiter = self._waiter or _Waiter(), None
        except RuntimeError:  # No thread can start, as when Python is ending.
            return block()
        waiter.call(block)
        self._waiter = waiter
        self.reached(marker)  # It raises if the work failed.


class _Waiter:
    """A thread that ends when this object is collected."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._results: SimpleQueue[None] = SimpleQueue()
        # A `Thread` would keep `sys.excepthook` and `sys.stderr` alive past the end, and so perhaps the
        # script's globals, whose open files would then not be flushed.
        _thread.start_new_thread(_serve, (self._calls, self._results))

    def call(self, function: Callable[[], None]) -> None:
        self._calls.put(function)
        self._results.get()

    def __del__(self) -> None:
        self._calls.put(None)


def _serve(calls: SimpleQueue[Callable[[], None] | None], results: SimpleQueue[None]) -> None:
    for function in iter(calls.get, None):
        with contextlib.suppress(Exception):
            function()
        results.put(None)
