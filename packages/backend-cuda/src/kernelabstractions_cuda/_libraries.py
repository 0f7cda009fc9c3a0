"""What the exchange protocols cannot say about PyTorch, CuPy and JAX. None of them is imported here."""

import functools
import operator
import sys
from types import FrameType
from typing import Any

from kernelcompiler.runtime.adoption import StateReader

LEGACY = 1
"""The default stream's handle, where 0 would be ambiguous."""
DEFAULT_STREAMS = (None, 0, LEGACY)
_PACKAGES = {"torch": "torch", "cupy": "cupy", "jax": "jax", "jaxlib": "jax"}
_torch_stream_of: Any = None
_cupy_state = operator.attrgetter("data.ptr", "shape", "strides", "dtype")


@functools.lru_cache
def library_of(cls: type) -> str | None:
    packages = (base.__module__.partition(".")[0] for base in cls.__mro__)
    return next(filter(None, map(_PACKAGES.get, packages)), None)


def is_cupy(thing: Any) -> bool:
    return isinstance(thing, getattr(sys.modules.get("cupy"), "ndarray", ()))


def state_reader(thing: Any) -> StateReader | None:
    return _cupy_state if is_cupy(thing) else None


def current_streams(device: int) -> dict[str, int]:
    """By library, those that PyTorch and CuPy are using on this thread, less the default stream.

    DLPack orders a producer before its consumer, but cannot say what should wait for a kernel's writes.
    """
    streams = {}
    if "torch" in sys.modules and (stream := torch_handle(device)) != LEGACY:
        streams["torch"] = stream
    if "cupy" in sys.modules and (stream := cupy_handle(device)) != LEGACY:
        streams["cupy"] = stream
    return streams


def torch_handle(device: int) -> int:
    global _torch_stream_of
    if _torch_stream_of is None:
        try:
            if not sys.modules["torch"].cuda.is_initialized():
                return LEGACY
            _torch_stream_of = sys.modules[
                "torch"
            ]._C._cuda_getCurrentRawStream  # The public call takes 5 µs.
        except AttributeError:  # Another thread is importing it.
            return LEGACY
    return _torch_stream_of(device) or LEGACY


def cupy_handle(device: int) -> int:
    try:
        return sys.modules["cupy"].cuda.get_current_stream(device).ptr or LEGACY
    except AttributeError:
        return LEGACY


def is_torchs_own(device: int, handle: int) -> bool:
    """Whether it is PyTorch's current stream, and of its pool, whose streams are never destroyed."""
    if "torch" not in sys.modules or torch_handle(device) != handle:
        return False
    return bool(torch_stream(device, handle).stream_id != handle)  # An external stream's id is its handle.


@functools.lru_cache
def torch_stream(device: int, handle: int | None) -> Any:
    """PyTorch's object for its current stream, which `handle` is."""
    return sys.modules["torch"].cuda.current_stream(device)


def empty_tensor(device: int, request: tuple[Any, ...]) -> Any:
    """Of a shape, strides and dtype, as PyTorch's compiled code makes it: quickly, and unseen by any mode."""
    torch = sys.modules["torch"]
    if torch._C._cuda_getDevice() == device:
        return torch._C._dynamo.guards._empty_strided_cuda(*request)
    with torch.cuda.device(device):
        return torch._C._dynamo.guards._empty_strided_cuda(*request)


def may_be_torch_asking(by_default: bool) -> bool:
    """Whether an export may be for PyTorch. Its native code leaves no frame, so that may go `by_default`."""
    if "torch" not in sys.modules:
        return False
    frame: FrameType | None = sys._getframe()
    while frame and _package(frame) in (__package__, "kernelinterface"):
        frame = frame.f_back
    while frame:
        if _package(frame) in ("torch", "cupy", "numba", __package__):
            return _package(frame) == "torch"
        frame = frame.f_back
    return by_default


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
