"""A kernel that is ready to be interpreted."""

import sys
from collections.abc import Mapping
from typing import Any

import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.signature.pins import watch

from ._launch import Execution
from ._memory import Usage
from ._source import Script, write

CAPABILITIES = ki.Capabilities(
    types=ki.ALL_TYPES,
    atomics=ki.ALL_ATOMICS,
    exact_float32=True,
    sub_group_size=4,
    tracks_errors=True,
    max_group_size=1024,
    max_local_memory=48 * 1024,
)


class Host:
    """What launches have printed, and their first fault, until the host looks."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.text: list[str] = []

    def print(self, site: ir.Site, numbers: Any) -> None:
        self.text.append(site.render(numbers))

    def flush(self) -> None:
        text, self.text = self.text, []
        if text:
            sys.stdout.write("".join(text))

    def deliver(self) -> None:
        error, self.error = self.error, None
        self.flush()
        if error is not None:
            raise error


class Interpreter:
    def __init__(
        self, kernel: ir.Kernel, capabilities: ki.Capabilities, function: object = None, written: Any = None
    ) -> None:
        self.kernel, self.capabilities = kernel, capabilities
        self.script, self.usage = Script(written or write(kernel)), Usage(kernel)
        self.function = watch(function if self.script.stops else None)
        """Its globals are shown in the debugger."""
        self.parameters = [*(buffer for buffer in ir.buffers(kernel) if buffer.source), *ir.params(kernel)]

    def execute(self, arguments: Mapping[Any, Any], geometry: ki.Geometry, host: Host) -> None:
        """Run a launch on NumPy arrays to its end."""
        launch = Execution(
            self.kernel, self.script, self.usage, arguments, geometry, self.capabilities, host.print
        )
        if self.script.stops:
            from ._stepping import Director  # bdb is slow to import

            Director(launch, self.function.object, host.flush).run()
        else:
            next(launch.steps(), None)  # There are none, so this runs it all.
        if host.error is None:
            host.error = launch.error

    def inspect(self, stage: ki.Stage) -> str:
        return self.script.text
