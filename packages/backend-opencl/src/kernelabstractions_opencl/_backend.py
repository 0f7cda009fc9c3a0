"""One OpenCL device: its context, its memory, and the way that programs reach it."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

import kernelinterface as ki
from kernelcompiler.runtime import khronos
from kernelcompiler.runtime.memory import Borrowed, Memory

from . import _devices, _interop
from ._program import OpenCLProgram
from ._queue import OpenCLQueue, driver_call

if TYPE_CHECKING:
    from pyopencl.array import Array

_PROGRAMS = ("auto", "spirv", "c")
_ALIGNMENT = 128
_PATTERN_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
_FILL_LIMIT = 1 << 31  # NVIDIA's driver hangs or fails on a fill that reaches this far into a buffer.


class _SvmMemory(Borrowed):
    """A buffer over fine-grained shared virtual memory, which `owner` holds as bytes."""

    __slots__ = ()


class OpenCLBackend(khronos.KhronosBackend[OpenCLQueue]):
    """`platform` and `device` are positions, parts of names or pyopencl's own. `queue` is one to work on."""

    def __init__(
        self,
        device: int | str = 0,
        platform: int | str | None = None,
        program: str = "auto",
        queue: cl.CommandQueue | None = None,
    ) -> None:
        if queue is not None:
            _check_queue(queue, (device, platform) != (0, None))
        self.cl_device = _devices.choose(platform, device) if queue is None else queue.device
        self.spirv = _choose_program(self.cl_device, program)
        """The version of SPIR-V that programs are written in. None: OpenCL C."""
        self.context = _context_of(self.cl_device) if queue is None else queue.context
        self._given_queue = queue
        self._options: dict[str, Any] = (
            _devices.identify(self.cl_device) if queue is None else {"queue": queue}
        )
        self._options["program"] = "spirv" if self.spirv else "c"
        self.device = self._options.get("device", 0)
        super().__init__(_devices.describe(self.cl_device, self.spirv), self.cl_device.global_mem_size)
        if _devices.is_pocl(self.cl_device):  # It does not vectorise its functions, and its tgamma is wrong.
            self.target = dataclasses.replace(self.target, math=frozenset())

    @property
    def options(self) -> Mapping[str, Any]:
        return self._options

    @property
    def description(self) -> str:
        device, code = self.cl_device, "SPIR-V {}.{}".format(*self.spirv) if self.spirv else "OpenCL C"
        return f"{device.name.strip()}, {device.platform.name} {device.driver_version}, through {code}"

    def devices(self) -> list[ki.Backend]:
        found, forced = [], not self.spirv and _devices.spirv_version(self.cl_device)
        for device in _devices.all_devices():
            with contextlib.suppress(ki.BackendError):  # Its driver may be too old.
                found.append(
                    ki.backend(self.name, program="c" if forced else "auto", **_devices.identify(device))
                )
        return found if self in found else [self, *found]

    # Queues and programs

    @property
    def queue(self) -> cl.CommandQueue:
        """The calling thread's."""
        return self.threads.queue.handle

    @driver_call
    def open_queue(self) -> OpenCLQueue:
        if self._given_queue is not None:
            return OpenCLQueue(self._given_queue)
        return OpenCLQueue(
            cl.CommandQueue(self.context, self.cl_device), _devices.has_priorities(self.cl_device)
        )

    @driver_call
    def wait_event(self, event: Any) -> None:
        if isinstance(event, cl.Event) and event.get_info(cl.event_info.CONTEXT) == self.context:
            if event.command_queue is not None:
                event.command_queue.flush()
            self.threads.queue.follow(event)
        else:
            super().wait_event(event)

    @driver_call
    def load(self, code: khronos.Code) -> OpenCLProgram:  # type: ignore[override]
        return OpenCLProgram(self, code)

    # Memory

    @driver_call
    def create_memory(self, nbytes: int, access: ki.Access = "readwrite") -> tuple[cl.Buffer, int]:
        buffer = cl.Buffer(self.context, _interop.ACCESS_FLAGS[access], nbytes)
        # Drivers put off allocating, and would report a lack of room from some later launch.
        cl.enqueue_migrate_mem_objects(self.queue, [buffer], cl.mem_migration_flags.CONTENT_UNDEFINED)
        return buffer, 0

    @driver_call
    def allocate(
        self, nbytes: int, memory: ki.MemoryKind = "device", access: ki.Access = "readwrite"
    ) -> Memory:
        self.require_own_process()
        if nbytes > self.cl_device.global_mem_size:
            raise self.no_room(nbytes, f"the device has {self.cl_device.global_mem_size}")
        if memory != "device":
            return self.with_room(self._share, nbytes, access)
        if access == "readwrite":
            return super().allocate(nbytes)
        try:
            return Memory(*self.with_room(self.create_memory, nbytes, access), nbytes)
        except MemoryError as error:
            raise self.no_room(nbytes, error) from None

    def _share(self, nbytes: int, access: ki.Access) -> Memory:
        try:
            host: Any = cl.fsvm_empty(self.context, nbytes, np.dtype(np.uint8), alignment=_ALIGNMENT)
        except cl.Error as error:
            raise self.no_room(nbytes, error) from None
        flags = _interop.ACCESS_FLAGS[access] | cl.mem_flags.USE_HOST_PTR
        return _SvmMemory(cl.Buffer(self.context, flags, hostbuf=host), 0, nbytes, host)

    def host_view(self, array: ki.DeviceArray) -> np.ndarray:
        if not isinstance(array.memory, _SvmMemory):
            return super().host_view(array)
        if afterwards := self.use(array, False):
            afterwards()
        return khronos.host_view(array, array.memory.owner)

    @driver_call
    def fill(self, dst: ki.DeviceArray, pattern: bytes) -> bool:
        if len(pattern) not in _PATTERN_SIZES or dst.offset % len(pattern):
            return False
        if dst.offset + dst.nbytes >= _FILL_LIMIT:
            return False
        queue, afterwards = self.threads.queue, self.use(dst, True)
        cl.enqueue_fill_buffer(queue.handle, dst.memory.handle, pattern, dst.offset, dst.nbytes)
        if afterwards:
            afterwards()
        return True

    def distance(self, first: Memory, second: Memory) -> int | None:
        return _interop.distance(first, second)

    # pyopencl's arrays

    @driver_call
    def adopt(self, foreign: Any) -> ki.DeviceArray | None:
        module = sys.modules.get("pyopencl.array")
        return _interop.from_pyopencl(self, foreign) if module and isinstance(foreign, module.Array) else None

    def to_pyopencl(self, array: ki.DeviceArray) -> "Array":
        """A pyopencl array over the same buffer, on the calling thread's queue."""
        return _interop.to_pyopencl(self, array)


@functools.cache
def _context_of(device: cl.Device) -> cl.Context:
    return cl.Context([device])


def _check_queue(queue: object, names_device: bool) -> None:
    if not isinstance(queue, cl.CommandQueue):
        raise ki.BackendError(f"queue= takes a pyopencl.CommandQueue, not {type(queue).__name__}")
    if names_device:
        raise ki.BackendError("queue= decides the device, so leave out platform= and device=")
    if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise ki.BackendError("queue= takes a queue that runs its work in order, and this one does not")


def _choose_program(device: cl.Device, program: str) -> tuple[int, int] | None:
    if program not in _PROGRAMS:
        raise ki.BackendError(f"program= must be one of {', '.join(map(repr, _PROGRAMS))}, not {program!r}")
    version = None if program == "c" else _devices.spirv_version(device)
    if program == "spirv" and version is None:
        raise ki.BackendError(
            f'the driver of {device.name} takes no SPIR-V with device-wide atomics. Use program="c" or "auto"'
        )
    return version
