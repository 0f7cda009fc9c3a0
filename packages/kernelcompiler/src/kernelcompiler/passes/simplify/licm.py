"""Loop-invariant code motion (LICM) of operations. `load_licm` moves loads."""

from ... import ir


def hoist_operations(kernel: ir.Kernel) -> ir.Kernel:
    """Loops with a barrier keep theirs: on a CPU, whatever crosses a barrier goes through memory."""
    early: dict[ir.Node, list[ir.Node]] = {}
    _find(kernel.body, [], {}, early, ir.Summaries())
    return _OperationHoister(early).kernel(kernel) if early else kernel


def _find(
    block: ir.Block,
    around: list[ir.Node],
    depths: dict[ir.Node, int],
    early: dict[ir.Node, list[ir.Node]],
    summaries: ir.Summaries,
) -> None:
    """Add to `early` the operations that can go before each loop. A depth counts the constructs around."""
    for node in block:
        depths[node] = len(around) + isinstance(node, ir.For)
        if isinstance(node, ir.Op):
            lowest = max(depths.get(arg, 0) for arg in node.args)
            for depth in reversed(range(lowest, len(around))):
                construct = around[depth]
                if construct.effects.repeats:
                    if summaries.of(construct).effects.waits_for_group:
                        break
                    depths[node] = depth
                elif node.op in ir.ops.MATH and isinstance(construct, ir.If):
                    break
            if depths[node] < len(around):
                early.setdefault(around[depths[node]], []).append(node)
        for nested in node.blocks:
            _find(nested, [*around, node], depths, early, summaries)


class _OperationHoister(ir.Rewriter):
    """Each operation is made before its loop. The builder then finds it again where it was."""

    def __init__(self, early: dict[ir.Node, list[ir.Node]]) -> None:
        super().__init__()
        self.early = early

    def node(self, node: ir.Node) -> ir.Node | None:
        if node in self.early:
            self.block(self.early[node])
            self.builder.position = node.position
        return self.copy(node)
