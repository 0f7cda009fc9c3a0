"""A profile's timeline, and its file in the Trace Event Format."""

import itertools
import threading
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np

import kernelinterface as ki

MAX_SPANS = 100_000

_Series = tuple[ki.KernelName, str, int]
"""A kernel, a kind of measurement, and a thread."""


class Trace:
    """It keeps the first spans that it is given."""

    def __init__(self) -> None:
        self._series: dict[_Series, list[array[float]]] = {}
        """The starts, durations and delays."""
        self._thread_names: dict[int, str] = {}
        self._room = MAX_SPANS

    def add(self, measurement: ki.Measurement) -> None:
        kernel, kind, _, _, thread, *spans = measurement
        if not (count := min(len(spans[0]), self._room)):
            return
        self._room -= count
        if (columns := self._series.get((kernel, kind, thread))) is None:
            columns = self._series[kernel, kind, thread] = [array("d") for _ in spans]
            if thread not in self._thread_names:
                names = (each.name for each in threading.enumerate() if each.ident == thread)
                self._thread_names[thread] = next(names, f"thread {len(self._thread_names)}")
        for column, values in zip(columns, spans):
            if isinstance(values, np.ndarray):
                column.frombytes(values[:count].astype(float, copy=False).tobytes())
            else:
                column.extend(array("d", values[:count]))  # Quicker than extending by a list.

    def copy(self) -> "Trace":
        twin = Trace()
        twin._series = {key: [each[:] for each in columns] for key, columns in self._series.items()}
        twin._thread_names = dict(self._thread_names)
        return twin

    def save(self, path: str, calls: int) -> None:
        import json

        shown = sum(len(starts) for (_, kind, _), (starts, *_) in self._series.items() if kind != "compile")
        with open(path, "w", encoding="ascii") as file:
            file.write('{"traceEvents": [\n')
            for position, event in enumerate(self._events()):
                file.write(",\n" * bool(position) + json.dumps(event))
            file.write(f'\n], "otherData": {json.dumps({"launches_left_out": max(calls - shown, 0)})}}}\n')

    def _events(self) -> Iterator[dict[str, Any]]:
        """Each backend is a process, and so is the compiler. A thread has a track in each."""
        processes: dict[str, dict[int, list[_Series]]] = {}
        for series in self._series:
            kernel, kind, thread = series
            process = "compiler" if kind == "compile" else repr(kernel.backend)
            processes.setdefault(process, {}).setdefault(thread, []).append(series)
        origin = min((min(starts) for starts, *_ in self._series.values()), default=0.0)
        tracks = itertools.count(len(processes) + 1)
        for pid, (process, threads) in enumerate(processes.items(), 1):
            yield {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": process}}
            for thread, members in threads.items():
                track, name = {"pid": pid, "tid": next(tracks)}, self._thread_names[thread]
                yield {"ph": "M", "name": "thread_name", **track, "args": {"name": name}}
                for event in self._track(members, origin):
                    yield event | track

    def _track(self, members: list[_Series], origin: float) -> Iterator[dict[str, Any]]:
        """A queue's work runs in order, so a span whose delay is not known waits its turn."""
        spans: list[tuple[Any, ...]] = [
            (*span, number)
            for number, series in enumerate(members)
            for span in itertools.zip_longest(*self._series[series], fillvalue=0.0)
        ]
        free = 0
        for start, length, delay, number in sorted(spans):
            kernel, kind, _ = members[number]
            begin, nanoseconds = max(round((start + delay - origin) * 1e9), free), max(round(length * 1e9), 1)
            free = begin + nanoseconds + 1
            yield {
                "ph": "X",
                "name": f"compile {kernel.name}" if kind == "compile" else kernel.name,
                "cat": "compile" if kind == "compile" else "kernel",
                "ts": begin / 1e3,
                "dur": nanoseconds / 1e3,
                "args": {"source": f"{kernel.file}:{kernel.line}"} if kernel.file else {},
            } | ({"cat": "kernel,estimate"} if kind == "estimate" else {})
