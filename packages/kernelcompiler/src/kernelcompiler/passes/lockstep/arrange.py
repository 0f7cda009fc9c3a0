"""Arranging the code around collectives so that few values cross them."""

from collections.abc import Callable, Sequence

from ... import ir
from ...analysis.intervals import least
from ..lower import checked_index


def split_index(builder: ir.Builder, node: ir.Index, args: Sequence[ir.Value]) -> ir.Value:
    """Emit an `Index` as its pure part, which dead items can evaluate, and a `Check`."""
    return checked_index(builder, node.site, args, wraps=least(node.args[0]) < 0)


class Arranger(ir.Rewriter):
    """Reads each variable on the side of a collective where it is used, and assigns it where it is computed.

    Otherwise a total that a loop carries would cross each barrier as a value, beside its variable.
    """

    def __init__(self, is_collective: Callable[[ir.Node], object]) -> None:
        super().__init__()
        self.is_collective = is_collective
        self.splits_indices = True
        """Whether each `Index` goes through `split_index`."""

    def waits(self, top: ir.Node) -> bool:
        return any(map(self.is_collective, ir.walk([top]))) if top.blocks else bool(self.is_collective(top))

    def node(self, node: ir.Node) -> ir.Node | None:
        if self.splits_indices and isinstance(node, ir.Index):
            return split_index(self.builder, node, self.values(node.args))
        return self.copy(node)

    def block(self, block: ir.Block) -> None:
        waiting = set(filter(self.waits, block))
        if not waiting:
            super().block(block)
            return
        delayed: dict[ir.Var, list[ir.Read]] = {}
        current: dict[ir.Var, ir.Value] = {}

        def settle(read: ir.Read) -> None:
            if read.var not in current:
                current[read.var] = self.builder.read(read.var)
            self.mapped[read] = current[read.var]

        for top in _with_early_assignments(block, waiting):
            if ir.ends(self.builder.block):
                break
            if isinstance(top, ir.Read):
                delayed.setdefault(top.var, []).append(top)
                continue
            for node in ir.walk([top]):
                for arg in node.args:
                    if isinstance(arg, ir.Read) and arg in delayed.get(arg.var, ()):
                        settle(arg)
                if isinstance(node, ir.Assign):
                    for read in delayed.pop(node.var, ()):
                        settle(read)
                    current.pop(node.var, None)
            super().block([top])
            if top in waiting:
                current.clear()
        for reads in delayed.values() if not ir.ends(self.builder.block) else ():
            for read in reads:  # The block may be the first part of the body.
                settle(read)


def _with_early_assignments(block: ir.Block, waiting: set[ir.Node]) -> ir.Block:
    """Move each `Assign` up past the `waiting` nodes, to where its value and its variable are ready."""
    places: dict[ir.Node, int] = {}
    last_use: dict[ir.Var, int] = {}
    last_leave = last_wait = -1
    for place, top in enumerate(block):
        if isinstance(top, ir.Assign) and top.args[0] in places:
            earliest = max(places[top.args[0]], last_use.get(top.var, -1), last_leave)
            place = earliest if earliest < last_wait else place
        places[top] = place
        last_wait = place if top in waiting else last_wait
        for node in ir.walk([top]):
            if isinstance(node, ir.Read | ir.Assign):
                last_use[node.var] = max(place, last_use.get(node.var, -1))
            elif isinstance(node, ir.Leave):
                last_leave = place
    return sorted(block, key=places.__getitem__)
