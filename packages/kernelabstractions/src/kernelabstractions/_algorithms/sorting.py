"""`sort` and `argsort`, which choose a method by the length of the rows.

Short rows count smaller elements. Longer ones take a radix sort, a byte at a time: in local memory if they
fit there, or else in passes over global memory.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import kernelinterface as ki

from .._indexing import Group, index
from .._kernel import kernel
from . import host_sort, radix, ranking
from .columns import Column, Shape, allocate, arrange, is_array, prepare, stored_type
from .elementwise import identity, result_type, write
from .keys import KeyWords, byte_of, precedes
from .reduction import reduce_columns

__kernel_library__ = "sort"
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_SHORT, _SHORT_BESIDE_TEAMS, _FEW = 96, 32, 256
"""Up to these lengths of a row, or number of values in all, counting beats a radix sort."""


@ki.algorithm
def sort(x: Any, key: Callable[[Any], Any] | None = None, axis: int | None = -1) -> Any:
    """A stably sorted copy, with NaN last. `key` gives a number, or a tuple or struct of them."""
    return _sorted(x, key, axis, indices=False)


@ki.algorithm
def argsort(x: Any, key: Callable[[Any], Any] | None = None, axis: int | None = -1) -> Any:
    """The int64 positions that `sort` takes its elements from."""
    return _sorted(x, key, axis, indices=True)


def _sorted(x: Any, key: Any, axis: int | None, indices: bool) -> Any:
    backend, (column,), shape = prepare(x)
    words_of = KeyWords(checked_key(backend, key, column))
    source, is_copy = as_rows(backend, column, shape, axis)
    values, positions = sorted_rows(backend, source, words_of, not indices, indices, is_copy=is_copy)
    return from_rows(values or Column((positions,)), shape, axis)


def checked_key(backend: ki.Backend, key: Any, column: Column) -> Any:
    if key is None:
        return identity
    if not callable(key):
        raise TypeError(f"key must be a function, not {type(key).__name__}")
    result_type(backend, key, [column])  # It names what the key gives, if that is no number.
    return key


def _axes(shape: Shape, axis: int | None) -> tuple[list[int], list[int]]:
    """Those that number the rows, and those along a row."""
    along = list(range(len(shape))) if axis is None else [normalize_axis_index(axis, len(shape))]
    return [k for k in range(len(shape)) if k not in along], along


def as_rows(backend: ki.Backend, column: Column, shape: Shape, axis: int | None) -> tuple[Column, bool]:
    """A view with two axes, or else a copy; and whether it is that."""
    axes = _axes(shape, axis)
    rows, length = (math.prod(shape[k] for k in group) for group in axes)
    if not rows * length:
        return allocate(backend, (rows, length), stored_type(column.example())), True
    (view,), groups = arrange([column], shape, *axes)
    if is_copy := max(map(len, groups)) > 1 or not all(map(is_array, column.parts)):
        extents = (*groups[0], *groups[1])
        copy = allocate(backend, extents, stored_type(column.example()))
        write(backend, copy, identity, [view], extents)
        view = copy
    return view.view(lambda array, _: array.reshape(rows, length)), is_copy


def from_rows(column: Column, shape: Shape, axis: int | None) -> Any:
    """Undoes `as_rows`, for rows of any length."""
    others, along = _axes(shape, axis)

    def restore(array: Any, _: int) -> Any:
        if axis is None:
            return array.reshape(array.shape[1])
        order = [*others, *along]
        moved = array.reshape(*[shape[k] for k in others], array.shape[1])
        return moved.transpose([order.index(k) for k in range(len(shape))])

    return column.view(restore).result()


class Sorted(NamedTuple):
    """The first places of sorted rows: their values, and where those were. Either may be None."""

    values: Any
    positions: Any

    @property
    def shape(self) -> Shape:
        return (self.positions if self.values is None else self.values.parts[0]).shape[:2]

    def put(self, row: int, place: Any, source: Column, origin: Any) -> None:
        if self.values is not None:
            self.values.put((row, place), source.get((row, origin)))
        if self.positions is not None:
            self.positions[row, place] = origin


def room_to_sort(backend: ki.Backend, source: Column, values: bool, positions: bool, places: int) -> Sorted:
    shape = len(source.parts[0]), places
    return Sorted(
        allocate(backend, shape, stored_type(source.example())) if values else None,
        ki.allocate(backend, shape, np.int64) if positions else None,
    )


def sorted_rows(
    backend: ki.Backend,
    source: Column,
    words_of: KeyWords,
    values: bool,
    positions: bool,
    places: int | None = None,
    is_copy: bool = False,
) -> Sorted:
    """Of a column with two axes, which may be overwritten if it `is_copy`. By default, all places."""
    shape = rows, length = source.parts[0].shape[:2]
    result = room_to_sort(backend, source, values, positions, length if places is None else places)
    is_whole = result.shape == shape
    if is_whole and not positions and host_sort.suits(backend, source, words_of):
        host_sort.sort_rows(backend, result.values.parts[0], source.parts[0])
        return result
    words = result_type(backend, words_of, [source])
    capacity = ranking.capacity(backend.capabilities, 2)  # Each pass reads the places that the last one gave.
    if 0 in result.shape:
        pass
    elif length <= (_SHORT_BESIDE_TEAMS if capacity else _SHORT) or rows * length <= _FEW:
        _place(backend)(result, source, words_of, ndrange=shape)
    elif length <= capacity:
        together = min(capacity // length, ranking.DIGITS, -(-rows // backend.capabilities.compute_units))
        group = ranking.group_size(backend.capabilities)
        sizes = {"ndrange": -(-rows // together) * group, "workgroupsize": group}
        _sort_locally(backend)(result, source, words_of, together, capacity, **sizes)
    elif is_whole and not positions:
        _sort_in_passes(backend, words, result.values, source, words_of, False, is_copy)
    else:
        order = result.positions if is_whole else ki.allocate(backend, shape, np.int64)
        _sort_in_passes(backend, words, Column((order,)), source, words_of, True, is_copy and not values)
        if values or not is_whole:
            missing = Sorted(result.values, None) if is_whole else result
            _take(backend)(missing, source, order, ndrange=result.shape)
    return result


def take(backend: ki.Backend, source: Column, order: Any) -> Column:
    """From each row, the values at the positions in the one row of `order`."""
    result = room_to_sort(backend, source, True, False, order.shape[1])
    _take(backend)(result, source, order, ndrange=result.shape)
    return result.values


@kernel
def _take(result: Sorted, source: Column, order: Any) -> None:
    row, place = index()
    result.put(row, place, source, order[min(row, len(order) - 1), place])


class _Byte(NamedTuple):
    words_of: KeyWords
    number: int

    def __call__(self, value: Any) -> Any:
        return byte_of(self.words_of(value), self.number)


def _sort_in_passes(
    backend: ki.Backend, words: Any, result: Column, source: Column, words_of: KeyWords, *options: bool
) -> None:
    job: Any = result, source, words_of, *options
    if (size := sum(word.itemsize for word in words)) <= 4:  # Not worth a pass and a wait.
        _sort_by_bytes(tuple(range(size)), *job)
    else:
        backend.on_host(_sort_by_bytes_that_differ, _varying_bits(backend, source, words_of), job)


@ki.replayed
def _sort_by_bytes(
    numbers: tuple[int, ...], result: Column, source: Column, words_of: KeyWords, indices: bool, is_copy: bool
) -> None:
    digits = [_Byte(words_of, number) for number in numbers]
    radix.sort_rows(ki.get_backend(result.parts), result, source, digits, indices, is_copy)


def _varying_bits(backend: ki.Backend, source: Column, words_of: KeyWords) -> Any:
    """An array of the keys' bytes, from the least significant, each with the bits that differ among them."""
    found = reduce_columns(backend, _BothWays(words_of), _union, [source], source.parts[0].shape, None, None)
    varying = ki.allocate(backend, found.value_bytes() // 2, np.uint8)
    _spell_out(backend)(varying, found, ndrange=len(varying))
    return varying


@kernel
def _spell_out(varying: Any, found: Column) -> None:
    both = found.get(())
    words = tuple(map(operator.and_, both[: len(both) // 2], both[len(both) // 2 :]))
    varying[index()] = byte_of(words, index())


def _sort_by_bytes_that_differ(varying: Any, job: tuple[Any, ...]) -> None:
    # With equal keys, one pass still has to fill the result.
    _sort_by_bytes(tuple(np.flatnonzero(ki.to_numpy(varying)).tolist()) or (0,), *job)


class _BothWays(KeyWords):
    """The words and their complements, whose union over all keys has the bits that are ever 1, and ever 0."""

    def __call__(self, value: Any) -> tuple[Any, ...]:
        words = self.key(value)
        return (*words, *[~word for word in words])


def _union(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(operator.or_, a, b))


@kernel
def _place(result: Sorted, source: Column, words_of: Any) -> None:
    row, own = index()
    words, rank = words_of(source.get((row, own))), np.int32(0)
    for k in range(source.parts[0].shape[1]):
        other = words_of(source.get((row, k)))
        rank += precedes(other, words) | (other == words) & (k < own)
    if rank < result.shape[1]:
        result.put(row, rank, source, own)


@kernel(padding="run")
def _sort_locally(
    result: Sorted, source: Column, words_of: Any, together: int, capacity: ki.Static[int]
) -> None:
    """Sorts the positions in several rows as one, with the row as the last digit. The values stay put."""
    (rows, length), first = source.parts[0].shape[:2], index(Group) * together
    count = min(together, rows - first) * length
    own = range(ranking.item_in_group(), count, ki.get_local_size().x)
    digits, orders = ki.localmem(capacity, np.uint8), ki.localmem((2, capacity), np.uint16)
    size = sum(word.itemsize for word in words_of(source.first()))
    passes = size + (together > 1)

    def locate(at: Any) -> tuple[Any, Any]:
        row = np.uint32(at) // np.uint32(length)
        return row, np.uint32(at) - row * np.uint32(length)

    for number in range(passes):

        def look(at: int) -> tuple[Any, Any]:
            origin = orders[~number & 1, at] if number else np.uint16(at)  # noqa: B023
            return np.int32(digits[origin]), origin

        for at in own:
            row, k = locate(at)
            digit = byte_of(words_of(source.get((first + int(row), k))), number)
            digits[at] = np.uint8(digit if number < size else row)
        ki.barrier()
        ranking.rank_tile(count, lambda at: look(at)[0], look, orders[number & 1])
    for at in own:
        row, k = locate(at)
        if k < result.shape[1]:
            result.put(
                first + int(row), k, source, np.uint32(orders[~passes & 1, at]) - row * np.uint32(length)
            )
