"""Memory that another library has too, and the order of work on it."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from cuda.bindings import driver

from kernelcompiler.runtime.memory import Borrowed, Memory, Pool, serials
from kernelcompiler.runtime.queue import Queue, wait_until
from kernelcompiler.runtime.tensors import KeptLoan, loans

from . import _guests, _libraries
from ._driver import DeviceContext, Marker
from ._stream import Stream


class Shared(Borrowed):
    """Work on it takes its turn on the libraries' current streams. `owner` lives until that work is done."""

    __slots__ = ("loan", "sharer", "stream")

    def __init__(self, handle: Any, address: int, size: int, owner: object) -> None:
        super().__init__(handle, address, size, owner)
        self.loan: KeptLoan | None = None
        self.sharer: Queue | None = None
        self.stream: int | None = None
        """One more that it takes its turn on: that which its `__cuda_array_interface__` named."""

    def announce(self, written: bool) -> None:
        if self.loan:
            self.loan.announce(written)

    def enter(self, queue: Queue) -> Callable[[], None] | None:
        assert isinstance(queue, Stream)
        if isinstance(self.owner, Memory):
            self.owner.enter(queue)
        else:
            self.take_turn(queue)
        queue.hold_orphans()
        self.users.add(queue)
        queue.is_sharing = True
        streams = _libraries.current_streams(queue.context.ordinal)
        self.sharer = None if self.stream else queue
        return _join(queue, (*streams.values(), *filter(None, [self.stream])), False)

    @staticmethod
    def resume(queue: Any, memories: Any, writes: Any) -> Callable[[Any], object] | None:
        queue.is_sharing = True
        if queue.orphans or not _announce_if_usual(queue.context, memories, writes):
            return None
        return id  # There is nothing to do afterwards.

    def __del__(self) -> None:
        if isinstance(self.owner, Memory) and self.owner.pool:  # That knows its users.
            return
        for queue in self.users:
            if isinstance(queue, Stream) and queue.is_sharing:
                queue.orphans.append((self.owner, self.size))


class Pooled(Shared):
    """A lasting view's, of PyTorch's pool. That reuses memory in stream order, so nothing needs to hold it.

    That is so only if all our work on the pool's memory is in that order too, whichever thread queues it.
    """

    __slots__ = ()

    def enter(self, queue: Queue) -> Callable[[], None] | None:
        assert isinstance(queue, Stream) and self.loan
        device = queue.context.ordinal
        streams = _libraries.current_streams(device)
        current = streams.get("torch")
        # In case it was allocated on another stream.
        self.loan.tensor.record_stream(_libraries.torch_stream(device, current))
        self.take_turn(queue)
        queue.hold_orphans()
        self.sharer = None if streams else queue
        return _join(queue, tuple(streams.values()), current is None)

    @staticmethod
    def resume(queue: Any, memories: Any, writes: Any) -> Callable[[Any], object] | None:
        if not _announce_if_usual(queue.context, memories, writes):
            return None
        _take_default_turn(queue)
        return _take_default_turn

    def __del__(self) -> None:
        pass


class Lent(Memory):
    """A tensor's, for one call. Its work goes on PyTorch's current stream, as if it were PyTorch's own."""

    __slots__ = ("is_new", "tensor")
    handle = pool = queue = None
    visit = staticmethod(_guests.plain)

    def __init__(self, tensor: Any, address: int, size: int, identity: int, is_new: bool = False) -> None:
        """It `is_new` if the backend allocated it."""
        self.tensor, self.address, self.size, self.is_new = tensor, address, size, is_new
        self.serial, self.identity = next(serials), identity

    def is_temporary(self, pool: Pool) -> bool:
        return self.is_new

    def announce(self, written: bool) -> None:
        loans.require_eager()
        if written:
            loans.write_noter()((self.tensor,))

    def enter(self, queue: Queue) -> Callable[[], None] | None:
        assert isinstance(queue, Stream)
        is_home = queue.home is queue
        if not is_home and queue.is_plain:  # type: ignore[attr-defined]
            return None
        streams = _libraries.current_streams(queue.context.ordinal)
        others = tuple(stream for stream in streams.values() if stream != queue.handle)
        return _join(queue, others, is_home and "torch" not in streams)

    def __del__(self) -> None:
        pass


def _announce_if_usual(context: DeviceContext, memories: Iterable[Shared], writes: Iterable[bool]) -> bool:
    if context.graph_alarm[0] or _libraries.current_streams(context.ordinal):
        return False
    is_first = True
    for memory, written in zip(memories, writes):
        if loan := memory.loan:
            loan.announce(written, is_first)
            is_first = False
    return True


_turn_lock = threading.Lock()


def _take_default_turn(queue: Stream) -> None:
    """The driver orders our streams with the default stream, but not with each other.

    It is called after the work as well, in case another thread came between.
    """
    if (context := queue.context).default_user is not queue:
        with _turn_lock:
            if context.default_user is not None:
                queue.follow(context.default_user.mark())
            context.default_user = queue


def _join(queue: Stream, streams: tuple[int, ...], on_default: bool) -> "_Turn | None":
    """Order later work after other streams. The result orders them after that work."""
    for stream in streams:
        queue.follow(queue.mark(stream))
    if on_default:
        _take_default_turn(queue)
    return _Turn(queue, streams, on_default) if streams or on_default else None


@dataclass(frozen=True)
class _Turn:
    """What follows work on shared memory. Those of one launch's arrays are equal, so it is done once."""

    queue: Stream
    streams: tuple[int, ...]
    on_default: bool

    def __call__(self) -> None:
        if self.on_default:
            _take_default_turn(self.queue)
        for stream in self.streams:
            self.queue.lead(stream)


class Others:
    """Stands among a memory's users for other libraries, whose streams may be gone when it is freed.

    The pool asks it only after that. Whatever the device had been given by then must end.
    """

    def __init__(self, queue: Stream) -> None:
        self._queue = queue
        self._marker: Marker | None = None

    def mark(self) -> Any:
        self._marker = self._marker or self._queue.mark_device(may_wait=False)
        return self._marker

    def idle(self) -> bool:
        return (marker := self.mark()) is not None and self._queue.reached(marker)

    def wait(self, marker: Any) -> None:
        if marker is None:
            self._queue.context.call(driver.cuCtxSynchronize)
        else:
            wait_until(self.idle)
