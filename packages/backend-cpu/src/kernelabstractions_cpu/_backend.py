"""Memory and compilation. Launches return when they are done, so there is no queue."""

import platform
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelcompiler import CompilingBackend, Example, ir
from kernelcompiler.writers import simd

from . import _jit, _pool
from ._dispatch import NativeDispatcher
from ._executable import Executable

_ALIGNMENT = 64
_DLPACK_HOST = 1, 3  # kDLCPU, and kDLCUDAHost for pinned memory


class CpuBackend(CompilingBackend[Executable]):
    dlpack_device_types = _DLPACK_HOST
    dispatcher = NativeDispatcher

    def __init__(self, device: int = 0) -> None:
        self._use(simd.Machine.with_features(_jit.features(), _pool.thread_count()))
        super().__init__(device)

    def _use(self, machine: simd.Machine) -> None:
        self.machine = machine
        self.capabilities = ki.Capabilities(
            types=ki.ALL_TYPES,
            atomics=ki.ALL_ATOMICS,
            exact_float32=True,
            sub_group_size=machine.sub_group_size,
            ordered_sub_groups=True,
            compiled=True,
            host_arrays=True,
            unified_memory=True,
            max_group_size=1024,
            max_local_memory=1 << 20,
            compute_units=machine.threads,
            serial_groups=True,
        )

    @property
    def description(self) -> str:
        bits = 8 * self.machine.register_bytes
        return (
            f"{platform.machine()}, {f'{bits}-bit' if bits else 'no'} vectors, {self.machine.threads} threads"
        )

    def build(self, kernel: ir.Kernel, example: Example) -> Executable:
        prepared, machine = simd.prepare(kernel, example), self.machine
        return Executable(prepared.kernel, lambda: simd.write(prepared, machine), [*prepared.key, machine])

    def allocate(self, nbytes: int, memory: ki.MemoryKind, access: ki.Access) -> Any:
        try:
            block = np.empty(nbytes + _ALIGNMENT - 1, np.uint8)
        except ValueError:  # NumPy's word for a size past its own limit.
            raise MemoryError(f"cannot allocate {nbytes} bytes") from None
        start = -block.__array_interface__["data"][0] % _ALIGNMENT
        return block[start : start + nbytes]

    def copy(self, dst: Any, src: Any) -> None:
        dst.reshape(-1).view(np.uint8)[:] = src.reshape(-1).view(np.uint8)

    def synchronize(self) -> None:
        pass

    def adopt(self, foreign: Any) -> Any:
        if not hasattr(foreign, "__dlpack_device__"):
            return None
        if foreign.__dlpack_device__()[0] not in _DLPACK_HOST:
            raise TypeError(
                f"the cpu backend cannot use this {type(foreign).__name__}, which is on another device: "
                "move it with asarray(backend, x), or launch on get_backend(x)"
            )
        return np.from_dlpack(foreign)
