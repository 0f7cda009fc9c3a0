"""The backend: its memory, and the errors and output that each thread has yet to see."""

import sys
import threading
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelcompiler import CompilingBackend, Example, Target, ir

from ._arithmetic import JUNK_BYTE
from ._memory import Array
from ._program import CAPABILITIES, Interpreter

# Junk in more than this would commit pages that a kernel may never touch.
_MAX_JUNK = 1 << 24


class _Queue(threading.local):
    """Work runs at once, but its effects on the host wait, as they would on a GPU."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.text: list[str] = []

    def print(self, site: ir.Site, numbers: Any) -> None:
        self.text.append(site.render(numbers))


class _Program(Interpreter):
    def __init__(self, kernel: ir.Kernel, backend: "DebugBackend") -> None:
        super().__init__(kernel, backend.capabilities)
        self.queue = backend.queue

    def run(
        self, arrays: tuple[Any, ...], numbers: tuple[Any, ...], geometry: ki.Geometry, **options: Any
    ) -> None:
        arguments = dict(zip(self.parameters, (*map(_on_host, arrays), *numbers)))
        error = self.execute(arguments, geometry, self.queue.print)
        if self.queue.error is None:
            self.queue.error = error


class DebugBackend(CompilingBackend[_Program]):
    name = "debug"
    capabilities = CAPABILITIES
    target = Target(optimize=False, trace=True, math=frozenset(ir.ops.MATH))

    def __init__(self, device: int = 0) -> None:
        ki.Backend.__init__(self, device)
        super().__init__()
        self.queue = _Queue()

    @property
    def description(self) -> str:
        return "kernels interpreted in Python, with race detection"

    def build(self, kernel: ir.Kernel, example: Example) -> _Program:
        return _Program(kernel, self)

    def allocate(self, nbytes: int, memory: ki.MemoryKind, access: ki.Access) -> Array:
        block = np.empty(nbytes, np.uint8)
        block[:_MAX_JUNK] = JUNK_BYTE
        return block

    def copy(self, dst: Any, src: Any) -> None:
        _bytes(dst)[:] = _bytes(src)
        if isinstance(dst, np.ndarray):
            self.synchronize()

    def fill(self, dst: ki.DeviceArray, pattern: bytes) -> bool:
        element = np.dtype(f"u{len(pattern)}" if len(pattern) in (1, 2, 4, 8) else f"V{len(pattern)}")
        _bytes(dst).view(element)[:] = np.frombuffer(pattern, element)
        return True

    def synchronize(self) -> None:
        queue = self.queue
        text, error = queue.text, queue.error
        queue.text, queue.error = [], None
        if text:
            sys.stdout.write("".join(text))
        if error is not None:
            raise error

    def record_event(self) -> "_Event":
        return _Event()


class _Event:
    def wait(self) -> None:
        """Return at once: the work has run."""


def _on_host(array: Any) -> Array:
    if isinstance(array, np.ndarray):
        return array
    memory = array.memory
    if not array.size:
        return np.empty(array.shape, array.dtype)
    return np.ndarray(array.shape, array.dtype, memory, array.offset, array.strides)


def _bytes(array: Any) -> Array:
    return np.asarray(_on_host(array)).reshape(-1).view(np.uint8)
