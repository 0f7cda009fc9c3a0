"""The *variables* of a value: its real floats, in numbers and arrays, through tuples and structs."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ... import ir
from ...diagnostics import traceback_text
from .. import arrays, control, convert, copying, extents, kinds, small, structs, temporaries
from ..context import Context, Level
from ..values import (
    NONE,
    Array,
    Choice,
    Number,
    PyValue,
    Records,
    Struct,
    Tuple,
    describe,
    i64,
    is_none,
    kind_of,
    now,
)
from . import mirrors

WHAT = "real floats, in numbers, arrays, tuples and dataclasses"


def mistake(cx: Context, error: type[Exception], message: str) -> Exception:
    return error("\n".join(filter(None, (message, traceback_text(cx.builder.position)))))


def kind(leaf: PyValue) -> Any:
    return leaf.kind if isinstance(leaf, Array) else kind_of(leaf)


def parts(cx: Context, value: PyValue) -> dict[Any, PyValue] | None:
    """Those of a structure, by position or name."""
    if isinstance(value, Struct) and dataclasses.is_dataclass(value.cls):
        return {name: control.usable(cx, part) for name, part in structs.fields(cx, value).items()}
    if isinstance(value, Records):
        return dict(zip(value.dtype.names or (), value.items))
    if isinstance(value, Choice):
        raise cx.error(f"this has no one type, but is {describe(value)}, so it has no derivative")
    return dict(enumerate(value.items)) if isinstance(value, Tuple) else None


def mapped(
    cx: Context,
    value: PyValue,
    change: Callable[[Any], PyValue],
    other: Callable[[PyValue], PyValue] = lambda leaf: leaf,
    sorts: str = "f",
) -> PyValue:
    """With `change` of each variable, and `other` of all else."""
    if (found := parts(cx, value)) is None:
        return (change if kind(value) and kind(value).sort in sorts else other)(value)
    new = {key: mapped(cx, part, change, other, sorts) for key, part in found.items()}
    if all(new[key] is found[key] for key in found):
        return value
    if isinstance(value, Records):  # A field cannot be None.
        items = (_zeros(cx, found[key]) if is_none(item) else item for key, item in new.items())
        return Records(value.dtype, value.ndim, tuple(_as_field(cx, item) for item in items))
    if isinstance(value, Struct):
        return Struct(value.cls, new)
    return Tuple(tuple(new.values()), value.cls)  # type: ignore[attr-defined]


def _as_field(cx: Context, value: Any) -> Any:
    return value if isinstance(value, Array | Records) else copy(cx, value)


def _zeros(cx: Context, like: Any) -> Array:
    copying.assign(cx, zeros := allocate(cx, like.shape, like.dtype), convert.make(cx, kinds.INT, i64(0)))
    return zeros


def leaves(cx: Context, value: PyValue, sorts: str = "f") -> list[Any]:
    found: list[PyValue] = []
    mapped(cx, value, lambda leaf: found.append(leaf) or leaf, sorts=sorts)  # type: ignore[func-returns-value]
    return found


def require_real(cx: Context, value: PyValue, what: str) -> None:
    if leaves(cx, value, "c"):
        raise mistake(cx, TypeError, f"{what} must be real, not complex: use its real and imaginary parts")


def like(cx: Context, value: PyValue, homes: Sequence[Array]) -> PyValue:
    """`value`, with what these hold in place of its variables."""
    remaining = iter(homes)
    return mapped(cx, value, lambda leaf: as_leaf(cx, leaf, next(remaining)))


def derivative_like(cx: Context, value: PyValue, homes: Sequence[Array]) -> PyValue:
    """As `like`, with None in place of all else."""
    remaining = iter(homes)
    return mapped(cx, value, lambda leaf: as_leaf(cx, leaf, next(remaining)), lambda _: NONE)


def as_leaf(cx: Context, leaf: PyValue, home: Array) -> PyValue:
    if isinstance(leaf, Array):
        home = home if home.kind is leaf.kind else copy(cx, home, leaf.dtype)
        return dataclasses.replace(home, name=leaf.name)
    return convert.cast(cx, arrays.load(cx, home, ()), kind(leaf))


def matching(cx: Context, value: PyValue, given: PyValue, what: str) -> Iterator[PyValue]:
    """For each variable of `value`, its part of a tangent or a cotangent. None stands for zeros."""
    found = parts(cx, value)
    if isinstance(value, Struct) and found is None and not is_none(given):
        raise mistake(cx, TypeError, f"{what} is of {WHAT}. For {describe(value)}, it must be None")
    if is_none(given) or (found is None and not leaves(cx, value)):
        yield from [NONE] * len(leaves(cx, value))
    elif found is None:
        yield given
    elif (theirs := parts(cx, given)) is None or theirs.keys() != found.keys():
        if not leaves(cx, value):
            return
        message = f"{what} must have the structure of {describe(value)}, but is {describe(given)}"
        raise mistake(cx, TypeError, message)
    else:
        for key, part in found.items():
            yield from matching(cx, part, theirs[key], what)


def allocate(cx: Context, shape: Sequence[ir.Value], dtype: np.dtype[Any]) -> Array:
    return temporaries.allocate(cx, shape, dtype)


def room_for(cx: Context, leaf: PyValue, dtype: np.dtype[Any] | None = None) -> Array:
    """A new, dense array. A number's has no axes."""
    return allocate(cx, _shape(cx, leaf), dtype or kind(leaf).dtype)


def _shape(cx: Context, leaf: PyValue) -> Sequence[ir.Value]:
    """A program's stays as it is, or code would be unrolled that the plain call has as loops."""
    shape = getattr(leaf, "shape", ())
    return shape if cx.on_host else small.pinned(cx, shape)


def store(cx: Context, home: Array, leaf: PyValue) -> Array:
    element = (lambda at: arrays.load(cx, leaf, at)) if isinstance(leaf, Array) else lambda _: leaf
    small.visit(cx, home.shape, lambda at: arrays.store(cx, home, at, element(at)))
    return home


def copy(cx: Context, leaf: PyValue, dtype: np.dtype[Any] | None = None) -> Array:
    return store(cx, room_for(cx, leaf, dtype), leaf)


def buffer_of(home: Array) -> ir.Buffer:
    return home.places[0].buffer


def buffers_of(homes: Sequence[Array]) -> tuple[ir.Buffer, ...]:
    return tuple(map(buffer_of, homes))


def shadow(cx: Context, home: Array) -> Array:
    """Room for the derivatives of a dense array."""
    return allocate(cx, home.shape, home.kind.wide.dtype)


def shadow_view(cx: Context, home: Array) -> Array:
    """As `shadow`, but passes find its memory."""
    place, wide = home.places[0], home.kind.wide
    buffer = dataclasses.replace(place.buffer, element=wide.stored)
    cx.births[buffer] = now()
    if place.buffer in cx.temporaries:
        cx.temporaries[buffer] = cx.temporaries[place.buffer]
    return Array(home.name, wide, home.shape, (place._replace(buffer=buffer),))


def fill(cx: Context, home: Array, given: PyValue, what: str, adds: bool = False) -> None:
    """Store a tangent or a cotangent, which must have the very shape."""
    given = (
        convert.make(cx, kinds.INT, i64(0)) if (is_zero := is_none(given)) else small.as_operand(cx, given)
    )
    if kind(given).rank > home.kind.rank:
        raise mistake(cx, TypeError, f"{what} must be real, not {describe(given)}")
    shape = getattr(given, "shape", ())
    fits: ir.Value = ir.const(ir.BOOL, is_zero or len(shape) == len(home.shape))
    for mine, theirs in zip(home.shape, shape):
        fits = fits if extents.same(cx, mine, theirs) else cx.op("and", fits, cx.op("eq", mine, theirs))
    message = f"{what} must have the shape ", ("tuple", *home.shape), ", not ", ("tuple", *shape)
    cx.check(fits, ValueError, *message)

    def store(at: Sequence[ir.Value]) -> None:
        term = convert.cast(cx, arrays.load(cx, given, at) if isinstance(given, Array) else given, home.kind)
        total = map(cx.op, ["add"] * 2, arrays.load(cx, home, at).parts, term.parts) if adds else term.parts
        arrays.store(cx, home, at, Number(home.kind, tuple(total)))

    small.visit(cx, home.shape, store)


def following(cx: Context, levels: Sequence[Level], leaf: Any, proxy: Any = None, refusal: str = "") -> Any:
    """A number or a new array, which at these levels has the derivative of `proxy`, or none."""
    own = kind(leaf)

    def element(at: Sequence[ir.Value]) -> Number:
        found = [arrays.load(cx, x, at) if isinstance(x, Array) else x for x in (leaf, proxy or leaf)]
        values, proxies = (convert.cast(cx, x, own).parts for x in found)
        proxies = proxies if proxy else (ir.const(own.type, 0),) * own.width
        for level in levels:
            marked = (ir.Follows(level.number, *pair, refusal) for pair in zip(values, proxies))
            values = tuple(map(cx.builder.emit, marked))
        return Number(own, values)

    if not isinstance(leaf, Array):
        return element(())
    home = allocate(cx, shape := _shape(cx, leaf), leaf.dtype)
    small.visit(cx, shape, lambda at: arrays.store(cx, home, at, element(at)))
    return dataclasses.replace(home, name=leaf.name)


def detached(cx: Context, levels: Sequence[Level], value: PyValue, maker: str = "") -> PyValue:
    """With a `maker`, its arrays are mirrors."""

    def cut(leaf: PyValue) -> PyValue:
        start = len(cx.builder.block)
        new = following(cx, levels, leaf) if isinstance(leaf, Array | Number) else leaf
        mirrors.note(cx, cx.builder.block[start:] if maker else (), leaf, new, maker)
        return new

    return mapped(cx, value, cut, sorts="fc") if levels else value
