"""Checkpointing: the backward sweep runs a loop again from states that were kept, as a `Schedule` says."""

import dataclasses
from typing import NamedTuple

from ... import ir
from ...analysis.liveness import Liveness
from ...ir.launch_bounds import Bound, as_source, compute
from ..programs.nests import stored
from .canonical import exit_of
from .code import ONE, ZERO, add_to, counting, each, fill_zeros, fold, move, temporary
from .entries import Entry
from .level import Level
from .reverse import Sweep
from .schedules import Schedule
from .spilling import SPILLED
from .tapes import Rows

_Slots = dict[ir.Var | ir.Buffer, ir.Buffer]
"""For each part of the state, the buffer that holds some copies of it."""


class State(NamedTuple):
    """What one trip hands to the next."""

    variables: list[ir.Var]
    buffers: list[ir.Buffer]
    nbytes: Bound

    @staticmethod
    def of(sweep: Sweep, loop: ir.Node) -> "State | None":
        """None if the loop cannot be run again."""
        level, nodes = sweep.level, list(ir.walk([loop]))
        launches = [level.meetings[node] for node in nodes if node in level.meetings]
        if not all(each.is_repeatable for each in launches) or any(getattr(n, "sources", ()) for n in nodes):
            return None
        liveness, summary = Liveness([loop]), ir.summarise([loop])
        lasting = set(liveness.variables(liveness.entering[loop][0]))
        inner = [
            n
            for node in nodes
            for n in (ir.walk(level.opened[node].body) if node in level.opened else [node])
        ]
        read = dict.fromkeys(b for n in inner if not isinstance(n, ir.Accumulate) for b in n.buffers_read)
        changed = {buffer for buffer in summary.written - own_buffers(level, loop) if sweep.changes(buffer)}
        if any(buffer.is_temporary and buffer not in level.lives.steady for buffer in changed):
            return None
        effects, is_shared = summary.effects, any(b.space is not ir.Space.PRIVATE for b in changed)
        is_shared |= bool(sweep.entry and changed - sweep.private) or any(
            isinstance(n, ir.Atomic) for n in nodes
        )
        if sweep.residuals.extents and (effects.convergent or effects.returns or is_shared):
            return None
        buffers = [buffer for buffer in read if buffer in changed]
        variables = [var for var in summary.assigned if var in lasting]
        nbytes: Bound = 8 * len(variables)
        for buffer in buffers:
            count = sweep.residuals.bounds.limit(level.lives.count(ir.Builder(), buffer))
            nbytes = compute("add", nbytes, compute("mul", count or 1, buffer.element.size))
        return State(variables, buffers, nbytes)


def own_buffers(level: Level, loop: ir.Node) -> set[ir.Buffer]:
    """Those that no trip hands on."""
    inside, lives = set(ir.walk([loop])), level.lives
    touched = {buffer for node in inside for buffer in node.buffers_used}
    own = {b for b in touched if lives.starts.get(b) in inside or lives.owners.get(b) in inside}
    return own.union(*(node.shadows for node in inside if isinstance(node, ir.Rule)))


class Checkpoints:
    """`inner_budget` is for the loops within a trip, if one trip is too much to store."""

    def __init__(self, state: State, schedule: Schedule, inner_budget: int | None) -> None:
        self.state, self.schedule, self.inner_budget = state, schedule, inner_budget

    def __call__(self, sweep: Sweep, loop: ir.Node) -> None:
        self.sweep, self.loop, self.builder = sweep, loop, sweep.frame.builder
        cycle = sweep.cycles.get(loop) if self.inner_budget is None and not self.schedule.is_open else None
        self.fixed = dict(zip(cycle.variables, cycle.states[0])) if cycle else {}
        self.carried = {var: dataclasses.replace(var) for var in self.state.variables}
        self.entry = entry = Entry(sweep, loop, loop.blocks[0])
        entry.own = [buffer for buffer in entry.touches if buffer in own_buffers(sweep.level, loop)]
        entry.rewritten = set(filter(sweep.changes, ir.summarise([loop]).written)) - set(entry.own)
        with sweep.residuals.aside(loop) as aside:
            self.extents = {b: sweep.extent(aside, b) for b in entry.touches if b in entry.rewritten}
        for buffer, extent in self.extents.items():
            scratch = entry.room_for(buffer, extent)
            entry.footprints[buffer] = dict.fromkeys([loop], extent)
            if buffer not in self.state.buffers:
                fill_zeros(
                    self.builder, scratch, sweep.need(extent.size), sweep.residuals.bounds.limit(extent.size)
                )
        saved = self._save_in_forward_sweep()
        self.trips = sweep.need(sweep.residuals.trips(loop))
        code = self._backward(saved)  # What it needs from around it is emitted meanwhile.
        self.builder.block += code

    def _parts(self) -> list[tuple[ir.Var | ir.Buffer, ir.Type, ir.Value]]:
        numbers = [(var, stored(var.type), ONE) for var in self.state.variables if var not in self.fixed]
        return [*numbers, *((b, b.element, self.extents[b].size) for b in self.state.buffers)]

    def _save_in_forward_sweep(self) -> _Slots:
        """At each block whose lower digits are all 0, or only at the first."""
        residuals, loop, (block, radix, digits, is_open, *_) = self.sweep.residuals, self.loop, self.schedule
        stride, saved = block * radix ** (digits - 1), _Slots()
        count = ZERO if is_open else residuals.trips(loop)
        with residuals.aside(loop) as builder:
            room = builder.op("add", builder.op("floordiv", count, stride), 1)
        with residuals.aside(loop, "before" if is_open else "inside") as builder:
            trip = ZERO if is_open else builder.cast(builder.op("sub", loop, loop.args[0]), ir.I64)  # type: ignore[arg-type]
            with builder.when(builder.op("eq", builder.op("mod", trip, stride), 0)):
                rows = Rows(builder.op("floordiv", trip, stride), room, 0, [])
                residuals.outermost[rows] = loop
                for thing, element, size in self._parts():
                    tape = rows.tape(thing, f"states of `{thing.name}`", element, size)
                    tape.buffer.name = SPILLED if self.schedule.is_spilled else tape.buffer.name
                    saved[thing], at = tape.buffer, rows.start(builder, tape, tape.column_for(()))
                    if isinstance(thing, ir.Var):
                        builder.emit(ir.Store(tape.buffer, at, builder.cast(builder.read(thing), element)))
                    else:
                        self.extents[thing].copy(builder, tape.buffer, at, thing, residuals.bounds)
        return saved

    def _move(self, builder: ir.Builder, slots: _Slots, slot: ir.Value, saves: bool) -> None:
        """Between the replay's state and a slot."""
        for thing, element, size in self._parts():
            at = builder.op("mul", slot, count := self.sweep.need(size))
            if isinstance(thing, ir.Var) and saves:
                builder.emit(
                    ir.Store(slots[thing], at, builder.cast(builder.read(self.carried[thing]), element))
                )
            elif isinstance(thing, ir.Var):
                builder.assign(
                    self.carried[thing],
                    builder.cast(builder.emit(ir.Load(slots[thing], at, element)), thing.type),
                )
            else:
                with each(builder, count, self.sweep.residuals.bounds.limit(size)) as k:
                    ends = (slots[thing], builder.op("add", at, k)), (self.entry.scratches[thing].buffer, k)
                    move(builder, *ends[not saves], *ends[saves])

    def _backward(self, saved: _Slots) -> ir.Block:
        builder, (block, radix, digits, is_open, *_) = ir.Builder(), self.schedule
        builder.position, bounds = self.loop.position, self.sweep.residuals.bounds
        places, blocks = (
            [radix**k for k in range(digits)],
            builder.op("floordiv", builder.op("add", self.trips, block - 1), block),
        )
        recent = {thing: temporary(saved[thing].name, element) for thing, element, _ in self._parts()}
        self.sweep.created += recent.values()
        for thing, _, size in self._parts() if digits > 1 else ():
            count, most = builder.op("min", blocks, self.schedule.slots), bounds.limit(size)
            most = as_source(most and compute("mul", most, self.schedule.slots))
            builder.emit(ir.Allocate(recent[thing], builder.op("mul", self.sweep.need(size), count), most))

        def slot_of(number: ir.Value) -> ir.Value:
            """The sum of its lower digits, which is its depth in the stack of states that are kept."""
            return fold(
                builder,
                "add",
                [builder.op("mod", builder.op("floordiv", number, p), radix) for p in places[:-1]],
            )

        with counting(builder, ZERO, blocks) as back:
            following = builder.op("sub", blocks, back)
            number, gap = builder.op("sub", following, 1), ONE
            for place in places[1:]:  # Since the last kept state.
                gap = builder.select(
                    builder.op("eq", builder.op("mod", following, place), 0), ir.const(ir.I64, place), gap
                )
            top = ZERO if is_open else builder.op("floordiv", number, places[-1])
            is_new = builder.op("or", builder.op("eq", back, 0), builder.op("eq", gap, places[-1]))
            first = builder.select(
                is_new, builder.op("mul", top, places[-1]), builder.op("sub", following, gap)
            )
            with builder.when(is_new) as branch:
                self._move(builder, saved, top, False)
            if digits > 1:
                with builder.inside(branch.blocks[1]):
                    self._move(builder, recent, slot_of(first), False)
                with counting(builder, first, number) as passed:
                    self._move(builder, recent, slot_of(passed), True)
                    self._replay(builder, passed, False)
            self._replay(builder, number, True)
        return builder.block

    def _replay(self, builder: ir.Builder, number: ir.Value, reverses: bool) -> None:
        """One block."""
        sweep, loop, level, size = self.sweep, self.loop, self.sweep.level, self.schedule.block
        first = builder.op("mul", number, size)
        count = builder.op("min", builder.op("sub", self.trips, first), size)
        level.lives.limits[count], head = size, ir.Builder()
        count = ir.const(ir.I64, size) if self.schedule.is_even else count
        trip: ir.Value = ir.For(ZERO, count, head.block) if self.inner_budget is None else ZERO
        counter = (
            head.op("add", loop.args[0], head.cast(head.op("add", first, trip), loop.args[0].type))
            if loop.args
            else None
        )
        head.block += [node for node in loop.blocks[0] if node is not exit_of(loop)]
        if self.fixed:
            sweep.cycles[trip] = sweep.cycles[loop]

        def make() -> Sweep:
            inner = Sweep(level, [trip] if trip.blocks else head.block, self.entry, sweep.within)
            inner.residuals.given.update((first, count))
            inner.residuals.aliases.update({loop: counter} if counter else {})  # type: ignore[dict-item]
            return inner

        for var, value in self.fixed.items():
            builder.assign(self.carried[var], value)
        if not reverses:
            inner = make()
            changed = {*self.state.variables, *self.state.buffers}
            writes = lambda n: [n.var] if isinstance(n, ir.Assign) else n.buffers_written  # noqa: E731
            builder.block += inner.forward(
                [n for n in ir.walk([loop]) if changed.intersection(writes(n))], self.carried
            )
            sweep.created += inner.created
            return
        if self.inner_budget is None:
            (inner := make()).backward()
        else:
            inner = sweep.within(make, self.inner_budget)
        budget = None if sweep.residuals.extents else level.begin.memory
        for outer, term in inner.exports():
            add_to(inner.root.builder, sweep.total_of(outer), term)
        builder.block += [*inner.forward((), self.carried, budget), *inner.root.code]
        sweep.created += inner.created
