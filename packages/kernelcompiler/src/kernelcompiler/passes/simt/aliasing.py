"""What a launch's arrays let a writer assume: that some are never written, and that they are aligned."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from ... import ir
from ...analysis.offsets import Offsets
from ...analysis.polynomials import Polynomial
from ...signature import exact
from ..alias_versioning import require_distinct
from ..division import exact_int
from .geometry import total
from .state import SimtState

_BYTES = 16


def infer_read_only(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    """All that are only loaded from, if a guard shows that none overlaps one that is written."""
    arrays = frozenset(buffer for buffer in ir.buffers(kernel) if buffer.source)
    read = arrays - ir.written_buffers(kernel)
    if read or len(arrays) > 1:
        kernel = require_distinct(kernel, state.facts)
    state.read_only = read if kernel.distinct else frozenset()
    return kernel


def infer_alignment(kernel: ir.Kernel, state: SimtState) -> None:
    """All that an item accesses more than once, if a guard shows that each is aligned to 16 bytes.

    Their rows are then as aligned as their strides are.
    """
    accesses = [node for node in _accesses(kernel.body, 1) if node.buffer.source]
    repeated = [buffer for buffer, count in Counter(node.buffer for node in accesses).items() if count > 1]
    remainders = [exact("and", b.source.attribute("offset"), _BYTES - 1) for b in repeated if b.source]
    if not repeated or state.facts.at_least(total(remainders), 1):
        return
    state.aligned, remainders = frozenset(repeated), []
    for param, most in _row_lengths(node for node in accesses if node.buffer in state.aligned).items():
        length = exact_int(param.source)
        if (factor := math.gcd(state.facts.peek(length), most)) < most:
            state.facts.prefers(exact("and", length, 2 * factor - 1), 1)
        if factor > 1:
            state.multiples[param] = factor
            remainders.append(exact("and", length, factor - 1))
    if remainders:
        state.facts.require(total(remainders), 0, 0)


def _row_lengths(accesses: Iterable[ir.Load | ir.Store]) -> dict[ir.Param, int]:
    """The strides and extents in the offsets that have neighbours, each with the elements of a vector."""
    offsets, lengths = Offsets(), dict[ir.Param, int]()
    rows: defaultdict[tuple[ir.Buffer, Polynomial], set[int]] = defaultdict(set)
    for node in accesses:
        offset = offsets[node.args[0]]
        places = rows[node.buffer, offset.varying]
        places.add(offset.constant)
        steps = offsets.coefficients(node.args[0]).items()
        if any(isinstance(value, ir.For) and step == 1 for value, step in steps):
            places.add(offset.constant + 1)
    for (buffer, start), places in rows.items():
        if any(place + 1 in places for place in places):
            for value in (_uncast(offsets.values[atom]) for atom in start.atoms):
                if isinstance(value, ir.Param) and value.source.kind in ("stride", "extent"):
                    lengths[value] = max(lengths.get(value, 1), _BYTES // buffer.element.size)
    return lengths


def _uncast(value: ir.Value) -> ir.Value:
    return _uncast(value.args[0]) if isinstance(value, ir.Op) and value.op == "cast" else value


def _accesses(block: ir.Block, times: int) -> Iterator[ir.Load | ir.Store]:
    for node in block:
        if isinstance(node, ir.Load | ir.Store):
            yield from (node,) * times
        for nested in node.blocks:
            yield from _accesses(nested, 2 if isinstance(node, ir.For) else times)
