"""The interpreter as a reference for those who write passes. It takes NumPy arrays and raises at once."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelcompiler import CompilingBackend, Example, Target, ir

from ._program import CAPABILITIES, Host, Interpreter

Pass = Callable[[ir.Kernel, Example], ir.Kernel]

_OPTIMIZING = Target(math=frozenset(ir.ops.MATH), any_atomics=True)


def with_passes(*passes: Pass, target: Target = _OPTIMIZING, **capabilities: Any) -> ki.Backend:
    """A new backend that runs `passes.shared` for `target`, then each of `passes`, then the result.

    The keywords replace fields of the debug backend's capabilities.
    """
    return _ReferenceBackend(
        passes, target, dataclasses.replace(CAPABILITIES, host_arrays=True, **capabilities)
    )


def interpret(kernel: ir.Kernel, arguments: Mapping[Any, Any], **capabilities: Any) -> None:
    """Run IR as it stands. `arguments` has an array for each global buffer and a number for each param."""
    one = ki.Dim3(1, 1, 1)
    program = _ReferenceProgram(kernel, dataclasses.replace(CAPABILITIES, **capabilities))
    program.run_now(arguments, ki.Geometry(one, one, len(kernel.extents)))


class _ReferenceProgram(Interpreter):
    def run(
        self, arrays: tuple[Any, ...], numbers: tuple[Any, ...], geometry: ki.Geometry, **options: Any
    ) -> None:
        self.run_now(dict(zip(self.parameters, (*arrays, *numbers))), geometry)

    def run_now(self, arguments: Mapping[Any, Any], geometry: ki.Geometry) -> None:
        host = Host()
        self.execute(arguments, geometry, host)
        host.deliver()


class _ReferenceBackend(CompilingBackend[_ReferenceProgram]):
    name = "reference"

    def __init__(self, passes: tuple[Pass, ...], target: Target, capabilities: ki.Capabilities) -> None:
        self.passes, self.target, self.capabilities = passes, target, capabilities
        super().__init__()

    def build(self, kernel: ir.Kernel, example: Example) -> _ReferenceProgram:
        for apply in self.passes:
            kernel = apply(kernel, example)
        return _ReferenceProgram(kernel, self.capabilities)

    def allocate(self, nbytes: int, memory: ki.MemoryKind, access: ki.Access) -> Any:
        return np.empty(nbytes, np.uint8)

    def copy(self, dst: Any, src: Any) -> None:
        np.copyto(dst, src)

    def synchronize(self) -> None:
        """Return at once, as launches are done when they return."""
