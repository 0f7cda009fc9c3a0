"""A thread's queue, as a CUDA stream."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from cuda.bindings import driver

import kernelinterface as ki
from kernelcompiler.runtime.memory import Memory
from kernelcompiler.runtime.queue import HostArray, Queue, Timer, wait_until

from ._driver import DeviceContext, Marker, checked
from ._libraries import LEGACY
from ._timing import Clock, EventTimer

if TYPE_CHECKING:
    from ._guests import Guest

_LARGE = 1 << 22
_CONTEXT_EVENTS_SINCE = 12050


class Stream(Queue):
    """It is a blocking stream, so the driver itself orders it with other libraries' default stream."""

    spin = 0.005
    is_recording = False
    """Whether a program is being recorded, so that nothing may be queued."""
    has_loops = False
    """Whether a program's loop may be running."""
    notice: Marker | None = None
    """What was last published."""
    _halt: tuple[int, Any] | None = None

    def __init__(self, context: DeviceContext, handle: int | None = None) -> None:
        """`handle` is another library's stream, in place of a new one."""
        super().__init__()
        self.context, self.home = context, self
        self.guests: dict[int, Guest] = {}
        """This thread's queues on PyTorch's own streams, by handle."""
        self.visited: dict[int, Guest] = {}
        """The guests that may have work under way. This queue's markers cover that too."""
        self._spare_events: list[Any] = []
        self._clock: Clock | None = None
        self.is_sharing = False
        """Whether work on other libraries' memory may be under way."""
        self.orphans: deque[tuple[object, int]] = deque()
        """What keeps such memory alive once no array has it, and its size. It saves an event a launch."""
        self._large: deque[Marker] = deque()
        self.landings: list[tuple[Any, int]] = []
        """Spare pinned memory, through which small arrays come to the host."""
        self.handle = handle or int(context.call(driver.cuStreamCreate, 0))
        self._by_priority = {"normal": self.handle}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        self.is_recording = True
        try:
            yield
        finally:
            self.is_recording = False

    def new_marker(self) -> Marker:
        try:
            event = self._spare_events.pop()
        except IndexError:
            event = self.context.call(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        return Marker(event, self._spare_events)

    def mark(self, stream: Any = None) -> Marker:
        """`stream` may be another library's."""
        if stream is None:
            stream = self.handle
            for guest in self.visited.copy().values() if self.visited else ():
                guest.precede_home()
        marker = self.new_marker()
        self.context.call(driver.cuEventRecord, marker.event, stream)
        return marker

    def mark_device(self, may_wait: bool = True) -> Marker | None:
        """A marker for the work of all streams. An old driver has none, so there it can only wait."""
        if checked(driver.cuDriverGetVersion) >= _CONTEXT_EVENTS_SINCE:
            marker = self.new_marker()
            self.context.call(driver.cuCtxRecordEvent, self.context.handle, marker.event)
            return marker
        if may_wait:
            self.context.call(driver.cuCtxSynchronize)
        return None

    def publish(self) -> None:
        self.notice = self.mark(self.handle)
        for guest in self.guests.copy().values():
            guest.heed(self.notice)
        if not all(guest.is_lasting for guest in self.visited.copy().values()):
            wait_until(lambda: self.reached(self.notice), self.spin)  # type: ignore[arg-type]

    def start_timer(self) -> Timer:
        self._clock = self._clock or Clock(self.context, self.handle)
        return EventTimer(self._clock, self.handle)

    def reached(self, marker: Marker) -> bool:
        return self.context.is_complete(driver.cuEventQuery, marker.event)

    def idle(self) -> bool:
        is_complete = self.context.is_complete
        return is_complete(driver.cuStreamQuery, self.handle) and (
            LEGACY not in self.visited or is_complete(driver.cuStreamQuery, LEGACY)
        )

    def hold_orphans(self) -> None:
        """Past two large ones, the host stops running ahead, so that temporaries do not pile up."""
        if self.orphans:
            orphans = [self.orphans.popleft() for _ in range(len(self.orphans))]
            if sum(size for _, size in orphans) >= _LARGE:
                self._large.append(self.mark())
                if len(self._large) > 2:
                    self.wait(self._large.popleft())
            self.hold(orphans)

    def is_holding(self) -> bool:
        return self.is_sharing or super().is_holding()

    def finish(self) -> None:
        if self.is_sharing or self.visited:  # An event also follows the work on the default stream.
            super().finish()
        else:
            self._await(self.idle)
        self.is_sharing = self.has_loops = False
        self.orphans.clear()

    def wait(self, marker: Marker) -> None:
        self._await(lambda: self.reached(marker))

    def _await(self, done: Callable[[], bool]) -> None:
        """Ctrl-C ends the loops of programs, which would otherwise keep the device for ever."""
        try:
            wait_until(done, self.spin)
        except BaseException as error:
            if self.has_loops and self._halt and not isinstance(error, ki.BackendError):
                address, side = self._halt
                self.context.call(driver.cuMemsetD32Async, address, 1, 1, side)
                self.context.call(driver.cuStreamSynchronize, side)
                self.mark()  # The loops of guests must see it too.
                self._let_loops_run(address)
            raise

    def halt_address(self) -> int:
        """Of a word that is not 0 while loops are to end."""
        if self._halt is None:
            side = self.context.call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
            self._halt = int(self.context.call(driver.cuMemAlloc, 4)), side
            self._let_loops_run(self._halt[0])
        return self._halt[0]

    def _let_loops_run(self, address: int) -> None:
        self.context.call(driver.cuMemsetD32Async, address, 0, 1, self.handle)
        self.publish()

    def follow(self, marker: Marker) -> None:
        self.context.call(driver.cuStreamWaitEvent, self.handle, marker.event, 0)

    def lead(self, stream: Any) -> None:
        """Order the later work of another stream after this one's so far."""
        marker = self.mark()
        self.context.call(driver.cuStreamWaitEvent, stream, marker.event, 0)

    def write(self, dst: Memory, offset: int, src: HostArray) -> None:
        self.move(dst.address + offset, src.ctypes.data, src.nbytes)

    def read(self, dst: HostArray, src: Memory, offset: int) -> None:
        self.move(dst.ctypes.data, src.address + offset, dst.nbytes)

    def copy(self, dst: Memory, dst_offset: int, src: Memory, src_offset: int, nbytes: int) -> None:
        self.move(dst.address + dst_offset, src.address + src_offset, nbytes)

    def move(self, dst: int, src: int, nbytes: int) -> None:
        self.context.call(driver.cuMemcpyAsync, dst, src, nbytes, self.handle)

    def fill(self, address: int, pattern: bytes, count: int) -> bool:
        """Repeat `pattern`, if it is itself made of equal words that the driver can set."""
        for size, memset in (
            (4, driver.cuMemsetD32Async),
            (2, driver.cuMemsetD16Async),
            (1, driver.cuMemsetD8Async),
        ):
            word, repeats = pattern[:size], len(pattern) // size
            if address % size == 0 and word * repeats == pattern:
                self.context.call(
                    memset, address, int.from_bytes(word, "little"), count * repeats, self.handle
                )
                return True
        return False

    def set_priority(self, priority: str) -> None:
        if priority not in self._by_priority:
            self._by_priority[priority] = int(self.context.attempt(_stream_with, priority))
        if (stream := self._by_priority[priority]) != self.handle:
            self.lead(stream)
            self.handle = stream


def _stream_with(priority: str) -> Any:
    _, least, greatest = driver.cuCtxGetStreamPriorityRange()
    return checked(driver.cuStreamCreateWithPriority, 0, greatest if priority == "high" else least)
