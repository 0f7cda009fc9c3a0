"""Small arrays. While it is computed with, one is a grid: a NumPy array of the values of its elements."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import ir
from . import arrays, classes, control, convert, kinds, sequences, static
from .context import Context, NotStatic
from .kinds import Kind
from .relocate import SMALL
from .values import Array, Constant, PyValue, Records, Span, Tuple, describe, i64, kind_of, tuple_of

Grid: TypeAlias = Any

_LOOP_HINT = "Write a loop over its elements."
_MAX_CHANGES = 3  # Of a shape, after which a loop serves all shapes, where one will do.


def is_array_like(value: PyValue) -> bool:
    return isinstance(value, Array | Tuple) or (isinstance(value, Span) and value.cls is range)


def _known_shape(cx: Context, array: Array | Records) -> "list[static.Known] | None":
    """Of an array that is small in this launch. A slice counts as if the array's end did not cut it short."""
    known = [static.nominal(cx, extent) for extent in array.shape]
    found = [extent for extent in known if extent]
    return found if found == known and _count(extent.const.value for extent in found) <= SMALL else None


def _specialise(cx: Context, array: Array | Records, known: "list[static.Known]") -> tuple[int, ...]:
    shape = tuple(max(static.pin(cx, extent), 0) for extent in known)
    _pin_row_stride(cx, arrays.plain_arrays(array)[0], math.prod(shape))
    return shape


def _slice_lengths(cx: Context, array: Array | Records, shape: Sequence[int]) -> list[tuple[ir.Value, int]]:
    """The extents that may be less than `shape` says, each with what it says."""
    return [(extent, size) for extent, size in zip(array.shape, shape) if not static.peek(cx, extent)]


def try_shape(cx: Context, array: Array | Records) -> tuple[int, ...] | None:
    """The shape of an array that is small in this launch, on which the kernel is then specialised."""
    if (known := _known_shape(cx, array)) is None:
        return None
    shape = _specialise(cx, array, known)
    for extent, size in _slice_lengths(cx, array, shape):
        static.require_nominal(cx, extent, i64(size), f"a length of `{array.name}`")
    return shape


def unrolled_or_looped(
    cx: Context, operands: Sequence[Array], unrolled: Callable[..., PyValue], looped: Callable[..., PyValue]
) -> PyValue:
    """Call one of two equivalent functions on the operands: the loop, unless they are small and steady."""
    shapes = [known for operand in operands if (known := _known_shape(cx, operand)) is not None]
    sources = (source for known in shapes for extent in known for source in extent.sources)
    if len(shapes) < len(operands) or any(cx.has_changed(source, _MAX_CHANGES) for source in sources):
        return looped(*operands)
    views = []
    is_whole: ir.Value = ir.TRUE
    for operand, known in zip(operands, shapes):
        shape = _specialise(cx, operand, known)
        views.append(arrays.with_shape(operand, [*map(i64, shape)]))
        for extent, size in _slice_lengths(cx, operand, shape):
            is_whole = cx.op("and", is_whole, cx.op("eq", extent, size))
    return control.branch_value(cx, is_whole, lambda: unrolled(*views), lambda: looped(*operands))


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


def _count(shape: Iterable[int]) -> int:
    """The elements; but an empty axis does not excuse a long one, since reducing may remove it."""
    return math.prod(max(extent, 1) for extent in shape)


def require_small(cx: Context, shape: Sequence[int]) -> None:
    if _count(shape) > SMALL:
        raise cx.error(
            f"an array of shape {tuple(shape)} is too large: a small array has at most {SMALL} elements",
            "Use ka.private(shape, dtype), and loops.",
        )


def build(shape: tuple[int, ...], element: Callable[[tuple[int, ...]], PyValue]) -> Grid:
    grid = np.empty(shape, object)
    for index in np.ndindex(*shape):
        grid[index] = element(index)
    return grid


def grid_of(cx: Context, value: PyValue) -> Grid:
    """The elements of an array, a number, or nested sequences of them, as they are."""
    if isinstance(value, Array):
        return build(shape_of(cx, value), lambda index: arrays.load(cx, value, [*map(i64, index)]))
    if kind_of(value):
        return build((), lambda _: value)
    if not is_array_like(control.usable(cx, value)):
        raise cx.error(f"expected a number or an array of numbers, not {describe(value)}")
    if isinstance(value, Tuple):
        classes.refuse_hooks(
            cx, value.cls, "give it to NumPy", "__array__", "__array_ufunc__", "__array_function__"
        )
    rows = [grid_of(cx, item) for item in sequences.items(cx, value)]
    if len({row.shape for row in rows}) > 1:
        raise cx.error("the rows of this array differ in shape")
    return np.stack(rows) if rows else np.empty(0, object)


def kind_of_array(cx: Context, value: PyValue) -> Kind:
    """The kind of `np.array(value)`."""
    if isinstance(value, Array):
        return value.kind
    if isinstance(value := control.usable(cx, value), Tuple):
        found = [kind_of_array(cx, item) for item in value.items] or [kinds.FLOAT64]
        if any(kinds.mixes_signs(a, b) for a in found for b in found):
            raise cx.error("cannot put np.uint64 and signed integers in one array", "Give a dtype.")
        return functools.reduce(kinds.promote, found)
    return (
        kinds.INT64
        if isinstance(value, Span)
        else kinds.strong(convert.require_kind(cx, value, "an array").dtype)
    )


def typed_grid(cx: Context, value: PyValue) -> Grid:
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
            raise cx.error("cannot compute with an empty array", "Test its .size first.")
        kind = kinds.strong(convert.require_kind(cx, grid.flat[0]).dtype)
    array = arrays.allocate(cx, ir.Space.PRIVATE, grid.shape, kind.dtype, "<array>")
    assert isinstance(array, Array)
    for index in np.ndindex(*grid.shape):
        arrays.store(cx, array, [*map(i64, index)], grid[index])
    return array


def result(cx: Context, grid: Grid) -> PyValue:
    """As NumPy gives a result: with no axes, it is a scalar."""
    return new(cx, grid) if grid.shape else grid[()]


def broadcast(cx: Context, *grids: Grid) -> Sequence[Grid]:
    try:
        require_small(cx, np.broadcast_shapes(*(grid.shape for grid in grids)))
    except ValueError:
        shapes = " and ".join(str(grid.shape) for grid in grids)
        raise cx.error(
            f"operands could not be broadcast together with shapes {shapes}",
            "Each pair of last axes must be equal, or have a 1; x[:, None] adds an axis.",
        ) from None
    return np.broadcast_arrays(*grids)


def elementwise(cx: Context, function: Callable[..., PyValue], *args: PyValue) -> PyValue:
    if not any(map(is_array_like, args)):
        return function(*args)
    grids = broadcast(cx, *(typed_grid(cx, arg) for arg in args))
    if not grids[0].size:
        return _empty_result(cx, function, args, grids[0])
    results = build(grids[0].shape, lambda index: function(*(grid[index] for grid in grids)))
    if not isinstance(results.flat[0], Tuple):
        return result(cx, results)
    columns = zip(*(item.items for item in results.flat))
    return tuple_of(result(cx, np.array(column, object).reshape(results.shape)) for column in columns)


def _empty_result(
    cx: Context, function: Callable[..., PyValue], args: Sequence[PyValue], grid: Grid
) -> PyValue:
    """It has the type that the function gives for ones. That code is thrown away."""
    with cx.builder.inside([]):
        sample = function(
            *(
                convert.for_store(cx, Constant(1), kind_of_array(cx, a)) if is_array_like(a) else a
                for a in args
            )
        )
    parts = sample.items if isinstance(sample, Tuple) else (sample,)
    results = [new(cx, grid, kinds.strong(convert.require_kind(cx, part).dtype)) for part in parts]
    return tuple_of(results) if isinstance(sample, Tuple) else results[0]
