"""Which of a launch's arrays overlap, and by how much. Guards keep the answers true."""

import itertools
from collections.abc import Iterator, Sequence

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
    return dict(entry for a, b in pairs if guard_overlap(example, 1, (a, b)) for entry in _distances(a, b))


def _distances(a: ir.Buffer, b: ir.Buffer) -> Iterator[tuple[tuple[ir.Buffer, ir.Buffer], Source]]:
    assert a.source and b.source
    distance = a.source.through(ki.byte_distance, b.source)
    yield (a, b), distance
    yield (b, a), exact("sub", 0, distance)


def in_elements(distance: Source, size: int, example: Example) -> ir.Value | None:
    """If it is a whole number of them."""
    if example[distance] == 0:  # A launch in place is common, and needs no search once this is known.
        example.guard("between", distance, (0, 0))
        return ir.const(ir.I64, 0)
    remainder = exact("and", distance, size - 1)
    example.guard("between", remainder, (1, size) if example[remainder] else (0, 0))
    return None if example[remainder] else ir.Param(ir.I64, exact("floordiv", distance, size))
