"""The host's functions for making and moving arrays."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable
from typing import Any, get_args

import numpy as np

from . import _plugins, _transfer, structures
from ._array import DeviceArray
from ._backend import Access, Backend, MemoryKind
from ._capabilities import ALL_TYPES
from ._dtypes import as_dtype
from ._errors import BackendError
from ._frameworks import Place, as_backend, backend_of_tensors, on_device, refuse_tracer
from ._geometry import sizes

_NATIVE = np.ndarray, DeviceArray
_DLPACK_HOST = (1, 3)  # kDLCPU, and kDLCUDAHost for pinned memory


def allocate(
    backend: Place,
    shape: Any,
    dtype: Any = np.float64,
    *,
    memory: MemoryKind = "device",
    access: Access = "readwrite",
) -> Any:
    """A new array with undefined contents.

    The host can address "unified" and "pinned" `memory`, through `to_numpy(x, copy=False)`. `access`
    limits what kernels may do with a device array; copies and `fill` always work.
    """
    backend = as_backend(backend)
    if isinstance(shape, np.ndarray):
        shape = shape.tolist()
    shape = sizes(shape, "shape", 0)
    if (dtype := as_dtype(dtype)) not in ALL_TYPES:
        shape, dtype = shape + _supported(dtype).shape, dtype.base
    if memory != "device" or access != "readwrite":
        _check_placement(backend, memory, access)
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes > sys.maxsize:
        raise MemoryError(f"an array of shape {shape} and dtype {dtype} needs {nbytes} bytes")
    if backend.capabilities.host_arrays and not backend.is_recording:
        return np.ndarray(shape, dtype, backend.allocate(nbytes or 1, memory, access))
    return _transfer.empty(backend, shape, dtype, memory, access)


def zeros(backend: Place, shape: Any, dtype: Any = np.float64, **placement: Any) -> Any:
    """A new array of zeros. The options are those of `allocate`."""
    return _filled(allocate(backend, shape, dtype, **placement), 0)


def ones(backend: Place, shape: Any, dtype: Any = np.float64, **placement: Any) -> Any:
    """A new array of ones. The options are those of `allocate`."""
    return _filled(allocate(backend, shape, dtype, **placement), 1)


def similar(x: Any, shape: Any = None, dtype: Any = None) -> Any:
    """A new array with undefined contents, on the backend of `x` and by default of its shape and dtype."""
    if type(x) not in _NATIVE and (backend := backend_of_tensors((x,))):
        return backend.call_on_tensors(_similar, (x, shape, dtype), {})
    return _similar(x, shape, dtype)


def _similar(x: Any, shape: Any, dtype: Any) -> Any:
    x = _native(x)
    return allocate(_backend_of(x), x.shape if shape is None else shape, x.dtype if dtype is None else dtype)


def get_backend(x: Any) -> Backend:
    """The backend, with its device, that holds an array, or all the arrays in a tuple or dataclass."""
    if type(x) is DeviceArray:
        return x.backend
    if type(x) is np.ndarray:
        return _host_backend()
    if issubclass(type(x), getattr(sys.modules.get("torch"), "Tensor", ())):
        return _host_backend() if x.is_cpu else on_device(x.device)
    found = {_backend_of(leaf) for leaf in structures.walk(x) if _is_array(leaf)}
    if len(found) > 1:
        names = " and ".join(sorted(map(repr, found)))
        raise TypeError(f"the arrays are on different backends, {names}: move them to one with asarray")
    if not found:
        kinds = " and ".join(dict.fromkeys(type(leaf).__name__ for leaf in structures.walk(x)))
        raise TypeError(f"expected an array, but got {kinds or 'nothing'}: make one with asarray(backend, x)")
    return found.pop()


def asarray(backend: Place, x: Any, copy: bool | None = None) -> Any:
    """`x`, or the arrays inside it, on `backend`. `copy` is as in `np.asarray`."""
    backend = as_backend(backend)
    _check_copy(copy)
    if not _is_movable(x):
        given, x = x, np.array(x, copy=None if copy else copy)
        if x.dtype == object and not isinstance(given, list | int):
            raise _unmovable(given)
    return _move(x, lambda array: _to_backend(backend, array, copy))


def to_numpy(x: Any, copy: bool | None = None) -> Any:
    """`x`, or the arrays inside it, on the host, after this thread's work. `copy` is as in `np.asarray`."""
    _check_copy(copy)
    if type(x) is DeviceArray or type(x) is np.ndarray:
        return _to_host(x, copy)
    if not (_is_movable(x) or isinstance(x, int | float | complex | np.generic)):
        raise _unmovable(x)
    return _move(x, lambda array: _to_host(array, copy))


def copyto(dst: Any, src: Any) -> None:
    """Copy `src` into `dst`, in queue order, wherever each is. Casts are NumPy's "same_kind" ones."""
    backend = next((array.backend for array in (dst, src) if isinstance(array, DeviceArray)), None)
    dst, src = _native(dst, backend), _native(src, backend)
    if dst.shape != src.shape:
        raise ValueError(f"cannot copy an array of shape {src.shape} into one of shape {dst.shape}")
    if not np.can_cast(src.dtype, dst.dtype, "same_kind"):
        raise TypeError(f"cannot copy {src.dtype} into {dst.dtype}: convert it with astype")
    if isinstance(dst, np.ndarray):
        _copy_to_host(dst, src)
    elif isinstance(src, DeviceArray) and src.backend is dst.backend:
        _transfer.copy(dst, src if src.dtype == dst.dtype else _transfer.convert(src, dst.dtype))
    else:
        _copy_from_host(dst, np.asarray(_to_host(src, None), dst.dtype, order="C"))


def unsafe_free(x: Any) -> None:
    """Release now the memory of a device array, or of those inside `x`, and so of all their views."""
    for array in structures.walk(x):
        if isinstance(array, DeviceArray) and array.allocation.memory is not None:
            memory, array.allocation.memory = array.allocation.memory, None
            array.backend.free(memory)


def _copy_to_host(dst: Any, src: Any) -> None:
    direct = isinstance(src, DeviceArray) and src.is_contiguous and src.nbytes and src.dtype == dst.dtype
    # Between the fields of a view such as `records[["a", "c"]]` lie others, which must stay.
    if direct and dst.flags.c_contiguous and dst.flags.writeable and not dst.dtype.names:
        if hasattr(dst, "__kernel_write__"):
            dst.__kernel_write__()
        src.backend.copy(dst, src)
    else:
        np.copyto(dst, _to_host(src, None))


def _copy_from_host(dst: DeviceArray, src: Any) -> None:
    _transfer.require_writeable(dst)
    if dst.is_contiguous and dst.nbytes:
        dst.backend.copy(dst, src)
    else:
        _transfer.copy(dst, _transfer.upload(dst.backend, src))


def _filled(array: Any, value: int) -> Any:
    array.fill(value)
    return array


def _supported(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.fields is not None:
        for field in dtype.fields.values():
            _supported(field[0])
    elif dtype.subdtype is not None:
        _supported(dtype.base)
    elif dtype not in ALL_TYPES and not (dtype.kind in "mM" and dtype.isnative):
        raise TypeError(
            f"kernels cannot use arrays of dtype {dtype}: only native bools, numbers, times and structs"
        )
    return dtype


def _check_placement(backend: Backend, memory: str, access: str) -> None:
    for name, value, allowed in (("memory", memory, MemoryKind), ("access", access, Access)):
        if value not in get_args(allowed):
            raise ValueError(f"{name} must be one of {get_args(allowed)}, not {value!r}")
    if memory != "device" and not getattr(backend.capabilities, f"{memory}_memory"):
        raise ValueError(f"{backend!r} has no {memory} memory")


def _check_copy(copy: Any) -> None:
    if not (copy is None or isinstance(copy, bool)):
        raise TypeError(f"copy must be True, False or None, not {copy!r}; to change a dtype, use astype")


def _is_movable(value: Any) -> bool:
    return _is_array(value) or structures.is_structure(value) or value is None


def _unmovable(value: Any) -> TypeError:
    return TypeError(f"expected an array, or a tuple or dataclass of arrays, not {type(value).__name__}")


def _is_array(value: Any) -> bool:
    if isinstance(value, _NATIVE):
        return True
    if isinstance(value, type | np.generic):  # NumPy's scalars have strides and, of late, DLPack.
        return False
    refuse_tracer(value)
    if hasattr(value, "__dlpack__") or all(hasattr(value, a) for a in ("shape", "dtype", "strides")):
        return True
    return hasattr(value, "__cuda_array_interface__")


def _move(x: Any, move: Callable[[Any], Any]) -> Any:
    """Move each array once, so that one which stands twice in `x` is still one array afterwards."""
    moved: dict[int, Any] = {}

    def once(leaf: Any) -> Any:
        if _is_array(leaf) and id(leaf) not in moved:
            moved[id(leaf)] = move(leaf)
        return moved.get(id(leaf), leaf)

    return structures.transform(x, once)


@functools.cache
def _host_backend() -> Backend:
    return _plugins.backend(_plugins.HOST_BACKEND)


def _backend_of(array: Any) -> Backend:
    if isinstance(array, DeviceArray):
        return array.backend
    if isinstance(array, np.ndarray):
        return _host_backend()
    if backend := backend_of_tensors((array,)):
        return backend
    place = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else None
    if place and place[0] in _DLPACK_HOST:
        return _host_backend()
    advice = "name one that shares its device, in asarray(backend, x), or pass a NumPy array"
    if not place:  # A driver's own array, such as pyopencl's.
        for backend in _plugins.opened():
            try:
                if backend.adopt(array) is not None:
                    return backend
            except TypeError as refusal:
                advice = str(refusal)
    for name, cls in _plugins.classes().items():
        try:
            if place and place[0] in cls.dlpack_device_types:
                return _plugins.backend(name, device=place[1])
            if not place and (device := cls.locate(array)) is not None:
                return _plugins.backend(name, device=device)
        except BackendError as refusal:
            advice = str(refusal)
    raise TypeError(f"cannot tell which backend holds this {type(array).__name__}: {advice}")


def _native(array: Any, preferred: Backend | None = None) -> Any:
    """Any library's array as a NumPy or device array, with no copy; if possible, of `preferred`."""
    if isinstance(array, _NATIVE):
        return array
    if not _is_array(array):
        raise TypeError(f"expected an array, not {type(array).__name__}")
    with contextlib.suppress(TypeError):  # It is on another device.
        if preferred is not None and (adopted := preferred.adopt(array)) is not None:
            return adopted
    return _backend_of(array).adopt(array)


def _to_host(array: Any, copy: bool | None) -> Any:
    array = _native(array)
    if isinstance(array, np.ndarray):
        return array.copy() if copy else array
    if copy is False:
        view = array.backend.host_view(array)
        array.backend.synchronize()
        return view
    return _transfer.download(array)


def _to_backend(backend: Backend, array: Any, copy: bool | None) -> Any:
    array = _native(array, backend)
    if isinstance(array, np.ndarray):
        array = _plain(array, copy)
    on_host = backend.capabilities.host_arrays
    is_there = on_host if isinstance(array, np.ndarray) else array.backend is backend
    if is_there:
        return array.copy() if copy else array
    if copy is False:
        raise ValueError(f"copy=False, but the array must be copied to reach {backend!r}")
    host = _to_host(array, None)
    return host if on_host else _transfer.upload(backend, host)


def _plain(array: Any, copy: bool | None) -> Any:
    """A host array as kernels take it: of no user's class and, if it may be copied, in native byte order."""
    if hasattr(type(array), "mask"):
        raise TypeError("a masked array would lose its mask: pass its data and its mask as two arrays")
    native = array.dtype if copy is False else array.dtype.newbyteorder("=")
    if hasattr(array, "__kernel_write__") and _supported(native) == array.dtype:
        return array
    return np.asarray(array, None if _supported(native) == array.dtype else native)
