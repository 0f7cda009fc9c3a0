"""New arrays of any shape. Small ones have buffers of a fixed length, and all others are temporaries."""

import functools
import math
from typing import Any

import numpy as np

from .. import ir
from ..ir.launch_bounds import Bound, as_source, compute
from . import arrays, convert, extents, kinds
from .context import Context
from .values import SMALL, Array, Place, Records, Shape, i64, now


def is_small(shape: Shape) -> bool:
    """Whether it is constant, too."""
    sizes = [extent.value for extent in shape if isinstance(extent, ir.Const)]
    return len(sizes) == len(shape) and math.prod(max(size, 1) for size in sizes) <= SMALL


def allocate(cx: Context, shape: Shape, dtype: np.dtype[Any], name: str = "<array>") -> Any:
    """A C-ordered `Array` or `Records`, with undefined contents. No length may be negative."""
    if is_small(shape):
        return arrays.allocate(cx, ir.Space.PRIVATE, tuple(extent.value for extent in shape), dtype, name)  # type: ignore[attr-defined]
    if dtype.names:
        fields = [(f"{name}[{key!r}]", dtype[key]) for key in dtype.names]
        items = (allocate(cx, [*shape, *map(i64, field.shape)], field.base, label) for label, field in fields)
        return Records(dtype, len(shape), tuple(items))
    convert.require_numeric(cx, dtype)
    kind = kinds.strong(dtype)
    lengths, strides = [*shape, i64(kind.width)], [i64(kind.width)] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = cx.op("mul", strides[axis + 1], shape[axis + 1])
    limits: list[Any] = [extents.limit(cx, length) for length in lengths]
    most = None if None in limits else functools.reduce(functools.partial(compute, "mul"), limits)
    buffer = new_buffer(cx, name, kind.stored)
    is_exact = all(extents.known(cx, length) is not None for length in shape)
    start(cx, buffer, _count(cx, lengths, most), most, is_exact)
    return Array(name, kind, tuple(shape), (Place(buffer, i64(0), tuple(strides)),))


def new_buffer(cx: Context, name: str, element: ir.Type) -> ir.Buffer:
    buffer = ir.Buffer(name, ir.Space.PRIVATE, element, ir.UNSIZED)
    cx.births[buffer], cx.temporaries[buffer] = now(), (ir.Var(ir.I64, "count"), None)
    return buffer


def start(
    cx: Context, buffer: ir.Buffer, count: ir.Value, most: Bound | None, is_exact: bool = False
) -> None:
    """Give a temporary room for a new array."""
    var, _ = cx.temporaries[buffer]
    cx.temporaries[buffer] = var, most
    cx.builder.assign(var, count)
    cx.builder.emit(ir.Allocate(buffer, count, as_source(most), is_exact))


def limit(cx: Context, buffer: ir.Buffer) -> Bound | None:
    """On the number of elements in any private buffer."""
    return cx.temporaries[buffer][1] if buffer.is_temporary else buffer.length


def _count(cx: Context, lengths: Shape, most: Bound | None) -> ir.Value:
    """Their product, or `UNSIZED` if it might have wrapped."""
    count = arrays.size_of(cx, lengths)
    if sum(not extents.is_unit(length) for length in lengths) < 2:
        return count
    if most is not None and extents.are_ordered(cx, (most, ir.UNSIZED)):
        return count
    roughly = functools.reduce(functools.partial(cx.op, "mul"), (cx.builder.cast(n, ir.F32) for n in lengths))
    return cx.builder.select(cx.op("lt", float(ir.UNSIZED), roughly), i64(ir.UNSIZED), count)


def copy_buffer(cx: Context, to: ir.Buffer, source: ir.Buffer, most: Bound | None = None) -> None:
    """All of a private buffer. A small one is copied with no loop, so that it can stay in registers."""
    builder = cx.builder

    def copy(offset: ir.Value) -> None:
        load = builder.emit(ir.Load(source, offset, source.element))
        load.position = None  # It is no read of the user's, who may not have written it.
        builder.emit(ir.Store(to, offset, load))

    if not to.is_temporary:
        for offset in range(to.length):
            copy(i64(offset))
        return
    count = builder.read(cx.temporaries[source][0]) if source.is_temporary else i64(source.length)
    start(cx, to, count, most)
    loop = builder.emit(ir.Each(count, [], as_source(most)))
    with builder.inside(loop.blocks[0]):
        copy(loop)
