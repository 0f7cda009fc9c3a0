"""Warp aggregation of the atomic operations whose old values go unused.

Memory takes one such operation at a time for each element, and a request for each 32 bytes that a warp's
instruction touches. So neighbouring lanes that update the same element combine their operands first. And
where each lane updates a *row* of adjacent elements, a few lanes swap operands, so that an instruction covers
whole rows. Where a whole warp has the same row, each lane ends up with the total of one element.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ... import ir
from ...analysis.offsets import Offsets
from ...analysis.strides import Strides
from ...analysis.uniformity import analyse
from .. import remarks
from ..alias_versioning import require_distinct
from ..atomics import combine, privatisable
from .state import SimtState
from .warps import Warp

_TEAM = 4
# Past these, rows share their code, and then even that would take too long to compile.
_MAX_INLINE_ROWS, _MAX_ROWS = 4, 64


class _Row(NamedTuple):
    nodes: list[ir.Atomic]
    """By rising offsets, each one more than the last."""
    may_meet: bool
    """Whether neighbouring lanes may have the same row."""
    is_common: bool
    """Whether all lanes of a warp have, as a rule."""


class _Slot(NamedTuple):
    """An operation that a lane may make."""

    offset: ir.Value
    operand: ir.Value
    is_due: ir.Value


def aggregate_atomics(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    """Run it once the items have been given to threads, and after the passes that privatise."""
    buffers = [buffer for buffer in privatisable(kernel) if buffer.source and buffer not in state.gathered]
    group, width = kernel.group or state.tiling.group, state.capabilities.sub_group_size or 1
    is_along_x = group is not None and group[0] % width == 0
    rows = list(_RowFinder(kernel, buffers, is_along_x).rows(kernel.body)) if buffers else []
    if not 0 < len(rows) <= _MAX_ROWS:
        return kernel
    if not require_distinct(kernel, state.facts).distinct:
        return kernel
    assert state.capabilities.sub_group_size is not None
    return _Aggregator(rows, state.capabilities.sub_group_size).kernel(kernel)


class _RowFinder:
    def __init__(self, kernel: ir.Kernel, buffers: list[ir.Buffer], is_along_x: bool) -> None:
        """`is_along_x` says that each warp is."""
        self.is_along_x = is_along_x
        self.buffers, self.offsets, self.strides = buffers, Offsets(), Strides(kernel.body)
        self.summaries, self.uniformity = ir.Summaries(), analyse(kernel)

    def rows(self, block: ir.Block) -> Iterator[_Row]:
        """An operation waits for the last of its row, so nothing between them may stop the item."""
        open_rows: defaultdict[object, list[ir.Atomic]] = defaultdict(list)
        for node in block:
            if isinstance(node, ir.Atomic) and node.buffer in self.buffers:
                offset = node.args[0]
                open_rows[node.buffer, offset.type, self.offsets[offset].varying].append(node)
                continue
            effects = self.summaries.of(node).effects | node.effects if node.blocks else node.effects
            if effects.exits or effects.may_hang or effects.convergent:
                yield from self._close(open_rows)
            # Lanes seldom stay together in a loop that they leave at different times.
            is_uneven = node.effects.repeats and not all(map(self.uniformity.is_uniform, node.args))
            for nested in () if is_uneven or isinstance(node, ir.Unlikely) else node.blocks:
                yield from self.rows(nested)
        yield from self._close(open_rows)

    def _close(self, open_rows: dict[object, list[ir.Atomic]]) -> Iterator[_Row]:
        for nodes in open_rows.values():
            place = {node: self.offsets[node.args[0]].constant for node in nodes}
            runs: list[list[ir.Atomic]] = []
            for node in sorted(nodes, key=place.__getitem__):
                if not runs or place[node] != place[runs[-1][-1]] + 1:
                    runs.append([])
                runs[-1].append(node)
            variation = self.strides[nodes[0].args[0]]
            stride = abs(variation.strides[0])
            may_meet = not (variation.is_smooth and stride >= 1)
            is_common = self.is_along_x and not variation.axes & 1
            runs = [run for run in runs if may_meet or (len(run) > 1 and stride > 1)]
            yield from (_Row(run, may_meet, is_common) for run in runs)
        open_rows.clear()


class _Aggregator(ir.Rewriter):
    def __init__(self, rows: list[_Row], width: int) -> None:
        super().__init__()
        self.width, self.kind = width, ir.Outlined if len(rows) > _MAX_INLINE_ROWS else ir.Scope
        self.rows = {node: row for row in rows for node in row.nodes}
        self.waiting = set(self.rows)

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Atomic) or node not in self.rows:
            return self.copy(node)
        remarks.add(
            node, "atomic", f"a warp's lanes combine their updates of `{node.buffer.name}` where they can"
        )
        self.waiting.remove(node)
        if self.waiting.isdisjoint((row := self.rows[node]).nodes):
            # Through variables, so that nothing folds, and all rows have the same code.
            outer, given = (
                Warp(self.builder, self.width),
                (row.nodes[0].args[0], *(n.args[1] for n in row.nodes)),
            )
            offset, *operands = (self.builder.read(outer.variable(value)) for value in self.values(given))
            builder = ir.Builder(self.builder.emit(self.kind([])).blocks[0])
            builder.position = self.builder.position
            _RowUpdate(builder, self.width).emit(row, offset, operands)
        return None


class _RowUpdate(Warp):
    def emit(self, row: _Row, offset: ir.Value, operands: list[ir.Value]) -> None:
        builder, first = self.builder, row.nodes[0]
        is_converged = builder.emit(ir.Converged())
        if row.is_common:
            return self._halving(first, offset, operands, is_converged)
        leads: ir.Value = ir.TRUE
        if row.may_meet:
            operands, leads = self._combine_runs(first.op, offset, operands, is_converged)
        for start in range(0, len(operands), _TEAM):
            part, at = operands[start : start + _TEAM], builder.op("add", offset, start)
            slots = [_Slot(builder.op("add", at, k), operand, leads) for k, operand in enumerate(part)]
            if len(part) > 1:
                slots = self._transposed_if(is_converged, slots)
            for place, operand, is_due in slots:
                with builder.when(is_due):
                    builder.emit(ir.Atomic(first.op, first.buffer, place, [operand], first.type))
        return None

    def _halving(
        self, like: ir.Atomic, offset: ir.Value, operands: list[ir.Value], is_converged: ir.Value
    ) -> None:
        """Pairs of lanes swap halves of what they have left, until each has the total of one element."""
        builder, is_common = self.builder, self.variable(ir.FALSE)
        with builder.when(is_converged):
            differs = builder.op("ne", self.shuffle(offset, ir.const(ir.I32, 0)), offset)
            builder.assign(is_common, builder.op("not", self.anyone(differs)))
        with builder.when(builder.op("not", builder.read(is_common)), ir.Unlikely) as branch:
            for k, operand in enumerate(operands):
                builder.emit(
                    ir.Atomic(like.op, like.buffer, builder.op("add", offset, k), [operand], like.type)
                )
        with builder.inside(branch.blocks[1]):
            for start in range(0, len(operands), self.width):
                part = operands[start : start + self.width]
                size = 1 << (len(part) - 1).bit_length()
                values = [*part, *part][:size]
                bits = [1 << k for k in range(self.width.bit_length() - 1)]
                for bit in (*bits[: size.bit_length() - 1][::-1], *bits[size.bit_length() - 1 :]):
                    values = self._exchanged(like.op, values, bit)
                with builder.when(builder.op("lt", self.lane, len(part))):
                    at = builder.op(
                        "add", offset, builder.cast(builder.op("add", self.lane, start), offset.type)
                    )
                    builder.emit(ir.Atomic(like.op, like.buffer, at, values, like.type))

    def _exchanged(self, op: str, values: list[ir.Value], bit: int) -> list[ir.Value]:
        """Combined with those of the lane that differs in a bit. Of more than `bit`, it keeps half."""
        builder, pairs = self.builder, [(value, value) for value in values]
        if len(values) > bit:
            is_upper = builder.op("ne", builder.op("and", self.lane, bit), 0)
            halves = zip(values[:bit], values[bit:])
            pairs = [(builder.select(is_upper, b, a), builder.select(is_upper, a, b)) for a, b in halves]
        other = builder.op("xor", self.lane, bit)
        return [combine(builder, op, kept, [self.shuffle(given, other)]) for kept, given in pairs]

    def _combine_runs(
        self, op: str, offset: ir.Value, operands: list[ir.Value], is_converged: ir.Value
    ) -> tuple[list[ir.Value], ir.Value]:
        """A segmented scan. Gives the operands, and whether this lane ends its run."""
        builder, lane = self.builder, self.lane
        totals = [self.variable(operand) for operand in operands]
        leads = self.variable(ir.TRUE)
        with builder.when(is_converged):
            differs = builder.op("ne", self.shuffle(offset, builder.op("add", lane, 1)), offset)
            is_last = builder.op("or", differs, builder.op("eq", lane, self.width - 1))
            ends = self.ballot(is_last)
            with builder.when(builder.op("le", builder.op("popcount", ends), self.width * 3 // 4)):
                builder.assign(leads, is_last)
                below = builder.op("sub", builder.op("shl", 1, builder.cast(lane, ir.U32)), 1)
                rank = builder.op("sub", lane, self.highest(builder.op("and", ends, below)))
                reach = self.variable(ir.const(ir.I32, 1))
                with self.loop_while(lambda: self.anyone(builder.op("lt", builder.read(reach), rank))):
                    step = builder.read(reach)
                    takes = builder.op("lt", step, rank)
                    for var in totals:
                        own = builder.read(var)
                        both = combine(builder, op, own, [self.shuffle(own, builder.op("sub", lane, step))])
                        builder.assign(var, builder.select(takes, both, own))
                    builder.assign(reach, builder.op("add", step, step))
        return [*map(builder.read, totals)], builder.read(leads)

    def _transposed_if(self, is_converged: ir.Value, slots: list[_Slot]) -> list[_Slot]:
        """Afterwards slot k is for the row of the team's lane k, and each lane has its own column of that."""
        builder, count = self.builder, len(slots)
        team = _TEAM if count > 2 else count
        offset, _, leads = slots[0]
        padded = [*slots, slots[0]._replace(is_due=ir.FALSE)][:team]
        variables = [[*map(self.variable, slot)] for slot in padded]
        with builder.when(is_converged):
            operands = [slot.operand for slot in padded]
            for bit in (1, 2)[: team // 2]:
                is_upper = builder.op("ne", builder.op("and", self.lane, bit), 0)
                for k in (k for k in range(team) if not k & bit):
                    low, high = operands[k], operands[k | bit]
                    got = self.shuffle(builder.select(is_upper, low, high), builder.op("xor", self.lane, bit))
                    operands[k], operands[k | bit] = (
                        builder.select(is_upper, got, low),
                        builder.select(is_upper, high, got),
                    )
            column, first = (builder.op("and", self.lane, mask) for mask in (team - 1, -team))
            leaders = builder.op("shr", self.ballot(leads), builder.cast(first, ir.U32))
            leaders = builder.select(builder.op("lt", column, count), leaders, ir.const(ir.U32, 0))
            for k, (place, operand, is_due) in enumerate(variables):
                start = self.shuffle(offset, builder.op("add", first, k))
                builder.assign(place, builder.op("add", start, builder.cast(column, offset.type)))
                builder.assign(operand, operands[k])
                builder.assign(is_due, builder.op("ne", builder.op("and", leaders, 1 << k), 0))
        return [_Slot(*map(builder.read, slot)) for slot in variables]
