"""Folding lines whose values are neighbours in memory: a *team* of items reads a block of a line together."""

import math
from typing import Any, NamedTuple

import kernelinterface as ki

from .._indexing import index
from .._kernel import kernel
from .columns import Template, convert
from .folding import tree
from .lines import Lines, enough_items

__kernel_library__ = "reduce"
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_BATCH = 8
"""Values that an item loads together, and folds as a tree. A team's batches make a *chunk*."""
_MOST_CHUNKS = 16
"""So many chunks' totals are folded in a row, which bounds the rounding error."""
_GROUP, _SERIAL_GROUP = 256, 32
_VECTOR_BYTES = 16


class Teams(NamedTuple):
    group: int
    lanes: int
    """The items in a team."""
    width: int
    """The neighbouring values that an item takes. A whole batch, in a block of one chunk, keeps order."""
    streams: int
    """A core draws more from memory if it reads at several places, so a batch is spread over its block."""
    size: int
    """The values in a block."""
    blocks: int

    def fold(self, backend: ki.Backend, target: Lines, op: Any, lines: Lines, start: Template | None) -> None:
        """Each block's total goes to `target`."""
        teams = lines.count * self.blocks
        sizes = {"ndrange": -(-teams * self.lanes // self.group) * self.group, "workgroupsize": self.group}
        _fold_together(backend)(target, op, lines, self, start, **sizes)


def teams_for(backend: ki.Backend, lines: Lines, commutes: bool) -> Teams | None:
    """None where each item does better with a run of its own."""
    capabilities, length = backend.capabilities, lines.length
    group, streams = _SERIAL_GROUP if capabilities.serial_groups else _GROUP, 1
    local_bytes = group * sum(part.nbytes for part in lines.template()[1])
    if group > capabilities.max_group_size or 2 * local_bytes > min(capabilities.max_local_memory, 1 << 15):
        return None
    if math.prod(lines.inner) >= 2 * _BATCH or length < max(4 * _BATCH, lines.widening()):
        return None
    if capabilities.serial_groups:
        if not commutes or length < group * _BATCH:
            return None
        lanes, width, chunks = group, 1, _MOST_CHUNKS * _BATCH
        streams = 4 if length >= 1 << 14 else 2 if length >= 1 << 11 else 1
    elif commutes:
        # With lines enough to fill the device, an item takes several batches before its team's barriers.
        chunks = min(max(lines.count * length // (enough_items(backend) * _BATCH), 1), _MOST_CHUNKS)
        lanes = next((n for n in (group, 32) if n * _BATCH * min(chunks, 2) <= length), 4)
        itemsize = max(array.itemsize for column in lines.columns for array, _ in column.arrays())
        width = min(1 << max(_VECTOR_BYTES // itemsize, 1).bit_length() - 1, _BATCH)
        if length <= lanes * _BATCH * _MOST_CHUNKS and (lanes < group or length <= 4 * group * _BATCH):
            chunks = _MOST_CHUNKS  # It saves a level.
    else:
        lanes, width, chunks = next((n for n in (4, 32) if n * _BATCH >= length), group), _BATCH, 1
    if not capabilities.serial_groups:
        group = min(max(lanes, 4 * (capabilities.sub_group_size or 32)), group)
    size = lanes * _BATCH * chunks
    return Teams(group, lanes, width, streams, size, -(-length // size))


def _partial_tree(fold: Any, values: list[Any], offsets: list[int], stop: int) -> Any:
    """Of the values whose rising offsets are below `stop`. The first is always taken."""
    half = len(values) // 2
    if not half:
        return values[0]
    total = _partial_tree(fold, values[:half], offsets[:half], stop)
    return (
        fold(total, _partial_tree(fold, values[half:], offsets[half:], stop))
        if offsets[half] < stop
        else total
    )


@kernel(padding="run")
def _fold_together(target: Lines, op: Any, lines: Lines, teams: Teams, start: Template | None) -> None:
    group, lanes, width = ki.get_local_size().x, ki.static(teams.lanes), ki.static(teams.width)
    item = ki.get_local_id().x
    team, lane = (ki.get_group_id().x, item) if lanes == group else divmod(index(), lanes)
    at, inner = divmod(team, math.prod(lines.inner)) if lines.inner else (team, 0)
    outer, block = divmod(at, teams.blocks) if lines.outer else (0, at)
    room = min(lines.length - block * teams.size, teams.size) if team < lines.count * teams.blocks else 0
    first, chunk = block * teams.size + lane * width, lanes * _BATCH
    offsets = [k // width * lanes * width + k % width for k in range(_BATCH)]

    def fold(a: Any, b: Any) -> Any:
        return lines.fold(op, a, b)

    whole, streams = room // chunk, ki.static(teams.streams)
    stride, spread = chunk // streams, [divmod(offset, chunk // streams) for offset in offsets]
    total = part = convert(lines.template, lines.template()[0])
    for base in range(0, whole, _MOST_CHUNKS) if ki.static(teams.size > chunk * _MOST_CHUNKS) else (0,):
        for k in range(base, min(base + _MOST_CHUNKS, whole)):
            places = [first + (stream * whole + k) * stride + offset for stream, offset in spread]
            value = tree(fold, [lines.get(outer, place, inner) for place in places])
            part = fold(part, value) if k > base else value
        total = fold(total, part) if base else part
    if (rest := room - whole * chunk - lane * width) > 0:
        # Past the end, the last value again: without a branch, all the loads are in flight together.
        values = [
            lines.get(outer, first + whole * chunk + min(offset, rest - 1), inner) for offset in offsets
        ]
        value = _partial_tree(fold, values, offsets, rest)
        total = fold(total, value) if whole else value

    totals, present = lines.local(group), min((room + width - 1) // width, lanes)
    for span in ki.unroll([_BATCH**k for k in range((lanes.bit_length() + 1) // 3)]):
        if lane % span == 0:
            totals.put(item, total)
        ki.barrier()
        if lane % (span * _BATCH) == 0:
            steps = [k * span for k in range(min(_BATCH, lanes // span))]
            total = _partial_tree(fold, [totals.get(item + step) for step in steps], steps, present - lane)
    if lane == 0 and room:
        target.put(outer, block, inner, total if start is None else fold(convert(start, start()[0]), total))
