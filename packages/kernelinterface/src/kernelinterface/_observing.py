"""How profilers hear of launches. Backends measure on their own quickest paths, and report in batches."""

import contextlib
import os
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, Literal, NamedTuple, Self, TypeAlias

from ._names import KernelName

Kind: TypeAlias = Literal[
    "device",  # Launches, timed by the device's clock.
    "host",  # Launches, timed around the calls that made them.
    "estimate",  # Launches that were only counted, with the time of a like one.
    "capture",  # Launches that went into a graph, and did not run.
    "compile",  # Compiling, or loading from the disk cache.
]


class Measurement(NamedTuple):
    """Totals for some of one kernel's work, and the spans that a trace should show."""

    kernel: KernelName
    kind: Kind
    calls: int = 0
    seconds: float = 0.0
    thread: int = 0
    """The `threading.get_ident()` of the one that launched the spans."""
    starts: Sequence[float] = ()
    """When each was launched, as `time.perf_counter` counts."""
    durations: Sequence[float] = ()
    delays: Sequence[float] = ()
    """How long each waited in a queue, if that is known."""

    @classmethod
    def since(cls, start: float, kernel: KernelName, kind: Kind) -> "Measurement":
        """One span of this thread, which ends now."""
        seconds = time.perf_counter() - start
        return cls(kernel, kind, 1, seconds, threading.get_ident(), (start,), (seconds,))

    @classmethod
    @contextlib.contextmanager
    def launch(cls, kernel: KernelName) -> Iterator[None]:
        """Report the block as one launch, by the host's clock."""
        start, has_run = time.perf_counter(), True
        try:
            yield
        except Exception:  # Where errors wait, this is an earlier launch's, raised in place of this one.
            has_run = kernel.backend.capabilities.host_arrays
            raise
        finally:
            if has_run:
                cls.since(
                    start, kernel, "device" if kernel.backend.capabilities.host_arrays else "host"
                ).report()

    def report(self, observers: Iterable["Observer"] | None = None) -> None:
        """To those that were active when the work was launched: by default, those that are now."""
        with Meter.lock:
            for observer in tuple(Observer.active if observers is None else observers):
                observer.note(self)


class Observer(ABC):
    """Within `with observer`, it hears of every launch and compilation, of any thread and backend."""

    active: ClassVar[list["Observer"]] = []
    """Always the same list. A backend should measure nothing while it is empty."""
    exact = False
    """Whether it wants every launch timed, whatever that costs."""

    @abstractmethod
    def note(self, measurement: Measurement) -> None:
        """Called on any thread, one call at a time, and perhaps after the `with` has ended."""

    def __enter__(self) -> Self:
        with Meter.lock:
            if self in Observer.active:
                raise RuntimeError(f"this {type(self).__name__} is running already: make another")
            _flush()
            Observer.active.append(self)
            if self.exact:  # Meters ask that when they are flushed.
                _flush()
        return self

    def __exit__(self, *exception: object) -> None:
        """It waits for no device."""
        with Meter.lock:
            try:
                _flush()
            finally:
                Observer.active.remove(self)

    def collect(self, timeout: float = float("inf")) -> None:
        """Hear of all launches so far, waiting for the times of those still running. No error is raised."""
        deadline = time.perf_counter() + timeout
        with Meter.lock:
            meters = _flush()
        for meter in meters:
            meter.settle(self, deadline)


class Meter(ABC):
    """What holds measurements back, to report them later. Making one registers it, weakly."""

    lock: ClassVar[threading.RLock] = threading.RLock()
    """Held during `flush` and `note`. Nothing may wait while it holds this."""

    def __init__(self) -> None:
        with self.lock:
            _meters.add(self)

    @abstractmethod
    def flush(self) -> None:
        """What has been launched since the last call belongs to `Observer.active`, which may now change."""

    def settle(self, observer: Observer, deadline: float) -> None:  # noqa: B027
        """Report all that was flushed for this observer. Wait for it until a `time.perf_counter`."""


_meters: "weakref.WeakSet[Meter]" = weakref.WeakSet()


def _flush() -> list[Meter]:
    for meter in (meters := list(_meters)):
        meter.flush()
    return meters


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=Meter.lock.acquire, after_in_parent=Meter.lock.release, after_in_child=Meter.lock.release
    )
