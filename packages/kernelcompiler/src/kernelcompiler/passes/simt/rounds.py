"""How a GPU's team makes the trips of a shared loop. In a *round*, each thread makes a few adjacent ones.

Those load and store vectors. Several rounds go side by side, so that their loads are in flight together.
A loop that a guard shows to be short is unrolled whole. What it loads from an array that nothing writes then
stays in registers for the next such loop, and so does a temporary that only such loops use, trip by trip.
"""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ... import ir
from ...analysis.offsets import Offsets
from ...signature import exact
from ..arrays.planning import items
from ..arrays.spreading import SharedLoop, Spreader, Team, Trip
from .state import SimtState
from .tuning import VECTOR_BYTES, are_aligned

_IN_FLIGHT, _MAX_BATCH = 32, 8
"""The trips and the rounds that go side by side, in a long loop."""
_MAX_NODES = 4000
"""Of all the loops, once unrolled."""
_LARGE = 1 << 18
"""The elements from which a launch repays a version for its own length of row."""
_HEAVY_BYTES = 64
"""Trips that hold more floats than these at once would spill registers, side by side."""


def _live_bytes(block: ir.Block) -> int:
    live, most = set[ir.Node](), 0
    own = {node for node in block if isinstance(node, ir.Value) and node.type.is_float}
    for node in reversed(block):
        live = live - {node} | own.intersection(node.args)
        most = max(most, sum(value.type.size for value in live))  # type: ignore[attr-defined]
    return most


class Round(NamedTuple):
    trips: list[Trip]
    is_live: ir.Value
    number: int | None
    """Its place in a loop that is unrolled whole."""


class RoundSpreader(Spreader):
    def __init__(
        self, kernel: ir.Kernel, team: Team, loops: Collection[ir.Each], state: SimtState, per_thread: int
    ) -> None:
        super().__init__(kernel, team, loops)
        self.facts, self.offsets = state.facts, Offsets()
        self.simple = [loop for loop in loops if self._is_simple(loop)]
        self.streams = {
            node: loop for loop in self.simple for node in loop.blocks[0] if self._follows(node, loop)
        }
        self.is_large = is_large = any(
            loop.most
            and self.facts.at_least(exact("mul", items(kernel), loop.most), _LARGE * bool(state.large))
            for loop in self.simple
        )
        self.adjacent = self._adjacent() if is_large and ir.LoadVector in state.device.nodes else 1
        size = sum(ir.summarise([loop]).size for loop in self.simple)
        most = min(per_thread, _MAX_NODES // max(size, 1)) if is_large else 0
        light = [loop for loop in self.simple if _live_bytes(loop.blocks[0]) <= _HEAVY_BYTES]
        self.unrolled = {loop: count for loop in light if (count := self._rounds(loop, most))}
        self.registers = {
            buffer: dataclasses.replace(buffer, length=per_thread) for buffer in self._kept_by_trips(kernel)
        }
        self._allocations = [node for node in ir.walk(kernel.body) if isinstance(node, ir.Allocate)]
        self._is_backward = True
        """Every second long loop starts from the end, which the last has left in the caches."""
        self._loaded: dict[tuple[object, ...], list[ir.Value]] = {}

    def _is_simple(self, loop: ir.Each) -> bool:
        """Whether copies of its body can be interleaved."""
        summary = ir.summarise(loop.blocks[0])
        return not summary.effects.repeats and all(map(self.is_changed, summary.written))

    def _follows(self, node: ir.Node, loop: ir.Each) -> bool:
        """Whether the trips access adjacent elements of one of the user's arrays."""
        if not (
            isinstance(node, ir.Load | ir.Store) and node.buffer.source and node.type is node.buffer.element
        ):
            return False
        return self.offsets.coefficients(node.args[0]).get(loop) == 1 and bool(
            self.offsets.step(node.args[0], loop, set(ir.walk(loop.blocks[0])))
        )

    def _adjacent(self) -> int:
        """A thread's trips in a round: a vector of the widest elements, if every row allows that."""
        count = VECTOR_BYTES // max((node.type.size for node in self.streams), default=VECTOR_BYTES)  # type: ignore[attr-defined]
        rests = [
            (node, self.offsets[node.args[0]] - self.offsets[loop]) for node, loop in self.streams.items()
        ]
        lengths = [self.offsets[loop.args[1]] for loop in self.simple]
        return count if count > 1 and are_aligned(self.facts, self.offsets, rests, count, lengths) else 1  # type: ignore[arg-type]

    def _rounds(self, loop: ir.Each, per_thread: int) -> int:
        """The number that cover it, if they are few. Else 0."""
        width = self.team.size * self.adjacent
        if loop.most is None or self.facts.at_least(loop.most, per_thread // self.adjacent * width + 1):
            return 0
        count = max(-(-int(self.facts.peek(loop.most)) // width), 1)
        count = -(-count // (step := max(1 << count.bit_length() >> 3, 1))) * step
        self.facts.require(loop.most, (count - step) * width + (count > 1), count * width)
        return count if count * self.adjacent <= per_thread else 0

    def _kept_by_trips(self, kernel: ir.Kernel) -> list[ir.Buffer]:
        own = {
            node
            for loop in self.unrolled
            for node in loop.blocks[0]
            if isinstance(node, ir.Load | ir.Store) and self.offsets[node.args[0]] == self.offsets[loop]
        }
        nodes = (
            node for node in ir.walk(kernel.body) if node not in own and not isinstance(node, ir.Allocate)
        )
        others = {buffer for node in nodes for buffer in node.buffers_used}
        return [buffer for buffer in ir.buffers(kernel) if buffer.is_temporary and buffer not in others]

    def needs_barriers(self, buffer: ir.Buffer) -> bool:
        return buffer not in self.registers and super().needs_barriers(buffer)

    def node(self, node: ir.Node) -> ir.Node | None:
        return None if isinstance(node, ir.Allocate) and node.buffer in self.registers else super().node(node)

    def trips(self, loop: SharedLoop, count: ir.Value) -> None:
        if loop.node not in self.simple:
            return super().trips(loop, count)
        builder, width = self.builder, self.team.size * self.adjacent
        own = builder.op("mul", self.team.member(builder), self.adjacent)

        def round(first: ir.Value, is_live: ir.Value = ir.TRUE, number: int | None = None) -> Round:
            indices = (builder.op("add", first, k) for k in range(self.adjacent))
            return Round([Trip(self, loop, index) for index in indices], is_live, number)

        if rounds := self.unrolled.get(loop.node):
            sure = self._least(loop.node, rounds * width) // width
            firsts = [builder.op("add", own, number * width) for number in range(rounds)]
            tests = [
                ir.TRUE if k < sure else builder.op("lt", first, count) for k, first in enumerate(firsts)
            ]
            return self.interleave(loop, [*map(round, firsts, tests, range(rounds))])

        batch = self._batch(loop)

        def several(first: ir.Value, stop: ir.Value | None = None) -> None:
            firsts = [builder.op("add", builder.op("add", first, own), k * width) for k in range(batch)]
            tests = [builder.op("lt", first, stop) if stop else ir.TRUE for first in firsts]
            self.interleave(loop, [*map(round, firsts, tests)])

        def rest() -> None:
            with builder.when(builder.op("lt", whole, count)):
                several(whole, count)

        whole = builder.op("and", count, -width * batch)
        self._is_backward = not self._is_backward
        if not self._is_backward:
            self.whole_rounds(loop, count, width * batch, several)
            return rest()
        rest()
        last = builder.op("sub", whole, width * batch)
        self.whole_rounds(loop, count, width * batch, lambda first: several(builder.op("sub", last, first)))
        return None

    def _batch(self, loop: SharedLoop) -> int:
        """How many rounds go side by side."""
        if _live_bytes(loop.body) > _HEAVY_BYTES:
            return 1
        is_long = loop.node.most and self.facts.at_least(loop.node.most, 32 * self.team.size * self.adjacent)
        most = min(_IN_FLIGHT // self.adjacent, _MAX_BATCH) if is_long and self.is_large else 2
        return 1 << max(min(most, _MAX_NODES // 4 // (len(loop.body) * self.adjacent)), 1).bit_length() - 1

    def _least(self, loop: ir.Each, most: int) -> int:
        """So many trips it is sure to make."""
        stop = loop.args[1]
        if isinstance(stop, ir.Param) and stop.source == loop.most:
            self.facts.at_least(stop.source, most)
            return (self.facts.bounds(stop.source) or (0,))[0]
        return stop.value if isinstance(stop, ir.Const) else 0

    def interleave(self, loop: SharedLoop, rounds: Sequence[Round]) -> None:
        """Each node is copied for all the trips before the next. A trip past the end only computes."""
        for node in loop.body:
            for each in rounds:
                if isinstance(node, ir.Load | ir.Store) and node.buffer in self.registers:
                    self._in_registers(loop, node, each)
                elif isinstance(node, ir.Load):
                    self._load(loop, node, each)
                elif isinstance(node, ir.Assign) and node in loop.steps:
                    neutral = ir.identity(loop.ops[node.var], node.var.type)
                    for trip in each.trips:
                        trip.add(
                            node.var,
                            self.builder.select(each.is_live, trip.value(loop.steps[node].term), neutral),
                        )
                elif len(each.trips) > 1 and (place := self._picked(loop, node)):
                    self._pick(loop, node, each, self.value(place))
                elif node.effects.in_registers:
                    for trip in each.trips:
                        trip.block([node])
                else:
                    self._act(loop, node, each)

    def _picked(self, loop: SharedLoop, node: ir.Node) -> ir.Value | None:
        """The one trip in which a comparison holds."""
        others = [arg for arg in node.args if arg is not loop.node]
        is_test = isinstance(node, ir.Op) and node.op == "eq" and len(others) == 1
        return others[0] if is_test and others[0] not in loop.body else None

    def _pick(self, loop: SharedLoop, node: ir.Node, round: Round, place: ir.Value) -> None:
        """Its place in the round takes 32 bits."""
        builder = self.builder
        gap = builder.cast(builder.op("sub", place, round.trips[0].value(loop.node)), ir.U64)
        gap = builder.cast(builder.op("min", gap, len(round.trips)), ir.U32)
        for k, trip in enumerate(round.trips):
            trip.mapped[node] = builder.op("eq", gap, k)

    def _in_registers(self, loop: SharedLoop, node: ir.Load | ir.Store, round: Round) -> None:
        assert round.number is not None
        builder, count = self.builder, self.offsets[loop.node.args[1]]
        starts = (each for each in self._allocations if each.buffer is node.buffer)
        is_partial = isinstance(node, ir.Store) and any(self.offsets[n.args[0]] != count for n in starts)
        for position, trip in enumerate(round.trips, round.number * self.adjacent):
            args = ir.const(ir.I64, position), *trip.values(node.args[1:])
            if is_partial:  # The elements past the loop's end must stay.
                old = builder.emit(ir.Load(self.registers[node.buffer], args[0], node.type))
                args = args[0], builder.select(round.is_live, args[1], old)
            trip.mapped[node] = copy = builder.emit(ir.clone(node, args))
            copy.buffer = self.registers[node.buffer]

    def _is_vector(self, loop: SharedLoop, node: ir.Node) -> bool:
        return self.adjacent > 1 and loop.originals.get(node, node) in self.streams

    def _load(self, loop: SharedLoop, node: ir.Load, round: Round) -> None:
        builder, offsets = self.builder, [trip.value(node.args[0]) for trip in round.trips]

        def load() -> list[ir.Value]:
            if not self._is_vector(loop, node):
                return [trip.node(node) for trip in round.trips]  # type: ignore[misc]
            vector = builder.emit(ir.LoadVector(node.buffer, offsets[0], self.adjacent))
            return [builder.emit(ir.Element(vector, k)) for k in range(self.adjacent)]

        key = id(builder.block), node.buffer, node.type, round.is_live, *offsets
        if key not in self._loaded or not node.buffer.source or self.is_changed(node.buffer):
            self._loaded[key] = self._if_live(round, node, load)
        for trip, value in zip(round.trips, self._loaded[key]):
            trip.mapped[node] = value

    def _act(self, loop: SharedLoop, node: ir.Node, round: Round) -> None:
        def act() -> list[ir.Value]:
            if isinstance(node, ir.Store) and self._is_vector(loop, node):
                values = [trip.value(node.args[1]) for trip in round.trips]
                self.builder.emit(ir.StoreVector(node.buffer, round.trips[0].value(node.args[0]), values))
                return []
            return [trip.node(node) for trip in round.trips]  # type: ignore[misc]

        self.builder.position = node.position or self.builder.position
        for trip, value in zip(round.trips, self._if_live(round, node, act)):
            trip.mapped[node] = value

    def _if_live(self, round: Round, node: ir.Node, emit: Callable[[], list[ir.Value]]) -> list[ir.Value]:
        """What a node gives in each trip, which is 0 past the end."""
        builder = self.builder
        if round.is_live is ir.TRUE:
            return emit()
        results = [ir.Var(node.type) for _ in round.trips] if isinstance(node, ir.Value) else []
        for result in results:
            builder.assign(result, 0)
        with builder.when(round.is_live):
            for value, result in zip(emit(), results):
                builder.assign(result, value)
        return [builder.read(result) for result in results]
