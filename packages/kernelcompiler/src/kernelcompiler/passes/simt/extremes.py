"""The hardware's own minimum and maximum of floats, for expressions that take many.

Python's `min` and `max` are a comparison and a choice each. One instruction differs from that only for NaN,
and in the sign of a zero. So the expression is done again, as written, if its result is one of those.
"""

import functools
from collections import defaultdict

from ... import ir

# Fewer do not repay the branch.
_LEAST = 6


def use_hardware_extremes(kernel: ir.Kernel) -> ir.Kernel:
    users: defaultdict[ir.Node, list[ir.Node]] = defaultdict(list)
    nodes = list(ir.walk(kernel.body))
    for node in nodes:
        for arg in node.args:
            users[arg].append(node)
    inner: dict[ir.Node, list[ir.Op]] = {}
    """For an extreme or a comparison, the extremes that nothing else uses, with its own last."""
    for node in nodes:
        is_choice = _kind(node) is not None and len(users[node.args[0]]) == 1
        if isinstance(node, ir.Op) and (is_choice or node.op in ir.ops.COMPARISONS):
            if is_choice or not any(_kind(user) for user in users[node]):
                own = {node, node.args[0]} if is_choice else {node}
                parts = [arg for arg in node.args[-2:] if _kind(arg) and own.issuperset(users[arg])]
                inner[node] = [*(each for part in parts for each in inner.pop(part, ())), node]
    trees = {root: tree for root, tree in inner.items() if len(tree) >= _LEAST}
    return _Speculator(trees).kernel(kernel) if trees else kernel


def _kind(node: ir.Node) -> str | None:
    if not (isinstance(node, ir.Op) and node.op == "select" and node.type is ir.F32):
        return None
    test, *choices = node.args
    if not (isinstance(test, ir.Op) and test.op == "lt"):
        return None
    return "min" if [*test.args] == choices else "max" if [*test.args] == choices[::-1] else None


class _Speculator(ir.Rewriter):
    def __init__(self, trees: dict[ir.Node, list[ir.Op]]) -> None:
        super().__init__()
        self.trees = trees
        self.parts = {part for tree in trees.values() for part in tree[:-1]}
        self.tests = {part.args[0] for tree in trees.values() for part in tree if part.op == "select"}

    def node(self, node: ir.Node) -> ir.Node | None:
        if node in self.parts or node in self.tests:
            return None
        if not isinstance(node, ir.Op) or node not in self.trees:
            return self.copy(node)
        builder, tree, result = self.builder, self.trees[node], ir.Var(node.type)
        for part in tree:
            kind = _kind(part)
            self.mapped[part] = (
                builder.emit(ir.Extreme(kind, *self.values(part.args[1:]))) if kind else self.copy(part)
            )
        builder.assign(result, self.value(node))
        if node.type is ir.BOOL:
            doubts = (builder.op("ne", operand, operand) for operand in self.values(node.args))
            is_doubtful = functools.reduce(functools.partial(builder.op, "or"), doubts)
        else:
            is_doubtful = builder.op("not", builder.op("lt", 0.0, builder.op("abs", self.value(node))))
        with builder.when(is_doubtful, ir.Unlikely):
            for part in tree:
                for step in (part.args[0], part) if part.op == "select" else (part,):
                    self.mapped[step] = self.copy(step)
            builder.assign(result, self.value(node))
        return builder.read(result)
