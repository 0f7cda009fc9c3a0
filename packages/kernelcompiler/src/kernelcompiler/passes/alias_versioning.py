"""Alias versioning. Two arrays *alias* if they share memory, which arguments may, and seldom do.

Where it pays, a guard lets one version of the code assume that they do not.
"""

import dataclasses
from collections.abc import Sequence

from .. import ir
from ..signature import Facts

MAX_ARRAYS = 48


def assume_no_aliases(kernel: ir.Kernel, facts: Facts, loops_only: bool) -> ir.Kernel:
    """Set `Kernel.distinct` if aliasing would hold up an access, or with `loops_only` one in a loop."""
    stretches = [node.blocks[0] * 2 for node in ir.walk(kernel.body) if node.effects.repeats]
    if any(_interleaves(block, not loops_only) for block in [kernel.body] * (not loops_only) + stretches):
        return require_distinct(kernel, facts)
    return kernel


def require_distinct(kernel: ir.Kernel, facts: Facts) -> ir.Kernel:
    """Set `Kernel.distinct` if it is true of this launch."""
    arrays, changed = [buffer for buffer in ir.buffers(kernel) if buffer.source], ir.written_buffers(kernel)
    if kernel.distinct or len(arrays) > MAX_ARRAYS:
        return kernel
    arrays.sort(key=lambda buffer: buffer not in changed)
    count = len(changed.intersection(arrays))
    return dataclasses.replace(kernel, distinct=not guard_overlap(facts, count, arrays))


def guard_overlap(facts: Facts, count: int, buffers: Sequence[ir.Buffer]) -> bool:
    """Whether one of the first `count` global buffers may overlap another. A guard keeps the answer true."""
    return facts.overlap(count, [buffer.source for buffer in buffers if buffer.source])


def has_no_aliases(kernel: ir.Kernel, block: ir.Block) -> bool:
    """Whether nothing that `block` writes can be reached in it through another buffer."""
    used = {b for node in ir.walk(block) if node.effects.accesses for b in node.buffers_used if b.source}
    return kernel.distinct or len(used) <= 1


def _interleaves(block: ir.Block, with_atomics: bool) -> bool:
    """Whether an array is used on both sides of an access to another, which it might conflict with."""
    used: set[ir.Buffer] = set()
    stored: set[ir.Buffer] = set()
    interrupted: set[ir.Buffer] = set()
    for node in ir.walk(block):
        for buffer in (
            node.buffers_used if node.effects.accesses and (with_atomics or not node.effects.atomic) else ()
        ):
            if buffer in interrupted:
                return True
            if buffer.source:
                is_store = buffer in node.buffers_written
                interrupted |= (used if is_store else stored) - {buffer}
                used.add(buffer)
                stored.update([buffer] * is_store)
    return False
