"""Device memory that knows which queues use it, and a pool that recycles it in queue order."""

import gc
import itertools
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from .queue import Queue

_SMALLEST = 512
_serials = itertools.count()


class Memory:
    """What `DeviceArray.memory` is.

    `handle` is the driver's object. `address` is where the memory starts, for a device that takes
    addresses, else 0 or an offset into the handle. It must be a multiple of 16.
    """

    __slots__ = (
        "address",
        "earlier",
        "handle",
        "latest",
        "pool",
        "queue",
        "serial",
        "size",
        "users",
        "__weakref__",
    )

    is_ready: ClassVar[Any] = None
    """For memory with no `queue`, a static method: whether one of its `users` could skip `enter` now."""

    def __init__(self, handle: Any, address: int, size: int) -> None:
        self.handle, self.address, self.size = handle, address, size
        self.serial = next(_serials)
        """Tells this memory from any other, without keeping it alive."""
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

    def take_turn(self, queue: Queue) -> None:
        """A plain thread that is handed an array must find the work of the one that had it done."""
        if not queue.spawned and (latest := self.latest) is not queue:
            if latest is not None:
                queue.follow(latest.mark())
            self.latest = queue

    def __del__(self) -> None:
        if self.pool is not None:
            self.pool.returned.append(_Spare(self.handle, self.address, self.size, self.users))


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

    `create(size)` gives a (handle, address) or raises `MemoryError`. At most `limit` bytes stay spare.
    """

    def __init__(
        self, create: Callable[[int], tuple[Any, int]], destroy: Callable[[Any], None], limit: int
    ) -> None:
        self._create, self._destroy, self.limit = create, destroy, limit
        # The collector can run anywhere, even under the lock, so it only ever appends here.
        self.returned: deque[_Spare] = deque()
        self._spare: dict[int, list[_Spare]] = {}
        self._lock = threading.RLock()
        self.spare_bytes = 0

    def take(self, nbytes: int, queue: Queue) -> Memory:
        size = _size_class(nbytes)
        with self._lock:
            self._sort_returned()
            spare = self._reuse(size, queue)
        memory = Memory(*spare[:3]) if spare else self._fresh(size, nbytes)
        if spare and queue in spare.users:
            memory.earlier = memory.queue = queue
            memory.users.add(queue)
        memory.pool, memory.latest = self, None if queue.spawned else queue
        return memory

    def trim(self, limit: int | None = None) -> None:
        """Give spare memory back to the driver, the longest unused sizes first, until `limit` is left."""
        limit = self.limit if limit is None else limit
        with self._lock:
            self._sort_returned()
            while self.spare_bytes > limit:
                size = next(iter(self._spare))
                for user in self._spare[size][0].users:
                    user.finish()
                self._destroy(self._remove(size, 0).handle)

    def _sort_returned(self) -> None:
        while self.returned:
            spare = self.returned.popleft()
            self._spare[spare.size] = same = self._spare.pop(spare.size, [])
            same.append(spare)
            self.spare_bytes += spare.size

    def _reuse(self, size: int, queue: Queue) -> _Spare | None:
        same = self._spare.get(size, [])
        idle = {queue: True}
        for position in reversed(range(len(same))):
            users = same[position].users
            idle.update((user, user.idle()) for user in users - idle.keys())
            if all(idle[user] for user in users):
                return self._remove(size, position)
        return None

    def _remove(self, size: int, position: int) -> _Spare:
        spare = self._spare[size].pop(position)
        if not self._spare[size]:
            del self._spare[size]
        self.spare_bytes -= size
        return spare

    def _fresh(self, size: int, nbytes: int) -> Memory:
        self.trim()
        try:
            return Memory(*self._create(size), size)
        except MemoryError:
            gc.collect()
            self.trim(0)
        return Memory(*self._create(nbytes), nbytes)


def _size_class(nbytes: int) -> int:
    """Sixteen sizes to each power of two, so that at most a sixteenth is wasted."""
    step = max(1 << max(nbytes.bit_length() - 5, 0), _SMALLEST)
    return -(-nbytes // step) * step
