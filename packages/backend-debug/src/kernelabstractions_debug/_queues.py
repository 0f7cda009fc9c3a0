"""Each thread's queue. Work runs at once, but is held to the rules of a device where it would not.

Errors wait for the next launch or wait, and output for a wait. A launch counts as running until then.
"""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.runtime import failures

from ._memory import Array
from ._program import Host

# A queue remembers this many distinct arrays, the latest ones.
_MAX_USES = 256
_MAX_OVERLAP_WORK = 10_000


class Use(NamedTuple):
    """An array that some work reads, or also writes."""

    memory: "weakref.ref[Array]"
    view: tuple[Any, ...]
    written: bool
    name: str

    @classmethod
    def of(cls, array: ki.DeviceArray, written: bool, name: str) -> "Use":
        return cls(
            weakref.ref(array.memory), (array.shape, array.dtype, array.offset, array.strides), written, name
        )

    def overlaps(self, other: "Use") -> bool:
        memory = self.memory()
        if memory is None or memory is not other.memory() or 0 in self.view[0] + other.view[0]:
            return False
        a, b = (np.ndarray(shape, dtype, memory, *place) for shape, dtype, *place in (self.view, other.view))
        try:
            return bool(np.shares_memory(a, b, max_work=_MAX_OVERLAP_WORK))  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return False


class DebugQueue(Host):
    def __init__(self) -> None:
        super().__init__()
        self.thread = threading.current_thread().name
        failures.watch_for_exit()
        self.is_foreign = failures.on_foreign_thread()
        self.finished = 0
        """How many of its launches some thread has waited for."""
        self.after: dict[DebugQueue, int] = {self: 0}
        """How many launches of each queue come before this one's next work."""
        self.uses: dict[object, tuple[int, Use]] = {}

    def flush(self) -> None:
        _printing.discard(self)
        super().flush()

    def print(self, site: ir.Site, numbers: Any) -> None:
        _printing.add(self)
        super().print(site, numbers)


_printing: set[DebugQueue] = set()
"""Those with text to show, which may outlive their threads."""


def _finish_printing() -> None:
    """A script may end with a launch that prints."""
    for queue in tuple(_printing):
        queue.flush()


failures.last_calls.append(_finish_printing)


class DebugEvent:
    def __init__(self, queue: DebugQueue) -> None:
        self.after = dict(queue.after)

    def wait(self) -> None:
        for queue, count in self.after.items():
            queue.finished = max(queue.finished, count)


class Queues:
    def __init__(self) -> None:
        self._local = threading.local()
        self._busy: set[DebugQueue] = set()
        self._foreign: list[DebugQueue] = []
        self._lock = threading.Lock()

    @property
    def current(self) -> DebugQueue:
        if not hasattr(self._local, "queue"):
            self._local.queue = DebugQueue()
            if self._local.queue.is_foreign:
                self._foreign.append(self._local.queue)
        return self._local.queue

    def follow(self, event: DebugEvent) -> None:
        mine = self.current
        for queue, count in event.after.items():
            if count > queue.finished:
                mine.after[queue] = max(mine.after.get(queue, 0), count)

    def synchronize(self) -> None:
        mine = self.current
        queues = [mine, *(() if mine.is_foreign else self._foreign)]
        for queue in queues:
            DebugEvent(queue).wait()
            queue.flush()
        with self._lock:
            mine.after = {mine: mine.after[mine]}
            mine.uses.clear()
            self._busy.discard(mine)
        self.deliver(queues)

    def deliver(self, owners: Sequence[DebugQueue], uses: Sequence[Use] = ()) -> None:
        """Raise the first error of these queues, or of work that wrote what is used. That is a wait."""
        if failure := failures.take(owners, [id(use.memory()) for use in uses]):
            assert isinstance(failure.owner, DebugQueue)
            DebugEvent(failure.owner).wait()
            failure.owner.flush()
            raise failure.error

    @contextmanager
    def working(self, uses: Sequence[Use], is_launch: bool) -> Iterator[DebugQueue]:
        """Do work on this thread's queue, unless an earlier error is raised in its place."""
        mine = self.current
        if is_launch or self._is_spoilt_by_another(mine, uses):
            self.deliver([mine] * is_launch, uses)
        self._start(mine, uses, is_launch)
        try:
            yield mine
        finally:
            error, mine.error = mine.error, None
            if error is not None and not failures.find([mine]):
                failures.add(error, mine, _written(uses))

    def _is_spoilt_by_another(self, mine: DebugQueue, uses: Sequence[Use]) -> bool:
        failure = failures.find((), [id(use.memory()) for use in uses])
        return failure is not None and failure.owner is not mine

    def _start(self, mine: DebugQueue, uses: Sequence[Use], lasting: bool) -> None:
        """Check work against other threads' launches. A `lasting` one is remembered in its turn."""
        with self._lock:
            mine.after[mine] += lasting
            for use in uses:
                if mine.error is None:
                    mine.error = self._race(mine, use)
                if lasting:
                    self._remember(mine, use)

    def _remember(self, mine: DebugQueue, use: Use) -> None:
        key = id(use.memory()), use.view, use.written
        mine.uses.pop(key, None)
        mine.uses[key] = mine.after[mine], use
        if len(mine.uses) > _MAX_USES:
            del mine.uses[next(iter(mine.uses))]
        self._busy.add(mine)

    def _race(self, mine: DebugQueue, use: Use) -> ki.RaceError | None:
        for queue in self._busy - {mine}:
            done = max(queue.finished, mine.after.get(queue, 0))
            for count, other in queue.uses.values():
                if count > done and (use.written or other.written) and use.overlaps(other):
                    return ki.RaceError(
                        f"data race between threads: {_phrase(other)} on thread {queue.thread!r}, and "
                        f"{_phrase(use)} on thread {mine.thread!r} with nothing to order the two.\n"
                        "Call synchronize on the first thread, pass an event, or start the second with spawn."
                    )
        return None


def _written(uses: Sequence[Use]) -> set[int]:
    """The ids of the memories that are written, for as long as they stay their own."""
    ids: set[int] = set()
    for memory in (use.memory() for use in uses if use.written):
        ids.add(id(memory))
        weakref.finalize(memory, ids.discard, id(memory)).atexit = False
    return ids


def _phrase(use: Use) -> str:
    return f"{use.name} is {'written' if use.written else 'read'}"
