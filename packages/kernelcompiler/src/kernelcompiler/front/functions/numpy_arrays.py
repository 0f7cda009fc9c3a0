"""Making and copying arrays."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import ir
from ...library.lists import RunTimeList
from .. import (
    arrays,
    calls,
    convert,
    copying,
    extents,
    indexing,
    kinds,
    lists,
    looped,
    sequences,
    small,
    static,
    temporaries,
)
from ..context import Context
from ..values import (
    NONE,
    ONE,
    SMALL,
    TRUE,
    ZERO,
    Array,
    Constant,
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
    # No item gets past that with a negative one, but the code after it is compiled all the same.
    known = [static.peek(cx, length) for length in lengths]
    return [cx.op("max", n, 0) if k and k.const.value < 0 else n for n, k in zip(lengths, known)]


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
    elif not (value is _ANYTHING and (cx.debugging or cx.on_host)):  # An item would see what others left.
        copying.assign(cx, array, value)
    return array


def is_fortran(cx: Context, order: PyValue, allowed: str = "CFKA") -> bool:
    letter = static.to_object(cx, order, "the order")
    if letter not in (None, *allowed):
        raise cx.error(f"the order must be one of {', '.join(allowed)} here, not {letter!r}")
    return letter == "F"


def _reversed(array: Array | Records) -> Any:
    return arrays.transposed(array, range(len(array.shape))[::-1])


def _in_order(
    cx: Context, shape: Sequence[ir.Value], dtype: np.dtype[Any], value: PyValue, order: PyValue
) -> Array | Records:
    if not is_fortran(cx, order):
        return _filled(cx, shape, dtype, value)
    array = _reversed(_filled(cx, shape[::-1], dtype, value if kind_of(value) else _ANYTHING))
    if not kind_of(value):
        copying.assign(cx, array, value)
    return array


@implements(np.full)
def _full(
    cx: Context, shape: PyValue, fill_value: PyValue, dtype: PyValue = NONE, order: PyValue = NONE
) -> PyValue:
    chosen = _dtype(cx, dtype, small.kind_of_array(cx, fill_value).dtype)
    return _in_order(cx, shape_from(cx, shape), chosen, fill_value, order)


@implements(np.full_like)
def _full_like(
    cx: Context,
    a: PyValue,
    fill_value: PyValue,
    dtype: PyValue = NONE,
    order: PyValue = NONE,
    *,
    shape: PyValue = NONE,
) -> PyValue:
    array = as_array(cx, a)
    lengths = array.shape if is_none(shape) else shape_from(cx, shape)
    return _in_order(cx, lengths, _dtype(cx, dtype, array.dtype), fill_value, order)


def _uniform(
    value: PyValue, cx: Context, shape: PyValue, dtype: PyValue = NONE, order: PyValue = NONE
) -> PyValue:
    return _full(cx, shape, value, Constant(np.float64) if is_none(dtype) else dtype, order)


def _uniform_like(
    value: PyValue,
    cx: Context,
    a: PyValue,
    dtype: PyValue = NONE,
    order: PyValue = NONE,
    *,
    shape: PyValue = NONE,
) -> PyValue:
    return _full_like(cx, a, value, dtype, order, shape=shape)


implements(np.empty, np.ndarray)(functools.partial(_uniform, _ANYTHING))
implements(np.zeros)(functools.partial(_uniform, ZERO))
implements(np.ones)(functools.partial(_uniform, ONE))
implements(np.empty_like)(functools.partial(_uniform_like, _ANYTHING))
implements(np.zeros_like)(functools.partial(_uniform_like, ZERO))
implements(np.ones_like)(functools.partial(_uniform_like, ONE))


def _array(cx: Context, object: PyValue, dtype: PyValue = NONE) -> Array | Records:
    if isinstance(object := lists.numbers_of(object), Records):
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


def copy_of(cx: Context, object: PyValue, dtype: PyValue = NONE, *, order: PyValue = NONE) -> Array | Records:
    if is_fortran(cx, order):
        return _reversed(_array(cx, _reversed(as_array(cx, object, dtype))))
    return _array(cx, object, dtype)


@implements(np.array)
def _np_array(
    cx: Context,
    object: PyValue,
    dtype: PyValue = NONE,
    *,
    copy: PyValue = TRUE,
    order: PyValue = NONE,
    ndmin: PyValue = ZERO,
) -> PyValue:
    if (copies := static.to_object(cx, copy, "copy")) is not None and not copies:
        raise cx.error("np.array cannot promise not to copy in a kernel", "Use np.asarray.")
    array = (copy_of if copies else as_array)(cx, object, dtype, order=order)
    added = static.to_int(cx, ndmin, "ndmin") - len(array.shape)
    return indexing.get(cx, array, Tuple((NONE,) * added)) if added > 0 else array


@implements(np.asarray, np.asanyarray)
def as_array(cx: Context, a: PyValue, dtype: PyValue = NONE, order: PyValue = NONE) -> Array | Records:
    if not (isinstance(a, Array | Records) and _dtype(cx, dtype, a.dtype) == a.dtype):
        return copy_of(cx, a, dtype, order=order)
    in_c_order = _reversed(a) if is_fortran(cx, order) else a
    if static.to_object(cx, order, "the order") not in ("C", "F") or _is_dense(cx, in_c_order):
        return a
    copy = copy_of(cx, a, order=order)
    for part in arrays.plain_arrays(copy):
        if not all(static.peek(cx, x) for x in (*a.shape, *arrays.plain_arrays(a)[0].places[0].strides)):
            part.const = "NumPy might give the array itself or a copy, as its strides at run time say"
    return copy


def _is_dense(cx: Context, array: Array | Records) -> bool:
    """Whether NumPy is sure to call it C-contiguous."""
    if isinstance(array, Records):
        raise cx.error("a structured array cannot be given an order in a kernel", "Use .copy().")
    axes = [axis for axis, length in enumerate(array.shape) if not extents.is_one(cx, length)]
    moved = arrays.transposed(array, [*axes, *(k for k in range(len(array.shape)) if k not in axes)])
    return not axes or (
        indexing.is_contiguous(cx, moved, len(axes))
        and all(
            extents.same(cx, place.strides[axes[-1]], i64(array.dtype.itemsize // place.buffer.element.size))
            for place in array.places
        )
    )


def plain(cx: Context, value: PyValue) -> Array:
    array = as_array(cx, value)
    if not isinstance(array, Array):
        raise cx.error(f"cannot compute with {describe(array)}", "Take one of its fields.")
    return array


@implements(np.copy, method="copy")
def _copy(cx: Context, a: PyValue, order: PyValue = NONE) -> PyValue:
    return a if kind_of(a) else copy_of(cx, a, order=order)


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
    if isinstance(a, Array) and len(a.shape) == 1 and lists.is_long(cx, a, SMALL):
        numbers = small.elementwise(cx, functools.partial(convert.to_python, cx), a)
        return calls.call(cx, Constant(RunTimeList), [numbers, TRUE])
    return tuple_of((_tolist(cx, item) for item in sequences.items(cx, a)), list)
