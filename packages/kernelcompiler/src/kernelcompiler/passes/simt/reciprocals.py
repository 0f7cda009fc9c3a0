"""Exact division of floats by a reciprocal that several divisions share.

A GPU divides by refining a reciprocal, and then correcting the product with it by two fused operations. From
the correctly rounded reciprocal, that gives the correctly rounded quotient (Brisebarre, Muller and Raina,
2004), unless something overflows or underflows. Then the quotient is left to the hardware.
"""

import math
from collections import defaultdict

from ... import ir

# The largest exponent of a divisor, and the least of a quotient, at which no step loses a bit.
_EXPONENTS = {ir.F32: (40, -60), ir.F64: (300, -600)}
# The divisions from which a reciprocal pays, if no loop lies between.
_REPAID_BY = {ir.F32: 5, ir.F64: 2}
# Each reciprocal that outlives its block holds registers.
_MAX_HOISTED = 4


def share_reciprocals(kernel: ir.Kernel) -> ir.Kernel:
    divisions: defaultdict[ir.Value, list[ir.Node]] = defaultdict(list)
    depths: dict[ir.Node, int] = {}
    _find(kernel.body, 0, divisions, depths)
    gains = {b: max(depths[node] for node in nodes) - depths.get(b, 0) for b, nodes in divisions.items()}
    hoisted = sorted((b for b in gains if gains[b] and not isinstance(b, ir.Const)), key=lambda b: -gains[b])
    chosen = {
        divisor: nodes
        for divisor, nodes in divisions.items()
        if isinstance(divisor, ir.Const)
        or (divisor in hoisted[:_MAX_HOISTED] if gains[divisor] else len(nodes) >= _REPAID_BY[divisor.type])
    }
    return _Divider(chosen).kernel(kernel) if chosen and not kernel.fastmath else kernel


def _find(
    block: ir.Block, depth: int, divisions: dict[ir.Value, list[ir.Node]], depths: dict[ir.Node, int]
) -> None:
    """A node's depth counts the loops around it."""
    for node in block:
        depths[node] = depth
        if isinstance(node, ir.Op) and node.op == "div" and node.type in _EXPONENTS:
            # Compilers multiply for a power of two as it is.
            if not isinstance(b := node.args[1], ir.Const) or abs(math.frexp(b.value)[0]) != 0.5:
                divisions[b].append(node)
        for nested in () if isinstance(node, ir.Unlikely) else node.blocks:
            _find(nested, depth + node.effects.repeats, divisions, depths)


class _Divider(ir.Rewriter):
    def __init__(self, divisions: dict[ir.Value, list[ir.Node]]) -> None:
        super().__init__()
        self.divisions = divisions
        self.chosen = {node for nodes in divisions.values() for node in nodes}
        self.reciprocals: dict[ir.Node, ir.Value] = {}

    def kernel(self, kernel: ir.Kernel) -> ir.Kernel:
        for leaf in filter(ir.is_leaf, self.divisions):
            self.reciprocals[leaf] = self._reciprocal(leaf)
        return super().kernel(kernel)

    def node(self, node: ir.Node) -> ir.Node | None:
        if node in self.chosen:
            a, b = self.values(node.args)
            result: ir.Node | None = self._divide(a, b, self.reciprocals[node.args[1]])
        else:
            result = self.copy(node)
        if isinstance(result, ir.Value) and node in self.divisions:
            self.reciprocals[node] = self._reciprocal(result)
        return result

    def _reciprocal(self, b: ir.Value) -> ir.Value:
        """NaN if the divisor is out of range."""
        builder, most = self.builder, 2.0 ** _EXPONENTS[b.type][0]
        size = builder.op("abs", b)
        is_usual = builder.op("and", builder.op("lt", 1 / most, size), builder.op("lt", size, most))
        return builder.select(is_usual, builder.op("div", 1.0, b), ir.const(b.type, math.nan))

    def _divide(self, a: ir.Value, b: ir.Value, reciprocal: ir.Value) -> ir.Value:
        builder, result = self.builder, ir.Var(a.type, "quotient")
        rough = builder.op("mul", a, reciprocal)
        quotient = builder.op("fma", builder.op("fma", builder.op("neg", b), rough, a), reciprocal, rough)
        builder.assign(result, quotient)
        is_sure = builder.op("lt", 2.0 ** _EXPONENTS[a.type][1], builder.op("abs", quotient))
        with builder.when(builder.op("not", is_sure), ir.Unlikely):
            # The product is right for 0, which is common, and which the hardware takes long over.
            builder.assign(result, rough)
            is_zero = builder.op("and", builder.op("eq", a, 0.0), builder.op("eq", rough, 0.0))
            with builder.when(builder.op("not", is_zero), ir.Unlikely):
                builder.assign(result, builder.op("div", a, b))
        return builder.read(result)
