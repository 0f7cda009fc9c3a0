"""What can be spared on a GPU where a group is *full*: all of its items are at every collective."""

from collections.abc import Iterator

from ... import ir
from ...analysis.uniformity import Level, analyse


def stops_as_one(kernel: ir.Kernel) -> bool:
    """Whether items stop ahead of a collective, but only a whole group at once, which can just exit."""
    summaries = ir.Summaries()
    head = [] if kernel.padded else list(_head(kernel.body, summaries))
    if not any(node.effects.stops for node in head):
        return False
    steady = analyse(kernel, trust_memory=False)
    for node in head:
        if node.blocks:
            inside = summaries.of(node).effects
            level = Level.GROUP if inside.stops or inside.waits_for_group else Level.SUB_GROUP
            if (inside.stops or inside.convergent) and steady.diverges(node, level):
                return False
        elif node.effects.fails:
            deciding = node.args[: {ir.Check: 1, ir.Index: 2}.get(type(node), 0)]
            if not deciding or not all(steady.is_uniform(arg, Level.GROUP) for arg in deciding):
                return False
    return True


def _head(block: ir.Block, summaries: ir.Summaries) -> Iterator[ir.Node]:
    """The nodes that a collective may follow."""
    waits = [k for k, node in enumerate(block) if summaries.of_nodes([node]).effects.convergent]
    for last in waits[-1:]:
        if isinstance(block[last], ir.Scope):
            yield from (*ir.walk(block[:last]), block[last], *_head(block[last].blocks[0], summaries))
        else:
            yield from ir.walk(block[: last + 1])


def assume_everyone(kernel: ir.Kernel, width: int | None) -> ir.Kernel:
    """Drop the bookkeeping of who is live. With `width`, the group is made of whole sub-groups that wide."""
    return _Everyone(width).kernel(kernel)


class _Everyone(ir.Rewriter):
    def __init__(self, width: int | None) -> None:
        super().__init__()
        self.width = width

    def node(self, node: ir.Node) -> ir.Node | None:
        if self.width and isinstance(node, ir.Ballot) and self.value(node.args[0]) is ir.TRUE:
            return ir.const(ir.U64, (1 << self.width) - 1)
        if isinstance(node, ir.Load | ir.Store | ir.Fill) and node.buffer.is_roll:
            if isinstance(node, ir.Fill):
                self.builder.emit(ir.Barrier())
            return ir.const(node.type, 1) if isinstance(node, ir.Load) else None
        return self.copy(node)
