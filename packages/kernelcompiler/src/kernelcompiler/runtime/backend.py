"""The base class of backends whose driver has queues, memory of its own and GPU-style launches."""

import dataclasses
import functools
import gc
import os
import sys
import threading
import weakref
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Generic, Literal, Self, TypeVar

import numpy as np

import kernelinterface as ki
from kernelinterface import Access, MemoryKind

from .. import ir
from ..lowered import Device, Lowered
from ..signature import Example, Facts
from . import failures
from .compiling import StoringBackend
from .memory import Memory, Pool, size_class
from .plans.stubs import StubDispatcher
from .program import QueuedProgram, conclude
from .queue import Event, HostArray, Queue
from .report_buffer import ReportBuffer, ReportMemory

_Q = TypeVar("_Q", bound=Queue)
_T = TypeVar("_T")
_SMALL_UPLOAD = 1 << 16
_LAST_WAIT = 1.0


class _Threads(threading.local, Generic[_Q]):
    def __init__(self, open_queue: Callable[[], _Q], retire: Callable[[_Q], None]) -> None:
        self._open, self._retire = open_queue, retire

    @functools.cached_property
    def queue(self) -> _Q:
        """The calling thread's."""
        queue = self._open()
        queue.spawned = isinstance(threading.current_thread(), ki.SpawnedThread)
        self._alive = lambda: None  # Collected when the thread ends.
        weakref.finalize(self._alive, self._retire, queue).atexit = False
        return queue


class QueuedBackend(StoringBackend[QueuedProgram], Generic[_Q]):
    """Implements all that `ki.Backend` requires, and events and priority, over four calls to a driver.

    A subclass sets `capabilities`, `target` and `traits`. It handles unified and pinned memory, if it
    has them, by overriding `allocate` to return `Borrowed` memory.
    """

    traits: Device
    dispatcher = StubDispatcher
    host_pool: Pool | None = None
    """Optional: of memory that kernels can write, and that `copy` reads with no help from the device."""

    def __init__(self, total_memory: int) -> None:
        super().__init__()
        if not isinstance(type(self).target, property):  # `simt.lower` builds atomics that a writer lacks.
            self.target = dataclasses.replace(self.target, any_atomics=True, array_loops=True)
        self.total_memory = total_memory
        self.heap_bytes = total_memory // 16
        self.pool = Pool(self.create_memory, self.destroy_memory, self.make_room, total_memory // 4)
        self.report_buffers: tuple[ReportBuffer, ...] = ()
        """Those whose `owner` is the backend have no thread that waits, so others wait for them."""
        self._lock = threading.Lock()
        self._retired: deque[_Q] = deque()
        self.threads = _Threads(self._take_queue, self._retired.append)
        self._process = os.getpid()
        _backends.add(self)

    @abstractmethod
    def open_queue(self) -> _Q:
        """A new queue, for the calling thread. When that ends, another thread inherits it."""

    @abstractmethod
    def create_memory(self, nbytes: int) -> tuple[Any, int]:
        """The `handle` and `address` of new device memory. Must raise `MemoryError` if there is no room."""

    def destroy_memory(self, handle: Any) -> None:
        """Release memory that no work uses, if dropping the handle does not."""

    @abstractmethod
    def load(self, lowered: Lowered) -> QueuedProgram:
        """Write the kernel's code, and hand it to the driver."""

    def stored_key(self) -> tuple[object, ...]:
        return *super().stored_key(), self.traits, self.heap_bytes

    def build_stored(self, kernel: ir.Kernel, facts: Facts) -> Any:
        """What `load` is given."""
        from ..passes import simt

        traits = dataclasses.replace(self.traits, heap_bytes=self.heap_bytes)
        return simt.lower(kernel, facts, traits, self.capabilities)

    def load_stored(self, code: Any, example: Example) -> QueuedProgram:
        self.require_own_process()
        return self.with_room(self.load, code)

    # Memory

    def allocate(self, nbytes: int, memory: MemoryKind = "device", access: Access = "readwrite") -> Memory:
        queue = self.threads.queue
        try:
            return self.pool.take(nbytes, queue)
        except MemoryError as error:
            raise self.no_room(nbytes, error) from None

    def allocator(self, shape: tuple[int, ...], dtype: Any, near_host: bool = False) -> Callable[[], Any]:
        like, pool = ki.DeviceArray(self, ki.Allocation(None), shape, dtype), near_host and self.host_pool
        nbytes, moved, take_again = max(like.nbytes, 1), like.moved, (pool or self.pool).take_again
        size, new_allocation = size_class(nbytes), ki.Allocation

        def allocate() -> ki.DeviceArray:
            queue = self.threads.queue
            if queue.lend:
                return queue.lend(like)
            if not (memory := take_again(size, queue)):
                memory = pool.take(nbytes, queue) if pool else self.allocate(nbytes, "device", "readwrite")
                memory.enter(queue)
            return moved(new_allocation(memory), 0)

        return allocate

    def make_room(self) -> None:
        """Give the driver back all the memory that no array has."""
        gc.collect()
        self.threads.queue.finish()
        self.threads.queue.let_go()
        self._tidy_retired(may_wait=True)
        self.pool.trim(0)

    def with_room(self, create: Callable[..., _T], *args: Any) -> _T:
        """For a call that takes memory outside the pool: on `MemoryError`, make room and try again."""
        try:
            return create(*args)
        except MemoryError:
            self.make_room()
        return create(*args)

    def no_room(self, nbytes: int, reason: object) -> MemoryError:
        return MemoryError(f"{self!r} has no room for {nbytes} bytes: {reason}")

    def scratch(self, nbytes: int) -> Memory:
        """Memory for this thread's queue alone."""
        memory = self.allocate(nbytes, "device", "readwrite")
        memory.enter(self.threads.queue)
        return memory

    def upload(self, data: bytes) -> Memory:
        queue, memory, host = self.threads.queue, self.scratch(len(data)), np.frombuffer(data, np.uint8)
        queue.hold((host, queue.write(memory, 0, host)))
        return memory

    def report_buffer(self, nbytes: int) -> ReportMemory:
        """Where this thread's kernels report. If that is the host's memory, its first word is the bell."""
        if self.traits.gpu or not self.capabilities.pinned_memory:
            return self.scratch(nbytes), None
        words = ki.allocate(self, nbytes // 4, np.uint32, memory="pinned")
        return words.memory, self.host_view(words)[:1].data

    def use(self, array: ki.DeviceArray, written: bool) -> Callable[[], None] | None:
        """`Memory.enter`, for this thread. It raises the error of another's launch that wrote `array`."""
        queue, memory = self.threads.queue, array.memory
        if memory.queue is queue:
            return None
        if len(self.report_buffers) > 1 and queue.reports.watch(memory.identity, self.report_buffers):
            queue.reports.deliver()
        memory.announce(written)
        return memory.enter(queue)

    def copy(self, dst: ki.DeviceArray | HostArray, src: ki.DeviceArray | HostArray) -> None:
        queue = self.threads.queue
        if type(dst) is ki.DeviceArray and type(src) is ki.DeviceArray:
            target, source = dst.memory, src.memory
            if target.queue is queue and source.queue is queue:
                return queue.copy(target, dst.offset, source, src.offset, dst.nbytes)
        afterwards = [
            self.use(array, array is dst) for array in (src, dst) if isinstance(array, ki.DeviceArray)
        ]
        if not isinstance(dst, ki.DeviceArray):
            assert isinstance(src, ki.DeviceArray)
            self.synchronize()
            queue.hold((dst, queue.read(_as_bytes(dst), src.memory, src.offset)))
        elif isinstance(src, ki.DeviceArray):
            queue.copy(dst.memory, dst.offset, src.memory, src.offset, dst.nbytes)
            return conclude(afterwards)
        else:
            small = src.nbytes <= _SMALL_UPLOAD
            host = _as_bytes(src).copy() if small else _as_bytes(src)
            queue.hold((host, queue.write(dst.memory, dst.offset, host)))
            if small:
                return conclude(afterwards)
        conclude(afterwards)
        queue.finish()
        queue.let_go()

    # Order

    def synchronize(self) -> None:
        queue = self.threads.queue
        queue.reports.collect()
        queue.let_go()
        for reports in self.report_buffers if queue.reports.owner is not self else ():
            if reports.owner is self and reports.tickets:
                reports.settle()
                reports.gather(queue)
        if self._retired:
            self._tidy_retired(may_wait=False)
        if self.pool.returned or self.pool.spare_bytes > self.pool.limit:
            self.pool.trim()
        queue.reports.deliver(self)

    def record_event(self) -> Event:
        queue = self.threads.queue
        return Event(self, queue, queue.mark())

    def wait_event(self, event: Any) -> None:
        if isinstance(event, Event) and event.backend is self:
            self.threads.queue.follow(event.marker)
        else:
            event.wait()

    def set_priority(self, priority: Literal["low", "normal", "high"]) -> None:
        self.threads.queue.set_priority(priority)

    # Threads

    def add_report_buffer(self, reports: ReportBuffer) -> None:
        with self._lock:
            self.report_buffers += (reports,)

    def _take_queue(self) -> _Q:
        self.require_own_process()
        failures.watch_for_exit()
        for queue in self._each_retired():
            if queue.idle():
                queue.reports.collect()
                if not failures.find((queue.reports.owner,)):  # That would not be the new thread's error.
                    queue.set_priority("normal")
                    break
            self._retired.append(queue)
        else:
            queue = self.open_queue()
            queue.reports = ReportBuffer(queue, self.report_buffer)
            self.add_report_buffer(queue.reports)
        queue.reports.owner = self if failures.on_foreign_thread() else queue.reports
        return queue

    def _each_retired(self) -> Iterator[_Q]:
        """The queues of threads that have ended. The caller has each to itself, until it puts it back."""
        for _ in range(len(self._retired)):
            try:
                queue = self._retired.popleft()
            except IndexError:  # Another thread was quicker.
                return
            yield queue

    def _tidy_retired(self, may_wait: bool) -> None:
        """Take in the last reports of threads that have ended, and drop what was kept for their work."""
        for queue in self._each_retired():
            try:
                if (queue.reports.tickets or queue.is_holding()) and (may_wait or queue.settles()):
                    queue.reports.collect()
                    queue.let_go()
            finally:
                self._retired.append(queue)

    # Fork

    def __new__(cls, *args: Any, **options: Any) -> Self:
        # A forked child cannot open another of the driver's devices either, nor even ask about them.
        for backend in tuple(_backends):
            if type(backend) is cls:
                backend.require_own_process()
        return super().__new__(cls)

    def require_own_process(self) -> None:
        if os.getpid() != self._process:
            raise ki.BackendError(
                f"the driver of {self!r} was started before this process was forked, and cannot be used. "
                'Use multiprocessing.get_context("spawn"), or open the backend only after forking'
            )

    def release(self, free: Callable[..., object], *args: Any) -> None:
        """For finalisers: call the driver, unless this process only inherited what it would free."""
        if os.getpid() == self._process:
            free(*args)


def _as_bytes(array: HostArray) -> HostArray:
    return array.reshape(-1).view(np.uint8)


_backends: "weakref.WeakSet[QueuedBackend[Any]]" = weakref.WeakSet()
_inherited: list[object] = []


def _after_fork() -> None:
    for backend in _backends:
        # Releasing the parent's objects would call the driver.
        _inherited.append((backend.threads, backend.report_buffers))
        backend.threads = _Threads(backend._take_queue, _inherited.append)


def _gather_last_reports() -> None:
    """A script may end with a launch that prints or fails. After an exception, it may be one that hangs."""
    for backend in tuple(_backends):
        for reports in backend.report_buffers if backend._process == os.getpid() else ():
            try:
                if reports.tickets and (not hasattr(sys, "last_value") or reports.queue.settles(_LAST_WAIT)):
                    reports.settle()
                    reports.gather(reports.queue)
            except ki.BackendError as error:
                failures.add(error, backend, set())
                break


failures.last_calls.append(_gather_last_reports)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
