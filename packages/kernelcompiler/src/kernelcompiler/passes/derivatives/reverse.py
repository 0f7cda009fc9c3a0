"""Reverse mode. The backward sweep undoes the blocks of the forward one, last node first.

Serial code is reversed from its `residuals`. A launch or an `Each` is *replayed* instead: each item or trip
runs its own forward and backward sweep, on memory as the construct found it.
"""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ... import ir
from ...analysis.offsets import Offsets
from ...diagnostics import compile_error
from ...ir.launch_bounds import as_source
from . import statements
from .canonical import exit_of
from .code import ACCESSES, ZERO, add_to, fill_zeros, rewritten, tidy
from .cotangents import Block, Cotangents
from .entries import Entry
from .footprints import Footprint
from .launches import close_launch, with_kernel
from .level import Level
from .phases import Cycle
from .replays import Replayer, needed_for
from .residuals import Residuals

_SHORT_LOOP = 1025


class Sweep(Cotangents):
    """Both sweeps of one block. With an `entry` it is a replay, and with none the region itself."""

    def __init__(
        self,
        level: Level,
        block: ir.Block,
        entry: Entry | None,
        within: "Callable[[Callable[[], Sweep], int | None], Sweep]",
        later: Collection[ir.Buffer] = (),
        cycles: Mapping[ir.Node, Cycle] = {},
    ) -> None:
        self.level, self.entry, self.offsets = level, entry, Offsets()
        self.within = within
        """Makes a sweep and writes its backward one, within a budget."""
        opened = entry and level.opened.get(entry.node)
        extents = opened.extents if opened else entry.residuals.extents if entry else level.setting.extents
        outside = entry.need if entry else lambda value: value
        residuals = Residuals(level, block, extents, outside, self.locate, self.changes, later)
        super().__init__(residuals, level.activity, entry.sweep.variables if entry else {})
        self.need = residuals.need
        self.cycles: dict[ir.Node, Cycle] = entry.sweep.cycles if entry else dict(cycles)
        self.own = {buffer: dataclasses.replace(buffer) for buffer in (entry.own if entry else ())}
        self.private = {buffer for buffer in self.own if buffer.space is ir.Space.PRIVATE}
        self.created: list[ir.Buffer] = [*self.own.values()]
        self.checkpoints: dict[ir.Node, Callable[[Sweep, ir.Node], None]] = {}
        """What reverses each loop that is recomputed in parts."""
        shared = {*self.own, *(entry.rewritten if entry else ())} - self.private
        self.meets = bool(opened) and any(buffer in self.active for buffer in shared)
        self.reloaded: set[ir.Buffer] = set()
        """What the backward sweep reads where the forward one has left it."""
        self._matters: dict[ir.Node, bool] = {}
        self.lanes: dict[ir.Type, ir.Buffer] = {}
        """The local memory in which the cotangents of shuffles meet."""

    # Memory

    def changes(self, buffer: ir.Buffer) -> bool:
        """Whether this forward sweep makes the writes to a buffer."""
        return not self.entry or buffer in self.own or buffer in self.entry.rewritten

    def _is_here(self, buffer: ir.Buffer) -> bool:
        return not self.entry or buffer in self.own or buffer not in self.entry.touches

    def locate(self, node: Any, builder: ir.Builder, value: Callable[..., Any]) -> tuple[ir.Buffer, ir.Value]:
        self.reloaded.add(node.buffer)
        if self.entry and not self._is_here(node.buffer):
            return self.entry.locate(node, builder, value)
        return self.own.get(node.buffer, node.buffer), value(node.args[0])

    def whole(self, buffer: ir.Buffer) -> ir.Buffer:
        self.reloaded.add(buffer)
        return (
            self.entry.whole(buffer)
            if self.entry and not self._is_here(buffer)
            else self.own.get(buffer, buffer)
        )

    def extent(self, builder: ir.Builder, buffer: ir.Buffer) -> Footprint:
        """All that this sweep has of a buffer that it writes."""
        if self.entry and not self._is_here(buffer):
            self.residuals.given.update((found := self.entry.extent(buffer))[:2])
            if (
                most := self.entry.residuals.bounds.limit(self.entry.scratches[buffer].footprint.size)
            ) and not ir.is_leaf(found.size):
                self.level.lives.limits.setdefault(found.size, most)
            return found
        return Footprint(self.level.lives.lowest(builder, buffer), self.level.lives.count(builder, buffer))

    # The two sweeps

    def backward(self) -> None:
        lives, builder, owner = self.level.lives, self.root.builder, self.entry and self.entry.node
        for thing in (thing for thing, its in lives.owners.items() if its is owner):
            if isinstance(thing, ir.Var) and thing in self.active and thing.type.is_float:
                builder.assign(self.variable(thing), 0)
            elif (
                isinstance(thing, ir.Buffer)
                and thing not in lives.starts
                and thing not in self.level.end.outputs
            ):
                self._start_shadows(thing, lives.rooms.get(thing))
        self._reverse(self.residuals.block)

    def forward(
        self,
        wanted: Collection[ir.Node] = (),
        shared: Mapping[ir.Var, ir.Var] = {},
        budget: int | None = None,
    ) -> ir.Block:
        """After `backward`. A replay has only what that needs, and `wanted`."""
        residuals = self.residuals
        self.created += residuals.finish(budget)
        if not self.entry:
            return rewritten(Replayer(self, None, {}), residuals.block)
        asides = ir.walk(
            [node for block in (*residuals.before.values(), *residuals.after.values()) for node in block]
        )
        roots = [*wanted, *(node for node in asides if not node.effects.only_reads)]
        own = {var: dataclasses.replace(var) for var in ir.summarise(residuals.block).assigned}
        return rewritten(
            Replayer(self, needed_for(self, roots, [*self.reloaded]), own | dict(shared)), residuals.block
        )

    def _start_shadows(self, buffer: ir.Buffer, count: ir.Value | None) -> None:
        for shadow in self.level.shadows.of.get(buffer, {}).values():
            size = count or self.level.lives.count(self.frame.builder, buffer)
            most = self.residuals.bounds.limit(size)
            self.level.start_shadow(self.frame.builder, shadow, self.need(size) if count else size, most)
            self.created.append(shadow)

    # Blocks

    def matters(self, node: Any) -> bool:
        if node not in self._matters:
            opened = self.level.opened.get(node)
            if self.active.is_own_rule(node):
                found = node.blocks and node.args[0] in self.active
            elif opened or node.blocks:
                found = any(
                    self.matters(n) for block in ([opened.body] if opened else node.blocks) for n in block
                )
            else:
                named = node.var if isinstance(node, ir.Assign) else getattr(node, "buffer", None)
                is_start = isinstance(node, ir.Assign | ir.Renew | ir.Fill) and named in self.active
                is_barrier = self.meets and node.effects.convergent and node.effects.orders
                found = node in self.active or self.active.changes(node) or is_start or is_barrier
            self._matters[node] = bool(found)
        return self._matters[node]

    def _reverse(self, block: ir.Block) -> None:
        builder, lives = self.frame.builder, self.level.lives
        if self.residuals.extents:
            self._check_first(block)
        for node in reversed(block):
            builder.position = node.position or builder.position
            for buffer in lives.ends.get(node, ()):
                if buffer not in self.level.shadows.given:
                    self._start_shadows(buffer, lives.steady[buffer])
            if not self.matters(node):
                continue
            if node.blocks:
                summary = ir.summarise([node])
                self.flush({*summary.used, *summary.assigned})
                self.checkpoints.get(node, Sweep._construct)(self, node)
            elif isinstance(node, ir.Launch):
                self._launch(node)
            else:
                statements.reverse(self, node)
        self.flush([*self.frame.held])

    def _check_first(self, block: ir.Block) -> None:
        """Its indices and its checks, as in `needed_for`. Between sums, they would keep a row's apart."""
        builder, residuals = self.frame.builder, self.residuals
        wanted = {node.args[0] for node in block if isinstance(node, ACCESSES) and self.matters(node)}
        for node in reversed(block):
            wanted.update(node.args if node in wanted and node.effects.pure else ())
        for node in block:
            if isinstance(node, ir.Index) and node in wanted:
                self.need(node)
            elif isinstance(node, ir.Check) and self.entry and residuals.places[node].loops:
                if all(map(residuals.is_free, node.args)):
                    builder.position = node.position
                    builder.emit(ir.clone(node, tuple(map(self.need, node.args))))

    def _nested(self, block: ir.Block, frame: Block) -> ir.Block:
        outer, self.frame = self.frame, frame
        self.residuals.frames[id(block)] = frame
        self._reverse(block)
        self.frame = outer
        return frame.code

    def _construct(self, node: ir.Node) -> None:
        if self.active.is_own_rule(node):
            self._rule(node)
        elif isinstance(node, ir.Each):
            self._each(node)
        elif node.effects.repeats:
            self._loop(node)
        else:
            blocks = [self._nested(block, Block()) if block else [] for block in node.blocks]
            self.frame.builder.block += [ir.If(self.need(node.args[0]), *blocks)] if node.args else blocks[0]

    def _loop(self, node: Any) -> None:
        builder, frame, residuals = self.frame.builder, Block(), self.residuals
        trips, common = self.need(residuals.trips(node)), self._common_trips(node)
        loop, head = ir.For(ZERO, common or trips, []), ir.Builder()
        back = head.op("sub", head.op("sub", common or trips, 1), loop)
        if isinstance(node, ir.For):
            start, stop = map(self.need, node.args)
            counter = frame.prologue.op("add", start, frame.prologue.cast(back, node.type))
            frame.values[node] = frame.prologue.op(
                "within", counter, start, frame.prologue.op("sub", stop, 1)
            )
        if cycle := self.cycles.get(node):
            variables = [dataclasses.replace(var) for var in cycle.variables]
            with residuals.aside(node, "after") as aside:
                last = [*map(aside.read, cycle.variables)]
            for var, value in zip(variables, last):
                builder.assign(var, self.need(value))
            state = dict(zip(cycle.variables, cycle.step_back(frame.prologue, variables)))
            residuals.known.update({read: state[read.var] for read in cycle.reads})
        with head.when(head.op("lt", back, trips)) if common else head.inside(head.block):
            head.block += self._nested(node.blocks[0], frame)
        loop.blocks[0].extend(head.block)
        builder.emit(loop)

    def _common_trips(self, loop: ir.Node) -> ir.Value | None:
        """For a short loop that items leave at different times: going over all trips keeps them in step."""
        if not (self.residuals.extents and isinstance(loop, ir.For) and exit_of(loop)):
            return None
        with self.residuals.aside(loop) as builder:
            start, stop = (builder.cast(end, ir.I64) for end in loop.args)
            count = builder.op("sub", stop, start)
        most = as_source(self.residuals.bounds.known(count))
        return self.need(count) if most and not self.level.facts.at_least(most, _SHORT_LOOP) else None

    # Replays

    def _each(self, node: ir.Each) -> None:
        loop, inner = (
            ir.Each(self.need(node.args[1]), [], node.most),
            Sweep(self.level, node.blocks[0], Entry(self, node, node.blocks[0]), self.within),
        )
        inner.residuals.aliases[node] = loop
        inner.residuals.given.add(loop)
        inner.backward()
        for value, term in inner.exports():
            add_to(inner.root.builder, self.total_of(value), term)
        loop.blocks[0].extend([*inner.forward(), *inner.root.code])
        self.created += inner.created
        self.frame.builder.emit(loop)

    def _launch(self, node: ir.Launch) -> None:
        body, builder = self.level.opened[node].body, self.frame.builder
        inner = self.within(
            functools.partial(Sweep, self.level, body, Entry(self, node, body), self.within), None
        )
        cells: dict[ir.Value, ir.Buffer] = {}
        for value, term in inner.exports():
            cells[value] = ir.Buffer("<cotangent>", ir.Space.PRIVATE, term.type, 1)
            inner.root.builder.emit(ir.Accumulate(cells[value], ZERO, term))
            fill_zeros(builder, cells[value], ZERO, None)
        code, head = [*inner.forward(), *inner.root.code], [*map(self.need, node.args[: node.step.head])]
        launch = close_launch(node, head, code, set(inner.created), f"adjoint({node.step.kernel.name})")
        launch.step.kernel.is_repeat = True
        builder.block.append(with_kernel(launch, tidy(launch.step.kernel)))
        for value, cell in cells.items():
            self.add(value, builder.emit(ir.Load(cell, ZERO, cell.element)))

    def _rule(self, node: Any) -> None:
        body, shadows = node.blocks[0], self.level.shadows_of(node.args[0])
        inner = Sweep(self.level, body, Entry(self, node, body), self.within)
        made = (each.buffer for each in ir.walk(body) if isinstance(each, ir.Allocate | ir.Renew))
        fresh = {buffer: dataclasses.replace(buffer) for buffer in made if buffer not in inner.own}
        inner.created += fresh.values()  # Copies of the rule, in other branches, have the same buffers.
        inner.own |= fresh | shadows
        for buffer in ir.summarise(body).written - inner.own.keys():
            raise compile_error(f"a derivative's rule cannot write to `{buffer.name}`", node.position)
        self.frame.builder.block += inner.forward([*ir.walk(body)])
        self.created += inner.created
