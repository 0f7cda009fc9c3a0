"""`scan`: the total of each block, the scan of those, then each block from the total before it."""

import math
from collections.abc import Callable
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

import kernelinterface as ki

from .._indexing import Group, Local, groupsize, index
from .._kernel import kernel
from .columns import Column, Shape, allocate, prepare
from .elementwise import identity, result_type
from .folding import associative, widened
from .lines import Lines, Runs, enough_items, lines_of
from .reduction import first_runs, fold_runs, folded_type, narrowed

__kernel_library__ = "scan"
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_GROUP = 256
_LONGEST_RUN = 15
"""Runs in a tile are odd, so that items reach different banks of local memory."""
_LOCAL_BYTES = 20 * 1024
_ROWS_TILE, _SHORTEST_ROW = 4096, 5
_FEW = 4096
"""One core scans so many values in less time than further launches take."""


@ki.algorithm
def scan(op: Callable[[Any, Any], Any], x: Any, axis: int | None = -1) -> Any:
    """The inclusive scan of `x` along an axis, with an associative `op`. With None, of `x` flattened.

    A ufunc gives the type that its `accumulate` does.
    """
    backend, columns, shape = prepare(x)
    like = result_type(backend, identity, columns)
    final, wide = widened(associative(op, like), like)
    return narrowed(backend, scan_columns(backend, op, columns, shape, axis, wide), final, wide).result()


def scan_columns(
    backend: ki.Backend,
    op: Any,
    columns: list[Column],
    shape: Shape,
    axis: int | None,
    like: Any,
    f: Any = identity,
) -> Column:
    axes = range(len(shape)) if axis is None else [normalize_axis_index(axis, len(shape))]
    op = associative(op, like)
    like, _ = folded_type(backend, op, like)
    result = allocate(backend, shape, like)
    if 0 not in shape:
        scan_lines(
            backend, op, lines_of(columns, shape, axes, like, f), lines_of([result], shape, axes, like)
        )
    if axis is None:
        return result.view(lambda array, ndim: array.reshape(math.prod(shape), *array.shape[ndim:]))
    return result


def scan_lines(backend: ki.Backend, op: Any, lines: Lines, target: Lines) -> None:
    """`target` may be `lines` itself."""
    if size := _run_in_tile(backend, lines, target.columns[0]):
        return _scan_tiles(backend, op, lines, target, size)
    if rows := _rows_in_tile(backend, lines, target.columns[0]):
        sizes = {"ndrange": -(-lines.count // rows) * _GROUP, "workgroupsize": _GROUP}
        return _scan_rows(backend)(target, op, lines, rows, **sizes)
    is_short = backend.capabilities.serial_groups and lines.count * lines.length <= _FEW
    runs = (
        Runs(1, lines.length)
        if is_short or lines.count >= enough_items(backend)
        else first_runs(backend, lines)
    )
    before = None
    if runs.blocks > 1:
        before = fold_runs(backend, op, lines, runs)
        scan_lines(backend, op, before, before)
    _scan_run(backend)(target, op, lines, runs, before, ndrange=runs.ndrange(lines))


@kernel
def _scan_run(target: Lines, op: Any, lines: Lines, runs: Runs, before: Lines | None) -> None:
    outer, block, inner = runs.locate(lines)
    first = block * runs.size
    total = lines.get(outer, first, inner)
    if before is not None and block > 0:
        total = lines.fold(op, before.get(outer, block - 1, inner), total)
    target.put(outer, first, inner, total)
    for k in range(1, min(runs.size, lines.length - first)):
        total = lines.fold(op, total, lines.get(outer, first + k, inner))
        target.put(outer, first + k, inner, total)


def _rows_in_tile(backend: ki.Backend, lines: Lines, column: Column) -> int:
    """On a GPU, how many short lines go through local memory together. Else 0."""
    capabilities = backend.capabilities
    if capabilities.serial_groups or lines.inner or capabilities.max_group_size < _GROUP:
        return 0
    if column.value_bytes() * _ROWS_TILE > min(capabilities.max_local_memory, 2 * _LOCAL_BYTES):
        return 0
    return _ROWS_TILE // (lines.length | 1) if _SHORTEST_ROW <= lines.length < _GROUP and lines.outer else 0


@kernel(padding="run")
def _scan_rows(target: Lines, op: Any, lines: Lines, rows: int) -> None:
    """An item scans each line, in local memory, where an odd pitch keeps items to different banks."""
    first, length, pitch = index(Group) * rows, lines.length, lines.length | 1
    tile, count = lines.local(_ROWS_TILE), min(rows, lines.count - first)
    for at in range(index(Local), count * length, _GROUP):
        row, k = divmod(at, length)
        tile.put(row * pitch + k, lines.get(first + row, k, 0))
    ki.barrier()
    for row in range(index(Local), count, _GROUP):
        total = tile.get(row * pitch)
        for k in range(1, length):
            tile.put(row * pitch + k, total := lines.fold(op, total, tile.get(row * pitch + k)))
    ki.barrier()
    for at in range(index(Local), count * length, _GROUP):
        row, k = divmod(at, length)
        target.put(first + row, k, 0, tile.get(row * pitch + k))


def _run_in_tile(backend: ki.Backend, lines: Lines, column: Column) -> int:
    """On a GPU, long lines go through local memory, so that neighbours load neighbouring values. Else 0."""
    capabilities = backend.capabilities
    if (
        capabilities.serial_groups
        or lines.inner
        or lines.length < (_GROUP if lines.count > capabilities.compute_units else _LONGEST_RUN)
        or capabilities.max_group_size < _GROUP
    ):
        return 0
    # The group operation and the items' totals take up to four more values an item.
    size = min(capabilities.max_local_memory, _LOCAL_BYTES) // (_GROUP * max(column.value_bytes(), 4)) - 5
    return max(min(size - 1 | 1, _LONGEST_RUN if lines.length > 4 * _GROUP or not lines.outer else 3), 0)


def _scan_tiles(backend: ki.Backend, op: Any, lines: Lines, target: Lines, size: int) -> None:
    tiles = -(-lines.length // (_GROUP * size))
    sizes = {"ndrange": (lines.count, tiles * _GROUP), "workgroupsize": _GROUP}
    before = None
    if tiles > 1:
        before = lines.scratch(backend, tiles)
        _total_of_tile(backend)(before, op, lines, size, **sizes)
        scan_lines(backend, op, before, before)
    _scan_tile(backend)(target, op, lines, size, before, **sizes)


def _load_tile(lines: Lines, column: Column, size: int) -> tuple[Column, int, int]:
    """The tile in local memory, where it starts in its line, and its length."""
    (outer, number), item = index(Group), index(Local)[1]
    tile, first = column.local(_GROUP * size), number * _GROUP * size
    count = min(lines.length - first, _GROUP * size)
    # Past the end, the last value again: without a branch, all the loads are in flight together.
    values = [lines.get(outer, first + min(k * _GROUP + item, count - 1), 0) for k in range(size)]
    for k, value in enumerate(values):
        tile.put(k * _GROUP + item, value)
    ki.barrier()
    return tile, first, count


def _run_total(lines: Lines, op: Any, tile: Column, start: int, size: int, count: int) -> Any:
    total = tile.get(start)
    for k in ki.unroll(range(1, size)):
        if start + k < count:
            total = lines.fold(op, total, tile.get(start + k))
    return total


@kernel(padding="run")
def _total_of_tile(totals: Lines, op: Any, lines: Lines, size: ki.Static[int]) -> None:
    tile, _, count = _load_tile(lines, totals.columns[0], size)
    start = index(Local)[1] * size
    if start >= count:
        return
    total = ki.group_reduce(
        lambda a, b: lines.fold(op, a, b), _run_total(lines, op, tile, start, size, count)
    )
    if start == 0:
        outer, number = index(Group)
        totals.put(outer, number, 0, total)


@kernel(padding="run")
def _scan_tile(target: Lines, op: Any, lines: Lines, size: ki.Static[int], before: Lines | None) -> None:
    (outer, number), item = index(Group), index(Local)[1]
    tile, first, count = _load_tile(lines, target.columns[0], size)
    totals, start = target.columns[0].local(groupsize()[1]), item * size

    def fold_present(a: tuple[Any, bool], b: tuple[Any, bool]) -> tuple[Any, bool]:
        return (lines.fold(op, a[0], b[0]) if b[1] else a[0]), b[1]

    totals.put(
        item, ki.group_scan(fold_present, (_run_total(lines, op, tile, start, size, count), start < count))[0]
    )
    ki.barrier()
    if start < count:
        total = tile.get(start)
        if item > 0:
            total = lines.fold(op, totals.get(item - 1), total)
        tile.put(start, total)
        for k in ki.unroll(range(1, size)):
            if start + k < count:
                total = lines.fold(op, total, tile.get(start + k))
                tile.put(start + k, total)
    ki.barrier()
    carried = tile.get(0) if before is None else before.get(outer, max(number - 1, 0), 0)
    for k in ki.unroll(range(size)):
        if (at := k * _GROUP + item) < count:
            value = tile.get(at)
            value = lines.fold(op, carried, value) if before is not None and number > 0 else value
            target.put(outer, first + at, 0, value)
