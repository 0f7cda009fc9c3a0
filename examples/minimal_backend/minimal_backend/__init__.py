"""A small but complete backend. Its device is an interpreter, and its memory is bytearrays."""

import threading
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelcompiler import CompilingBackend, Example, ir
from kernelcompiler.passes.collectives import lower_fills
from kernelcompiler.passes.lockstep import lockstep
from kernelcompiler.passes.lower import lower_integers

from .device import execute


class Pending(threading.local):
    """The first kernel error that this thread has not seen yet."""

    error: BaseException | None = None


class Program:
    """The code of one kernel, ready to run. A real backend would hold what its driver loaded."""

    def __init__(self, kernel: ir.Kernel, pending: Pending) -> None:
        self.kernel, self.pending = kernel, pending

    def run(self, arrays: tuple[Any, ...], numbers: tuple[Any, ...], geometry: ki.Geometry, **_: Any) -> None:
        buffers = [buffer for buffer in ir.buffers(self.kernel) if buffer.source]
        memory = {buffer: (array.memory, array.offset) for buffer, array in zip(buffers, arrays)}
        params = {param: ir.const(param.type, n) for param, n in zip(ir.params(self.kernel), numbers)}
        errors = execute(self.kernel, memory, params, geometry)
        if errors and self.pending.error is None:
            self.pending.error = errors[0]

    def inspect(self, stage: ki.Stage) -> str:
        return ir.to_text(self.kernel)  # This device runs the IR itself.


class MinimalBackend(CompilingBackend[Program]):
    # What is not declared is off: float16, float64, complex numbers, atomics and sub-groups.
    capabilities = ki.Capabilities(exact_float32=True, max_group_size=256, max_local_memory=16 * 1024)

    def __init__(self, device: int = 0) -> None:
        super().__init__(device)
        self.pending = Pending()

    def allocate(self, nbytes: int, memory: ki.MemoryKind, access: ki.Access) -> bytearray:
        return bytearray(nbytes)

    def copy(self, dst: Any, src: Any) -> None:
        if isinstance(dst, np.ndarray):
            self.synchronize()
        as_bytes(dst)[:] = as_bytes(src)

    def build(self, kernel: ir.Kernel, example: Example) -> Program:
        # Each pass leaves the device less to know about.
        return Program(lower_fills(lockstep(lower_integers(kernel, index=True, magic=False))), self.pending)

    def synchronize(self) -> None:
        # Work is complete as soon as it is queued, so only its error is left to hand over.
        error, self.pending.error = self.pending.error, None
        if error is not None:
            raise error


def as_bytes(array: Any) -> Any:
    if isinstance(array, ki.DeviceArray):
        return np.frombuffer(array.memory, np.uint8, array.nbytes, array.offset)
    return array.reshape(-1).view(np.uint8)


@ki.hookimpl
def kernelinterface_backend() -> ki.Plugin:
    return ki.Plugin(MinimalBackend, interface_version=1)
