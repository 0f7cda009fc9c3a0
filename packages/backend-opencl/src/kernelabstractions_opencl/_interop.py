"""Sharing buffers with pyopencl's arrays."""

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

import kernelinterface as ki
from kernelcompiler.runtime.memory import Borrowed, Memory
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

_over_svm: "weakref.WeakValueDictionary[tuple[cl.Context, int], Memory]" = weakref.WeakValueDictionary()
"""Arrays that share an SVM allocation must share its buffer, or their overlaps would go unseen."""


class _Orphan(Memory):
    """A sub-buffer whose parent the driver has disowned. Where it is mapped shows what it overlaps."""

    __slots__ = ("mapped",)

    def __init__(self, queue: cl.CommandQueue, buffer: cl.Buffer) -> None:
        super().__init__(buffer, 0, buffer.size)
        flags, byte = cl.map_flags.READ, np.dtype(np.uint8)
        view: Any = cl.enqueue_map_buffer(queue, buffer, flags, 0, (1,), byte, is_blocking=False)[0]
        self.mapped: int = view.ctypes.data
        view.base.release(queue)


class _Foreign(Borrowed):
    """The buffer of a pyopencl array. Our work on it is ordered as if it were on that array's queue."""

    __slots__ = ("whole",)

    def __init__(self, whole: Memory, array: "Array") -> None:
        super().__init__(whole.handle, 0, whole.size, array)
        self.whole, self.identity = whole, -whole.handle.int_ptr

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


def distance(first: Memory, second: Memory) -> int | None:
    """As `Backend.distance`."""
    if first.handle.int_ptr == second.handle.int_ptr:
        return 0
    a, b = (getattr(memory, "whole", None) for memory in (first, second))
    return b.mapped - a.mapped if isinstance(a, _Orphan) and isinstance(b, _Orphan) else None


def from_pyopencl(backend: "OpenCLBackend", array: "Array") -> ki.DeviceArray:
    if array.context != backend.context:
        raise TypeError(
            f"this pyopencl array is in another context than {backend!r}. "
            'Open the backend on its queue: backend("opencl", queue=array.queue)'
        )
    data: Any = array.base_data
    if data is None:
        return ki.allocate(backend, array.shape, array.dtype)
    low, high = ki.layouts.byte_span(array.shape, array.strides, array.dtype.itemsize)
    if array.size and not 0 <= array.offset + low <= array.offset + high <= data.size:
        raise ValueError(
            f"this pyopencl array of shape {array.shape} reaches outside its buffer of {data.size} bytes"
        )
    flags = getattr(data, "flags", 0)
    access: ki.Access = next((name for name, flag in ACCESS_FLAGS.items() if flags & flag), "readwrite")
    whole, start = _whole_memory(backend, data)
    allocation = ki.Allocation(_Foreign(whole, array), access)
    return ki.DeviceArray(backend, allocation, array.shape, array.dtype, array.strides, start + array.offset)


def _whole_memory(backend: "OpenCLBackend", data: Any) -> tuple[Memory, int]:
    """The one buffer through which we reach `data` and all that overlaps it, and where `data` starts."""
    if hasattr(data, "svm_ptr"):  # On macOS, pyopencl lacks the class of these.
        context = backend.context
        key = context, data.svm_ptr
        if (whole := _over_svm.get(key)) is None:
            whole = _over_svm.setdefault(key, Memory(data.as_buffer(context), 0, data.size or 0))
        return whole, 0
    try:
        parent: Any = data.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)
    except cl.LogicError:  # Intel's runtime keeps a released parent's memory, but not its handle.
        return _Orphan(backend.queue, data), 0
    if parent is None:
        return Memory(data, 0, data.size), 0
    return Memory(parent, 0, parent.size), data.get_info(cl.mem_info.OFFSET)


def to_pyopencl(backend: "OpenCLBackend", array: ki.DeviceArray) -> "Array":
    from pyopencl.array import Array  # slow to import

    if not isinstance(array, ki.DeviceArray) or array.backend is not backend:
        raise TypeError(f"expected an array of {backend!r}, not this {type(array).__name__}")
    memory, queue = array.memory, backend.threads.queue
    memory.pool = None  # The pool cannot know when pyopencl is done with it.
    if afterwards := backend.use(array, False):
        afterwards()
    return Array(
        queue.handle, array.shape, array.dtype, data=memory.handle, offset=array.offset, strides=array.strides
    )
