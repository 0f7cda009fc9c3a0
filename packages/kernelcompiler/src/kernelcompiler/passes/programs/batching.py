"""Makes a loop of `Independent` trips one more axis of the launches and nests in it: JAX's *batching*.

The loop's body is a sequence of *units*: its nodes, and those of the constructs that hold launches. A unit is
*varying* if it differs from trip to trip. The others run once. Varying ones are gathered into *runs*, each of
which becomes an `Each`, and the temporaries that they write get a part for every trip. A loop that does not
fit this scheme stays as it is, which is also right.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from ... import ir
from ...analysis.liveness import Liveness
from ...signature import Facts, exact, fixed
from ..derivatives.code import each, temporary
from ..derivatives.launches import close_launch, open_launch
from .nests import stored

_LARGE = 1 << 20
"""A trip with a temporary of so many elements fills the device, and many would only take more memory."""
_AXES = 3
_MARKS = ir.Begin, ir.Follows, ir.Rule


def batch(kernel: ir.Kernel, facts: Facts) -> ir.Kernel:
    """A loop around a derivative waits until that is plain code, unless it lies within another."""
    waiting: set[ir.Node] = set()
    while marks := [(loop, mark) for loop, mark in _marked(kernel.body) if mark not in waiting]:
        loop, mark = marks[0]
        before = [*itertools.takewhile(lambda node, loop=loop: node is not loop, ir.walk(kernel.body))]  # type: ignore[misc]
        depth = sum(isinstance(node, ir.Begin) - isinstance(node, ir.End) for node in before)
        has_derivatives = any(isinstance(node, _MARKS) for node in ir.walk([loop]))
        if has_derivatives and not depth:
            waiting.add(mark)
            continue
        plan = _Plan(kernel, loop, mark) if mark.args[0] is loop and not has_derivatives else None
        rewriter = _Batcher(plan, mark) if plan and plan.is_possible(facts) else _Batcher(None, mark)
        kernel = rewriter.kernel(kernel)
        waiting = {rewriter.mapped.get(each, each) for each in waiting}
    return kernel


def _marked(block: ir.Block, loop: Any = None) -> Iterator[tuple[Any, ir.Independent]]:
    """Inner loops first."""
    for node in block:
        for nested in node.blocks:
            yield from _marked(nested, node)
    yield from ((loop or node, node) for node in block if isinstance(node, ir.Independent))


def _is_open(node: ir.Node) -> bool:
    return bool(node.blocks) and any(isinstance(each, ir.Launch) for each in ir.walk([node]))


def _units(block: ir.Block) -> Iterator[ir.Node]:
    for node in block:
        yield node
        for nested in node.blocks if _is_open(node) else ():
            yield from _units(nested)


class _Plan:
    def __init__(self, kernel: ir.Kernel, loop: ir.Value, mark: ir.Independent) -> None:
        self.kernel, self.loop, self.mark = kernel, loop, mark
        self.units = [unit for unit in _units(loop.blocks[0]) if unit is not mark]
        closed = [unit for unit in self.units if not _is_open(unit)]
        self.summaries = {unit: ir.summarise([unit]) for unit in closed}
        needs = {
            u: {*ir.free_values([u]), *s.used, *s.read, *s.written, *s.assigned}
            for u, s in self.summaries.items()
        }
        self.varying: set[object] = {loop, *mark.buffers}
        """With the values, variables and buffers that are."""
        while fresh := [u for u in closed if u not in self.varying and not self.varying.isdisjoint(needs[u])]:
            for unit in fresh:
                self.varying.update([unit], self.summaries[unit].written, self.summaries[unit].assigned)
        self.starts = {
            node.buffer: unit
            for unit in closed
            for node in ir.walk([unit])
            if node is not unit and isinstance(node, ir.Allocate | ir.Renew)
        }
        """The temporaries that begin within a unit, and so are each trip's own already."""
        written = dict.fromkeys(
            b for unit in closed for node in ir.walk([unit]) for b in node.buffers_written
        )
        self.widened = [b for b in written if b in self.varying and b not in (*mark.buffers, *self.starts)]

    def is_possible(self, facts: Facts) -> bool:
        inside, body = set(ir.walk([self.loop])), self.loop.blocks[0]
        outer = ir.summarise([n for n in ir.walk(self.kernel.body) if n not in inside and not n.blocks])
        summary, lasting = ir.summarise(body), {*outer.used, *outer.assigned}
        if summary.effects.reports or summary.left - inside or self.loop in summary.left:
            return False
        if not lasting.isdisjoint(summary.assigned) or any(b.source for b in self.widened):
            return False
        if not (outer.read | outer.written).isdisjoint([*self.widened, *self.starts]):
            return False
        return all(self._fits(unit, facts) for unit in self.units)

    def _fits(self, unit: ir.Node, facts: Facts) -> bool:
        if unit not in self.summaries:
            return self.varying.isdisjoint(unit.args) and not isinstance(unit, ir.Each)
        summary = self.summaries[unit]
        if any(self.starts.get(buffer, unit) is not unit for buffer in summary.read | summary.written):
            return False
        if unit not in self.varying:
            return True
        if isinstance(unit, ir.Allocate):
            return self.varying.isdisjoint(unit.args) and not (
                unit.most and facts.at_least(unit.most, _LARGE)
            )
        if isinstance(unit, ir.Launch):
            is_narrow = len(unit.step.kernel.extents) < _AXES and self.varying.isdisjoint(
                unit.args[: unit.step.head]
            )
            return is_narrow and self._is_plain(open_launch(unit).body)
        return isinstance(unit, ir.Renew) or (
            summary.left.issubset(ir.walk([unit])) and self._is_plain([unit])
        )

    def _is_plain(self, code: ir.Block) -> bool:
        summary = ir.summarise(code)
        has_steps = any(isinstance(node, ir.HostCall | ir.Length | ir.Exchange) for node in ir.walk(code))
        return not (has_steps or summary.effects.reports) and summary.opaque.isdisjoint(self.widened)


class _Batcher(ir.Rewriter):
    """With no plan, it only drops the mark."""

    def __init__(self, plan: _Plan | None, mark: ir.Independent) -> None:
        super().__init__()
        self._plan: Any = plan
        self._mark = mark
        self.parts: dict[ir.Buffer, tuple[ir.Buffer, ir.Var]] = {}
        """For each widened temporary: the new one, and the elements of a trip's part."""
        self.cells: dict[Any, ir.Buffer] = {}
        """For the values and variables that outlast a run: an element for each trip."""

    def node(self, node: ir.Node) -> ir.Node | None:
        if self._plan and node is self._plan.loop:
            self._batch(self._plan)
        elif node is not self._mark:
            return self.copy(node)
        return None

    def _batch(self, plan: _Plan) -> None:
        builder = self.builder
        self.count, self.runs = self.value(plan.loop.args[1]), dict[ir.Node, ir.Block]()
        self._cut(plan.loop.blocks[0])
        for run in {id(run): run for run in self.runs.values()}.values():
            liveness = Liveness(run)
            needs: list[Any] = [*self._spilt(ir.free_values(run)), *liveness.variables(liveness.at_start)]
            for thing in needs:
                if thing in plan.varying and thing not in self.cells:
                    self.cells[thing] = temporary("<batch>", stored(thing.type))
        for buffer in plan.widened:
            self.parts[buffer] = dataclasses.replace(buffer, length=ir.UNSIZED, shape=()), ir.Var(ir.I64)
            if not buffer.is_unsized:
                self._allocate(buffer, ir.const(ir.I64, buffer.length), fixed(buffer.length))
        for cells in self.cells.values():
            builder.emit(ir.Allocate(cells, self.count, self._mark.most))
        self._units(plan.loop.blocks[0])

    def _spilt(self, values: Any) -> Iterator[ir.Value]:
        """What must be kept, so that these can be had. Operations are done again."""
        for value in values:
            if isinstance(value, ir.Op) and value in self._plan.varying:
                yield from self._spilt(value.args)
            elif value is not self._plan.loop:
                yield value

    def _cut(self, block: ir.Block) -> None:
        """A launch is a run to itself, and so is a nest with no total, so that all its loops can be axes."""
        plan, run = self._plan, list[ir.Node]()
        for node in block:
            if node is self._mark or isinstance(node, ir.Op | ir.Allocate):
                continue
            is_alone = isinstance(node, ir.Launch | ir.Renew) or (
                isinstance(node, ir.Each) and not _carries(node)
            )
            if is_alone or node not in plan.varying:
                run = []
            if node in plan.varying:
                run.append(node)
                self.runs[node] = run
            run = [] if is_alone else run
            for nested in node.blocks if _is_open(node) else ():
                self._cut(nested)

    def _allocate(self, buffer: ir.Buffer, count: ir.Value, most: Any) -> None:
        (wide, size), builder = self.parts[buffer], self.builder
        builder.assign(size, count)
        most = most and self._mark.most and exact("mul", most, self._mark.most)
        builder.emit(ir.Allocate(wide, builder.op("mul", count, self.count), most))

    def _units(self, block: ir.Block) -> None:
        """A run stands where its last node does."""
        builder = self.builder
        for node in block:
            builder.position = node.position or builder.position
            if node is self._mark or (isinstance(node, ir.Op) and node in self._plan.varying):
                continue
            if _is_open(node):
                new = self.mapped[node] = builder.emit(ir.clone(node, self.values(node.args)))
                for old, nested in zip(node.blocks, new.blocks):
                    with builder.inside(nested):
                        self._units(old)
            elif node not in self._plan.varying:
                self.block([node])
            elif isinstance(node, ir.Allocate):
                self._allocate(node.buffer, self.value(node.args[0]), node.most)
            elif isinstance(node, ir.Launch):
                self._launch(node)
            elif node is self.runs[node][-1]:
                self._run(self.runs[node])

    def _sizes(self, code: ir.Block) -> dict[ir.Buffer, ir.Value]:
        used = dict.fromkeys(buffer for node in ir.walk(code) for buffer in node.buffers_used)
        return {buffer: self.builder.read(self.parts[buffer][1]) for buffer in used if buffer in self.parts}

    def _run(self, run: ir.Block) -> None:
        sizes, summary, liveness = self._sizes(run), ir.summarise(run), Liveness(run)
        with each(builder := self.builder, self.count, self._mark.most) as trip:
            member = _Member(self, self._plan, builder, trip, sizes, run)
            for var in (var for var in liveness.variables(liveness.at_start) if var in self.cells):
                builder.assign(member.variable(var), member.fetch(var))
            member.block(run)
            made: list[Any] = [*run, *summary.assigned]
            for thing in filter(self.cells.__contains__, made):
                value = (
                    builder.read(member.variable(thing))
                    if isinstance(thing, ir.Var)
                    else member.mapped[thing]
                )
                builder.emit(
                    ir.Store(self.cells[thing], trip, builder.cast(value, self.cells[thing].element))
                )

    def _launch(self, node: ir.Launch) -> None:
        (_, body, own), step, rank = open_launch(node), node.step, len(node.step.kernel.extents)
        member = _Member(
            self, self._plan, ir.Builder(), ir.Id(ir.IdKind.GLOBAL, rank), self._sizes(body), body
        )
        member.block(body)
        head, like = self.values(node.args[: step.head]), ir.clone(node, ())
        kernel = dataclasses.replace(step.kernel, extents=(*head[:rank], self.count))
        like.step = dataclasses.replace(step, kernel=kernel)
        like.buffers = tuple(self.parts.get(buffer, (buffer,))[0] for buffer in node.buffers)
        self.builder.emit(close_launch(like, (*kernel.extents, *head[rank:]), member.builder.block, own))


def _carries(loop: ir.Each) -> bool:
    liveness = Liveness(loop.blocks[0])
    return not ir.summarise([loop]).assigned.keys().isdisjoint(liveness.variables(liveness.at_start))


class _Member(ir.Rewriter):
    """Copies some varying code, for the trip that an item or an `Each` stands for."""

    def __init__(
        self, batcher: _Batcher, plan: _Plan, builder: ir.Builder, trip: ir.Value, sizes: Any, code: ir.Block
    ) -> None:
        super().__init__(builder)
        self._batcher, self._varying, self._trip = batcher, plan.varying, trip
        self._starts = {buffer: builder.op("mul", trip, size) for buffer, size in sizes.items()}
        summary = ir.summarise(code)
        self.mapped = {
            var: dataclasses.replace(var) for var in (*summary.used, *summary.assigned) if var in plan.varying
        }
        self.mapped[plan.loop], self._own = trip, set(code)

    def fetch(self, thing: Any) -> ir.Value:
        cells = self._batcher.cells[thing]
        return self.builder.cast(self.builder.emit(ir.Load(cells, self._trip, cells.element)), thing.type)

    def value(self, value: ir.Value) -> ir.Value:
        if value not in self.mapped and value in self._varying:
            self.mapped[value] = self.copy(value) if isinstance(value, ir.Op) else self.fetch(value)
        return self.mapped.get(value) or self._batcher.value(value)

    def node(self, node: Any) -> ir.Node | None:
        if node in self._own:  # What it needs must stand outside it, for later nodes to use too.
            self.values(ir.free_values([node]))
        if (start := self._starts.get(getattr(node, "buffer", None))) is None:
            return self.copy(node)
        wide = self._batcher.parts[node.buffer][0]
        if isinstance(node, ir.Renew):
            with each(self.builder, ir.const(ir.I64, node.buffer.length)) as at:
                self.builder.emit(
                    ir.Store(wide, self.builder.op("add", start, at), ir.const(wide.element, 0))
                )
            return None
        offset, *rest = self.values(node.args)
        result: Any = self.copy(node, (self.builder.op("add", start, offset), *rest))
        result.buffer = wide
        return result
