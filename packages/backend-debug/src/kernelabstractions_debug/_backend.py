"""The backend: its memory, and the errors and output that each thread has yet to see."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelcompiler import Example, StoringBackend, Target, ir
from kernelcompiler.signature import FUNCTION, Facts

from ._arithmetic import JUNK_BYTE
from ._memory import Array
from ._program import CAPABILITIES, Interpreter
from ._queues import DebugEvent, Queues, Use
from ._source import write

# Junk in more than this would commit pages that a kernel may never touch.
_MAX_JUNK = 1 << 24


class _DebugProgram(Interpreter):
    def __init__(self, kernel: ir.Kernel, backend: "DebugBackend", function: object, written: Any) -> None:
        super().__init__(kernel, backend.capabilities, function, written)
        self.queues = backend.queues
        self.roles = [
            (buffer in self.usage.written, f"{buffer.name} of the kernel {kernel.name}")
            for buffer in ir.buffers(kernel)
            if buffer.source
        ]

    def run(
        self, arrays: tuple[Any, ...], numbers: tuple[Any, ...], geometry: ki.Geometry, **options: Any
    ) -> None:
        arguments = dict(zip(self.parameters, (*map(_on_host, arrays), *numbers)))
        with self.queues.working(_uses(arrays, self.roles), is_launch=True) as queue:
            self.execute(arguments, geometry, queue)


class DebugBackend(StoringBackend[_DebugProgram]):
    name = "debug"
    capabilities = CAPABILITIES
    target = Target(optimize=False, trace=True, math=frozenset(ir.ops.MATH), any_atomics=True)

    def __init__(self, device: int = 0) -> None:
        super().__init__(device)
        self.queues = Queues()

    @property
    def description(self) -> str:
        return "kernels interpreted in Python, with race detection"

    def build_stored(self, kernel: ir.Kernel, facts: Facts) -> tuple[ir.Kernel, Any]:
        return kernel, write(kernel)

    def load_stored(self, code: tuple[ir.Kernel, Any], example: Example) -> _DebugProgram:
        return _DebugProgram(code[0], self, example[FUNCTION], code[1])

    def allocate(self, nbytes: int, memory: ki.MemoryKind, access: ki.Access) -> Array:
        block = np.empty(nbytes, np.uint8)
        block[:_MAX_JUNK] = JUNK_BYTE
        return block

    def copy(self, dst: Any, src: Any) -> None:
        roles = (True, "the destination of a copy"), (False, "the source of a copy")
        with self.queues.working(_uses((dst, src), roles), is_launch=False):
            _bytes(dst)[:] = _bytes(src)
        if isinstance(dst, np.ndarray):
            self.synchronize()

    def fill(self, dst: ki.DeviceArray, pattern: bytes) -> bool:
        element = np.dtype(f"u{len(pattern)}" if len(pattern) in (1, 2, 4, 8) else f"V{len(pattern)}")
        with self.queues.working([Use.of(dst, True, "the destination of a fill")], is_launch=False):
            _bytes(dst).view(element)[:] = np.frombuffer(pattern, element)
        return True

    def synchronize(self) -> None:
        self.queues.synchronize()

    def record_event(self) -> DebugEvent:
        return DebugEvent(self.queues.current)

    def wait_event(self, event: Any) -> None:
        if isinstance(event, DebugEvent):
            self.queues.follow(event)
        else:
            event.wait()


def _uses(arrays: Sequence[Any], roles: Sequence[tuple[bool, str]]) -> list[Use]:
    return [Use.of(array, *role) for array, role in zip(arrays, roles) if isinstance(array, ki.DeviceArray)]


def _on_host(array: Any) -> Array:
    if isinstance(array, np.ndarray):
        return array
    memory = array.memory
    if not array.size:
        return np.empty(array.shape, array.dtype)
    return np.ndarray(array.shape, array.dtype, memory, array.offset, array.strides)


def _bytes(array: Any) -> Array:
    return np.asarray(_on_host(array)).reshape(-1).view(np.uint8)
