"""The host's side of one queue's report buffer."""

import threading
import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

import kernelinterface as ki

from .. import ir
from ..lowered import reports as layout
from . import failures, reports
from .memory import Memory
from .queue import Queue

if TYPE_CHECKING:
    from .program import PreparedLaunch

Sender: TypeAlias = tuple[Any, ...]
"""Launches that need not be told apart: a `PreparedLaunch`, and the `identity` of each written memory."""
ReportMemory: TypeAlias = tuple[Memory, memoryview | None]
"""A report buffer and its bell: one word that the host can read at any time, and that a failure sets."""

PART = 1 << 16
"""A recording is one sender. Its launches add this to the ticket, times their place in its `parts` from 1."""

_MAX_SENDERS = 4096
_POLL_INTERVAL = 0.01
_SILENT, _RINGING = (0,), (1,)


class ReportBuffer:
    """Its queue's thread calls its methods. Other threads call only `gather`, `settle` and `look_soon`."""

    def __init__(self, queue: Queue, open_buffer: Callable[[int], ReportMemory]) -> None:
        self.queue, self._open_buffer = queue, open_buffer
        self.owner: object = self
        """Whose its failures are."""
        self.alarm: Any = _SILENT
        """`alarm[0]` is true if the next launch must `collect` and `deliver` first."""
        self.tickets: dict[Sender, int] = {}
        """The launches that may have reported since the last `collect`, counted from 1."""
        self.written: set[int] = set()
        self.memory: Any = None
        self._words = 0
        self._bell: memoryview | None = None
        self._resting: Any = _SILENT
        self._cleared: Any = None
        self._expects_text = self._has_failed = self._has_lost = False
        self._printed = 0
        self._watched: set[ReportBuffer] = set()
        self._used: set[int] = set()
        self._lock = threading.RLock()

    # Launches

    def expect(self, sender: Sender) -> int:
        """Note a launch that can report to `memory`, and return its ticket."""
        words = layout.WORDS if sender[0].prints else layout.LOG_START
        if words > self._words:
            self.open(words)
        elif len(self.tickets) >= _MAX_SENDERS:
            self.collect()
        self._expects_text |= sender[0].prints
        self.written.update(sender[1:])
        return self.tickets.setdefault(sender, len(self.tickets) + 1)

    def open(self, words: int) -> None:
        """Take a larger buffer."""
        if self.tickets:
            self.collect()
        self.queue.hold(self.memory)  # It may be being cleared.
        memory, bell = self._open_buffer(8 * words)
        with self._lock:
            self.memory, self._bell, self._words = memory, bell, words
            self._resting = _Poll(self) if bell is None else bell
            self._clear()
        self._set_alarm()

    def watch(self, identity: int, report_buffers: "tuple[ReportBuffer, ...]") -> bool:
        """Note a use of memory, and say whether another thread's launch that wrote it has failed."""
        writers = [other for other in report_buffers if other is not self and identity in other.written]
        for other in writers:
            if other._bell is not None and other._bell[0]:
                other.gather(self.queue)
        spoilt = (failure := failures.find((), (identity,))) is not None and failure.owner is not self.owner
        if writers or spoilt:
            self._watched.update(writers)
            self._used.add(identity)
        if spoilt:
            self.alarm = _RINGING
        return spoilt

    def passes(self, identities: tuple[int, ...], report_buffers: "tuple[ReportBuffer, ...]") -> bool:
        """For a stub: `watch` of each, unless a launch may have failed. If so, it gives False."""
        for other in report_buffers:
            if other is not self and not other.written.isdisjoint(identities):
                if other._bell is None or other._bell[0]:
                    return False
                self._watched.add(other)
                self._used.update(filter(other.written.__contains__, identities))
        return not (failures.pending and failures.find((), identities))

    # Waits

    def collect(self) -> None:
        """Wait for the queue, carry out its prints, and keep its first error for `deliver`."""
        self.queue.finish()
        while self._watched:
            self._watched.pop().gather(self.queue)
        with self._lock:
            self.gather(self.queue)
            self.rewind()
            self.tickets, self.written, self._expects_text = {}, set(), False
        self._set_alarm()

    def deliver(self, *others: object) -> None:
        """Raise the first error that is this thread's, or of the `others`, or of memory that it used."""
        failure = failures.take((self.owner, *others), self._used)
        self._set_alarm()
        if failure is not None:
            raise failure.error

    def _set_alarm(self) -> None:
        if failures.find((self.owner,), self._used):
            self.alarm = _RINGING
        else:
            self.alarm = self._resting
            if not self._watched:
                self._used.clear()

    def look_soon(self) -> None:
        """Some work is known to be over, so the next launch should ask about it."""
        if isinstance(self._resting, _Poll):
            self._resting.due = 0.0

    def ask(self) -> bool:
        """Whether a launch has failed. It does not wait, so it can tell only if the queue is idle."""
        return bool(self.tickets) and self.queue.settles() and bool(self._counters(self.queue)[0])

    # Reading

    def settle(self) -> None:
        """Wait for the kernels that may be writing reports."""
        self.queue.wait(self.queue.mark())

    def gather(self, reader: Queue) -> None:
        """Take in what has been reported so far. It changes nothing on the device, where work may go on."""
        with self._lock:
            is_quiet = self._bell is not None and not (self._bell[0] or self._expects_text)
            if not self.tickets or is_quiet or not self.queue.reached(self._cleared):
                return
            failed, used, lost = self._counters(reader)
            used = min(used, layout.LOG_WORDS)
            if failed > self._has_failed or used > self._printed:
                self.settle()
            senders = list(self.tickets)
            if failed > self._has_failed:
                origin, x, y, z, *values = self._read(reader, layout.ERROR, layout.BELL).tolist()
                site, launch = _origin(origin, senders)
                error = reports.failure(site, reports.decode(site, values), ki.Dim3(x, y, z), launch.geometry)
                # Later launches may have failed too, or read what this one left.
                written = {each for sender in senders[(origin >> 32) % PART - 1 :] for each in sender[1:]}
                failures.add(error, self.owner, written)
                self._has_failed, self.alarm = True, _RINGING
            if used > self._printed:
                log = self._read(reader, layout.LOG_START + self._printed, layout.LOG_START + used)
                self._printed = used
                _print(log.tolist(), senders)
            if lost > self._has_lost:
                self._has_lost = True
                warnings.warn(
                    f"kernels printed more than the {8 * layout.LOG_WORDS >> 20} MiB that the device can "
                    "hold, and the rest was lost. Print less, or synchronize more often",
                    RuntimeWarning,
                    stacklevel=5,
                )

    def rewind(self) -> None:
        """Make room for more, once all has been gathered and no kernel is running."""
        if self._has_failed or self._printed:
            self._clear()

    def _counters(self, reader: Queue) -> list[int]:
        head = self._read(reader, 0, layout.ERROR).view(np.uint32)
        return head[[layout.FAILED, layout.USED, layout.LOST]].tolist()

    def _read(self, reader: Queue, start: int, stop: int) -> np.ndarray:
        words = np.empty(stop - start, np.uint64)
        reader.hold((words, reader.read(words, self.memory, 8 * start)))
        reader.finish()
        return words

    def _clear(self) -> None:
        if self._bell is not None:
            self._bell[0] = 0
        zeros = np.zeros(layout.ERROR, np.uint64)
        self.queue.hold((zeros, self.queue.write(self.memory, 0, zeros)))
        self._cleared = self.queue.mark()
        self.queue.publish()
        self._has_failed = self._has_lost = False
        self._printed = 0


class _Poll:
    """In place of a bell. Asking the device takes as long as several launches, so few of them do."""

    def __init__(self, buffer: ReportBuffer) -> None:
        self._buffer, self.due = buffer, 0.0

    def __getitem__(self, _: int) -> bool:
        if time.perf_counter() < self.due:
            return False
        if self._buffer.ask():
            return True
        self.due = time.perf_counter() + _POLL_INTERVAL
        return False


def _origin(word: int, senders: list[Sender]) -> "tuple[ir.Site, PreparedLaunch]":
    part, ticket = divmod(word >> 32, PART)
    launch = senders[ticket - 1][0].parts[part - 1] if part else senders[ticket - 1][0]
    return launch.sites[word & ir.U32.max], launch


def _print(log: list[int], senders: list[Sender]) -> None:
    at = 0
    while at < len(log) and log[at] != layout.END:
        site, _ = _origin(log[at], senders)
        start, at = at + 1, at + 1 + len(site.types)
        reports.output(site, reports.decode(site, log[start:at]))
