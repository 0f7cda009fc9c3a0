"""Jumps as flags: a `Leave` sets that of its target, and what it would skip is guarded by that."""

import functools
from collections.abc import Collection, Iterable

from .. import ir


class ExitFlags(ir.Rewriter):
    """It removes the jumps to `targets`. A subclass gives each loop that they leave an exit of its own."""

    def __init__(self, targets: Iterable[ir.Node]) -> None:
        super().__init__()
        self.flags = {target: ir.Var(ir.BOOL, "left") for target in targets}

    def escapes(self, nodes: ir.Block) -> list[ir.Var]:
        """The flags of the constructs around them that they may leave."""
        inside = set(ir.walk(nodes))
        targets = (node.target for node in ir.walk(nodes) if isinstance(node, ir.Leave))
        return [
            *dict.fromkeys(self.flags[each] for each in targets if each in self.flags and each not in inside)
        ]

    def any_of(self, flags: Collection[ir.Var]) -> ir.Value:
        values: list[ir.Value] = [ir.FALSE, *map(self.builder.read, flags)]
        return functools.reduce(functools.partial(self.builder.op, "or"), values)

    def block(self, block: ir.Block) -> None:
        builder = self.builder
        for position, node in enumerate(block):
            flags, rest = self.escapes([node]), block[position + 1 :]
            if flags and rest and isinstance(node, ir.If) and self._leaves(node.blocks[0]):
                builder.position = node.position
                branch = builder.emit(ir.If(self.value(node.args[0]), [], []))
                for new, old in zip(branch.blocks, (node.blocks[0], [*node.blocks[1], *rest])):
                    with builder.inside(new):
                        self.block(old)
                return
            super().block([node])
            if flags and rest and not ir.ends(builder.block):
                with builder.when(builder.op("not", self.any_of(flags))):
                    self.block(rest)
                return

    def _leaves(self, block: ir.Block) -> bool:
        return bool(block) and isinstance(block[-1], ir.Leave) and block[-1].target in self.flags

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Leave) and node.target in self.flags:
            self.builder.assign(self.flags[node.target], True)
            return None
        if node in self.flags:
            self.builder.assign(self.flags[node], False)
            if isinstance(node, ir.Scope):
                self.block(node.blocks[0])
                return None
        return self.loop(node) if node.effects.repeats else self.copy(node)

    def loop(self, node: ir.Node) -> ir.Node | None:
        raise NotImplementedError
