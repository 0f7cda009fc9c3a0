"""Making a collective wait for the items that pass it by.

Such an item is inactive, and would go on only once the others are through. That is too late if it is still
to touch shared memory and then return or fail, or if the others loop until it acts. So it runs a copy of
the rest of the kernel first. It never comes back from that: to reach a collective or the end is an error.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from ... import ir
from ...analysis.liveness import Liveness
from ...analysis.trip_counts import Trips
from ...analysis.uniformity import Level
from .arrange import split_index
from .errors import missed_earlier, missed_here
from .plan import LockstepPlan

_Path = Sequence[tuple[ir.Block, ir.Node]]
"""Nodes, each nested in the one before, with the blocks that they stand in."""


def add_detours(body: ir.Block, plan: LockstepPlan, level: Level) -> bool:
    """Put a `Detour` before each collective of this level that needs one, in place. True if any does."""
    found = list(_detours(body, (), plan, level, is_gathered=False)) if plan.missable else []
    for block, collective, nodes in found:
        at = block.index(collective)
        block[at:at] = nodes
    return bool(found)


def _detours(
    block: ir.Block, path: _Path, plan: LockstepPlan, level: Level, is_gathered: bool
) -> Iterator[tuple[ir.Block, ir.Node, ir.Block]]:
    """`is_gathered` says that no item has fallen behind since the last detour."""
    for node in block:
        if node in plan.missable and plan.collectives[node] is level and not is_gathered:
            rest = _Rest(plan, node, path)
            is_ordering = node.effects.observable or node.effects.reads
            if (is_ordering and rest.acts_and_dies()) or _may_wait_forever(path, plan):
                is_gathered = True
                yield block, node, rest.detour()
            continue
        is_gathered = is_gathered and plan.soft.isdisjoint(ir.walk([node]))
        for nested in node.blocks if node in plan.waits else ():
            inside = (*path, (block, node))
            yield from _detours(nested, inside, plan, level, is_gathered and not plan.is_voted(node))


def _may_wait_forever(path: _Path, plan: LockstepPlan) -> bool:
    """Whether an absent item waits out a loop whose end may depend on it."""
    for node in itertools.dropwhile(lambda node: not plan.is_voted(node), (node for _, node in path)):
        is_open = isinstance(node, ir.Loop) or (isinstance(node, ir.For) and plan.has_exits(node))
        if is_open and plan.trips(node) is not Trips.FEW:
            return True
    return False


def _is_shared(node: ir.Node) -> bool:
    """Whether other items can affect `node`, or tell that it has run."""
    return node.effects.convergent or any(b.space is not ir.Space.PRIVATE for b in node.buffers_used)


class _Rest(ir.Rewriter):
    """What an item that is absent from `collective` has yet to run, with variables of its own."""

    def __init__(self, plan: LockstepPlan, collective: ir.Node, path: _Path) -> None:
        super().__init__()
        self.plan, self.collective, self.level = plan, collective, plan.collectives[collective]
        self.variables: dict[ir.Var, ir.Var] = {}
        self.targets: dict[ir.Node, ir.Scope] = {}
        self.left: set[ir.Node] = set()
        self.verdicts: set[ir.Node] = set()
        self.builder.position = collective.position
        self.place = self.builder.read(plan.place)
        while not plan.is_voted(path[-1][1]):
            path = path[:-1]
        self._resume(path)
        if not ir.ends(self.builder.block):
            self._verdict(missed_here(self.level, collective))

    def acts_and_dies(self) -> bool:
        """Whether a shared access may come before a `Return` or a failed check of the kernel's own."""
        has_acted = False
        for node in ir.walk(self.builder.block):
            nodes = ir.walk([node]) if isinstance(node, ir.Loop | ir.For) else [node]
            has_acted = has_acted or any(map(_is_shared, nodes))
            if has_acted and node.effects.stops and node not in self.verdicts:
                return True
        return False

    def detour(self) -> ir.Block:
        builder, rest = ir.Builder(), ir.Scope(self.builder.block)
        builder.position = self.collective.position
        liveness = Liveness([rest])
        needed = set(liveness.variables(liveness.entering[rest][0]))
        condition = builder.op("ne", builder.read(self.plan.place), 0)
        with builder.inside(builder.emit(ir.Detour(condition, [], self.collective)).blocks[0]):
            for old, new in self.variables.items():
                if new in needed:
                    builder.assign(new, builder.read(old))
            builder.block += rest.blocks[0]
        return builder.block

    def _resume(self, path: _Path) -> None:
        """Run the first block of `path` to its end, for an item that waits in or just past its construct."""
        builder, (block, construct) = self.builder, path[0]
        scope = self.targets[construct] = ir.Scope([])
        with builder.inside(scope.blocks[0]):
            if len(path) > 1:
                self._finish(construct, path[1:])
            if isinstance(construct, ir.If) and self.plan.is_voted(construct):
                later = construct.blocks[list(self.plan.branch_order(construct))[-1]]
                if self.collective not in ir.walk(later):
                    with builder.when(builder.op("eq", self.place, self.plan.at_branch(construct))):
                        self.block(later)
        del self.targets[construct]
        builder.block += [scope] if construct in self.left else scope.blocks[0]
        self.block(block[block.index(construct) + 1 :])

    def _finish(self, construct: ir.Node, path: _Path) -> None:
        builder = self.builder
        is_inside = builder.op("lt", self.plan.at_branch(construct), self.place)
        with builder.when(is_inside) if self.plan.is_voted(construct) else contextlib.nullcontext():
            self._resume(path)
            if ir.ends(builder.block):
                return
            if isinstance(construct, ir.For):
                self.copy(construct, (builder.op("add", construct, 1), construct.args[1]))
            elif isinstance(construct, ir.Loop):
                self.copy(construct)

    def node(self, node: ir.Node) -> ir.Node | None:
        builder = self.builder
        if isinstance(node, ir.Detour):  # Its collective comes next, and ends the copy.
            return None
        if self.plan.collectives.get(node, Level.VARYING) <= self.level:
            self._verdict(missed_earlier(self.level, node, [self.collective]), ir.const(ir.I32, 1))
            return None
        if isinstance(node, ir.Index):
            return split_index(builder, node, self.values(node.args))
        if isinstance(node, ir.Leave) and node.target in self.targets:
            self.left.add(node.target)
            return builder.emit(ir.Leave(self.targets[node.target]))
        return self.copy(node)

    def variable(self, var: ir.Var) -> ir.Var:
        return self.variables.setdefault(var, ir.Var(var.type, var.name))

    def _verdict(self, site: ir.Site, *values: ir.Value) -> None:
        self.verdicts.update(map(self.builder.emit, (ir.Check(ir.FALSE, site, values), ir.Return())))
