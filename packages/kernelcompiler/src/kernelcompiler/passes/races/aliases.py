"""Which of a launch's arrays overlap, and by how much. Guards keep the answers true."""

import itertools
from collections.abc import Sequence

import kernelinterface as ki

from ... import ir
from ...signature import Example, Source, exact
from ..separation import MAX_ARRAYS, guard_overlap

Distances = dict[tuple[ir.Buffer, ir.Buffer], Source]
"""For buffers that overlap, both ways round: the bytes from the first's start to the second's."""


def find_aliases(written: Sequence[ir.Buffer], read: Sequence[ir.Buffer], example: Example) -> Distances:
    """Among global buffers, of which each pair has one that is `written`."""
    buffers = [*written, *read] if len(written) + len(read) <= MAX_ARRAYS else written
    if not written or len(buffers) < 2 or not guard_overlap(example, len(written), buffers):
        return {}
    pairs = [(a, b) for a, b in itertools.combinations(buffers, 2) if a in written]
    distances: Distances = {}
    for a, b in pairs:
        assert a.source and b.source
        distance = a.source.through(ki.byte_distance, b.source)
        if guard_overlap(example, 1, (a, b)) and not _interleave(a.source, b.source, distance, example):
            distances[a, b], distances[b, a] = distance, exact("sub", 0, distance)
    return distances


def _interleave(a: Source, b: Source, distance: Source, example: Example) -> bool:
    """Whether two arrays keep to different parts of some stride, as columns, fields and halves of rows do."""
    for stride in (*_strides(a, example), *_strides(b, example)):
        period = exact("max", stride, exact("sub", 0, stride))
        if not example[period]:
            continue
        (a_low, a_size, a_rests), (b_low, b_size, b_rests) = (_part(x, period, example) for x in (a, b))
        gap = _modulo(exact("sub", exact("add", distance, b_low), a_low), period)
        room = exact("min", exact("sub", gap, a_size), exact("sub", exact("sub", period, gap), b_size))
        if example[room] >= 0:
            example.guard("between", period, (1, ir.I64.max))
            for rest in (*a_rests, *b_rests):
                example.guard("between", rest, (0, 0))
            example.guard("between", room, (0, ir.I64.max))
            return True
    return False


def _part(array: Source, period: Source, example: Example) -> tuple[Source | int, Source, list[Source]]:
    """The first byte and the size of what an array takes of each period, if the rests are zero."""
    low: Source | int = 0
    high: Source | int = example[array].itemsize
    rests = []
    for axis, stride in enumerate(_strides(array, example)):
        if example[rest := _modulo(stride, period)] == 0:
            rests.append(rest)
        else:
            reach = exact("mul", exact("sub", Source("extent", (array,), axis), 1), stride)
            low, high = exact("add", low, exact("min", reach, 0)), exact("add", high, exact("max", reach, 0))
    return low, exact("sub", high, low), rests


def _strides(array: Source, example: Example) -> list[Source]:
    return [Source("stride", (array,), (axis, 1)) for axis in range(example[array].ndim)]


def _modulo(number: Source, period: Source) -> Source:
    return exact("sub", number, exact("mul", exact("floordiv", number, period), period))


def are_alike(a: ir.Buffer, b: ir.Buffer, example: Example) -> bool:
    """Whether an offset means the same field in both, if they start together."""
    assert a.source and b.source
    return a.element is b.element and bool(example[a.source].dtype == example[b.source].dtype)


def in_elements(distance: Source, size: int, example: Example) -> ir.Value | None:
    """If it is a whole number of them."""
    if example[distance] == 0:  # A launch in place is common, and needs no search once this is known.
        example.guard("between", distance, (0, 0))
        return ir.const(ir.I64, 0)
    remainder = exact("and", distance, size - 1)
    example.guard("between", remainder, (1, size) if example[remainder] else (0, 0))
    return None if example[remainder] else ir.Param(ir.I64, exact("floordiv", distance, size))
