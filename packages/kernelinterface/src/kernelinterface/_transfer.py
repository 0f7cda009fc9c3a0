"""Filling and copying device arrays of any strides, on top of a backend's contiguous copy."""

import math
from typing import Any

import numpy as np

from . import _array, layouts
from ._backend import Access, Backend, HostArray, MemoryKind
from ._dtypes import dtype_kind
from ._geometry import make_geometry
from ._intrinsics import get_global_id
from ._launch import CompiledKernel
from ._options import Options
from ._replay import replayed

__kernel_library__ = "copy"
_OPTIONS = Options(inbounds=True, disjoint=True, padding="skip")


def empty(
    backend: Backend,
    shape: layouts.Shape,
    dtype: np.dtype[Any],
    memory: MemoryKind = "device",
    access: Access = "readwrite",
) -> "_array.DeviceArray":
    block = backend.allocate(max(math.prod(shape) * dtype.itemsize, 1), memory, access)
    return _array.DeviceArray(backend, _array.Allocation(block, access), shape, dtype)


def upload(backend: Backend, host: HostArray) -> "_array.DeviceArray":
    """Stored pickles name this function, so it must stay here."""
    result = empty(backend, host.shape, host.dtype)
    if result.nbytes:
        backend.copy(result, np.asarray(host, order="C"))
    return result


def download(array: "_array.DeviceArray") -> HostArray:
    host = np.empty(array.shape, array.dtype)
    if host.nbytes:
        array.backend.copy(host, array if array.is_contiguous else array.copy())
    else:
        array.backend.synchronize()
    return host


@replayed
def copy(dst: "_array.DeviceArray", src: "_array.DeviceArray") -> None:
    """Copy between arrays of one backend, shape and dtype."""
    require_writeable(dst)
    if not dst.nbytes:
        return
    if layouts.may_overlap(dst, src):
        src = src.copy()
    if dst.is_contiguous and src.is_contiguous:
        dst.backend.copy(dst, src)
    elif dst.allocation.access == "read" or src.allocation.access == "write":
        _copy_staged(dst, src)
    else:
        _copy_words(*_as_words(dst, src))


def convert(src: "_array.DeviceArray", dtype: np.dtype[Any]) -> "_array.DeviceArray":
    """A copy with another dtype."""
    result = empty(src.backend, src.shape, dtype)
    if dtype.names is None:
        _launch(_convert, (result, src), (src.size,))
    for name, source in zip(dtype.names or (), src.dtype.names or ()):  # By position, as in NumPy.
        field = result[name]
        copy(field, convert(src[source], field.dtype))
    return result


@replayed
def fill(dst: "_array.DeviceArray", value: Any) -> None:
    require_writeable(dst)
    element = np.zeros((), dst.dtype)
    element.fill(value)
    if not dst.nbytes or (dst.is_contiguous and dst.backend.fill(dst, element.tobytes())):
        return
    if (
        dtype_kind(dst.dtype) in "biufmM"
        and dst.layout.aligned
        and dst.ndim <= 3
        and dst.allocation.access != "read"
    ):
        _fill_words(dst, element.view(f"u{dst.itemsize}")[()])
    else:
        copy(dst, upload(dst.backend, element).restride(dst.shape, (0,) * dst.ndim))


@replayed
def _fill_words(dst: "_array.DeviceArray", word: Any) -> None:
    (words,) = _as_words(dst)
    _launch(_fill_3d, (words, word), words.shape[::-1])


def require_writeable(dst: "_array.DeviceArray") -> None:
    if not dst.writeable:
        raise ValueError("assignment destination is read-only")


def summary(array: "_array.DeviceArray", prefix: str) -> str:
    """The contents as NumPy prints them. Of a large array only the corners are fetched."""
    settings = np.get_printoptions()
    edge = settings["edgeitems"]
    if array.size <= settings["threshold"]:
        return np.array2string(download(array), separator=", ", prefix=prefix)
    # Each long axis becomes its two ends, with one spare element apiece for NumPy to leave out.
    shape: list[int] = []
    strides: list[int] = []
    for extent, stride in zip(array.shape, array.strides):
        long = extent > 2 * edge + 2
        shape += (2, edge + 1) if long else (1, extent)
        strides += ((extent - edge - 1) * stride, stride)
    corners = download(array.restride(tuple(shape), tuple(strides)))
    merged = corners.reshape([a * b for a, b in zip(shape[::2], shape[1::2])])
    return np.array2string(merged, separator=", ", prefix=prefix, threshold=0)


def _as_words(*arrays: "_array.DeviceArray") -> list["_array.DeviceArray"]:
    """Views of the same bytes as unsigned words on the fewest axes, so that few kernels serve all."""
    size = arrays[0].itemsize
    word = math.gcd(8, size, *(step for array in arrays for step in (array.offset, *array.strides)))
    shape, strides = layouts.coalesce((*arrays[0].shape, size // word), *((*a.strides, word) for a in arrays))
    spare = max(3 - len(shape), 0)
    return [
        array.restride((1,) * spare + shape, (0,) * spare + steps, dtype=f"u{word}")
        for array, steps in zip(arrays, strides)
    ]


def _copy_words(dst: "_array.DeviceArray", src: "_array.DeviceArray") -> None:
    if dst.ndim == 3:
        _launch(_strided, (dst, src), dst.shape[::-1])
    else:
        _launch(_convert, (dst, src), (dst.size,))


def _copy_staged(dst: "_array.DeviceArray", src: "_array.DeviceArray") -> None:
    """For memory that `access=` closes to kernels: stage it through memory that is open to them."""
    staged = []
    for array in (dst, src):
        low, high = layouts.byte_span(array.shape, array.strides, array.itemsize)
        span = array.restride((high - low,), (1,), low, np.uint8)
        staged.append((span, span.copy(), -low))
    dst_view, src_view = (
        mirror.restride(array.shape, array.strides, start, array.dtype)
        for array, (_, mirror, start) in zip((dst, src), staged)
    )
    copy(dst_view, src_view)
    dst.backend.copy(*staged[0][:2])


def _launch(kernel: Any, args: tuple[Any, ...], extents: layouts.Shape) -> None:
    backend = args[0].backend
    geometry = make_geometry(backend, extents, None, run_padding=False)
    CompiledKernel(backend, kernel, _OPTIONS).run(args, geometry)


def _strided(dst: Any, src: Any) -> None:
    x, y, z = get_global_id()
    dst[z, y, x] = src[z, y, x]


def _fill_3d(dst: Any, word: Any) -> None:
    x, y, z = get_global_id()
    dst[z, y, x] = word


def _convert(dst: Any, src: Any) -> None:
    i = get_global_id().x
    dst.flat[i] = src.flat[i].astype(dst.dtype)
