"""Predication of the stretches between the nodes of the skeleton, which only active items run."""

import contextlib
from collections.abc import Iterator, Sequence

from ... import ir
from ...analysis.uniformity import Level
from .plan import LockstepPlan


class Predicator(ir.Rewriter):
    """An item is *active* where it would be if it ran alone. It is inactive if dead, or if waiting for the
    skeleton to come to where it is.
    """

    def __init__(self, plan: LockstepPlan) -> None:
        super().__init__()
        self.plan = plan
        self.active, self.live = ir.Var(ir.BOOL, "active"), ir.Var(ir.BOOL, "live")
        self.failed = ir.Var(ir.BOOL, "failed")
        """Kept only for `LockstepPlan.watched` loops to ask."""
        self.doomed = ir.Var(ir.BOOL, "doomed")
        """Set, in the whole group at once, by a steady condition that no item survives."""
        self.missed = {level: ir.Var(ir.I32, "missed") for level in (Level.GROUP, Level.SUB_GROUP)}
        """The number of a collective that the item was absent from, or 0."""
        self.left = {leave.target: ir.Var(ir.BOOL, "left") for leave in plan.soft}
        # What is known at the point being emitted.
        self.all_active = False
        self.some_active: frozenset[Level] = frozenset()
        self.is_in_step = True
        """Whether every construct around this point is steady across the group."""
        self.may_be_doomed = False
        self.is_just_synchronised = False
        self.unguarded: set[ir.Node] = set()
        """The old values that every item has computed."""
        self._homes: dict[ir.Node, ir.Block] = {}
        self._saved: dict[ir.Value, ir.Var] = {}
        self._scope: ir.Scope | None = None

    def region(self, nodes: ir.Block) -> None:
        guarded: ir.Block = []
        for node in nodes:
            self.is_just_synchronised = False
            if (self.all_active and not guarded and node not in self.plan.stops) or self._is_for_all(node):
                self.block([node])
                self.unguarded.add(node)
            else:
                guarded.append(node)
                self._read_shared(node)
                self._note_doom(node)
        if not guarded:
            return
        can_stop = any(node in self.plan.stops for node in guarded)
        with self.guard(), self._leavable() if can_stop else contextlib.nullcontext():
            self.block(guarded)
            self._homes.update(dict.fromkeys(guarded, self.builder.block))
        if can_stop:
            self.all_active, self.some_active = False, frozenset()

    def guard(self) -> contextlib.AbstractContextManager[object]:
        """Emit for the active items only."""
        return contextlib.nullcontext() if self.all_active else self.builder.when(self.is_active())

    def is_active(self) -> ir.Value:
        return ir.TRUE if self.all_active else self.builder.read(self.active)

    def is_unguarded(self, value: ir.Value) -> bool:
        return value in self.unguarded or ir.is_leaf(value)

    def die(self) -> None:
        for var in (self.active, self.live, *self.missed.values()):
            self.builder.assign(var, 0)

    def fail(self, site: ir.Site, values: Sequence[ir.Value]) -> None:
        self.builder.emit(ir.Report(site, values))
        if self.plan.watched:
            self.builder.assign(self.failed, True)
        self.die()

    def park(self, condition: ir.Value, place: int) -> None:
        """Note where the items for which `condition` holds are about to wait."""
        if self.plan.detours:
            builder, var = self.builder, self.plan.place
            builder.assign(var, builder.select(condition, ir.const(var.type, place), builder.read(var)))

    def if_live(self, condition: ir.Value) -> ir.Value:
        """`condition`, from when an item began to wait, unless the item has died in a detour since."""
        if not self.plan.detours:
            return condition
        return self.builder.op("and", condition, self.builder.read(self.live))

    def value(self, value: ir.Value) -> ir.Value:
        """A value from an earlier region comes through a variable, and is arbitrary in inactive items."""
        home = self._homes.get(value)
        if home is None:
            return self.mapped.get(value, value)
        if value not in self._saved:
            self._saved[value] = var = ir.Var(value.type)
            if value in self.mapped:
                home.insert(len(home) - ir.ends(home), ir.Assign(var, self.mapped[value]))
        return self.builder.read(self._saved[value])

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Read) and node in self.mapped:
            return None
        if self._scope is None or node not in self.plan.stops or node.blocks:
            return self.copy(node)
        builder = self.builder
        if isinstance(node, ir.Check):
            with builder.when(builder.op("not", self.value(node.args[0]))):
                self.fail(node.site, self.values(node.args[1:]))
                builder.emit(ir.Leave(self._scope))
            return None
        if isinstance(node, ir.Leave):
            builder.assign(self.left[node.target], True)
            builder.assign(self.active, False)
            self.park(ir.TRUE, self.plan.at_end(node.target))
        elif isinstance(node, ir.Return):
            self.die()
        else:
            ir.refuse(node, "lockstep")
        return builder.emit(ir.Leave(self._scope))

    @contextlib.contextmanager
    def _leavable(self) -> Iterator[None]:
        self._scope = self.builder.emit(ir.Scope([]))
        with self.builder.inside(self._scope.blocks[0]):
            yield
        self._scope = None

    def _is_for_all(self, node: ir.Node) -> bool:
        if isinstance(node, ir.Op):
            return all(map(self.is_unguarded, node.args))
        return isinstance(node, ir.Read | ir.Assign) and node.var in self.plan.shared

    def _read_shared(self, construct: ir.Node) -> None:
        """Read now what `construct` will: the assignments that follow it are about to overtake it."""
        for node in ir.walk([construct]) if construct.blocks else ():
            if isinstance(node, ir.Read) and node.var in self.plan.shared:
                self.mapped[node] = self.builder.read(node.var)

    def _note_doom(self, node: ir.Node) -> None:
        """After `assert n < 100` has failed, dead items must not go through a loop of `n` trips."""
        if not self.is_in_step:
            return
        condition: ir.Value
        if _is_fatal([node]):
            condition, holds = ir.TRUE, True
        elif isinstance(node, ir.Check):
            condition, holds = node.args[0], False
        elif isinstance(node, ir.If) and any(map(_is_fatal, node.blocks)):
            condition, holds = node.args[0], _is_fatal(node.blocks[0])
        else:
            return
        if self.is_unguarded(condition) and self.plan.steady.is_uniform(condition, Level.GROUP):
            builder = self.builder
            fatal = self.value(condition) if holds else builder.op("not", self.value(condition))
            builder.assign(self.doomed, builder.op("or", builder.read(self.doomed), fatal))
            self.may_be_doomed = True


def _is_fatal(block: ir.Block) -> bool:
    for node in block:
        if isinstance(node, ir.Return) or (isinstance(node, ir.Check) and node.args[0] is ir.FALSE):
            return True
        if node.blocks and any(isinstance(inner, ir.Leave) for inner in ir.walk([node])):
            break
    return False
