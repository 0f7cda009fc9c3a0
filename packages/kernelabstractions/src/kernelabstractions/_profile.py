"""`profile`: where the time goes."""

import dataclasses
import math
import os
import time
from typing import Any, Self

import kernelinterface as ki

from ._trace import Trace

_WAIT_AFTER_INTERRUPT = 1.0


@dataclasses.dataclass
class KernelRecord:
    """All the launches of one kernel on one backend."""

    name: str
    calls: int = 0
    seconds: float = 0.0
    """On the device."""
    compile_seconds: float = 0.0
    """Compiling, or loading from the disk cache."""
    estimated: int = 0
    """How many of the calls were not timed, but taken to last as long as a like one."""
    captured: int = 0
    """The launches that went into a CUDA graph. They are no calls."""
    backend: Any = None
    file: str = ""
    line: int = 0


@ki.untraced
class Profile(ki.Observer):
    """What `profile` returns. To read it waits for its launches to end, but raises none of their errors."""

    def __init__(self, exact: bool = False) -> None:
        if not isinstance(exact, bool):
            raise TypeError(f"exact must be True or False, not {exact!r}. Use it as `with ka.profile() as p`")
        self.exact = exact
        self._records: dict[ki.KernelName, KernelRecord] = {}
        self._trace = Trace()
        self._by_host: set[str] = set()
        self._elapsed, self._began, self._patience = 0.0, 0.0, math.inf

    def __enter__(self) -> Self:
        super().__enter__()
        self._began = time.perf_counter()
        return self

    def __exit__(self, *exception: object) -> None:
        self._elapsed += time.perf_counter() - self._began
        # What was interrupted may be a wait for a kernel that never ends.
        self._patience = _WAIT_AFTER_INTERRUPT if exception[0] is KeyboardInterrupt else math.inf
        super().__exit__(*exception)

    def note(self, measurement: ki.Measurement) -> None:
        kernel, kind, calls, seconds = measurement[:4]
        if (record := self._records.get(kernel)) is None:
            record = self._records[kernel] = KernelRecord(**kernel._asdict())
        if kind == "compile":
            record.compile_seconds += seconds
        elif kind == "capture":
            record.captured += calls
        else:
            record.calls += calls
            record.seconds += seconds
            if kind == "estimate":
                record.estimated += calls
            elif kind == "host":
                self._by_host.add(kernel.backend.name)
        self._trace.add(measurement)

    @property
    def kernels(self) -> list[KernelRecord]:
        """A record for each kernel that was launched or compiled, the slowest first."""
        self.collect(self._patience)
        with ki.Meter.lock:
            records = [*map(dataclasses.replace, self._records.values())]
        return sorted(records, key=lambda record: -record.seconds)

    @property
    def seconds(self) -> float:
        """The host's time in the `with` block."""
        return self._elapsed + (time.perf_counter() - self._began) * (self in self.active)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a timeline, for Perfetto or chrome://tracing."""
        path, calls = os.fspath(path), sum(record.calls for record in self.kernels)
        with ki.Meter.lock:
            trace = self._trace.copy()
        trace.save(path, calls)

    def __str__(self) -> str:
        if not (records := self.kernels):
            return f"No kernel was launched in {_duration(self.seconds)}."
        total, compiling = (sum(getattr(r, name) for r in records) for name in ("seconds", "compile_seconds"))
        rows = [("kernel", "calls", "time", "share", "each", "compile", "backend", "source")]
        rows += (_row(record, total) for record in records)
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join(map("{:{}{}}".format, row, "<>>>>><<", widths)).rstrip() for row in rows]
        calls, captured = (sum(getattr(r, name) for r in records) for name in ("calls", "captured"))
        lines.append(
            f"{calls:,} launch{'es' * (calls != 1)} took {_duration(total)}, and compiling "
            f"{_duration(compiling)}, while the host took {_duration(self.seconds)}."
        )
        if any(record.estimated for record in records):
            lines.append("~ Estimated from a sample of the launches. profile(exact=True) times them all.")
        if captured:
            lines.append(f"{captured:,} more went into CUDA graphs, whose replays are not seen.")
        if self._by_host:
            lines.append(f"On {' and '.join(sorted(self._by_host))}, a time is that of the launching call.")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<profile of {_duration(self.seconds)}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """For IPython."""
        printer.text(str(self))


def profile(*, exact: bool = False) -> Profile:
    """`with profile() as p` measures every launch of every thread and backend, until the block ends.

    Only a sample of frequent short launches is timed, unless `exact`.
    """
    return Profile(exact)


def _row(record: KernelRecord, total: float) -> tuple[Any, ...]:
    backend = record.backend
    return (
        record.name if record.name.isprintable() else ascii(record.name),
        f"{record.calls:,}",
        "~" * bool(record.estimated) + _duration(record.seconds),
        f"{record.seconds / (total or 1):.1%}",
        _duration(record.seconds / record.calls) if record.calls else "",
        _duration(record.compile_seconds) if record.compile_seconds else "",
        backend.name + f":{backend.device}" * bool(backend.device),
        f"{os.path.basename(record.file)}:{record.line}" if record.file else "",
    )


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 or not seconds else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.{0 if seconds * scale >= 100 or not seconds else 2}f} {unit}"
