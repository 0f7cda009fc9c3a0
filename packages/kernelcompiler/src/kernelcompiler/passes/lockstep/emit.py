"""Writing the skeleton, with its votes and its verdicts on missed collectives."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from ... import ir
from ...analysis.trip_counts import Trips
from ...analysis.uniformity import Level
from ...signature import Facts
from ..collectives import linear_local_id
from .errors import missed_earlier, missed_here
from .plan import LockstepPlan
from .predication import Predicator

_LONG = (Trips.SIZED, Trips.COUNTED)
_PATIENCE = 1024
"""How many trips pass between votes in a loop that needs them only to stop once items have died."""


class Emitter(Predicator):
    def __init__(self, source: ir.Kernel, plan: LockstepPlan, facts: Facts | None) -> None:
        super().__init__(plan)
        self.source, self.facts = source, facts
        self.targets: dict[ir.Node, ir.Scope | ir.Loop | ir.For] = {}
        self.may_have_missed = False
        self.is_full = True
        """Whether all items are active at every collective so far."""
        self.unvoted = {level: ir.Var(ir.I32, "trips") for level in self.missed}
        """The trips since the last such vote. Nested loops count together."""
        self.unwatched = {level: ir.Var(ir.I32, "trips") for level in self.missed}
        """The same, for the vote on whether any item has failed."""
        self.missable_levels = sorted({plan.collectives[node] for node in plan.missable})

    def body(self, head: ir.Block, tail: ir.Block) -> ir.Block:
        self._start()
        self.skeleton(head)
        with self.guard():
            self.block(tail)
        for node in self.plan.missable if not ir.ends(self.builder.block) else ():
            self._final_verdict(node)
        return self.builder.block

    def _start(self) -> None:
        builder, kernel = self.builder, self.source
        assert kernel.group is not None
        inside: ir.Value = ir.TRUE
        for axis, (extent, size) in enumerate(zip(kernel.extents, kernel.group) if kernel.padded else ()):
            if size > 1 and not (isinstance(extent, ir.Const) and extent.value % size == 0):
                is_below = builder.op("lt", ir.Id(ir.IdKind.GLOBAL, axis, extent.type), extent)
                inside = builder.op("and", inside, is_below)
        builder.assign(self.active, inside)
        builder.assign(self.live, inside)
        shared = (var for var in self.plan.steady.liveness.bits if var in self.plan.shared)
        counters = *self.unvoted.values(), *self.unwatched.values()
        for var in (self.doomed, self.failed, self.plan.place, *self.missed.values(), *counters, *shared):
            builder.assign(var, 0)
        self.all_active = inside is ir.TRUE and not self.plan.missable
        self.some_active = frozenset([Level.GROUP])

    def skeleton(self, block: ir.Block, before_waiting: Callable[[], None] | None = None) -> None:
        """Emit a block that all items run, calling `before_waiting` once, ahead of its first collective."""
        nodes: ir.Block = []
        for node in block:
            if node not in self.plan.skeleton:
                nodes.append(node)
                continue
            self.region(nodes)
            nodes = []
            self.builder.position = node.position or self.builder.position
            if before_waiting and node in self.plan.waits:
                before_waiting()
                before_waiting = None
            if isinstance(node, ir.Leave):
                self.builder.emit(ir.Leave(self.targets[node.target]))
            elif isinstance(node, ir.Detour):
                self._detour(node)
            elif node.blocks:
                self._construct(node)
            else:
                self._collective(node)
        self.region(nodes)
        if before_waiting and not ir.ends(self.builder.block):
            before_waiting()

    def _is_anyone_active(self, level: Level) -> ir.Value:
        if self.all_active or level in self.some_active:
            return ir.TRUE
        return self._anyone(level, self.is_active())

    def _anyone(self, level: Level, condition: ir.Value) -> ir.Value:
        self.is_just_synchronised |= level is Level.GROUP
        vote = ir.Count if level is Level.GROUP else ir.Ballot
        return self.builder.op("ne", self.builder.emit(vote(condition)), 0)

    # Constructs

    def _construct(self, node: ir.Node) -> None:
        builder, plan = self.builder, self.plan
        all_active, some_active, is_in_step = self.all_active, self.some_active, self.is_in_step
        if node in self.left:
            builder.assign(self.left[node], False)
        self.is_in_step &= not plan.steady.diverges(node, Level.GROUP)
        if isinstance(node, ir.If):
            (self._voted_branches if plan.is_voted(node) else self._branches)(node)
        elif isinstance(node, ir.Scope):
            self.targets[node] = builder.emit(ir.Scope([]))
            with builder.inside(self.targets[node].blocks[0]):
                self.skeleton(node.blocks[0])
        else:
            self._loop(node)
        if node in self.left:
            self._reactivate(builder.read(self.left[node]))
        if node in plan.stops:
            all_active, some_active = False, frozenset()
        self.all_active, self.some_active, self.is_in_step = all_active, some_active, is_in_step
        self.is_just_synchronised = False

    def _reactivate(self, condition: ir.Value) -> None:
        builder = self.builder
        builder.assign(self.active, builder.op("or", builder.read(self.active), self.if_live(condition)))

    def _branches(self, node: ir.If) -> None:
        before = self.all_active, self.some_active, self.is_just_synchronised
        branch = self.builder.emit(ir.If(self.value(node.args[0]), [], []))
        for old, new in zip(node.blocks, branch.blocks):
            self.all_active, self.some_active, self.is_just_synchronised = before
            with self.builder.inside(new):
                self.skeleton(old)

    def _voted_branches(self, node: ir.If) -> None:
        """Both branches run in turn."""
        builder, plan = self.builder, self.plan
        condition, active = self.value(node.args[0]), self.is_active()
        takers = [builder.op("and", active, taken) for taken in (condition, builder.op("not", condition))]
        self.park(active, plan.at_branch(node))
        through: ir.Value = ir.FALSE
        for k, level in plan.branch_order(node).items():
            builder.assign(self.active, self.if_live(takers[k]))
            self.all_active, self.some_active = False, frozenset()
            has_collective = level is not Level.VARYING
            with builder.when(self._is_anyone_active(level)) if has_collective else contextlib.nullcontext():
                self.some_active = frozenset([level])
                self.skeleton(node.blocks[k])
            self.is_just_synchronised = False
            self.park(active := builder.read(self.active), plan.at_end(node))
            through = builder.op("or", through, active)
        builder.assign(self.active, self.if_live(through))

    def _detour(self, node: ir.Detour) -> None:
        builder, is_in_step, some_active = self.builder, self.is_in_step, self.some_active
        active, absent = self.is_active(), self._is_absent(self.plan.waits[node])
        self.park(active, self.plan.at_end(node))
        builder.assign(self.active, absent)
        self.some_active, self.is_in_step = frozenset(), False
        self.skeleton(node.blocks[0])
        builder.assign(self.active, self.if_live(active))
        self.is_in_step, self.is_just_synchronised = is_in_step, False
        # A sub-group collective in it gives the active lanes a detour of their own, to an error.
        is_kept = not any(isinstance(inner, ir.Detour) for inner in ir.walk(node.blocks[0]))
        self.some_active = some_active if is_kept else frozenset()

    def _loop(self, node: ir.Node) -> None:
        builder, plan = self.builder, self.plan
        level, trips = plan.skeleton[node], plan.trips(node)
        votes = self._must_vote(node, trips)
        votes_seldom = not votes and self._may_outlast_items(node) and self._may_be_endless(node)
        is_watched = node in plan.watched and self._trips(node) in (Trips.COUNTED, Trips.UNKNOWN)
        is_wanted = self._is_wanted(node) if not votes and trips in _LONG else ir.TRUE
        self.may_have_missed |= node in plan.hold_missable
        self.is_just_synchronised = False
        if votes or node in plan.stops:
            self.all_active, self.some_active = False, frozenset()

        def leave_unless(condition: ir.Value) -> None:
            if condition is not ir.TRUE:
                with builder.when(builder.op("not", condition)):
                    builder.emit(ir.Leave(self.targets[node]))

        def vote() -> None:
            self.some_active = frozenset()
            leave_unless(self._is_anyone_active(level))
            self.some_active = frozenset([level])

        def before_waiting() -> None:
            if is_watched:
                with self._seldom(self.unwatched[level]):
                    self._give_up_after_a_failure(level)
            if votes:
                vote()
            elif votes_seldom:
                with self._seldom(self.unvoted[level]):
                    vote()

        if not plan.has_steady_operands(node):
            self._uneven_for(node, before_waiting)
            return
        if isinstance(node, ir.For):
            start, stop = self.values(node.args)
            loop: ir.For | ir.Loop = ir.For(start, builder.select(is_wanted, stop, start), [])
            is_wanted = ir.TRUE
        else:
            loop = ir.Loop([])
        self.targets[node] = self.mapped[node] = builder.emit(loop)
        self.unguarded.add(node)
        with builder.inside(loop.blocks[0]):
            leave_unless(is_wanted)
            self.skeleton(node.blocks[0], before_waiting)

    @contextlib.contextmanager
    def _seldom(self, count: ir.Var) -> Iterator[None]:
        """Emit code that runs once in `_PATIENCE` times."""
        builder, some_active = self.builder, self.some_active
        with builder.when(builder.op("eq", builder.read(count), _PATIENCE)):
            yield
            builder.assign(count, 0)
        builder.assign(count, builder.op("add", builder.read(count), 1))
        self.some_active, self.is_just_synchronised = some_active, False

    def _give_up_after_a_failure(self, level: Level) -> None:
        """The launch will raise anyway, and the failed item may be the one that was to end the loop."""
        builder = self.builder
        has_failed = self._anyone(level, builder.read(self.failed))
        with builder.when(builder.op("and", has_failed, self.is_active())):
            self.die()

    def _must_vote(self, loop: ir.Node, trips: Trips) -> bool:
        """Whether each trip must ask if any item is still active."""
        plan = self.plan
        if plan.is_voted(loop):
            return True
        if trips is Trips.UNKNOWN:
            return self._may_outlast_items(loop)
        return trips in _LONG and loop in plan.quits and loop in plan.waits

    def _may_outlast_items(self, loop: ir.Node) -> bool:
        is_manned = self.all_active or self.plan.skeleton[loop] in self.some_active
        return not is_manned or loop in self.plan.stops or bool(self.plan.missable)

    def _may_be_endless(self, loop: ir.Node) -> bool:
        """The trips of nested loops multiply."""
        if (trips := self._trips(loop)) is not Trips.SIZED:
            return trips is Trips.COUNTED
        inner = (node for node in ir.walk(loop.blocks[0]) if isinstance(node, ir.Loop | ir.For))
        return any(node in self.plan.skeleton and self._trips(node) is not Trips.FEW for node in inner)

    def _trips(self, loop: ir.Node) -> Trips:
        """The example comes last, so that it gets a guard only where that can spare a vote."""
        trips = self.plan.trips(loop)
        return self.plan.trips(loop, self.facts) if trips is Trips.COUNTED else trips

    def _is_wanted(self, loop: ir.Node) -> ir.Value:
        """False where it is cheap to tell that no item would be active in a long loop."""
        if not self.is_in_step and loop in self.plan.waits:
            return self._is_anyone_active(self.plan.waits[loop])
        return self.builder.op("not", self.builder.read(self.doomed)) if self.may_be_doomed else ir.TRUE

    def _uneven_for(self, node: ir.Node, before_waiting: Callable[[], None]) -> None:
        """A `For` whose bounds are not steady goes on until the last item is through."""
        builder = self.builder
        start, stop = self.values(node.args)
        counter, through = ir.Var(start.type), ir.Var(ir.BOOL, "through")
        builder.assign(counter, start)
        builder.assign(through, False)
        loop = self.targets[node] = builder.emit(ir.Loop([]))
        with builder.inside(loop.blocks[0]):
            count = self.mapped[node] = builder.read(counter)
            self.unguarded.add(node)
            builder.assign(counter, builder.op("add", count, 1))
            active, goes_on = self.is_active(), builder.op("lt", count, stop)
            ends_here = builder.op("and", active, builder.op("not", goes_on))
            builder.assign(through, builder.op("or", builder.read(through), ends_here))
            self.park(ends_here, self.plan.at_end(node))
            builder.assign(self.active, builder.op("and", active, goes_on))
            self.skeleton(node.blocks[0], before_waiting)
        self._reactivate(builder.read(through))

    # Collectives

    def _collective(self, node: ir.Node) -> None:
        builder, level = self.builder, self.plan.collectives[node]
        self.is_full &= self.all_active
        if self.may_have_missed:
            self._verdict(node, level)
        if node in self.plan.missable:
            self._mark_absent(node, level)
        if isinstance(node, ir.Barrier) and self.is_just_synchronised:
            return
        if isinstance(node, ir.Fill):
            self._fill(node)
            return
        args = self.values(node.args)
        if isinstance(node, ir.Count | ir.Ballot):
            args = (builder.op("and", args[0], self.is_active()),)
        elif isinstance(node, ir.Shuffle) and not isinstance(args[1], ir.Const):
            args = args[0], builder.select(self.is_active(), args[1], ir.const(ir.I32, 0))
        elif not isinstance(node, ir.Shuffle) and not self._is_safe_for_all(node):
            ir.refuse(node, "lockstep, where some items may be inactive,")
        self.copy(node, args)
        self.is_just_synchronised &= not node.effects.accesses
        self.unguarded.add(node)

    def _is_safe_for_all(self, collective: ir.Node) -> bool:
        """Whether every item can run it as it stands. An inactive one would have arbitrary operands."""
        effects = collective.effects
        only_waits = not (
            collective.args or isinstance(collective, ir.Value) or effects.accesses or effects.reports
        )
        return (only_waits or self.all_active) and not effects.fails

    def _is_absent(self, level: Level) -> ir.Value:
        """Whether the item is live and elsewhere, while others are here."""
        builder = self.builder
        is_waiting = builder.op("and", builder.read(self.live), builder.op("not", self.is_active()))
        return builder.op("and", is_waiting, self._is_anyone_active(level))

    def _mark_absent(self, node: ir.Node, level: Level) -> None:
        """The verdict waits: an item that is absent may yet return, or fail, and then it was not needed."""
        builder, is_absent = self.builder, self._is_absent(level)
        number = ir.const(ir.I32, self.plan.missable[node])
        builder.assign(
            self.missed[level], builder.select(is_absent, number, builder.read(self.missed[level]))
        )
        self.may_have_missed = True

    def _verdict(self, node: ir.Node, reached: Level) -> None:
        builder = self.builder
        for level in self.missable_levels:
            if level >= reached:
                missed = builder.read(self.missed[level])
                with builder.when(builder.op("and", self.is_active(), builder.op("ne", missed, 0))):
                    self.fail(missed_earlier(level, node, list(self.plan.missable)), [missed])

    def _final_verdict(self, node: ir.Node) -> None:
        builder, level = self.builder, self.plan.collectives[node]
        with builder.when(builder.op("eq", builder.read(self.missed[level]), self.plan.missable[node])):
            builder.emit(ir.Report(missed_here(level, node), []))

    def _fill(self, node: ir.Fill) -> None:
        builder = self.builder
        is_steady = all(
            self.is_unguarded(arg) and self.plan.steady.is_uniform(arg, Level.GROUP) for arg in node.args
        )
        is_wanted = ir.TRUE if self.is_in_step else self._is_anyone_active(Level.GROUP)
        with contextlib.nullcontext() if is_wanted is ir.TRUE else builder.when(is_wanted):
            values = self.values(node.args)
            builder.emit(
                ir.Fill(node.buffer, values if is_steady or self.all_active else self._broadcast(values))
            )

    def _broadcast(self, values: Sequence[ir.Value]) -> list[ir.Value]:
        """The values of one of the active items, in all items. A barrier must follow."""
        builder = self.builder
        chosen = ir.Buffer("chosen", ir.Space.LOCAL, ir.I32, 1, shape=(1,))
        board = ir.Buffer("fill", ir.Space.LOCAL, values[0].type, len(values), shape=(len(values),))
        offsets = [ir.const(ir.I32, k) for k in range(len(values))]
        item = linear_local_id(builder, self.source)
        is_first = builder.op("eq", item, 0)
        with builder.when(is_first):  # so that nothing is undefined if no item is active
            builder.emit(ir.Atomic("store", chosen, offsets[0], [item], ir.I32))
        builder.emit(ir.Barrier())
        with self.guard():
            builder.emit(ir.Atomic("store", chosen, offsets[0], [item], ir.I32))
        builder.emit(ir.Barrier())
        with builder.when(builder.op("eq", builder.emit(ir.Load(chosen, offsets[0], ir.I32)), item)):
            for offset, value in zip(offsets, values):
                builder.emit(ir.Store(board, offset, value))
        builder.emit(ir.Barrier())
        return [builder.emit(ir.Load(board, offset, board.element)) for offset in offsets]
