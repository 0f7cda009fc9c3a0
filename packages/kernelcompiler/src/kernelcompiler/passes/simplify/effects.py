"""What a construct may do, summed up once."""

from dataclasses import dataclass, field

from ... import ir

# After one of these, an item may see what other items wrote.
SYNCHRONISING = (ir.Collective, ir.SubGroupCollective, ir.Atomic, ir.Fence)


@dataclass
class Summary:
    assigned: dict[ir.Var, None] = field(default_factory=dict)
    """In order, so that the output does not depend on addresses."""
    written: set[ir.Buffer] = field(default_factory=set)
    left: set[ir.Node] = field(default_factory=set)
    synchronises: bool = False
    waits: bool = False
    size: int = 0


class Effects:
    def __init__(self) -> None:
        self._summaries: dict[ir.Node, Summary] = {}

    def of(self, construct: ir.Node) -> Summary:
        if construct not in self._summaries:
            self._summaries[construct] = self.of_nodes([node for block in construct.blocks for node in block])
        return self._summaries[construct]

    def of_nodes(self, nodes: ir.Block) -> Summary:
        total = Summary(size=len(nodes))
        for node in nodes:
            if isinstance(node, ir.Op):
                continue
            if isinstance(node, ir.Assign):
                total.assigned[node.var] = None
            elif isinstance(node, ir.Store):
                total.written.add(node.buffer)
            elif isinstance(node, ir.Leave):
                total.left.add(node.target)
            elif isinstance(node, SYNCHRONISING):
                total.synchronises = True
                total.waits |= isinstance(node, ir.Collective)
            elif node.blocks:
                inner = self.of(node)
                total.assigned |= inner.assigned
                total.written |= inner.written
                total.left |= inner.left
                total.synchronises |= inner.synchronises
                total.waits |= inner.waits
                total.size += inner.size
        return total
