"""Making small arrays, and rearranging any."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ... import ir
from .. import (
    arrays,
    convert,
    copying,
    extents,
    indexing,
    kinds,
    looped,
    sequences,
    small,
    static,
    temporaries,
)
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
    kind_of,
    tuple_of,
)
from . import implements
from .intrinsics import leave_unwritten

_ANYTHING = Constant(0, birth=0)


def _dtype(cx: Context, dtype: PyValue, default: Any) -> np.dtype[Any]:
    return np.dtype(default) if is_none(dtype) else static.to_dtype(cx, dtype)


def shape_from(cx: Context, shape: PyValue) -> list[ir.Value]:
    """What a user gives as the shape of a new array, checked."""
    items = sequences.items(cx, shape) if small.is_array_like(shape) else (shape,)
    lengths = [convert.index(cx, item, "the length of an axis") for item in items]
    for length in lengths:
        bounds = extents.interval(cx, length)
        if not (bounds and extents.are_ordered(cx, (0, bounds.low))):
            message = "negative dimensions are not allowed: ", ("tuple", *lengths)
            cx.check(cx.op("le", 0, length), ValueError, *message)
    return lengths


def _filled(cx: Context, shape: Sequence[ir.Value], dtype: np.dtype[Any], value: PyValue) -> Array | Records:
    room = small.pinned(cx, shape)
    if kind_of(value) and not dtype.names:  # The like of a slice that may be cut short stays in registers.
        nominal = [cx.nominal_lengths.get(length) or static.peek(cx, length) for length in room]
        if all(nominal) and temporaries.is_small([known.const for known in nominal if known]):
            if any(length in cx.nominal_lengths for length in room):
                whole = _filled(cx, [i64(static.pin(cx, known)) for known in nominal if known], dtype, value)
                return arrays.each_field(whole, len(room), lambda plain: arrays.with_shape(plain, room))
    array = temporaries.allocate(cx, room, dtype)
    if value is _ANYTHING and temporaries.is_small(room):
        leave_unwritten(cx, array)
    elif not (value is _ANYTHING and cx.debugging):  # The pool's memory would show what others left there.
        copying.assign(cx, array, value)
    return array


@implements(np.full)
def _full(cx: Context, shape: PyValue, fill_value: PyValue, dtype: PyValue = NONE) -> PyValue:
    chosen = _dtype(cx, dtype, small.kind_of_array(cx, fill_value).dtype)
    return _filled(cx, shape_from(cx, shape), chosen, fill_value)


@implements(np.full_like)
def _full_like(
    cx: Context, a: PyValue, fill_value: PyValue, dtype: PyValue = NONE, *, shape: PyValue = NONE
) -> PyValue:
    array = as_array(cx, a)
    lengths = array.shape if is_none(shape) else shape_from(cx, shape)
    return _filled(cx, lengths, _dtype(cx, dtype, array.dtype), fill_value)


def _uniform(value: PyValue, cx: Context, shape: PyValue, dtype: PyValue = NONE) -> PyValue:
    return _full(cx, shape, value, Constant(np.float64) if is_none(dtype) else dtype)


def _uniform_like(
    value: PyValue, cx: Context, a: PyValue, dtype: PyValue = NONE, *, shape: PyValue = NONE
) -> PyValue:
    return _full_like(cx, a, value, dtype, shape=shape)


implements(np.empty)(functools.partial(_uniform, _ANYTHING))
implements(np.zeros)(functools.partial(_uniform, ZERO))
implements(np.ones)(functools.partial(_uniform, ONE))
implements(np.empty_like)(functools.partial(_uniform_like, _ANYTHING))
implements(np.zeros_like)(functools.partial(_uniform_like, ZERO))
implements(np.ones_like)(functools.partial(_uniform_like, ONE))


@implements(np.array)
def _array(cx: Context, object: PyValue, dtype: PyValue = NONE) -> Array | Records:
    if isinstance(object, Records):
        return _filled(cx, object.shape, object.dtype, object)
    chosen = small.kind_of_array(cx, object).dtype if is_none(dtype) else static.to_dtype(cx, dtype)
    if chosen.names:
        return _filled(cx, (), chosen, object)
    kind = kinds.strong(chosen)
    if isinstance(object, Array) and object.shape:  # Like astype.
        return small.elementwise(cx, lambda number: convert.cast(cx, number, kind), object)  # type: ignore[return-value]
    if isinstance(object, Array):
        return small.new(
            cx, small.build((), lambda _: convert.cast(cx, arrays.load(cx, object, ()), kind)), kind
        )
    if small.is_listed(cx, object):
        return small.new(cx, small.grid_of(cx, object), kind)
    sequence = sequences.indexed(cx, object)
    if not isinstance(object, Tuple):
        element = lambda at: convert.for_store(cx, sequence.get(integer(at[0])), kind)  # noqa: E731
        return looped.generate(cx, [sequence.length], element)  # type: ignore[return-value]
    rows = [as_array(cx, item) for item in object.items]
    array = temporaries.allocate(cx, [sequence.length, *small.pinned(cx, rows[0].shape)], chosen)
    for position, row in enumerate(rows):
        fits: ir.Value = ir.const(ir.BOOL, len(row.shape) == len(rows[0].shape))
        for a, b in zip(row.shape, rows[0].shape):
            fits = cx.op("and", fits, cx.op("eq", a, b))
        cx.check(fits, ValueError, "the rows of this array differ in shape")
        copying.assign(cx, indexing.at(cx, array, [i64(position)]), row)
    return array


@implements(np.asarray)
def as_array(cx: Context, a: PyValue, dtype: PyValue = NONE) -> Array | Records:
    if isinstance(a, Array | Records) and _dtype(cx, dtype, a.dtype) == a.dtype:
        return a
    return _array(cx, a, dtype)


@implements(np.copy, method="copy")
def _copy(cx: Context, a: PyValue) -> PyValue:
    return a if kind_of(a) else _array(cx, a)


@implements(method="fill")
def _fill(cx: Context, array: PyValue, value: PyValue) -> PyValue:
    convert.require_kind(cx, value, "fill()")
    copying.assign(cx, as_array(cx, array), value)
    return NONE


@implements(np.copyto)
def _copyto(cx: Context, dst: PyValue, src: PyValue) -> PyValue:
    copying.assign(cx, as_array(cx, dst), src)
    return NONE


@implements(method="tolist")
def _tolist(cx: Context, a: PyValue) -> PyValue:
    if kind_of(a):
        return convert.to_python(cx, a)
    return tuple_of((_tolist(cx, item) for item in sequences.items(cx, a)), list)


def _require_small(cx: Context, shape: Sequence[int]) -> None:
    if math.prod(shape) > 64:
        raise cx.error(f"an array of shape {tuple(shape)} is too large for this")


def _constant_array(
    function: Any, cx: Context, *args: PyValue, dtype: PyValue = NONE, **keywords: PyValue
) -> PyValue:
    """An array that NumPy itself can make from compile-time arguments."""
    values = [
        static.to_object(cx, arg, f"an argument of np.{function.__name__}")
        for arg in (*args, *keywords.values())
    ]
    if function is not np.arange:  # Before NumPy is asked for a huge array.
        sizes = values[2:] if function is np.linspace else values
        _require_small(cx, [max((int(n) for n in sizes if isinstance(n, int | np.integer)), default=0)])
    try:
        named = dict(zip(keywords, values[len(args) :])) | (
            {} if is_none(dtype) else {"dtype": static.to_dtype(cx, dtype)}
        )
        if function is np.arange and values:
            start, stop, step = (0, values[0], 1) if len(values) == 1 else (*values, 1)[:3]
            _require_small(cx, [math.ceil((stop - start) / step)])
        made = function(*values[: len(args)], **named)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise cx.error(f"np.{function.__name__}: {error}") from None
    _require_small(cx, made.shape)
    return small.new(
        cx, small.build(made.shape, lambda index: Constant(made[index].item())), kinds.strong(made.dtype)
    )


for _function in (np.arange, np.eye, np.identity, np.linspace):
    implements(_function)(functools.partial(_constant_array, _function))


def _joined(function: Any, cx: Context, arrays: PyValue, *args: PyValue, **keywords: PyValue) -> PyValue:
    parts = sequences.items(cx, arrays)
    grid = _rearranged(cx, function, [small.grid_of(cx, part) for part in parts], args, keywords)
    return small.new(cx, grid, small.kind_of_array(cx, tuple_of(parts)))


for _name in ("stack", "concatenate", "hstack", "vstack", "column_stack"):
    implements(getattr(np, _name))(functools.partial(_joined, getattr(np, _name)))


@implements(np.roll)
def _roll(cx: Context, a: PyValue, shift: PyValue, axis: PyValue = NONE) -> PyValue:
    grid = _rearranged(cx, np.roll, small.grid_of(cx, a), [shift, axis], {})
    return small.new(cx, grid, small.kind_of_array(cx, a))


def _rearranged(
    cx: Context, function: Any, grids: Any, args: Sequence[PyValue], keywords: dict[str, PyValue]
) -> Any:
    """NumPy itself moves the elements, as its compile-time arguments say."""
    what = f"an argument of np.{function.__name__}"
    if keywords.keys() - {"axis"}:
        raise cx.error(
            f"np.{function.__name__} takes no keyword but axis in a kernel", "Use astype for a dtype."
        )
    given = {key: static.to_object(cx, value, what) for key, value in keywords.items()}
    try:
        return function(grids, *[static.to_object(cx, arg, what) for arg in args], **given)
    except (TypeError, ValueError) as error:
        raise cx.error(f"np.{function.__name__}: {error}") from None


def axes_of(cx: Context, axes: PyValue, ndim: int) -> tuple[int, ...]:
    try:
        return tuple(normalize_axis_tuple(static.to_shape(cx, axes, "the axis"), ndim))
    except ValueError as error:
        raise cx.error(str(error)) from None


def _sizes(args: tuple[PyValue, ...]) -> PyValue:
    return args[0] if len(args) == 1 and isinstance(args[0], Tuple) else Tuple(args)


@implements(np.transpose, method="transpose")
def _transpose(cx: Context, a: PyValue, *axes: PyValue) -> PyValue:
    array = as_array(cx, a)
    ndim = len(array.shape)
    order = axes_of(cx, _sizes(axes), ndim) if axes else tuple(range(ndim))[::-1]
    if len(order) != ndim:
        raise cx.error(f"the axes {order} do not match {describe(array)}")
    return arrays.transposed(array, order)


@implements(np.reshape, method="reshape")
def _reshape(cx: Context, a: PyValue, *shape: PyValue) -> PyValue:
    array = as_array(cx, a)
    if isinstance(array, Records):
        raise cx.error("a structured array cannot be reshaped in a kernel", "Reshape its fields.")
    if not indexing.is_contiguous(cx, array, len(array.shape)):
        array = _array(cx, array)
        assert isinstance(array, Array)
        array.const = "NumPy might make a view or a copy when it reshapes an array with these strides"
    size = arrays.size_of(cx, array.shape)
    sizes = [convert.index(cx, item, "a size") for item in sequences.items(cx, _sizes(shape))]
    free = [k for k, extent in enumerate(sizes) if isinstance(extent, ir.Const) and extent.value == -1][:1]
    for position in free:
        known = arrays.size_of(cx, sizes[:position] + sizes[position + 1 :])
        sizes[position] = cx.op("floordiv", size, cx.op("max", known, 1))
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


implements(np.ravel, method="ravel")(lambda cx, a: _reshape(cx, a, MINUS_ONE))
implements(method="flatten")(lambda cx, a: _copy(cx, _reshape(cx, a, MINUS_ONE)))
