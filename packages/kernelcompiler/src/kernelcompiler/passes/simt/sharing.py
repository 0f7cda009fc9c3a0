"""Sharing out the trips of one lane's long loop over its warp, where the other lanes' loops are short.

The *owner* lends its values, and each lane makes one trip of a *chunk*, so that their loads are adjacent and
in flight together. What the trips carry, such as a sum, is then worked out in order, and rounds as it would.
A chunk is tried first if a trip might leave the loop. If one does, the owner goes on alone from that chunk.

Lanes can only help where they are together. A loop under a branch waits for the kernel's end, if it can.
"""

import dataclasses
from collections.abc import Iterator

from kernelinterface import Dim3

from ... import ir
from ...analysis.liveness import Liveness
from ...analysis.offsets import Offsets
from ...analysis.strides import Strides
from ...lowered import ThreadTiling
from .. import remarks
from ..atomics import privatisable
from .state import SimtState
from .trips import Trip, plan_trip
from .tuning import MAX_GROUP, SMALL_GROUP
from .warps import Warp

_MAX_LOOPS = 2
_MAX_TRIPS = 1 << 30
_FEW_TRIPS = 4
# The ordered part costs the whole warp a step for each trip, so few lanes can afford it.
_FEW_LANES = 4
_UNROLLED = 8


def share_loops(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    """Run it once each thread has one item."""
    if not (loops := dict(_outer_loops(kernel.body, is_last=True))):
        return kernel
    strides, offsets = Strides(kernel.body), Offsets()
    uneven = {
        loop: is_last
        for loop, is_last in loops.items()
        if not strides[loop.args[0]].is_smooth and _streams(loop, offsets)
    }
    if not uneven or not kernel.distinct:
        return kernel
    liveness, tallies = Liveness(kernel.body), privatisable(kernel)
    plans = (plan_trip(loop, liveness, state.read_only, tallies, kernel.inbounds) for loop in uneven)
    trips = [trip for trip in plans if trip][:_MAX_LOOPS]
    if not trips:
        return kernel
    if state.tiling.group == Dim3(MAX_GROUP, 1, 1):  # A group holds its place until its longest row ends.
        state.tiling = ThreadTiling(group=Dim3(SMALL_GROUP, 1, 1))
    assert state.capabilities.sub_group_size is not None
    late = [trip for trip in trips if uneven[trip.loop] and not trip.carried]
    state.gathered.update(buffer for trip in trips for buffer in ir.summarise([trip.loop]).written)
    return _Sharer(trips, late, state.capabilities.sub_group_size).kernel(kernel)


def _outer_loops(block: ir.Block, is_last: bool) -> Iterator[tuple[ir.For, bool]]:
    """Each with whether the item does nothing after it."""
    for position, node in enumerate(block):
        if not node.blocks or isinstance(node, ir.Unlikely | ir.Loop):
            continue
        rest = (later for later in block[position + 1 :] if not _excludes(node, later))
        is_end = is_last and all(later.effects.in_registers or later.effects.jumps for later in rest)
        if isinstance(node, ir.For):
            yield node, is_end
        else:
            for nested in node.blocks:
                yield from _outer_loops(nested, is_end)


def _excludes(first: ir.Node, second: ir.Node) -> bool:
    """Whether they are branches of which only one runs, as a loop's two versions are."""
    if not (isinstance(first, ir.If) and isinstance(second, ir.If)) or first.blocks[1] or second.blocks[1]:
        return False
    test = second.args[0]
    return isinstance(test, ir.Op) and test.op == "not" and test.args == first.args


def _streams(loop: ir.For, offsets: Offsets) -> bool:
    """Whether its trips load adjacent elements."""

    def follows(value: ir.Value) -> bool:
        """Also through what wraps a negative index."""
        if not value.type.is_int:
            return False
        terms = (term for term, factor in offsets.coefficients(value).items() if factor == 1)
        return any(
            term is loop
            or (getattr(term, "op", None) in ("cast", "min", "select") and follows(term.args[-1]))
            for term in terms
        )

    return any(isinstance(node, ir.Load) and follows(node.args[0]) for node in ir.walk(loop.blocks[0]))


class _Sharer(ir.Rewriter):
    def __init__(self, trips: list[Trip], late: list[Trip], width: int) -> None:
        super().__init__()
        self.trips, self.width = {trip.loop: trip for trip in trips}, width
        self.kept = {trip.loop: {value: ir.Var(value.type) for value in trip.needs} for trip in late}
        """For each loop that waits, the variables that keep its operands until then."""
        self.limits = {loop: (ir.Var(loop.type, "start"), ir.Var(loop.type, "stop")) for loop in self.kept}

    def kernel(self, kernel: ir.Kernel) -> ir.Kernel:
        builder = self.builder
        for loop, kept in self.kept.items():
            for var in (*self.limits[loop], *kept.values()):
                builder.assign(var, 0)
        self.block(kernel.body)
        for loop, kept in self.kept.items():
            scope = builder.emit(ir.Scope([]))
            with builder.inside(scope.blocks[0]):
                self.mapped.update((value, builder.read(var)) for value, var in kept.items())
                self.mapped.update((target, scope) for target in self.trips[loop].exits if target is not loop)
                self._share(self.trips[loop], *map(builder.read, self.limits[loop]))
        return dataclasses.replace(kernel, body=builder.block)

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.For) or node not in self.trips:
            return self.copy(node)
        if node not in self.kept:
            self._share(self.trips[node], *self.values(node.args))
            return None
        for value, var in (*self.kept[node].items(), *zip(node.args, self.limits[node])):
            self.builder.assign(var, self.value(value))
        return None

    def _share(self, trip: Trip, start: ir.Value, stop: ir.Value) -> None:
        remarks.add(
            trip.loop, "mapping", "where this loop is long for few items, their warp shares its trips out"
        )
        lent = {value: self.value(value) for value in trip.lent}
        done = _SharedLoop(self.builder, self.width, trip, lent).emit(start, stop)
        self.copy(trip.loop, (self.builder.op("add", start, self.builder.cast(done, start.type)), stop))


class _SharedLoop(Warp):
    def __init__(self, builder: ir.Builder, width: int, trip: Trip, lent: dict[ir.Value, ir.Value]) -> None:
        super().__init__(builder, width)
        self.trip, self.lent = trip, lent

    def emit(self, start: ir.Value, stop: ir.Value) -> ir.Value:
        """Gives the number of this lane's trips that are done, as an I32."""
        builder, done = self.builder, self.variable(ir.const(ir.I32, 0))
        count = builder.op(
            "min", builder.cast(builder.op("sub", stop, start), start.type.unsigned), _MAX_TRIPS
        )
        count = builder.select(
            builder.op("lt", start, stop), builder.cast(count, ir.I32), ir.const(ir.I32, 0)
        )
        with builder.when(builder.emit(ir.Converged())):
            waiting = self.variable(self._owners(count))
            with self.loop_while(lambda: builder.op("ne", builder.read(waiting), 0)):
                owner = self.highest(lanes := builder.read(waiting))
                bit = builder.op("shl", 1, builder.cast(owner, ir.U32))
                builder.assign(waiting, builder.op("xor", lanes, bit))
                self._help(owner, self.shuffle(start, owner), self.shuffle(count, owner), done)
        return builder.read(done)

    def _owners(self, count: ir.Value) -> ir.Value:
        """The lanes that gain by it, although they take turns."""
        builder = self.builder

        def reaching(least: ir.Value | int) -> ir.Value:
            return self.ballot(builder.op("le", least, count))

        if not self.trip.ordered:
            rivals = builder.cast(builder.op("popcount", reaching(_FEW_TRIPS)), ir.I32)
            return reaching(builder.op("max", rivals, _FEW_TRIPS))
        # Those with twice the trips that all but a few stay under.
        usual = self.variable(ir.const(ir.I32, self.width // 2))

        def is_common() -> ir.Value:
            lanes = builder.op("popcount", reaching(builder.read(usual)))
            return builder.op(
                "and",
                builder.op("lt", _FEW_LANES, lanes),
                builder.op("lt", builder.read(usual), _MAX_TRIPS // 2),
            )

        with self.loop_while(is_common):
            builder.assign(usual, builder.op("mul", builder.read(usual), 2))
        return reaching(builder.op("mul", builder.read(usual), 2))

    def _help(self, owner: ir.Value, start: ir.Value, count: ir.Value, done: ir.Var) -> None:
        builder, trip = self.builder, self.trip
        given = {old: self.shuffle(value, owner) for old, value in self.lent.items()}
        carried = {var: self.variable(self.shuffle(builder.read(var), owner)) for var in trip.carried}
        count = builder.op("and", count, -_UNROLLED) if trip.ordered else count
        reached = self.variable(ir.const(ir.I32, 0))
        with self.loop_while(lambda: builder.op("lt", builder.read(reached), count)) as chunks:
            first = builder.read(reached)
            size = builder.op("min", builder.op("sub", count, first), self.width)
            has_trip = builder.op("lt", self.lane, size)
            given[trip.loop] = builder.op(
                "add", start, builder.cast(builder.op("add", first, self.lane), start.type)
            )
            if trip.exits:
                leaves = self.variable(ir.FALSE)
                with builder.when(has_trip):
                    trip.attempt(builder, given, leaves)
                with builder.when(self.anyone(builder.read(leaves))):
                    builder.emit(ir.Leave(chunks))
            results = {value: self.variable(ir.const(value.type, 0)) for value in trip.results}
            with builder.when(has_trip):
                trip.run(builder, given, results)
            for var, terms in trip.conjunctions.items():
                for term in terms:
                    fails = builder.op("and", has_trip, builder.op("not", builder.read(results[term])))
                    holds = builder.op("not", self.anyone(fails))
                    builder.assign(carried[var], builder.op("and", builder.read(carried[var]), holds))
            if trip.ordered:
                self._in_order(size, {value: builder.read(results[value]) for value in trip.terms}, carried)
            builder.assign(reached, builder.op("add", first, size))
        with builder.when(builder.op("eq", self.lane, owner)):
            for var, value in (*carried.items(), (done, reached)):
                builder.assign(var, builder.read(value))

    def _in_order(
        self, size: ir.Value, terms: dict[ir.Value, ir.Value], carried: dict[ir.Var, ir.Var]
    ) -> None:
        builder = self.builder
        loop = builder.emit(
            ir.Rolled(ir.const(ir.I32, 0), builder.op("shr", size, _UNROLLED.bit_length() - 1), [])
        )
        with builder.inside(loop.blocks[0]):
            for step in range(_UNROLLED):
                lane, copier = (
                    builder.op("add", builder.op("mul", loop, _UNROLLED), step),
                    ir.Rewriter(builder),
                )
                copier.mapped.update((old, self.shuffle(term, lane)) for old, term in terms.items())
                copier.mapped.update(carried.items())
                copier.block(self.trip.ordered)
