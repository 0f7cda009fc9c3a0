"""Which global buffers a launch never writes, under any name."""

from typing import Any

import kernelinterface as ki

from ... import ir
from ...signature import Example, fixed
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


def _apart(count: int, *arrays: Any) -> bool:
    """Whether none of the first `count` arrays overlaps one of the rest."""
    for written in arrays[:count]:
        distance, memory = written.backend.distance, written.memory
        for read in arrays[count:]:
            if distance(memory, read.memory) is not None and ki.may_overlap(written, read):
                return False
    return True
