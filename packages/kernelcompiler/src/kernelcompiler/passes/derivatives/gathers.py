"""Turning scattered sums into gathers. The adjoint of a stencil is a stencil, and that of a broadcast a fold.

Where an `Accumulate`'s offset follows from the counters, a new nest goes over the elements that it adds to,
and finds there the term of each trip that would have added to one.
"""

import contextlib

from ... import ir
from ...analysis.polynomials import Atom, Polynomial
from ...ir.launch_bounds import as_source
from .code import ONE, each, fold
from .layouts import NOTHING, Layout, Range
from .nests import Axis, Nest, Sink
from .terms import Terms, Trip

_MAX_SHIFT, _MAX_SINKS = 16, 128
_MANY = 1 << 13
"""Where all items of a launch meet at each element, a gather needs so many elements to keep a device busy."""


class Gatherer:
    """It takes the sums out of the nest, in place. Their gathers go `before` or `after` it."""

    def __init__(self, nest: Nest) -> None:
        self.nest, self.layouts = nest, nest.layouts
        self.before, self.after = ir.Builder(), ir.Builder()
        self.terms = Terms(nest, self.before)

    def gather(self, buffer: ir.Buffer, may_spill: bool) -> None:
        """As many of a buffer's sums as it can."""
        nest, nodes = self.nest, self.nest.touches[buffer]
        if len(nodes) > _MAX_SINKS or not all(isinstance(node, ir.Accumulate) for node in nodes):
            return
        pending = {node: layout for node in nodes if (layout := nest.layout(node))}
        while pending:
            node, first = next(iter(pending.items()))
            primaries = self._primaries(node, first)
            sinks = [sink for pair in pending.items() if (sink := self._sink(*pair, first, primaries))]
            for done in (node, *(sink.node for sink in sinks)):
                pending.pop(done, None)
            has_taps = any(len(sink.layout.strides) > len(primaries) for sink in sinks)
            is_across = not {*map(self.layouts.atom_of, nest.ids)} <= set(primaries)
            is_spread = has_taps or len({sink.shifts for sink in sinks}) > 1
            if sinks and (self._are_many(primaries) if is_across else is_spread or not nest.ids):
                self._cluster(sinks, primaries, may_spill and not is_across)

    def _are_many(self, primaries: list[Atom]) -> bool:
        nest, builder = self.nest, ir.Builder()
        count = fold(builder, "mul", [ONE, *(nest.length(builder, nest.range_of(a)) for a in primaries)])
        most = as_source(nest.bounds.limit(count))
        return most is not None and nest.bounds.facts.at_least(most, _MANY)

    def _primaries(self, node: ir.Node, layout: Layout) -> list[Atom]:
        """For each stride, the longest first, the outermost counter that has it."""
        layouts, found = self.layouts, dict[Polynomial, Atom]()
        for atom in map(layouts.atom_of, self.nest.counters(node)):
            if atom in layout.strides:
                found.setdefault(layouts.size_of(layout.strides[atom]), atom)
        return [found[stride] for stride in sorted(found, key=layouts.rank, reverse=True)]

    def _sink(self, node: ir.Node, layout: Layout, first: Layout, primaries: list[Atom]) -> Sink | None:
        """None unless it lies near the first."""
        strides = [first.strides[atom] for atom in primaries]
        if [layout.strides.get(atom) for atom in primaries] != strides:
            return None
        if not all(stride in strides or -stride in strides for stride in layout.strides.values()):
            return None
        gap, shifts = layout.rest - first.rest, list[int]()
        for stride in strides:
            monomial, factor = max(stride.terms.items(), key=lambda term: len(term[0]))
            steps = gap.terms.get(monomial, 0)
            if stride is strides[-1] and stride.is_constant:  # A vector's parts stay together.
                size = abs(factor)
                shifts.append((first.rest.terms.get(monomial, 0) % size + steps) // size * (factor // size))
            else:
                shifts.append(round(steps / factor))
            gap -= stride * shifts[-1]
        is_near = gap.is_constant and max(map(abs, [gap.constant, *shifts])) <= _MAX_SHIFT
        return Sink(self.nest.paths[node], layout, tuple(shifts), gap.constant) if is_near else None

    def _axes(self, sinks: list[Sink], primaries: list[Atom]) -> tuple[list[Axis], bool] | None:
        """Also whether they cover all that the sinks reach. If that overlaps itself, they are the trips'."""
        nest, lanes = self.nest, [sink.lane for sink in sinks]
        wide, middle = list[Axis](), list[Axis]()
        for k, atom in enumerate(primaries):
            axis = Axis(atom, sinks[0].layout.strides[atom], nest.range_of(atom))
            shifts, (low, high) = sorted(sink.shifts[k] for sink in sinks), axis.box
            middle.append(
                axis._replace(box=Range(low + shifts[len(shifts) // 2], high + shifts[len(shifts) // 2]))
            )
            taps = {tuple((nest.range_of(tap), sign) for tap, sign in axis.taps(sink)) for sink in sinks}
            for span, sign in max(taps, key=len):
                low, high = (
                    (low + span.low, high + span.high) if sign > 0 else (low - span.high, high - span.low)
                )
            wide += [axis._replace(box=Range(low + shifts[0], high + shifts[-1]))] * (len(taps) == 1)
        across = [(NOTHING + 1, NOTHING + max(lanes) - min(lanes))] * (len(set(lanes)) > 1)
        for axes in (wide, middle):
            steps = [(self.layouts.size_of(axis.stride), axis.box.high - axis.box.low) for axis in axes]
            if len(axes) == len(primaries) and self.layouts.are_apart([*across, *steps], dict(steps)):
                return axes, axes is wide
        return None

    def _cluster(self, sinks: list[Sink], primaries: list[Atom], may_spill: bool) -> None:
        nest, groups = self.nest, dict[object, list[Sink]]()
        for sink in sinks:
            key = id(sink.path[-1][0]), sink.shifts, *sink.layout.strides.items(), *nest.conditions(sink)
            groups.setdefault(key, []).append(sink)
        found = self._axes(sinks, primaries)
        if not (found and (slices := self.terms.slices([*groups.values()], len(primaries), may_spill))):
            return
        for value in slices.spilled:
            self.terms.spill(value)
        (axes, is_whole), first = found, sinks[0]
        builder = self.after if slices.spilled else self.before
        builder.position = first.node.position
        with contextlib.ExitStack() as stack:
            places = {axis: self._open(builder, stack, axis) for axis in axes}
            totals = {sink.lane: ir.Var(first.node.buffer.element, "total") for sink in sinks}
            for total in totals.values():
                builder.assign(total, 0)
            for group, computed in zip(groups.values(), slices.computed):
                Trip(self.terms, builder, group, places, computed, slices.spilled).emit(totals)
            is_plain = not (nest.ids or nest.conditions(first) or any(map(nest.is_guessed, sinks)))
            is_sure = is_plain and is_whole and len(groups) == 1 and len(first.layout.strides) == len(axes)
            self._store(builder, first, places, totals, is_sure)
        for sink in sinks:
            self._leave_behind(sink, [] if is_whole else axes)

    def _open(self, builder: ir.Builder, stack: contextlib.ExitStack, axis: Axis) -> ir.Value:
        count = self.nest.length(builder, axis.box)
        at = stack.enter_context(each(builder, count, self.nest.bounds.limit(count)))
        return builder.op("add", at, self.layouts.emit(builder, axis.box.low))

    def _store(
        self,
        builder: ir.Builder,
        first: Sink,
        places: dict[Axis, ir.Value],
        totals: dict[int, ir.Var],
        is_sure: bool,
    ) -> None:
        """Unless it `is_sure`, an element that got nothing may not exist."""
        emit, buffer = self.layouts.emit, first.node.buffer
        steps = [builder.op("mul", place, emit(builder, axis.stride)) for axis, place in places.items()]
        start = fold(builder, "add", [emit(builder, first.layout.rest), *steps])
        for lane, var in totals.items():
            total, offset = builder.read(var), builder.op("add", start, lane)
            with builder.inside(builder.block) if is_sure else builder.when(builder.op("ne", total, 0)):
                old = builder.emit(ir.Load(buffer, offset, total.type))
                builder.emit(ir.Store(buffer, offset, builder.op("add", old, total)))

    def _leave_behind(self, sink: Sink, limiting: list[Axis]) -> None:
        """The sink stays for the trips that the gather does not take."""
        builder, (block, node) = ir.Builder(), sink.path[-1]
        builder.position, tests = node.position, [self.nest.is_as_guessed(builder, sink)]
        for axis, shift in zip(limiting, sink.shifts):
            place = Polynomial.of(axis.atom) + shift
            for atom, sign in axis.taps(sink):
                place += Polynomial.of(atom) * sign
            gaps = place - axis.box.low, axis.box.high - place
            tests += (builder.op("le", 0, self.layouts.emit(builder, gap)) for gap in gaps)
        if (is_taken := fold(builder, "and", tests)) is not ir.TRUE:
            with builder.when(builder.op("not", is_taken)):
                builder.block.append(node)
        block[block.index(node) : block.index(node) + 1] = builder.block
