"""`unique`: sort, and pack the *head* of each run of equal values."""

import functools
import operator
from typing import Any

import numpy as np

import kernelinterface as ki

from .._indexing import index
from .._kernel import kernel
from .columns import Column, allocate, prepare, stored_type, template_of
from .elementwise import identity
from .keys import KeyWords, ordered_bits
from .lines import Lines, index_type
from .packing import Packing, packing_of, trimmed, trimmed_column
from .sorting import Sorted, as_rows, sorted_rows, take

__kernel_library__ = "unique"
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_ASCENDING = KeyWords(identity)


@ki.algorithm
def unique(
    x: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """As `np.unique`: the distinct values, or slices along an axis, in order. It waits to learn how many.

    With options it gives a tuple, which goes on with each value's first position, each element's place among
    the values, and each value's count. The values are in order whatever `sorted` says.
    """
    backend, (column,), shape = prepare(x)
    source, is_copy = as_rows(backend, column, shape, axis)  # Its columns are what is compared.
    rows, length = source.parts[0].shape
    if rows == 1:
        wants_order = bool(return_index or return_inverse)
        ordered, order = sorted_rows(backend, source, _ASCENDING, True, wants_order, is_copy=is_copy)
    else:
        ordered, order = _sorted_columns(backend, source)
    del source

    axis = axis if axis is None else operator.index(axis) % len(shape)
    others = () if axis is None else (*shape[:axis], *shape[axis + 1 :])
    is_number = not column.template and not column.parts[0].dtype.names
    joins_nan, position = bool(equal_nan) and is_number and not others, index_type(length)
    packing = packing_of(backend, _Heads((ordered,), (), (length,), (), joins_nan, template_of(position(0))))
    room = packing.room(rows * column.value_bytes() + 8 * (bool(return_index) + bool(return_counts)))
    values = allocate(backend, (room, *others), stored_type(column.example()))
    firsts = ki.allocate(backend, room, np.int64) if return_index else None
    inverse = ki.allocate(backend, length, np.int64) if return_inverse else None
    starts = ki.allocate(backend, room, position) if return_counts else None
    flat = values.view(lambda array, _: array.reshape(room, rows))
    _pack_heads(backend)(flat, firsts, inverse, starts, order, packing, **packing.sizes(packing.chosen))
    counts = ki.allocate(backend, room, np.int64) if return_counts else None
    if return_counts:
        _count_runs(backend)(counts, starts, packing.total, length, ndrange=room)
    if inverse is not None and axis is None:
        inverse = inverse.reshape(shape)
    return backend.on_host(_finish, packing.total, values, axis, firsts, inverse, counts)


def _finish(total: Any, column: Column, axis: int | None, firsts: Any, inverse: Any, counts: Any) -> Any:
    if axis:
        order = [*range(1, axis + 1), 0, *range(axis + 1, column.parts[0].ndim)]
        values = column.view(lambda array, _: trimmed(array, total.item()).transpose(order)).result()
    else:
        values = trimmed_column(column, total)
    if firsts is None and inverse is None and counts is None:
        return values
    count = values.shape[axis or 0] if column.template is None else total.item()
    firsts, counts = (None if array is None else trimmed(array, count) for array in (firsts, counts))
    return values, *[array for array in (firsts, inverse, counts) if array is not None]


def _sorted_columns(backend: ki.Backend, source: Column) -> Sorted:
    """As by `np.lexsort`, but the first row decides first. The positions have one row."""
    rows, length = source.parts[0].shape
    keys = source if rows else Column((ki.zeros(backend, (1, length), np.uint8),))
    order = None
    for row in reversed(range(max(rows, 1))):
        own = keys.view(lambda array, _: array[row : row + 1])  # noqa: B023
        own = own if order is None else take(backend, own, order)
        moves = sorted_rows(backend, own, _ASCENDING, False, True).positions
        order = moves if order is None else take(backend, Column((order,)), moves).parts[0]
    return Sorted(take(backend, source, order), order)


def _rows(column: Column) -> range:
    """Mostly there is one, which needs no loop."""
    return range(1) if ki.static(len(column.parts[0]) == 1) else range(len(column.parts[0]))


class _Heads(Lines):
    """1 where a column of sorted rows differs from the one before. `f` says whether NaNs are equal."""

    def get(self, outer: int, k: int, inner: int) -> Any:
        is_head, (ordered,) = k == 0, self.columns
        for row in _rows(ordered):
            earlier, value = ordered.get((row, max(k - 1, 0))), ordered.get((row, k))
            has_nan = functools.reduce(operator.or_, [leaf != leaf for leaf in ki.leaves(earlier)])
            is_head |= bool(not self.f if has_nan else ordered_bits(earlier) != ordered_bits(value))
        return self.template()[0].dtype.type(is_head)


@kernel(padding="skip")
def _pack_heads(values: Column, firsts: Any, inverse: Any, starts: Any, order: Any, packing: Packing) -> None:
    number, (ordered,) = packing.before(index()), packing.chosen.columns
    for at in packing.run(index()):
        if packing.chosen.get(0, at, 0):
            for row in _rows(ordered):
                values.put((number, row), ordered.get((row, at)))
            if firsts is not None:
                firsts[number] = order[0, at]
            if starts is not None:
                starts[number] = at
            number += 1
        if inverse is not None:
            inverse[order[0, at]] = number - 1


@kernel
def _count_runs(counts: Any, starts: Any, total: Any, length: int) -> None:
    number = index()
    if number < total[0]:
        counts[number] = (int(starts[number + 1]) if number + 1 < total[0] else length) - int(starts[number])
