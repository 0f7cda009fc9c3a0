"""Counting and timing launches, while anyone observes. It needs no GIL."""

from kernelcompiler.runtime.native import system
from kernelcompiler.runtime.native.language import Record, atomic_add

from .objects import PyVarObject

_BRIEF = 1_500
"""The nanoseconds below which to read the clock would slow a launch by more than a few percent."""
_SKIPPED = 31


class Log(Record):
    """There is one. It holds the first launches since Python last emptied it."""

    observers: PyVarObject  # `ki.Observer.active`
    spans: int
    capacity: int
    logged: int
    always_timed: int  # How many of a program's launches, since it was last reported.


class Totals(Record):
    """Of one program."""

    log: Log
    launches: int
    elapsed: int  # In nanoseconds
    untimed: int  # More launches, each taken to last as long as the latest.
    untimed_elapsed: int
    reported: int  # Of `launches`.
    latest_length: int
    to_skip: int


class Span(Record):
    span_totals: int  # It is written last, and is 0 in an empty one.
    span_thread: int
    span_start: int
    span_length: int


def skip(totals: Totals) -> None:
    """For a launch with little work and no loop of unknown length, while `to_skip` is positive."""
    totals.to_skip -= 1
    totals.untimed_elapsed += totals.latest_length
    atomic_add(totals.untimed, 1)


def record(totals: Totals, start: int, end: int) -> None:
    atomic_add(totals.launches, 1)
    atomic_add(totals.elapsed, end - start)
    log = totals.log
    if end - start < _BRIEF and totals.launches - totals.reported > log.always_timed:
        totals.latest_length = end - start
        totals.to_skip = _SKIPPED
    if log.logged < log.capacity:
        position = atomic_add(log.logged, 1)
        if position < log.capacity:
            span = Span(log.spans + position * Span.SIZE)
            span.span_thread = system.PyThread_get_thread_ident()
            span.span_start = start
            span.span_length = end - start
            span.span_totals = totals
