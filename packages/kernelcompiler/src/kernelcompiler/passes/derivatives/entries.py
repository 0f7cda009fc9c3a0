"""Memory as it was when a construct began, for the replay of that construct in the backward sweep.

A buffer that is overwritten later gets a *snapshot*, of the construct's footprint. One that the replay must
write, since it loads what it has stored, gets a *scratch* copy of that.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ... import ir
from ...analysis.offsets import Offsets
from ...diagnostics import compile_error
from ...ir.launch_bounds import as_source
from ..programs.memory import Path, paths
from .code import ACCESSES, ZERO, each, move, temporary
from .footprints import Footprint, Surveyor
from .spans import Ahead

if TYPE_CHECKING:
    from .reverse import Sweep


class Copy(NamedTuple):
    buffer: ir.Buffer
    at: ir.Value
    """A value of the backward sweep. Those of the footprint are the forward one's."""
    footprint: Footprint


class Entry:
    def __init__(self, sweep: "Sweep", node: ir.Node, body: ir.Block) -> None:
        """`node` stands in the block of `sweep`, and runs `body`."""
        self.sweep, self.residuals, self.node, self.level = sweep, sweep.residuals, node, sweep.level
        self.frame = self.residuals.frames[id(self.residuals.places[node].block)]
        self.touches: defaultdict[ir.Buffer, list[Path]] = defaultdict(list)
        for path in paths(body):
            for buffer in path[-1][1].buffers_used:
                self.touches[buffer].append(path)
        inside = {None, *ir.walk([node])} - {None}
        self.own = [
            b
            for b in self.touches
            if self.level.lives.owners.get(b) in inside
            or node in self.level.opened
            and b in self.level.opened[node].own
        ]
        meets = ir.summarise(body).effects.convergent
        self.rewritten = {
            b for b, found in self.touches.items() if b not in self.own and _is_reread(b, found, meets)
        }
        self.scratches: dict[ir.Buffer, Copy] = {}
        self.footprints: dict[ir.Buffer, dict[ir.Node, Footprint]] = {}

    def need(self, value: ir.Value) -> ir.Value:
        return self.residuals.need(value)

    def locate(self, node: Any, builder: ir.Builder, value: Callable[..., Any]) -> tuple[ir.Buffer, ir.Value]:
        """`value` gives the replay's values."""
        if node.buffer in self.rewritten:
            copy = self._scratch(node.buffer)
        elif self._is_overwritten(node.buffer):
            found = self._footprints_in(node.buffer)  # A load within a launch has that launch's.
            copy = self._snapshot(node.buffer, found.get(node) or next(iter(found.values())))
        else:
            return self.sweep.locate(node, builder, value)
        return copy.buffer, builder.op(
            "add", copy.at, copy.footprint.position(builder, node, value, self.need)
        )

    def whole(self, buffer: ir.Buffer) -> ir.Buffer:
        """For a launch or a call, which takes a buffer with its offsets as they are."""
        if buffer not in self.rewritten and not self._is_overwritten(buffer):
            return self.sweep.whole(buffer)
        footprint = next(iter(self._footprints_in(buffer).values()))
        if footprint.start is not ZERO:
            message = f"`{buffer.name}` is written and has a negative stride, so this cannot be run again"
            raise compile_error(message, self.node.position, "Pass a .copy().")
        if buffer not in self.rewritten and (copy := self._snapshot(buffer, footprint)).at is ZERO:
            return copy.buffer
        return self._scratch(buffer).buffer

    def extent(self, buffer: ir.Buffer) -> Footprint:
        """Of a scratch copy, in values of the backward sweep."""
        footprint = self._scratch(buffer).footprint
        return Footprint(self.need(footprint.start), self.need(footprint.size))

    def _is_overwritten(self, buffer: ir.Buffer) -> bool:
        if buffer in self.level.records and buffer in self.node.buffers_written:
            return bool(self.residuals.places[self.node].loops)
        return self.residuals.is_overwritten(buffer, self.node)

    def _footprints_in(self, buffer: ir.Buffer) -> dict[ir.Node, Footprint]:
        if buffer in self.footprints:
            return self.footprints[buffer]
        residuals, nodes = self.residuals, [path[-1][1] for path in self.touches[buffer]]
        loops, opened = residuals.places[self.node].loops, self.level.opened.get(self.node)
        with residuals.aside(self.node) as builder:
            whole = self.sweep.extent(builder, buffer)
            ahead = Ahead(builder, residuals.inside(self.node), opened.extents if opened else None)
            moving = residuals.inside(loops[0]) | residuals.inside(self.node) if loops else set()
            surveyor = Surveyor(ahead, moving, whole, residuals.bounds)
            is_mixed = any(getattr(node, "type", buffer.element) is not buffer.element for node in nodes)
            if is_mixed or not all(isinstance(node, ACCESSES) for node in nodes):
                found = dict.fromkeys(nodes, whole)
            elif buffer in self.rewritten:
                found = dict.fromkeys(nodes, surveyor.together(nodes))
            else:
                found = surveyor.apart([node for node in nodes if isinstance(node, ir.Load)])
        return self.footprints.setdefault(buffer, found)

    def _snapshot(self, buffer: ir.Buffer, footprint: Footprint) -> Copy:
        residuals, offsets = self.residuals, self.sweep.offsets
        place = residuals.places[self.node]
        version = sum(order < place.order for order in residuals.writes[buffer])
        is_record = buffer in self.level.records and buffer in self.node.buffers_written
        key = buffer, version + is_record, offsets[footprint.start], offsets[footprint.size], footprint.axes
        if key not in self.frame.values:  # Other constructs share it, up to the next write.
            self.frame.values[key] = self._stored(buffer, footprint, "after" if is_record else "before")
        return self.frame.values[key]

    def _stored(self, buffer: ir.Buffer, footprint: Footprint, where: str) -> Copy:
        residuals, node, size = self.residuals, self.node, footprint.size
        place = residuals.places[node]
        what = "arrays" if buffer.name.startswith("<") else f"states of `{buffer.name}`"
        if not place.loops:
            copy = _like(buffer, f"<stored {what}>")
            self.sweep.created.append(copy)
            with residuals.aside(node, where) as builder:
                builder.emit(ir.Allocate(copy, size, as_source(residuals.bounds.limit(size))))
                footprint.copy(builder, copy, ZERO, buffer, residuals.bounds)
            return Copy(copy, ZERO, footprint)
        with residuals.aside(place.loops[0]) as builder:
            most = Ahead(builder, residuals.inside(place.loops[0])).value(size)
        if most is not None:
            rows = residuals.rows_of(place.loops)
            tape = rows.tape(self.sweep.offsets[most], what, buffer.element, most)
        else:
            with residuals.aside(node, where) as builder:
                rows = residuals.growing(builder, size, residuals.bounds.limit(size) or 0)
            rows.is_guess = True
            residuals.outermost[rows], tape = place.loops[0], rows.tape(None, what, buffer.element)
            residuals.step_back(rows, self.frame, self.need(size))
        tape.buffer.aligned &= _like(buffer, "").aligned
        column = tape.column_for(place.branches)
        with residuals.aside(node, where) as builder:
            footprint.copy(builder, tape.buffer, rows.start(builder, tape, column), buffer, residuals.bounds)
        return Copy(tape.buffer, rows.start(self.frame.builder, tape, column, self.need), footprint)

    def _scratch(self, buffer: ir.Buffer) -> Copy:
        if buffer not in self.scratches:
            footprint = next(iter(self._footprints_in(buffer).values()))
            snapshot, builder = self._snapshot(buffer, footprint), self.frame.builder
            scratch = self.room_for(buffer, footprint)
            with each(builder, self.need(footprint.size), self.residuals.bounds.limit(footprint.size)) as at:
                move(builder, scratch, at, snapshot.buffer, builder.op("add", snapshot.at, at))
        return self.scratches[buffer]

    def room_for(self, buffer: ir.Buffer, footprint: Footprint) -> ir.Buffer:
        """A scratch buffer, with undefined contents."""
        most, size = as_source(self.residuals.bounds.limit(footprint.size)), self.need(footprint.size)
        self.frame.builder.emit(ir.Allocate(scratch := _like(buffer, buffer.name), size, most))
        self.sweep.created.append(scratch)
        self.scratches[buffer] = Copy(scratch, ZERO, footprint)
        return scratch


def _like(buffer: ir.Buffer, name: str) -> ir.Buffer:
    """Records have fields of several sizes, which a copy may not align."""
    is_plain = not buffer.source or (
        buffer.aligned
        and not any(n is not ZERO and isinstance(n, ir.Const) and n.value > 2 for n, _ in buffer.geometry)
    )
    return dataclasses.replace(temporary(name, buffer.element), aligned=is_plain)


def _is_reread(buffer: ir.Buffer, touches: list[Path], meets: bool) -> bool:
    """Whether a load may follow a write of its element. With `meets`, that may be another item's."""
    offsets = Offsets()
    writes = [(k, path) for k, path in enumerate(touches) if buffer in path[-1][1].buffers_written]
    if writes and not all(isinstance(path[-1][1], ACCESSES) for path in touches):
        return True
    for position, path in enumerate(touches):
        if isinstance(node := path[-1][1], ir.Take):
            return True
        for other, write in writes if isinstance(node, ir.Load) else ():
            around = (a for (_, a), (_, b) in zip(path, write) if a is b and a.effects.repeats)
            is_looped = any(not isinstance(loop, ir.Each) for loop in around)
            gap = offsets[node.args[0]] - offsets[write[-1][1].args[0]]
            in_nests = any(outer.effects.repeats for _, outer in (*path, *write))
            is_beside = gap.is_constant and gap.terms and not (meets or in_nests)
            if is_looped or (other < position and not is_beside):
                return True
    return False
