"""Sharing arrays with PyTorch, CuPy, JAX and others."""

import functools
import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

import kernelinterface as ki
from kernelcompiler.runtime import tensors
from kernelcompiler.runtime.adoption import Adoptions, View, without_memory
from kernelcompiler.runtime.program import conclude

from . import _dlpack, _libraries
from ._driver import device_holding
from ._libraries import DEFAULT_STREAMS
from ._sharing import Lent, Others, Pooled, Shared

if TYPE_CHECKING:
    from ._backend import CudaBackend

_NO_ORDER = -1
_MAX_FORMS = 4096
_Allocation = ki.Allocation


# Their arrays


def adopt(backend: "CudaBackend", foreign: Any) -> ki.DeviceArray | None:
    """PyTorch's and CuPy's are read directly: their DLPack drops facts, and depends on the current device."""
    if isinstance(foreign, type | np.ndarray):
        return None
    if tensors.is_tensor(foreign):
        return _from_torch(backend, foreign)
    if _libraries.is_cupy(foreign):
        return _from_cupy(backend, foreign)
    if hasattr(foreign, "__dlpack_device__"):
        try:
            return _array(backend, foreign, *_from_dlpack(backend, foreign))
        except BufferError:  # DLPack has no records, and no strides that split an element.
            if not hasattr(foreign, "__cuda_array_interface__"):
                raise
    if interface := getattr(foreign, "__cuda_array_interface__", None):
        array = _array(backend, foreign, _from_interface(backend, foreign, interface), foreign)
        if interface.get("stream") not in DEFAULT_STREAMS:
            array.memory.stream = interface["stream"]
        return array
    return None


def kept(array: ki.DeviceArray) -> ki.DeviceArray:
    """What `adopt` gave, in order after its producer, as an array that keeps its memory alive."""
    backend: Any = array.backend
    memory, queue = array.memory, backend.threads.queue.home
    if type(memory) is Lent:
        array = array.moved(ki.Allocation(memory := _lasting(memory)), array.offset)
    else:  # `unsafe_free` of the result must spare what is remembered.
        array = array.moved(ki.Allocation(memory), array.offset)
    is_in_order = memory.sharer is queue and not _libraries.current_streams(backend.device)
    if not (is_in_order or backend.captures.stream()):
        conclude([memory.enter(queue)])
    return array


def _lasting(lent: Lent) -> Shared:
    storage = lent.tensor.untyped_storage()
    # Memory that PyTorch cannot resize is not from its pool.
    kind, owner = (Pooled, None) if storage.resizable() else (Shared, storage)
    memory = kind(None, lent.address, lent.size, owner)
    memory.identity, memory.loan = lent.identity, tensors.KeptLoan(lent.tensor)
    return memory


def _extent(foreign: Any, view: View) -> tuple[int, int]:
    """The address and the size of memory that holds it."""
    if all(view.shape) and not view.address:
        raise without_memory(foreign)
    low, high = (
        ki.layouts.byte_span(view.shape, view.strides, view.dtype.itemsize) if all(view.shape) else (0, 0)
    )
    start = (view.address + low) & -16
    return start, view.address + high - start


def _in_memory(backend: "CudaBackend", view: View, memory: Shared | Lent) -> ki.DeviceArray:
    offset = view.address - memory.address
    return ki.DeviceArray(
        backend, ki.Allocation(memory), view.shape, view.dtype, view.strides, offset, view.writeable
    )


def _array(backend: "CudaBackend", foreign: Any, view: View, owner: object, base: int = 0) -> ki.DeviceArray:
    """`base` is where the library's own allocation starts, if that is known."""
    memory = Shared(None, *_extent(foreign, view), owner)
    memory.identity = -1 - (base or memory.address)
    return _in_memory(backend, view, memory)


def _from_torch(backend: "CudaBackend", tensor: Any) -> ki.DeviceArray:
    if not tensor.is_cuda:
        raise _elsewhere(backend, tensor, "the host" if tensor.is_cpu else "another kind of device")
    if tensor.get_device() != backend.device:
        raise _elsewhere(backend, tensor, f"GPU {tensor.get_device()}")
    tensors.require_eager()
    view = tensors.view_of(tensor)
    memory = Lent(tensor, *_extent(tensor, view), -1 - tensor.untyped_storage().data_ptr())
    return _in_memory(backend, view, memory)


class Adopter:
    """A launch orders its arrays itself, and needs them no longer than its caller has them."""

    def __init__(self, backend: "CudaBackend") -> None:
        self._adopt = Adoptions(functools.partial(adopt, backend), _libraries.state_reader).get
        self._read: Callable[[Any], Any] = lambda foreign: None
        self._forms: dict[bytes, tuple[Any, int, int]] = {}
        """For each form of tensor: what makes its array, the array's offset and the memory's size."""

    def adopt(self, foreign: Any) -> Any:
        if (found := self._read(foreign)) and (known := self._forms.get(found[2])):
            moved, offset, size = known
            return moved(_Allocation(Lent(foreign, found[0] - offset, size, found[1])), offset)
        array = self._adopt(foreign)
        if array is not None and type(memory := array.memory) is Lent and (reader := tensors.reader()):
            self._read = reader.read
            if len(self._forms) >= _MAX_FORMS:
                self._forms.clear()
            if found := reader.read(foreign):
                like = array.moved(_Allocation(None), array.offset)
                self._forms[found[2]] = like.moved, array.offset, memory.size
        return array


def new_tensor(backend: "CudaBackend", like: ki.DeviceArray) -> ki.DeviceArray:
    """A new contiguous array, from PyTorch's allocator."""
    request, size = _request(like.shape, like.dtype)
    try:
        tensor = _libraries.empty_tensor(backend.device, request)
    except sys.modules["torch"].OutOfMemoryError:
        tensor = _after_making_room(backend, request, size)
    address = tensor.data_ptr()
    return like.moved(_Allocation(Lent(tensor, address, size, -1 - address, True)), 0)


@functools.lru_cache(_MAX_FORMS)
def _request(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[tuple[Any, ...], int]:
    """The shape, strides and dtype of a tensor that holds such an array, and the array's size."""
    size, theirs = math.prod(shape) * dtype.itemsize, tensors.their_dtype(dtype)
    if theirs is None or not size:
        shape, theirs = (max(size, 1),), sys.modules["torch"].uint8
    return (shape, ki.layouts.c_strides(shape, 1), theirs), size


def _after_making_room(backend: "CudaBackend", request: tuple[Any, ...], size: int) -> Any:
    try:
        if not backend.captures.stream():
            backend.make_room()
        return _libraries.empty_tensor(backend.device, request)
    except sys.modules["torch"].OutOfMemoryError as error:
        raise backend.no_room(size, error) from None


def as_tensor(array: Any) -> Any:
    """For the result of a call on tensors. One of a type that PyTorch lacks stays ours."""
    if type(array) is not ki.DeviceArray or type(memory := array.memory) is not Lent:
        return array
    tensor = tensors.tensor_at(memory.tensor, memory.address + array.offset, array, memory.is_new)
    if tensor is not None:
        return tensor
    return as_tensor(array.copy()) if tensors.their_dtype(array.dtype) else kept(array)


def _from_cupy(backend: "CudaBackend", foreign: Any) -> ki.DeviceArray:
    data = foreign.data
    if data.device_id != backend.device:
        raise _elsewhere(backend, foreign, f"GPU {data.device_id}")
    view = View(data.ptr, foreign.shape, foreign.strides, foreign.dtype)
    # It is held, since CuPy does not say which stream would reuse it.
    return _array(backend, foreign, view, data, data.mem.ptr)


def _from_dlpack(backend: "CudaBackend", foreign: Any) -> tuple[View, object]:
    device_type, device = foreign.__dlpack_device__()
    if device_type not in backend.dlpack_device_types:
        raise _elsewhere(backend, foreign, "the host" if device_type in (1, 3) else "another kind of device")
    if device != backend.device:
        raise _elsewhere(backend, foreign, f"GPU {device}")
    view, capsule = _dlpack.read(foreign, backend.stream)
    is_jax = _libraries.library_of(type(foreign)) == "jax"  # type: ignore[arg-type]
    return view._replace(writeable=False) if is_jax else view, capsule


def _from_interface(backend: "CudaBackend", foreign: Any, interface: dict[str, Any]) -> View:
    if interface.get("mask") is not None:
        raise TypeError("a masked array would lose its mask: pass its data and its mask as two arrays")
    address, read_only = interface["data"]
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if dtype.kind == "V":
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    if all(shape) and address and (device := device_holding(address)) != backend.device:
        raise _elsewhere(backend, foreign, "no GPU" if device is None else f"GPU {device}")
    strides = interface.get("strides") or ki.layouts.c_strides(shape, dtype.itemsize)
    return View(address or 0, shape, tuple(strides), dtype, not read_only)


def _elsewhere(backend: "CudaBackend", foreign: Any, place: str) -> TypeError:
    return TypeError(f"this {type(foreign).__name__} is on {place}, not on {backend!r}: move it with asarray")


# Our arrays


def array_interface(backend: "CudaBackend", array: ki.DeviceArray) -> dict[str, Any]:
    """The `__cuda_array_interface__`."""
    if array.dtype.name == "bfloat16":  # CuPy would take its "<V2" for a struct with no fields.
        raise AttributeError("this interface has no name for bfloat16: use the other library's from_dlpack")
    try:
        view = _lend(backend, array, may_be_torch=True)
    except BufferError as error:  # `hasattr` must not raise.
        raise AttributeError(str(error)) from None
    interface = view._replace(address=view.address if array.size else 0).interface()
    return interface | {"strides": None if array.is_contiguous else view.strides, "stream": backend.stream}


def _lend(backend: "CudaBackend", array: ki.DeviceArray, may_be_torch: bool) -> View:
    backend.captures.refuse("an export")
    strides = tuple(step if extent > 1 else abs(step) for extent, step in zip(array.shape, array.strides))
    if min(strides, default=0) < 0 and _libraries.may_be_torch_asking(may_be_torch):
        raise BufferError(
            "this array has a negative stride, on which PyTorch would abort: export its .copy()"
        )
    array = kept(array) if type(array.memory) is Lent else array
    queue, memory = backend.threads.queue.home, array.memory
    if not isinstance(memory, Shared):
        memory.users.add(Others(queue))
        array.allocation.memory = Shared(memory.handle, memory.address, memory.size, memory)
        array.memory.identity = memory.identity
    # Libraries swallow errors from these attributes, so one of another thread waits for this one's next call.
    queue.reports.watch(memory.identity, backend.report_buffers)
    conclude([array.memory.enter(queue)])
    return View(memory.address + array.offset, array.shape, strides, array.dtype, array.writeable)


def dlpack(
    backend: "CudaBackend",
    array: ki.DeviceArray,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """`__dlpack__`, as the array API standard defines it."""
    if dl_device is not None and tuple(dl_device) != (_dlpack.CUDA, backend.device):
        raise BufferError(f"this array is on {backend!r}: move it with to_numpy or asarray")
    array = array.copy() if copy else array
    view = _lend(backend, array, may_be_torch=stream is None)
    if stream not in (*DEFAULT_STREAMS, _NO_ORDER):
        backend.threads.queue.lead(stream)
    return _dlpack.write(view, array.memory, backend.device, max_version)
