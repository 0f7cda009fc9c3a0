"""Backends that compile for a device which need not be there, for `inspect` and `explain`.

Their arrays have a shape and a dtype, and no memory: make them with `allocate`, at any size.
"""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any, NoReturn

import numpy as np

import kernelinterface as ki

from . import ir
from .passes import simd, simt
from .passes.remarks import Remark
from .runtime import explanation, khronos
from .runtime.compiling import CompilingBackend
from .signature import Example
from .target import Target
from .writers import ptx as ptx_writer
from .writers import simd as simd_writer

__all__ = ["llvm", "opencl_c", "ptx", "spirv"]

GPU = khronos.Hardware(False, True, True, True, False, 16, 1024, (1024,) * 3, 1 << 16, 2048, 64)
"""What `spirv` and `opencl_c` compile for, unless told otherwise."""


@dataclasses.dataclass(eq=False)
class Listing:
    """A `Program` that can only be read."""

    kernel: ir.Kernel
    text: Callable[[ki.Stage], str]
    findings: Callable[[explanation.Survey], Iterable[Remark]]

    def run(self, *_: Any, **options: Any) -> None:
        _refuse("run a kernel")

    def inspect(self, stage: ki.Stage) -> str:
        return self.text(stage)


class OfflineBackend(CompilingBackend[Listing]):
    name = "offline"

    def __init__(
        self, target: Target, capabilities: ki.Capabilities, write: Callable[[ir.Kernel, Example], Listing]
    ) -> None:
        self.target, self.capabilities, self._write = target, capabilities, write
        super().__init__()

    def build(self, kernel: ir.Kernel, example: Example) -> Listing:
        return self._write(kernel, example)

    def allocate(self, nbytes: int, memory: ki.MemoryKind, access: ki.Access) -> Any:
        return np.empty(nbytes, np.uint8) if self.capabilities.host_arrays else object()

    def copy(self, dst: Any, src: Any) -> None:
        """Data may go to the device, as a kernel's captured tables do, since code never depends on it."""
        if isinstance(dst, np.ndarray):
            _refuse("read an array")

    def synchronize(self) -> None:
        pass

    def __reduce__(self) -> NoReturn:
        raise TypeError("an offline backend cannot be pickled: make another")


def ptx(architecture: int = 90, **capabilities: Any) -> OfflineBackend:
    """As the cuda backend compiles for this compute capability. Keywords replace an H100's `Capabilities`."""
    if architecture not in ptx_writer.ARCHITECTURES:
        raise ValueError(f"architecture must be one of {ptx_writer.ARCHITECTURES}, not {architecture!r}")
    card = dataclasses.replace(ptx_writer.CAPABILITIES, **capabilities)

    def write(kernel: ir.Kernel, example: Example) -> Listing:
        lowered = simt.lower(kernel, example, ptx_writer.device_for(architecture), card)
        text = ptx_writer.write_llvm(lowered)
        native = functools.partial(ptx_writer.assemble, text, architecture)
        return Listing(
            lowered.kernel,
            lambda stage: text if stage == "llvm" else native(),
            lambda survey: explanation.simt.find(survey, lowered, native()),
        )

    return OfflineBackend(ptx_writer.TARGET, card, write)


def spirv(version: tuple[int, int] = khronos.NEWEST_SPIRV, **hardware: Any) -> OfflineBackend:
    """As the opencl and oneapi backends compile. Keywords replace fields of `GPU`."""
    return _khronos(GPU._replace(**hardware), lambda code: code.spirv(version).text())


def opencl_c(**hardware: Any) -> OfflineBackend:
    """As the opencl backend compiles for a driver that takes no SPIR-V. Keywords replace fields of `GPU`."""
    return _khronos(GPU._replace(**hardware), khronos.Code.opencl_c)


def _khronos(hardware: khronos.Hardware, text: Callable[[khronos.Code], str]) -> OfflineBackend:
    def write(kernel: ir.Kernel, example: Example) -> Listing:
        code = hardware.lower(kernel, example)
        return Listing(
            code.lowered.kernel,
            lambda _: text(code),
            lambda survey: explanation.simt.find(survey, code.lowered),
        )

    target = dataclasses.replace(hardware.target(), any_atomics=True, array_loops=True)
    return OfflineBackend(target, hardware.capabilities(), write)


def llvm(features: Collection[str], threads: int = 8) -> OfflineBackend:
    """What the cpu backend hands to LLVM on a processor with these features. It takes NumPy arrays."""
    machine = simd.Machine.with_features(features, threads)

    def write(kernel: ir.Kernel, example: Example) -> Listing:
        scheduled = simd.lower(kernel, example, machine)
        return Listing(
            scheduled.kernel,
            lambda _: simd_writer.write(scheduled),
            lambda survey: explanation.cpu.find(survey, scheduled, len(scheduled.rivals)),
        )

    return OfflineBackend(
        Target(routines=True, any_atomics=True, array_loops=True), machine.capabilities(), write
    )


def _refuse(what: str) -> NoReturn:
    raise ki.BackendError(f"an offline backend cannot {what}: it is for allocate and inspect alone")
