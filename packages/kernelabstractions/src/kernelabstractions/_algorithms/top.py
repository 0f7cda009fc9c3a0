"""`topk`. The best k values lie in the k blocks whose own best are best, so one read finds few candidates."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki

from .._indexing import index
from .._kernel import kernel
from .columns import Column, allocate, prepare
from .elementwise import identity
from .keys import KeyWords, ReversedWords, precedes
from .lines import enough_items, index_type
from .reduction import reduce_columns
from .sorting import Sorted, as_rows, checked_key, from_rows, room_to_sort, sorted_rows

__kernel_library__ = "topk"
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_SHORT = 4096
"""A few rows of this length are sorted in less time than a selection's launches take."""
_SMALLEST_BLOCK = 4


class TopK(NamedTuple):
    values: Any
    indices: Any


@ki.algorithm
def topk(
    x: Any,
    k: int,
    axis: int | None = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    key: Callable[[Any], Any] | None = None,
) -> TopK:
    """The `k` largest or smallest values along an axis, and their int64 positions, with the best first.

    The order is that of `sort`, so NaN is the largest, and of equal values the earlier comes first. `sorted`
    is PyTorch's option: the results are in order either way.
    """
    backend, (column,), shape = prepare(x)
    words_of = (ReversedWords if largest else KeyWords)(checked_key(backend, key, column))
    source, _ = as_rows(backend, column, shape, axis)
    length = source.parts[0].shape[1]
    if not 0 <= (k := operator.index(k)) <= length:
        raise ValueError(f"k must be from 0 to the length of the axis, {length}, not {k}")
    values, positions = _first(backend, source, words_of, k, True)
    return TopK(from_rows(values, shape, axis), from_rows(Column((positions,)), shape, axis))


def _first(backend: ki.Backend, source: Column, words_of: KeyWords, k: int, values: bool = False) -> Sorted:
    """The first `k` places of each row's order."""
    rows, length = source.parts[0].shape
    size = 1 << math.isqrt(length // k).bit_length() >> 1 if k else 0  # About as many blocks as candidates.
    if size < _SMALLEST_BLOCK or (length <= _SHORT and rows * length <= enough_items(backend)) or not rows:
        return sorted_rows(backend, source, words_of, values, True, k)
    count, rest = divmod(length, size)
    shape = rows, count, size
    blocks = source.view(lambda array, _: array[:, : count * size].reshape(shape))
    bests = reduce_columns(backend, words_of, _least, [blocks], shape, 2, None)
    best = Column((_first(backend, bests, KeyWords(identity), k).positions,))
    # In their first order, the candidates break ties as the whole row would.
    in_order = sorted_rows(backend, best, KeyWords(index_type(count)), True, False).values
    chosen = _Chosen(in_order.parts[0], size, count)
    candidates = allocate(backend, (rows, k * size + rest), bests.example())
    _gather(backend)(candidates, source, words_of, chosen, ndrange=(rows, k * size + rest))
    winners = _first(backend, candidates, KeyWords(identity), k).positions
    result = room_to_sort(backend, source, values, True, k)
    _trace_back(backend)(result, source, winners, chosen, ndrange=(rows, k))
    return result


def _least(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return (np.minimum(a[0], b[0]),) if len(a) == 1 else b if precedes(b, a) else a


class _Chosen(NamedTuple):
    """The candidates are these blocks of each row, and then the part of a block at its end."""

    blocks: Any
    size: int
    last: int

    def position(self, row: int, candidate: int) -> int:
        number, within = divmod(candidate, self.size)
        block = int(self.blocks[row, number]) if number < self.blocks.shape[1] else self.last
        return block * self.size + within


@kernel
def _gather(candidates: Column, source: Column, words_of: KeyWords, chosen: _Chosen) -> None:
    row, k = index()
    candidates.put((row, k), words_of(source.get((row, chosen.position(row, k)))))


@kernel
def _trace_back(result: Sorted, source: Column, winners: Any, chosen: _Chosen) -> None:
    row, k = index()
    result.put(row, k, source, chosen.position(row, int(winners[row, k])))
