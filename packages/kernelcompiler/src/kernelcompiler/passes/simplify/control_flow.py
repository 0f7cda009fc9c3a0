"""Judging and reshaping control flow: early exits, branches worth a select, loops worth unrolling."""

import math

from ... import ir
from .sroa import MAX_PROMOTED

_MAX_NESTING = 12
_MAX_SPECULATED = 12
_COSTS = {
    **dict.fromkeys(("floordiv", "mod", "quot", "rem"), 8),
    # A GPU's division and square root are far slower on just the operands that a branch keeps from them.
    **dict.fromkeys(("div", "sqrt", *ir.ops.MATH), _MAX_SPECULATED + 1),
    "within": 0,
}
# Trips, and nodes once unrolled.
_SHORT_LOOP, _INDEXING_LOOP = (8, 320), (64, 4096)
_MAX_UNSHARED = 16


def without_final_leaves(block: ir.Block, scope: ir.Node, depth: int = 0) -> ir.Block:
    """`block`, which ends `scope`, with what follows an `if c: leave` moved into its `else`."""
    if depth > _MAX_NESTING:
        return block

    def leaves(branch: ir.Block) -> bool:
        return bool(branch) and isinstance(branch[-1], ir.Leave) and branch[-1].target is scope

    block = block[: len(block) - leaves(block)]
    for k, node in enumerate(block):
        if not isinstance(node, ir.If) or not (k == len(block) - 1 or any(map(leaves, node.blocks))):
            continue
        branches = (branch if ir.ends(branch) else branch + block[k + 1 :] for branch in node.blocks)
        merged = ir.If(node.args[0], *(without_final_leaves(b, scope, depth + 1) for b in branches))
        merged.position = node.position
        return [*block[:k], merged]
    return block


def is_cheap_and_pure(nodes: ir.Block) -> bool:
    """Whether running `nodes` regardless is better than branching around them. They may assign variables."""
    cost = 0
    for node in nodes:
        if not node.effects.in_registers:
            return False
        cost += _COSTS.get(node.op, 1) if isinstance(node, ir.Op) else node.effects.pure
    return cost <= _MAX_SPECULATED


def are_alike(first: ir.Block, second: ir.Block) -> bool:
    """Whether two blocks compute and check the same, as for a Python float and a float64 that have met."""
    twins: dict[ir.Node, ir.Node] = {}
    for a, b in zip(first, second):
        if not (type(a) is type(b) and (a.effects.in_registers or isinstance(a, ir.Check | ir.Index))):
            return False
        if _attributes(a) != _attributes(b) or [twins.get(arg, arg) for arg in a.args] != list(b.args):
            return False
        twins[a] = b
    return len(first) == len(second)


def _attributes(node: ir.Node) -> list[object]:
    found = (getattr(node, name) for name in node.attributes)
    return [getattr(node, "type", None), *(vars(x) if isinstance(x, ir.Site) else x for x in found)]


def is_worth_unrolling(loop: ir.Node, trips: int, summaries: ir.Summaries) -> bool:
    if trips <= 1:
        return True
    if trips > _INDEXING_LOOP[0] or summaries.of(loop).effects.waits_for_group:
        return False
    size = trips * _unrolled_size(loop.blocks[0])
    if isinstance(loop, ir.Each) and any(map(_is_long_operation, ir.walk(loop.blocks[0]))):
        return False  # Fusion needs the whole nest.
    if isinstance(loop, ir.Each) and trips > _MAX_UNSHARED:
        return False  # A team may share it. If none does, it comes back as a plain loop.
    is_short = trips <= _SHORT_LOOP[0] and size <= _SHORT_LOOP[1]
    # Beside a long inner loop its own trips cost little, and copies of that cost much to compile.
    is_short = is_short and not any(map(_is_long, ir.walk(loop.blocks[0])))
    return is_short or (size <= _INDEXING_LOOP[1] and _indexes_private(loop))


def _is_long(node: ir.Node) -> bool:
    """Whether it is a loop whose length depends on data."""
    return node.effects.may_hang or (isinstance(node, ir.For) and any(_is_data(arg, 4) for arg in node.args))


def _is_long_operation(node: ir.Node) -> bool:
    return isinstance(node, ir.Each) and getattr(node.args[1], "value", math.inf) > _SHORT_LOOP[0]


def _is_data(value: ir.Value, depth: int) -> bool:
    if isinstance(value, ir.Op):
        return depth > 0 and any(_is_data(arg, depth - 1) for arg in value.args)
    return isinstance(value, ir.Load)


def _unrolled_size(block: ir.Block) -> int:
    size = 0
    for node in block:
        size += not isinstance(node, ir.Read | ir.Assign)
        if node.blocks:
            start, stop = (getattr(arg, "value", 0) for arg in node.args) if len(node.args) == 2 else (0, 0)
            trips = stop - start if 0 < stop - start <= _INDEXING_LOOP[0] else 1
            size += trips * sum(map(_unrolled_size, node.blocks))
    return size


def _indexes_private(loop: ir.Node) -> bool:
    """Whether the counter goes into an offset of a buffer that could be variables instead."""
    derived: set[object] = {loop}
    for node in ir.walk(loop.blocks[0]):
        if isinstance(node, ir.Load | ir.Store):
            buffer = node.buffer
            if buffer.space is ir.Space.PRIVATE and buffer.length <= MAX_PROMOTED and node.args[0] in derived:
                return True
        elif isinstance(node, ir.Read):
            if node.var in derived:
                derived.add(node)
        elif not derived.isdisjoint(node.args):
            derived.add(node.var if isinstance(node, ir.Assign) else node)
    return False
