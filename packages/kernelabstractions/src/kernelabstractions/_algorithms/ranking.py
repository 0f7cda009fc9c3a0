"""Stable counting sort of one tile by one digit, by the sub-groups of a group.

Each sub-group, or *team*, has a stretch of the tile and a row of counters. It counts its digits, the group
turns all counts into places, and the team then hands those out in order. The digits and the values stay put
in local memory, and only positions move. So no loop is unrolled by hand, and many groups fit at once.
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
_TEAMS, _LONGEST_RUN = 16, 16
_LOCAL_BYTES = 112 * 1024


def group_size(capabilities: ki.Capabilities) -> int:
    return min(_TEAMS * (capabilities.sub_group_size or 0), capabilities.max_group_size)


def capacity(capabilities: ki.Capabilities, value_bytes: int) -> int:
    """The most values in a tile, if each takes so much local memory beside its digit and place.

    It is 0 where teams do not suit.
    """
    group, width = group_size(capabilities), capabilities.sub_group_size or 0
    if (
        capabilities.serial_groups
        or width < 2
        or group % width
        or np.dtype(np.int32) not in capabilities.atomics
    ):
        return 0
    # The rest is for each team's counters, for a driver's shuffles and for the group's scans.
    room = min(capabilities.max_local_memory, _LOCAL_BYTES) - group // width * DIGITS * 4 - group * 8 - 4096
    return group * max(min(room // (group * (value_bytes + 3)), _LONGEST_RUN), 0)


def item_in_group() -> int:
    return ki.get_local_id().x


def own_digits() -> range:
    """The digits whose totals this item looks after."""
    share = -(-DIGITS // ki.get_local_size().x)
    return range(item_in_group() * share, min((item_in_group() + 1) * share, DIGITS))


def rank_tile(
    count: int,
    first_look: Callable[[int], Any],
    second_look: Callable[[int], tuple[Any, Any]],
    order: Any,
    note: Callable[[int, Any], None] | None = None,
) -> None:
    """An item takes two looks at each of its positions. It ends with a barrier.

    The first gives the digit. The second gives that too, and what is to go in its place in `order`.
    `note(digit, place)` learns where each of `own_digits` starts.
    """
    width, team, teams = ki.get_sub_group_size(), ki.get_sub_group_id(), ki.get_num_sub_groups()
    counts = ki.localmem((teams, DIGITS), np.int32, fill=0)
    run = (count + teams * width - 1) // (teams * width)
    first = team * run * width + ki.get_sub_group_local_id()
    for at in range(first, min((team + 1) * run * width, count), width):
        ki.atomic_add(counts, (team, first_look(at)), 1)
    ki.barrier()

    total = np.int32(0)
    for digit in own_digits():
        for other in range(teams):
            total += counts[other, digit]
    start = ki.group_scan(operator.add, total) - total
    for digit in own_digits():
        if note is not None:
            note(digit, start)
        for other in range(teams):
            counts[other, digit], start = start, start + counts[other, digit]
    ki.barrier()

    for k in range(run):
        at = first + k * width
        digit, entry = second_look(min(at, count - 1))
        place = _next_place(counts[team], digit)  # Lanes past the end come after all that matter.
        if at < count:
            order[place] = entry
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
