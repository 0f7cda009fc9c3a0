"""Sharing buffers with pyopencl's arrays."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pyopencl as cl

import kernelinterface as ki
from kernelcompiler.runtime.memory import Borrowed
from kernelcompiler.runtime.queue import Queue

from ._queue import OpenCLQueue

if TYPE_CHECKING:
    from pyopencl.array import Array

    from ._backend import OpenCLBackend

ACCESS_FLAGS: dict[ki.Access, int] = {
    "readwrite": cl.mem_flags.READ_WRITE,
    "read": cl.mem_flags.READ_ONLY,
    "write": cl.mem_flags.WRITE_ONLY,
}


class _Foreign(Borrowed):
    """The buffer of a pyopencl array. Our work on it is ordered as if it were on that array's queue."""

    __slots__ = ()

    def enter(self, queue: Queue) -> Callable[[], None]:
        array: Any = self.owner
        assert isinstance(queue, OpenCLQueue)
        theirs = OpenCLQueue(array.queue) if array.queue is not None and array.queue != queue.handle else None
        for event in (*array.events, *([theirs.mark()] if theirs else ())):
            queue.follow(event)

        def hand_back() -> None:
            queue.hold(self)
            array.events[:] = [queue.mark()]  # It comes after all those that were listed.
            if theirs:
                theirs.follow(array.events[0])

        return hand_back


def from_pyopencl(backend: "OpenCLBackend", array: "Array") -> ki.DeviceArray:
    if array.context != backend.context:
        raise TypeError(
            f"this pyopencl array is in another context than {backend!r}. "
            'Open the backend on its queue: backend("opencl", queue=array.queue)'
        )
    data: Any = array.base_data
    if data is None:
        return ki.allocate(backend, array.shape, array.dtype)
    buffer: Any = data.as_buffer(backend.context) if isinstance(data, cl.SVMPointer) else data
    access: ki.Access = next(
        (name for name, flag in ACCESS_FLAGS.items() if buffer.flags & flag), "readwrite"
    )
    # Through the parent of a sub-buffer, so that overlaps can be seen.
    parent: Any = buffer.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)
    buffer, start = (buffer, 0) if parent is None else (parent, buffer.get_info(cl.mem_info.OFFSET))
    allocation = ki.Allocation(_Foreign(buffer, 0, buffer.size, array), access)
    return ki.DeviceArray(backend, allocation, array.shape, array.dtype, array.strides, start + array.offset)


def to_pyopencl(backend: "OpenCLBackend", array: ki.DeviceArray) -> "Array":
    from pyopencl.array import Array  # slow to import

    if not isinstance(array, ki.DeviceArray) or array.backend is not backend:
        raise TypeError(f"expected an array of {backend!r}, not this {type(array).__name__}")
    memory, queue = array.memory, backend.threads.queue
    memory.pool = None  # The pool cannot know when pyopencl is done with it.
    if afterwards := memory.enter(queue):
        afterwards()
    return Array(
        queue.handle, array.shape, array.dtype, data=memory.handle, offset=array.offset, strides=array.strides
    )
