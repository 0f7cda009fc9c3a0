"""The functions that give an array other strides."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ... import ir
from .. import arrays, calls, convert, copying, extents, indexing, looped, sequences, static
from ..context import Context
from ..values import (
    MINUS_ONE,
    NONE,
    ONE,
    ZERO,
    Array,
    Constant,
    Place,
    PyValue,
    Records,
    Tuple,
    describe,
    i64,
    integer,
    is_none,
    tuple_of,
)
from . import implements
from .numpy_arrays import as_array, copy_of, is_fortran, plain, shape_from


def axes_of(cx: Context, axes: PyValue, ndim: int) -> tuple[int, ...]:
    try:
        return tuple(normalize_axis_tuple(static.to_shape(cx, axes, "the axis"), ndim))
    except ValueError as error:
        raise cx.error(str(error)) from None


def _sizes(args: tuple[PyValue, ...]) -> PyValue:
    return args[0] if len(args) == 1 and isinstance(args[0], Tuple) else Tuple(args)


@implements(np.transpose, method="transpose")
def _transpose(cx: Context, a: PyValue, *given: PyValue, axes: PyValue = NONE) -> PyValue:
    array, axes = as_array(cx, a), _sizes(given) if given else axes
    ndim = len(array.shape)
    order = tuple(range(ndim))[::-1] if is_none(axes) else axes_of(cx, axes, ndim)
    if len(order) != ndim:
        raise cx.error(f"the axes {order} do not match {describe(array)}")
    return arrays.transposed(array, order)


@implements(np.reshape, method="reshape")
def _reshape(cx: Context, a: PyValue, *shape: PyValue, order: PyValue = NONE) -> PyValue:
    array = as_array(cx, a)
    if is_fortran(cx, order, "CF"):
        sizes_backwards = sequences.items(cx, _sizes(shape))[::-1]
        return _transpose(cx, _reshape(cx, _transpose(cx, array), tuple_of(sizes_backwards)))
    if isinstance(array, Records):
        raise cx.error("a structured array cannot be reshaped in a kernel", "Reshape its fields.")
    if not indexing.is_contiguous(cx, array, len(array.shape)):
        array = copy_of(cx, array)
        assert isinstance(array, Array)
        if not indexing.is_contiguous(cx, array, len(array.shape)):  # That of a slice that may be cut short.
            array = looped.copy(cx, array)
        array.const = "NumPy might make a view or a copy when it reshapes an array with these strides"
    size = arrays.size_of(cx, array.shape)
    sizes = [convert.index(cx, item, "a size") for item in sequences.items(cx, _sizes(shape))]
    free = [k for k, extent in enumerate(sizes) if isinstance(extent, ir.Const) and extent.value == -1][:1]
    for position in free:
        sizes[position] = _free_length(cx, array.shape, sizes[:position] + sizes[position + 1 :])
    fits = cx.op("eq", arrays.size_of(cx, sizes), size)
    for extent in sizes:  # Each must be checked, or a product that wraps could pass.
        fits = cx.op(
            "and",
            fits,
            cx.op("and", cx.op("le", 0, extent), cx.op("le", extent, cx.op("max", size, 1 << 20))),
        )
    cx.check(fits, ValueError, "cannot reshape an array of size ", size, " into shape ", ("tuple", *sizes))

    def move(place: Place) -> Place:
        step = place.strides[-1] if place.strides else i64(0)
        return place._replace(
            strides=tuple(cx.op("mul", arrays.size_of(cx, sizes[k + 1 :]), step) for k in range(len(sizes)))
        )

    return arrays.view(array, sizes, move)


def _free_length(cx: Context, shape: Sequence[ir.Value], given: Sequence[ir.Value]) -> ir.Value:
    """What -1 stands for. Equal lengths cancel, since a quotient would hide the length from later passes."""
    rest, divisors = list(shape), []
    for length in given:
        if length in rest:
            rest.remove(length)
        else:
            divisors.append(length)
    size = arrays.size_of(cx, rest)
    return cx.op("floordiv", size, cx.op("max", arrays.size_of(cx, divisors), 1)) if divisors else size


@implements(np.ravel, method="ravel")
def _ravel(cx: Context, a: PyValue, order: PyValue = NONE) -> PyValue:
    return _reshape(cx, a, MINUS_ONE, order=order)


implements(method="flatten")(lambda cx, a, order=NONE: copy_of(cx, _ravel(cx, a, order)))


@implements(np.broadcast_to)
def _broadcast_to(cx: Context, array: PyValue, shape: PyValue) -> PyValue:
    source, lengths = plain(cx, array), shape_from(cx, shape)
    if (added := len(lengths) - len(source.shape)) < 0:
        raise cx.error(f"cannot broadcast {describe(source)} to {len(lengths)} axes")
    copying.require_fit(cx, source.shape, lengths)
    moves = extents.stretched(cx, [i64(1)] * len(lengths), source.shape, lengths)

    def move(place: Place) -> Place:
        strides = (cx.op("mul", *pair) for pair in zip(place.strides, moves))
        return place._replace(strides=(*[i64(0)] * added, *strides))

    return arrays.view(source, lengths, move, const="np.broadcast_to gives a read-only view")


@implements(np.diagonal, method="diagonal")
def _diagonal(
    cx: Context, a: PyValue, offset: PyValue = ZERO, axis1: PyValue = ZERO, axis2: PyValue = ONE
) -> PyValue:
    array = plain(cx, a)
    axes = axes_of(cx, Tuple((axis1, axis2)), len(array.shape))
    moved = arrays.transposed(array, [*(k for k in range(len(array.shape)) if k not in axes), *axes])
    *others, rows, columns = moved.shape
    shift = convert.index(cx, offset, "the offset")
    if shift is i64(0):
        corner, length = [shift, shift], rows if rows is columns else cx.op("min", rows, columns)
    else:
        shift = cx.op("min", cx.op("max", shift, cx.op("sub", 0, rows)), columns)
        corner = [cx.op("max", cx.op("sub", 0, shift), 0), cx.op("max", shift, 0)]
        length = cx.op("min", cx.op("sub", rows, corner[0]), cx.op("sub", columns, corner[1]))

    def move(place: Place) -> Place:
        start = arrays.offset_of(cx, place, [*[i64(0)] * len(others), *corner])
        return Place(place.buffer, start, (*place.strides[:-2], cx.op("add", *place.strides[-2:])))

    return arrays.view(moved, [*others, length], move, const="np.diagonal gives a read-only view")


@implements(np.ascontiguousarray)
def _ascontiguousarray(cx: Context, a: PyValue, dtype: PyValue = NONE) -> PyValue:
    return calls.call(cx, Constant(np.atleast_1d), [as_array(cx, a, dtype, Constant("C"))])


@implements(np.asfortranarray)
def _asfortranarray(cx: Context, a: PyValue, dtype: PyValue = NONE) -> PyValue:
    return calls.call(cx, Constant(np.atleast_1d), [as_array(cx, a, dtype, Constant("F"))])


@implements(np.broadcast_shapes)
def _broadcast_shapes(cx: Context, *args: PyValue) -> PyValue:
    return tuple_of(map(integer, extents.broadcast(cx, [shape_from(cx, shape) for shape in args])))
