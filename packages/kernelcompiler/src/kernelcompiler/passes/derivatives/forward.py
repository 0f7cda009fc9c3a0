"""Forward mode: each active value, variable and buffer gets a tangent, computed beside it."""

from typing import Any

from ... import ir
from . import rules
from .code import ACCESSES, accessed_type, fold
from .launches import close_launch
from .level import Level
from .replays import without_level


def push_forward(level: Level) -> ir.Block:
    pusher, lives = _Pusher(level), level.lives
    builder = pusher.builder
    for buffer, shadows in level.shadows.of.items():
        is_older = (
            buffer.source or buffer in lives.outer or buffer in level.seen_outside and not buffer.is_temporary
        )
        for shadow in shadows.values() if is_older and buffer not in level.shadows.given else ():
            count = lives.count(builder, buffer) if buffer not in lives.outer else lives.outer[buffer]
            level.start_shadow(builder, shadow, count, lives.bounds().limit(count))
    pusher.block(level.body)
    return builder.block


class _Pusher(ir.Renamer):
    def __init__(self, level: Level) -> None:
        super().__init__({})
        self.level, self.active = level, level.activity
        self.tangents: dict[Any, Any] = {}
        self.in_rule = False

    def tangent(self, value: ir.Value) -> ir.Value:
        return self.tangents.get(value) or ir.const(value.type.wide, 0)

    def node(self, node: ir.Node) -> ir.Node | None:
        level, builder = self.level, self.builder
        if self.active.is_own_rule(node):
            if isinstance(node, ir.If) and node.args[0] in self.active:
                self._rule(node.args[0], node.blocks[0])
            return None
        if isinstance(node, ir.Launch) and not self.in_rule:
            return self._launch(node)
        is_mine = isinstance(node, ir.Follows) and node.level == level.number
        result = self.value(node.args[0]) if is_mine else super().node(node)
        if isinstance(node, ir.Scope) and any(map(self.active.changes, ir.walk([node]))):
            result.is_update = False  # type: ignore[union-attr]
        if isinstance(node, ACCESSES):
            self._access(node)
        elif isinstance(node, ir.Read | ir.Assign) and node.var in self.active:
            var = self.tangents.setdefault(node.var, ir.Var(node.var.type.wide, node.var.name))
            if isinstance(node, ir.Read):
                self.tangents[node] = builder.read(var)
            else:
                builder.assign(var, self.tangent(node.args[0]))
        elif isinstance(node, ir.Allocate | ir.Renew | ir.Fill):
            self._start(node, result)
        elif isinstance(node, ir.Shuffle) and node in self.active:
            self.tangents[node] = builder.emit(
                ir.Shuffle(self.tangent(node.args[0]), self.value(node.args[1]))
            )
        elif node in self.active:
            self._compute(node, result)
        return result

    def _compute(self, node: Any, result: Any) -> None:
        self.mapped[node], builder = result, self.builder
        factors = rules.factors_of(node, self.level.number) or ()
        terms = [
            rules.term(
                builder,
                node,
                self.level.number,
                k,
                builder.cast(self.tangents[arg], node.type.wide),
                self.value,
            )
            for k, arg in enumerate(node.args)
            if arg in self.tangents and factors[k] is not None
        ]
        if terms:
            self.tangents[node] = fold(builder, "add", terms)

    def _access(self, node: Any) -> None:
        builder, type = self.builder, accessed_type(node)
        if not (node in self.active or self.active.changes(node)):
            return
        shadow, offset = self.level.shadows.at(builder, node.buffer, type, self.value(node.args[0]))
        op = getattr(node, "op", node.opcode)
        if op == "load":
            self.tangents[node] = builder.emit(ir.Load(shadow, offset, type.wide))
        elif op == "take":
            self.tangents[node] = builder.emit(ir.Take(shadow, offset))
        elif op == "store" and isinstance(node, ir.Atomic):
            builder.emit(ir.Atomic(op, shadow, offset, [self.tangent(node.args[1])], type.wide))
        elif op == "store":
            builder.emit(ir.Store(shadow, offset, self.tangent(node.args[1])))
        elif node.args[1] in self.tangents:
            builder.emit(ir.Accumulate(shadow, offset, self.tangent(node.args[1])))

    def _start(self, node: Any, result: Any) -> None:
        shadows = self.level.shadows
        for shadow in shadows.of.get(node.buffer, {}).values() if node.buffer not in shadows.given else ():
            if isinstance(node, ir.Allocate):
                self.builder.emit(ir.Allocate(shadow, result.args[0], node.most, node.is_exact))
            elif isinstance(node, ir.Fill):
                self.builder.emit(ir.Fill(shadow, [*map(self.tangent, node.args)]))
            else:
                self.builder.emit(ir.Renew(shadow))

    def _rule(self, rule: Any, block: ir.Block) -> None:
        self.buffers.update(self.level.shadows_of(rule))
        self.in_rule = True
        self.block(block)
        self.in_rule = False

    def _launch(self, node: ir.Launch) -> ir.Node | None:
        opened, shadows = self.level.opened[node], self.level.shadows
        if not any(each in self.active or self.active.changes(each) for each in ir.walk(opened.body)):
            self.builder.block.append(
                without_level(ir.clone(node, self.values(node.args)), self.level.number, False)
            )
            return None
        outer, self.builder = self.builder, ir.Builder()
        self.block(opened.body)
        body, self.builder = self.builder.block, outer
        own = {*opened.own, *(shadow for b in opened.own for shadow in shadows.of.get(b, {}).values())}
        outer.block.append(close_launch(node, self.values(node.args[: node.step.head]), body, own))
        return None
