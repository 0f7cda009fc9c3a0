"""Stable counting sort of one tile by one digit, by the sub-groups of a group.

Each sub-group, or *team*, has a stretch of the tile and a row of counters. It counts its digits, the group
turns all counts into places, and the team then hands those out in order. No loop is unrolled by hand: a
second read of the tile comes from the cache, and leaves registers for more groups.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import kernelinterface as ki

__kernel_library__ = True
__kernel_disjoint__ = True
__kernel_inbounds__ = True

DIGITS = 256
TEAMS = 8
LONGEST_RUN = 32
LOCAL_BYTES = 48 * 1024


def group_size(capabilities: ki.Capabilities) -> int:
    return TEAMS * (capabilities.sub_group_size or 0)


def capacity(capabilities: ki.Capabilities, value_bytes: int) -> int:
    """The most values in a tile, if each takes so much local memory. 0 where teams do not suit."""
    group = group_size(capabilities)
    if capabilities.serial_groups or not TEAMS < group <= capabilities.max_group_size:
        return 0
    if np.dtype(np.int32) not in capabilities.atomics:
        return 0
    room = min(capabilities.max_local_memory, LOCAL_BYTES) - (TEAMS + 4) * DIGITS * 4
    return group * max(min(room // (group * value_bytes), LONGEST_RUN), 0)


def item_in_group() -> int:
    return ki.get_local_id().x


def own_digits() -> range:
    """The digits whose totals this item looks after."""
    share = -(-DIGITS // ki.get_local_size().x)
    return range(item_in_group() * share, min((item_in_group() + 1) * share, DIGITS))


def rank_tile(
    count: int,
    get: Callable[[int], Any],
    digit_of: Callable[[Any], Any],
    put: Callable[[Any, Any], None],
    note: Callable[[int, Any], None] | None = None,
    ahead: int = 1,
) -> None:
    """`get(position)` gives a value, which goes to `put(place, value)`. It ends with a barrier.

    `note(digit, place)` learns where each of `own_digits` starts. An item loads so many values `ahead`,
    while it places others.
    """
    width, team = ki.get_sub_group_size(), ki.get_sub_group_id()
    counts = ki.localmem((TEAMS, DIGITS), np.int32, fill=0)
    batches = (count + TEAMS * width * ahead - 1) // (TEAMS * width * ahead)
    run = batches * ahead
    first = team * run * width + ki.get_sub_group_local_id()
    for at in range(first, min((team + 1) * run * width, count), width):
        ki.atomic_add(counts, (team, digit_of(get(at))), 1)
    ki.barrier()

    total = np.int32(0)
    for digit in own_digits():
        for other in range(TEAMS):
            total += counts[other, digit]
    start = ki.group_scan(operator.add, total) - total
    for digit in own_digits():
        if note is not None:
            note(digit, start)
        for other in range(TEAMS):
            counts[other, digit], start = start, start + counts[other, digit]
    ki.barrier()

    def load(at: int) -> tuple[Any, ...]:
        return tuple(get(min(at + k * width, count - 1)) for k in range(ahead))

    following = load(first)
    for batch in range(batches):
        at = first + batch * ahead * width
        values, following = following, load(at + ahead * width)
        for k, value in enumerate(values):
            # Lanes past the end come after all that matter.
            place = _next_place(counts[team], digit_of(value))
            if at + k * width < count:
                put(place, value)
    ki.barrier()


def _next_place(places: Any, digit: Any) -> Any:
    """Lanes with one digit get the next of its `places`, in their order."""
    width, lane = ki.get_sub_group_size(), ki.get_sub_group_local_id()
    mask, step = np.uint32 if width <= 32 else np.uint64, width.bit_length() - 1
    peers = everyone = mask((1 << width) - 1)
    for low in ki.unroll(range(0, 8, step)):
        # Each lane finds those whose next bits spell its own number, which takes one operation for each vote.
        spellers = everyone
        for bit in ki.unroll(range(min(step, 8 - low))):
            spellers &= mask(ki.sub_group_ballot(digit & 1 << low + bit == 0)) ^ -mask(lane >> bit & 1)
        peers &= ki.shfl(spellers, digit >> low & width - 1)
    first = places[digit]
    ki.sub_group_barrier()
    places[digit] = first + np.int32(np.bitwise_count(peers))  # Peers store the same.
    ki.sub_group_barrier()
    return first + np.int32(np.bitwise_count(peers & (mask(1) << mask(lane)) - 1))
