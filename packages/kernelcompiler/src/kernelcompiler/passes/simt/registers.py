"""Keeping an item's arrays and rows in registers, by unrolling the loops whose counters index them.

Registers cannot be indexed, so all else lies in memory. There what a multiprocessor's threads keep coming
back to soon outgrows its cache.
"""

import math
from collections.abc import Iterator

from ... import ir
from ...analysis.intervals import bounds
from ...analysis.offsets import Offsets
from ...analysis.strides import Strides
from ...signature import Facts
from ..division import exact_int
from .tuning import MAX_GROUP

# In 32-bit registers. The rest of a thread's code needs some too.
_GROUP_WORDS, _THREAD_WORDS, _SPARE_WORDS = 1 << 16, 256, 48
_MAX_NODES = 6000
_ROW_WORDS, _ROW_TRIP_NODES = 128, 30


def unroll_for_registers(kernel: ir.Kernel) -> ir.Kernel:
    """It makes offsets constant, for `sroa`. A loop's stop may vary, if a constant bounds it."""
    threads = math.prod(kernel.group or (MAX_GROUP,))
    room = min(_THREAD_WORDS, _GROUP_WORDS // threads) - _SPARE_WORDS
    chosen: set[ir.Node] = set()
    for buffer, loops in sorted(_indexing_loops(kernel).items(), key=lambda pair: _words(pair[0])):
        if loops and _words(buffer) <= room and _growth(kernel.body, chosen | loops) <= _MAX_NODES:
            chosen, room = chosen | loops, room - _words(buffer)
    return _BoundedLoopUnroller(chosen).kernel(kernel) if chosen else kernel


def unroll_reread_rows(kernel: ir.Kernel, facts: Facts) -> ir.Kernel:
    """Specialise on the width of a row that an item loads in each trip of an outer loop, for `load-licm`."""
    loops = {loop: _reread_loads(loop, outer) for loop, outer in _loops_along_rows(kernel.body, None)}
    if not any(loops.values()):
        return kernel
    strides, pinner, chosen = Strides(kernel.body), ir.Rewriter(), []
    for loop, loads in loops.items():
        width = loop.args[1]
        assert isinstance(width, ir.Param)
        words = sum(max(load.type.size // 4, 1) for load in loads if strides[load.args[0]].axes)
        if words and not facts.at_least(exact_int(width.source), _ROW_WORDS // words + 1):
            pinner.mapped[width] = ir.const(width.type, facts.fix(exact_int(width.source)))
            chosen.append(loop)
    if not chosen:
        return kernel
    kernel = pinner.kernel(kernel)
    unroller = _BoundedLoopUnroller({pinner.mapped[loop] for loop in chosen if loop in pinner.mapped})
    return unroller.kernel(kernel)


def _loops_along_rows(block: ir.Block, outer: ir.Node | None) -> Iterator[tuple[ir.For, ir.Node]]:
    """The short, plain loops along a whole axis that stand in another loop, with that."""
    for node in block:
        match node.args:
            case ir.Const(value=0), ir.Param(source=width) if outer and isinstance(node, ir.For):
                body = ir.summarise(node.blocks[0])
                is_plain = not (body.effects.repeats or body.effects.convergent or body.effects.fails)
                if width.kind == "extent" and is_plain and body.size <= _ROW_TRIP_NODES:
                    yield node, outer
        for nested in node.blocks:
            yield from _loops_along_rows(nested, node if node.effects.repeats else outer)


def _reread_loads(loop: ir.For, outer: ir.Node) -> list[ir.Load]:
    """Those of adjacent elements, which are the same in each trip of the outer loop."""
    moving: set[ir.Node] = {outer}
    for node in ir.walk(outer.blocks[0]):
        if node is not loop and not (isinstance(node, ir.Op) and moving.isdisjoint(node.args)):
            moving.add(node)
    offsets, written = Offsets(), ir.summarise([outer]).written
    loads = (node for node in loop.blocks[0] if isinstance(node, ir.Load) and node.buffer not in written)
    steady = (load for load in loads if load.buffer.source and load.args[0] not in moving)
    return [load for load in steady if offsets.coefficients(load.args[0]).get(loop) == 1]


def _words(buffer: ir.Buffer) -> int:
    return buffer.length * max(buffer.element.size // 4, 1)


def _indexing_loops(kernel: ir.Kernel) -> dict[ir.Buffer, set[ir.Node]]:
    """The private buffers whose offsets depend on loops' counters alone, with those loops."""
    offsets, found, refused = Offsets(), dict[ir.Buffer, set[ir.Node]](), set[ir.Buffer]()
    for node in ir.walk(kernel.body):
        for buffer in node.buffers_used if node.effects.accesses else ():
            if buffer.space is ir.Space.PRIVATE and isinstance(node, ir.Load | ir.Store):
                counters = [offsets.values[atom] for atom in offsets[node.args[0]].atoms]
                found.setdefault(buffer, set()).update(counters)
                if all(isinstance(counter, ir.For) for counter in counters):
                    continue
            refused.add(buffer)
    return {buffer: loops for buffer, loops in found.items() if buffer not in refused}


def _growth(block: ir.Block, unrolled: set[ir.Node], copies: int = 1) -> float:
    """The nodes that unrolling adds. A loop that is left inside a copy would swamp the gain."""
    total = float(len(block) * (copies - 1))
    for node in block:
        times = copies
        if isinstance(node, ir.For) and node in unrolled:
            first, last = bounds(node)
            times *= last - first + 1
        elif copies > 1 and (node.effects.repeats or node.effects.convergent):
            return math.inf
        total += sum(_growth(nested, unrolled, times) for nested in node.blocks)
    return total


class _BoundedLoopUnroller(ir.Rewriter):
    def __init__(self, loops: set[ir.Node]) -> None:
        super().__init__()
        self.loops = loops
        self.scopes: dict[ir.Node, ir.Scope] = {}

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Leave) and node.target in self.loops:
            return self.builder.emit(ir.Leave(self.scopes[node.target]))
        if node not in self.loops:
            return self.copy(node)
        assert isinstance(node, ir.For)
        builder, (start, stop), (first, last) = self.builder, self.values(node.args), bounds(node)
        scope = self.scopes[node] = builder.emit(ir.Scope([]))
        with builder.inside(scope.blocks[0]):
            for count in range(first, last + 1):
                counter = self.mapped[node] = ir.const(node.type, count)
                self._when(builder.op("le", stop, counter), [ir.Leave(node)])
                if ir.ends(builder.block):
                    break
                has_begun = ir.TRUE if bounds(start)[1] <= count else builder.op("le", start, counter)
                self._when(has_begun, node.blocks[0])
        return None

    def _when(self, condition: ir.Value, block: ir.Block) -> None:
        self.block([ir.If(condition, block, [])])
