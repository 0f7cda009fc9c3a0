"""What a launch's arrays let a writer assume: that some are never written, and that they are aligned."""

from collections import Counter
from collections.abc import Iterator

from ... import ir
from ...signature import exact
from ..alias_versioning import require_distinct
from .geometry import total
from .state import SimtState


def infer_read_only(kernel: ir.Kernel, state: SimtState) -> None:
    """All that are only loaded from, if a guard shows that none overlaps one that is written."""
    read = frozenset(buffer for buffer in ir.buffers(kernel) if buffer.source) - ir.written_buffers(kernel)
    if read and require_distinct(kernel, state.facts).distinct:
        state.read_only = read


def infer_alignment(kernel: ir.Kernel, state: SimtState) -> None:
    """All that an item accesses more than once, if a guard shows that each is aligned to 16 bytes."""
    counts = Counter(buffer for buffer in _accessed(kernel.body, 1) if buffer.source)
    repeated = [buffer for buffer, count in counts.items() if count > 1]
    remainders = [exact("and", b.source.attribute("offset"), 15) for b in repeated if b.source]
    if repeated and not state.facts.at_least(total(remainders), 1):
        state.aligned = frozenset(repeated)


def _accessed(block: ir.Block, times: int) -> Iterator[ir.Buffer]:
    for node in block:
        if isinstance(node, ir.Load | ir.Store):
            yield from (node.buffer,) * times
        for nested in node.blocks:
            yield from _accessed(nested, 2 if isinstance(node, ir.For) else times)
