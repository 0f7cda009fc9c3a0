"""Arrays that come from the host: which are accepted, and the global buffers behind them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import kernelinterface as ki

from .. import ir
from ..diagnostics import traceback_text
from ..signature import ArrayFacts, Pinned, Source
from . import kinds
from .context import Context
from .values import Array, Origin, Place, PyValue, Records, i64

_PROTOCOLS = "__dlpack__", "__cuda_array_interface__"


def wrap(cx: Context, thing: Any, origin: Origin) -> PyValue | None:
    """The array at a source whose type is guarded, or None if it is no array."""
    path, converter = origin.source, cx.backend and cx.backend.converter
    if isinstance(thing, np.ndarray | np.void):
        _require_supported(path, thing.dtype)
    if isinstance(thing, np.void):
        path = path.through(converter.record)
        cx.tables.add(path)
    elif isinstance(thing, np.ndarray) and not cx.capabilities.host_arrays:
        if not origin.captured or thing.nbytes > converter.max_table_bytes:
            raise _on_host(cx, path)
        path = path.through(converter.table)
        cx.tables.add(path)
    elif isinstance(thing, ki.DeviceArray):
        if thing.backend is not cx.backend:
            raise TypeError(
                f"`{path}` is on {thing.backend!r}, but the kernel runs on {cx.backend!r}: use asarray"
            )
    elif not isinstance(thing, np.ndarray):
        if not any(hasattr(type(thing), name) for name in ("shape", "strides", *_PROTOCOLS)) and not (
            (hasattr(thing, "shape") and hasattr(thing, "strides")) or _has_protocol(thing)
        ):
            return None
        path = path.through(converter.adopt)
        if cx.example[path] is None:
            if _has_protocol(thing):
                raise TypeError(f"`{path}` is not on {cx.backend!r}: move it there with asarray")
            return None
    array = cx.example[path]
    _require_supported(path, array.dtype)
    cx.example.guard("type", path, Pinned(type(array)))
    return _view(cx, path, array, origin.const)


def _has_protocol(thing: Any) -> bool:
    return not isinstance(thing, type) and any(hasattr(thing, name) for name in _PROTOCOLS)


def _on_host(cx: Context, path: Source) -> TypeError:
    return TypeError(
        f"`{path}` is a host array, but the kernel runs on {cx.backend!r}: move it there with asarray. "
        f"Only a captured table of up to {cx.backend.converter.max_table_bytes} bytes that is never written "
        "can stay on the host"
    )


def _leaves(dtype: np.dtype[Any], offset: int = 0) -> Iterator[tuple[np.dtype[Any], int]]:
    """The plain dtypes in `dtype`, each with some offsets that it stands at."""
    if dtype.fields:
        for name in dtype.names or ():
            yield from _leaves(dtype.fields[name][0], offset + dtype.fields[name][1])
    elif dtype.subdtype:
        for start in (offset, offset + dtype.base.itemsize):
            yield from _leaves(dtype.base, start)
    else:
        yield dtype, offset


def _require_supported(path: Source, dtype: np.dtype[Any]) -> None:
    for leaf, _ in _leaves(dtype):
        if not kinds.is_numeric(leaf):
            fix = ": convert it to the machine's byte order with astype" if not leaf.isnative else ""
            raise TypeError(f"`{path}` holds {leaf}, which kernels cannot use{fix}")


def _view(cx: Context, path: Source, array: Any, const: str | None) -> PyValue:
    layout = ki.layouts.layout_of(array)
    if path not in cx.global_buffers:
        cx.example.guard("array", path, ArrayFacts(layout, False, getattr(array, "kind", None)))
        cx.global_buffers[path] = _buffer(cx, path, layout)
    buffer = cx.global_buffers[path]
    axes = buffer.geometry[: layout.ndim]
    shape, strides = tuple(extent for extent, _ in axes), tuple(stride for _, stride in axes)
    return _fields(str(path), layout.dtype, shape, Place(buffer, i64(0), strides), 0, const)


def _buffer(cx: Context, path: Source, layout: ki.layouts.Layout) -> ir.Buffer:
    parts = [(kinds.strong(leaf).stored, offset) for leaf, offset in _leaves(layout.dtype)]
    aligned = layout.aligned and all(offset % type.size == 0 for type, offset in parts)
    element = min((type for type, _ in parts), key=lambda type: type.size) if aligned else ir.U8
    per_item = -(-layout.dtype.itemsize // element.size)
    geometry: list[tuple[ir.Value, ir.Value]] = []
    for axis in range(layout.ndim):
        extent = cx.param(Source("extent", (path,), axis, f"{path}.shape[{axis}]"), ir.I64)
        stride = Source("stride", (path,), (axis, element.size), f"{path}.strides[{axis}]")
        if axis == layout.unit_axis:
            geometry.append((extent, i64(per_item)))
        elif axis + 1 == layout.unit_axis and cx.example[stride] in (
            2 * per_item,
            3 * per_item,
            4 * per_item,
        ):
            geometry.append(
                (extent, i64(cx.example.pin(stride)))
            )  # Points and pixels, which need no gathers.
        else:
            geometry.append((extent, cx.param(stride, ir.I64)))
    if per_item > 1:
        geometry.append((i64(per_item), i64(1)))
    return ir.Buffer(
        str(path), ir.Space.GLOBAL, element, source=path, aligned=aligned, geometry=tuple(geometry)
    )


def _fields(
    name: str, dtype: np.dtype[Any], shape: tuple[ir.Value, ...], place: Place, offset: int, const: str | None
) -> Array | Records:
    unit = place.buffer.element.size
    if dtype.subdtype:
        inner = tuple(
            i64(stride // unit) for stride in ki.layouts.c_strides(dtype.shape, dtype.base.itemsize)
        )
        place = place._replace(strides=place.strides + inner)
        return _fields(name, dtype.base, shape + tuple(map(i64, dtype.shape)), place, offset, const)
    if dtype.fields is None:
        return Array(
            name, kinds.strong(dtype), shape, (place._replace(offset=i64(offset // unit)),), const=const
        )
    fields = [(key, *dtype.fields[key][:2]) for key in dtype.names or ()]
    items = (
        _fields(f"{name}[{key!r}]", field, shape, place, offset + at, const) for key, field, at in fields
    )
    return Records(dtype, len(shape), tuple(items))


def check_access(cx: Context, body: ir.Block) -> None:
    """Refuse a kernel that writes what is read-only, or reads what is write-only, and guard the rest."""
    uses = [(node, buffer) for node in ir.walk(body) if node.effects.accesses for buffer in node.buffers_used]
    for node, buffer in uses:
        if (path := buffer.source) is None:
            continue
        array = cx.example[path]
        access = array.allocation.access if isinstance(array, ki.DeviceArray) else "readwrite"
        where = traceback_text(node.position) if access != "readwrite" else ""
        if access == "write" and buffer in node.buffers_read:
            raise ValueError(f"the kernel reads `{path}`, which is write-only\n{where}")
        facts = cx.example.guards["array", path].expected
        if buffer not in node.buffers_written or facts.written:
            continue
        if path in cx.tables and isinstance(cx.example[path.parents[0]], np.ndarray):
            raise _on_host(cx, path)
        writeable = array.writeable if isinstance(array, ki.DeviceArray) else array.flags.writeable
        if not writeable or access == "read" or path in cx.tables:
            raise ValueError(
                f"the kernel writes `{path}`, which is read-only\n{traceback_text(node.position)}"
            )
        cx.example.guard("array", path, facts._replace(written=True))
