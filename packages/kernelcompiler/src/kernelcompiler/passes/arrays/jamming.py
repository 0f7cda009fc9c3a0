"""Unroll-and-jam of reductions along rows. Several share one loop, its other loads, and the last shuffles.

They are the rows of one item's matrix, or those of neighbouring items.
"""

import dataclasses
import itertools
import math
from typing import Any

from ... import ir
from ...analysis.liveness import Liveness
from ...signature import Facts, exact, fixed
from ..simplify import simplify
from .accumulators import find_steps
from .siblings import fuse_siblings

ROWS = 4
_MAX_SIZE, _MAX_ITEM_SIZE = 36, 120
_SHORT = 512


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
    return not (is_short or ir.summarise(inner).written) and bool(find_steps(inner[0]))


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
        given = [self.mapped | {loop: self.builder.op("add", first, number)} for number in range(count)]
        _side_by_side(self.builder, loop.blocks[0], given, {node.var for node in find_steps(loop)})


def _side_by_side(
    builder: ir.Builder, body: ir.Block, given: list[dict[Any, Any]], lasting: set[ir.Var]
) -> None:
    """Copies of `body`, with like loops in a row, for `fuse_siblings`. They share only `lasting`."""
    copies = [ir.Rewriter(builder) for _ in given]
    own = [var for var in ir.summarise(body).assigned if var not in lasting]
    for copy, mapped in zip(copies, given):
        copy.mapped = mapped | {var: dataclasses.replace(var) for var in own}
    for _, part in itertools.groupby(body, key=lambda node: node if node.blocks else None):
        nodes = list(part)
        for copy in copies:
            copy.block(nodes)


def jam_items(kernel: ir.Kernel, facts: Facts, shared: set[ir.Each]) -> ir.Kernel:
    """For short rows, where an item's time goes to waiting for each sum in turn."""
    summary, width = ir.summarise(kernel.body), kernel.extents[0]
    loops = [node for node in kernel.body if node.effects.repeats]
    effects = summary.effects
    is_short = all(getattr(loop.args[-1], "value", math.inf) <= _SHORT for loop in loops)
    if not (is_short and shared == {*loops} and any(map(find_steps, shared)) and isinstance(width, ir.Param)):
        return kernel
    if effects.stops or effects.reports or effects.synchronises or summary.size > _MAX_ITEM_SIZE:
        return kernel
    if any(buffer.space is ir.Space.PRIVATE for buffer in summary.written):
        return kernel
    builder, ids = ir.Builder(), {arg for node in ir.walk(kernel.body) for arg in node.args if _is_x(arg)}
    first = builder.op("mul", ir.Id(ir.IdKind.GLOBAL), ROWS)
    with builder.when(builder.op("le", builder.op("add", first, ROWS), width)) as branch:
        given = [dict.fromkeys(ids, builder.op("add", first, number)) for number in range(ROWS)]
        _side_by_side(builder, kernel.body, given, set())
    with builder.inside(branch.blocks[1]):
        with builder.inside((rest := builder.emit(ir.Rolled(first, width, []))).blocks[0]):
            _side_by_side(builder, kernel.body, [dict.fromkeys(ids, rest)], set())
    fewer = ir.Param(width.type, exact("floordiv", exact("add", width.source, ROWS - 1), ROWS))
    kernel = dataclasses.replace(kernel, body=builder.block, extents=(fewer, *kernel.extents[1:]))
    return simplify(fuse_siblings(kernel, facts))


def _is_x(value: ir.Value) -> bool:
    return isinstance(value, ir.Id) and value.axis == 0
