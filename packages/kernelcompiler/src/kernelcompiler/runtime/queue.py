"""One thread's in-order queue: the few calls that a driver supplies, and the bookkeeping over them."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from .memory import Memory
    from .report_buffer import ReportBuffer

HostArray: TypeAlias = np.ndarray[Any, Any]

_MAX_HELD = 256
_LONGEST_SLEEP = 0.002
_ROUND_TRIP = 0.0002


class Timer:
    """Times the one launch that its queue is given next. This one has only the host's clock."""

    kind: Literal["device", "host"] = "host"

    def __init__(self) -> None:
        self._start = self._end = time.perf_counter()

    def stop(self) -> None:
        """Called once the launch is queued."""
        self._end = time.perf_counter()

    def read(self) -> tuple[float, float] | None:
        """The launch's start, from any fixed origin, and its length, in seconds. None until it has ended.

        It must not wait. It is called on any thread, for one timer at a time, in the order of the launches.
        """
        return self._start, self._end - self._start


class Queue(ABC):
    """Work runs in the order it was queued. Other threads only mark it, ask about it and wait for it.

    A marker is the driver's own event. A failure of the driver must raise `BackendError` or `MemoryError`.
    """

    spin = 0.0
    """For how many seconds a wait polls before it starts to sleep."""
    reports: "ReportBuffer"
    """Where this queue's kernels report. `QueuedBackend` sets it."""
    spawned = False
    """Whether its thread is one of `ki.spawn`. `QueuedBackend` sets it."""
    meter: Any = None
    """`sampling` sets it."""
    lend: "Callable[[Any], Any] | None" = None
    """If its memory is another library's: makes a new array like the one that it is given."""
    is_capturing = False
    """Whether its launches go into a graph, and do not run."""

    def __init__(self) -> None:
        self._held: deque[tuple[Any, object]] = deque()
        self.peer = self
        """Memory that is ready for this queue is ready for the one that names it here."""

    @abstractmethod
    def mark(self) -> Any:
        """A marker for the work so far, which must then be on its way to the device."""

    @abstractmethod
    def reached(self, marker: Any) -> bool:
        """Whether the work before one of this queue's markers is complete."""

    @abstractmethod
    def follow(self, marker: Any) -> None:
        """Order later work after a marker of another queue of the same backend."""

    @abstractmethod
    def write(self, dst: "Memory", offset: int, src: HostArray) -> object:
        """Queue a copy of contiguous bytes. `src` and the result are kept until it is complete."""

    @abstractmethod
    def read(self, dst: HostArray, src: "Memory", offset: int) -> object:
        """The same, towards the host. It may block."""

    @abstractmethod
    def copy(self, dst: "Memory", dst_offset: int, src: "Memory", src_offset: int, nbytes: int) -> None:
        """Queue a copy between ranges that do not overlap."""

    def set_priority(self, priority: str) -> None:  # noqa: B027
        """As `Backend.set_priority`. Work must stay in order."""

    def publish(self) -> None:  # noqa: B027
        """If other queues share this one's `reports`, order their later work after its own so far."""

    def start_timer(self) -> Timer:
        """For a profile. Override it if the device has a clock."""
        return Timer()

    def idle(self) -> bool:
        """Whether all work so far is complete. Override it if a new marker is never reached at once."""
        return self.reached(self.mark())

    def settles(self, seconds: float = _ROUND_TRIP) -> bool:
        """Whether all work so far is complete within a time, by default that which a marker may take."""
        return self.reaches_within(self.mark(), seconds)

    def reaches_within(self, marker: Any, seconds: float) -> bool:
        end = time.perf_counter() + seconds
        wait_until(lambda: self.reached(marker) or time.perf_counter() > end, self.spin)
        return self.reached(marker)

    def wait(self, marker: Any) -> None:
        """Wait for a marker, on any thread. Ctrl-C interrupts the wait, and leaves the work running."""
        wait_until(lambda: self.reached(marker), self.spin)

    def finish(self) -> None:
        """Wait for the work so far, on the queue's own thread."""
        self.wait(self.mark())

    def hold(self, thing: object) -> None:
        """Keep `thing` alive until the work so far is complete."""
        held = self._held
        held.append((self.mark(), thing))
        if len(held) > _MAX_HELD:
            self.wait(held[0][0])
        self.let_go()

    def is_holding(self) -> bool:
        return bool(self._held)

    def let_go(self) -> None:
        """Drop what `hold` no longer needs to keep."""
        held = self._held
        while held and self.reached(held[0][0]):
            held.popleft()


class Event:
    """What `record_event` returns."""

    def __init__(self, backend: object, queue: Queue, marker: Any) -> None:
        self.backend, self.queue, self.marker = backend, queue, marker

    def done(self) -> bool:
        return self.queue.reached(self.marker)

    def wait(self) -> None:
        self.queue.wait(self.marker)
        self.queue.reports.look_soon()


def wait_until(done: Callable[[], bool], spin: float = 0.0) -> None:
    """Poll, since drivers' own waits ignore signals. Sleeps add about a fiftieth to a long wait."""
    start = time.perf_counter()
    while not done():
        elapsed = time.perf_counter() - start
        if elapsed >= spin:
            time.sleep(min(elapsed / 50, _LONGEST_SLEEP))
