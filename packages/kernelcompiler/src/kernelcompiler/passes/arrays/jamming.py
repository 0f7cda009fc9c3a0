"""Unroll-and-jam of reductions along rows. Several share one loop, its other loads, and the last shuffles."""

import dataclasses
import itertools

from ... import ir
from ...analysis.liveness import Liveness
from ...signature import Facts, exact, fixed
from ..simplify import simplify
from .accumulators import carries_only_accumulators, find_steps
from .planning import Plan, make_plan
from .siblings import fuse_siblings

ROWS = 4
_MAX_SIZE = 36


def jam_rows(
    kernel: ir.Kernel, facts: Facts, plan: Plan, lanes: int, scattered: float
) -> tuple[ir.Kernel, Plan]:
    """The kernel and its plan afterwards. They stay as they are if a team would have no loop left."""
    loops = (node for node in ir.walk(kernel.body) if isinstance(node, ir.Each))
    if outer := {loop for loop in loops if _folds_rows(loop, plan)}:
        liveness = Liveness(kernel.body)
        outer = {loop for loop in outer if _carries_only_sums(loop, liveness)}
    if not outer:
        return kernel, plan
    jammed = simplify(fuse_siblings(_Unroller(outer).kernel(kernel), facts))
    better = make_plan(jammed, facts, lanes, scattered)
    return (jammed, better) if better.loops else (kernel, plan)


def _folds_rows(loop: ir.Each, plan: Plan) -> bool:
    summary, inner = ir.summarise(loop.blocks[0]), [node for node in loop.blocks[0] if node.blocks]
    if len(inner) != 1 or inner[0] not in plan.loops or summary.size > _MAX_SIZE or summary.effects.stops:
        return False
    before = loop.blocks[0][: loop.blocks[0].index(inner[0])]
    if any(
        step.nodes[0] in before for step in find_steps(loop).values()
    ):  # Each copy would read the old sum.
        return False
    is_short = isinstance(loop.args[1], ir.Const) and loop.args[1].value < ROWS
    return not (is_short or ir.summarise(inner).written) and bool(find_steps(inner[0]))


def _carries_only_sums(loop: ir.Each, liveness: Liveness) -> bool:
    """A small result is in variables by now, and a trip's own small arrays may be in memory."""
    summary = ir.summarise([loop])
    has_scratch = any(
        b.space is ir.Space.PRIVATE and not b.is_temporary for b in summary.written & summary.read
    )
    return not has_scratch and carries_only_accumulators(loop, liveness)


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
            # Rows that are far apart each go on where they stopped, which the hardware prefetches.
            self._trips(node, [builder.op("add", several, builder.op("mul", whole, k)) for k in range(ROWS)])
        rest = builder.emit(ir.Each(builder.op("and", count, ROWS - 1), [], fixed(ROWS - 1)))
        with builder.inside(rest.blocks[0]):
            self._trips(node, [builder.op("add", rest, builder.op("mul", whole, ROWS))])
        return None

    def _trips(self, loop: ir.Each, indices: list[ir.Value]) -> None:
        """Copies of its body, with like loops in a row for `fuse_siblings`. They share only its sums."""
        body, sums = loop.blocks[0], {node.var for node in find_steps(loop)}
        copies = [ir.Rewriter(self.builder) for _ in indices]
        own = [var for var in ir.summarise(body).assigned if var not in sums]
        for copy, index in zip(copies, indices):
            copy.mapped = self.mapped | {loop: index} | {var: dataclasses.replace(var) for var in own}
        for _, part in itertools.groupby(body, key=lambda node: node if node.blocks else None):
            nodes = list(part)
            for copy in copies:
                copy.block(nodes)
