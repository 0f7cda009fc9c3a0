"""Device memory that knows which queues use it, and a pool that recycles it in queue order."""

import itertools
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from .queue import Queue

_SMALLEST = 512
serials = itertools.count()
_new = tuple.__new__  # A NamedTuple's own constructor takes twice as long.


class Memory:
    """What `DeviceArray.memory` is.

    `handle` is the driver's object. `address` is where the memory starts, for a device that takes
    addresses, else 0 or an offset into the handle. It must be a multiple of 16.
    """

    __slots__ = (
        "address",
        "earlier",
        "handle",
        "identity",
        "latest",
        "pool",
        "queue",
        "serial",
        "size",
        "users",
        "__weakref__",
    )

    resume: ClassVar[Any] = None
    """Optional, for a subclass that leaves `queue` None and notes its last user in `sharer`.

    A static method of a queue, memories and whether each is written. It does at once what `announce` and
    `enter` would for that user, and returns what to call with the queue once the work is on it, or None if
    only `enter` will do. The `address` of such memory must tell which others it overlaps.
    """

    visit: ClassVar[Any] = None
    """Optional, for a subclass whose `tensor` is PyTorch's, and picks the queue of a launch.

    A static method of the backend. It gives that queue, or None if only `QueuedProgram.run` will do. The
    `address` of such memory must tell which others it overlaps.
    """

    def __init__(self, handle: Any, address: int, size: int) -> None:
        self.handle, self.address, self.size = handle, address, size
        self.serial = next(serials)
        """Tells this memory from any other, without keeping it alive."""
        self.identity = self.serial
        """Equal for memories that are views of the same bytes."""
        self.pool: Pool | None = None
        """Where it goes when it is collected."""
        self.queue: Queue | None = None
        """A queue that can use it with no call of `enter`."""
        self.users: set[Queue] = set()
        self.earlier: Queue | None = None
        """The queue that may still be working on what this memory held before."""
        self.latest: Queue | None = None
        """The last to use it, but for spawned queues, which are ordered already."""

    def enter(self, queue: Queue) -> Callable[[], None] | None:
        """Note that `queue` is about to use this. The result, if any, is called once the work is queued."""
        if queue not in self.users:
            if self.earlier is not None:
                queue.follow(self.earlier.mark())
            self.users.add(queue)
        self.take_turn(queue)
        self.queue = queue
        return None

    def announce(self, written: bool) -> None:
        """Tell another library, whose memory this is, of work that is about to be queued. It may refuse."""

    def is_temporary(self, pool: "Pool") -> bool:
        """Whether the backend that has this `pool` allocated it, as plain memory of the device."""
        return self.pool is pool

    def take_turn(self, queue: Queue) -> None:
        """A plain thread that is handed an array must find the work of the one that had it done."""
        if not queue.spawned and (latest := self.latest) is not queue:
            if latest is not None:
                queue.follow(latest.mark())
            self.latest = queue

    def __del__(self) -> None:
        if self.pool is not None:
            self.pool.returned.append(_new(_Spare, (self.handle, self.address, self.size, self.users)))


class Borrowed(Memory):
    """Memory that the pool does not own. It, and so `owner`, lives until the work that uses it is done."""

    __slots__ = ("owner",)

    def __init__(self, handle: Any, address: int, size: int, owner: object = None) -> None:
        super().__init__(handle, address, size)
        self.owner = owner

    def enter(self, queue: Queue) -> Callable[[], None] | None:
        self.take_turn(queue)
        return lambda: queue.hold(self)


class _Spare(NamedTuple):
    handle: Any
    address: int
    size: int
    users: set[Queue]


class Pool:
    """Freed memory is reused at once by the only queue that used it, and by others once that is idle.

    `create(size)` gives a (handle, address) or raises `MemoryError`, and is tried again after `make_room()`.
    At most `limit` bytes stay spare, or twice that while others' work is using them.
    """

    def __init__(
        self,
        create: Callable[[int], tuple[Any, int]],
        destroy: Callable[[Any], None],
        make_room: Callable[[], None],
        limit: int,
    ) -> None:
        self._create, self._destroy, self._make_room, self.limit = create, destroy, make_room, limit
        # The collector can run anywhere, even under the lock, so it only ever appends here.
        self.returned: deque[_Spare] = deque()
        self._spare: dict[int, list[_Spare]] = {}
        self._lock = threading.RLock()
        self.spare_bytes = 0

    def take(self, nbytes: int, queue: Queue) -> Memory:
        size = size_class(nbytes)
        if memory := self.take_again(size, queue):
            return memory
        with self._lock:
            self._sort_returned()
            spare = self._reuse(size, queue)
        memory = Memory(*spare[:3]) if spare else self._fresh(size, nbytes, queue)
        if spare and queue in spare.users:
            memory.earlier = memory.queue = queue
            memory.users.add(queue)
        memory.pool, memory.latest = self, None if queue.spawned else queue
        return memory

    def take_again(self, size: int, queue: Queue) -> Memory | None:
        """The latest memory of a size class, if only this queue has used it. It never calls a driver."""
        try:
            spare: Any = self.returned.pop()  # Mostly the last call's result, and this takes no lock.
        except IndexError:
            spare = None
        if spare is None or spare[2] != size or len(spare[3]) != 1 or queue not in spare[3]:
            with self._lock:
                if spare is not None:
                    self.returned.append(spare)
                self._sort_returned()
                same = self._spare.get(size)
                if not same or len(same[-1].users) != 1 or queue not in same[-1].users:
                    return None
                spare = self._remove(size, -1)
        memory = Memory(spare[0], spare[1], size)
        memory.pool, memory.users = self, spare[3]
        memory.earlier = memory.queue = queue
        memory.latest = None if queue.spawned else queue
        return memory

    def trim(self, limit: int | None = None) -> None:
        """Give spare memory back to the driver, the longest unused sizes first, until `limit` is left.

        Given a limit, it waits for work on that memory. Without, it takes only what is idle, down to its own.
        """
        while spare := self._surplus(self.limit if limit is None else limit, limit is not None):
            try:
                for user in spare.users:
                    user.wait(user.mark())
            except BaseException:
                self.returned.append(spare)
                raise
            self._destroy(spare.handle)

    def _surplus(self, limit: int, may_wait: bool) -> _Spare | None:
        idle: dict[Queue, bool] = {}
        with self._lock:
            self._sort_returned()
            for size, same in self._spare.items() if self.spare_bytes > limit else ():
                for position, spare in enumerate(same):
                    if may_wait or _all_idle(spare.users, idle):
                        return self._remove(size, position)
        return None

    def _sort_returned(self) -> None:
        while self.returned:
            try:
                spare = self.returned.popleft()
            except IndexError:  # `take_again` was quicker.
                return
            self._spare[spare.size] = same = self._spare.pop(spare.size, [])
            same.append(spare)
            self.spare_bytes += spare.size

    def _reuse(self, size: int, queue: Queue) -> _Spare | None:
        same = self._spare.get(size, [])
        idle = {queue: True}
        for position in reversed(range(len(same))):
            if _all_idle(same[position].users, idle):
                return self._remove(size, position)
        return None

    def _remove(self, size: int, position: int) -> _Spare:
        spare = self._spare[size].pop(position)
        if not self._spare[size]:
            del self._spare[size]
        self.spare_bytes -= size
        return spare

    def _fresh(self, size: int, nbytes: int, queue: Queue) -> Memory:
        self.trim()
        if self.spare_bytes > self.limit:
            queue.finish()
            self.trim(self.limit if self.spare_bytes > 2 * self.limit else None)
        try:
            return Memory(*self._create(size), size)
        except MemoryError:
            self._make_room()
        return Memory(*self._create(nbytes), nbytes)


def _all_idle(users: set[Queue], known: dict[Queue, bool]) -> bool:
    known.update([(user, user.idle()) for user in users - known.keys()])
    return all(known[user] for user in users)


def size_class(nbytes: int) -> int:
    """Sixteen sizes to each power of two, so that at most a sixteenth is wasted."""
    step = max(1 << max(nbytes.bit_length() - 5, 0), _SMALLEST)
    return -(-nbytes // step) * step
