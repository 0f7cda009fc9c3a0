"""Hands what `_native.timing` has recorded to the observers."""

import ctypes
import operator
import time
import weakref
from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki
from kernelcompiler.runtime.native import loading
from kernelcompiler.runtime.native.language import WORD, position

from ._native.timing import Log, Span, Totals

_CAPACITY, _MAX_PAGES = 100_000, 32
_ALWAYS_TIMED = 2000
_LOGGED, _COUNTS = position("logged"), slice(position("launches"), position("reported"))


class _Account:
    """A program's `Totals`, which outlive it until they have been reported."""

    def __init__(self, program: object, kernel: ki.KernelName, log: int) -> None:
        self.program, self.totals = weakref.ref(program), Totals.create(log=log)
        self._name, self._backend, self._place = kernel.name, weakref.ref(kernel.backend), kernel[2:]
        self._reported = [0] * 4

    def report(self) -> ki.KernelName | None:
        """Gives the name, if there was any news. That holds the backend, and so every program of it."""
        totals, before = self.totals, self._reported
        if (now := totals[_COUNTS]) == before or (backend := self._backend()) is None:
            return None
        kernel = ki.KernelName(self._name, backend, *self._place)
        self._reported, totals[position("reported")], totals[position("to_skip")] = now, now[0], 0
        launches, elapsed, untimed, untimed_elapsed = map(operator.sub, now, before)
        ki.Measurement(kernel, "device", launches, elapsed / 1e9).report()
        ki.Measurement(kernel, "estimate", untimed, untimed_elapsed / 1e9).report()
        return kernel


class CpuMeter(ki.Meter):
    def __init__(self) -> None:
        self._spans = np.zeros((_CAPACITY, Span.SIZE // WORD), np.int64)  # Untouched pages take no memory.
        spans = self._spans.ctypes.data
        self._log = Log.create(
            observers=id(ki.Observer.active), spans=spans, capacity=_CAPACITY, always_timed=_ALWAYS_TIMED
        )
        self._accounts: dict[int, _Account] = {}
        self._named: dict[int, ki.KernelName] = {}
        """Those that may have spans in the log."""
        self._pending: list[_Page] = []
        self._tidy_at = 256
        super().__init__()

    def open(self, program: object, kernel: ki.KernelName) -> int:
        """The address of new `Totals`, which are valid while the program lives."""
        account = _Account(program, kernel, ctypes.addressof(self._log))
        with self.lock:
            if len(self._accounts) >= self._tidy_at:
                self._report_totals()
                self._tidy_at += len(self._accounts)
            self._accounts[address := ctypes.addressof(account.totals)] = account
        return address

    def _report_totals(self) -> None:
        for address, account in tuple(self._accounts.items()):
            if account.program() is None:
                del self._accounts[address]
            if kernel := account.report():
                self._named[address] = kernel

    def flush(self) -> None:
        is_exact = any(observer.exact for observer in ki.Observer.active)
        self._log[position("always_timed")] = 1 << 62 if is_exact else _ALWAYS_TIMED
        if count := min(self._log[_LOGGED], _CAPACITY):
            self._report_totals()
            kernels, self._named = self._named, {}
            self._pending.append(
                _Page(self._spans[:count].copy(), kernels, [*map(weakref.ref, ki.Observer.active)])
            )
            self._spans[:count, position("span_totals")], self._log[_LOGGED] = 0, 0
            if len(self._pending) > _MAX_PAGES or sum(len(page.spans) for page in self._pending) > _CAPACITY:
                self._report_spans()

    def settle(self, observer: ki.Observer, deadline: float) -> None:
        with self.lock:
            self._report_spans()

    def _report_spans(self) -> None:
        while self._pending:
            self._pending.pop(0).report()


class _Page(NamedTuple):
    """Spans take longer to sort than to record, so that waits until they are read."""

    spans: Any
    kernels: dict[int, ki.KernelName]
    observers: list["weakref.ref[ki.Observer]"]

    def report(self) -> None:
        if not (observers := [observer for each in self.observers if (observer := each()) is not None]):
            return
        addresses, threads, starts, lengths = self.spans[np.lexsort(self.spans.T[1::-1])].T
        changes = (addresses[1:] != addresses[:-1]) | (threads[1:] != threads[:-1])
        edges = [0, *(changes.nonzero()[0] + 1).tolist(), len(starts)]
        starts, lengths = starts / 1e9 + (time.perf_counter() - time.monotonic()), lengths / 1e9
        for first, stop in zip(edges, edges[1:]):
            if kernel := self.kernels.get(addresses.item(first)):
                spans = threads.item(first), starts[first:stop], lengths[first:stop]
                ki.Measurement(kernel, "device", 0, 0.0, *spans).report(observers)


METER = loading.forever(CpuMeter())
