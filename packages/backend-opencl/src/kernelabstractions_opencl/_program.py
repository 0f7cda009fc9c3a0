"""Building a kernel's program, and queueing its launches."""

import functools
import os
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import pyopencl as cl

# Its Program adds a cache of its own, include paths, and warnings about drivers' chatter.
from pyopencl._cl import _Program, enqueue_nd_range_kernel

import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.runtime import cache
from kernelcompiler.runtime.khronos import Code, KhronosProgram
from kernelcompiler.runtime.memory import Memory
from kernelcompiler.runtime.plans import PlanBuilder

from ._devices import is_nvidia, is_pocl, newer_c
from ._queue import OpenCLQueue, driver_call, translate

if TYPE_CHECKING:
    from ._backend import OpenCLBackend

# pyopencl makes no kernel if it cannot create its own cache. This is what PYOPENCL_NO_CACHE sets.
if not os.access(os.path.expanduser("~"), os.W_OK):
    cl._PYOPENCL_NO_CACHE = True


class OpenCLProgram(KhronosProgram):
    def __init__(self, backend: "OpenCLBackend", code: Code) -> None:
        super().__init__(backend, code, backend.spirv)
        given = code.for_driver(backend.spirv)
        program = build(backend.context, backend.cl_device, given, self._options(backend.cl_device))
        arguments = code.lowered.arguments
        count = arguments.handles + arguments.indirect
        # Each queue has one of its own, so that a launch takes no lock.
        self._objects: defaultdict[object, _KernelObject] = defaultdict(
            functools.partial(_KernelObject, program, code.entry_point, count)
        )
        most: Any = self._objects[backend.threads.queue].handle.get_work_group_info(
            cl.kernel_work_group_info.WORK_GROUP_SIZE, backend.cl_device
        )
        # NVIDIA's driver says 256 of every kernel, but fits one with a fixed group to that.
        if not (self.kernel.group and is_nvidia(backend.cl_device)):
            code.limit_groups(most)

    def _options(self, device: cl.Device) -> str:
        has_fence = ir.Fence in map(type, ir.walk(self.kernel.body)) and not is_nvidia(device)
        language = newer_c(device) if self.code.sub_group_size or has_fence else "CL1.2"
        options = [] if self.spirv else [f"-cl-std={language}"]
        if self.kernel.fastmath:  # The stronger options give up NaN and inf.
            options.append("-cl-mad-enable")
        elif self.backend.capabilities.exact_float32:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        return " ".join(options)

    def enqueue(self, queue: OpenCLQueue, launch: Any, memories: list[Memory], block: Any) -> None:
        if type(block) is not bytes:
            memories, block = [*memories, block], None
        self._objects[queue].enqueue(queue, launch, memories, [memory.serial for memory in memories], block)

    def plan_enqueue(
        self, plan: PlanBuilder, queue: int, launch: Any, memories: list[Any], fields: list[Any]
    ) -> None:
        serials = plan.step("list", *(plan.attribute(memory, "serial") for memory in memories))
        parts = queue, launch, plan.step("tuple", *memories), serials, plan.step("call", self._pack, *fields)
        plan.commit()
        plan.step("call", _KernelObject.enqueue, plan.step("item", self._objects, queue), *parts)


class _KernelObject:
    """It keeps its arguments, so only those that change are set."""

    @driver_call
    def __init__(self, program: _Program, name: str, count: int) -> None:
        self.handle: Any = cl.Kernel(program, name)
        self._positions = [slot // 2 for slot in range(2 * count)]
        self._serials: list[int] | None = None
        self._block: object = None

    def enqueue(self, queue: OpenCLQueue, launch: Any, memories: Any, serials: list[int], block: Any) -> None:
        """pyopencl's public calls would take longer than all the rest: 20 µs to recognise bytes."""
        try:
            if serials != self._serials:
                self._serials = None
                numbered: list[Any] = self._positions.copy()
                numbered[1::2] = [memory.handle for memory in memories]
                self.handle._set_arg_multi(tuple(numbered))
                self._serials = serials
            if block != self._block:
                self._block = None
                self.handle._set_arg_buf(len(memories), block)
                self._block = block
            if queue.timer:
                return queue.launch_timed(self.handle, launch)
            enqueue_nd_range_kernel(queue.handle, self.handle, launch[0], launch[1])
        except cl.Error as error:
            raise translate(error) from None


def build(context: cl.Context, device: cl.Device, code: str | bytes, options: str) -> _Program:
    """A built program, from OpenCL C or SPIR-V."""
    built = []

    def from_code() -> Any:
        create: Any = _Program if isinstance(code, str) else cl._cl._create_program_with_il  # Not on macOS.
        return _built(create(context, code), device, options)

    def binary() -> bytes:
        built.append(program := from_code())
        devices, binaries = (
            program.get_info(cl.program_info.DEVICES),
            program.get_info(cl.program_info.BINARIES),
        )
        return bytes(binaries[devices.index(device)])

    if is_pocl(device):  # It has a cache, and would compile a second time to make a binary.
        return from_code()
    driver = device.platform.version, device.name, device.version, device.driver_version, device.extensions
    stored = cache.fetch((code, options, *driver), binary)
    if built:
        return built[0]
    try:
        return _built(_Program(context, [device], [stored]), device, options)
    except (cl.Error, ki.BackendError):  # A driver may refuse what it made on another processor.
        return from_code()


def _built(program: Any, device: cl.Device, options: str) -> _Program:
    try:
        program._build(options=options.encode(), devices=[device])
    except cl.Error as error:
        log = program.get_build_info(device, cl.program_build_info.LOG)
        raise ki.BackendError(
            f"the OpenCL driver of {device.name} failed to build a kernel ({error}). Its log:\n{log}"
        ) from None
    return program
