"""Moving the private arrays that an item goes over many times into local memory.

Left in memory, those of all the threads that a multiprocessor can hold would stream through its cache. In
local memory they keep it to the threads whose arrays fit. Each lane has its own bank, whatever its index.
"""

import dataclasses
from collections import Counter

from kernelinterface import Dim3

from ... import ir
from ...analysis.intervals import bounds
from ...lowered.grid import WARP, ThreadTiling
from .. import remarks
from .geometry import EXTENTS
from .state import SimtState

# Smaller ones stay in the cache, and with fewer threads nothing hides any latency.
_LEAST_BYTES, _LEAST_THREADS = 256, 128
_LEAST_SWEEPS = 8
_GUESSED_TRIPS, _MOST_TRIPS = 16, 256


def move_arrays_to_local(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    """Run it once each thread has one item."""
    arrays = [buffer for buffer in ir.buffers(kernel) if buffer.space is ir.Space.PRIVATE]
    size = sum(buffer.length * buffer.element.size for buffer in arrays)
    if not _LEAST_BYTES <= size <= state.capabilities.max_local_memory // _LEAST_THREADS:
        return kernel
    accesses = (node for node in ir.walk(kernel.body) if not set(node.buffers_used).isdisjoint(arrays))
    if not all(
        isinstance(node, ir.Load | ir.Store) and node.type is node.buffer.element for node in accesses
    ):
        return kernel
    counts = _sweeping_accesses(kernel.body)
    least = max(_LEAST_SWEEPS * sum(buffer.length for buffer in arrays), counts[ir.Space.GLOBAL])
    if counts[ir.Space.PRIVATE] < least or not state.facts.at_least(EXTENTS[0], WARP):
        return kernel
    remarks.add(None, "private", "its private arrays lie in local memory, so few items run at once")
    state.tiling = ThreadTiling(group=Dim3(WARP, 1, 1))
    return dataclasses.replace(_Interleaver(arrays).kernel(kernel), group=state.tiling.group)


def _sweeping_accesses(block: ir.Block, is_counted: bool = False) -> Counter[ir.Space]:
    """A guess at one item's. A private one counts only in a `For`: a stack is seldom used to its depth."""
    counts = Counter[ir.Space]()
    for node in block:
        counts.update(b.space for b in node.buffers_used if is_counted or b.space is ir.Space.GLOBAL)
        trips = _GUESSED_TRIPS if node.effects.repeats else 1
        if isinstance(node, ir.For):
            first, last = bounds(node)
            trips = last - first + 1 if last - first < _MOST_TRIPS else 4 * _GUESSED_TRIPS
        for nested in () if isinstance(node, ir.Unlikely) else node.blocks:
            inner = _sweeping_accesses(
                nested, isinstance(node, ir.For) if node.effects.repeats else is_counted
            )
            counts.update({space: count * trips for space, count in inner.items()})
    return counts


class _Interleaver(ir.Rewriter):
    def __init__(self, arrays: list[ir.Buffer]) -> None:
        super().__init__()
        self.moved = {b: ir.Buffer(b.name, ir.Space.LOCAL, b.element, b.length * WARP) for b in arrays}
        self.lane = ir.Id(ir.IdKind.LOCAL, 0, ir.I32)

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Load | ir.Store) or node.buffer not in self.moved:
            return self.copy(node)
        builder, (offset, *rest) = self.builder, self.values(node.args)
        offset = builder.op("add", builder.op("mul", builder.cast(offset, ir.I32), WARP), self.lane)
        result = builder.emit(ir.clone(node, (offset, *rest)))
        result.buffer = self.moved[node.buffer]
        return result
