"""One SYCL device and its memory."""

import functools
from typing import Any

import dpctl
import dpctl.memory
import numpy as np

import kernelinterface as ki
from kernelcompiler.runtime import khronos
from kernelcompiler.runtime.memory import Borrowed, Memory
from kernelcompiler.runtime.program import conclude

from ._queue import SyclProgram, SyclQueue

_ALIGNMENT = 128
_MEMORY = {
    "device": dpctl.memory.MemoryUSMDevice,
    "unified": dpctl.memory.MemoryUSMShared,
    "pinned": dpctl.memory.MemoryUSMHost,
}
_DRIVERS = (dpctl.backend_type.level_zero, dpctl.backend_type.opencl)  # Those that take SPIR-V.
_SUB_GROUP_SIZE = 16


@functools.cache
def _devices() -> list[dpctl.SyclDevice]:
    """GPUs first, and Level Zero before OpenCL."""
    with khronos.installed_runtime():
        found = [device for device in dpctl.get_devices() if device.backend in _DRIVERS]
    usable = [device for device in found if device.has_aspect_usm_device_allocations]
    return sorted(usable, key=lambda device: (not device.is_gpu, _DRIVERS.index(device.backend)))


def _describe(device: dpctl.SyclDevice) -> khronos.Hardware:
    return khronos.Hardware(
        cpu=device.is_cpu,
        float64=device.has_aspect_fp64,
        atomics64=device.has_aspect_atomic64,
        exact_float32=False,  # dpctl cannot tell.
        shared_memory=device.has_aspect_usm_shared_allocations and device.has_aspect_usm_host_allocations,
        sub_group_size=_SUB_GROUP_SIZE if _SUB_GROUP_SIZE in device.sub_group_sizes else None,
        max_group_size=device.max_work_group_size,
        max_group_shape=device.max_work_item_sizes3d[::-1],
        max_local_memory=device.local_mem_size,
        max_argument_bytes=1024,  # The least that SYCL allows.
        compute_units=device.max_compute_units,
        max_launch=2**31 - 1,  # dpctl is built to count a launch's items in an int.
    )


class OneAPIBackend(khronos.KhronosBackend[SyclQueue]):
    def __init__(self, device: int = 0) -> None:
        if not (found := _devices()):
            raise ki.BackendError(
                "no SYCL device was found. Install the Level Zero driver of an Intel GPU or, to run on the "
                "CPU: pip install intel-opencl-rt intel-cmplr-lib-rt"
            )
        if not khronos.is_position(device, found):
            listed = "; ".join(f"{position}: {choice.name}" for position, choice in enumerate(found))
            raise ki.BackendError(f"there is no SYCL device {device!r}. The choices are {listed}")
        self.device, self.sycl_device = int(device), found[device]
        super().__init__(_describe(self.sycl_device), self.sycl_device.global_mem_size)

    @property
    def description(self) -> str:
        device = self.sycl_device
        return f"{device.name.strip()}, through {device.backend.name} {device.driver_version}"

    def devices(self) -> list[ki.Backend]:
        return [ki.backend(self.name, device=position) for position in range(len(_devices()))]

    @property
    def queue(self) -> dpctl.SyclQueue:
        """The calling thread's."""
        return self.threads.queue.handle

    def open_queue(self) -> SyclQueue:
        return SyclQueue(dpctl.SyclQueue(self.sycl_device, property="in_order"))

    def load(self, code: khronos.Code) -> SyclProgram:  # type: ignore[override]
        return SyclProgram(self, code)

    def create_memory(self, nbytes: int, memory: ki.MemoryKind = "device") -> tuple[Any, int]:
        try:
            return _MEMORY[memory](nbytes, alignment=_ALIGNMENT, queue=self.queue), 0
        except (dpctl.memory.USMAllocationError, OverflowError) as error:
            raise MemoryError(str(error)) from None

    def allocate(
        self, nbytes: int, memory: ki.MemoryKind = "device", access: ki.Access = "readwrite"
    ) -> Memory:
        if memory == "device":
            return super().allocate(nbytes)
        try:
            return Borrowed(*self.with_room(self.create_memory, nbytes, memory), nbytes)
        except MemoryError as error:
            raise self.no_room(nbytes, error) from None

    def host_view(self, array: ki.DeviceArray) -> np.ndarray:
        handle = array.memory.handle
        if isinstance(handle, dpctl.memory.MemoryUSMDevice):
            return super().host_view(array)
        conclude([self.use(array, False)])
        return khronos.host_view(array, handle)
