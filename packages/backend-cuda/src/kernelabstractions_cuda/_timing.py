"""Timing a launch between two events.

An idle device would reach the first event at once, and so count the host's time to queue the launch. It is
kept busy for that long. The events' own time is measured once, and taken off.
"""

import functools
import itertools
from typing import Any

from cuda.bindings import driver

from kernelcompiler.runtime.queue import Timer

from ._driver import DeviceContext, Marker, relaxed_capture

_PAUSE = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry ka_profile_pause()
{
    .reg .u64 %end, %now;
    .reg .pred %early;
    mov.u64 %end, %clock64;
    add.u64 %end, %end, 50000;
AGAIN:
    mov.u64 %now, %clock64;
    setp.lt.u64 %early, %now, %end;
    @%early bra AGAIN;
    ret;
}
\0"""
_TRIALS = 3
_LEAST = 1e-6
"""No kernel takes less."""


@functools.cache
def _pause_kernel(context: DeviceContext) -> Any:
    with relaxed_capture():
        module = context.call(driver.cuModuleLoadData, _PAUSE)
        return context.call(driver.cuModuleGetFunction, module, b"ka_profile_pause")


class Clock:
    """One queue's. The driver tells only the time between events, so each reading goes on from the last."""

    def __init__(self, context: DeviceContext, stream: int) -> None:
        self.context, self._pause = context, _pause_kernel(context)
        self._spare_events: list[Any] = []
        self._last: tuple[Marker, float] | None = None
        self._trials = [self._new_marker() for _ in range(_TRIALS + 1)]
        self._keep_busy(stream)
        for marker in self._trials:
            context.call(driver.cuEventRecord, marker.event, stream)

    def start(self, stream: int) -> tuple[Marker, Marker]:
        """The first is recorded, and the second is for the end."""
        markers = self._new_marker(), self._new_marker()
        with relaxed_capture():  # A query would otherwise spoil the graph that any thread is capturing.
            is_idle = self.context.is_complete(driver.cuStreamQuery, stream)
        if is_idle:
            self._keep_busy(stream)
        self.context.call(driver.cuEventRecord, markers[0].event, stream)
        return markers

    def read(self, start: Marker, end: Marker) -> tuple[float, float] | None:
        with relaxed_capture():
            if not self.context.is_complete(driver.cuEventQuery, end.event):
                return None
            began = self._last[1] + self._between(self._last[0], start) if self._last else 0.0
            seconds, overhead = self._between(start, end), self._overhead
        self._last = end, began + seconds
        return began, max(seconds - overhead, _LEAST)

    @functools.cached_property
    def _overhead(self) -> float:
        return min(itertools.starmap(self._between, itertools.pairwise(self._trials)))

    def _keep_busy(self, stream: int) -> None:
        self.context.call(driver.cuLaunchKernel, self._pause, 1, 1, 1, 1, 1, 1, 0, stream, 0, 0)

    def _new_marker(self) -> Marker:
        spare = self._spare_events
        return Marker(spare.pop() if spare else self.context.call(driver.cuEventCreate, 0), spare)

    def _between(self, first: Marker, second: Marker) -> float:
        return self.context.call(driver.cuEventElapsedTime, first.event, second.event) / 1e3


class EventTimer(Timer):
    kind = "device"

    def __init__(self, clock: Clock, stream: int) -> None:
        self._clock, self._stream, self._markers = clock, stream, clock.start(stream)

    def stop(self) -> None:
        self._clock.context.call(driver.cuEventRecord, self._markers[1].event, self._stream)

    def read(self) -> tuple[float, float] | None:
        return self._clock.read(*self._markers)
