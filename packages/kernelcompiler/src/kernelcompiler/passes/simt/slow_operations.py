"""Undoing if-conversion for division and square roots.

A GPU's are subroutines, and slowest for just the operands that a branch was there to keep from them.
"""

from typing import TypeAlias

from ... import ir

_Conditions: TypeAlias = frozenset[tuple[ir.Value, bool]]
"""Bools, each with the truth that it has wherever some value matters."""

_MAX_DEPTH = 4


def guard_slow_operations(kernel: ir.Kernel) -> ir.Kernel:
    order = {node: position for position, node in enumerate(ir.walk(kernel.body))}
    if kernel.fastmath or not any(map(_is_slow, order)):
        return kernel
    needed: dict[ir.Node, _Conditions] = {}
    for node in reversed(order):
        outer = needed.get(node, frozenset()) if isinstance(node, ir.Op) else frozenset()
        for arg, conditions in zip(node.args, _operand_conditions(node)):
            needed[arg] = needed.get(arg, outer | conditions) & (outer | conditions)
    guards: dict[ir.Node, tuple[ir.Value, bool]] = {}
    for block in (kernel.body, *(block for node in order for block in node.blocks)):
        earlier: set[ir.Node] = set()
        for node in block:
            if _is_slow(node) and (known := [each for each in needed.get(node, ()) if each[0] in earlier]):
                guards[node] = max(known, key=lambda each: (order[each[0]], each[1]))
            earlier.add(node)
    return _Guard(guards).kernel(kernel) if guards else kernel


def _is_slow(node: ir.Node) -> bool:
    return isinstance(node, ir.Op) and node.op in ("div", "sqrt") and not isinstance(node.args[-1], ir.Const)


def _operand_conditions(node: ir.Node) -> list[_Conditions]:
    """When each operand matters to the result."""
    always: _Conditions = frozenset()
    if isinstance(node, ir.Op) and node.op == "select":
        return [always, _implied(node.args[0], True), _implied(node.args[0], False)]
    if isinstance(node, ir.Op) and node.op in ("and", "or") and node.type is ir.BOOL:
        return [always, _implied(node.args[0], node.op == "and")]
    return [always] * len(node.args)


def _implied(condition: ir.Value, truth: bool, depth: int = _MAX_DEPTH) -> _Conditions:
    found = frozenset([(condition, truth)])
    if depth and isinstance(condition, ir.Op) and condition.op in ("not", "and" if truth else "or"):
        return found.union(
            *(_implied(arg, truth != (condition.op == "not"), depth - 1) for arg in condition.args)
        )
    return found


class _Guard(ir.Rewriter):
    def __init__(self, guards: dict[ir.Node, tuple[ir.Value, bool]]) -> None:
        super().__init__()
        self.guards = guards

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Op) or node not in self.guards:
            return self.copy(node)
        builder, (condition, truth), result = self.builder, self.guards[node], ir.Var(node.type)
        builder.assign(result, self.value(node.args[0]))
        with builder.when(self.value(condition) if truth else builder.op("not", self.value(condition))):
            builder.assign(result, builder.op(node.op, *self.values(node.args)))
        return builder.read(result)
