"""`view[...] = value`: broadcasting, any length, and the result that NumPy gives when the two overlap."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

import kernelinterface as ki

from .. import ir
from ..signature import Pinned
from . import arrays, extents, looped, small, temporaries, updates
from .context import Context
from .values import NONE, Array, Indices, Place, PyValue, Records, Tuple, describe, i64, kind_of

Combine: TypeAlias = Callable[..., PyValue]
"""Gives an element's new value, from its old one and the operands'. It takes small arrays too."""


def assign(cx: Context, dst: Array | Records, value: PyValue) -> None:
    if isinstance(dst, Records):
        return _assign_records(cx, dst, value)
    arrays.require_writeable(cx, dst)
    if kind_of(value):
        return _fill(cx, dst, value)
    if not small.is_array_like(value):
        raise cx.error(
            f"cannot store {describe(value)} in an array of {dst.dtype}",
            "Store a number, or an array or tuple of numbers.",
        )
    if not isinstance(value, Array) and not small.is_listed(cx, value):
        value = small.as_operand(cx, value)
    if not isinstance(value, Array) or temporaries.is_small(value.shape):
        return _assign_grid(cx, dst, small.grid_of(cx, value))

    def unrolled(to: Array, source: Array) -> PyValue:
        _assign_grid(cx, to, small.grid_of(cx, source))
        return NONE

    def loops(to: Array, source: Array) -> PyValue:
        operand = _operand(cx, to, source)
        looped.each(cx, looped.steady(cx, to.shape), lambda at: arrays.store(cx, to, at, operand(at)))
        return NONE

    if temporaries.is_small(dst.shape) or any(p.buffer in cx.births for x in (dst, value) for p in x.places):
        small.by_size(cx, [dst, value], unrolled, loops, lambda shape, _: shape)
    else:
        loops(dst, value)


def update(cx: Context, dst: Array, operands: Sequence[PyValue], combine: Combine) -> None:
    """`dst[...] = combine(dst, *operands)`, as an update of each element. Operands are numbers or arrays."""
    arrays.require_writeable(cx, dst)

    def unrolled(target: Array, *given: PyValue) -> PyValue:
        return updates.of_array(cx, target, lambda one: assign(cx, one, combine(one, *given)))

    def loops(target: Array, *given: PyValue) -> PyValue:
        elements = [_operand(cx, target, operand) for operand in given]

        def change(at: Indices) -> None:
            values = [element(at) for element in elements]
            update_element(cx, target, at, lambda old: combine(old, *values))

        looped.each(cx, looped.steady(cx, target.shape), change)
        return NONE

    small.by_size(cx, [dst, *operands], unrolled, loops)


def update_element(cx: Context, dst: Array, at: Indices, new: Callable[[PyValue], PyValue]) -> None:
    updates.of_array(cx, dst, lambda one: arrays.store(cx, one, at, new(arrays.load(cx, one, at))))


def require_fit(cx: Context, shape: Sequence[ir.Value], target: Sequence[ir.Value]) -> None:
    """Check that a value of this shape can be stored in an array of that one."""
    fits: ir.Value = ir.TRUE
    for length, room in zip(reversed(shape), [*reversed(target), *[i64(1)] * len(shape)]):
        fits = cx.op("and", fits, extents.stretches(cx, length, room))
    _mismatch(cx, fits, target, shape)


def apart_from(cx: Context, dst: Array, value: PyValue) -> PyValue:
    """A value that no store to `dst` can change. Fusion drops the copy where it sees that none would."""
    if not isinstance(value, Array):
        return value
    overlaps = any(may_overlap(cx, mine.buffer, its.buffer) for mine in dst.places for its in value.places)
    return looped.copy(cx, value) if overlaps else value


def _operand(cx: Context, dst: Array, value: PyValue) -> "looped.Element":
    if isinstance(value, Array):
        require_fit(cx, value.shape, dst.shape)
    value = apart_from(cx, dst, value)
    return lambda at: looped.load(cx, value, at, dst.shape)


def _fill(cx: Context, dst: Array, value: PyValue) -> None:
    if not temporaries.is_small(dst.shape):
        return looped.each(cx, dst.shape, lambda indices: arrays.store(cx, dst, indices, value))
    for index in np.ndindex(*small.shape_of(cx, dst)):
        arrays.store(cx, dst, [*map(i64, index)], value)


def _assign_records(cx: Context, dst: Records, value: PyValue) -> None:
    if isinstance(value, Records | Tuple) and len(value.items) != len(dst.items):
        raise cx.error(f"cannot store {len(value.items)} fields in a record of {len(dst.items)}")
    if isinstance(value, Tuple) and value.cls is list:
        raise cx.error("a record is stored from a tuple, not a list")
    for position, field in enumerate(dst.items):
        assign(cx, field, value.items[position] if isinstance(value, Records | Tuple) else value)


def _mismatch(cx: Context, fits: ir.Value, target: Sequence[ir.Value], shape: Sequence[ir.Value]) -> None:
    shapes = ("tuple", *shape), " into shape ", ("tuple", *target)
    cx.check(fits, ValueError, "could not broadcast input array from shape ", *shapes)


def _assign_grid(cx: Context, dst: Array, grid: "small.Grid") -> None:
    """Every element has been read already, so overlap does no harm."""
    original = [*map(i64, grid.shape)]
    while grid.ndim > len(dst.shape) and grid.shape[0] == 1:
        grid = grid.reshape(grid.shape[1:])
    if grid.ndim > len(dst.shape):
        _mismatch(cx, ir.FALSE, dst.shape, original)
    grid = grid.reshape((1,) * (len(dst.shape) - grid.ndim) + grid.shape)
    for extent, size in zip(dst.shape, grid.shape):
        if size != 1:
            _mismatch(cx, cx.op("eq", extent, size), dst.shape, original)
    if all(size != 1 for size in grid.shape) and dst.shape:
        small.try_shape(cx, dst)
    repeated = [axis for axis, size in enumerate(grid.shape) if size == 1]
    for index in np.ndindex(*grid.shape):
        corner = [*map(i64, index)]
        spread = arrays.view(
            dst,
            [dst.shape[axis] for axis in repeated],
            lambda p, at=corner: Place(
                p.buffer, arrays.offset_of(cx, p, at), tuple(p.strides[a] for a in repeated)
            ),  # type: ignore[misc]
        )
        _fill(cx, spread, grid[index])


def may_overlap(cx: Context, a: ir.Buffer, b: ir.Buffer) -> bool:
    """A guard keeps the answer true."""
    if a is b or a.source is None or b.source is None:
        return a is b
    overlap = a.source.through(ki.layouts.may_overlap, b.source)
    cx.example.guard("is", overlap, Pinned(cx.example[overlap]))
    return bool(cx.example[overlap])
