"""Shuffles, reductions and scans over the live items, for any function and any type of value.

An item that is not live runs none of this, so no step can count on a particular item. A group is folded
in two levels: first each chunk (a sub-group if they are ordered, else a run of items), then their totals.
"""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

from .primitives import cleared_flags, scratch, settle, shuffle
from .primitives import op as primitive

__kernel_library__ = True
__kernel_inbounds__ = True
__kernel_disjoint__ = True

_RUN = 16


def shfl(value: Any, lane: int) -> Any:
    lane = int(lane)
    width = ki.get_sub_group_size()
    live = ki.sub_group_ballot(True)
    other = shuffle(value, lane & (width - 1))
    return other if (lane >= 0) & (lane < width) & (live >> np.uint64(lane & 63) & 1 != 0) else value


def shfl_down(value: Any, delta: int) -> Any:
    return shfl(value, ki.get_sub_group_local_id() + int(delta))


def shfl_up(value: Any, delta: int) -> Any:
    return shfl(value, ki.get_sub_group_local_id() - int(delta))


def shfl_xor(value: Any, mask: int) -> Any:
    return shfl(value, ki.get_sub_group_local_id() ^ int(mask))


def sub_group_any(predicate: Any) -> bool:
    return bool(ki.sub_group_ballot(predicate))


def sub_group_all(predicate: Any) -> bool:
    return not ki.sub_group_ballot(not predicate)


def _last_lane(mask: Any) -> int:
    """-1 if there is none."""
    return 63 - int(primitive("clz", mask))


def _fold(op: Any, a: Any, b: Any) -> Any:
    return ki.rebuild(b, ki.leaves(op(a, b)))


def _scan_lanes(op: Any, value: Any, live: Any) -> Any:
    width, lane = ki.get_sub_group_size(), ki.get_sub_group_local_id()
    steps = width.bit_length() - 1
    if live & (live + 1) == 0:  # No lane is missing below a live one.
        for step in ki.unroll(range(steps)):
            earlier = shuffle(value, (lane - (1 << step)) & (width - 1))
            if lane >= 1 << step:
                value = _fold(op, earlier, value)
    else:
        # Each lane points to the live one before those that it has folded, and jumps twice as far each step.
        source = np.int32(_last_lane(live & ((np.uint64(1) << np.uint64(lane)) - 1)))
        for _ in range(steps):
            earlier, further = shuffle((value, source), source & (width - 1))
            if source >= 0:
                value, source = _fold(op, earlier, value), further
    return value


def sub_group_scan(op: Any, value: Any) -> Any:
    return _scan_lanes(op, settle(op, value), ki.sub_group_ballot(True))


def sub_group_reduce(op: Any, value: Any) -> Any:
    live = ki.sub_group_ballot(True)
    return shuffle(_scan_lanes(op, settle(op, value), live), _last_lane(live))


def _put(arrays: Any, at: int, value: Any) -> None:
    for array, number in zip(arrays, ki.leaves(value)):
        array[at] = number


def _get(arrays: Any, at: int, like: Any) -> Any:
    return ki.rebuild(like, [array[at] for array in arrays])


def _scan_chunks(op: Any, value: Any) -> tuple[Any, int, Any, Any]:
    """This item's scan within its chunk; that chunk; each chunk's total; and whether it has one."""
    size = math.prod(ki.get_local_size())
    if ki.get_capabilities().ordered_sub_groups:
        chunks = ki.get_num_sub_groups()
        totals, present = scratch("totals", value, chunks), cleared_flags(chunks)
        chunk, live = ki.get_sub_group_id(), ki.sub_group_ballot(True)
        value = _scan_lanes(op, value, live)
        if ki.get_sub_group_local_id() == _last_lane(live):
            _put(totals, chunk, value)
            present[chunk] = 1
        ki.barrier()
        return value, chunk, totals, present

    ids, shape = ki.get_local_id(), ki.get_local_size()
    item, chunks = (ids.z * shape.y + ids.y) * shape.x + ids.x, -(-size // _RUN)
    values, totals = scratch("values", value, size), scratch("totals", value, chunks)
    flags = cleared_flags(chunks + size)
    present, live = flags[:chunks], flags[chunks:]
    _put(values, item, value)
    live[item] = 1
    ki.barrier()
    chunk = item // _RUN
    if not any(live[k] for k in range(item - 1, chunk * _RUN - 1, -1)):  # The first live item does the chunk.
        running = value
        for k in range(item + 1, min(chunk * _RUN + _RUN, size)):
            if live[k]:
                running = _fold(op, running, _get(values, k, value))
                _put(values, k, running)
        _put(totals, chunk, running)
        present[chunk] = 1
    ki.barrier()
    return _get(values, item, value), chunk, totals, present


def group_scan(op: Any, value: Any) -> Any:
    value, chunk, totals, present = _scan_chunks(op, settle(op, value))
    before, found = _fold_totals(op, value, totals, present, chunk)
    return _fold(op, before, value) if found else value


def group_reduce(op: Any, value: Any) -> Any:
    value, _, totals, present = _scan_chunks(op, settle(op, value))
    return _fold_totals(op, value, totals, present, len(present))[0]


def _fold_totals(op: Any, like: Any, totals: Any, present: Any, count: int) -> tuple[Any, bool]:
    # It starts from zeros, not `like`, so that it is seen to be the same in all lanes.
    result, found = ki.rebuild(like, [0 for _ in totals]), False
    for k in range(count):
        if present[k]:
            total = _get(totals, k, like)
            result, found = _fold(op, result, total) if found else total, True
    return result, found
