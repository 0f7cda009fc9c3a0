"""A kernel that is ready to be interpreted."""

from collections.abc import Callable, Mapping
from typing import Any

import kernelinterface as ki
from kernelcompiler import ir

from ._launch import Launch
from ._memory import Usage
from ._source import Script

CAPABILITIES = ki.Capabilities(
    types=ki.ALL_TYPES,
    atomics=ki.ALL_ATOMICS,
    exact_float32=True,
    sub_group_size=4,
    max_group_size=1024,
    max_local_memory=48 * 1024,
)


class Interpreter:
    def __init__(self, kernel: ir.Kernel, capabilities: ki.Capabilities) -> None:
        self.kernel, self.capabilities = kernel, capabilities
        self.script, self.usage = Script(kernel), Usage(kernel)
        self.parameters = [*(buffer for buffer in ir.buffers(kernel) if buffer.source), *ir.params(kernel)]

    def execute(
        self, arguments: Mapping[Any, Any], geometry: ki.Geometry, output: Callable[[ir.Site, Any], None]
    ) -> BaseException | None:
        """Run a launch on NumPy arrays to its end, and give its first fault."""
        launch = Launch(self.kernel, self.script, self.usage, arguments, geometry, self.capabilities, output)
        for _ in launch.steps():
            pass
        return launch.error

    def inspect(self, stage: ki.Stage) -> str:
        if stage != "native":
            raise ValueError(
                f'the debug backend has no {stage!r} stage: ask for "ir", or "native" for Python'
            )
        return self.script.text
