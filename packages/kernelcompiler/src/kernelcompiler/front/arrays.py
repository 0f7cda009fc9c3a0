"""Allocating arrays, and reading and writing their elements. Indices here are already checked."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import kernelinterface as ki

from .. import ir
from ..diagnostics import traceback_text
from . import convert, kinds, namespaces
from .context import Context
from .values import Array, Indices, Number, Place, PyValue, Records, i64, now


def allocate(
    cx: Context, space: ir.Space, shape: tuple[int, ...], dtype: np.dtype[Any], name: str
) -> Array | Records:
    """A new C-ordered array. Each field of a structured one has a buffer of its own."""
    if min(shape, default=0) < 0:
        raise ValueError(
            f"negative dimensions are not allowed: {shape}\n{traceback_text(cx.builder.position)}"
        )
    if dtype.names:
        fields = [(key, dtype[key]) for key in dtype.names]
        items = (
            allocate(cx, space, shape + field.shape, field.base, f"{name}[{key!r}]") for key, field in fields
        )
        return Records(dtype, len(shape), tuple(items))
    convert.require_numeric(cx, dtype)
    kind = kinds.strong(dtype)
    buffer = ir.Buffer(name, space, kind.stored, max(math.prod(shape), 1) * kind.width, shape=shape)
    require_room(cx, space, buffer.length * buffer.element.size, cx.builder.position)
    if space is ir.Space.PRIVATE:
        cx.births[buffer] = now()
    place = Place(buffer, i64(0), tuple(map(i64, ki.layouts.c_strides(shape, kind.width))))
    return Array(name, kind, tuple(map(i64, shape)), (place,))


def christen(array: Array | Records, name: str) -> None:
    """Let messages call an array that the kernel made by the name of its first variable."""
    for plain in plain_arrays(array):
        if plain.name.startswith("<"):
            plain.name = name + plain.name.partition(">")[2]
            for place in plain.places:
                place.buffer.name = plain.name if place.buffer.name.startswith("<") else place.buffer.name


def require_room(cx: Context, space: ir.Space, nbytes: int, position: ir.Position | None) -> None:
    if cx.backend is None:
        return
    limit = (
        cx.capabilities.max_local_memory if space is ir.Space.LOCAL else cx.backend.target.max_private_memory
    )
    if nbytes > limit:
        raise ValueError(
            f"the kernel needs {nbytes} bytes of {space.value} memory, but this device allows {limit}\n"
            + traceback_text(position)
        )


def plain_arrays(array: Array | Records) -> list[Array]:
    return (
        [array] if isinstance(array, Array) else [leaf for item in array.items for leaf in plain_arrays(item)]
    )


def each_field(array: Array | Records, ndim: int, change: Callable[[Array], Array]) -> Any:
    """The view, of `ndim` axes, that `change` makes of a plain array's leading axes."""
    if isinstance(array, Array):
        return change(array)
    items = (each_field(item, ndim + len(item.shape) - array.ndim, change) for item in array.items)
    return Records(array.dtype, ndim, tuple(items))


def view(array: Array, shape: Sequence[ir.Value], move: Callable[[Place], Place], **changes: Any) -> Array:
    places = tuple(map(move, array.places))
    result = Array(array.name, array.kind, tuple(shape), places, array.selector, array.const)
    return dataclasses.replace(result, **changes) if changes else result


def with_shape(array: Array, shape: Sequence[ir.Value], **changes: Any) -> Array:
    return view(array, shape, lambda place: place, **changes)


def transposed(array: Array | Records, order: Sequence[int]) -> Any:
    def permute(values: tuple[ir.Value, ...]) -> tuple[ir.Value, ...]:
        return (*(values[axis] for axis in order), *values[len(order) :])

    def change(plain: Array) -> Array:
        return view(plain, permute(plain.shape), lambda place: place._replace(strides=permute(place.strides)))

    return each_field(array, len(order), change)


def offset_of(cx: Context, place: Place, indices: Indices) -> ir.Value:
    offset = place.offset
    for index, stride in zip(indices, place.strides):
        offset = cx.op("add", offset, cx.op("mul", index, stride))
    return offset


def size_of(cx: Context, shape: Sequence[ir.Value]) -> ir.Value:
    return functools.reduce(functools.partial(cx.op, "mul"), shape, i64(1))


def part_offsets(cx: Context, array: Array, place: Place, indices: Indices) -> list[ir.Value]:
    first, step = offset_of(cx, place, indices), array.kind.stored.size // place.buffer.element.size
    return [first] if array.kind.width == 1 else [first, cx.op("add", first, step)]


def at_place(cx: Context, array: Array, access: Callable[[Place], Sequence[ir.Value]]) -> Sequence[ir.Value]:
    """Run `access` on whichever place holds the array."""
    if (
        cx.frame
        and not cx.options.disjoint
        and not namespaces.is_marked(cx, cx.frame.host, "__kernel_disjoint__")
    ):
        for place in array.places:
            place.buffer.may_race = place.buffer.space is not ir.Space.PRIVATE
    if array.selector is None:
        return access(array.places[0])
    builder, selector = cx.builder, array.selector
    results: list[ir.Var] = []

    def visit(choice: int) -> None:
        values = access(array.places[choice])
        if not results:
            results.extend(ir.Var(value.type) for value in values)
        for var, value in zip(results, values):
            builder.assign(var, value)

    def dispatch(choices: range) -> None:
        if len(choices) == 1:
            return visit(choices[0])
        half = len(choices) // 2
        with builder.when(cx.op("lt", selector, choices[half])) as branch:
            dispatch(choices[:half])
        with builder.inside(branch.blocks[1]):
            dispatch(choices[half:])

    dispatch(range(len(array.places)))
    return [builder.read(var) for var in results]


def load(cx: Context, array: Array, indices: Indices) -> Number:
    kind = array.kind

    def access(place: Place) -> list[ir.Value]:
        offsets = part_offsets(cx, array, place, indices)
        return [cx.builder.emit(ir.Load(place.buffer, offset, kind.stored)) for offset in offsets]

    parts = at_place(cx, array, access)
    return convert.make(cx, kind, *(cx.builder.cast(part, kind.type) for part in parts))


def stored_parts(cx: Context, value: PyValue, kind: kinds.Kind) -> list[ir.Value]:
    """What memory holds once `value` is stored in an array of this kind."""
    return [cx.builder.cast(part, kind.stored) for part in convert.for_store(cx, value, kind).parts]


def store(cx: Context, array: Array, indices: Indices, value: PyValue) -> None:
    require_writeable(cx, array)
    parts = stored_parts(cx, value, array.kind)

    def access(place: Place) -> list[ir.Value]:
        for offset, part in zip(part_offsets(cx, array, place, indices), parts):
            cx.builder.emit(ir.Store(place.buffer, offset, part))
        return []

    at_place(cx, array, access)


def require_writeable(cx: Context, array: Array) -> None:
    if array.const:
        raise cx.error(
            f"cannot write to `{array.name}`: {array.const}", "Write to another array, or to a .copy()."
        )
