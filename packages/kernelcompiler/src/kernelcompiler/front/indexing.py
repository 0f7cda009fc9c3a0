"""Subscripts of arrays: elements, slices, fields and `.flat`."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .. import ir
from ..library.sequences import slice_indices
from ..signature import Source, exact
from . import arithmetic, arrays, calls, convert, copying, kinds, small, static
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
    integer,
    is_none,
    kind_of,
)

_MAX_TERM_DEPTH = 4


class _Axis(NamedTuple):
    """What a subscript does with one axis. It is dropped if `length` is None, and new if `start` is."""

    start: ir.Value | None
    length: ir.Value | None
    step: ir.Value = i64(1)


def get(cx: Context, array: Array | Records | Flat, key: PyValue) -> PyValue:
    if isinstance(array, Array):
        entries = _entries(key)
        if len(entries) == len(array.shape) and array.selector is None and all(map(kind_of, entries)):
            return arrays.load(cx, array, [_position(cx, array, *each) for each in enumerate(entries)])
        if any(map(_is_list_of_indices, entries)):
            return _gather(cx, array, entries)
    selected, is_element = select(cx, array, key)
    return arrays.load(cx, selected, ()) if is_element and isinstance(selected, Array) else selected


def _entries(key: PyValue) -> list[PyValue]:
    return list(key.items) if isinstance(key, Tuple) and key.cls is not list else [key]


def _is_list_of_indices(entry: PyValue) -> bool:
    return isinstance(entry, Array | Tuple)


def _gather(cx: Context, array: Array, entries: list[PyValue]) -> PyValue:
    """NumPy's indexing by arrays of integers, which copies. They, and any ints, must come first."""
    count = max(k for k, entry in enumerate(entries, 1) if _is_list_of_indices(entry) or kind_of(entry))
    leading, rest = entries[:count], entries[count:]
    if not all(_is_list_of_indices(entry) or kind_of(entry) for entry in leading):
        raise cx.error(
            "an array of indices, and any int beside it, must come before the slices in a kernel",
            "Index in two steps, or through .T.",
        )
    grids = small.broadcast(cx, *(small.grid_of(cx, entry) for entry in leading))
    picked = [get(cx, array, Tuple((*indices, *rest))) for indices in zip(*(grid.flat for grid in grids))]
    grid = small.grid_of(cx, Tuple(tuple(picked)))
    grid = grid.reshape(grids[0].shape + grid.shape[1:])
    return small.new(cx, grid, array.kind) if grid.shape else grid[()]


def put(cx: Context, array: Array | Records | Flat, key: PyValue, value: PyValue) -> None:
    copying.assign(cx, select(cx, array, key)[0], value)


def select(cx: Context, array: Array | Records | Flat, key: PyValue) -> tuple[Array | Records, bool]:
    """The view that `key` picks, and whether NumPy would give it as a scalar."""
    if isinstance(array, Flat):
        return _flat(cx, array.array, key), True
    if isinstance(array, Records) and (item := _field(cx, array, key)):
        return item, not item.shape
    entries = _entries(key)
    axes = _axes(cx, array, entries)
    ndim = sum(axis.length is not None for axis in axes)
    is_element = not ndim and not any(map(_is_ellipsis, entries))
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
        position = static.to_int(cx, key, "the number of a field")
        if not -len(names) <= position < len(names):
            cx.fail(IndexError, f"a record of {len(names)} fields has no field {position}")
        return array.items[position]
    return None


def _is_ellipsis(value: PyValue) -> bool:
    return isinstance(value, Constant) and value.value is ...


def _axes(cx: Context, array: Array | Records, entries: list[PyValue]) -> list[_Axis]:
    shape = array.shape
    used = sum(not is_none(entry) and not _is_ellipsis(entry) for entry in entries)
    if used > len(shape):
        raise cx.error(
            f"too many indices: `{array.name}` is {describe(array)}, but {used} axes were indexed",
            "Give at most one index for each axis; .reshape makes more axes.",
        )
    if sum(map(_is_ellipsis, entries)) > 1:
        raise cx.error("an index can only have a single ellipsis")
    if not any(map(_is_ellipsis, entries)):
        entries = [*entries, Constant(...)]
    axes, axis = [], 0
    for entry in entries:
        if is_none(entry):
            axes.append(_Axis(None, i64(1)))
        elif _is_ellipsis(entry):
            axes += [_Axis(i64(0), extent) for extent in shape[axis : axis + len(shape) - used]]
            axis += len(shape) - used
        else:
            if isinstance(entry, Span) and entry.cls is slice:
                axes.append(_slice(cx, entry, shape[axis]))
            else:
                axes.append(_Axis(_position(cx, array, axis, entry), None))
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


def _position(cx: Context, array: Array | Records, axis: int, entry: PyValue) -> ir.Value:
    if kind_of(entry) in (kinds.BOOL, kinds.NP_BOOL):
        hint = "Use np.where or a loop for a mask; int() makes an index of a bool."
        raise cx.error("an array cannot be indexed with bools in a kernel", hint)
    if _is_list_of_indices(entry):
        hint = "Loop over the indices. To index one element by them all, write a[tuple(indices)]."
        raise cx.error(f"indexing with {describe(entry)} can only read a plain array in a kernel", hint)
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


def _slice(cx: Context, span: Span, extent: ir.Value) -> _Axis:
    if all(map(is_none, span.items)):
        return _Axis(i64(0), extent)
    given = [
        item if is_none(item) else integer(convert.index(cx, item, "a slice's bound")) for item in span.items
    ]
    args = *given, integer(extent)
    folded = all(isinstance(arg, Constant) for arg in args) and arithmetic.fold(cx, slice_indices, args)
    result = folded or calls.call_library(cx, "sequences", "slice_indices", *args)
    assert isinstance(result, Tuple)
    start, length, step = (convert.index(cx, item) for item in result.items)
    if not is_none(given[1]) and isinstance(step, ir.Const) and step.value > 0:
        low = i64(0) if is_none(given[0]) else convert.index(cx, given[0])
        known = _difference(cx, low, convert.index(cx, given[1]))
        if known and known.const.value > 0:
            cx.nominal_lengths[length] = known._replace(
                const=ir.const(ir.I64, -(-known.const.value // step.value))
            )
    return _Axis(start, length, step)


def _difference(cx: Context, start: ir.Value, stop: ir.Value) -> "static.Known | None":
    """`stop - start`, if what differs between items cancels, as in `a[3 * i : 3 * (i + 1)]`."""
    terms: Counter[tuple[ir.Value, ...]] = Counter()
    for sign, value in ((1, stop), (-1, start)):
        for factor, product in _terms(value, _MAX_TERM_DEPTH):
            terms[tuple(sorted(product, key=id))] += sign * factor
    total = i64(0)
    with cx.builder.inside([]):
        for product, factor in filter(lambda term: term[1], terms.items()):
            factors = [i64(factor), *(cx.builder.cast(value, ir.I64) for value in product)]
            total = cx.op("add", total, arrays.size_of(cx, factors))
    return static.peek(cx, total)


def _terms(value: ir.Value, depth: int) -> list[tuple[int, tuple[ir.Value, ...]]]:
    if isinstance(value, ir.Const):
        return [(value.value, ())]
    op = value.op.removeprefix("int_") if isinstance(value, ir.Op) else None
    if op in ("cast", "wrap", "fit", "vouch") and not value.args[0].type.is_float:
        return _terms(value.args[0], depth)
    if not (depth and op in ("add", "sub", "mul")):
        return [(1, (value,))]
    left, right = (_terms(arg, depth - 1) for arg in value.args)
    if op == "mul":
        return [(a * b, p + q) for a, p in left for b, q in right]
    return left + [(factor if op == "add" else -factor, product) for factor, product in right]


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
    gaps: list[Source] = []
    for place in array.places:
        for outer, extent, inner in zip(place.strides, array.shape[1:ndim], place.strides[1:]):
            leaves = [
                getattr(value, "source", getattr(value, "value", None)) for value in (outer, extent, inner)
            ]
            if None in leaves:
                return False
            gaps.append(exact("sub", leaves[0], exact("mul", leaves[1], leaves[2])))  # type: ignore[arg-type]
    if any(cx.example[gap] for gap in gaps):
        return False
    for gap in gaps:
        cx.example.guard("between", gap, (0, 0))
    return True
