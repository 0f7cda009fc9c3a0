"""Work that goes straight onto another library's stream, and the tensors that it has for one call."""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kernelcompiler.runtime import tensors
from kernelcompiler.runtime.queue import Queue

from . import _libraries
from ._driver import Marker, raw_function
from ._libraries import LEGACY, torch_handle
from ._stream import Stream

if TYPE_CHECKING:
    from ._backend import CudaBackend

_modules = sys.modules


class Guest(Stream):
    """A thread's queue on another library's stream. It shares the reports and the waits of its `home`.

    Only tensors are used on it as they are. All other memory belongs to `home`, and is ordered with that.
    """

    def __init__(self, home: Stream, handle: int, lend: Callable[[Any], Any]) -> None:
        super().__init__(home.context, handle)
        self.lend = lend
        self.home, self.reports, self._held = home, home.reports, home._held
        # The driver itself orders the default stream with ours.
        self.peer = home if handle == LEGACY else self
        self.is_lasting = handle == LEGACY or _libraries.is_torchs_own(home.context.ordinal, handle)
        """If not, the stream may have been destroyed by the time that anything waits for its work."""
        self.is_plain = True
        """While it is the thread's queue: whether a launch needs no more than queueing."""
        self._status = ctypes.c_int()
        self._ask = functools.partial(
            raw_function("cuStreamIsCapturing"), ctypes.c_void_p(handle), ctypes.byref(self._status)
        )
        if home.notice:
            self.heed(home.notice)

    def is_captured(self) -> bool:
        """Nothing can capture the default stream."""
        return self.handle != LEGACY and not self._ask() and self._status.value != 0

    def heed(self, notice: Marker) -> None:
        if self.peer is self and not self.is_captured():
            self.follow(notice)

    def precede_home(self) -> None:
        if not self.is_lasting:
            if marker := self.mark_device():
                self.home.follow(marker)
        elif self.peer is self and not self.is_captured():  # PyTorch waits before it starts a capture.
            self.lead(self.home.handle)

    def enter_home(self, afterwards: Callable[[], None] | None) -> Callable[[], None] | None:
        """For memory that has just entered `home`, and given `afterwards`. Gives what to call instead."""
        if self.peer is self.home:
            return afterwards
        self.home.lead(self.handle)
        return functools.partial(self._leave_home, afterwards)

    def _leave_home(self, afterwards: Callable[[], None] | None) -> None:
        self.lead(self.home.handle)
        if afterwards:
            afterwards()

    def finish(self) -> None:
        self.home.finish()

    def wait(self, marker: Marker) -> None:
        self.home.wait(marker)

    def halt_address(self) -> int:
        return self.home.halt_address()

    @property
    def has_loops(self) -> bool:
        return self.home.has_loops

    @has_loops.setter
    def has_loops(self, value: bool) -> None:
        self.home.has_loops = value


def visit(backend: "CudaBackend", home: Stream, handle: int) -> Guest:
    """The guest on a stream. From now on, the waits of `home` cover its work."""
    guest = home.guests.get(handle) or Guest(home, handle, backend.new_tensor)
    if guest.is_lasting:
        home.guests[handle] = guest
    home.visited[handle] = guest
    return guest


def current(backend: "CudaBackend") -> Guest:
    """The guest on PyTorch's current stream, with `is_plain` up to date."""
    home: Any = backend.threads.queue
    if home.home is not home:  # Within one call, nothing changes.
        return home
    tensors.require_eager()
    device = backend.device
    handle = torch_handle(device)
    guest = home.visited.get(handle) or visit(backend, home, handle)
    guest.is_plain = not (
        (handle != LEGACY and guest.is_captured())
        or home.context.graph_alarm[0]
        or ("cupy" in _modules and _libraries.cupy_handle(device) not in (LEGACY, handle))
    )
    return guest


def plain(backend: "CudaBackend") -> Queue | None:
    """`Memory.visit`."""
    return guest if (guest := current(backend)).is_plain else None
