"""A thread's SYCL queue, and programs that run on one."""

import ctypes
import functools
from typing import Any

import dpctl
import dpctl.program
import numpy as np

import kernelinterface as ki
from kernelcompiler.lowered import Launch
from kernelcompiler.runtime.khronos import NEWEST_SPIRV, Code, KhronosProgram
from kernelcompiler.runtime.memory import Memory
from kernelcompiler.runtime.queue import Timer
from kernelcompiler.runtime.waiting import BlockingQueue


class _EventTimer(Timer):
    kind = "device"
    event: dpctl.SyclEvent

    def read(self) -> tuple[float, float] | None:
        if self.event.execution_status != dpctl.event_status_type.complete:
            return None
        start, end = self.event.profiling_info_start, self.event.profiling_info_end
        return start / 1e9, (end - start) / 1e9


class SyclQueue(BlockingQueue):
    _timer: _EventTimer | None = None

    def __init__(self, handle: dpctl.SyclQueue) -> None:
        super().__init__()
        self.handle = handle

    def start_timer(self) -> Timer:
        self._timer = _EventTimer()
        return self._timer

    def launch(self, kernel: Any, arguments: list[Any], sizes: Any) -> None:
        """Only a queue that was made for profiling has times. So a timed launch takes a second one."""
        timer, self._timer = self._timer, None
        if timer is None:
            self.handle.submit_async(kernel, arguments, *sizes)
            return
        try:
            timer.event = self._profiling.submit_async(kernel, arguments, *sizes, [turn := self.mark()])
            self.follow(timer.event)
            self.detours += turn, timer.event
        except KeyboardInterrupt:
            self.follow(self._profiling.submit_barrier())
            raise

    @functools.cached_property
    def _profiling(self) -> dpctl.SyclQueue:
        context, device = self.handle.sycl_context, self.handle.sycl_device
        return dpctl.SyclQueue(context, device, property=("in_order", "enable_profiling"))

    def mark(self) -> dpctl.SyclEvent:
        return self.handle.submit_barrier()

    def reached(self, marker: dpctl.SyclEvent) -> bool:
        return marker.execution_status == dpctl.event_status_type.complete

    def block(self, marker: dpctl.SyclEvent) -> None:
        marker.wait()

    def follow(self, marker: dpctl.SyclEvent) -> None:
        self.handle.submit_barrier([marker])

    def write(self, dst: Memory, offset: int, src: np.ndarray) -> None:
        self._copy(address(dst) + offset, src.ctypes.data, src.nbytes)

    def read(self, dst: np.ndarray, src: Memory, offset: int) -> None:
        self._copy(dst.ctypes.data, address(src) + offset, dst.nbytes)

    def copy(self, dst: Memory, dst_offset: int, src: Memory, src_offset: int, nbytes: int) -> None:
        self._copy(address(dst) + dst_offset, address(src) + src_offset, nbytes)

    def _copy(self, dst: int, src: int, nbytes: int) -> None:
        """dpctl takes no offsets, but passes on the address of any buffer without reading it."""
        try:
            self.handle.memcpy_async(*map(ctypes.c_char.from_address, (dst, src)), nbytes)
        except RuntimeError as error:
            raise ki.BackendError(f"the SYCL runtime refused a copy: {error}") from None


def address(memory: Memory) -> int:
    return memory.handle.__sycl_usm_array_interface__["data"][0]


class SyclProgram(KhronosProgram):
    def __init__(self, backend: Any, code: Code) -> None:
        super().__init__(backend, code, NEWEST_SPIRV)
        try:
            self._program = dpctl.program.create_program_from_spirv(
                backend.queue, code.for_driver(NEWEST_SPIRV)
            )
        except dpctl.program.SyclProgramCompilationError:
            raise ki.BackendError(
                f"{backend!r} failed to build a kernel. Set DPCTL_VERBOSITY=error to see the driver's reason"
            ) from None
        self._handle = self._program.get_sycl_kernel(code.entry_point)

    def prepare(self, launch: Launch) -> Any:
        """SYCL lists x last."""
        return [list(sizes[::-1]) for sizes in super().prepare(launch)]

    def enqueue(self, queue: SyclQueue, launch: Any, memories: list[Memory], block: Any) -> None:
        arguments = [memory.handle for memory in memories]
        arguments.append(dpctl.RawKernelArg(block) if type(block) is bytes else block.handle)
        try:
            queue.launch(self._handle, arguments, launch)
        except (dpctl.SyclKernelSubmitError, dpctl.SyclKernelInvalidRangeError) as error:
            raise ki.BackendError(f"the SYCL runtime refused a launch: {error}") from None
