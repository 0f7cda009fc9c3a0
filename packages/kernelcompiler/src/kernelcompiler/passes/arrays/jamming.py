"""Unroll-and-jam, for reductions along each row of a matrix: several rows share one loop and its other loads."""

import dataclasses

from ... import ir
from ...analysis.liveness import Liveness
from ...signature import Facts, exact, fixed
from ..simplify import simplify
from .accumulators import find_steps
from .siblings import fuse_siblings

ROWS = 4
_MAX_SIZE = 36


def jam_rows(kernel: ir.Kernel, facts: Facts, shared: set[ir.Each]) -> ir.Kernel:
    """`shared` are the loops that a team would share."""
    outer = {node for node in ir.walk(kernel.body) if isinstance(node, ir.Each) and _folds_rows(node, shared)}
    liveness = Liveness(kernel.body) if outer else None
    outer = {loop for loop in outer if liveness and _carries_only_sums(loop, liveness)}
    return simplify(fuse_siblings(_Unroller(outer).kernel(kernel), facts)) if outer else kernel


def _folds_rows(loop: ir.Each, shared: set[ir.Each]) -> bool:
    summary, inner = ir.summarise(loop.blocks[0]), [node for node in loop.blocks[0] if node.blocks]
    if len(inner) != 1 or inner[0] not in shared or summary.size > _MAX_SIZE or summary.effects.stops:
        return False
    is_short = isinstance(loop.args[1], ir.Const) and loop.args[1].value < ROWS
    return not (is_short or ir.summarise(inner).written) and bool(find_steps(inner[0]))  # type: ignore[arg-type]


def _carries_only_sums(loop: ir.Each, liveness: Liveness) -> bool:
    """A small result is in variables by now, and a trip's own small arrays may be in memory."""
    lasting = liveness.assigned[loop][0] & (liveness.entering[loop][0] | liveness.after[loop])
    summary = ir.summarise([loop])
    has_scratch = any(
        b.space is ir.Space.PRIVATE and not b.is_temporary for b in summary.written & summary.read
    )
    return not has_scratch and set(liveness.variables(lasting)) <= {node.var for node in find_steps(loop)}


class _Unroller(ir.Rewriter):
    def __init__(self, loops: set[ir.Each]) -> None:
        super().__init__()
        self.loops = loops

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Each) or node not in self.loops:
            return self.copy(node)
        builder, count = self.builder, self.value(node.args[1])
        whole = builder.op("shr", count, ROWS.bit_length() - 1)
        several = builder.emit(ir.Each(whole, [], node.most and exact("floordiv", node.most, ROWS)))
        with builder.inside(several.blocks[0]):
            self._trips(node, builder.op("mul", several, ROWS), ROWS)
        rest = builder.emit(ir.Each(builder.op("and", count, ROWS - 1), [], fixed(ROWS - 1)))
        with builder.inside(rest.blocks[0]):
            self._trips(node, builder.op("add", rest, builder.op("mul", whole, ROWS)), 1)
        return None

    def _trips(self, loop: ir.Each, first: ir.Value, count: int) -> None:
        """Their inner loops stand side by side, for `fuse_siblings`."""
        body, lasting = loop.blocks[0], {node.var for node in find_steps(loop)}
        middle = next(position for position, node in enumerate(body) if node.blocks)
        copies = [ir.Rewriter(self.builder) for _ in range(count)]
        for number, copy in enumerate(copies):
            copy.mapped = self.mapped | {loop: self.builder.op("add", first, number)}
            own = (var for var in ir.summarise(body).assigned if var not in lasting)
            copy.mapped.update((var, dataclasses.replace(var)) for var in own)
        for part in (body[:middle], body[middle : middle + 1], body[middle + 1 :]):
            for copy in copies:
                copy.block(part)
