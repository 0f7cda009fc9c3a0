"""The passes of a radix sort: count each tile's digits, scan the counts, then move each value stably.

No group waits for another, as in a sort with look-back, since no backend promises that the other runs.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki

from .._indexing import Group, index, numgroups
from .._kernel import kernel
from . import ranking
from .columns import Column, allocate
from .lines import index_type
from .ranking import DIGITS, item_in_group, own_digits, rank_tile

__kernel_library__ = "sort"
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_SERIAL_TILES = 16
"""For each core."""
_FEW_SPANS = 32
"""Each tile adds up the counts of so many itself, which saves a launch."""
_BATCH = 4
"""A core may hold a load back until it knows where earlier stores go, so it loads so many values first."""


class Tiling(NamedTuple):
    """One group moves a tile, and one counts a *span* of them, which leaves few counts to scan."""

    size: int
    span: int
    counts: Any
    """By row, span and digit. A scan leaves the sum of those before each, and the total in one more place."""
    within: Any
    """By row, tile and digit: the count in the span's earlier tiles. Unused if a span is one tile."""

    def own(self, length: int) -> tuple[int, int, int]:
        """This group's row, where its tile starts, and its length."""
        row, number = index(Group)
        return row, number * self.size, min(length - number * self.size, self.size)

    def before_and_total(self, digit: int) -> tuple[Any, Any]:
        """How often a digit is in the tiles before this group's, and in all of its row."""
        (row, number), spans = index(Group), self.counts.shape[1] - 1
        counts, own = self.counts[row, :, digit], number // self.span
        before = total = counts.dtype.type(0)
        if spans > _FEW_SPANS:
            before, total = counts[own], counts[spans]
        else:
            for other in range(spans):
                before = total if other == own else before
                total += counts[other]
        return before + self.within[row, number, digit] if self.span > 1 else before, total

    def totals(self) -> Any:
        """On the host, after a pass over one row of several tiles: how often each digit is in it."""
        counts = ki.to_numpy(self.counts)[0]
        return counts[-1] if len(counts) - 1 > _FEW_SPANS else counts[:-1].sum(0)


class Origins(NamedTuple):
    """For argsort: where the values first were. The last pass stores only these, in `result`."""

    source: Any
    target: Any
    result: Any
    is_first: bool
    is_last: bool

    def get(self, row: int, at: int) -> Any:
        return self.source.dtype.type(at) if self.is_first else self.source[row, at]


class RadixPass(NamedTuple):
    source: Column
    target: Column
    digit: Callable[[Any], Any]
    origins: Origins | None = None

    @property
    def length(self) -> int:
        return self.source.parts[0].shape[1]

    def get(self, row: int, at: int) -> tuple[Any, Any]:
        return self.source.get((row, at)), None if self.origins is None else self.origins.get(row, at)

    def put(self, row: int, place: Any, value: Any, origin: Any) -> None:
        if self.origins is not None and self.origins.is_last:
            self.origins.result[row, place] = origin
        else:
            self.target.put((row, place), value)
            if self.origins is not None:
                self.origins.target[row, place] = origin


def sort_rows(
    backend: ki.Backend,
    result: Column,
    source: Column,
    digits: Sequence[Any],
    indices: bool = False,
    is_copy: bool = False,
) -> Tiling:
    """By each digit in turn. A `source` that `is_copy` may be overwritten after the first pass."""
    (rows, length), like = source.parts[0].shape[:2], source.example()
    position = np.dtype(index_type(length))
    capabilities = backend.capabilities
    capacity = ranking.capacity(capabilities, source.value_bytes() + position.itemsize * indices)
    # Tiles with fewer values would take more memory for their counts than for their values.
    capacity *= capacity * source.value_bytes() >= 2 * DIGITS
    # Where a few tiles hold it all, smaller ones end sooner.
    size = min(capacity, max(-(-rows * length // _FEW_SPANS), 8 * DIGITS))
    size = size or _serial_tile(capabilities, rows * length)
    tiles, group = -(-length // size), ranking.group_size(capabilities) if capacity else 1
    span = min(-(-rows * tiles // (4 * capabilities.compute_units)), tiles, 1 << 16) if capacity else 1
    spans = -(-tiles // span)
    counts = ki.allocate(backend, (rows * (tiles > 1), spans + 1, DIGITS), position)
    tiling = Tiling(size, span, counts, ki.allocate(backend, (rows * (span > 1), tiles, DIGITS), position))

    def sizes(groups: int, items: int = group) -> dict[str, Any]:
        return {"ndrange": (rows, groups * items), "workgroupsize": items}

    # Passes go to and fro between two sides, and the last one lands on side 0. An unused side has no rows.
    shapes = [(rows * (len(digits) > first), length) for first in (2, 1)]
    values = [] if indices else [result]
    for side in range(len(values), 2):
        is_free = is_copy and side == len(digits) % 2
        values.append(source if is_free else allocate(backend, shapes[side], like))
    if indices:
        positions = [_narrowed(result.parts[0], position), ki.allocate(backend, shapes[1], position)]

    for done, digit in enumerate(digits):
        side, is_last, origins = (len(digits) - 1 - done) % 2, done == len(digits) - 1, None
        if indices:  # What a pass leaves alone is empty, so that no two arguments overlap.
            read, written = positions[side - 1][: rows * bool(done)], positions[side][: rows * (not is_last)]
            origins = Origins(read, written, result.parts[0][: rows * is_last], not done, is_last)
        if tiles > 1:
            _count(backend)(tiling, source, digit, **sizes(spans))
        if spans > _FEW_SPANS:
            items = 1 if capabilities.serial_groups else min(capabilities.max_group_size, DIGITS)
            _scan_counts(backend)(counts, **sizes(DIGITS, items))
        step = RadixPass(source, values[side], digit, origins)
        if capacity:
            _move_together(backend)(tiling, step, capacity, **sizes(tiles))
        else:
            _move_alone(backend)(tiling, step, **sizes(tiles))
        source = values[side]
    return tiling


def _narrowed(array: Any, dtype: np.dtype[Any]) -> Any:
    """An array of the same shape, in the first bytes of a contiguous one."""
    if isinstance(array, ki.DeviceArray):
        return array.restride(array.shape, ki.layouts.c_strides(array.shape, dtype.itemsize), 0, dtype)
    return np.ndarray(array.shape, dtype, array)


def _serial_tile(capabilities: ki.Capabilities, size: int) -> int:
    groups = capabilities.compute_units * _SERIAL_TILES * (1 if capabilities.serial_groups else 4)
    return min(max(-(-size // groups), (64 if capabilities.serial_groups else 16) * DIGITS), 1 << 30)


@kernel(padding="run")
def _count(tiling: Tiling, source: Column, digit_of: Any) -> None:
    (row, span), item, group = index(Group), item_in_group(), ki.get_local_size().x
    counts, length = ki.localmem(DIGITS, np.int32, fill=0), source.parts[0].shape[1]
    if group == 1:
        for at in range(span * tiling.size, min((span + 1) * tiling.size, length)):
            counts[digit_of(source.get((row, at)))] += 1
    else:
        for number in range(span * tiling.span, min((span + 1) * tiling.span, tiling.within.shape[1])):
            if tiling.span > 1:
                for digit in own_digits():
                    tiling.within[row, number, digit] = counts[digit]
            ki.barrier()
            for at in range(number * tiling.size + item, min((number + 1) * tiling.size, length), group):
                ki.atomic_add(counts, digit_of(source.get((row, at))), 1)
            ki.barrier()
    for digit in own_digits():
        tiling.counts[row, span, digit] = counts[digit]


@kernel(padding="run")
def _scan_counts(all_counts: Any) -> None:
    (row, digit), item, group = index(Group), item_in_group(), ki.get_local_size().x
    counts = all_counts[row, :, digit]
    spans, total = len(counts) - 1, counts.dtype.type(0)
    share = (spans + group - 1) // group
    own = range(item * share, min((item + 1) * share, spans))
    if group > 1:
        for number in own:
            total += counts[number]
        total = ki.group_scan(operator.add, total) - total
    for number in own:
        counts[number], total = total, total + counts[number]
    if item == group - 1:
        counts[spans] = total


@kernel(padding="run")
def _move_alone(tiling: Tiling, step: RadixPass) -> None:
    row, first, count = tiling.own(step.length)
    places = ki.localmem(DIGITS, tiling.counts.dtype, fill=0)
    is_whole, start = numgroups()[1] == 1, places.dtype.type(0)
    if is_whole:
        for at in range(count):
            places[step.digit(step.source.get((row, at)))] += 1
    for digit in range(DIGITS):
        before, total = (start.dtype.type(0), places[digit]) if is_whole else tiling.before_and_total(digit)
        places[digit], start = start + before, start + total

    def next_place(digit: Any) -> Any:
        place = places[digit]
        places[digit] = place + 1
        return place

    def move(positions: list[int]) -> None:
        batch = [step.get(row, at) for at in positions]
        targets = [next_place(digit) for digit in [step.digit(value) for value, _ in batch]]
        for place, (value, origin) in ki.unroll(zip(targets, batch)):
            step.put(row, place, value, origin)

    for batch in range(count // _BATCH):
        move([first + batch * _BATCH + k for k in range(_BATCH)])
    for at in range(first + count // _BATCH * _BATCH, first + count):
        move([at])


@kernel(padding="run")
def _move_together(tiling: Tiling, step: RadixPass, capacity: ki.Static[int]) -> None:
    """Sorts the tile in local memory first, so that neighbours store to neighbouring places."""
    row, first, count = tiling.own(step.length)
    position = tiling.counts.dtype.type
    values, shifts = step.target.local(capacity), ki.localmem(DIGITS, position)
    origins = None if step.origins is None else ki.localmem(capacity, position)
    digits, order = ki.localmem(capacity, np.uint8), ki.localmem(capacity, np.uint16)

    is_whole, total = numgroups()[1] == 1, position(0)
    for digit in own_digits():
        before, own = (position(0), position(0)) if is_whole else tiling.before_and_total(digit)
        shifts[digit], total = total + before, total + own
    earlier = ki.group_scan(operator.add, total) - total

    def load(at: int) -> Any:
        value, origin = step.get(row, first + at)
        values.put(at, value)
        digits[at] = np.uint8(digit := step.digit(value))
        if origins is not None:
            origins[at] = origin
        return digit

    def note(digit: int, place: Any) -> None:
        if not is_whole:
            shifts[digit] += earlier - place

    rank_tile(count, load, lambda at: (np.int32(digits[at]), np.uint16(at)), order, note)
    for place in range(item_in_group(), count, ki.get_local_size().x):
        value = values.get(at := order[place])
        step.put(
            row, shifts[step.digit(value)] + position(place), value, None if origins is None else origins[at]
        )
