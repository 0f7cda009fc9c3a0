"""Running each of the user's items on a team, whose *members* share the trips of some loops.

All members run the rest of the code alike, so they take the same way through it. What must happen only once,
or might look different to each, is left to the *leader*. A member that fails a check in a shared loop reports
it and leaves the loop, and then the whole team stops.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection

from kernelinterface import Dim3

from ... import ir
from ...analysis.intervals import least
from ...signature import exact, fixed
from .. import remarks
from ..lower import checked_index
from .accumulators import find_steps


class Team(ABC):
    """Emits what members do together. They must all be there."""

    in_step = False
    """Whether they all access memory at once, as lanes do, so that only atomics need a leader."""

    def __init__(self, size: int) -> None:
        self.size = size

    @abstractmethod
    def item(self, builder: ir.Builder) -> ir.Value:
        """The global x id of the user's item, as an I64."""

    @abstractmethod
    def member(self, builder: ir.Builder) -> ir.Value:
        """An I64 below the size."""

    @abstractmethod
    def across(self, builder: ir.Builder, op: str, value: ir.Value) -> ir.Value:
        """The values of all, combined by one of `ops.FOLDS`. Each member gets the same bits."""

    @abstractmethod
    def broadcast(self, builder: ir.Builder, value: ir.Value) -> ir.Value:
        """The leader's."""

    @abstractmethod
    def barrier(self) -> ir.Node: ...

    def by_leader(
        self, builder: ir.Builder, run: Callable[[], ir.Node | None], type: ir.Type | None
    ) -> ir.Value | None:
        """With a `type`, all get what `run` gives."""
        if self.size == 1:
            return run()  # type: ignore[return-value]
        result = ir.Var(type or ir.BOOL)
        if type:
            builder.assign(result, 0)
        with builder.when(builder.op("eq", self.member(builder), 0)):
            if isinstance(value := run(), ir.Value) and type:
                builder.assign(result, value)
        return self.broadcast(builder, builder.read(result)) if type else None


def regrouped(kernel: ir.Kernel, team: int, group: int) -> ir.Kernel:
    """The kernel, with `team` items for each of the user's, in groups of our own along x."""
    width, *others = kernel.extents
    if isinstance(width, ir.Param):
        width = ir.Param(width.type, exact("mul", width.source, team)) if team > 1 else width
    else:
        width = ir.const(width.type, width.value * team)  # type: ignore[attr-defined]
    extents = width, *others
    return dataclasses.replace(
        kernel, extents=extents, group=Dim3(group, 1, 1), padded=group > team, team=team
    )


class _Defuser(ir.Rewriter):
    """Makes each check report its error, set `failed` and leave `scope`."""

    def __init__(self) -> None:
        super().__init__()
        self.scope, self.failed = ir.Scope([]), ir.Var(ir.BOOL, "failed")

    def node(self, node: ir.Node) -> ir.Node | None:
        builder, result = self.builder, None
        if isinstance(node, ir.Index):
            result = checked_index(builder, node.site, self.values(node.args), wraps=least(node.args[0]) < 0)
        elif isinstance(node, ir.Check):
            self.copy(node)
        else:
            return self.copy(node)
        if builder.block and isinstance(check := builder.block[-1], ir.Check):
            builder.block.pop()
            with builder.when(builder.op("not", check.args[0]), ir.Unlikely):
                builder.emit(ir.Report(check.site, check.args[1:]))
                builder.assign(self.failed, True)
                builder.emit(ir.Leave(self.scope))
        return result


class SharedLoop:
    """One of the loops, ready to be copied."""

    def __init__(self, loop: ir.Each) -> None:
        summary, defuser = ir.summarise(loop.blocks[0]), _Defuser()
        self.node, self.can_fail = loop, summary.effects.fails
        self.scope, self.failed = defuser.scope, defuser.failed
        if self.can_fail:
            defuser.block(loop.blocks[0])
        body = defuser.builder.block if self.can_fail else loop.blocks[0]
        self.originals = {new: old for old, new in defuser.mapped.items()}
        """For the nodes of `body` that are copies."""
        self.steps = find_steps(ir.Each(loop.args[1], body))
        folded = {node for step in self.steps.values() for node in step.nodes}
        self.ops = {node.var: step.op for node, step in self.steps.items()}
        sums = {
            var: (op, *(step.term for node, step in self.steps.items() if node.var is var))
            for var, op in self.ops.items()
        }
        firsts = {same: var for var, same in reversed(sums.items())}
        self.twins = {var: firsts[same] for var, same in sums.items()}
        """For each accumulator, the first with the same terms. `x.mean()` and `x.var()` both add up `x`."""
        folded.update(node for node in self.steps if self.twins[node.var] is not node.var)
        self.body = [node for node in body if node not in folded]
        self.partials = {var: dataclasses.replace(var) for var in dict.fromkeys(self.twins.values())}
        """Each member's share of each of those."""
        self.locals = [var for var in summary.assigned if var not in self.ops]


class Trip(ir.Rewriter):
    """Copies a shared loop's body for one trip, with variables of its own."""

    def __init__(self, outer: "Spreader", loop: SharedLoop, index: ir.Value) -> None:
        super().__init__(outer.builder)
        self.outer, self.loop = outer, loop
        self.mapped[loop.node] = index
        self.mapped.update((var, dataclasses.replace(var)) for var in loop.locals)

    def value(self, value: ir.Value) -> ir.Value:
        return self.mapped.get(value) or self.outer.value(value)

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Assign) and node in self.loop.steps:
            self.add(node.var, self.value(self.loop.steps[node].term))
            return None
        return self.outer.moved(self.copy(node))

    def add(self, var: ir.Var, term: ir.Value) -> None:
        builder, partial = self.builder, self.loop.partials[var]
        builder.assign(partial, ir.folded(builder, self.loop.ops[var], builder.read(partial), term))


class Spreader(ir.Rewriter):
    """The private arrays that members must share become temporaries, which all get one place for."""

    def __init__(self, kernel: ir.Kernel, team: Team, loops: Collection[ir.Each]) -> None:
        super().__init__()
        self.source, self.team, self.loops = kernel, team, loops
        self.used = {arg for node in ir.walk(kernel.body) for arg in node.args}
        self.written = ir.summarise(kernel.body).written
        self.units: Counter[object] = Counter()
        """For each family of buffers, how many shared loops and other accesses may run that touch it."""
        self._survey(kernel.body, 1)
        self.buffers: dict[ir.Buffer, ir.Buffer] = {}
        filled = {buffer for loop in loops for buffer in ir.summarise([loop]).written}
        for buffer in ir.buffers(kernel):
            is_own = buffer.space is ir.Space.PRIVATE and not buffer.is_temporary and self.units[buffer] > 1
            if is_own and (team.in_step or buffer in filled) and not self._is_trips(buffer):
                self.buffers[buffer] = shared = dataclasses.replace(buffer, length=ir.UNSIZED)
                count = ir.const(ir.I64, buffer.length)
                self.builder.emit(ir.Allocate(shared, count, fixed(buffer.length), is_exact=True))

    def _family(self, buffer: ir.Buffer) -> object:
        return ir.Space.GLOBAL if buffer.source and not self.source.distinct else buffer

    def _survey(self, block: ir.Block, times: int) -> None:
        for node in block:
            if node in self.loops:
                summary = ir.summarise([node])
                self.units.update(
                    [*{self._family(buffer) for buffer in summary.read | summary.written}] * times
                )
                continue
            if isinstance(node, ir.Access):
                self.units[self._family(node.buffer)] += times
            for nested in node.blocks:
                self._survey(nested, 2 if node.effects.repeats and not isinstance(node, ir.Each) else times)

    def _is_trips(self, buffer: ir.Buffer) -> bool:
        """Whether one shared loop alone uses it, as for the small arrays of a function of each element."""
        users = [node for node in ir.walk(self.source.body) if buffer in node.buffers_used]
        return any(set(users) <= set(ir.walk([loop])) for loop in self.loops)

    def is_changed(self, buffer: ir.Buffer) -> bool:
        """Whether it is memory that members share, and that may be written."""
        if buffer.space is ir.Space.PRIVATE:
            return buffer.is_temporary or buffer in self.buffers
        return self._family(buffer) in map(self._family, self.written)

    def needs_barriers(self, buffer: ir.Buffer) -> bool:
        return self.is_changed(buffer) and self.units[self._family(buffer)] > 1

    def moved(self, node: ir.Node | None) -> ir.Node | None:
        if isinstance(node, ir.Load | ir.Store):
            node.buffer = self.buffers.get(node.buffer, node.buffer)
        return node

    def value(self, value: ir.Value) -> ir.Value:
        if isinstance(value, ir.Id) and value.axis == 0:
            return self.builder.cast(self.team.item(self.builder), value.type)
        return super().value(value)

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Each) and node in self.loops:
            self.share(node)
            return None
        if isinstance(node, ir.Fence):
            self._wait()
            self.copy(node)
            self._wait()
            return None
        is_exposed = isinstance(node, ir.Access) and not self.team.in_step and self.is_changed(node.buffer)
        if is_exposed or isinstance(node, ir.Atomic | ir.Report):
            args, type = self.values(node.args), node.type if node in self.used else None
            return self.team.by_leader(self.builder, lambda: self.moved(self.copy(node, args)), type)
        return self.moved(self.copy(node))

    def _wait(self) -> None:
        """Unless they have just done so."""
        barrier = self.team.barrier()
        latest = next((node for node in reversed(self.builder.block) if not node.effects.in_registers), None)
        if type(latest) is not type(barrier):
            self.builder.emit(barrier)

    def share(self, node: ir.Each) -> None:
        builder, team, loop, summary = self.builder, self.team, SharedLoop(node), ir.summarise([node])
        remarks.add(node, "mapping", "the elements of {} are computed side by side")
        touched = summary.read | summary.written
        exchanges = any(map(self.needs_barriers, touched))
        if exchanges:
            self._wait()
        for var, partial in loop.partials.items():
            builder.assign(partial, ir.identity(loop.ops[var], var.type))
        if loop.can_fail:
            builder.assign(loop.failed, False)
            with builder.inside(builder.emit(loop.scope).blocks[0]):
                self.trips(loop, self.value(node.args[1]))
            with builder.when(team.across(builder, "or", builder.read(loop.failed)), ir.Unlikely):
                builder.emit(ir.Return())
        else:
            self.trips(loop, self.value(node.args[1]))
        if exchanges:
            self._wait()
        self.combine(loop)

    def combine(self, loop: SharedLoop) -> None:
        """Bring the accumulators up to date."""
        builder, team = self.builder, self.team
        shares = {var: builder.read(partial) for var, partial in loop.partials.items()}
        totals = {var: team.across(builder, loop.ops[var], share) for var, share in shares.items()}
        for var, twin in loop.twins.items():
            builder.assign(var, ir.folded(builder, loop.ops[var], builder.read(var), totals[twin]))

    def trips(self, loop: SharedLoop, count: ir.Value) -> None:
        """Emit them all."""
        self.trips_from(loop, 0, count)

    def trips_from(self, loop: SharedLoop, start: ir.Value | int, count: ir.Value) -> None:
        """Whole rounds, in each of which every member makes one trip, and then the rest."""
        builder, size, member = self.builder, self.team.size, self.team.member(self.builder)
        own = builder.op("add", member, start)
        first = self.whole_rounds(loop, count, size, lambda at: self.trip(loop, builder.op("add", at, own)))
        with builder.when(builder.op("lt", member, builder.op("sub", count, first))):
            self.trip(loop, builder.op("add", first, own))

    def trip(self, loop: SharedLoop, index: ir.Value) -> None:
        Trip(self, loop, index).block(loop.body)

    def whole_rounds(
        self, loop: SharedLoop, count: ir.Value, width: int, emit: Callable[[ir.Value], None]
    ) -> ir.Value:
        """A loop whose body `emit` makes, from the first of `width` trips. Gives the first that is left."""
        builder, most = self.builder, loop.node.most
        rounds = builder.op("shr", count, width.bit_length() - 1)
        if not (isinstance(rounds, ir.Const) and rounds.value == 0):
            node = builder.emit(ir.Each(rounds, [], most and exact("floordiv", most, width)))
            with builder.inside(node.blocks[0]):
                emit(builder.op("mul", node, width))
        return builder.op("mul", rounds, width)
