"""NumPy's advanced indexing, by arrays of integers and masks. Reading copies, and writing goes in order."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import ir
from . import (
    arrays,
    calls,
    control,
    convert,
    copying,
    extents,
    indexing,
    kinds,
    looped,
    operators,
    small,
    temporaries,
)
from .context import Context
from .values import (
    NONE,
    Array,
    Constant,
    Indices,
    Number,
    Place,
    PyValue,
    Span,
    Tuple,
    describe,
    is_none,
    kind_of,
)

_ALL = Span(slice, (NONE, NONE, NONE), birth=0)


class _Picks(NamedTuple):
    """A subscript. Its arrays broadcast to a shape, which takes the place of the axes that they index."""

    view: Array
    """With the slices applied, and the indexed axes first."""
    positions: Sequence[PyValue]
    """For each of those, a checked index or an array of them."""
    first: int
    """How many of the other axes come ahead of the broadcast ones, in the result."""
    may_repeat: bool

    @property
    def rest(self) -> Sequence[ir.Value]:
        return self.view.shape[len(self.positions) :]

    def block(self, cx: Context) -> list[ir.Value]:
        return extents.broadcast(cx, [each.shape for each in self.positions if isinstance(each, Array)])

    def arranged(self, block: Sequence[ir.Value], rest: Sequence[ir.Value]) -> list[ir.Value]:
        """A shape of the result, or an index into it."""
        return [*rest[: self.first], *block, *rest[self.first :]]

    def leading(self, cx: Context, at: Indices, block: Sequence[ir.Value]) -> list[ir.Value]:
        return [convert.index(cx, looped.load(cx, each, at, block)) for each in self.positions]


def is_advanced(key: PyValue) -> bool:
    return any(map(small.is_array_like, indexing.entries_of(key)))


def get(cx: Context, array: Array, key: PyValue) -> PyValue:
    picks = _picks(cx, array, key)

    def gather(make: Callable[..., PyValue], *positions: PyValue) -> PyValue:
        given = picks._replace(positions=positions)
        block, first = given.block(cx), picks.first

        def element(at: Indices) -> PyValue:
            leading = given.leading(cx, at[first : first + len(block)], block)
            return arrays.load(cx, picks.view, [*leading, *at[:first], *at[first + len(block) :]])

        return make(cx, given.arranged(block, picks.rest), element)

    return small.by_size(
        cx,
        picks.positions,
        lambda *positions: gather(small.tabulate, *positions),
        lambda *positions: gather(looped.generate, *positions),
        lambda *shapes: (),
    )


def put(cx: Context, array: Array, key: PyValue, value: PyValue) -> None:
    _write(cx, array, key, [value], functools.partial(arrays.store, cx), False, operator.setitem)


def update(
    cx: Context,
    array: Array,
    key: PyValue,
    operands: Sequence[PyValue],
    combine: "copying.Combine",
    ufunc: np.ufunc | None = None,
) -> None:
    """An update of each element that is picked. Only the last of equal indices counts, but in `ufunc.at`."""
    if cx.on_host and not ufunc and not (isinstance(key, Array) and key.kind.sort == "b"):
        # A program has room for the new values, and so need not sort to find the last.
        given = [small.as_operand(cx, operand) for operand in operands]
        return put(cx, array, key, small.elementwise(cx, combine, get(cx, array, key), *given))

    def change(view: Array, at: Indices, *values: PyValue) -> None:
        copying.update_element(cx, view, at, lambda old: combine(old, *values))

    _write(cx, array, key, operands, change, not ufunc, ufunc and ufunc.at)


def _write(
    cx: Context,
    array: Array,
    key: PyValue,
    values: Sequence[PyValue],
    write: Callable[..., None],
    once: bool,
    on_arrays: Any,
) -> None:
    """`on_arrays` does the same to device arrays, if anything does."""
    arrays.require_writeable(cx, array)
    values = [copying.apart_from(cx, array, small.as_operand(cx, value)) for value in values]
    if isinstance(key, Array) and key.kind.sort == "b" and key.shape and all(map(kind_of, values)):
        return write_where(cx, array, key, lambda at: write(array, at, *values))
    picks = _picks(cx, array, key)
    block = picks.block(cx)
    shape = picks.arranged(block, picks.rest)
    for value in values:
        if isinstance(value, Array):
            copying.require_fit(cx, value.shape, shape)
    is_apart = not picks.may_repeat
    if on_arrays and cx.on_host and picks.may_repeat and not (cx.capabilities.host_arrays or picks.first):
        from . import delegation

        is_large = bool(block) and delegation.is_large(cx, block)
        if is_large and not (cx.levels and array.kind.sort in "fc"):
            return delegation.scatter(cx, on_arrays, picks.view, picks.positions, *values)
        if is_large and on_arrays == np.add.at and array.kind.dtype in cx.capabilities.atomics:
            write, is_apart = functools.partial(_accumulate, cx), True
        is_apart |= is_large and once
    counts = _last_of_each(cx, picks, block) if once and picks.may_repeat and block else Constant(True)
    # Unrolling both many entries and their rows would multiply the code.
    is_short = temporaries.is_small(small.pinned(cx, shape))
    visit = small.visit if is_short or not temporaries.is_small(small.pinned(cx, block)) else looped.each

    def entry(outer: Indices) -> None:
        leading = picks.leading(cx, outer, block)

        def element(inner: Indices) -> None:
            at = picks.arranged(outer, inner)
            write(picks.view, [*leading, *inner], *(looped.load(cx, value, at, shape) for value in values))

        is_last = operators.truth(cx, looped.load(cx, counts, outer, block))
        control.branch(cx, is_last, lambda: visit(cx, picks.rest, element), lambda: None)

    small.visit(cx, block, entry, in_order=not is_apart)


def _accumulate(cx: Context, view: Array, at: Indices, value: PyValue) -> None:
    """Only the passes of derivatives know this node."""
    (term,) = arrays.stored_parts(cx, value, view.kind)

    def add(place: Place) -> list[ir.Value]:
        cx.builder.emit(ir.Accumulate(place.buffer, arrays.offset_of(cx, place, at), term))
        return []

    arrays.at_place(cx, view, add)


def write_where(cx: Context, array: Array, mask: Array, write: Callable[[Indices], None]) -> None:
    """With no array of values to take in turn, the positions need not be found."""
    require_fit(cx, array, mask, 0)
    tests = copying.apart_from(cx, array, mask)
    assert isinstance(tests, Array)

    def element(at: Indices) -> None:
        is_set = operators.truth(cx, arrays.load(cx, tests, at[: len(mask.shape)]))
        control.branch(cx, is_set, lambda: write(at), lambda: None)

    small.visit(cx, array.shape, element)


def _last_of_each(cx: Context, picks: _Picks, block: Sequence[ir.Value]) -> PyValue:
    def number(at: Indices) -> PyValue:
        total = ir.const(ir.I64, 0)
        for index, length in zip(picks.leading(cx, at, block), picks.view.shape):
            total = cx.op("add", cx.op("mul", total, length), index)  # type: ignore[assignment]
        return Number(kinds.INT64, (total,))

    return calls.call_library(cx, "masks", "last_of_each", small.tabulate(cx, block, number))


def _picks(cx: Context, array: Array, key: PyValue) -> _Picks:
    entries = [_as_index(cx, entry) for entry in indexing.entries_of(key)]
    spare = len(array.shape) - sum(map(_axes_used, entries))
    plain: list[PyValue] = []
    axes: list[int] = []
    positions: list[PyValue] = []
    axis = placed = 0  # In the array, and in the view.
    for entry in entries:
        count = max(spare, 0) if indexing.is_ellipsis(entry) else _axes_used(entry)
        if isinstance(entry, Array) or kind_of(entry):
            axes += range(placed, placed + count)
            positions += _positions(cx, array, axis, entry) if spare >= 0 else ()
            plain += [_ALL] * count
        else:
            plain.append(entry)
        axis, placed = axis + count, placed + count + is_none(entry)
    view, _ = indexing.select(cx, array, Tuple(tuple(plain)))
    order = [*axes, *(other for other in range(len(view.shape)) if other not in axes)]
    advanced = [k for k, entry in enumerate(entries) if isinstance(entry, Array) or kind_of(entry)]
    are_adjacent = advanced[-1] - advanced[0] == len(advanced) - 1
    may_repeat = not any(isinstance(entry, Array) and entry.kind.sort == "b" for entry in entries)
    may_repeat |= sum(isinstance(entry, Array) for entry in entries) > 1
    return _Picks(arrays.transposed(view, order), positions, axes[0] * are_adjacent, may_repeat)


def _as_index(cx: Context, entry: PyValue) -> PyValue:
    if not small.is_array_like(entry):
        return entry
    is_empty = isinstance(entry, Tuple) and not entry.items
    array = calls.call(cx, Constant(np.asarray), [entry, *[Constant(np.int64)] * is_empty])
    assert isinstance(array, Array)
    if array.kind.sort not in "bi" or (array.kind.sort == "b" and not array.shape):
        raise cx.error(f"cannot index with {describe(array)}", "Use integers, or a mask that has an axis.")
    return array


def _axes_used(entry: PyValue) -> int:
    if isinstance(entry, Array) and entry.kind.sort == "b":
        return len(entry.shape)
    return not (is_none(entry) or indexing.is_ellipsis(entry))


def _nonzero(cx: Context, mask: Array) -> PyValue:
    """A program finds them once for all the arrays that a mask picks from."""
    block, count, found = cx.positions.get(mask, (None, 0, NONE))
    if block is cx.builder.block and mask.selector is None and not mask.places[0].buffer.source:
        if mask.places[0].buffer not in ir.summarise(block[count:]).written:
            return found
    found = calls.call(cx, Constant(np.nonzero), [mask])
    if cx.on_host:
        cx.positions[mask] = cx.builder.block, len(cx.builder.block), found
    return found


def _positions(cx: Context, array: Array, axis: int, entry: PyValue) -> Sequence[PyValue]:
    if isinstance(entry, Array) and entry.kind.sort == "b":
        require_fit(cx, array, entry, axis)
        found = _nonzero(cx, entry)
        assert isinstance(found, Tuple)
        return found.items

    def checked(index: PyValue) -> PyValue:
        return Number(kinds.INT64, (indexing.position(cx, array, axis, index),))

    return [small.elementwise(cx, checked, entry)]


def require_fit(cx: Context, array: Array, mask: Array, axis: int) -> None:
    lengths = array.shape[axis : axis + len(mask.shape)]
    fits: ir.Value = ir.const(ir.BOOL, len(lengths) == len(mask.shape))
    for a, b in zip(lengths, mask.shape):
        fits = fits if extents.same(cx, a, b) else cx.op("and", fits, cx.op("eq", a, b))
    shapes = ("tuple", *mask.shape), f" does not match `{array.name}` with shape ", ("tuple", *array.shape)
    cx.check(fits, IndexError, "a mask with shape ", *shapes)
