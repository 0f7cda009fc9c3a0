"""What a launch's arrays let a writer assume: that some are never written, and that they are aligned."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import kernelinterface as ki

from ... import ir
from ...signature import Example, exact, fixed
from .facts import at_least, total
from .nodes import LoadVector

_MAX_PAIRS = 64


def written_buffers(kernel: ir.Kernel) -> set[ir.Buffer]:
    """Those with an atomic count too: even a load must see what other queues write."""
    accesses = (node for node in ir.walk(kernel.body) if not isinstance(node, ir.Load | LoadVector))
    return {node.buffer for node in accesses if hasattr(node, "buffer")}


def read_only_buffers(kernel: ir.Kernel, example: Example) -> frozenset[ir.Buffer]:
    """All that are only loaded from, if a guard shows that none overlaps one that is written."""
    changed = written_buffers(kernel)
    arrays = [buffer for buffer in ir.buffers(kernel) if buffer.source]
    read, written = ([b for b in arrays if (b in changed) is writes] for writes in (False, True))
    if not read or len(read) * len(written) > _MAX_PAIRS:
        return frozenset()
    apart = fixed(len(written)).through(_apart, *(b.source for b in (*written, *read) if b.source))
    if not example[apart]:
        return frozenset()
    example.guard("between", apart, (1, 1))
    return frozenset(read)


def aligned_buffers(kernel: ir.Kernel, example: Example) -> frozenset[ir.Buffer]:
    """All that an item accesses more than once, if a guard shows that each is aligned to 16 bytes."""
    counts = Counter(buffer for buffer in _accessed(kernel.body, 1) if buffer.source)
    repeated = [buffer for buffer, count in counts.items() if count > 1]
    remainders = [exact("and", b.source.attribute("offset"), 15) for b in repeated if b.source]
    return frozenset(repeated if repeated and not at_least(example, total(remainders), 1) else ())


def _accessed(block: ir.Block, times: int) -> Iterator[ir.Buffer]:
    for node in block:
        if isinstance(node, ir.Load | ir.Store):
            yield from (node.buffer,) * times
        for nested in node.blocks:
            yield from _accessed(nested, 2 if isinstance(node, ir.For) else times)


def _apart(count: int, *arrays: Any) -> bool:
    """Whether none of the first `count` arrays overlaps one of the rest."""
    for written in arrays[:count]:
        distance, memory = written.backend.distance, written.memory
        for read in arrays[count:]:
            if distance(memory, read.memory) is not None and ki.may_overlap(written, read):
                return False
    return True
