"""Launches that PyTorch or CuPy captures into a CUDA graph, and the errors of its replays."""

import threading
from sys import modules
from typing import TYPE_CHECKING, Any, Self

from cuda.bindings import driver

import kernelinterface as ki
from kernelcompiler.lowered import reports as layout
from kernelcompiler.runtime.memory import Memory
from kernelcompiler.runtime.queue import Queue
from kernelcompiler.runtime.report_buffer import ReportBuffer, Sender

from . import _libraries
from ._driver import relaxed_capture
from ._sharing import Lent, Shared
from ._stream import Stream

if TYPE_CHECKING:
    from ._backend import CudaBackend
    from ._program import CudaProgram


class Captures:
    """A graph outlives whatever we could hold for it. So it may have only memory that the user keeps."""

    def __init__(self, backend: "CudaBackend") -> None:
        self._backend, self._context, self._device = backend, backend.context, backend.device
        self._reports: LastingReports | None = None
        self._programs: set[CudaProgram] = set()  # Graphs have their code, so it is never unloaded.
        self._lock = threading.RLock()

    def stream(self) -> int | None:
        """The calling thread's current stream, if that is being captured."""
        for stream in _libraries.current_streams(self._device).values():
            status = self._context.call(driver.cuStreamIsCapturing, stream)
            if status != driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE:
                return stream
        return None

    def intervene(self) -> bool:
        """Whether a launch needs more than queueing."""
        if "torch" not in modules and "cupy" not in modules:
            return False
        if self._context.graph_alarm[0]:
            return True
        return bool(_libraries.current_streams(self._device)) and self.stream() is not None

    def refuse(self, what: str, is_recordable: bool = False) -> None:
        if self._backend.threads.queue.is_recording and not is_recordable:
            raise _refusal(what)  # The program's recording ends here.
        if self.stream() is not None:
            raise _refusal(what)

    def refuse_unless_lent(self, what: str, *arrays: Any) -> None:
        """A guest's copies and fills of tensors are captured as PyTorch's own are."""
        if not all(type(array) is ki.DeviceArray and type(array.memory) is Lent for array in arrays):
            self.refuse(what)

    def record(self, program: "CudaProgram", stream: int, arrays: tuple[Any, ...], *rest: Any) -> None:
        """Put a launch on the stream itself, so that ours never joins the capture."""
        memories = [array.memory for array in arrays]
        if not all(map(_is_foreign, memories)):
            raise _refusal("a launch on this backend's own arrays, captured tables included,")
        if program.lowered.arguments.indirect:
            raise _refusal("a launch with more than 4 KB of arguments")
        if program.lowered.heap:
            raise _refusal("a launch whose temporary arrays need the backend's pool")
        for memory, written in zip(memories, program.writes):
            memory.announce(written)
        with self._lock:
            self._programs.add(program)
            queue = Stream(self._context, stream)
            queue.is_capturing = True
            if program.lowered.sites:
                queue.reports = self.reports()
            program.submit(queue, arrays, *rest)

    def reports(self) -> ReportBuffer:
        """Where captured launches report."""
        with self._lock:
            self._reports = self._reports or self._open_reports()
            return self._reports

    def _open_reports(self) -> "LastingReports":
        reports = LastingReports.of(backend := self._backend)
        reports.owner, self._context.graph_alarm = backend, reports.alarm
        backend.add_report_buffer(reports)
        return reports


class LastingReports(ReportBuffer):
    """Any thread may replay a graph at any time, on any stream. So its tickets stay valid."""

    queue: Stream

    @classmethod
    def of(cls, backend: "CudaBackend") -> Self:
        with relaxed_capture():
            queue = Stream(backend.context)
            reports = cls(queue, lambda nbytes: backend.with_bell(backend.unpooled(nbytes), queue))
            reports.open(layout.WORDS)
            queue.finish()
        return reports

    def expect(self, sender: Sender) -> int:
        self._expects_text |= sender[0].prints
        return self.tickets.setdefault(sender[:1], len(self.tickets) + 1)

    def settle(self) -> None:
        if self.alarm[0] or self._expects_text:
            self.queue.context.call(driver.cuCtxSynchronize)

    def gather(self, reader: Queue) -> None:
        with self._lock:
            super().gather(reader)
            self.rewind()
            self.alarm = self._resting
            self.queue.finish()


def _is_foreign(memory: Memory) -> bool:
    return type(memory) is Lent or (isinstance(memory, Shared) and not isinstance(memory.owner, Memory))


def _refusal(what: str) -> ki.BackendError:
    return ki.BackendError(
        f"{what} cannot be captured into a CUDA graph: only launches on PyTorch's or CuPy's arrays can. "
        "Do it before the capture, and pass an array of ours as torch.from_dlpack(x) or cupy.asarray(x)"
    )
