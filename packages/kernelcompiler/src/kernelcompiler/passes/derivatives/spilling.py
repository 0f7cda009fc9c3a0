"""The states that a GPU's items keep, in arrays of the program's where neighbours lie side by side."""

from collections import Counter

from ... import ir
from ...ir.launch_bounds import LaunchBounds, as_source, compute
from .code import fold, rewritten
from .launches import Opened
from .spans import Ahead

SPILLED = "<stored states of all items>"
"""The name of an item's tapes that are meant for that."""


def spill_states(opened: Opened, bounds: LaunchBounds) -> tuple[ir.Block, Opened]:
    """The program's code that allocates them, and the launch."""
    nodes, before = list(ir.walk(opened.body)), ir.Builder()
    starts = [node for node in nodes if isinstance(node, ir.Allocate) and node.buffer.name == SPILLED]
    ahead, times = Ahead(before, set(nodes), opened.extents), Counter(node.buffer for node in starts)
    before.position, spilled = opened.launch.position, set[ir.Buffer]()
    for node in (node for node in starts if times[node.buffer] == 1 and node in opened.body):
        items = fold(before, "mul", [before.op("max", extent, 0) for extent in opened.extents])
        if (
            (count := ahead.value(node.args[0]))
            and (most := bounds.limit(count))
            and (many := bounds.limit(items))
        ):
            room = as_source(compute("mul", most, many))
            before.emit(ir.Allocate(node.buffer, before.op("mul", count, items), room))
            spilled.add(node.buffer)
    if not spilled:
        return [], opened
    return before.block, Opened(
        opened.launch, rewritten(_Spiller(spilled, opened), opened.body), opened.own - spilled
    )


class _Spiller(ir.Rewriter):
    def __init__(self, buffers: set[ir.Buffer], opened: Opened) -> None:
        super().__init__()
        self.buffers, self.extents = buffers, opened.extents

    def node(self, node: ir.Node) -> ir.Node | None:
        if self.buffers.isdisjoint(node.buffers_used):
            return self.copy(node)
        if isinstance(node, ir.Allocate):
            return None
        builder, (offset, *rest) = self.builder, self.values(node.args)
        for axis, extent in reversed([*enumerate(self.extents)]):
            offset = builder.op("add", builder.op("mul", offset, extent), ir.Id(ir.IdKind.GLOBAL, axis))
        return self.copy(node, (offset, *rest))
