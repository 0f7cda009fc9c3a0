"""Keeping a CPU's driver from running items side by side, where each gathers in a loop of its own length."""

import dataclasses
from collections.abc import Iterator

from ... import ir
from ...analysis.uniformity import Uniformity, analyse
from .state import SimtState

_WIDE_VECTORS = 64
"""From this many bytes on, processors also have masks and quick gathers."""
_GATHER, _WIDE_GATHER = 16, 5
"""The plain operations that it takes for vectors to make up for one gather."""


def keep_items_scalar(kernel: ir.Kernel, state: SimtState) -> None:
    """Later passes and the writers then take the driver for one that does not vectorise loops."""
    if not (loops := list(_inner_loops(kernel.body, 0))):
        return
    _, _, hottest = max(loops, key=lambda found: found[:2])
    uniformity = analyse(kernel)
    if uniformity.diverges(hottest) and _loses(
        hottest, uniformity, state.device.vector_bytes >= _WIDE_VECTORS
    ):
        state.device = dataclasses.replace(state.device, vectorises_loops=False)


def _inner_loops(block: ir.Block, depth: int) -> Iterator[tuple[int, int, ir.Node]]:
    """Each after its depth and its size."""
    for node in block:
        inner = [found for body in node.blocks for found in _inner_loops(body, depth + node.effects.repeats)]
        yield from inner or ([(depth, ir.summarise([node]).size, node)] if node.effects.repeats else [])


def _loses(loop: ir.Node, uniformity: Uniformity, is_wide: bool) -> bool:
    nodes = list(ir.walk(loop.blocks[0]))
    if isinstance(loop, ir.Loop):
        # A search that takes one path waits for each load, and lanes do that together.
        branches = (node for node in nodes if isinstance(node, ir.If) and uniformity.diverges(node))
        if is_wide or not any(ir.summarise([branch]).read for branch in branches):
            return False
    gathers = (
        node
        for node in nodes
        if isinstance(node, ir.Access) and uniformity.stride(node.args[0]) not in (0, 1)
    )
    count = sum(1 if node.type.size >= 4 else 3 for node in gathers)  # There are none of bytes.
    return (
        count * (_WIDE_GATHER if is_wide else _GATHER) >= sum(isinstance(node, ir.Op) for node in nodes) > 0
    )
