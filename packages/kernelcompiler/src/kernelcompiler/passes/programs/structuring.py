"""Structuring exits, for a device that can branch and repeat, but not jump.

A jump out of a construct with launches in it sets a flag, and what it would skip is guarded by that. Each
such loop is left with one exit, of the form `if flag: leave`, as early in its body as can be.
"""

from collections.abc import Collection

from ... import ir
from ..exits import ExitFlags
from .placing import forced_open
from .sizes import is_invariant


def structure_exits(program: ir.Kernel, heavy: Collection[ir.Node]) -> ir.Kernel:
    return _Structurer(program.body, forced_open(program.body, heavy)).kernel(program)


class _Structurer(ExitFlags):
    def __init__(self, body: ir.Block, opened: set[ir.Node]) -> None:
        targets = (node.target for node in ir.walk(body) if isinstance(node, ir.Leave))
        super().__init__(target for target in targets if target in opened)
        self.opened = opened
        self._loops: dict[ir.Node, ir.Loop] = {}

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Leave) and node.target in self._loops.keys() - self.flags.keys():
            self.builder.emit(ir.Leave(self._loops[node.target]))
            return None
        return super().node(node)

    def loop(self, node: ir.Node) -> ir.Node | None:
        is_ragged = node in self.opened and not all(map(is_invariant, self.values(node.args)))
        if not (self.escapes(node.blocks[0]) or is_ragged):
            return self.copy(node)
        self._loop(node)
        return None

    def _loop(self, node: ir.Node) -> None:
        """Where it can, it tests at the end of each trip, in the step that ends that."""
        builder, body, counter = self.builder, node.blocks[0], ir.Var(getattr(node, "type", ir.I64), "count")
        flags, done, (head, rest) = self.escapes(body), ir.Var(ir.BOOL, "done"), self._split(node)
        is_rotated = all(each.effects.pure or isinstance(each, ir.Read) for each in head[:-1])

        def test() -> None:
            self.block(head[:-1])
            if head:
                others = builder.op("not", self.any_of(self.escapes(rest)))
                with builder.when(builder.op("and", self.value(head[-1].args[0]), others)):
                    self.block(head[-1].blocks[0])
            is_past = (
                builder.op("le", self.value(node.args[1]), builder.read(counter)) if node.args else ir.FALSE
            )
            builder.assign(done, builder.op("or", is_past, self.any_of(flags)))

        if isinstance(node, ir.For):
            builder.assign(counter, self.value(node.args[0]))
        if is_rotated:
            test()
        self._loops[node] = loop = builder.emit(ir.Loop([]))
        with builder.inside(loop.blocks[0]):
            if not is_rotated:
                test()
            with builder.when(builder.read(done)):
                builder.emit(ir.Leave(loop))
            if isinstance(node, ir.For):
                self.mapped[node] = builder.read(counter)
                builder.assign(counter, builder.op("add", self.mapped[node], 1))
            self.block([*head[:-1], *rest] if is_rotated else rest)
            if is_rotated and not ir.ends(builder.block):
                test()

    def _split(self, loop: ir.Node) -> tuple[ir.Block, ir.Block]:
        """A `while`'s test, and the rest. The test runs again after a `break`, so must then do nothing."""
        body = loop.blocks[0]
        if isinstance(loop, ir.For) or not self.escapes(body):
            return [], body
        count = 1 + next(k for k, node in enumerate(body) if self.escapes([node]))
        (*before, test), rest = body[:count], body[count:]
        is_test = isinstance(test, ir.If) and self._leaves(test.blocks[0]) and not test.blocks[1]
        is_idle = all(node.effects.pure or isinstance(node, ir.Read) for node in before)
        is_light = not (is_test and ir.summarise(test.blocks[0]).effects.accesses)
        return (
            (body[:count], rest)
            if is_test and is_light and (is_idle or not self.escapes(rest))
            else ([], body)
        )
