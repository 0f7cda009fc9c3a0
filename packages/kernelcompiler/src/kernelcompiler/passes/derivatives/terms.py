"""A gather's terms. It computes them again if that is cheap, and else loads what the nest has *spilled*."""

import contextlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from ... import ir
from ...ir.launch_bounds import as_source
from ..programs.nests import stored
from .code import ONE, ZERO, add_to, counting, each, fold, temporary
from .nests import Axis, Nest, Sink

SPILLS = "<spilled terms>"
_CHEAP = 160
"""What computing the terms of all sinks again may cost."""
_COSTS = {"div": 6, "sqrt": 6, **dict.fromkeys(ir.ops.MATH, 16)}
_SHARING = 4
"""The terms that must be multiples of each spilled value, for that to beat loading their factors again."""


class Slices(NamedTuple):
    computed: list[set[ir.Node]]
    """For each group of sinks."""
    spilled: list[ir.Value]


class Terms:
    """It allocates its spills with `before`, and adds their stores to the nest."""

    def __init__(self, nest: Nest, before: ir.Builder) -> None:
        self.nest, self.before = nest, before
        self.spills: dict[ir.Value, ir.Buffer] = {}

    def slices(self, groups: Sequence[Sequence[Sink]], rank: int, may_spill: bool) -> Slices | None:
        """The best that there are. With spills, the gather must come after the nest."""
        nest, terms = self.nest, [sink.node.args[1] for group in groups for sink in group]
        factors = {factor: None for term in terms for factor in self._factors(term)}
        options: list[tuple[Collection[ir.Value], bool]] = [((), False), ((), True), (terms, True)]
        if len(groups) >= _SHARING * len(factors) > 0 and not all(
            isinstance(f, ir.Load | ir.Take) for f in factors
        ):
            options.insert(0, (factors, True))
        for given, is_after in options:
            found = [self._slice(group, given, is_after) for group in groups]
            spilled = [*dict.fromkeys(value for _, values in found for value in values)]
            cost = sum(_cost(node) for nodes, _ in found for node in nodes)
            fits = not nest.ids or all(len(nest.counters(value)) <= rank for value in spilled)
            if (not spilled or (is_after and may_spill and fits)) and (given or cost <= _CHEAP):
                return Slices([nodes for nodes, _ in found], spilled)
        return None

    def _factors(self, term: ir.Value) -> list[ir.Value]:
        """The values of which it is a sum of multiples."""
        varying = [arg for arg in term.args if arg in self.nest.paths]
        op = getattr(term, "op", "")
        if op in ("add", "sub", "neg") or (len(varying) == 1 and (op == "mul" or isinstance(term, ir.Scale))):
            return [factor for arg in varying for factor in self._factors(arg)]
        return [term]

    def _slice(
        self, group: Sequence[Sink], given: Collection[ir.Value], is_after: bool
    ) -> tuple[set[ir.Node], list[ir.Value]]:
        nest = self.nest
        pending = [value for sink in group for value in sink.node.args[not nest.is_guessed(sink) :]]
        pending += [node.args[0] for node in nest.conditions(group[0])]
        nodes, spilled = set[ir.Node](), dict[ir.Value, None]()
        while pending:
            value = pending.pop()
            if value in nodes or value not in nest.paths or isinstance(value, ir.For):
                continue
            if value in given or not self._can_compute(value, is_after):
                spilled[value] = None
            else:
                nodes.add(value)
                pending += value.args
        return nodes, [*spilled]

    def _can_compute(self, value: ir.Value, is_after: bool) -> bool:
        nest = self.nest
        if isinstance(value, ir.Load):
            return not any(value.buffer in node.buffers_written for node in nest.touches[value.buffer])
        if not isinstance(value, ir.Take):
            return value.effects.pure or isinstance(value, ir.Index)
        # Ahead of the nest it is a plain load, if nothing there gets to its element first.
        nodes = nest.touches[value.buffer]
        gaps = (nest.exact[value.args[0]] - nest.exact[node.args[0]] for node in nodes[: nodes.index(value)])
        if is_after or not all(gap.is_constant and gap.terms for gap in gaps):
            return False
        loops = {tuple(nest.counters(node)) for node in nodes}
        return len(loops) == 1 and nest.exact.are_own(nodes, loops.pop())

    def spill(self, value: ir.Value) -> None:
        if value in self.spills:
            return
        nest, builder = self.nest, ir.Builder()
        self.spills[value] = buffer = temporary(SPILLS, stored(value.type))
        count = fold(self.before, "mul", [ONE, *(self._trips(self.before, c) for c in nest.counters(value))])
        self.before.emit(ir.Allocate(buffer, count, as_source(nest.bounds.limit(count))))
        builder.position, block = value.position, nest.paths[value][-1][0]
        builder.emit(ir.Store(buffer, self.offset(builder, value), builder.cast(value, buffer.element)))
        block[block.index(value) + 1 : block.index(value) + 1] = builder.block

    def _trips(self, builder: ir.Builder, counter: ir.Value) -> ir.Value:
        return builder.op("max", self.nest.length(builder, self.nest.range_of(counter)), 0)

    def offset(self, builder: ir.Builder, value: ir.Value, mapped: Any = lambda value: value) -> ir.Value:
        """That of a trip's spill."""
        nest, offset = self.nest, ZERO
        for counter in nest.counters(value):
            trip = builder.op("sub", mapped(counter), nest.layouts.emit(builder, nest.range_of(counter).low))
            offset = builder.op("add", builder.op("mul", offset, self._trips(builder, counter)), trip)
        return offset


def _cost(node: Any) -> int:
    return _COSTS.get(getattr(node, "op", ""), node.type.is_float)


class Trip(ir.Rewriter):
    """The code of the trips that add to the element at `places`, for some sinks of one block."""

    def __init__(
        self,
        terms: Terms,
        builder: ir.Builder,
        sinks: Sequence[Sink],
        places: dict[Axis, ir.Value],
        computed: Collection[ir.Node],
        spilled: Collection[ir.Node],
    ) -> None:
        super().__init__(builder)
        self.terms, self.nest, self.sinks, self.places = terms, terms.nest, sinks, places
        self.computed, self.spilled = computed, spilled
        self.ids: dict[int, ir.Value] = {}

    def value(self, value: ir.Value) -> ir.Value:
        return self.ids[value.axis] if isinstance(value, ir.Id) else super().value(value)

    def _bind(self, counter: ir.Value, value: ir.Value) -> None:
        if isinstance(counter, ir.Id):
            self.ids[counter.axis] = value
        else:
            self.mapped[counter] = self.builder.cast(value, counter.type)

    def emit(self, totals: dict[int, ir.Var]) -> None:
        """It adds to the total of each sink's lane."""
        atom_of, primaries = self.nest.layouts.atom_of, {axis.atom for axis in self.places}
        self._fold([c for c in self.nest.counters(self.sinks[0].node) if atom_of(c) not in primaries], totals)

    def _fold(self, counters: list[ir.Value], totals: dict[int, ir.Var]) -> None:
        """Each loop has accumulators of its own. In a launch the loops are plain, as a kernel's own are."""
        if not counters:
            return self._terms(totals)
        builder, nest = self.builder, self.nest
        count = nest.length(builder, span := nest.range_of(counters[0]))
        most = nest.bounds.limit(count) or getattr(counters[0], "most", None)
        with counting(builder, ZERO, count) if nest.ids else each(builder, count, most) as trip:
            self._bind(counters[0], builder.op("add", trip, nest.layouts.emit(builder, span.low)))
            own = {sink.lane: ir.Var(totals[sink.lane].type, "total") for sink in self.sinks}
            for var in own.values():
                builder.assign(var, 0)
            self._fold(counters[1:], own)
            for lane, var in own.items():
                add_to(builder, totals[lane], builder.read(var))
        return None

    def _bind_primaries(self) -> ir.Value:
        """Gives whether there is such a trip."""
        builder, layouts, first = self.builder, self.nest.layouts, self.sinks[0]
        tests: list[ir.Value] = [ir.TRUE]
        for (axis, place), shift in zip(self.places.items(), first.shifts):
            counter, taps = builder.op("sub", place, shift), [*axis.taps(first)]
            for atom, sign in taps:
                counter = builder.op("sub" if sign > 0 else "add", counter, self.value(layouts.values[atom]))
            for end, own, side in zip(self.nest.range_of(axis.atom), axis.box, (1, -1)):
                if taps or not (gap := (own - shift - end) * side).is_constant or gap.constant < 0:
                    tests.append(builder.op("le", *[layouts.emit(builder, end), counter][::side]))
            self._bind(layouts.values[axis.atom], counter)
        return fold(builder, "and", tests)

    def _terms(self, totals: dict[int, ir.Var]) -> None:
        builder, first = self.builder, self.sinks[0]
        conditions = self.nest.conditions(first)
        with contextlib.ExitStack() as stack:

            def enter(test: ir.Value) -> None:
                if test is not ir.TRUE:
                    stack.enter_context(builder.when(test))

            enter(self._bind_primaries())
            for block, last in first.path:
                for node in block if last is first.node else block[: block.index(last) + 1]:
                    if node in conditions:
                        test = self.value(node.args[0])
                        enter(test if conditions[node] else builder.op("not", test))
                    elif node in self.computed or node in self.spilled:
                        self._again(node)
            for sink in self.sinks:
                term, is_here = (
                    self.value(sink.node.args[1]),
                    self.nest.is_as_guessed(builder, sink, self.value),
                )
                add_to(builder, totals[sink.lane], builder.select(is_here, term, ir.const(term.type, 0)))

    def _again(self, node: Any) -> None:
        builder = self.builder
        if node in self.spilled:
            buffer = self.terms.spills[node]
            load = ir.Load(buffer, self.terms.offset(builder, node, self.value), buffer.element)
            self.mapped[node] = builder.cast(builder.emit(load), node.type)
        elif isinstance(node, ir.Take):
            self.mapped[node] = builder.emit(ir.Load(node.buffer, self.value(node.args[0]), node.type))
        else:
            self.block([node])
