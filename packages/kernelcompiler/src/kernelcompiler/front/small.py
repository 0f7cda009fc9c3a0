"""Small arrays. While it is computed with, one is a grid: a NumPy array of the values of its elements."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import ir
from . import arrays, calls, classes, control, convert, extents, kinds, looped, sequences, static, temporaries
from .context import Context, NotStatic
from .kinds import Kind
from .values import (
    SMALL,
    Array,
    Constant,
    Indices,
    Place,
    PyValue,
    Records,
    Span,
    Tuple,
    describe,
    i64,
    kind_of,
    now,
    tuple_of,
)

Grid: TypeAlias = Any

_LOOP_HINT = "Write a loop over its elements."
_PATIENCE = 8
"""Registers gain much where the result is an array. So many changes of shape are short of any warning."""


def is_array_like(value: PyValue) -> bool:
    return isinstance(value, Array | Tuple) or (isinstance(value, Span) and value.cls is range)


def is_listed(cx: Context, value: PyValue) -> bool:
    """Whether a range, or nested sequences, are sure to have few elements, or to name each one."""
    if isinstance(value, Tuple):
        return all(is_listed(cx, item) for item in value.items)
    if isinstance(value, Span) and value.cls is range:
        return temporaries.is_small(pinned(cx, [sequences.indexed(cx, value).length]))
    return not isinstance(value, Array) or temporaries.is_small(pinned(cx, value.shape))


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


def pinned(cx: Context, shape: Sequence[ir.Value]) -> list[ir.Value]:
    """The shape of a new array: constants, if it is small in this launch and does not keep changing."""
    known = [found for length in shape if (found := static.peek(cx, length))]
    if len(known) < len(shape) or _count(each.const.value for each in known) > SMALL:
        return looped.steady(cx, shape)
    return (
        [*shape] if _keeps_changing(cx, known, _PATIENCE) else [i64(static.pin(cx, each)) for each in known]
    )


def _keeps_changing(cx: Context, known: "Iterable[static.Known]", patience: int) -> bool:
    return any(cx.has_changed(source, patience) for extent in known for source in extent.sources)


def by_size(
    cx: Context,
    operands: Sequence[PyValue],
    unrolled: Callable[..., PyValue],
    loops: Callable[..., PyValue],
    result_shape: Callable[..., Sequence[int]] | None = None,
) -> PyValue:
    """Call one of two equivalent functions on the operands: `loops`, unless all arrays are small and steady.

    For a result that is an array, `result_shape` takes the arrays' shapes, and that must be small too.
    """
    given = [operand for operand in operands if isinstance(operand, Array)]
    known = [found for array in given if (found := _known_shape(cx, array)) is not None]
    patience = _PATIENCE if result_shape else extents.MAX_CHANGES
    if len(known) < len(given) or any(_keeps_changing(cx, shape, patience) for shape in known):
        return loops(*operands)
    if (
        result_shape
        and _count(result_shape(*([each.const.value for each in shape] for shape in known))) > SMALL
    ):
        return loops(*operands)
    views: dict[PyValue, PyValue] = {}
    is_whole: ir.Value = ir.TRUE
    for array, found in zip(given, known):
        shape = _specialise(cx, array, found)
        views[array] = arrays.with_shape(array, [*map(i64, shape)])
        for extent, size in _slice_lengths(cx, array, shape):
            is_whole = cx.op("and", is_whole, cx.op("eq", extent, size))
    results: list[PyValue] = []

    def whole() -> PyValue:
        results.append(unrolled(*(views.get(operand, operand) for operand in operands)))
        return results[0]

    return control.branch_value(cx, is_whole, whole, lambda: _cut_short(cx, operands, loops, results))


def _cut_short(
    cx: Context, operands: Sequence[PyValue], loops: Callable[..., PyValue], usual: Sequence[PyValue]
) -> PyValue:
    """The rare case. Its loops work on copies, and its result joins the `usual` one, so registers stay."""
    copies: dict[ir.Buffer, ir.Buffer] = {}

    def copied(place: Place) -> Place:
        if (buffer := place.buffer) in cx.births and buffer.length <= 2 * SMALL and buffer not in copies:
            copies[buffer] = dataclasses.replace(buffer)
            cx.births[copies[buffer]] = now()
            temporaries.copy_buffer(cx, copies[buffer], buffer)
        return place._replace(buffer=copies.get(buffer, buffer))

    staged = [arrays.view(x, x.shape, copied) if isinstance(x, Array) else x for x in operands]
    first = len(cx.builder.block)
    nominal, cx.nominal_lengths = cx.nominal_lengths, {}  # Or each step inside would have both cases again.
    try:
        result = loops(*staged)
    finally:
        cx.nominal_lengths = nominal
    written = ir.summarise(cx.builder.block[first:]).written
    for buffer, copy in copies.items():
        if copy in written:
            temporaries.copy_buffer(cx, buffer, copy)
    return _moved_into(cx, result, usual[0]) if usual else result


def _moved_into(cx: Context, result: PyValue, usual: PyValue) -> PyValue:
    if isinstance(result, Tuple) and isinstance(usual, Tuple):
        return Tuple(tuple(_moved_into(cx, *pair) for pair in zip(result.items, usual.items)), result.cls)
    if not (isinstance(result, Array) and isinstance(usual, Array) and temporaries.is_small(usual.shape)):
        return result
    like = arrays.with_shape(temporaries.allocate(cx, usual.shape, usual.dtype), result.shape)
    looped.each(cx, result.shape, lambda at: arrays.store(cx, like, at, arrays.load(cx, result, at)))
    temporaries.copy_buffer(cx, usual.places[0].buffer, like.places[0].buffer)
    shape = [cx.op("within", length, 0, size) for length, size in zip(result.shape, usual.shape)]
    for length, size in zip(shape, usual.shape):
        if not isinstance(length, ir.Const):
            cx.nominal_lengths[length] = static.peek(cx, size)  # type: ignore[assignment]
    return arrays.with_shape(usual, shape)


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
                f"`{array.name}` is too large for this, which takes an array of at most {SMALL} elements",
                _LOOP_HINT,
            )
        message = f"for this, the shape of `{array.name}` must be known when the kernel is launched"
        raise NotStatic(cx.error(message, _LOOP_HINT))
    return shape


def _count(shape: Iterable[int]) -> int:
    """The elements; but an empty axis does not excuse a long one, since reducing may remove it."""
    return math.prod(max(extent, 1) for extent in shape)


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


def new(cx: Context, grid: Grid, kind: Kind | None = None) -> Array:
    """An array of these elements. Without `kind`, they must all have one."""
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


def broadcast_shape(cx: Context, *shapes: Sequence[int]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(tuple(shape)) for shape in shapes)
        raise cx.error(
            f"operands could not be broadcast together with shapes {listed}",
            "Each pair of last axes must be equal, or have a 1; x[:, None] adds an axis.",
        ) from None


def as_operand(cx: Context, value: PyValue) -> PyValue:
    """A number as it is, or else `np.asarray(value)`."""
    if isinstance(value, Array) or kind_of(value):
        return value
    return calls.call(cx, Constant(np.asarray), [value])


def elementwise(cx: Context, function: Callable[..., PyValue], *args: PyValue) -> PyValue:
    if not any(map(is_array_like, args)):
        return function(*args)
    return by_size(
        cx,
        [as_operand(cx, arg) if is_array_like(arg) else arg for arg in args],
        functools.partial(_unrolled, cx, function),
        lambda *operands: looped.elementwise(cx, function, operands),
        functools.partial(broadcast_shape, cx),
    )


def tabulate(cx: Context, shape: Sequence[ir.Value], element: "looped.Element") -> PyValue:
    """`looped.generate`, unrolled where the result is small."""
    shape = pinned(cx, shape)
    sizes: Any = tuple(getattr(length, "value", None) for length in shape)
    if not temporaries.is_small(shape) or 0 in sizes:
        return looped.generate(cx, shape, element)
    return result(cx, build(sizes, lambda index: element([*map(i64, index)])))


def visit(
    cx: Context, shape: Sequence[ir.Value], body: Callable[[Indices], object], in_order: bool = False
) -> None:
    """`looped.each`, unrolled where the shape is small."""
    if not temporaries.is_small(shape := pinned(cx, shape)):
        return looped.each(cx, shape, body, in_order)
    for index in np.ndindex(*(length.value for length in shape)):  # type: ignore[attr-defined]
        body([*map(i64, index)])


def _unrolled(cx: Context, function: Callable[..., PyValue], *args: PyValue) -> PyValue:
    grids = np.broadcast_arrays(*(grid_of(cx, arg) for arg in args))
    if not grids[0].size:
        return looped.elementwise(cx, function, args)
    results = build(grids[0].shape, lambda index: function(*(grid[index] for grid in grids)))
    if not isinstance(results.flat[0], Tuple):
        return result(cx, results)
    columns = zip(*(item.items for item in results.flat))
    return tuple_of(result(cx, np.array(column, object).reshape(results.shape)) for column in columns)
