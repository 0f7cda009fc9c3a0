"""Which of a launch's arrays overlap, and by how much. Guards keep the answers true."""

import itertools
from collections.abc import Sequence

import kernelinterface as ki

from ... import ir
from ...signature import Facts, Source, exact
from ..alias_versioning import MAX_ARRAYS, guard_overlap

Distances = dict[tuple[ir.Buffer, ir.Buffer], Source]
"""For buffers that overlap, both ways round: the bytes from the first's start to the second's."""


def find_aliases(written: Sequence[ir.Buffer], read: Sequence[ir.Buffer], facts: Facts) -> Distances:
    """Among global buffers, of which each pair has one that is `written`."""
    buffers = [*written, *read] if len(written) + len(read) <= MAX_ARRAYS else written
    if not written or len(buffers) < 2 or not guard_overlap(facts, len(written), buffers):
        return {}
    pairs = [(a, b) for a, b in itertools.combinations(buffers, 2) if a in written]
    distances: Distances = {}
    for a, b in pairs:
        assert a.source and b.source
        distance = a.source.through(ki.layouts.byte_distance, b.source)
        if guard_overlap(facts, 1, (a, b)) and not _interleave(a.source, b.source, distance, facts):
            distances[a, b], distances[b, a] = distance, exact("sub", 0, distance)
    return distances


def _interleave(a: Source, b: Source, distance: Source, facts: Facts) -> bool:
    """Whether two arrays keep to different parts of some stride, as columns, fields and halves of rows do."""
    for stride in (*_strides(a, facts), *_strides(b, facts)):
        period = exact("max", stride, exact("sub", 0, stride))
        if not facts.peek(period):
            continue
        (a_low, a_size, a_rests), (b_low, b_size, b_rests) = (_part(x, period, facts) for x in (a, b))
        gap = _modulo(exact("sub", exact("add", distance, b_low), a_low), period)
        room = exact("min", exact("sub", gap, a_size), exact("sub", exact("sub", period, gap), b_size))
        if facts.peek(room) >= 0:
            facts.require(period, 1, ir.I64.max)
            for rest in (*a_rests, *b_rests):
                facts.require(rest, 0, 0)
            facts.require(room, 0, ir.I64.max)
            return True
    return False


def _part(array: Source, period: Source, facts: Facts) -> tuple[Source | int, Source, list[Source]]:
    """The first byte and the size of what an array takes of each period, if the rests are zero."""
    low: Source | int = 0
    high: Source | int = facts.peek_array(array).dtype.itemsize
    rests = []
    for axis, stride in enumerate(_strides(array, facts)):
        if facts.peek(rest := _modulo(stride, period)) == 0:
            rests.append(rest)
        else:
            reach = exact("mul", exact("sub", Source("extent", (array,), axis), 1), stride)
            low, high = exact("add", low, exact("min", reach, 0)), exact("add", high, exact("max", reach, 0))
    return low, exact("sub", high, low), rests


def _strides(array: Source, facts: Facts) -> list[Source]:
    return [Source("stride", (array,), (axis, 1)) for axis in range(len(facts.peek_array(array).shape))]


def _modulo(number: Source, period: Source) -> Source:
    return exact("sub", number, exact("mul", exact("floordiv", number, period), period))


def are_alike(a: ir.Buffer, b: ir.Buffer, facts: Facts) -> bool:
    """Whether an offset means the same field in both, if they start together."""
    assert a.source and b.source
    return a.element is b.element and bool(
        facts.peek_array(a.source).dtype == facts.peek_array(b.source).dtype
    )


def in_elements(distance: Source, size: int, facts: Facts) -> ir.Value | None:
    """If it is a whole number of them."""
    if facts.peek(distance) == 0:  # A launch in place is common, and needs no search once this is known.
        facts.require(distance, 0, 0)
        return ir.const(ir.I64, 0)
    remainder = exact("and", distance, size - 1)
    facts.require(remainder, *((1, size) if facts.peek(remainder) else (0, 0)))
    return None if facts.peek(remainder) else ir.Param(ir.I64, exact("floordiv", distance, size))
