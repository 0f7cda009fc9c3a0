"""Subscripts of arrays: elements, slices, fields and `.flat`."""

from collections.abc import Sequence
from typing import NamedTuple

from .. import ir
from ..ir.launch_bounds import Bound, compute
from ..signature import Source
from . import arrays, convert, copying, extents, gathers, kinds, slices, small, static
from .context import Context, Draft
from .values import (
    Array,
    Constant,
    Flat,
    Place,
    PyValue,
    Records,
    Span,
    Tuple,
    describe,
    i64,
    is_none,
    kind_of,
)


class _Axis(NamedTuple):
    """What a subscript does with one axis. It is dropped if `length` is None, and new if `start` is."""

    start: ir.Value | None
    length: ir.Value | None
    step: ir.Value = i64(1)


def get(cx: Context, array: Array | Records | Flat, key: PyValue) -> PyValue:
    if isinstance(array, Array):
        entries = entries_of(key)
        if len(entries) == len(array.shape) and array.selector is None and all(map(kind_of, entries)):
            return arrays.load(cx, array, [position(cx, array, *each) for each in enumerate(entries)])
        if gathers.is_advanced(key):
            return gathers.get(cx, array, key)
    selected, is_element = select(cx, array, key)
    return arrays.load(cx, selected, ()) if is_element and isinstance(selected, Array) else selected


def entries_of(key: PyValue) -> list[PyValue]:
    return list(key.items) if isinstance(key, Tuple) and key.cls is not list else [key]


def put(cx: Context, array: Array | Records | Flat, key: PyValue, value: PyValue) -> None:
    if isinstance(array, Array) and gathers.is_advanced(key):
        return gathers.put(cx, array, key, value)
    copying.assign(cx, select(cx, array, key)[0], value)


def select(cx: Context, array: Array | Records | Flat, key: PyValue) -> tuple[Array | Records, bool]:
    """The view that `key` picks, and whether NumPy would give it as a scalar."""
    if isinstance(array, Flat):
        return _flat(cx, array.array, key), True
    if isinstance(array, Records) and (item := _field(cx, array, key)):
        return item, not item.shape
    entries = entries_of(key)
    axes = _axes(cx, array, entries)
    ndim = sum(axis.length is not None for axis in axes)
    is_element = not ndim and not any(map(is_ellipsis, entries))
    return arrays.each_field(array, ndim, lambda plain: _apply(cx, plain, axes)), is_element


def at(cx: Context, array: Array | Records, indices: Sequence[ir.Value]) -> Array | Records:
    """The view at some leading indices, which are known to be in range."""
    axes = [_Axis(index, None) for index in indices]
    return arrays.each_field(array, len(array.shape) - len(axes), lambda plain: _apply(cx, plain, axes))


def element(cx: Context, array: Array | Records, indices: Sequence[ir.Value]) -> PyValue:
    if isinstance(array, Array) and len(indices) == len(array.shape):
        return arrays.load(cx, array, indices)
    return at(cx, array, indices)


def _field(cx: Context, array: Records, key: PyValue) -> Array | Records | None:
    names = array.dtype.names or ()
    if isinstance(key, Constant) and isinstance(key.value, str):
        if key.value not in names:
            raise cx.error(
                f"`{array.name}` has no field {key.value!r}", f"Its fields are: {', '.join(names)}."
            )
        return array.items[names.index(key.value)]
    if array.ndim == 0 and kind_of(key):
        number = static.to_int(cx, key, "the number of a field")
        if not -len(names) <= number < len(names):
            cx.fail(IndexError, f"a record of {len(names)} fields has no field {number}")
        return array.items[number]
    return None


def is_ellipsis(value: PyValue) -> bool:
    return isinstance(value, Constant) and value.value is ...


def _axes(cx: Context, array: Array | Records, entries: list[PyValue]) -> list[_Axis]:
    shape = array.shape
    used = sum(not is_none(entry) and not is_ellipsis(entry) for entry in entries)
    if used > len(shape):
        raise cx.error(
            f"too many indices: `{array.name}` is {describe(array)}, but {used} axes were indexed",
            "Give at most one index for each axis; .reshape makes more axes.",
        )
    if sum(map(is_ellipsis, entries)) > 1:
        raise cx.error("an index can only have a single ellipsis")
    if not any(map(is_ellipsis, entries)):
        entries = [*entries, Constant(...)]
    axes, axis = [], 0
    for entry in entries:
        if is_none(entry):
            axes.append(_Axis(None, i64(1)))
        elif is_ellipsis(entry):
            axes += [_Axis(i64(0), extent) for extent in shape[axis : axis + len(shape) - used]]
            axis += len(shape) - used
        else:
            if isinstance(entry, Span) and entry.cls is slice:
                axes.append(_Axis(*slices.resolve(cx, entry, shape[axis])))
            else:
                axes.append(_Axis(position(cx, array, axis, entry), None))
            axis += 1
    return axes


def _apply(cx: Context, array: Array, axes: list[_Axis]) -> Array:
    old = [axis for axis in axes if axis.start is not None]

    def move(place: Place) -> Place:
        offset = arrays.offset_of(cx, place, [axis.start for axis in old if axis.start])
        remaining, strides = iter(place.strides), []
        for axis in axes:
            stride = i64(0) if axis.start is None else next(remaining)
            if axis.length is not None:
                strides.append(cx.op("mul", stride, axis.step))
        return Place(place.buffer, offset, (*strides, *remaining))

    return arrays.view(
        array, [axis.length for axis in axes if axis.length] + list(array.shape[len(old) :]), move
    )


def position(cx: Context, array: Array | Records, axis: int, entry: PyValue) -> ir.Value:
    if kind_of(entry) in (kinds.BOOL, kinds.NP_BOOL):
        raise cx.error("an array cannot be indexed with one bool in a kernel", "int() makes an index of it.")
    if small.is_array_like(entry):
        hint = "Index each field by itself. To index one element by them all, write a[tuple(indices)]."
        raise cx.error(f"only a plain array can be indexed with {describe(entry)} in a kernel", hint)
    index = convert.index(cx, entry)
    message = _out_of_bounds(index, f"axis {axis} of `{array.name}`", array.shape)
    return checked_index(cx, index, array.shape[axis], *message)


def _out_of_bounds(index: ir.Value, what: str, shape: Sequence[ir.Value]) -> Sequence[Draft]:
    return "index ", index, f" is out of bounds for {what} with shape ", ("tuple", *shape)


def checked_index(cx: Context, index: ir.Value, length: ir.Value, *message: Draft) -> ir.Value:
    """Python's indexing."""
    if isinstance(index, ir.Const):
        if cx.checked or cx.debugging or isinstance(length, ir.Const):
            cx.check(cx.op("lt", max(index.value, ~index.value), length), IndexError, *message)
        return cx.op("add", length, index) if index.value < 0 else index
    if cx.checked:
        return cx.builder.emit(ir.Index(index, length, *cx.site(IndexError, *message)))
    if cx.debugging:
        inside = cx.op("and", cx.op("le", 0, index), cx.op("lt", index, length))
        cx.check(inside, IndexError, *message, " (inbounds=True)")
    return cx.op("within", index, 0, cx.op("sub", length, 1))


def _flat(cx: Context, array: Array | Records, key: PyValue) -> Array | Records:
    index = convert.index(cx, key)
    message = _out_of_bounds(index, f"`{array.name}.flat`", array.shape)
    return flat_view(cx, array, checked_index(cx, index, arrays.size_of(cx, array.shape), *message))


def flat_view(cx: Context, array: Array | Records, index: ir.Value) -> Array | Records:
    """The element at a position in C order, which is known to be in range."""
    shape = array.shape
    if is_contiguous(cx, arrays.plain_arrays(array)[0], len(shape)):
        return at(cx, array, [i64(0)] * (len(shape) - 1) + [index] if shape else [])
    indices: list[ir.Value] = []
    for extent in reversed(shape[1:]):
        indices.append(cx.op("mod", index, extent))
        index = cx.op("floordiv", index, extent)
    return at(cx, array, [index, *reversed(indices)])


def is_contiguous(cx: Context, array: Array, ndim: int) -> bool:
    """Whether the leading axes can be walked with the last one's stride. A guard keeps it true."""
    gaps: list[Bound] = []
    for place in array.places:
        for outer, extent, inner in zip(place.strides, array.shape[1:ndim], place.strides[1:]):
            if _is_product(outer, extent, inner):
                continue
            stride, length, step = (extents.known(cx, value) for value in (outer, extent, inner))
            if stride is None or length is None or step is None:
                return False
            gaps.append(compute("sub", stride, compute("mul", length, step)))
    if any(extents.value_of(cx, gap) for gap in gaps):
        return False
    for gap in gaps:
        if isinstance(gap, Source):
            cx.example.require(gap, 0, 0)
    return True


def _is_product(value: ir.Value, a: ir.Value, b: ir.Value) -> bool:
    if isinstance(value, ir.Op) and value.op == "mul" and {*value.args} == {a, b}:
        return True
    return value is a and extents.is_unit(b)
