"""Partial redundancy elimination (PRE) of loads: of an element that a branch loads, and then what follows it.

It is loaded ahead of the branch, once and with no mask, and the branch can often become a select.
"""

from collections.abc import Iterator

from ... import ir
from .available import Place, place


def eliminate_partial_redundancies(kernel: ir.Kernel) -> ir.Kernel:
    """It only adds the early loads: store forwarding replaces the later ones, if no write comes between."""
    early: dict[ir.Node, list[ir.Load]] = {}
    _find(kernel.body, early)
    return _LoadInserter(early).kernel(kernel) if early else kernel


def _find(block: ir.Block, early: dict[ir.Node, list[ir.Load]]) -> bool:
    """Whether an item that enters the block is sure to reach its end."""
    goes_on = True
    ahead: set[tuple[Place, ir.Type]] = set()
    for node in reversed(block):
        passable = [_find(nested, early) for nested in node.blocks]
        effects = node.effects
        if effects.exits or effects.may_hang or effects.convergent or not all(passable):
            goes_on = False
            ahead.clear()
        elif isinstance(node, ir.Load) and node.buffer.space is not ir.Space.PRIVATE:
            ahead.add(_element(node))
        elif isinstance(node, ir.If) and (loads := [x for x in _loads(node) if _element(x) in ahead]):
            early[node] = loads
    return goes_on


def _element(load: ir.Load) -> tuple[Place, ir.Type]:
    return place(load.buffer, load.args[0]), load.type


def _loads(branch: ir.If) -> Iterator[ir.Load]:
    return (node for block in branch.blocks for node in block if isinstance(node, ir.Load))


class _LoadInserter(ir.Rewriter):
    def __init__(self, early: dict[ir.Node, list[ir.Load]]) -> None:
        super().__init__()
        self.early = early

    def node(self, node: ir.Node) -> ir.Node | None:
        for load in self.early.get(node, ()):
            # The later load has the same base, so that stands ahead of the branch.
            _, base, constant = place(load.buffer, load.args[0])
            offset: ir.Value = ir.const(load.args[0].type, constant)
            if base is not None:
                offset = self.builder.op("add", self.value(base), offset)
            self.builder.emit(ir.clone(load, (offset,)))
        return self.copy(node)
