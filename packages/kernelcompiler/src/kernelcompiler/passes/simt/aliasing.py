"""What a launch's arrays let a writer assume: that some are never written, and that they are aligned."""

from collections import Counter
from collections.abc import Iterator

from ... import ir
from ...signature import Facts, exact
from ..alias_versioning import require_distinct, written_buffers
from .geometry import total


def read_only_buffers(kernel: ir.Kernel, facts: Facts) -> frozenset[ir.Buffer]:
    """All that are only loaded from, if a guard shows that none overlaps one that is written."""
    read = frozenset(buffer for buffer in ir.buffers(kernel) if buffer.source) - written_buffers(kernel)
    return read if read and require_distinct(kernel, facts).distinct else frozenset()


def aligned_buffers(kernel: ir.Kernel, facts: Facts) -> frozenset[ir.Buffer]:
    """All that an item accesses more than once, if a guard shows that each is aligned to 16 bytes."""
    counts = Counter(buffer for buffer in _accessed(kernel.body, 1) if buffer.source)
    repeated = [buffer for buffer, count in counts.items() if count > 1]
    remainders = [exact("and", b.source.attribute("offset"), 15) for b in repeated if b.source]
    return frozenset(repeated if repeated and not facts.at_least(total(remainders), 1) else ())


def _accessed(block: ir.Block, times: int) -> Iterator[ir.Buffer]:
    for node in block:
        if isinstance(node, ir.Load | ir.Store):
            yield from (node.buffer,) * times
        for nested in node.blocks:
            yield from _accessed(nested, 2 if isinstance(node, ir.For) else times)
