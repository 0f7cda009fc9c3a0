"""Checkpointing: a program's loop whose tapes would be too large is run again, a *block* of trips at a time.

The forward sweep saves the loop's state now and then. Blocks are numbered in some radix, and the state is
kept at those whose lower digits are 0. So with D digits, each trip runs at most D + 1 times.
"""

import dataclasses
import functools
import itertools
from collections.abc import Collection
from typing import NamedTuple

from ... import ir
from ...analysis.liveness import Liveness
from ...diagnostics import traceback_text
from ...ir.launch_bounds import Bound, as_source, compute
from ..programs.nests import stored
from .canonical import exit_of
from .code import ONE, ZERO, add_to, counting, each, fill_zeros, fold, move, temporary
from .entries import Entry
from .level import Level
from .phases import cycles_in
from .reverse import Sweep
from .spans import Ahead
from .tapes import Rows

_MAX_DIGITS = 12
_LARGE_TRIP = 4096
"""The bytes of a trip from which a loop of unknown length is recomputed, since its tapes may not fit."""
_MANY = 1 << 20
"""The trips that such a loop should have room for."""
_RESERVE = 16
"""This fraction of the budget is left for what is not counted."""


class Schedule(NamedTuple):
    block: int
    radix: int
    digits: int


def differentiate(level: Level, later: Collection[ir.Buffer]) -> tuple[ir.Block, ir.Block]:
    """The forward and the backward sweep of a region."""
    cycles, budget = cycles_in(level.body), None if level.setting.extents else level.begin.memory
    sweep = _within(lambda: Sweep(level, level.body, None, later, cycles), budget, True)
    return sweep.forward(budget=budget), sweep.root.code


def _within(make: "functools.partial[Sweep] | object", budget: int | None, starts: bool) -> Sweep:
    """A backward sweep, which is written a second time if the first shows loops that must be recomputed."""
    sweep: Sweep = make()  # type: ignore[operator]
    sweep.backward(None, starts)
    if budget is None:
        return sweep
    residuals, costs = sweep.residuals, dict[ir.Node, Bound]()
    for rows, loop in residuals.outermost.items():
        costs[loop] = compute("add", costs.get(loop, 0), rows.bytes_for_each_trip(residuals.bounds))
    # Loops in different branches are copies of one, as a rule.
    share = budget // max(sum(not residuals.places[loop].branches for loop in costs), 1)
    plans = {loop: plan for loop, cost in costs.items() if (plan := _plan(sweep, loop, cost, share))}
    if plans:
        sweep = make()  # type: ignore[operator]
        sweep.checkpoints = dict(plans)
        sweep.backward(None, starts)
    return sweep


def _plan(sweep: Sweep, loop: ir.Node, cost: Bound, budget: int) -> "_Checkpoints | None":
    residuals, facts = sweep.residuals, sweep.level.facts
    with residuals.aside(loop) as builder:
        most = Ahead(builder, residuals.inside(loop)).most_trips(loop)
    trips = most and residuals.bounds.limit(most)
    total = cost if trips is None else compute("mul", cost, trips)
    if not facts.at_least(as_source(total), _LARGE_TRIP if trips is None else budget + 1):  # type: ignore[arg-type]
        return None
    state, reason = (
        _State.of(sweep, loop),
        "its trips depend on the order of items, or change an array's length",
    )
    if state:
        numbers = [
            None if x is None else _about(sweep, x)
            for x in (None if exit_of(loop) else trips, cost, state.nbytes)
        ]
        is_nested = any(
            outermost is loop and rows is not residuals.rows.get(loop)
            for rows, outermost in residuals.outermost.items()
        )
        period = len(cycle.states) if (cycle := sweep.cycles.get(loop)) else 1
        usable, reason = budget - budget // _RESERVE, f"even a few states of {numbers[2]} bytes do not fit"
        if schedule := _schedule(*numbers, usable, period):  # type: ignore[arg-type]
            return _Checkpoints(state, schedule, None, budget)
        if is_nested and (schedule := _schedule(numbers[0], 0, numbers[2], usable // 2, 1)):  # type: ignore[arg-type]
            return _Checkpoints(state, schedule, usable // 2, budget)
    if trips is None or exit_of(loop):  # It may still fit.
        return None
    names = (
        tape.buffer.name[1:-1]
        for rows, its in residuals.outermost.items()
        if its is loop
        for tape in rows.tapes.values()
    )
    raise MemoryError(
        f"a derivative needs {facts.peek(as_source(total))} bytes for this loop's {' and '.join(dict.fromkeys(names))}, "  # type: ignore[arg-type]
        f"but memory= leaves it {budget}. It cannot be recomputed in parts: {reason}\n{traceback_text(loop.position)}"
    )


def _about(sweep: Sweep, bound: Bound) -> int:
    """Its value, which guards keep from growing, or from shrinking much."""
    if isinstance(bound, int):
        return bound
    value = int(sweep.level.facts.peek(bound))
    sweep.level.facts.require(bound, value // 2, value)
    return value


def _schedule(trips: int | None, cost: int, state: int, budget: int, period: int) -> Schedule | None:
    """The one with the fewest digits that fits, and then with the least memory. Blocks are whole periods."""
    if trips is None:
        block, slots = budget // 2 // cost if cost else 1, budget // 2 // max(state, 1) - 1
        options = [Schedule(block, slots // d, d) for d in range(2, _MAX_DIGITS) if block and slots // d > 1]
        capacity = lambda option: min(option.block * option.radix**option.digits, _MANY)  # noqa: E731
        return max(options, key=capacity, default=None)
    for digits in range(1, _MAX_DIGITS):
        options = {}
        for radix in itertools.takewhile(lambda r: (r - 1) ** digits < trips, _growing()):  # noqa: B023
            block = -(-trips // (radix**digits * period)) * period
            if cost or block == 1:
                options[Schedule(block, radix, digits)] = block * cost + (digits * (radix - 1) + 3) * state
        if options and options[best := min(options, key=options.__getitem__)] <= budget:
            return best
    return None


def _growing() -> "itertools.accumulate[int]":
    return itertools.accumulate(itertools.count(), lambda radix, _: radix + 1 + radix // 16, initial=2)


class _State(NamedTuple):
    """What one trip hands to the next."""

    variables: list[ir.Var]
    buffers: list[ir.Buffer]
    nbytes: Bound

    @staticmethod
    def of(sweep: Sweep, loop: ir.Node) -> "_State | None":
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
        own = own_buffers(level, loop)
        if any(b.is_temporary and b not in level.lives.steady for b in summary.written - own):
            return None
        buffers = [buffer for buffer in read if buffer in summary.written - own]
        variables = [var for var in summary.assigned if var in lasting]
        nbytes: Bound = 8 * len(variables)
        for buffer in buffers:
            count = sweep.residuals.bounds.limit(level.lives.count(ir.Builder(), buffer))
            nbytes = compute("add", nbytes, compute("mul", count or 0, buffer.element.size))
        return _State(variables, buffers, nbytes)


def own_buffers(level: Level, loop: ir.Node) -> set[ir.Buffer]:
    """Those that no trip hands on."""
    inside, lives = set(ir.walk([loop])), level.lives
    touched = {buffer for node in inside for buffer in node.buffers_used}
    return {b for b in touched if lives.starts.get(b) in inside or lives.owners.get(b) in inside}


class _Checkpoints:
    """`inner_budget` is for the loops within a trip, if one trip is too much to store."""

    def __init__(self, state: _State, schedule: Schedule, inner_budget: int | None, budget: int) -> None:
        self.state, self.schedule, self.inner_budget, self.budget = state, schedule, inner_budget, budget

    def __call__(self, sweep: Sweep, loop: ir.Node) -> None:
        self.sweep, self.loop, self.builder = sweep, loop, sweep.frame.builder
        cycle = sweep.cycles.get(loop) if self.inner_budget is None else None
        self.fixed = dict(zip(cycle.variables, cycle.states[0])) if cycle else {}
        self.carried = {var: dataclasses.replace(var) for var in self.state.variables}
        self.entry = entry = Entry(sweep, loop, loop.blocks[0])
        entry.own = [buffer for buffer in entry.touches if buffer in own_buffers(sweep.level, loop)]
        entry.rewritten = ir.summarise([loop]).written - set(entry.own)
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

    def _save_in_forward_sweep(self) -> dict[ir.Var | ir.Buffer, ir.Buffer]:
        """At each block whose lower digits are all 0."""
        residuals, loop, (block, radix, digits) = self.sweep.residuals, self.loop, self.schedule
        stride, left = block * radix ** (digits - 1), ir.Var(ir.I64, "trip")
        is_known = isinstance(loop, ir.For) and not exit_of(loop)
        count = residuals.trips(loop)
        with residuals.aside(loop) as builder:
            builder.assign(left, 0)
            room = builder.op("add", builder.op("floordiv", count, stride), 1) if is_known else ZERO
        with residuals.aside(loop, "inside") as builder:
            trip = (
                builder.cast(builder.op("sub", loop, loop.args[0]), ir.I64)
                if is_known
                else builder.read(left)
            )  # type: ignore[arg-type]
            if not is_known:
                add_to(builder, left, 1)
            with builder.when(builder.op("eq", builder.op("mod", trip, stride), 0)):
                rows = (
                    Rows(builder.op("floordiv", trip, stride), room, 0, [])
                    if is_known
                    else residuals.growing(builder, ONE, 0)
                )
                residuals.outermost[rows], saved = loop, {}
                for thing, element, size in self._parts():
                    tape = rows.tape(thing, f"states of `{thing.name}`", element, size)
                    saved[thing], at = tape.buffer, rows.start(builder, tape, tape.column_for(()))
                    if isinstance(thing, ir.Var):
                        builder.emit(ir.Store(tape.buffer, at, builder.cast(builder.read(thing), element)))
                    else:
                        self.extents[thing].copy(builder, tape.buffer, at, thing, residuals.bounds)
        return saved

    def _move(
        self, builder: ir.Builder, slots: dict[ir.Var | ir.Buffer, ir.Buffer], slot: ir.Value, saves: bool
    ) -> None:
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

    def _backward(self, saved: dict[ir.Var | ir.Buffer, ir.Buffer]) -> ir.Block:
        builder, (block, radix, digits) = ir.Builder(), self.schedule
        builder.position, bounds = self.loop.position, self.sweep.residuals.bounds
        count, places = (digits - 1) * (radix - 1) + 1, [radix**k for k in range(digits)]
        recent = {thing: temporary(saved[thing].name, element) for thing, element, _ in self._parts()}
        for thing, _, size in self._parts() if digits > 1 else ():
            most = as_source(bounds.limit(size) and compute("mul", bounds.limit(size), count))  # type: ignore[arg-type]
            builder.emit(ir.Allocate(recent[thing], builder.op("mul", self.sweep.need(size), count), most))

        def slot_of(number: ir.Value) -> ir.Value:
            """The sum of its lower digits, which is its depth in the stack of states that are kept."""
            return fold(
                builder,
                "add",
                [builder.op("mod", builder.op("floordiv", number, p), radix) for p in places[:-1]],
            )

        blocks = builder.op("floordiv", builder.op("add", self.trips, block - 1), block)
        with counting(builder, ZERO, blocks) as back:
            following = builder.op("sub", blocks, back)
            number, gap = builder.op("sub", following, 1), ONE
            for place in places[1:]:  # Since the last kept state.
                gap = builder.select(
                    builder.op("eq", builder.op("mod", following, place), 0), ir.const(ir.I64, place), gap
                )
            top = builder.op("floordiv", number, places[-1])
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
        trip = ir.For(ZERO, count, head.block) if self.inner_budget is None else ZERO
        counter = (
            head.op("add", loop.args[0], head.cast(head.op("add", first, trip), loop.args[0].type))
            if loop.args
            else None
        )
        head.block += [node for node in loop.blocks[0] if node is not exit_of(loop)]
        if self.fixed:
            sweep.cycles[trip] = sweep.cycles[loop]

        def make() -> Sweep:
            inner = Sweep(level, [trip] if trip.blocks else head.block, self.entry)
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
            return
        inner = _within(make, self.inner_budget, False)
        for value, term in inner.exports():
            add_to(inner.root.builder, sweep.total_of(value), term)
        builder.block += [*inner.forward((), self.carried, self.budget), *inner.root.code]
