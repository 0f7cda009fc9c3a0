"""Overlapping a team's arithmetic with its traffic.

An item's loops take turns: one waits for a row, and the next computes on it while memory is idle. So the
loop with the most arithmetic asks for the next item's rows.
"""

from collections.abc import Iterator

from ... import ir
from ...analysis.offsets import Offsets
from ...analysis.polynomials import Polynomial
from ...signature import Facts, exact
from ..arrays.planning import Plan, items
from .machine import Machine

_LEAST_WORK = 12
"""The operations in a trip, from which its loop leaves memory idle."""
_LEAST_LENGTH = 512
"""Shorter rows follow each other so closely that the hardware keeps up."""
_CACHE_SHARE = 2
"""A core's cache must have room for the rows of so many items."""


class NextRows:
    """`loop` is None if nothing is worth asking for."""

    def __init__(self, kernel: ir.Kernel, plan: Plan, facts: Facts, machine: Machine) -> None:
        self.offsets, self.rows = Offsets(), dict[tuple[ir.Buffer, Polynomial], None]()
        self.loop: ir.Each | None = None
        # An item that takes many rows in a loop of its own asks for the next trip's.
        outer = next(
            (node for node in kernel.body if type(node) is ir.For and plan.loops.keys() & node.blocks[0]),
            None,
        )
        block = outer.blocks[0] if outer else kernel.body
        self.counter: ir.Value = outer or ir.Id(ir.IdKind.GLOBAL)
        loops = [node for node in block if isinstance(node, ir.Each) and node in plan.loops]
        if len(loops) < 2 or _work(loop := max(loops, key=_work)) < _LEAST_WORK or not loop.most:
            return
        if not facts.at_least(loop.most, _LEAST_LENGTH):
            return
        known = {*block[: block.index(loop)], *(kernel.body[: kernel.body.index(outer) + 1] if outer else ())}
        self.rows = dict.fromkeys(
            row for each in loops if each.args == loop.args for row in self._rows(each, known)
        )
        nbytes = exact("mul", loop.most, sum(buffer.element.size for buffer, _ in self.rows))
        cache = machine.core_cache_bytes
        if self.rows and (
            outer or facts.at_least(exact("mul", nbytes, items(kernel)), cache * machine.threads)
        ):
            self.loop = None if facts.at_least(nbytes, cache // _CACHE_SHARE) else loop

    def _rows(self, loop: ir.Each, known: set[ir.Node]) -> Iterator[tuple[ir.Buffer, Polynomial]]:
        """The arrays that it goes along, each with where it will start in the next item."""
        offsets = self.offsets
        for node in loop.blocks[0]:
            if isinstance(node, ir.Load | ir.Store) and node.buffer.source:
                start = offsets[node.args[0]] - offsets[loop]
                if all(ir.is_leaf(value := offsets.values[atom]) or value in known for atom in start.atoms):
                    stride = start.split(offsets[self.counter].first_atom)[0]
                    yield from [(node.buffer, start + stride)] * bool(stride.terms)

    def ask(self, copier: ir.Rewriter, index: ir.Value) -> None:
        """In a trip of the loop. An address beyond the last row does no harm."""
        builder = copier.builder
        for buffer, start in self.rows:
            offset = builder.op("add", self.offsets.emit(builder, start, copier.value), index)
            builder.emit(ir.Prefetch(buffer, offset))


def _work(loop: ir.Each) -> int:
    operations = (node for node in ir.walk(loop.blocks[0]) if isinstance(node, ir.Op) and node.type.is_float)
    return sum(_LEAST_WORK if node.op in ir.ops.MATH else 1 for node in operations)
