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
_MOST_IN_ORDER = 4
"""Longer runs would spread a load over more cache lines than a GPU bears."""
_GROUP, _SERIAL_GROUP = 256, 32
_VECTOR_BYTES = 16


class Teams(NamedTuple):
    group: int
    lanes: int
    """The items in a team."""
    width: int | None
    """The neighbouring values that an item takes. None keeps the order: each item has a run of the block."""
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
    if math.prod(lines.inner) >= 2 * _BATCH or length < max(_BATCH, lines.widening()):
        return None
    width: int | None
    if capabilities.serial_groups:
        if not commutes or length < group * _BATCH:
            return None
        lanes, width, chunks = group, 1, _MOST_CHUNKS * _BATCH
        streams = 4 if length >= 1 << 14 else 2 if length >= 1 << 11 else 1
    else:
        # With lines enough to fill the device, an item takes several batches before its team's barriers.
        most = _MOST_CHUNKS if commutes else _MOST_IN_ORDER
        chunks = min(max(lines.count * length // (enough_items(backend) * _BATCH), 1), most)
        chunks = 1 << chunks.bit_length() - 1  # Each count is another version of the kernel.
        lanes = next(
            n for n in (group, 32, 4, 2, 1) if n * _BATCH * (min(chunks, 2) if n > 4 else 1) <= length
        )
        if length <= lanes * _BATCH * (most if lanes < group else 4):
            chunks = -(-length // (lanes * _BATCH))  # It saves a level.
            chunks = 1 << (chunks - 1).bit_length() if commutes else chunks
        itemsize = max(array.itemsize for column in lines.columns for array, _ in column.arrays())
        width = min(1 << max(_VECTOR_BYTES // itemsize, 1).bit_length() - 1, _BATCH) if commutes else None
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
    item, size = ki.get_local_id().x, ki.static(teams.size)
    team, lane = (ki.get_group_id().x, item) if lanes == group else divmod(index(), lanes)
    at, inner = divmod(team, math.prod(lines.inner)) if lines.inner else (team, 0)
    outer, block = divmod(at, teams.blocks) if lines.outer else (0, at)
    room = min(lines.length - block * size, size) if team < lines.count * teams.blocks else 0
    if width is None:
        chunk, run = _BATCH, size // (lanes * _BATCH) * _BATCH
        offsets, mine = [*range(_BATCH)], max(min(room - lane * run, run), 0)
        whole, rest = divmod(mine, chunk)
    else:
        chunk, run = lanes * _BATCH, width
        offsets = [k // width * lanes * width + k % width for k in range(_BATCH)]
        whole, rest = room // chunk, room % chunk - lane * width
    first, streams = block * size + lane * run, ki.static(teams.streams)
    stride, spread = chunk // streams, [divmod(offset, chunk // streams) for offset in offsets]

    def fold(a: Any, b: Any) -> Any:
        return lines.fold(op, a, b)

    total = part = convert(lines.template, lines.template()[0])
    for base in range(0, whole, _MOST_CHUNKS) if size > lanes * _BATCH * _MOST_CHUNKS else (0,):
        for k in range(base, min(base + _MOST_CHUNKS, whole)):
            places = [first + (stream * whole + k) * stride + offset for stream, offset in spread]
            value = tree(fold, [lines.get(outer, place, inner) for place in places])
            part = fold(part, value) if k > base else value
        total = fold(total, part) if base else part
    if rest > 0:
        # Past the end, the last value again: without a branch, all the loads are in flight together.
        places = [first + whole * chunk + min(offset, rest - 1) for offset in offsets]
        value = _partial_tree(fold, [lines.get(outer, place, inner) for place in places], offsets, rest)
        total = fold(total, value) if whole else value

    totals = lines.local(group)
    for span in ki.unroll([_BATCH**k for k in range((lanes.bit_length() + 1) // 3)]):
        if lane % span == 0:
            totals.put(item, total)
        ki.barrier()
        if lane % (span * _BATCH) == 0:
            steps = [k * span for k in range(min(_BATCH, lanes // span))]
            total = _partial_tree(
                fold,
                [totals.get(item + step) for step in steps],
                [step * run for step in steps],
                room - lane * run,
            )
    if lane == 0 and room:
        target.put(outer, block, inner, total if start is None else fold(convert(start, start()[0]), total))
