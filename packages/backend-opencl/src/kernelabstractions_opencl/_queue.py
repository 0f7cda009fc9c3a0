"""A thread's command queue, and the driver's failures as our exceptions."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
import pyopencl as cl

import kernelinterface as ki
from kernelcompiler.runtime.memory import Memory
from kernelcompiler.runtime.queue import Timer
from kernelcompiler.runtime.waiting import BlockingQueue

_P = ParamSpec("_P")
_T = TypeVar("_T")

_NO_ROOM = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
)
# A wait for a GPU polls first, since waking a thread can take longer than the kernel.
_SPIN = 0.005
# Of cl_khr_priority_hints.
_PRIORITY, _PRIORITIES = 0x1096, {"high": 1, "normal": 2, "low": 4}


def translate(error: cl.Error) -> Exception:
    if error.code in _NO_ROOM:
        return MemoryError(str(error))
    return ki.BackendError(f"the OpenCL driver refused: {error}")


def driver_call(function: Callable[_P, _T]) -> Callable[_P, _T]:
    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            return function(*args, **kwargs)
        except cl.Error as error:
            raise translate(error) from None

    return call


class _EventTimer(Timer):
    kind = "device"
    event: cl.Event

    def __init__(self, queue: "OpenCLQueue") -> None:
        self._queue = queue

    @driver_call
    def read(self) -> tuple[float, float] | None:
        if not self._queue.reached(self.event):
            return None
        start, end = self.event.profile.start, self.event.profile.end
        return start / 1e9, (end - start) / 1e9


class OpenCLQueue(BlockingQueue):
    timer: _EventTimer | None = None
    """While there is one, the next launch must be made by `launch_timed`."""

    def __init__(self, handle: cl.CommandQueue, takes_priority: bool = False) -> None:
        super().__init__()
        self.handle, self._takes_priority, self._priority = handle, takes_priority, "normal"
        if not handle.device.type & cl.device_type.CPU:
            self.spin = _SPIN

    def start_timer(self) -> Timer:
        self.timer = _EventTimer(self)
        return self.timer

    def launch_timed(self, kernel: cl.Kernel, sizes: Any) -> None:
        """Only a queue that was made for profiling has times. So a launch takes its turn on a second one."""
        timer, self.timer = self.timer, None
        assert timer
        second, turn = self._profiling, self.mark()
        try:
            timer.event = cl.enqueue_nd_range_kernel(second, kernel, sizes[0], sizes[1], wait_for=[turn])
            self.follow(timer.event)
            self.detours += turn, timer.event
        except KeyboardInterrupt:
            self.follow(cl.enqueue_marker(second))
            raise
        finally:
            second.flush()

    @functools.cached_property
    def _profiling(self) -> cl.CommandQueue:
        properties = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(self.handle.context, self.handle.device, properties)

    @driver_call
    def set_priority(self, priority: str) -> None:
        """A queue's priority is fixed, so a new one carries on from the old."""
        if self._takes_priority and priority != self._priority:
            properties: Any = [_PRIORITY, _PRIORITIES[priority]]
            successor = cl.CommandQueue(self.handle.context, self.handle.device, properties)
            cl.enqueue_barrier(successor, [self.mark()])
            self.handle, self._priority = successor, priority

    @driver_call
    def mark(self) -> cl.Event:
        marker = cl.enqueue_marker(self.handle)
        self.handle.flush()
        return marker

    @driver_call
    def reached(self, marker: cl.Event) -> bool:
        status = marker.command_execution_status
        if status < 0:
            raise ki.BackendError(f"the OpenCL driver abandoned queued work, with error {status}")
        return status == cl.command_execution_status.COMPLETE

    @driver_call
    def block(self, marker: cl.Event) -> None:
        marker.wait()

    @driver_call
    def follow(self, marker: cl.Event) -> None:
        cl.enqueue_barrier(self.handle, [marker])

    @driver_call
    def write(self, dst: Memory, offset: int, src: np.ndarray) -> cl.Event:
        return cl.enqueue_copy(self.handle, dst.handle, src, dst_offset=offset, is_blocking=False)

    @driver_call
    def read(self, dst: np.ndarray, src: Memory, offset: int) -> cl.Event:
        return cl.enqueue_copy(self.handle, dst, src.handle, src_offset=offset)

    @driver_call
    def copy(self, dst: Memory, dst_offset: int, src: Memory, src_offset: int, nbytes: int) -> None:
        cl.enqueue_copy(
            self.handle,
            dst.handle,
            src.handle,
            byte_count=nbytes,
            src_offset=src_offset,
            dst_offset=dst_offset,
        )
