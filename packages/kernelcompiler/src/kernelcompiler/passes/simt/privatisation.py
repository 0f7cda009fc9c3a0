"""Atomic privatisation on a GPU, for an element that all items of a row or of the launch accumulate into.

Each thread keeps its part in a variable. At the end a group adds those up in local memory, and passes the
sum on with one atomic operation. No item can tell, as none reaches the array in another way.
"""

import dataclasses

from ... import ir
from ...analysis.offsets import Offsets
from ...analysis.uniformity import analyse
from ...lowered.grid import WARP
from .. import remarks
from ..alias_versioning import require_distinct
from ..atomics import combine, differ, privatisable
from .state import SimtState

_MAX_TOTALS = 12
_ROWS = 4
_X, _Y, _Z = (ir.Id(ir.IdKind.LOCAL, axis, ir.I32) for axis in range(3))


def privatise_atomics(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    """Run it once the items have been given to threads, all of which then reach the kernel's end."""
    if state.source.group is not None or not (buffers := privatisable(kernel)):
        return kernel
    uniformity = analyse(kernel)
    totals: dict[object, _Total] = {}
    members: dict[ir.Node, _Total] = {}
    moving: set[ir.Node] = set()
    for node in ir.walk(kernel.body):
        if type(node) is ir.For or (isinstance(node, ir.Op) and not moving.isdisjoint(node.args)):
            moving.add(node)
        if isinstance(node, ir.Atomic) and node.buffer in buffers and node.buffer.source:
            if (offset := node.args[0]) in moving:  # Each trip would pass its part on by itself.
                continue
            if offset.type is ir.I32 or (isinstance(offset, ir.Const) and abs(offset.value) <= ir.I32.max):
                key = node.buffer, node.position, Offsets()[offset].constant  # The same for a thread's items.
                if uniformity.is_uniform(offset) and (key in totals or len(totals) < _MAX_TOTALS):
                    members[node] = totals.setdefault(key, _Total(node))
    if not members or not require_distinct(kernel, state.facts).distinct:
        return kernel
    state.gathered.update(total.first.buffer for total in totals.values())
    builder = ir.Builder()
    for total in totals.values():
        total.start(builder)
    _Accumulator(builder, members).block(kernel.body)
    for step in (_Total.prepare_cells, _Total.add_to_cells):
        for total in totals.values():
            step(total, builder)
        builder.emit(ir.Barrier())
    for total in totals.values():
        total.pass_cells_on(builder)
    return dataclasses.replace(kernel, body=builder.block)


class _Total:
    """A thread's part of one element. If it goes on to another element, it passes the part on by itself."""

    def __init__(self, first: ir.Atomic) -> None:
        self.first, self.op, self.type = first, first.op, first.type
        self.nothing = ir.identity(self.op, self.type)
        self.offset, self.part = ir.Var(ir.I32, "target"), ir.Var(self.type, "part")
        self.rows = 1 if isinstance(first.args[0], ir.Const) else _ROWS
        self.cells = ir.Buffer("parts", ir.Space.LOCAL, self.type, self.rows * WARP)
        """For each of a group's first rows, one for each lane, so that a warp's threads do not contend."""
        self.targets = ir.Buffer("targets", ir.Space.LOCAL, ir.I32, self.rows)
        """The offset that a row's cells are for: that of its first thread."""

    def start(self, builder: ir.Builder) -> None:
        builder.assign(self.offset, getattr(self.first.args[0], "value", 0))
        builder.assign(self.part, self.nothing)

    def add(self, builder: ir.Builder, offset: ir.Value, operand: ir.Value) -> None:
        offset = builder.cast(offset, ir.I32)
        with builder.when(builder.op("ne", builder.read(self.offset), offset)):
            with builder.when(self._has_part(builder)):
                self._pass_on(builder, self.first.buffer, builder.read(self.offset))
            builder.assign(self.offset, offset)
            builder.assign(self.part, self.nothing)
        self._take(builder, operand)

    def prepare_cells(self, builder: ir.Builder) -> None:
        with builder.when(self._is_leader(builder)):
            builder.emit(ir.Store(self.targets, self._row(builder), builder.read(self.offset)))
            for lane in range(WARP):
                builder.emit(ir.Store(self.cells, self._cell(builder, lane), self.nothing))

    def add_to_cells(self, builder: ir.Builder) -> None:
        with builder.when(self._has_part(builder)):
            offset = builder.read(self.offset)
            with builder.when(builder.op("eq", offset, self._target(builder))) as branch:
                self._pass_on(builder, self.cells, self._cell(builder, builder.op("and", _X, WARP - 1)))
            with builder.inside(branch.blocks[1]):
                self._pass_on(builder, self.first.buffer, offset)

    def pass_cells_on(self, builder: ir.Builder) -> None:
        with builder.when(self._is_leader(builder)):
            builder.assign(self.part, self.nothing)
            for lane in range(WARP):
                self._take(builder, builder.emit(ir.Load(self.cells, self._cell(builder, lane), self.type)))
            with builder.when(self._has_part(builder)):
                self._pass_on(builder, self.first.buffer, self._target(builder))

    def _row(self, builder: ir.Builder) -> ir.Value:
        return builder.op("and", _Y, self.rows - 1)

    def _cell(self, builder: ir.Builder, lane: ir.Value | int) -> ir.Value:
        return builder.op("add", builder.op("mul", self._row(builder), WARP), lane)

    def _is_leader(self, builder: ir.Builder) -> ir.Value:
        return builder.op(
            "and", builder.op("eq", builder.op("or", _X, _Z), 0), builder.op("lt", _Y, self.rows)
        )

    def _take(self, builder: ir.Builder, operand: ir.Value) -> None:
        builder.assign(self.part, combine(builder, self.op, builder.read(self.part), [operand]))

    def _has_part(self, builder: ir.Builder) -> ir.Value:
        return differ(builder, builder.read(self.part), self.nothing)

    def _target(self, builder: ir.Builder) -> ir.Value:
        return builder.emit(ir.Load(self.targets, self._row(builder), ir.I32))

    def _pass_on(self, builder: ir.Builder, buffer: ir.Buffer, offset: ir.Value) -> None:
        builder.emit(ir.Atomic(self.op, buffer, offset, [builder.read(self.part)], self.type))


class _Accumulator(ir.Rewriter):
    def __init__(self, builder: ir.Builder, members: dict[ir.Node, _Total]) -> None:
        super().__init__(builder)
        self.members = members

    def node(self, node: ir.Node) -> ir.Node | None:
        if node not in self.members:
            return self.copy(node)
        remarks.add(node, "atomic", "each group adds up its updates of this element, and passes on one")
        self.members[node].add(self.builder, *self.values(node.args))
        return None
