"""Small arrays. While it is computed with, one is a grid: a NumPy array of the values of its elements."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import ir
from . import arrays, convert, kinds, sequences, static
from .context import Context, NotStatic
from .kinds import Kind
from .relocate import SMALL
from .values import Array, Constant, Records, Span, Tuple, Value, describe, i64, kind_of, tuple_of

Grid: TypeAlias = Any

_LOOP_HINT = "Write a loop over its elements."


def is_array_like(value: Value) -> bool:
    return isinstance(value, Array | Tuple) or (isinstance(value, Span) and value.cls is range)


def try_shape(cx: Context, array: Array | Records) -> tuple[int, ...] | None:
    """The shape of an array that is small in this launch, on which the kernel is then specialised."""
    known = [
        static.peek(cx, extent) or static.peek(cx, cx.nominal_lengths.get(extent, extent))
        for extent in array.shape
    ]
    found = [extent for extent in known if extent]
    if len(found) < len(known) or not 0 <= math.prod(max(extent.const.value, 0) for extent in found) <= SMALL:
        return None
    shape = tuple(max(static.pin(cx, extent), 0) for extent in found)
    for extent, expected in zip(array.shape, shape):
        if (cx.checked or cx.debugging) and not static.peek(cx, extent):
            message = functools.partial(_cut_short, array.name, expected)
            cx.check(cx.op("eq", extent, expected), IndexError, message, extent)
    _pin_row_stride(cx, arrays.plain_arrays(array)[0], math.prod(shape))
    return shape


def _cut_short(name: str, expected: int, length: int) -> str:
    return f"a slice of {expected} elements runs past the end of `{name}`, and has only {length}"


def _pin_row_stride(cx: Context, array: Array, size: int) -> None:
    """Rows of an (n, 3) array that follow each other can be loaded without gathers."""
    for place in array.places:
        per_element = array.dtype.itemsize // place.buffer.element.size
        for _, stride in place.buffer.geometry:
            if isinstance(stride, ir.Param) and size > 1 and cx.example[stride.source] == size * per_element:
                cx.example.pin(stride.source)


def shape_of(cx: Context, array: Array | Records) -> tuple[int, ...]:
    shape = try_shape(cx, array)
    if shape is None:
        if all(static.peek(cx, extent) for extent in array.shape):
            raise cx.error(
                f"`{array.name}` is too large to compute with as a whole: the limit is {SMALL} elements",
                _LOOP_HINT,
            )
        message = (
            f"to compute with `{array.name}` as a whole, its shape must be known when the kernel is launched"
        )
        raise NotStatic(cx.error(message, _LOOP_HINT))
    return shape


def require_small(cx: Context, shape: Sequence[int]) -> None:
    if math.prod(shape) > SMALL:
        raise cx.error(
            f"an array of shape {tuple(shape)} is too large: a small array has at most {SMALL} elements",
            "Use ka.private(shape, dtype), and loops.",
        )


def build(shape: tuple[int, ...], element: Callable[[tuple[int, ...]], Value]) -> Grid:
    grid = np.empty(shape, object)
    for index in np.ndindex(*shape):
        grid[index] = element(index)
    return grid


def grid_of(cx: Context, value: Value) -> Grid:
    """The elements of an array, a number, or nested sequences of them, as they are."""
    if isinstance(value, Array):
        return build(shape_of(cx, value), lambda index: arrays.load(cx, value, [*map(i64, index)]))
    if kind_of(value):
        return build((), lambda _: value)
    if not is_array_like(value):
        raise cx.error(f"expected a number or an array of numbers, not {describe(value)}")
    rows = [grid_of(cx, item) for item in sequences.items(cx, value)]
    if len({row.shape for row in rows}) > 1:
        raise cx.error("the rows of this array differ in shape")
    return np.stack(rows) if rows else np.empty(0, object)


def kind_of_array(cx: Context, value: Value) -> Kind:
    """The kind of `np.array(value)`."""
    if isinstance(value, Array):
        return value.kind
    if isinstance(value, Tuple):
        found = [kind_of_array(cx, item) for item in value.items] or [kinds.FLOAT64]
        if any(kinds.mixes_signs(a, b) for a in found for b in found):
            raise cx.error("cannot put np.uint64 and signed integers in one array", "Give a dtype.")
        return functools.reduce(kinds.promote, found)
    return (
        kinds.INT64
        if isinstance(value, Span)
        else kinds.strong(convert.require_kind(cx, value, "an array").dtype)
    )


def typed_grid(cx: Context, value: Value) -> Grid:
    """The grid of `np.asarray(value)`; but a number stays as it is, and may be weak."""
    grid = grid_of(cx, value)
    if isinstance(value, Array) or not grid.shape:
        return grid
    kind = kind_of_array(cx, value)
    return build(grid.shape, lambda index: convert.for_store(cx, grid[index], kind))


def new(cx: Context, grid: Grid, kind: Kind | None = None) -> Array:
    """A small array. Without `kind`, the elements must all have one."""
    require_small(cx, grid.shape)
    if kind is None:
        if not grid.size:
            raise cx.error("cannot compute with an empty array")
        kind = kinds.strong(convert.require_kind(cx, grid.flat[0]).dtype)
    array = arrays.allocate(cx, ir.Space.PRIVATE, grid.shape, kind.dtype, "<array>")
    assert isinstance(array, Array)
    for index in np.ndindex(*grid.shape):
        arrays.store(cx, array, [*map(i64, index)], grid[index])
    return array


def result(cx: Context, grid: Grid) -> Value:
    """As NumPy gives a result: with no axes, it is a scalar."""
    return new(cx, grid) if grid.shape else grid[()]


def broadcast(cx: Context, *grids: Grid) -> Sequence[Grid]:
    try:
        require_small(cx, np.broadcast_shapes(*(grid.shape for grid in grids)))
    except ValueError:
        shapes = " and ".join(str(grid.shape) for grid in grids)
        raise cx.error(f"operands could not be broadcast together with shapes {shapes}") from None
    return np.broadcast_arrays(*grids)


def elementwise(cx: Context, function: Callable[..., Value], *args: Value) -> Value:
    if not any(map(is_array_like, args)):
        return function(*args)
    grids = broadcast(cx, *(typed_grid(cx, arg) for arg in args))
    results = build(grids[0].shape, lambda index: function(*(grid[index] for grid in grids)))
    first = next(iter(results.flat), Constant(None))
    if not isinstance(first, Tuple):
        return result(cx, results)
    columns = zip(*(item.items for item in results.flat))
    return tuple_of(result(cx, np.array(column, object).reshape(results.shape)) for column in columns)
