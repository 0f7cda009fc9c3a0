"""Turning scattered sums into gathers. The adjoint of a stencil is a stencil, and that of a broadcast a fold.

A *sink* is an `Accumulate` in a nest or a launch. Where its offset follows from the counters, a new nest goes
over the elements that it adds to, and computes there the term of each trip that would have added to one.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ... import ir
from ...analysis.polynomials import Atom, Polynomial
from ...ir.launch_bounds import as_source
from ..programs.memory import Path, paths
from ..programs.nests import stored
from .code import ONE, ZERO, add_to, counting, each, fold, temporary
from .layouts import NOTHING, Layout, Layouts, Range

_MAX_SHIFT, _MAX_SINKS = 16, 128
_MANY = 1 << 13
_CHEAP = 160
"""What computing the terms of all sinks again may cost. Past it, the first nest stores them."""
_COSTS = {"div": 6, "sqrt": 6, **dict.fromkeys(ir.ops.MATH, 16)}


class _Sink(NamedTuple):
    path: Path
    layout: Layout
    shifts: tuple[int, ...]
    """Along each axis, from the first sink."""
    lane: int
    """What is left of that distance, as between the components of a vector."""

    @property
    def node(self) -> Any:
        return self.path[-1][1]


class _Axis(NamedTuple):
    atom: Atom
    stride: Polynomial
    box: Range
    """The elements along it that the new nest covers, counted as the counter's trips are."""


class Gatherer:
    """For one nest, or the body of a launch. It changes that in place."""

    def __init__(self, body: ir.Block, exact: Layouts, guessing: Layouts, ids: Sequence[ir.Value]) -> None:
        self.body, self.exact, self.layouts, self.ids = body, exact, guessing, ids
        self.before, self.after = ir.Builder(), ir.Builder()
        """The new nests. The first also has what they and the body now need."""
        self.paths = {path[-1][1]: path for path in paths(body)}
        self.touches: dict[ir.Buffer, list[ir.Node]] = {}
        for node in self.paths:
            for buffer in node.buffers_used:
                self.touches.setdefault(buffer, []).append(node)
        self._spills: dict[ir.Value, ir.Buffer] = {}
        self.bounds = exact.bounds

    def gather(self, buffer: ir.Buffer, if_cheap: bool) -> None:
        """As many of a buffer's sinks as it can. With `if_cheap`, only those that need nothing stored."""
        self._may_spill = not if_cheap
        nodes = self.touches[buffer]
        if len(nodes) > _MAX_SINKS or not all(isinstance(node, ir.Accumulate) for node in nodes):
            return
        pending = [(node, layout) for node in nodes if (layout := self._layout(node))]
        while pending:
            primaries = self._primaries(*pending[0])
            sinks = [sink for pair in pending if (sink := self._sink(*pair, pending[0][1], primaries))]
            pending = [pair for pair in pending[1:] if all(pair[0] is not sink.node for sink in sinks)]
            is_spread = len({sink.shifts for sink in sinks}) > 1 or any(
                len(s.layout.strides) > len(primaries) for s in sinks
            )
            is_across = not {*map(self.layouts.atom_of, self.ids)} <= set(primaries)
            if is_across:  # All items meet at each element, so there must be enough of those to share out.
                self._may_spill, is_spread = False, self._are_many(primaries)
            if sinks and (is_spread or not self.ids):
                self._cluster(sinks, primaries)

    def _are_many(self, primaries: list[Atom]) -> bool:
        spans = (self.layouts.range_of(atom) for atom in primaries)
        counts = [self.emit(self.before, span.high - span.low + 1) for span in spans if span]
        most = as_source(self.bounds.limit(fold(self.before, "mul", [ONE, *counts])))
        return most is not None and self.bounds.facts.at_least(most, _MANY)

    def _counters(self, path: Path) -> list[Any]:
        return [*self.ids[::-1], *(node for _, node in path[:-1] if node.effects.repeats)]

    def _layout(self, node: ir.Node) -> Layout | None:
        path, layouts = self.paths[node], self.layouts
        for _, outer in path[:-1]:
            is_plain = isinstance(outer, ir.For) and all(map(layouts.is_steady, outer.args))
            if not isinstance(outer, ir.If) and (not is_plain or ir.summarise([outer]).left):
                return None
        if any(ir.summarise([n]).effects.returns and not _is_guard(n) for n in self._earlier(path)):
            return None
        layout, atoms = layouts.layout(node.args[0]), [*map(layouts.atom_of, self._counters(path))]
        return layout if layout and layout.strides.keys() <= set(atoms) else None

    def _earlier(self, path: Path) -> Iterator[ir.Node]:
        return (node for block, last in path for node in block[: block.index(last)])

    def _primaries(self, node: ir.Node, layout: Layout) -> list[Atom]:
        """For each stride, the outermost counter that has it."""
        found: dict[Polynomial, Atom] = {}
        for atom in map(self.layouts.atom_of, self._counters(self.paths[node])):
            if atom in layout.strides:
                found.setdefault(self.layouts.size_of(layout.strides[atom]), atom)
        return sorted(
            found.values(),
            key=lambda atom: self.layouts.rank(self.layouts.size_of(layout.strides[atom])),
            reverse=True,
        )

    def _sink(self, node: ir.Node, layout: Layout, first: Layout, primaries: list[Atom]) -> _Sink | None:
        strides = [first.strides[atom] for atom in primaries]
        if [layout.strides.get(atom) for atom in primaries] != strides:
            return None
        if not all(stride in strides or -stride in strides for stride in layout.strides.values()):
            return None
        gap, shifts = layout.rest - first.rest, list[int]()
        for stride in strides:
            monomial, factor = max(stride.terms.items(), key=lambda term: len(term[0]))
            shifts.append(round(gap.terms.get(monomial, 0) / factor))
            gap -= stride * shifts[-1]
        is_near = gap.is_constant and max(map(abs, [gap.constant, *shifts])) <= _MAX_SHIFT
        return _Sink(self.paths[node], layout, tuple(shifts), gap.constant) if is_near else None

    def _taps(self, sink: _Sink, axis: Any) -> Iterator[tuple[Atom, int]]:
        """The other counters that move along an axis, each with its direction."""
        for atom, stride in sink.layout.strides.items():
            if atom is not axis.atom and stride in (axis.stride, -axis.stride):
                yield atom, 1 if stride == axis.stride else -1

    def _axes(self, sinks: list[_Sink], primaries: list[Atom]) -> tuple[list[_Axis], bool] | None:
        """Also whether they cover all that the sinks may reach. If that would overlap itself, they are as the trips."""
        layouts, lanes = self.layouts, [sink.lane for sink in sinks]
        own = [_Axis(atom, sinks[0].layout.strides[atom], layouts.range_of(atom)) for atom in primaries]  # type: ignore[arg-type]
        wide, middle = list[_Axis](), list[_Axis]()
        for k, axis in enumerate(own):
            shifts, reach = sorted(sink.shifts[k] for sink in sinks), Range(NOTHING, NOTHING)
            spans = {
                tuple((layouts.range_of(atom), sign) for atom, sign in self._taps(sink, axis))
                for sink in sinks
            }
            for (low, high), sign in max(spans, key=len):  # type: ignore[misc]
                reach = Range(
                    reach.low + (low if sign > 0 else -high), reach.high + (high if sign > 0 else -low)
                )
            box = Range(axis.box.low + reach.low + shifts[0], axis.box.high + reach.high + shifts[-1])
            wide += [axis._replace(box=box)] * (len(spans) == 1)
            middle.append(axis._replace(box=Range(*(end + shifts[len(shifts) // 2] for end in axis.box))))
        for axes in (wide, middle):
            steps = [(layouts.size_of(axis.stride), axis.box.high - axis.box.low) for axis in axes]
            across = [(Polynomial.of(1), Polynomial.of(max(lanes) - min(lanes)))] * (len(set(lanes)) > 1)
            if len(axes) == len(own) and layouts.are_apart(
                [*across, *steps], {stride for stride, _ in steps}
            ):
                return axes, axes is wide
        return None

    def _cluster(self, sinks: list[_Sink], primaries: list[Atom]) -> None:
        if not (found := self._axes(sinks, primaries)):
            return
        (axes, is_whole), groups = found, dict[object, list[_Sink]]()
        for sink in sinks:
            groups.setdefault((id(sink.path[-1][0]), sink.shifts, *sink.layout.strides.items()), []).append(
                sink
            )
        plan = self._slices([*groups.values()], len(primaries))
        if plan is None:
            return
        slices, spilled = plan
        for value in spilled:
            self._spill(value)
        builder = self.after if spilled else self.before
        builder.position = sinks[0].node.position
        with contextlib.ExitStack() as stack, builder.inside([]) as code:
            places = [self._open(builder, stack, axis) for axis in axes]
            totals = {
                lane: ir.Var(sinks[0].node.buffer.element, "total")
                for lane in sorted({s.lane for s in sinks})
            }
            for total in totals.values():
                builder.assign(total, 0)
            for group, nodes in zip(groups.values(), slices):
                _Trip(self, builder, group, axes, places, nodes, spilled).emit(totals)
            is_sure = len(groups) == 1 and is_whole and not self._is_conditional(sinks[0])
            self._store(
                builder, sinks[0], axes, places, totals, is_sure and not any(map(self._is_guessed, sinks))
            )
            stack.close()
        builder.block += code
        for sink in sinks:
            self._leave_behind(sink, axes, is_whole)

    def _open(self, builder: ir.Builder, stack: contextlib.ExitStack, axis: _Axis) -> ir.Value:
        count = self.emit(builder, axis.box.high - axis.box.low + 1)
        at = stack.enter_context(each(builder, count, self.bounds.limit(count)))
        return builder.op("add", at, self.emit(builder, axis.box.low))

    def emit(self, builder: ir.Builder, polynomial: Polynomial) -> ir.Value:
        return self.layouts.emit(builder, polynomial)

    def _store(
        self,
        builder: ir.Builder,
        first: _Sink,
        axes: list[_Axis],
        places: list[ir.Value],
        totals: dict[int, ir.Var],
        is_sure: bool,
    ) -> None:
        """An element that got nothing may not exist."""
        steps = [
            builder.op("mul", place, self.emit(builder, axis.stride)) for place, axis in zip(places, axes)
        ]
        start = fold(builder, "add", [self.emit(builder, first.layout.rest), *steps])
        for lane, var in totals.items():
            total, offset = builder.read(var), builder.op("add", start, lane)
            with builder.inside(builder.block) if is_sure else builder.when(builder.op("ne", total, 0)):
                old = builder.emit(ir.Load(first.node.buffer, offset, total.type))
                builder.emit(ir.Store(first.node.buffer, offset, builder.op("add", old, total)))

    def _is_conditional(self, sink: _Sink) -> bool:
        return bool(self.conditions(sink)) or len(sink.layout.strides) > len(sink.shifts)

    def _is_guessed(self, sink: _Sink) -> bool:
        return self.exact.layout(sink.node.args[0]) is None or any(
            isinstance(self.exact.values[a], ir.Index) for a in self.exact[sink.node.args[0]].atoms
        )

    def conditions(self, sink: _Sink) -> list[tuple[ir.Node, bool]]:
        """The branches that lead to it, and the guards that it has passed."""
        found: list[tuple[ir.Node, bool]] = []
        for (block, node), (inner, _) in zip(sink.path, [*sink.path[1:], (None, None)]):
            found += [(each, False) for each in block[: block.index(node)] if _is_guard(each)]
            found += [(node, inner is node.blocks[0])] if isinstance(node, ir.If) else []
        return found

    def _leave_behind(self, sink: _Sink, axes: list[_Axis], is_whole: bool) -> None:
        """The sink stays for the trips that the new nest does not take."""
        builder, (block, node) = ir.Builder(), sink.path[-1]
        builder.position, is_taken = node.position, self.is_as_guessed(builder, sink, lambda value: value)
        for k, axis in enumerate(() if is_whole else axes):
            place = Polynomial.of(axis.atom) + sink.shifts[k]
            for atom, sign in self._taps(sink, axis):
                place += Polynomial.of(atom) * sign
            for gap in (place - axis.box.low, axis.box.high - place):
                is_taken = builder.op("and", is_taken, builder.op("le", 0, self.emit(builder, gap)))
        if is_taken is not ir.TRUE:
            with builder.when(builder.op("not", is_taken)):
                builder.block.append(node)
        block[block.index(node) : block.index(node) + 1] = builder.block

    def is_as_guessed(self, builder: ir.Builder, sink: _Sink, value: Any) -> ir.Value:
        if not self._is_guessed(sink):
            return ir.TRUE
        guess = self.layouts.emit(builder, self.layouts[sink.node.args[0]], value)
        return builder.op("eq", value(sink.node.args[0]), guess)

    # What the new nest computes again, and what it loads

    def _slices(
        self, groups: list[list[_Sink]], rank: int
    ) -> tuple[list[set[ir.Node]], list[ir.Value]] | None:
        terms = [sink.node.args[1] for group in groups for sink in group]
        for given in ((), terms):
            for takes_spill in (False, True):
                found = [self._slice(group, given, takes_spill) for group in groups]
                spilled = [*dict.fromkeys(value for _, values in found for value in values)]
                cost = sum(
                    _COSTS.get(getattr(n, "op", ""), n.type.is_float) for nodes, _ in found for n in nodes
                )  # type: ignore[attr-defined]
                fits = not self.ids or all(
                    len(self._counters(self.paths[value])) <= rank for value in spilled
                )
                if (
                    (takes_spill or not spilled)
                    and fits
                    and (self._may_spill or not spilled)
                    and (given or cost <= _CHEAP)
                ):
                    return [nodes for nodes, _ in found], spilled
        return None

    def _slice(
        self, group: list[_Sink], given: Sequence[ir.Value], takes_spill: bool
    ) -> tuple[set[ir.Node], list[ir.Value]]:
        pending = [value for sink in group for value in sink.node.args[not self._is_guessed(sink) :]]
        pending += [node.args[0] for node, _ in self.conditions(group[0])]
        nodes, spilled = set[ir.Node](), dict[ir.Value, None]()
        while pending:
            value = pending.pop()
            if value in nodes or value not in self.paths or isinstance(value, ir.For):
                continue
            if value in given or not self._can_compute(value, takes_spill):
                spilled[value] = None
            else:
                nodes.add(value)
                pending += value.args
        return nodes, [*spilled]

    def _can_compute(self, value: ir.Value, takes_spill: bool) -> bool:
        if isinstance(value, ir.Load):
            return not any(value.buffer in node.buffers_written for node in self.touches[value.buffer])
        if not isinstance(value, ir.Take):
            return value.effects.pure or isinstance(value, ir.Index)
        # Ahead of the body, it is a plain load, if nothing there gets to its element first.
        nodes, offsets = self.touches[value.buffer], self.exact
        gaps = [offsets[value.args[0]] - offsets[node.args[0]] for node in nodes[: nodes.index(value)]]
        if takes_spill or not all(gap.is_constant and gap.terms for gap in gaps):
            return False
        loops = {tuple(self._counters(self.paths[node])) for node in nodes}
        return len(loops) == 1 and offsets.are_own(nodes, loops.pop())

    def _spill(self, value: ir.Value) -> None:
        if value in self._spills:
            return
        counters, builder = self._counters(self.paths[value]), ir.Builder()
        self._spills[value] = buffer = temporary("<terms>", stored(value.type))
        count = fold(self.before, "mul", [ONE, *(self._count(self.before, counter) for counter in counters)])
        self.before.emit(ir.Allocate(buffer, count, as_source(self.bounds.limit(count))))
        builder.position = value.position
        builder.emit(
            ir.Store(
                buffer, self.spill_offset(builder, value, lambda v: v), builder.cast(value, buffer.element)
            )
        )
        block = self.paths[value][-1][0]
        block[block.index(value) + 1 : block.index(value) + 1] = builder.block

    def _count(self, builder: ir.Builder, counter: ir.Value) -> ir.Value:
        low, high = self.layouts.range_of(self.layouts.atom_of(counter))  # type: ignore[misc]
        return builder.op("max", self.emit(builder, high - low + 1), 0)

    def spill_offset(self, builder: ir.Builder, value: ir.Value, mapped: Any) -> ir.Value:
        offset = ZERO
        for counter in self._counters(self.paths[value]):
            low = self.emit(builder, self.layouts.range_of(self.layouts.atom_of(counter)).low)  # type: ignore[union-attr]
            trip = builder.op("sub", mapped(counter), low)
            offset = builder.op("add", builder.op("mul", offset, self._count(builder, counter)), trip)
        return offset


def _is_guard(node: ir.Node) -> bool:
    """Whether it is `if test: return`."""
    return isinstance(node, ir.If) and [*map(type, node.blocks[0])] == [ir.Return] and not node.blocks[1]


class _Trip(ir.Rewriter):
    """The code of the trip that adds to the element at `places`, for some sinks of one block."""

    def __init__(
        self,
        owner: Gatherer,
        builder: ir.Builder,
        sinks: list[_Sink],
        axes: list[_Axis],
        places: list[ir.Value],
        nodes: set[ir.Node],
        spilled: list[ir.Value],
    ) -> None:
        super().__init__(builder)
        self.owner, self.sinks, self.axes, self.places, self.nodes, self.spilled = (
            owner,
            sinks,
            axes,
            places,
            nodes,
            spilled,
        )
        self.ids: dict[int, ir.Value] = {}

    def value(self, value: ir.Value) -> ir.Value:
        if not isinstance(value, ir.Id):
            return super().value(value)
        return self.ids[value.axis]

    def _bind(self, counter: Any, value: ir.Value) -> None:
        if isinstance(counter, ir.Id):
            self.ids[counter.axis] = value
        else:
            self.mapped[counter] = self.builder.cast(value, counter.type)

    def emit(self, totals: dict[int, ir.Var]) -> None:
        layouts, primaries = self.owner.layouts, {axis.atom for axis in self.axes}
        counters = self.owner._counters(self.sinks[0].path)
        self._fold([counter for counter in counters if layouts.atom_of(counter) not in primaries], totals)

    def _fold(self, counters: list[Any], totals: dict[int, ir.Var]) -> None:
        """Each loop has accumulators of its own, as a fold does."""
        builder, owner = self.builder, self.owner
        if not counters:
            return self._terms(totals)
        low, high = owner.layouts.range_of(owner.layouts.atom_of(counters[0]))  # type: ignore[misc]
        count, lanes = owner.emit(builder, high - low + 1), dict.fromkeys(sink.lane for sink in self.sinks)
        most = owner.bounds.limit(count) or getattr(counters[0], "most", None)
        # A kernel's own loops are plain, and so are the sums that stand for its atomics.
        with counting(builder, ZERO, count) if owner.ids else each(builder, count, most) as trip:
            self._bind(counters[0], builder.op("add", trip, owner.emit(builder, low)))
            own = {lane: ir.Var(totals[lane].type, "total") for lane in lanes}
            for var in own.values():
                builder.assign(var, 0)
            self._fold(counters[1:], own)
            for lane, var in own.items():
                add_to(builder, totals[lane], builder.read(var))
        return None

    def _terms(self, totals: dict[int, ir.Var]) -> None:
        builder, owner, first, is_inside = self.builder, self.owner, self.sinks[0], ir.TRUE
        for axis, place, shift in zip(self.axes, self.places, first.shifts):
            counter, taps = builder.op("sub", place, shift), [*owner._taps(first, axis)]
            for atom, sign in taps:
                counter = builder.op(
                    "sub" if sign > 0 else "add", counter, self.value(owner.layouts.values[atom])
                )
            low, high = owner.layouts.range_of(axis.atom)  # type: ignore[misc]
            for end, own, side in zip((low, high), axis.box, (1, -1)):
                if taps or not (gap := (own - shift - end) * side).is_constant or gap.constant < 0:
                    is_inside = builder.op(
                        "and", is_inside, builder.op("le", *[owner.emit(builder, end), counter][::side])
                    )  # type: ignore[assignment]
            self._bind(owner.layouts.values[axis.atom], counter)
        with contextlib.ExitStack() as stack:
            conditions = dict(owner.conditions(first))
            self._enter(stack, is_inside)
            for block, last in first.path:
                for node in block if last is first.node else block[: block.index(last) + 1]:
                    if node in conditions:
                        test = self.value(node.args[0])
                        self._enter(stack, test if conditions[node] else builder.op("not", test))
                    elif node in self.nodes or node in self.spilled:
                        self._again(node)
            for sink in self.sinks:
                term = self.value(sink.node.args[1])
                term = builder.select(
                    owner.is_as_guessed(builder, sink, self.value), term, ir.const(term.type, 0)
                )
                add_to(builder, totals[sink.lane], term)

    def _enter(self, stack: contextlib.ExitStack, test: ir.Value) -> None:
        if test is not ir.TRUE:
            stack.enter_context(self.builder.when(test))

    def _again(self, node: Any) -> None:
        builder = self.builder
        if node in self.spilled:
            buffer = self.owner._spills[node]
            load = ir.Load(buffer, self.owner.spill_offset(builder, node, self.value), buffer.element)
            self.mapped[node] = builder.cast(builder.emit(load), node.type)
        elif isinstance(node, ir.Take):
            self.mapped[node] = builder.emit(ir.Load(node.buffer, self.value(node.args[0]), node.type))
        else:
            self.block([node])
