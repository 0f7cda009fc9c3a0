"""The effects of whole blocks."""

from dataclasses import dataclass, field

from .core import Block, Buffer, Node, Var
from .effects import PURE, Effects
from .nodes import Access, Assign, Leave, Read


@dataclass
class Summary:
    """What some nodes may do, with all that is nested in them."""

    effects: Effects = PURE
    read: set[Buffer] = field(default_factory=set)
    written: set[Buffer] = field(default_factory=set)
    opaque: set[Buffer] = field(default_factory=set)
    """Those that some node touches which is no `Access`. Whatever reasons about elements must skip them."""
    used: set[Var] = field(default_factory=set)
    """The variables that are read."""
    assigned: dict[Var, None] = field(default_factory=dict)
    """In order, so that the output does not depend on addresses."""
    left: set[Node] = field(default_factory=set)
    """The targets of its jumps."""
    size: int = 0
    """The number of nodes."""


class Summaries:
    """Sums up each construct once, so the blocks must not change meanwhile."""

    def __init__(self) -> None:
        self._known: dict[Node, Summary] = {}

    def of(self, construct: Node) -> Summary:
        """Of what is in its blocks."""
        if construct not in self._known:
            self._known[construct] = self.of_nodes([node for block in construct.blocks for node in block])
        return self._known[construct]

    def of_nodes(self, nodes: Block) -> Summary:
        total, kinds = Summary(size=len(nodes)), {}
        for node in nodes:
            if (effects := node.effects) is PURE:
                continue
            kinds[effects] = True
            if isinstance(node, Read):
                total.used.add(node.var)
            elif isinstance(node, Assign):
                total.assigned[node.var] = None
            elif effects.accesses:
                total.read.update(node.buffers_read)
                total.written.update(node.buffers_written)
                total.opaque.update(() if isinstance(node, Access) else node.buffers_used)
            elif isinstance(node, Leave):
                total.left.add(node.target)
            elif node.blocks:
                inner = self.of(node)
                kinds[inner.effects] = True
                total.read |= inner.read
                total.written |= inner.written
                total.opaque |= inner.opaque
                total.used |= inner.used
                total.assigned |= inner.assigned
                total.left |= inner.left
                total.size += inner.size
        for effects in kinds:
            total.effects |= effects
        return total


def summarise(nodes: Block) -> Summary:
    return Summaries().of_nodes(nodes)
