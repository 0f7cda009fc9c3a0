"""Which values are spelled where they are used, and which get a name."""

from collections import Counter
from typing import NamedTuple

from ... import ir
from ._expressions import repeats_operands

_DEEPEST = 5


class _LastUse(NamedTuple):
    """Where a value is last evaluated, in its own block."""

    position: int
    depth: int = 0
    conditional: bool = False
    """Whether C may skip it there. A load would then need a branch."""


def inlined_values(kernel: ir.Kernel) -> set[ir.Node]:
    """The operations and loads with one use, and the reads whose variable keeps its value meanwhile."""
    plan = _Plan(kernel)
    plan.block(kernel.body)
    return plan.inlined


class _Plan:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.counts = Counter(arg for node in ir.walk(kernel.body) for arg in node.args)
        self.inlined: set[ir.Node] = set()

    def block(self, block: ir.Block) -> tuple[set[ir.Value], set[ir.Var]]:
        """Plan backwards. Returns the outer values that the block uses, and the variables it assigns."""
        uses: dict[ir.Value, _LastUse] = {}
        nested_uses: set[ir.Value] = set()
        # The last position at which a value from here is still current.
        variables: dict[ir.Var, int] = {}
        memory = len(block)
        for position in reversed(range(len(block))):
            node = block[position]
            use = uses.pop(node, None) if isinstance(node, ir.Value) else None
            if use and self._fits(node, use, variables, memory, node in nested_uses):
                self.inlined.add(node)
            else:
                use = _LastUse(position)
            for slot, arg in enumerate(node.args):
                _note(uses, arg, _operand_use(node, slot, use))
            for inner in node.blocks:
                used, assigned = self.block(inner)
                used |= set(node.args) if isinstance(node, ir.For) else set()  # The stop is read again.
                nested_uses |= used
                for value in used - {node}:
                    _note(uses, value, _LastUse(position))
                variables |= dict.fromkeys(assigned, position - 1)
            if isinstance(node, ir.Assign):
                variables[node.var] = position
            elif not node.effects.only_reads:
                memory = position
        return set(uses), set(variables)

    def _fits(
        self, node: ir.Node, use: _LastUse, variables: dict[ir.Var, int], memory: int, nested: bool
    ) -> bool:
        if isinstance(node, ir.Read):
            return use.position <= variables.get(node.var, use.position)
        if not isinstance(node, ir.Op | ir.Load) or self.counts[node] > 1 or nested or use.depth > _DEEPEST:
            return False
        return isinstance(node, ir.Op) or (use.position <= memory and not use.conditional)


def _operand_use(node: ir.Node, slot: int, use: _LastUse) -> _LastUse:
    if repeats_operands(node):
        return use._replace(depth=_DEEPEST + 1)
    lazy = isinstance(node, ir.Op) and slot > 0 and (node.op == "select" or node.args[0].type is ir.BOOL)
    return _LastUse(use.position, use.depth + 1, use.conditional or lazy)


def _note(uses: dict[ir.Value, _LastUse], value: ir.Value, use: _LastUse) -> None:
    if value not in uses or uses[value].position < use.position:
        uses[value] = use
