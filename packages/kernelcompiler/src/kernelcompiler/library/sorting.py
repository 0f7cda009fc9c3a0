"""Sorting: by a network for small arrays, and by merging for all others. NaN and NaT go last."""

from typing import Any

import numpy as np

import kernelinterface as ki

from .axes import one_axis, rows, sized, with_axis
from .numpy_extras import is_exact
from .primitives import is_small, on_host

__kernel_library__ = True
__kernel_inbounds__ = True

_MAX_ARGSORT_NETWORK = 16
"""A longer one takes seconds to compile."""


def precedes(a: Any, b: Any) -> Any:
    return a < b if is_exact(a) and is_exact(b) else ~(a >= b) & (a == a)


def _exchanges(count: int) -> tuple[tuple[int, int], ...]:
    """The pairs of Batcher's merge exchange, which sorts any number of items."""
    top = block = 1 << max(count - 1, 1).bit_length() - 1
    pairs: list[tuple[int, int]] = []
    while block:
        limit, side, distance = top, 0, block
        while distance:
            pairs += ((k, k + distance) for k in range(count - distance) if k & block == side)
            limit, side, distance = limit // 2, block, limit - block
        block //= 2
    return tuple(pairs)


def _in_order(a: Any, b: Any) -> tuple[Any, Any]:
    if is_exact(a):
        return np.minimum(a, b), np.maximum(a, b)
    swap = (b < a) | (a != a)
    return np.where(swap, b, a), np.where(swap, a, b)


def _sort_row(result: Any, row: Any) -> None:
    if not is_small(row):
        result[:] = _merge_sorted(row)[0]
        return
    result[:] = row
    for low, high in on_host(_exchanges, len(row)):
        result[low], result[high] = _in_order(result[low], result[high])


def _argsort_row(order: Any, row: Any) -> None:
    if not (is_small(row) and len(row) <= _MAX_ARGSORT_NETWORK):
        order[:] = _merge_sorted(row, np.arange(len(row)))[1]
        return
    keys, order[:] = row.copy(), np.arange(len(row))
    for low, high in on_host(_exchanges, len(row)):
        a, b, i, j = keys[low], keys[high], order[low], order[high]
        swap = precedes(b, a) | ~precedes(a, b) & (j < i)
        keys[low], keys[high] = np.where(swap, b, a), np.where(swap, a, b)
        order[low], order[high] = np.where(swap, j, i), np.where(swap, i, j)


def _merge_sorted(*columns: Any) -> Any:
    """Vectors of one length, in the stable order of the first.

    Each has two rows of room, and each level merges pairs of runs from one row into the other.
    """
    keys = columns[0]
    count = len(keys) if is_exact(keys) else int((keys == keys).sum())
    levels = max(count - 1, 0).bit_length()
    rooms = [np.empty((2, len(keys)), column.dtype) for column in columns]
    placed, last = 0, count
    for position, key in enumerate(keys):  # NaN goes to its place at once, so that merging needs only `<`.
        # Another item may have changed a key since they were counted.
        is_number = (placed < count) & ((key == key) | (last == len(keys)))
        for room, column in zip(rooms, columns):
            room[levels & is_number, placed if is_number else last] = column[position]
        placed, last = placed + int(is_number), last + int(not is_number)
    for done in range(levels):
        level = levels - 1 - done
        sources, targets = [room[~level & 1] for room in rooms], [room[level & 1] for room in rooms]
        for run in range(1 << level):
            start, stop = run * count >> level, (run + 1) * count >> level
            _merge(targets, sources, start, (2 * run + 1) * count >> level + 1, stop)
    return [room[0] for room in rooms]


def _merge(targets: Any, sources: Any, start: int, middle: int, stop: int) -> None:
    """From both ends at once. The runs differ in length by at most 1, so neither runs out."""

    def move(to: int, position: int) -> None:
        for target, source in zip(targets, sources):
            target[to] = source[position]

    def step(to: int, way: int, left: int, right: int) -> tuple[int, int]:
        """Storing the loser too, where it will be overwritten, avoids a branch that cannot be predicted."""
        swaps = int(sources[0][right] < sources[0][left])
        low = to if way > 0 else to - 1
        move(low + swaps, left)
        move(low + 1 - swaps, right)
        return (left + 1 - swaps, right + swaps) if way > 0 else (left - swaps, right - 1 + swaps)

    half = (stop - start - 1) >> 1
    left, right, left_end, right_end = start, middle, middle - 1, stop - 1
    for k in range(half):
        left, right = step(start + k, 1, left, right)
        left_end, right_end = step(stop - 1 - k, -1, left_end, right_end)
    if (stop - start) & 1 == 0:
        left, right = step(start + half, 1, left, right)
    move(stop - 1 - half, left if left <= left_end else right)


def _each_row(sort_row: Any, a: Any, axis: Any, kind: Any, dtype: Any) -> Any:
    if kind not in (None, "stable", "mergesort", "quicksort", "heapsort"):
        raise TypeError(f"there is no sort of the kind {kind!r}")
    a, axis = with_axis(a, axis)
    if ki.dtype_kind(a.dtype) in "cV":
        raise TypeError(f"an array of {a.dtype} cannot be sorted in a kernel")

    def run(a: Any) -> Any:
        result = np.empty(a.shape, a.dtype if dtype is None else dtype)
        for row in rows(a, axis):
            sort_row(result[row], a[row])
        return result

    return sized(run, a)


def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return _each_row(_sort_row, a, axis, kind, None)


def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return _each_row(_argsort_row, a, axis, kind, np.int64)


def sort_in_place(a: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = np.sort(a, one_axis(axis, a.ndim), kind)


def select(rank: int, *columns: Any) -> None:
    """Partition vectors of the item's own around a rank of the first, which must be in range."""
    keys = columns[0]

    def gather(start: int, stop: int, test: Any) -> int:
        """Bring those that pass to the start, with no branch. Gives their end."""
        for k in range(start, stop):
            passes = test(keys[k])
            for column in columns:
                column[start], column[k] = column[k], column[start]
            start += int(passes)
        return start

    # Pivots from a generator take linear time on every pattern that does not follow it.
    low, high, state = 0, len(keys), np.uint64(len(keys))
    while high - low > 1:
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        pivot = keys[low + int(state >> np.uint64(16)) % (high - low)]
        less = gather(low, high, lambda key: precedes(key, pivot))  # noqa: B023
        if rank < less:
            high = less
        else:
            low = gather(less, high, lambda key: ~precedes(pivot, key))  # noqa: B023
            high = low if rank < low else high


def _partitioned(a: Any, kth: Any, axis: Any, dtype: Any) -> Any:
    a, axis = with_axis(a, axis)
    if np.asarray(kth).dtype.kind not in "iu":
        raise TypeError("Partition index must be integer")
    length = a.shape[axis]
    if a.size and np.any((np.asarray(kth) < -length) | (np.asarray(kth) >= length)):
        raise ValueError(f"kth is out of bounds for an axis of {length}")

    def partition_row(result: Any, row: Any) -> None:
        if is_small(row) or np.ndim(kth):
            return (_sort_row if dtype is None else _argsort_row)(result, row)
        result[:] = row if dtype is None else np.arange(len(row))
        select(int(kth) % max(length, 1), *(() if dtype is None else (row.copy(),)), result)

    return _each_row(partition_row, a, axis, None, dtype)


def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    return _partitioned(a, kth, axis, None)


def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    return _partitioned(a, kth, axis, np.int64)


def partition_in_place(a: Any, kth: Any, axis: int = -1) -> None:
    a[...] = partition(a, kth, one_axis(axis, a.ndim))
