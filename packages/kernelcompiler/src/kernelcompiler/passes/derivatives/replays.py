"""Writing a forward sweep: the region with its asides, or the part of a construct that its adjoint needs."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ... import ir
from .code import ACCESSES, rule_of, without
from .launches import with_kernel

if TYPE_CHECKING:
    from .reverse import Sweep


def without_level(launch: ir.Launch, level: int, is_quiet: bool) -> ir.Launch:
    """With no marks of a level that is done, and with `is_quiet` no prints."""
    kernel = launch.step.kernel
    is_print = lambda node: is_quiet and isinstance(node, ir.Report)  # noqa: E731
    if not any(getattr(node, "level", None) == level or is_print(node) for node in ir.walk(kernel.body)):
        return launch
    return with_kernel(
        launch, Unmarker(level).kernel(dataclasses.replace(kernel, body=without(kernel.body, is_print)))
    )


class Unmarker(ir.Renamer):
    """It removes the marks of one level, or of all."""

    def __init__(self, level: int | None) -> None:
        super().__init__({})
        self.level = level

    def is_mark(self, node: ir.Node) -> bool:
        marked = rule_of(node) or node
        return isinstance(marked, ir.Rule | ir.Follows) and self.level in (None, marked.level)

    def node(self, node: ir.Node) -> ir.Node | None:
        if self.is_mark(node):
            return self.value(node.args[0]) if isinstance(node, ir.Follows) else None
        return super().node(node)


class Replayer(Unmarker):
    """`needed` says which nodes to copy, and `variables` what becomes of the region's own."""

    def __init__(
        self, sweep: "Sweep", needed: set[ir.Node] | None, variables: Mapping[ir.Var, ir.Var]
    ) -> None:
        super().__init__(sweep.level.number)
        self.sweep, self.residuals, self.needed = sweep, sweep.residuals, needed
        self.mapped.update(variables.items())

    def block(self, block: ir.Block) -> None:
        nodes = self.residuals.expanded(block)
        super().block([node for node in nodes if self.needed is None or node in self.needed])

    def value(self, value: ir.Value) -> ir.Value:
        value = self.residuals.aliases.get(value, value)
        if value in self.mapped or ir.is_leaf(value) or value in self.residuals.given:
            return super().value(value)
        return self.residuals.outside(value)

    def buffer(self, buffer: ir.Buffer) -> ir.Buffer:
        return self.sweep.whole(buffer)

    def node(self, node: Any) -> ir.Node | None:
        if isinstance(node, ACCESSES):
            buffer, offset = self.sweep.locate(node, self.builder, self.value)
            result: Any = self.copy(node, (offset, *self.values(node.args[1:])))
            result.buffer = buffer
            return result
        if isinstance(node, ir.Renew) and self.buffer(node.buffer).is_temporary:  # A scratch copy stays.
            return None
        result = super().node(node)
        if isinstance(result, ir.Launch):
            self.builder.block[-1] = without_level(result, self.sweep.level.number, self.needed is not None)
        return result


def needed_for(sweep: "Sweep", wanted: Iterable[ir.Node], read: Iterable[ir.Buffer]) -> set[ir.Node]:
    """A backward slice. It keeps its accesses' checks, as a failed launch does not stop the next."""
    residuals, level = sweep.residuals, sweep.level.number
    parents: dict[ir.Node, ir.Node | None] = {}
    brings: defaultdict[object, list[ir.Node]] = defaultdict(list)
    pending = [*wanted]

    def scan(block: ir.Block, parent: ir.Node | None, in_rule: bool) -> None:
        for node in residuals.expanded(block):
            parents[node], rule = parent, rule_of(node)
            if rule and rule.level == level:
                continue
            if in_rule or rule or isinstance(node, ir.Return):  # An outer level needs its rules whole.
                pending.append(node)
            if isinstance(node, ir.Assign):
                brings[node.var].append(node)
            elif isinstance(node, ir.Leave):
                brings[node.target].append(node)
            elif isinstance(node, ir.Check) and not any(a.type.is_float for a in node.args[0].args):
                brings[parent].append(node)
            for buffer in filter(sweep.changes, node.buffers_written):
                brings[buffer].append(node)
            if node.effects.convergent and node.effects.orders:
                brings["shared"].append(node)
            for nested in node.blocks:
                scan(nested, node, in_rule or rule is not None)

    scan(residuals.block, None, False)
    pending += brings.pop(None, ())
    for buffer in filter(sweep.changes, read):
        pending += *brings.pop(buffer, ()), *(brings.pop("shared", ()) if buffer not in sweep.private else ())
    needed: set[ir.Node] = set()
    while pending:
        node = residuals.aliases.get(pending[-1], pending[-1])  # type: ignore[call-overload]
        pending.pop()
        if node in needed or node not in parents:
            continue
        needed.add(node)
        is_mine = isinstance(node, ir.Follows) and node.level == level
        pending += *node.args[: 1 if is_mine else None], *filter(None, [parents[node]]), *brings.pop(node, ())
        pending += brings.pop(node.var, ()) if isinstance(node, ir.Read) else ()
        for buffer in filter(sweep.changes, node.buffers_used):
            starts = (each for each in brings[buffer] if isinstance(each, ir.Allocate | ir.Renew))
            pending += brings.pop(buffer, ()) if buffer in node.buffers_read else starts
            pending += brings.pop("shared", ()) if buffer not in sweep.private else ()
    return needed
