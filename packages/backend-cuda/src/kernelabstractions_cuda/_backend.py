"""One NVIDIA GPU as a backend."""

import ctypes
import functools
import weakref
from collections import deque
from typing import Any

import numpy as np
from cuda.bindings import driver

import kernelinterface as ki
from kernelcompiler import Example, Target, ir
from kernelcompiler.passes import simt
from kernelcompiler.runtime.backend import QueuedBackend
from kernelcompiler.runtime.memory import Borrowed, Memory
from kernelcompiler.runtime.program import QueuedProgram, conclude
from kernelcompiler.runtime.queue import Event, HostArray
from kernelcompiler.writers import ptx

from . import _dlpack, _interop
from ._driver import Context, checked, device_count, version
from ._libraries import Adoptions
from ._program import CudaProgram
from ._stream import Stream

_UNLOAD_AFTER = 64


class CudaBackend(QueuedBackend[Stream]):
    dlpack_device_types = (_dlpack.CUDA, _dlpack.CUDA_MANAGED)
    target = Target(math=ptx.MATH)
    traits = ptx.DEVICE

    def __init__(self, device: int = 0) -> None:
        count = device_count()
        if isinstance(device, bool) or not isinstance(device, int | np.integer) or not 0 <= device < count:
            raise ki.BackendError(
                f"there is no CUDA device {device!r}: the driver has {count}, counted from 0"
            )
        self.device = int(device)
        self.context = context = Context(self.device)
        self._card = checked(driver.cuDeviceGetName, 256, context.device).partition(b"\0")[0].decode()
        self._level = 10 * context.attribute("COMPUTE_CAPABILITY_MAJOR") + context.attribute(
            "COMPUTE_CAPABILITY_MINOR"
        )
        if self._level < ptx.ARCHITECTURES[0]:
            raise ki.BackendError(
                f"the {self._card} has compute capability {self._level / 10}, but 7.0 is needed. "
                "Use the opencl backend on it"
            )
        self.architecture = max(known for known in ptx.ARCHITECTURES if known <= self._level)
        self.capabilities = _capabilities(context)
        self.adopt = Adoptions(functools.partial(_interop.adopt, self)).get  # type: ignore[method-assign]
        self.unused_modules: deque[Any] = deque()
        super().__init__(checked(driver.cuDeviceTotalMem, context.device))

    @property
    def description(self) -> str:
        return f"{self._card}, compute capability {self._level / 10}, CUDA driver {version()}"

    @property
    def stream(self) -> int:
        """The calling thread's `CUstream`, for other libraries."""
        return self.threads.queue.handle

    def devices(self) -> list[ki.Backend]:
        return [ki.backend(self.name, device=device) for device in range(device_count())]

    def open_queue(self) -> Stream:
        return Stream(self.context)

    def wait_event(self, event: Any) -> None:
        if isinstance(event, Event) and isinstance(event.queue, Stream):  # Another GPU's will do.
            self.threads.queue.follow(event.marker)
        else:
            event.wait()

    def build(self, kernel: ir.Kernel, example: Example) -> QueuedProgram:
        return super().build(ptx.expand_math(kernel), example)

    def load(self, lowered: simt.Lowered) -> CudaProgram:
        if (count := len(self.unused_modules)) >= _UNLOAD_AFTER:
            self.context.call(driver.cuCtxSynchronize)
            for _ in range(count):
                self.context.call(driver.cuModuleUnload, self.unused_modules.popleft())
        return CudaProgram(self, lowered)

    # Memory

    def create_memory(self, nbytes: int) -> tuple[int, int]:
        address = int(self.context.call(driver.cuMemAlloc, nbytes))
        return address, address

    def destroy_memory(self, handle: int) -> None:
        self.context.call(driver.cuMemFree, handle)

    def allocate(
        self, nbytes: int, memory: ki.MemoryKind = "device", access: ki.Access = "readwrite"
    ) -> Memory:
        """Memory that the host can address is not pooled, because the host would not wait its turn."""
        if memory == "device":
            return super().allocate(nbytes)
        self.require_own_process()
        if memory == "unified":
            flags, free = driver.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL, driver.cuMemFree
            address = int(self.context.call(driver.cuMemAllocManaged, nbytes, flags))
        else:
            flags, free = (
                driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP,
                driver.cuMemFreeHost,
            )
            address = int(self.context.call(driver.cuMemHostAlloc, nbytes, flags))
        host = (ctypes.c_char * nbytes).from_address(address)
        weakref.finalize(host, self.release, self.context.call, free, address).atexit = False
        return Borrowed(host, address, nbytes)

    def host_view(self, array: ki.DeviceArray) -> HostArray:
        host = array.memory.handle
        if not isinstance(host, ctypes.Array):
            return super().host_view(array)
        view = np.ndarray(
            array.shape, array.dtype, memoryview(host), array.offset if array.size else 0, array.strides
        )
        view.flags.writeable = array.writeable
        return view

    def fill(self, dst: ki.DeviceArray, pattern: bytes) -> bool:
        queue = self.threads.queue
        afterwards = dst.memory.enter(queue)
        filled = queue.fill(dst.memory.address + dst.offset, pattern, dst.size)
        conclude([afterwards])
        return filled

    def distance(self, first: Memory, second: Memory) -> int | None:
        bytes_apart = second.address - first.address
        return bytes_apart if -second.size < bytes_apart < first.size else None

    # Other libraries

    def export(self, array: ki.DeviceArray, protocol: str) -> Any:
        match protocol:
            case "__dlpack__":
                return functools.partial(_interop.dlpack, self, array)
            case "__dlpack_device__":
                return lambda: (_dlpack.CUDA, self.device)
            case "__cuda_array_interface__":
                return _interop.array_interface(self, array)
        return super().export(array, protocol)


def _capabilities(context: Context) -> ki.Capabilities:
    x, y, z = (context.attribute(f"MAX_BLOCK_DIM_{axis}") for axis in "XYZ")
    return ki.Capabilities(
        types=ki.ALL_TYPES,
        atomics=ki.ALL_ATOMICS,
        exact_float32=True,
        compiled=True,
        sub_group_size=32,
        ordered_sub_groups=True,
        # Without concurrent access, the host would crash on unified memory while any kernel runs.
        unified_memory=bool(context.attribute("CONCURRENT_MANAGED_ACCESS")),
        pinned_memory=bool(context.attribute("CAN_MAP_HOST_MEMORY")),
        max_group_size=context.attribute("MAX_THREADS_PER_BLOCK"),
        max_group_shape=(x, y, z),
        max_local_memory=context.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        compute_units=context.attribute("MULTIPROCESSOR_COUNT"),
    )
