"""The passes of a radix sort: count each tile's digits, scan the counts, then move each value stably."""

import operator
from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki

from .._indexing import Group, Local, groupsize, index
from .._kernel import kernel
from .columns import Column, allocate
from .keys import digit_of, ordered_bits
from .lines import lines_of
from .prefix import scan_lines
from .selection import index_type

__kernel_library__ = True
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_DIGITS = 256
_SUB_GROUPS = 8
_LONGEST_RUN = 16
_SERIAL_TILES = 64


class KeyWords(NamedTuple):
    key: Any

    def __call__(self, value: Any) -> tuple[Any, ...]:
        return ordered_bits(self.key(value))


class RadixPass(NamedTuple):
    source: Column
    target: Column
    words_of: KeyWords
    word: int
    shift: int
    ends: Any
    """By row, digit and tile: the number of such values, and after the scan, where they end."""
    tile_size: int
    positions: tuple[Any, Any] | None
    """For argsort, the source and target of the values' first positions."""
    is_first: bool

    def digit(self, value: Any) -> Any:
        return digit_of(self.words_of(value), self.word, self.shift)

    def tile(self) -> tuple[int, int, int, int]:
        """This group's row and tile, where that starts, and its length."""
        row, number = index(Group)
        first = number * self.tile_size
        return row, number, first, min(self.source.parts[0].shape[1] - first, self.tile_size)

    def slot(self, digit: int, number: int) -> int:
        return digit * (self.ends.shape[1] // _DIGITS) + number

    def start(self, row: int, digit: int, number: int) -> Any:
        slot = self.slot(digit, number)
        return self.ends[row, slot - 1] if slot > 0 else 0

    def origin(self, row: int, at: int) -> Any:
        assert self.positions is not None
        return at if self.is_first else self.positions[0][row, at]


def sort_rows(
    backend: ki.Backend,
    result: Column,
    source: Column,
    words_of: KeyWords,
    digits: list[tuple[int, int]],
    indices: bool,
    is_copy: bool,
) -> None:
    """A `source` that `is_copy` may be overwritten, once the first pass has read it."""
    shape, like = source.parts[0].shape[:2], source.example()
    spare = min(len(digits), 2)
    values = [] if indices else [result]
    for side in range(len(values), spare):
        values.append(source if is_copy and side == len(digits) % 2 else allocate(backend, shape, like))
    positions = [
        ki.allocate(backend, shape, np.int64) if k else result.parts[0] for k in range(spare * indices)
    ]
    moved_bytes = source.value_bytes() + 8 * indices
    run = _run_of_sub_group(backend, moved_bytes)
    group = _SUB_GROUPS * (backend.capabilities.sub_group_size or 0) if run else 1
    tile_size = group * run or _serial_tile(backend, shape)
    tiles = -(-shape[1] // tile_size)
    is_small = moved_bytes <= 2 and shape[1] <= 16 * _DIGITS  # Wide counts would outweigh such rows.
    ends = ki.allocate(backend, (shape[0], _DIGITS * tiles), np.int16 if is_small else index_type(shape[1]))
    counts = lines_of([Column((ends,))], ends.shape, [1], ends.dtype.type(0))
    sizes = {"ndrange": (shape[0], tiles * group), "workgroupsize": group}
    for done, (word, shift) in enumerate(digits):
        side = (len(digits) - 1 - done) % 2  # The last pass lands in the result.
        moved = (positions[side - 1], positions[side]) if indices else None
        step = RadixPass(source, values[side], words_of, word, shift, ends, tile_size, moved, not done)
        _count(backend)(step, run, **sizes)
        scan_lines(backend, operator.add, counts, counts)
        if run:
            _move_together(backend)(step, run, **sizes)
        else:
            _move_alone(backend)(step, **sizes)
        source = values[side]


def _run_of_sub_group(backend: ki.Backend, value_bytes: int) -> int:
    """How many values each item holds, if sub-groups are to sort a tile together. Else 0."""
    capabilities, width = backend.capabilities, backend.capabilities.sub_group_size or 0
    group = _SUB_GROUPS * width
    if capabilities.serial_groups or not 0 < group <= min(capabilities.max_group_size, _DIGITS):
        return 0
    if np.dtype(np.int32) not in capabilities.atomics:
        return 0
    room = min(capabilities.max_local_memory, 40 * 1024) - (_SUB_GROUPS + 5) * _DIGITS * 4
    run = max(min(room // (group * value_bytes), _LONGEST_RUN), 0)
    # Tiles with fewer values than this would take more memory for their counts than for their values.
    return run if run * group * value_bytes >= _DIGITS * 2 else 0


def _serial_tile(backend: ki.Backend, shape: tuple[int, ...]) -> int:
    groups = (
        _SERIAL_TILES
        if backend.capabilities.serial_groups
        else _SERIAL_TILES * backend.capabilities.compute_units
    )
    return min(max(-(-shape[0] * shape[1] // groups), 16 * _DIGITS), 1 << 30)


@kernel(padding="run")
def _count(step: RadixPass, run: ki.Static[int]) -> None:
    row, number, first, count = step.tile()
    item, group = index(Local)[1], groupsize()[1]
    counts = ki.localmem(_DIGITS, np.int32, fill=0)
    if run:
        digits = [
            step.digit(step.source.get((row, first + min(k * group + item, count - 1)))) for k in range(run)
        ]
        for k, digit in enumerate(digits):
            if k * group + item < count:
                ki.atomic_add(counts, digit, 1)
        ki.barrier()
    else:
        for at in range(first, first + count):
            counts[step.digit(step.source.get((row, at)))] += 1
    for digit in range(item, _DIGITS, group):
        step.ends[row, step.slot(digit, number)] = counts[digit]


@kernel(padding="run")
def _move_alone(step: RadixPass) -> None:
    row, number, first, count = step.tile()
    places = ki.localmem(_DIGITS, step.ends.dtype)
    for digit in range(_DIGITS):
        places[digit] = step.start(row, digit, number)
    for at in range(first, first + count):
        value = step.source.get((row, at))
        digit = step.digit(value)
        place = places[digit]
        places[digit] = place + 1
        step.target.put((row, place), value)
        if step.positions is not None:
            step.positions[1][row, place] = step.origin(row, at)


@kernel(padding="run")
def _move_together(step: RadixPass, run: ki.Static[int]) -> None:
    """Sorts the tile in local memory first, so that neighbours store to neighbouring places."""
    row, number, first, count = step.tile()
    item, group = index(Local)[1], groupsize()[1]
    width, team = ki.get_sub_group_size(), ki.get_sub_group_id()
    counts = ki.localmem((_SUB_GROUPS, _DIGITS), np.int32, fill=0)
    offsets = ki.localmem(_DIGITS, step.ends.dtype)
    tile, origins = (
        step.target.local(group * run),
        None if step.positions is None else ki.localmem(group * run, np.int64),
    )

    # What lies past the end takes the last digit, and so stays past the end.
    own = [(team * run + k) * width + ki.get_sub_group_local_id() for k in range(run)]
    values = [step.source.get((row, first + min(at, count - 1))) for at in own]
    digits = [step.digit(value) if at < count else _DIGITS - 1 for at, value in zip(own, values)]
    ranks = [_rank(counts[team], digit) for digit in digits]
    ki.barrier()

    share = range(item * (_DIGITS // group), (item + 1) * (_DIGITS // group))
    mine = np.int32(0)
    for digit in share:
        for other in ki.unroll(range(_SUB_GROUPS)):
            mine += counts[other, digit]
    start = ki.group_scan(operator.add, mine) - mine
    for digit in share:
        offsets[digit] = step.start(row, digit, number) - start
        for other in ki.unroll(range(_SUB_GROUPS)):
            counts[other, digit], start = start, start + counts[other, digit]
    ki.barrier()

    for at, value, digit, rank in zip(own, values, digits, ranks):
        place = counts[team, digit] + rank
        tile.put(place, value)
        if origins is not None and at < count:
            origins[place] = step.origin(row, first + at)
    ki.barrier()

    for k in ki.unroll(range(run)):
        if (at := k * group + item) < count:
            value = tile.get(at)
            place = offsets[step.digit(value)] + step.ends.dtype.type(at)
            step.target.put((row, place), value)
            if step.positions is not None and origins is not None:
                step.positions[1][row, place] = origins[at]


def _rank(counts: Any, digit: Any) -> Any:
    """How many values with this digit the sub-group has met before this one. It updates `counts`."""
    mask = np.uint32 if ki.get_sub_group_size() <= 32 else np.uint64
    peers = mask((1 << ki.get_sub_group_size()) - 1)
    for bit in ki.unroll(range(8)):
        is_set = digit & 1 << bit != 0
        voters = mask(ki.sub_group_ballot(is_set))
        peers &= voters if is_set else ~voters
    below = np.int32(np.bitwise_count(peers & (mask(1) << mask(ki.get_sub_group_local_id())) - 1))
    before = counts[digit]
    ki.sub_group_barrier()
    if below == 0:
        counts[digit] = before + np.bitwise_count(peers)
    ki.sub_group_barrier()
    return before + below
