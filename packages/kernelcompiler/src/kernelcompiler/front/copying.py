"""`view[...] = value`: broadcasting, any length, and the result that NumPy gives when the two overlap."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

import kernelinterface as ki

from .. import ir
from ..signature import Pinned, exact
from . import arrays, control, small, static, updates
from .context import Context
from .relocate import SMALL
from .values import Array, Place, PyValue, Records, Tuple, describe, i64, kind_of

Combine: TypeAlias = Callable[[PyValue, PyValue], PyValue]
"""Gives an element's new value, from its old one and the operand's."""

_MAX_STAGED_BYTES = 16 * 1024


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
    if not isinstance(value, Array) or _is_constant(value.shape):
        return _assign_grid(cx, dst, small.grid_of(cx, value))
    if _is_constant(dst.shape) and (small.try_shape(cx, value) is not None):
        return _assign_grid(cx, dst, small.grid_of(cx, value))
    _copy(cx, dst, value, None)


def update(cx: Context, dst: Array, operand: PyValue, combine: Combine) -> None:
    """`dst op= operand`, with loops. The operand is a number or an array."""
    if isinstance(operand, Array):
        return _copy(cx, dst, operand, combine)
    arrays.visit_all(cx, dst.shape, lambda indices: _put(cx, dst, indices, operand, combine))


def _put(cx: Context, dst: Array, indices: "arrays.Indices", value: PyValue, combine: Combine | None) -> None:
    if combine is None:
        return arrays.store(cx, dst, indices, value)
    with updates.whole(cx):
        arrays.store(cx, dst, indices, combine(arrays.load(cx, dst, indices), value))


def _is_constant(shape: Sequence[ir.Value]) -> bool:
    sizes = [extent.value for extent in shape if isinstance(extent, ir.Const)]
    return len(sizes) == len(shape) and math.prod(sizes) <= SMALL


def _fill(cx: Context, dst: Array, value: PyValue) -> None:
    if not _is_constant(dst.shape):
        return arrays.visit_all(cx, dst.shape, lambda indices: arrays.store(cx, dst, indices, value))
    for index in np.ndindex(*small.shape_of(cx, dst)):
        arrays.store(cx, dst, [*map(i64, index)], value)


def _assign_records(cx: Context, dst: Records, value: PyValue) -> None:
    if isinstance(value, Records | Tuple) and len(value.items) != len(dst.items):
        raise cx.error(f"cannot store {len(value.items)} fields in a record of {len(dst.items)}")
    if isinstance(value, Tuple) and value.cls is list:
        raise cx.error("a record is stored from a tuple, not a list")
    for position, field in enumerate(dst.items):
        assign(cx, field, value.items[position] if isinstance(value, Records | Tuple) else value)


def _mismatch(cx: Context, fits: ir.Value, dst: Array, shape: Sequence[ir.Value]) -> None:
    shapes = ("tuple", *shape), " into shape ", ("tuple", *dst.shape)
    cx.check(fits, ValueError, "could not broadcast input array from shape ", *shapes)


def _assign_grid(cx: Context, dst: Array, grid: "small.Grid") -> None:
    """Every element has been read already, so overlap does no harm."""
    original = [*map(i64, grid.shape)]
    while grid.ndim > len(dst.shape) and grid.shape[0] == 1:
        grid = grid.reshape(grid.shape[1:])
    if grid.ndim > len(dst.shape):
        _mismatch(cx, ir.FALSE, dst, original)
    grid = grid.reshape((1,) * (len(dst.shape) - grid.ndim) + grid.shape)
    for extent, size in zip(dst.shape, grid.shape):
        if size != 1:
            _mismatch(cx, cx.op("eq", extent, size), dst, original)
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


def _broadcast(cx: Context, src: Array, dst: Array) -> Array:
    shape, extra = src.shape, max(len(src.shape) - len(dst.shape), 0)
    fits: ir.Value = ir.TRUE
    for extent, target in zip(reversed(shape), [*reversed(dst.shape), *[i64(1)] * extra]):
        fits = cx.op("and", fits, cx.op("or", cx.op("eq", extent, target), cx.op("eq", extent, 1)))
    _mismatch(cx, fits, dst, shape)

    def move(place: Place) -> Place:
        strides = [
            stride
            if _same(cx, extent, target)
            else cx.builder.select(cx.op("eq", extent, target), stride, i64(0))
            for extent, target, stride in zip(reversed(shape), reversed(dst.shape), reversed(place.strides))
        ]
        return place._replace(strides=(i64(0),) * (len(dst.shape) - len(strides)) + tuple(reversed(strides)))

    return arrays.view(src, dst.shape, move)


def _same(cx: Context, a: ir.Value, b: ir.Value) -> bool:
    """Whether two extents are equal in this launch, and so, by a guard, in every one."""
    if a is not b and isinstance(a, ir.Param) and isinstance(b, ir.Param):
        gap = exact("sub", a.source, b.source)
        if cx.example[gap] == 0:
            cx.example.guard("between", gap, (0, 0))
            return True
    return a is b


def _copy(cx: Context, dst: Array, src: Array, combine: Combine | None) -> None:
    given, src = src, _broadcast(cx, src, dst)
    pairs = [(d, s) for d in dst.places for s in src.places if may_overlap(cx, d.buffer, s.buffer)]
    if not pairs:
        return _loop(cx, dst, src, combine)
    to, origin = pairs[0]
    simple = len(dst.places) == len(src.places) == 1 and dst.kind is src.kind
    is_one_run = simple and to.buffer is origin.buffer and len(dst.shape) == 1
    if is_one_run and to.strides == origin.strides:
        return _move(cx, dst, src, combine)
    if is_one_run and to.strides == given.places[0].strides:  # The lengths are equal, or the source's is 1.

        def repeat() -> None:
            value = arrays.load(cx, given, [i64(0)])
            arrays.visit_all(cx, dst.shape, lambda indices: _put(cx, dst, indices, value, combine))

        is_whole = cx.op("eq", given.shape[0], dst.shape[0])
        return control.branch(cx, is_whole, lambda: _move(cx, dst, given, combine), repeat)
    message = f"`{dst.name}` and `{src.name}` overlap, and are too large to copy through a temporary array"
    known = [found for extent in dst.shape if (found := static.nominal(cx, extent))]
    nbytes = math.prod(extent.const.value for extent in known) * src.dtype.itemsize
    if len(known) == len(dst.shape) and nbytes <= _MAX_STAGED_BYTES:
        room = tuple(static.pin(cx, extent) for extent in known)
        for extent, size in zip(dst.shape, room):
            cx.check(cx.op("le", extent, size), ValueError, message)
        temporary = arrays.allocate(cx, ir.Space.PRIVATE, room, src.dtype, src.name)
        assert isinstance(temporary, Array)
        shape = [i64(size) if static.peek(cx, extent) else extent for extent, size in zip(dst.shape, room)]
        staged = arrays.with_shape(temporary, shape)
        _loop(cx, staged, src, None)
        return _loop(cx, dst, staged, combine)
    for to, origin in pairs:
        cx.check(_is_harmless(cx, dst, to, src, origin), ValueError, message)
    _loop(cx, dst, src, combine)


def _loop(cx: Context, dst: Array, src: Array, combine: Combine | None) -> None:
    arrays.visit_all(
        cx, dst.shape, lambda indices: _put(cx, dst, indices, arrays.load(cx, src, indices), combine)
    )


def _move(cx: Context, dst: Array, src: Array, combine: Combine | None) -> None:
    """Along one axis with one stride, it is enough to start at the right end."""
    (to,), (origin,) = dst.places, src.places
    backwards = cx.op("eq", cx.op("lt", origin.offset, to.offset), cx.op("lt", 0, to.strides[0]))
    last = cx.op("sub", dst.shape[0], 1)

    def step(indices: Sequence[ir.Value]) -> None:
        index = [cx.builder.select(backwards, cx.op("sub", last, indices[0]), indices[0])]
        _put(cx, dst, index, arrays.load(cx, src, index), combine)

    arrays.visit_all(cx, dst.shape, step)


def may_overlap(cx: Context, a: ir.Buffer, b: ir.Buffer) -> bool:
    """A guard keeps the answer true."""
    if a is b or a.source is None or b.source is None:
        return a is b
    overlap = a.source.through(ki.layouts.may_overlap, b.source)
    cx.example.guard("is", overlap, Pinned(cx.example[overlap]))
    return bool(cx.example[overlap])


def _is_harmless(cx: Context, dst: Array, to: Place, src: Array, origin: Place) -> ir.Value:
    """Whether two views are apart, or the very same."""
    shift = i64(0)
    if to.buffer is not origin.buffer and to.buffer.source and origin.buffer.source:
        shift = cx.param(to.buffer.source.through(ki.layouts.byte_distance, origin.buffer.source), ir.I64)
    mine, theirs = _in_bytes(cx, to, i64(0)), _in_bytes(cx, origin, shift)
    (low, high), (other_low, other_high) = _span(cx, dst, mine), _span(cx, src, theirs)
    apart = cx.op("or", cx.op("le", high, other_low), cx.op("le", other_high, low))
    same: ir.Value = ir.const(ir.BOOL, dst.dtype.itemsize == src.dtype.itemsize)
    for a, b in zip(mine, theirs):
        same = cx.op("and", same, cx.op("eq", a, b))
    return cx.op("or", cx.op("or", apart, same), cx.op("eq", arrays.size_of(cx, dst.shape), 0))


def _in_bytes(cx: Context, place: Place, shift: ir.Value) -> list[ir.Value]:
    start, *strides = (
        cx.op("mul", value, place.buffer.element.size) for value in (place.offset, *place.strides)
    )
    return [cx.op("add", start, shift), *strides]


def _span(cx: Context, array: Array, address: list[ir.Value]) -> tuple[ir.Value, ir.Value]:
    low, high = address[0], cx.op("add", address[0], array.dtype.itemsize)
    for extent, stride in zip(array.shape, address[1:]):
        reach = cx.op("mul", cx.op("sub", extent, 1), stride)
        low, high = cx.op("add", low, cx.op("min", reach, 0)), cx.op("add", high, cx.op("max", reach, 0))
    return low, high
