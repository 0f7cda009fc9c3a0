"""Activity analysis: a value, variable or buffer is *active* if it depends on an input and reaches an output.

It ignores the order of the code. Integers take part only to show what passes through the bits of a float.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ... import ir
from ...diagnostics import compile_error
from . import rules
from .code import ACCESSES, accessed_type, rule_of
from .launches import Opened

_HINT = "If it needs no derivative, put ka.stop_gradient() around it. Or give it one with ka.custom_vjp."


class Activity:
    def __init__(
        self, begin: ir.Begin, end: ir.End, body: ir.Block, opened: Mapping[ir.Node, Opened]
    ) -> None:
        self.level, self.opened = begin.level, opened
        self._onwards: defaultdict[object, list[object]] = defaultdict(list)
        self._back: defaultdict[object, list[object]] = defaultdict(list)
        self.nodes = list(self._walk(body))
        """With those of launches, but not those of this level's rules."""
        for node in self.nodes:
            self._connect(node)
        self.active = _reached(self._onwards, begin.inputs) & _reached(self._back, end.outputs)
        self.active.update(begin.inputs, end.outputs)
        for node in self.nodes:
            if isinstance(node, ir.Rule) and node in self.active:
                self.active.update(node.inputs, node.outputs)

    def __contains__(self, thing: object) -> bool:
        return thing in self.active

    def is_own_rule(self, node: ir.Node) -> bool:
        return (rule := rule_of(node)) is not None and rule.level == self.level

    def changes(self, node: Any) -> bool:
        """Whether it is an access that writes an element which has a derivative."""
        is_write = isinstance(node, ACCESSES) and bool(node.effects.writes)
        return is_write and node.buffer in self.active and accessed_type(node).is_float

    def _walk(self, block: ir.Block) -> Iterator[ir.Node]:
        for node in block:
            yield node
            if isinstance(node, ir.Launch):
                yield from self._walk(self.opened[node].body)
            elif not self.is_own_rule(node):
                for nested in node.blocks:
                    yield from self._walk(nested)

    def _link(self, sources: Iterable[object], *targets: object) -> None:
        for source in sources:
            for target in targets:
                self._onwards[source].append(target)
                self._back[target].append(source)

    def _connect(self, node: Any) -> None:
        if isinstance(node, ACCESSES):
            memory = node.buffer if accessed_type(node).is_float else (node.buffer, "bits")
            self._link(node.args[1:], memory)
            self._link([memory], node)
        elif isinstance(node, ir.Read):
            self._link([node.var], node)
        elif isinstance(node, ir.Assign | ir.Fill):
            self._link(node.args, node.var if isinstance(node, ir.Assign) else node.buffer)
        elif isinstance(node, ir.Shuffle):
            self._link(node.args[:1], node)
        elif isinstance(node, ir.Rule):
            self._link(node.inputs if node.level == self.level else (), node)
            self._link([node], *node.outputs)
        elif isinstance(node, ir.HostCall):
            arrays = [thing for thing in self.nodes if node.sources and isinstance(thing, ir.Store)]
            floats = (b for b in (*node.written, *node.made) if b.element.is_float or b.source)
            self._link([*node.args, *node.buffers, *(n.buffer for n in arrays if n.buffer.source)], node)
            self._link([node], *floats)
        elif node.effects.pure and node.type is not ir.BOOL:
            self._link(self._operands(node), node)

    def _operands(self, node: Any) -> list[ir.Value]:
        """Those whose changes it follows."""
        factors = rules.factors_of(node, self.level)
        if node.type.is_float and factors:
            return [arg for arg, factor in zip(node.args, factors) if factor is not None]
        is_rounding = getattr(node, "op", "") == "cast" and node.args[0].type.is_float
        return [] if is_rounding else [*node.args]

    def refuse_what_has_no_rule(self, is_in_kernel: bool) -> None:
        """`is_in_kernel` says that the derivative is one item's own."""
        for node in self.nodes:
            is_active = node in self.active or self.changes(node)
            if is_active and (reason := self._reason(node, is_in_kernel)):
                raise compile_error(reason, node.position, "" if getattr(node, "refusal", "") else _HINT)

    def _reason(self, node: Any, is_in_kernel: bool) -> str:
        if isinstance(node, ir.Follows | ir.Rule) and node.level == self.level:
            return node.refusal
        if isinstance(node, ir.HostCall):
            return f"{node.name}() has no derivative"
        if isinstance(node, ir.Atomic) and node.op in ("cas", "swap"):
            return f"atomic_{node.op} has no derivative"
        if isinstance(node, ir.Op) and node.op == "bitcast":
            return "a view of a float's bits has no derivative"
        if isinstance(node, ir.Op) and node.type.is_float and node.op not in rules.FACTORS:
            return f"{node.op} has no derivative"
        is_shared = any(buffer.space is ir.Space.LOCAL for buffer in node.buffers_written)
        if is_in_kernel and (is_shared or isinstance(node, ir.Shuffle)):
            return "a derivative in a kernel is one item's, so it cannot pass through other items"
        return ""


def _reached(edges: Mapping[object, list[object]], starts: Iterable[object]) -> set[object]:
    found, pending = set(starts), list(starts)
    while pending:
        pending += (fresh := set(edges.get(pending.pop(), ())) - found)
        found |= fresh
    return found
