"""The host's side of one queue's report buffer."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import kernelinterface as ki

from .. import ir
from ..passes.simt import reporting as layout
from . import reports
from .memory import Memory
from .queue import Queue

_MAX_SENDERS = 4096


class Sender(NamedTuple):
    """What a ticket stands for: some launch of one program over one geometry."""

    sites: list[ir.Site]
    geometry: ki.Geometry


class Inbox:
    def __init__(self, queue: Queue, allocate: Callable[[int], Memory]) -> None:
        self._queue, self._allocate = queue, allocate
        self._memory: Memory | None = None
        self._head = np.zeros(layout.LOG_START, np.uint64)
        self._error: BaseException | None = None
        self.senders: dict[int, Sender] = {}
        """By ticket, the launches that may have reported since the last `collect`."""

    def expect(self, ticket: int, sender: Sender) -> Memory:
        """Note a launch that can report, and return the buffer."""
        if ticket not in self.senders:
            if len(self.senders) >= _MAX_SENDERS:
                self.collect()
            self.senders[ticket] = sender
        if self._memory is None:
            self._memory = self._allocate(8 * layout.WORDS)
            self._memory.enter(self._queue)
            self._clear(self._memory)
        return self._memory

    def expects_text(self) -> bool:
        return any(site.error is None for sender in self.senders.values() for site in sender.sites)

    def collect(self) -> None:
        """Wait for the queue, carry out its prints, and keep its first error for `take_error`."""
        self._queue.finish()
        if not self.senders or self._memory is None:
            return
        head = self._read(self._head, self._memory, 0)
        failed, used, lost = head.view(np.uint32)[[layout.FAILED, layout.USED, layout.LOST]].tolist()
        log = np.empty(min(used, layout.LOG_WORDS), np.uint64)
        if used:
            self._read(log, self._memory, 8 * layout.LOG_START)
        if failed or used:
            self._clear(self._memory)
        senders, self.senders = self.senders, {}
        if failed and self._error is None:
            self._error = _failure(head.tolist(), senders)
        _print(log.tolist(), senders)
        if lost:
            warnings.warn(
                f"kernels printed more than the {8 * layout.LOG_WORDS >> 20} MiB that the device can hold, "
                "and the rest was lost. Print less, or synchronize more often",
                RuntimeWarning,
                stacklevel=4,
            )

    def take_error(self) -> BaseException | None:
        error, self._error = self._error, None
        return error

    def _read(self, words: np.ndarray, memory: Memory, offset: int) -> np.ndarray:
        self._queue.hold((words, self._queue.read(words, memory, offset)))
        self._queue.finish()
        return words

    def _clear(self, memory: Memory) -> None:
        zeros = np.zeros(layout.ERROR, np.uint64)
        self._queue.hold((zeros, self._queue.write(memory, 0, zeros)))


def _origin(word: int, senders: dict[int, Sender]) -> tuple[ir.Site, ki.Geometry]:
    sites, geometry = senders[word >> 32]
    return sites[word & ir.U32.max], geometry


def _failure(head: list[int], senders: dict[int, Sender]) -> BaseException:
    origin, x, y, z, *values = head[layout.ERROR :]
    site, geometry = _origin(origin, senders)
    return reports.failure(site, reports.decode(site, values), ki.Dim3(x, y, z), geometry)


def _print(log: list[int], senders: dict[int, Sender]) -> None:
    at = 0
    while at < len(log) and log[at] != layout.END:
        site, _ = _origin(log[at], senders)
        start, at = at + 1, at + 1 + len(site.types)
        reports.output(site, reports.decode(site, log[start:at]))
