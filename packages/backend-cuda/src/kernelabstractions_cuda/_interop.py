"""Sharing arrays with PyTorch, CuPy, JAX and others, with the streams kept in order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from cuda.bindings import driver

import kernelinterface as ki
from kernelcompiler.runtime.memory import Borrowed, Memory
from kernelcompiler.runtime.program import conclude
from kernelcompiler.runtime.queue import Queue

from . import _dlpack, _libraries
from ._dlpack import View
from ._driver import Context
from ._libraries import DEFAULT_STREAMS
from ._stream import Stream

if TYPE_CHECKING:
    from ._backend import CudaBackend

_NO_ORDER = -1


class Shared(Borrowed):
    """Memory that another library has too. Work on it takes its turn on that library's current stream."""

    __slots__ = ()

    def enter(self, queue: Queue) -> Callable[[], None] | None:
        assert isinstance(queue, Stream)
        if isinstance(self.owner, Memory):
            self.owner.enter(queue)
        queue.hold_orphans()
        self.users.add(queue)
        queue.is_sharing = True
        streams = _libraries.current_streams(queue.context.ordinal)
        for stream in streams:
            queue.follow(queue.mark(stream))
        return _Turn(queue, streams) if streams else None

    @staticmethod
    def is_ready(queue: Any) -> bool:
        queue.is_sharing = True
        return not _libraries.current_streams(queue.context.ordinal)

    def __del__(self) -> None:
        for queue in self.users:
            if isinstance(queue, Stream) and queue.is_sharing:
                queue.orphans.append(self.owner)


@dataclass(frozen=True)
class _Turn:
    """What follows work on shared memory. Those of one launch's arrays are equal, so it is done once."""

    queue: Stream
    streams: tuple[int, ...]

    def __call__(self) -> None:
        for stream in self.streams:
            self.queue.lead(stream)


class _Others:
    """Stands among a memory's users for other libraries, whose streams may be gone when it is freed."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def finish(self) -> None:
        self.context.call(driver.cuCtxSynchronize)

    def idle(self) -> bool:
        self.finish()
        return True


# Their arrays


def adopt(backend: "CudaBackend", foreign: Any) -> ki.DeviceArray | None:
    if isinstance(foreign, type | np.ndarray):
        return None
    if hasattr(foreign, "__dlpack_device__"):
        view, owner = _from_dlpack(backend, foreign)
    elif interface := getattr(foreign, "__cuda_array_interface__", None):
        view, owner = _from_interface(backend, foreign, interface), foreign
    else:
        return None
    low, high = ki.byte_span(view.shape, view.strides, view.dtype.itemsize) if all(view.shape) else (0, 0)
    start = (view.address + low) & -16
    memory = Shared(None, start, view.address + high - start, owner)
    offset = view.address - start
    return ki.DeviceArray(
        backend, ki.Allocation(memory), view.shape, view.dtype, view.strides, offset, view.writeable
    )


def _from_dlpack(backend: "CudaBackend", foreign: Any) -> tuple[View, object]:
    device_type, device = foreign.__dlpack_device__()
    if device_type not in backend.dlpack_device_types:
        raise _elsewhere(backend, foreign, "the host" if device_type in (1, 3) else "another kind of device")
    if device != backend.device:
        raise _elsewhere(backend, foreign, f"GPU {device}")
    library = _libraries.library_of(type(foreign))  # type: ignore[arg-type]
    # Each use orders these two libraries' streams anyway.
    stream = _NO_ORDER if library in ("torch", "cupy") else backend.stream
    try:
        capsule = foreign.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # The protocol's way to tell an older producer.
        capsule = foreign.__dlpack__(stream=stream)
    view = _dlpack.read(capsule)
    return view._replace(writeable=False) if library == "jax" else view, capsule


def _from_interface(backend: "CudaBackend", foreign: Any, interface: dict[str, Any]) -> View:
    if interface.get("mask") is not None:
        raise TypeError("a masked array would lose its mask: pass its data and its mask as two arrays")
    address, read_only = interface["data"]
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if dtype.kind == "V":
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    if all(shape):
        ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        if (device := backend.context.call(driver.cuPointerGetAttribute, ordinal, address)) != backend.device:
            raise _elsewhere(backend, foreign, f"GPU {device}")
    if (stream := interface.get("stream")) not in DEFAULT_STREAMS:
        queue = backend.threads.queue
        queue.follow(queue.mark(stream))
    strides = interface.get("strides") or ki.c_strides(shape, dtype.itemsize)
    return View(address or 0, shape, tuple(strides), dtype, not read_only)


def _elsewhere(backend: "CudaBackend", foreign: Any, place: str) -> TypeError:
    return TypeError(f"this {type(foreign).__name__} is on {place}, not on {backend!r}: move it with asarray")


# Our arrays


def array_interface(backend: "CudaBackend", array: ki.DeviceArray) -> dict[str, Any]:
    """The `__cuda_array_interface__`."""
    queue, memory = backend.threads.queue, array.memory
    if not isinstance(memory, Shared):
        memory.users.add(_Others(backend.context))
        array.allocation.memory = Shared(memory.handle, memory.address, memory.size, memory)
    conclude([array.memory.enter(queue)])
    return {
        "version": 3,
        "shape": array.shape,
        "typestr": array.dtype.str,
        "descr": array.dtype.descr,
        "data": (memory.address + array.offset if array.size else 0, not array.writeable),
        "strides": None if array.is_contiguous else array.strides,
        "stream": backend.stream,
    }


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
    interface = array_interface(backend, array)
    if stream not in (*DEFAULT_STREAMS, _NO_ORDER):
        backend.threads.queue.lead(stream)
    interface["data"] = array.memory.address + array.offset, not array.writeable
    return _dlpack.write(interface, array.memory, backend.device, max_version)
