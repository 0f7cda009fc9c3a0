"""One NVIDIA GPU as a backend."""

import ctypes
import dataclasses
import functools
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import llvmlite
import numpy as np
from cuda.bindings import driver

import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.lowered import Lowered, reports
from kernelcompiler.runtime import tensors
from kernelcompiler.runtime.backend import QueuedBackend
from kernelcompiler.runtime.memory import Borrowed, Memory, Pool
from kernelcompiler.runtime.program import conclude
from kernelcompiler.runtime.queue import Event, HostArray
from kernelcompiler.runtime.report_buffer import ReportBuffer, ReportMemory
from kernelcompiler.signature import Facts
from kernelcompiler.writers import ptx

from . import _dlpack, _guests, _interop, _libraries
from ._capture import Captures
from ._driver import DeviceContext, checked, device_count, device_holding, version
from ._program import CudaProgram, assemble
from ._sharing import Lent
from ._stream import Stream

_UNLOAD_AFTER = 64
_SMALL_DOWNLOAD = 1 << 14


class CudaBackend(QueuedBackend[Stream]):
    dlpack_device_types = (_dlpack.CUDA, _dlpack.CUDA_MANAGED)
    target = ptx.TARGET

    def __init__(self, device: int = 0) -> None:
        count = device_count()
        if isinstance(device, bool) or not isinstance(device, int | np.integer) or not 0 <= device < count:
            raise ki.BackendError(
                f"there is no CUDA device {device!r}: the driver has {count}, counted from 0"
            )
        self.device = int(device)
        self.context = context = DeviceContext(self.device)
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
        self.capabilities, self.traits = _capabilities(context), ptx.device_for(self.architecture)
        self.captures = Captures(self)
        self.unused_modules: deque[Any] = deque()
        super().__init__(checked(driver.cuDeviceTotalMem, context.device))
        if self.capabilities.pinned_memory:
            self.host_pool = Pool(self._pinned, lambda handle: None, self.make_room, 64 * _SMALL_DOWNLOAD)
        self.converter.adopt = _interop.Adopter(self).adopt
        self.converter.upload = functools.partial(self._at_home, self.converter.upload)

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

    def synchronize(self) -> None:
        self.captures.refuse("a wait")
        self._wait()

    def _wait(self) -> None:
        super().synchronize()
        self.threads.queue.visited.clear()  # A guest has none, so the call that it serves goes on.

    def record_event(self) -> Event:
        """It covers the work on PyTorch's and CuPy's current streams too."""
        self.captures.refuse("an event")
        queue = self.threads.queue
        for stream in _libraries.current_streams(self.device).values():
            queue.follow(queue.mark(stream))
        return super().record_event()

    def wait_event(self, event: Any) -> None:
        self.captures.refuse("an event")
        if isinstance(event, Event) and isinstance(event.queue, Stream):  # Another GPU's will do.
            queue = self.threads.queue
            queue.follow(event.marker)
            for stream in _libraries.current_streams(self.device).values():
                queue.lead(stream)
        else:
            event.wait()

    def new_runner(self, options: ki.Options) -> ki.Runner:
        from ._graphs import GraphRunner

        return GraphRunner(self, options)

    def routine_class(self) -> Any:
        from ._routines import CudaRoutine

        return CudaRoutine

    def stored_key(self) -> tuple[object, ...]:
        return *super().stored_key(), self.architecture, ptx.LLVM_VERSION, llvmlite.__version__

    def build_stored(self, kernel: ir.Kernel, facts: Facts) -> tuple[Lowered, bytes]:
        lowered = super().build_stored(kernel, facts)
        return lowered, assemble(self, lowered)

    def load(self, code: tuple[Lowered, bytes]) -> CudaProgram:  # type: ignore[override]
        if (count := len(self.unused_modules)) >= _UNLOAD_AFTER and not self.captures.stream():
            self.context.call(driver.cuCtxSynchronize)
            for _ in range(count):
                self.context.call(driver.cuModuleUnload, self.unused_modules.popleft())
        return CudaProgram(self, *code)

    # Memory

    def create_memory(self, nbytes: int) -> tuple[int, int]:
        address = int(self.context.call(driver.cuMemAlloc, nbytes))
        return address, address

    def unpooled(self, nbytes: int) -> Memory:
        """It is never freed."""
        return Memory(*self.create_memory(nbytes), nbytes)

    def destroy_memory(self, handle: int) -> None:
        self.context.call(driver.cuMemFree, handle)

    def allocate(
        self, nbytes: int, memory: ki.MemoryKind = "device", access: ki.Access = "readwrite"
    ) -> Memory:
        """Memory that the host can address is not pooled, because the host would not wait its turn."""
        if (lend := self.threads.queue.lend) and memory == "device":
            return lend(ki.DeviceArray(self, ki.Allocation(None), (nbytes,), np.dtype(np.uint8))).memory
        self.captures.refuse("an allocation", is_recordable=True)
        if memory == "device":
            return super().allocate(nbytes)
        self.require_own_process()
        try:
            return self.with_room(self._addressable, nbytes, memory)
        except MemoryError as error:
            raise self.no_room(nbytes, error) from None

    def _addressable(self, nbytes: int, memory: ki.MemoryKind) -> Memory:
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

    def report_buffer(self, nbytes: int) -> ReportMemory:
        return self._at_home(lambda: self.with_bell(self.scratch(nbytes), self.threads.queue))

    def with_bell(self, buffer: Memory, queue: Stream) -> ReportMemory:
        """Tell the kernels that report to `buffer` where to ring: with no bell, its own first word."""
        bell = self._addressable(4, "pinned") if self.capabilities.pinned_memory else None
        place = np.array([((bell or buffer).address - buffer.address) // 4], np.int64)
        queue.write(buffer, 8 * reports.BELL, place)
        queue.hold(place)
        return buffer, memoryview(bell.handle).cast("B").cast("I") if bell else None

    def host_view(self, array: ki.DeviceArray) -> HostArray:
        host = array.memory.handle
        if not isinstance(host, ctypes.Array):
            return super().host_view(array)
        conclude([self.use(array, False)])
        view = np.ndarray(
            array.shape, array.dtype, memoryview(host), array.offset if array.size else 0, array.strides
        )
        view.flags.writeable = array.writeable
        return view

    def copy(self, dst: ki.DeviceArray | HostArray, src: ki.DeviceArray | HostArray) -> None:
        if self.threads.queue.is_recording and type(dst) is type(src):
            from kernelcompiler.runtime.programs.recording import copy_by_kernel

            return copy_by_kernel(dst, src)
        self.captures.refuse_unless_lent("a copy", dst, src)
        if isinstance(dst, np.ndarray) and dst.nbytes <= _SMALL_DOWNLOAD and self.host_pool:
            return self._fetch(dst, src)
        super().copy(dst, src)

    def _fetch(self, dst: HostArray, src: Any) -> None:
        """The driver's copy to pageable memory blocks, so it must follow a wait. This one can precede it."""
        queue, memory = self.threads.queue, src.memory
        if memory.pool is self.host_pool:
            self._wait()
            dst[...] = np.ndarray(dst.shape, dst.dtype, memory.handle, src.offset)
            return
        host, address = landing = queue.landings.pop() if queue.landings else self._pinned(_SMALL_DOWNLOAD)
        try:
            afterwards = self.use(src, False)
            queue.move(address, memory.address + src.offset, dst.nbytes)
            if afterwards:
                afterwards()
            self._wait()
            dst[...] = np.ndarray(dst.shape, dst.dtype, host)
        finally:
            queue.landings.append(landing)

    def _pinned(self, nbytes: int) -> tuple[Any, int]:
        memory = self.with_room(self._addressable, nbytes, "pinned")
        return memory.handle, memory.address

    def fill(self, dst: ki.DeviceArray, pattern: bytes) -> bool:
        if self.threads.queue.is_recording:
            return False
        self.captures.refuse_unless_lent("a fill", dst)
        queue, afterwards = self.threads.queue, self.use(dst, True)
        filled = queue.fill(dst.memory.address + dst.offset, pattern, dst.size)
        conclude([afterwards])
        return filled

    def distance(self, first: Memory, second: Memory) -> int | None:
        bytes_apart = second.address - first.address
        return bytes_apart if -second.size < bytes_apart < first.size else None

    # Other libraries

    @classmethod
    def locate(cls, foreign: Any) -> int | None:
        if not (interface := getattr(foreign, "__cuda_array_interface__", None)):
            return None
        device_count()
        return device_holding(address) if (address := interface["data"][0]) else 0

    def adopt(self, foreign: Any) -> ki.DeviceArray | None:
        array = self.converter.adopt(foreign)
        return None if array is None else _interop.kept(array)

    def call_on_tensors(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """It runs on PyTorch's current stream, and allocates from PyTorch's pool."""
        adopt = self.converter.adopt
        return self.on_queue(self.guest(), tensors.call, function, args, keywords, adopt, _interop.as_tensor)

    def reports_on(self, stream: int) -> ReportBuffer:
        """Where this thread's next launch on another library's stream must report, even in a capture.

        It raises any error that is pending. The thread's waits then cover the work on that stream.
        """
        home, handle = self.threads.queue.home, stream or _libraries.LEGACY
        if (home.visited.get(handle) or _guests.visit(self, home, handle)).is_captured():
            return self.captures.reports()
        if self.context.graph_alarm[0]:
            super().synchronize()
        if (reports := home.reports).alarm[0]:
            reports.collect()
            reports.deliver()
        return reports

    guest, new_tensor = _guests.current, _interop.new_tensor

    def on_queue(self, queue: Stream, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function, with another of this thread's queues in the place of its usual one."""
        threads = self.threads
        usual, threads.queue = threads.queue, queue
        try:
            return function(*args)
        finally:
            threads.queue = usual

    def _at_home(self, function: Callable[..., Any], *args: Any) -> Any:
        return self.on_queue(self.threads.queue.home, function, *args)

    def use(self, array: ki.DeviceArray, written: bool) -> Callable[[], None] | None:
        queue: Any = self.threads.queue
        if queue.home is queue or type(array.memory) is Lent:
            return super().use(array, written)
        return queue.enter_home(self._at_home(super().use, array, written))

    def export(self, array: ki.DeviceArray, protocol: str) -> Any:
        match protocol:
            case "__dlpack__":
                return functools.partial(_interop.dlpack, self, array)
            case "__dlpack_device__":
                return lambda: (_dlpack.CUDA, self.device)
            case "__cuda_array_interface__":
                return _interop.array_interface(self, array)
        return super().export(array, protocol)


def _capabilities(context: DeviceContext) -> ki.Capabilities:
    x, y, z = (context.attribute(f"MAX_BLOCK_DIM_{axis}") for axis in "XYZ")
    return dataclasses.replace(
        ptx.CAPABILITIES,
        # Without concurrent access, the host would crash on unified memory while any kernel runs.
        unified_memory=bool(context.attribute("CONCURRENT_MANAGED_ACCESS")),
        pinned_memory=bool(context.attribute("CAN_MAP_HOST_MEMORY")),
        max_group_size=context.attribute("MAX_THREADS_PER_BLOCK"),
        max_group_shape=(x, y, z),
        max_local_memory=context.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        compute_units=context.attribute("MULTIPROCESSOR_COUNT"),
    )
