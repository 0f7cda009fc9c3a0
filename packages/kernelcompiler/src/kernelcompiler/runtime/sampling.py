"""Measuring queued launches, for `ki.Observer`s.

To time a launch costs several times what a short one does. So each is counted, by noting when it was queued,
but short ones are only sampled. A sample stands for those of about its size since the last.
"""

import math
import os
import threading
import time
from array import array
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import kernelinterface as ki

from ..lowered import Launch
from .queue import Queue, Timer, wait_until

_ALWAYS_TIMED = 4
_SPACING = 0.004
"""The seconds of a kernel's work from one sample to the next."""
_SHORTEST = 4e-6
"""No launch takes the host less."""
_STALL = 1e-4
_MAX_OPEN = _MAX_PENDING = 1024

_now = time.perf_counter


class Samplers(dict[tuple[int, bool], "Sampler"]):
    """One program's. Sizes within a quarter of each other share one, as a shrinking range has very many."""

    def __init__(self, kernel: ki.KernelName) -> None:
        self.kernel = kernel

    def of(self, launch: Launch) -> "Sampler":
        x, y, z = launch.threads
        size, is_first = x * y * z, not any(launch.origin)
        dropped = max(size.bit_length() - 3, 0)
        key = size >> dropped << dropped, is_first
        return self.get(key) or self.setdefault(key, Sampler(self.kernel, is_first))


class Sampler:
    """For one program's launches of about one size."""

    __slots__ = ("_tallies", "is_first", "kernel")

    def __init__(self, kernel: ki.KernelName, is_first: bool) -> None:
        """Of the launches that a large range is split into, only the first counts as a call."""
        self.kernel, self.is_first = kernel, is_first
        self._tallies: dict[Queue, _Tally] = {}

    def enter(self, queue: Queue) -> Callable[[], None] | None:
        """Call it just before the driver, while anyone observes; and any result just after."""
        try:
            tally = self._tallies[queue]
        except KeyError:
            if queue.is_capturing:
                ki.Measurement(self.kernel, "capture", int(self.is_first)).report()
                return None
            tally = self._tallies[queue] = _Tally(self.kernel, self.is_first)
        tally.queued.append(_now())
        return _meter_of(queue).sample(tally) if len(tally.queued) > tally.gap else None


class _Tally:
    """A sampler's launches on one queue."""

    __slots__ = ("count", "estimate", "gap", "is_first", "kernel", "latest", "queued", "thread")

    def __init__(self, kernel: ki.KernelName, is_first: bool) -> None:
        self.kernel, self.is_first = kernel, is_first
        self.queued: list[float] = []
        """When each launch was, since the last sample."""
        self.gap = self.count = self.thread = 0
        self.latest: float | None = None
        self.estimate = 0.0

    def next_gap(self) -> int:
        """The launches to pass over. Samples thin out as there come to be more of them."""
        if self.latest is None or self.count <= _ALWAYS_TIMED:
            return 0
        return min(self.count // 2, int(_SPACING / max(self.latest, _SHORTEST)))

    def learn(self, seconds: float, has_stalled: bool) -> None:
        """An idle device's clock runs on while the host stalls, so such a jump must come twice to count."""
        if not (has_stalled and self.latest is not None and seconds > 2 * self.latest):
            self.estimate = seconds
        self.latest = seconds


class _Batch(NamedTuple):
    tally: _Tally
    observers: tuple[ki.Observer, ...]
    thread: int
    queued: list[float]
    timer: Timer | None
    """Of the last launch."""
    has_stalled: bool


class _QueueMeter(ki.Meter):
    def __init__(self, queue: Queue) -> None:
        self._queue, self._process = queue, os.getpid()
        self._open: set[_Tally] = set()
        self._pending: deque[_Batch] = deque()
        self._offset = -math.inf
        """From the device's clock to the host's: the least that has no launch start before it was queued."""
        super().__init__()

    def sample(self, tally: _Tally) -> Callable[[], None]:
        """Time the launch that is about to be queued. If that raises, the tally is as it was."""
        with self.lock:
            if len(self._open) >= _MAX_OPEN:
                self._close(self._open - {tally})
            self._open.add(tally)
            self._report_ready()
        is_exact = any(observer.exact for observer in tuple(ki.Observer.active))
        is_behind = len(self._pending) >= _MAX_PENDING and not is_exact
        tally.thread, start = threading.get_ident(), _now()
        timer = None if is_behind else self._queue.start_timer()

        def stop() -> None:
            if timer:
                timer.stop()
            has_stalled = _now() - start > _STALL
            with self.lock:
                if self._take(tally, timer, has_stalled):  # Unless another thread has flushed it.
                    tally.gap = 0 if is_exact else _MAX_PENDING if is_behind else tally.next_gap()

        return stop

    def _take(self, tally: _Tally, timer: Timer | None = None, has_stalled: bool = False) -> bool:
        if not (queued := tally.queued[:]):
            return False
        batch = _Batch(tally, tuple(ki.Observer.active), tally.thread, queued, timer, has_stalled)
        del tally.queued[: len(queued)]  # Its own thread may have added one since.
        self._pending.append(batch)
        tally.count += len(queued)
        return True

    def flush(self) -> None:
        if not self._pending:  # The clocks drift apart.
            self._offset = -math.inf
        self._close(set(self._open))

    def _close(self, tallies: set[_Tally]) -> None:
        for tally in tallies:
            tally.gap = 0
            self._take(tally)
            tally.count = 0
        self._open -= tallies

    def settle(self, observer: ki.Observer, deadline: float) -> None:
        with self.lock:
            batches = [batch for batch in self._pending if observer in batch.observers]

        def is_done() -> bool:
            with self.lock:
                self._report_ready(_now() > deadline or os.getpid() != self._process)
                return not any(batch is batches[-1] for batch in self._pending)

        if batches:
            wait_until(is_done)

    def _report_ready(self, is_late: bool = False) -> None:
        """If it `is_late`, estimates stand in, and the running launch gets its time so far."""
        is_running = is_late
        while self._pending:
            batch, span = self._pending[0], None
            if batch.timer and os.getpid() == self._process:
                try:
                    if (span := batch.timer.read()) is None and not is_late:
                        return
                    if span is None and is_running:
                        is_running = False
                        ki.Measurement.since(batch.queued.pop(), batch.tally.kernel, "estimate").report(
                            batch.observers
                        )
                except (ki.BackendError, MemoryError):  # The user's next wait will raise it.
                    pass
            self._report(self._pending.popleft(), span)

    def _report(self, batch: _Batch, span: tuple[float, float] | None) -> None:
        tally, queued = batch.tally, batch.queued

        def report(kind: Any, starts: list[float], seconds: float, *delays: float) -> None:
            count = len(starts)
            totals, spans = (
                (count * tally.is_first, count * seconds),
                (starts, array("d", [seconds]) * count, delays),
            )
            ki.Measurement(tally.kernel, kind, *totals, batch.thread, *spans).report(batch.observers)

        if span and batch.timer:
            (start, seconds), last = span, queued.pop()
            tally.learn(seconds, batch.has_stalled)
            self._offset = max(self._offset, last - start)
            report(batch.timer.kind, [last], seconds, start + self._offset - last)
        if queued:
            report("estimate", queued, tally.estimate)


def _meter_of(queue: Queue) -> _QueueMeter:
    if queue.meter is None:
        queue.meter = _QueueMeter(queue)
    return queue.meter
