"""Writing through arrays of indices, which may repeat, and through masks.

A *cell* is what one index chooses. Where the order of a cell's writes matters, they are put in order by a
table of each cell's last writer, or by a stable sort if the cells far outnumber the indices.
"""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

from .._indexing import Cartesian, Global, index
from .._kernel import kernel
from .._space import ravel
from .columns import Column, arrange, memory_order, prepare
from .elementwise import writable_arrays
from .gathering import Choice, Places, each
from .lines import Lines, index_type
from .sorting import argsort
from .tabulating import tabulate

__kernel_library__ = "scatter"
__kernel_inbounds__ = True

_CELLS_PER_INDEX, _FEW_CELLS = 8, 1 << 14
"""A table may have so many cells, and so stays in proportion to the indices."""
_ANY_ORDER = (
    *(np.add, np.subtract, np.minimum, np.maximum, np.fmin, np.fmax),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor),
)


@ki.replayed
def scatter(choice: Choice, values: Any, distinct: bool = False) -> None:
    """`array[indices] = values`, for values of the array's dtype. Of equal indices, the last one wins.

    `distinct` promises that there are none.
    """
    if not (job := _prepared(choice, values)):
        return
    backend, places, lines = job
    sizes = {"ndrange": each(lines).ndrange(lines)}
    steps = lines.columns[0].parts[0].strides[len(lines.outer) :][: len(lines.along)]
    position = index_type(places.length)
    if distinct or not any(steps):  # Then a cell's writers agree.
        _store(backend)(places, lines, None, **sizes)
    elif np.dtype(position) in backend.capabilities.atomics and (
        math.prod(places.extents) <= _CELLS_PER_INDEX * places.length + _FEW_CELLS
    ):
        writers = ki.zeros(backend, places.extents, position)
        _claim(backend)(writers, places, ndrange=places.length)
        _store(backend)(places, lines, writers, **sizes)
    else:
        _store_last(backend)(places, lines, _by_cell(backend, places), **sizes)


@ki.replayed
def update(choice: Choice, f: Any, values: Any) -> None:
    """For each index in turn, `array[index] = f(array[index], value)`.

    A bare ufunc promises that the values have the array's dtype, which lets some use atomics in any order.
    """
    if not (job := _prepared(choice, values)):
        return
    backend, places, lines = job
    sizes = {"ndrange": each(lines).ndrange(lines)}
    if isinstance(f, np.ufunc) and f in _ANY_ORDER and _has_atomic(backend, f, choice.array):
        _update_at_once(backend)(places, f, lines, **sizes)
    else:
        _update_in_turn(backend)(places, f, lines, _by_cell(backend, places), **sizes)


@ki.replayed
def store_where(array: Any, mask: Any, values: Any) -> None:
    """`array[...] = where(mask, values, array)`, with no store where the mask is false."""
    backend = ki.get_backend((array, mask, values))
    writable_arrays(backend, array)
    _, columns, shape = prepare(array, _apart(mask, array), _apart(values, array))
    if 0 not in shape:
        views, (extents,) = arrange(columns, shape, memory_order(columns[0], shape, range(len(shape))))
        _store_where(backend)(*views, ndrange=extents)


def _apart(read: Any, written: Any) -> Any:
    return read.copy() if ki.layouts.may_overlap(read, written) else read


def _prepared(choice: Choice, values: Any) -> tuple[ki.Backend, Places, Lines] | None:
    backend = ki.get_backend((choice.array, choice.indices, values))
    writable_arrays(backend, choice.array)
    if 0 in choice.shape:
        return None
    choice = choice._replace(indices=tuple(_apart(indices, choice.array) for indices in choice.indices))
    return backend, choice.places(), choice.lines(_apart(values, choice.array))


def _has_atomic(backend: ki.Backend, f: np.ufunc, array: Any) -> bool:
    dtype = array.dtype
    if dtype.kind == "c" and f in (np.add, np.subtract):
        dtype = np.dtype(f"f{dtype.itemsize // 2}")
    word = dtype if dtype.itemsize >= 4 else np.dtype(np.uint32)
    return word in backend.capabilities.atomics and ki.layouts.layout_of(array).aligned


def _by_cell(backend: ki.Backend, places: Places) -> Any:
    """The indices' positions, with those of each cell together and in order."""
    dtype = index_type(math.prod(places.extents))
    return argsort(tabulate(backend, (places.length,), dtype, _cell_number, places))


def _cell_number(at: tuple[int], places: Places) -> int:
    return ravel(places.cell(at[0]), places.extents)


@kernel
def _claim(writers: Any, places: Places) -> None:
    ki.atomic_max(writers, places.cell(index()), writers.dtype.type(index()))


@kernel
def _store(places: Places, values: Lines, writers: Any) -> None:
    outer, k, inner = each(values).locate(values)
    cell = places.cell(k)
    if writers is None or writers[cell] == k:
        places.array[places.element(outer, cell, inner)] = values.get(outer, k, inner)


@kernel(disjoint=True)
def _store_last(places: Places, values: Lines, order: Any) -> None:
    outer, turn, inner = each(values).locate(values)
    k = int(order[turn])
    cell = places.cell(k)
    if turn + 1 == len(order) or places.cell(int(order[turn + 1])) != cell:
        places.array[places.element(outer, cell, inner)] = values.get(outer, k, inner)


@kernel
def _update_at_once(places: Places, f: Any, values: Lines) -> None:
    outer, k, inner = each(values).locate(values)
    array, at, value = places.array, places.element(outer, places.cell(k), inner), values.get(outer, k, inner)
    array[at] = f(array[at], value)


@kernel(disjoint=True)
def _update_in_turn(places: Places, f: Any, values: Lines, order: Any) -> None:
    """The first of a cell's indices does the work of all."""
    outer, turn, inner = each(values).locate(values)
    cell = places.cell(int(order[turn]))
    if turn == 0 or places.cell(int(order[turn - 1])) != cell:
        at = places.element(outer, cell, inner)
        total = places.array[at]
        while turn < len(order) and places.cell(int(order[turn])) == cell:
            total = f(total, values.get(outer, int(order[turn]), inner))
            turn += 1
        places.array[at] = total


@kernel(disjoint=True)
def _store_where(target: Column, mask: Column, values: Column) -> None:
    at = index(Global, Cartesian)
    if mask.get(at):
        target.put(at, values.get(at))
