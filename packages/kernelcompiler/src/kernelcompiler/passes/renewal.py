"""Keeping apart the local arrays that one call of `localmem` gives in a loop, which share a buffer."""

from collections import defaultdict

from .. import ir
from .uniformity import Level, analyse

_GROUP = (ir.Collective,)
_SUB_GROUP = (ir.Collective, ir.SubGroupBarrier)


def order_renewals(kernel: ir.Kernel) -> ir.Kernel:
    """Turn each `Renew` into a barrier if an item may still be using the last array, and else drop it."""
    if not any(isinstance(node, ir.Renew) for node in ir.walk(kernel.body)):
        return kernel
    return _Order(kernel).kernel(kernel)


class _Order(ir.Rewriter):
    def __init__(self, source: ir.Kernel) -> None:
        super().__init__()
        self.early = _Uses(source.body, _GROUP).early
        self.early_for_lanes = _Uses(source.body, _SUB_GROUP).early
        self.uniformity = analyse(source)
        self.around: list[ir.Node] = []
        """The loops and divergent constructs around this point."""

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Renew):
            # Items share the array only as widely as they meet in there, and a wider barrier may be invalid.
            nearby = list(ir.walk(self.around[-1:]))
            if any(isinstance(inner, ir.Collective) for inner in nearby):
                return self.builder.emit(ir.Barrier()) if node in self.early else None
            if any(isinstance(inner, ir.SubGroupBarrier) for inner in nearby):
                return self.builder.emit(ir.SubGroupBarrier()) if node in self.early_for_lanes else None
            return None
        if not (isinstance(node, ir.Loop | ir.For) or self.uniformity.diverges(node, Level.GROUP)):
            return self.copy(node)
        self.around.append(node)
        result = self.copy(node)
        self.around.pop()
        return result


class _Uses:
    """Follows which local buffers may have been used since the last of the `barriers`."""

    def __init__(self, body: ir.Block, barriers: tuple[type[ir.Node], ...]) -> None:
        self.early: set[ir.Node] = set()
        """The `Renew`s of such a buffer."""
        self._barriers = barriers
        self._at: dict[ir.Node, set[ir.Buffer]] = defaultdict(set)
        """At the start of each loop's block."""
        self._past: dict[ir.Node, set[ir.Buffer]] = defaultdict(set)
        """At the `Leave`s of each target."""
        self._is_settled = False
        while not self._is_settled:
            self._is_settled = True
            self._block(body, set())

    def _block(self, block: ir.Block, used: set[ir.Buffer]) -> set[ir.Buffer]:
        for node in block:
            if isinstance(node, self._barriers):
                used = set()
            elif isinstance(node, ir.Renew) and node.buffer in used:
                self.early.add(node)
            elif isinstance(node, ir.Load | ir.Store | ir.Atomic) and node.buffer.space is ir.Space.LOCAL:
                used = used | {node.buffer}
            elif isinstance(node, ir.Leave):
                self._past[node.target] |= used
                used = set()
            elif node.blocks:
                used = self._construct(node, used) | self._past[node]
        return used

    def _construct(self, node: ir.Node, used: set[ir.Buffer]) -> set[ir.Buffer]:
        if isinstance(node, ir.If | ir.Scope):
            return set().union(*(self._block(block, used) for block in node.blocks))
        start = used | self._at[node]
        self._at[node] = start | self._block(node.blocks[0], start)
        self._is_settled &= self._at[node] == start
        return self._at[node] if isinstance(node, ir.For) else set()
