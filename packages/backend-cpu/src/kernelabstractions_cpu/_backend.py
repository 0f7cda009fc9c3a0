"""Memory and compilation. Launches return when they are done, so there is no queue."""

import ctypes
import functools
import math
import platform
from collections.abc import Callable
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelcompiler import Example, StoringBackend, Target, ir
from kernelcompiler.passes import simd
from kernelcompiler.runtime import cache, tensors
from kernelcompiler.runtime.lock import compiling
from kernelcompiler.runtime.native import jit
from kernelcompiler.signature import Facts
from kernelcompiler.writers.simd import write

from . import _cores, _loans
from ._dispatch import NativeDispatcher
from ._executable import CpuProgram

_ALIGNMENT = 64
_WORTH_ALIGNING = 1 << 15


class CpuBackend(StoringBackend[CpuProgram]):
    dlpack_device_types = _loans.DLPACK_HOST
    dispatcher = NativeDispatcher
    target = Target(routines=True, any_atomics=True, array_loops=True)

    def __init__(self, device: int = 0) -> None:
        threads = _cores.thread_count()
        self._use(simd.Machine.with_features(jit.features(), threads, **_cores.caches(threads)))
        super().__init__(device)
        self.converter.adopt = _loans.adopt

    def _use(self, machine: simd.Machine) -> None:
        self.machine, self.capabilities = machine, machine.capabilities()

    @property
    def description(self) -> str:
        bits = 8 * self.machine.register_bytes
        return (
            f"{platform.machine()}, {f'{bits}-bit' if bits else 'no'} vectors, {self.machine.threads} threads"
        )

    def stored_key(self) -> tuple[object, ...]:
        return *super().stored_key(), self.machine, jit.host()

    def build_stored(self, kernel: ir.Kernel, facts: Facts) -> tuple[simd.Scheduled, bytes]:
        """With the key of its machine code, which kernels share that differ only in names and lines."""
        return _keyed(simd.lower(kernel, facts, self.machine))

    def load_stored(self, code: tuple[simd.Scheduled, bytes], example: Example) -> CpuProgram:
        program = _load(*code)
        if rivals := code[0].rivals:
            program.race(
                [(functools.partial(_load_rival, rival), _most_items(rival.schedule)) for rival in rivals]
            )
        program.lent = _loans.lent_arrays(program.kernel, example.guards.values())
        return program

    def new_runner(self, options: ki.Options) -> ki.Runner:
        from ._programs import NativeRunner

        return NativeRunner(self, options)

    def routine_class(self) -> Any:
        from ._routines import CpuRoutine

        return CpuRoutine

    def allocate(self, nbytes: int, memory: ki.MemoryKind, access: ki.Access) -> Any:
        try:
            block = np.empty(nbytes + _ALIGNMENT - 1, np.uint8)
        except ValueError:  # NumPy's word for a size past its own limit.
            raise MemoryError(f"cannot allocate {nbytes} bytes") from None
        start = -ctypes.addressof(ctypes.c_char.from_buffer(block.data)) % _ALIGNMENT
        return block[start : start + nbytes]

    def allocator(self, shape: tuple[int, ...], dtype: Any, near_host: bool = False) -> Callable[[], Any]:
        if math.prod(shape) * dtype.itemsize < _WORTH_ALIGNING:
            return functools.partial(np.empty, shape, dtype)
        return super().allocator(shape, dtype)

    def copy(self, dst: Any, src: Any) -> None:
        dst.reshape(-1).view(np.uint8)[:] = src.reshape(-1).view(np.uint8)

    def synchronize(self) -> None:
        pass

    def adopt(self, foreign: Any) -> Any:
        return _loans.kept(self.converter.adopt(foreign))

    def call_on_tensors(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return tensors.call(function, args, keywords, _loans.quickest[_loans.adopt], _loans.as_tensor)


def _keyed(scheduled: simd.Scheduled) -> tuple[simd.Scheduled, bytes]:
    return scheduled, cache.digest([ir.to_text(scheduled.kernel, bare=True), scheduled.schedule])


def _load(scheduled: simd.Scheduled, key: bytes) -> CpuProgram:
    program = CpuProgram(scheduled.kernel, lambda: write(scheduled), [key])
    program.scheduled = scheduled
    return program


def _most_items(schedule: simd.Schedule) -> float:
    return schedule.few_items if schedule.few_items and not schedule.layouts[0].lanes else math.inf


def _load_rival(rival: simd.Scheduled) -> CpuProgram:
    return compiling(lambda: _load(*_keyed(simd.finish(rival))))
