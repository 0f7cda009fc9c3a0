"""`segmented_reduce`. No item's work grows with its segment, however uneven they are.

A *pyramid* holds the total of each block of values, then of each block of those, and so on. A block that an
offset *cuts* is left out. An item folds the ends of its segment, and takes the rest from the levels above.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import kernelinterface as ki

from .._indexing import index
from .._kernel import kernel
from .columns import Column, Template, allocate, convert, prepare, stored_type
from .elementwise import delivered, identity, room_for
from .folding import associative, tree, widened
from .lines import Lines, Runs, lines_of
from .reduction import folded_type, start_of, with_init

__kernel_library__ = "segmented_reduce"
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_BLOCK = 16
_SHORT = 2 * _BLOCK
"""A longer stretch holds a whole block with values on both sides."""
_FEW = _SHORT * _BLOCK
"""So many values in all are not worth a pyramid."""


@ki.algorithm
def segmented_reduce(
    op: Callable[[Any, Any], Any], x: Any, offsets: Any, axis: int = 0, init: Any = None, out: Any = None
) -> Any:
    """`reduce(op, x[offsets[k] : offsets[k + 1]], init=init)` for each `k`, along an axis.

    `offsets` has one entry more than there are segments, as the row pointers of a CSR matrix do.
    """
    backend, columns, shape = prepare(x)
    offsets = _checked_offsets(offsets)
    ki.get_backend((columns[0].parts, offsets))
    axis, count = normalize_axis_index(axis, len(shape)), len(offsets) - 1
    like = with_init(stored_type(columns[0].example()), init)
    final, wide = widened(associative(op, like), like)
    op = associative(op, wide)
    folded, _ = folded_type(backend, op, wide)
    new_shape = (*shape[:axis], count, *shape[axis + 1 :])
    like = folded if final is wide else final
    result = room_for(backend, out, like, new_shape, identity, op, [*columns, Column((offsets,))])
    if 0 not in new_shape:
        if not shape[axis]:  # No value is read, but a line must have an axis.
            columns, spread = [allocate(backend, new_shape, folded)], new_shape
        else:
            spread = shape
        lines, runs = lines_of(columns, spread, [axis], folded), Runs(count, _SHORT)
        pyramid = _pyramid(backend, op, lines, offsets) if shape[axis] > _FEW else None
        target = lines_of([result], new_shape, [axis], folded)
        starts = start_of(op, folded, init, False), start_of(op, folded, init, True)
        _fold_segments(backend)(
            target, op, lines, shape[axis], pyramid, offsets, runs, *starts, ndrange=runs.ndrange(lines)
        )
    return delivered(backend, out, result)


def _checked_offsets(offsets: Any) -> Any:
    _, (column,), shape = prepare(offsets)
    if column.template or column.parts[0].dtype.kind not in "iu":
        raise TypeError(f"offsets must be one array of integers, not of {column.parts[0].dtype}")
    if len(shape) != 1 or not shape[0]:
        raise ValueError(
            f"offsets must have one axis, and one entry more than the segments, not shape {shape}"
        )
    return column.parts[0]


def _pyramid(backend: ki.Backend, op: Any, lines: Lines, offsets: Any) -> Lines:
    """Its levels lie end to end."""
    sizes = [lines.length // _BLOCK]
    while sizes[-1] > _SHORT:
        sizes.append(sizes[-1] // _BLOCK)
    pyramid, is_cut = lines.scratch(backend, sum(sizes)), ki.zeros(backend, sum(sizes), np.bool_)
    _mark_cuts(backend)(is_cut, offsets, lines.length, ndrange=len(offsets))
    below, source, base, span = lines, 0, 0, _BLOCK
    for size in sizes:
        runs = Runs(size, span)
        _fold_blocks(backend)(
            pyramid, base, op, below, source, is_cut, offsets, runs, ndrange=runs.ndrange(lines)
        )
        below, source, base, span = pyramid, base, base + size, span * _BLOCK
    return pyramid


def _bounds(offsets: Any, first: int, second: int, length: int) -> tuple[int, int]:
    start, stop = np.int64(offsets[first]), np.int64(offsets[second])
    if not 0 <= start <= stop <= length:
        raise ValueError(
            f"offsets must not fall, and must lie from 0 to {length}, "
            f"but offsets[{first}] is {offsets[first]} and offsets[{second}] is {offsets[second]}"
        )
    return int(start), int(stop)


@kernel
def _mark_cuts(is_cut: Any, offsets: Any, length: int) -> None:
    """The first offset in a block marks it."""
    at = index()
    earlier, block = _bounds(offsets, max(at - 1, 0), at, length)
    base, size = 0, length
    while size > _SHORT:
        earlier, block, size = earlier // _BLOCK, block // _BLOCK, size // _BLOCK
        if earlier == block and at > 0:
            break
        if block < size:
            is_cut[base + block] = True
        base += size


@kernel
def _fold_blocks(
    pyramid: Lines, base: int, op: Any, below: Lines, source: int, is_cut: Any, offsets: Any, runs: Runs
) -> None:
    outer, block, inner = runs.locate(pyramid)
    is_inside = np.int64(offsets[0]) < block * runs.size < np.int64(offsets[-1])
    if is_inside and not is_cut[base + block]:
        values = [below.get(outer, source + block * _BLOCK + k, inner) for k in range(_BLOCK)]
        pyramid.put(outer, base + block, inner, tree(lambda a, b: below.fold(op, a, b), values))


@kernel
def _fold_segments(
    target: Lines,
    op: Any,
    lines: Lines,
    length: int,
    pyramid: Lines | None,
    offsets: Any,
    runs: Runs,
    first: Template | None,
    empty: Template | None,
) -> None:
    outer, number, inner = runs.locate(lines)
    start, stop = _bounds(offsets, number, number + 1, length)

    def fold(a: Any, b: Any) -> Any:
        return lines.fold(op, a, b)

    def run(level: Lines, start: int, stop: int) -> Any:
        total = level.get(outer, start, inner)
        for at in range(start + 1, stop):
            total = fold(total, level.get(outer, at, inner))
        return total

    if start == stop:
        if empty is None:
            raise ValueError(f"cannot reduce an empty segment without init: segment {number} is empty")
        total = convert(empty, empty()[0])
    else:
        is_long = stop - start > _SHORT
        up, down = _blocks_inside(start, stop)
        total = run(lines, start, up * _BLOCK if is_long else stop)
        if is_long and pyramid is None:
            for at in range(up * _BLOCK, stop, _BLOCK):
                total = fold(total, run(lines, at, min(at + _BLOCK, stop)))
        elif is_long and pyramid is not None:
            right, base, size = run(lines, down * _BLOCK, stop), 0, length // _BLOCK
            while down - up > _SHORT:
                start, stop = up, down
                up, down = _blocks_inside(start, stop)
                total = fold(total, run(pyramid, base + start, base + up * _BLOCK))
                right = fold(run(pyramid, base + down * _BLOCK, base + stop), right)
                base, size = base + size, size // _BLOCK
            total = fold(fold(total, run(pyramid, base + up, base + down)), right)
        if first is not None:
            total = fold(convert(first, first()[0]), total)
    target.put(outer, number, inner, total)


def _blocks_inside(start: int, stop: int) -> tuple[int, int]:
    """The range of those that hold neither the first value nor the last."""
    return start // _BLOCK + 1, (stop - 1) // _BLOCK
