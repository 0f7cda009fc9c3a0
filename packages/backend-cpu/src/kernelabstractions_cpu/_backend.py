"""Memory and compilation. Launches return when they are done, so there is no queue."""

import platform
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelcompiler import CompilingBackend, Example, Target, ir
from kernelcompiler.passes import simd
from kernelcompiler.runtime import tensors
from kernelcompiler.runtime.adoption import Adoptions
from kernelcompiler.writers.simd import write

from . import _cores, _jit, _loans
from ._dispatch import NativeDispatcher
from ._executable import Executable

_ALIGNMENT = 64


class CpuBackend(CompilingBackend[Executable]):
    dlpack_device_types = _loans.DLPACK_HOST
    dispatcher = NativeDispatcher
    target = Target(any_atomics=True)

    def __init__(self, device: int = 0) -> None:
        self._use(simd.Machine.with_features(_jit.features(), _cores.thread_count()))
        super().__init__(device)
        self.converter.adopt = Adoptions(_loans.adopt, tensors.state_reader).get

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
        scheduled = simd.lower(kernel, example, self.machine)
        parts = scheduled.kernel, lambda: write(scheduled), [scheduled.schedule]
        calls = _loans.announcements(example.guards.values())
        return _loans.AnnouncingExecutable(calls, *parts) if calls else Executable(*parts)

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
        return _loans.kept(self.converter.adopt(foreign))
