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
_MAX_COMMON = 32
"""The operands that may wait for each other, of rows that a whole warp has."""
# Past these, rows share their code, and then even that would take too long to compile.
_MAX_INLINE_ROWS, _MAX_ROWS = 4, 64


class _Row(NamedTuple):
    nodes: list[ir.Atomic]
    """By rising offsets, each one more than the last."""
    may_meet: bool
    """Whether neighbouring lanes may have the same row."""
    is_common: bool
    """Whether all lanes of a warp have, as a rule."""


class _Update(NamedTuple):
    like: ir.Atomic
    offset: ir.Value
    operands: list[ir.Value]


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

    def rows(self, block: ir.Block) -> Iterator[list[_Row]]:
        """In batches. An operation waits for the last of its own, so nothing between may stop the item."""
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

    def _close(self, open_rows: dict[object, list[ir.Atomic]]) -> Iterator[list[_Row]]:
        common: list[_Row] = []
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
            for run in (run for run in runs if may_meet or (len(run) > 1 and stride > 1)):
                row = _Row(run, may_meet, is_common)
                if is_common and len(run) + sum(len(each.nodes) for each in common) <= _MAX_COMMON:
                    common.append(row)
                else:
                    yield [row]
        yield from [common] * bool(common)
        open_rows.clear()


class _Aggregator(ir.Rewriter):
    def __init__(self, rows: list[list[_Row]], width: int) -> None:
        super().__init__()
        self.width, self.kind = width, ir.Outlined if len(rows) > _MAX_INLINE_ROWS else ir.Scope
        self.batches = {node: batch for batch in rows for row in batch for node in row.nodes}
        self.waiting = set(self.batches)

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Atomic) or node not in self.batches:
            return self.copy(node)
        remarks.add(
            node, "atomic", f"a warp's lanes combine their updates of `{node.buffer.name}` where they can"
        )
        self.waiting.remove(node)
        rows = self.batches[node]
        if all(self.waiting.isdisjoint(row.nodes) for row in rows):
            updates = [*map(self._update, rows)]
            builder = ir.Builder(self.builder.emit(self.kind([])).blocks[0])
            builder.position, updater = self.builder.position, _RowUpdate(builder, self.width)
            updater.emit_common(updates) if rows[0].is_common else updater.emit(rows[0], *updates[0][1:])
        return None

    def _update(self, row: _Row) -> _Update:
        """Through variables, so that nothing folds, and all rows have the same code."""
        outer, given = Warp(self.builder, self.width), (row.nodes[0].args[0], *(n.args[1] for n in row.nodes))
        offset, *operands = (self.builder.read(outer.variable(value)) for value in self.values(given))
        return _Update(row.nodes[0], offset, operands)


class _RowUpdate(Warp):
    def emit(self, row: _Row, offset: ir.Value, operands: list[ir.Value]) -> None:
        builder, first = self.builder, row.nodes[0]
        is_converged = builder.emit(ir.Converged())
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
                    self._act(first, place, operand)

    def emit_common(self, updates: list[_Update]) -> None:
        """Rows go side by side, so that their exchanges overlap."""
        builder, is_common = self.builder, self.variable(ir.FALSE)
        with builder.when(builder.emit(ir.Converged())):
            differs: ir.Value = ir.FALSE
            for _, offset, _ in updates:
                first = self.shuffle(offset, ir.const(ir.I32, 0))
                differs = builder.op("or", differs, builder.op("ne", first, offset))
            builder.assign(is_common, builder.op("not", self.anyone(differs)))
        with builder.when(builder.op("not", builder.read(is_common)), ir.Unlikely) as branch:
            for like, offset, operands in updates:
                for k, operand in enumerate(operands):
                    self._act(like, builder.op("add", offset, k), operand)
        with builder.inside(branch.blocks[1]):
            parts = [
                (like, builder.op("add", offset, start), operands[start : start + self.width])
                for like, offset, operands in updates
                for start in range(0, len(operands), self.width)
            ]
            totals = [self._halved(like.op, operands) for like, _, operands in parts]
            for (like, offset, operands), total in zip(parts, totals):
                with builder.when(builder.op("lt", self.lane, len(operands))):
                    self._act(like, builder.op("add", offset, builder.cast(self.lane, offset.type)), total)

    def _act(self, like: ir.Atomic, offset: ir.Value, operand: ir.Value) -> None:
        self.builder.emit(ir.Atomic(like.op, like.buffer, offset, [operand], like.type))

    def _halved(self, op: str, operands: list[ir.Value]) -> ir.Value:
        """Pairs of lanes swap halves of what they have left, until lane k has the total of operand k."""
        levels, bits = (len(operands) - 1).bit_length(), [1 << k for k in range(self.width.bit_length() - 1)]
        values = [*operands, *operands][: 1 << levels]
        for bit in (*bits[:levels][::-1], *bits[levels:]):
            values = self._exchanged(op, values, bit)
        return values[0]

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
