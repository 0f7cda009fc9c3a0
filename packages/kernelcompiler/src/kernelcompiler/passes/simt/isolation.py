"""More barriers, for a driver that confuses one item's branches with those that lead the group to a barrier.

PoCL cuts a kernel at its barriers. Where a piece can end at several, it may send all items the way of the
first, even at a branch that has no bearing on the barrier. So no such piece may hold an item's own branch.
"""

import itertools

from ... import ir


def isolate_branches(kernel: ir.Kernel) -> ir.Kernel:
    """Put barriers around each run of code with branches of its own. Run it after `lockstep`."""
    shared = _around_barriers(kernel.body)
    return _Isolate(kernel.body, shared).kernel(kernel) if shared else kernel


def _around_barriers(body: ir.Block) -> set[ir.Node]:
    """The constructs that hold a barrier, the jumps out of them, and the constructs that hold those."""
    nodes, found = list(ir.walk(body)), set[ir.Node]()
    size = -1
    while size != len(found):
        size = len(found)
        for node in reversed(nodes):
            inner = itertools.chain(*node.blocks)
            if any(isinstance(each, ir.Barrier) or each in found for each in inner):
                found.add(node)
            elif isinstance(node, ir.Leave) and node.target in found:
                found.add(node)
    return found


class _Isolate(ir.Rewriter):
    def __init__(self, body: ir.Block, shared: set[ir.Node]) -> None:
        super().__init__()
        self.body, self.shared = body, shared
        self.bodies = {id(block) for node in shared for block in node.blocks} | {id(body)}
        self.may_have_left = False

    def block(self, block: ir.Block) -> None:
        if id(block) not in self.bodies:
            return super().block(block)
        runs = [list(run) for _, run in itertools.groupby(block, self._is_boundary)]
        for before, run, after in zip([None, *runs], runs, [*runs[1:], None]):
            branches = not self._is_boundary(run[0]) and any(map(_may_branch, run))
            if branches and (before or block is not self.body):
                self._separate(before and before[-1])
            super().block(run)
            if branches and (after or block is not self.body):
                self._separate(after and after[0])

    def node(self, node: ir.Node) -> ir.Node | None:
        self.may_have_left |= isinstance(node, ir.Return)
        return self.copy(node)

    def _is_boundary(self, node: ir.Node) -> bool:
        return isinstance(node, ir.Barrier) or node in self.shared

    def _separate(self, neighbour: object) -> None:
        if not (isinstance(neighbour, ir.Barrier) or self.may_have_left or ir.ends(self.builder.block)):
            self.builder.emit(ir.Barrier())


def _may_branch(node: ir.Node) -> bool:
    return bool(node.blocks) or isinstance(node, ir.Atomic | ir.Report)
