"""A kernel's code on the device, and its launch."""

import struct
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from cuda.bindings import driver

import kernelinterface as ki
from kernelcompiler.lowered import Launch, Lowered
from kernelcompiler.passes.remarks import Remark
from kernelcompiler.runtime import cache
from kernelcompiler.runtime.memory import Memory
from kernelcompiler.runtime.plans import PlanBuilder
from kernelcompiler.runtime.program import QueuedProgram
from kernelcompiler.writers import ptx
from kernelcompiler.writers.names import entry_point

from ._driver import DeviceContext, failure
from ._launch import Blocks, Calls
from ._sharing import Lent
from ._stream import Stream

if TYPE_CHECKING:
    from ._backend import CudaBackend

_LOG_BYTES = 1 << 14


def assemble(backend: "CudaBackend", lowered: Lowered) -> bytes:
    """Its PTX."""
    needed, limit = ptx.local_bytes(lowered.kernel), backend.capabilities.max_local_memory
    if needed > limit:
        raise ValueError(
            f"kernel {lowered.kernel.name} needs {needed} bytes of local memory, but the limit is {limit}"
        )
    text = ptx.write_llvm(lowered)
    return cache.fetch(
        ("ptx", text, backend.architecture, ptx.LLVM_VERSION),
        lambda: ptx.assemble(text, backend.architecture).encode(),
    )


class CudaProgram(QueuedProgram):
    def __init__(self, backend: "CudaBackend", lowered: Lowered, code: bytes) -> None:
        super().__init__(backend, lowered)
        self._captures, self.intervenes = backend.captures, backend.captures.intervene
        self._ptx, kernel, context = code, lowered.kernel, backend.context
        self._context, module = context, _load(context, code)
        weakref.finalize(self, backend.unused_modules.append, module)
        self._function = context.call(driver.cuModuleGetFunction, module, entry_point(kernel.name).encode())
        self._blocks = Blocks(self._function, 8 if lowered.arguments.indirect else lowered.arguments.size)
        self._dynamic_bytes = ptx.dynamic_local_bytes(kernel)
        if self._dynamic_bytes:
            attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            context.call(driver.cuFuncSetAttribute, self._function, attribute, self._dynamic_bytes)

    def run(
        self, arrays: tuple[Any, ...], numbers: tuple[Any, ...], geometry: ki.Geometry, **options: Any
    ) -> None:
        captures = self._captures
        if captures.intervene():
            if stream := captures.stream():
                return captures.record(self, stream, arrays, numbers, geometry)
            self.backend.synchronize()  # A graph has failed.
        backend: Any = self.backend
        if any(type(array.allocation.memory) is Lent for array in arrays):
            return backend.on_queue(backend.guest(), super().run, arrays, numbers, geometry)
        super().run(arrays, numbers, geometry)

    def prepare(self, launch: Launch) -> Calls:
        return Calls(self._blocks, launch, self._dynamic_bytes)

    def enqueue(self, queue: Stream, launch: Calls, memories: list[Memory], block: Any) -> None:
        place, call = launch.by_stream.get(queue.handle) or launch.add(queue.handle)
        place[:] = block if type(block) is bytes else block.address.to_bytes(8, "little")
        if call():
            self._try_again(queue, call)

    def plan_enqueue(
        self, plan: PlanBuilder, queue: int, launch: Calls, memories: list[Any], fields: list[Any]
    ) -> None:
        both = plan.step("memo", launch.by_stream, plan.attribute(queue, "handle"), launch.add)
        place, call = (plan.step("element", both, position) for position in range(2))
        pack_into = struct.Struct(self.lowered.arguments.format).pack_into
        plan.test("call", pack_into, place, 0, *fields, expects=False)
        plan.commit()
        plan.step("call_if", plan.step("call", call), self._try_again, queue, call)

    def _try_again(self, queue: Stream, call: Callable[[], int]) -> None:
        """Nearly always the context is current, and it is cheaper to try than to ask."""
        status = queue.context.attempt(call)
        if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY and not self._captures.stream():
            self.backend.make_room()  # For its private arrays.
            status = queue.context.attempt(call)
        if status:
            raise failure(driver.CUresult(status), f"the launch of kernel {self.kernel.name}")

    def findings(self, survey: Any) -> Iterable[Remark]:
        from kernelcompiler.runtime.explanation import simt

        names = driver.CUfunction_attribute
        registers, memory = (
            self._context.call(driver.cuFuncGetAttribute, name, self._function)
            for name in (names.CU_FUNC_ATTRIBUTE_NUM_REGS, names.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)
        )
        return simt.find(survey, self.lowered, self._ptx.decode(), registers, memory)

    def inspect(self, stage: ki.Stage) -> str:
        return ptx.write_llvm(self.lowered) if stage == "llvm" else self._ptx.decode()


def _load(context: DeviceContext, code: bytes) -> Any:
    """The driver compiles PTX for the card, and keeps the result in a disk cache of its own."""
    log = bytearray(_LOG_BYTES)
    options = [
        driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
        driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
    ]
    try:
        return context.call(driver.cuModuleLoadDataEx, code + b"\0", len(options), options, [log, _LOG_BYTES])
    except ki.BackendError as error:
        text = log.partition(b"\0")[0].decode(errors="replace")
        raise ki.BackendError(f"{error}\n{text}".rstrip()) from None
