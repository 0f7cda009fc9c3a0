"""Counting and timing launches, while anyone observes. It needs no GIL."""

from . import system
from .language import Record, atomic_add
from .objects import PyVarObject


class Log(Record):
    """There is one. It holds the first launches since Python last emptied it."""

    observers: PyVarObject  # `ki.Observer.active`
    spans: int
    capacity: int
    logged: int


class Totals(Record):
    """Of one program."""

    log: Log
    launches: int
    elapsed: int  # In nanoseconds


class Span(Record):
    span_totals: int  # It is written last, and is 0 in an empty one.
    span_thread: int
    span_start: int
    span_length: int


def record(totals: Totals, start: int, end: int) -> None:
    atomic_add(totals.launches, 1)
    atomic_add(totals.elapsed, end - start)
    log = totals.log
    if log.logged < log.capacity:
        position = atomic_add(log.logged, 1)
        if position < log.capacity:
            span = Span(log.spans + position * Span.SIZE)
            span.span_thread = system.PyThread_get_thread_ident()
            span.span_start = start
            span.span_length = end - start
            span.span_totals = totals
