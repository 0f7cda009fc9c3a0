"""What the exchange protocols cannot say about PyTorch, CuPy and JAX. None of them is imported here."""

import functools
import operator
import sys
from types import FrameType
from typing import Any

from kernelcompiler.runtime import tensors
from kernelcompiler.runtime.adoption import StateReader

DEFAULT_STREAMS = (None, 0, 1)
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
    return _cupy_state if is_cupy(thing) else tensors.state_reader(thing)


def current_streams(device: int) -> dict[str, int]:
    """By library, those that PyTorch and CuPy are using on this thread, less the default stream.

    DLPack orders a producer before its consumer, but cannot say what should wait for a kernel's writes.
    """
    global _torch_stream_of
    streams, modules = {}, sys.modules
    if _torch_stream_of is None and "torch" in modules:
        try:
            if modules["torch"].cuda.is_initialized():  # The public call for the stream takes 5 µs.
                _torch_stream_of = modules["torch"]._C._cuda_getCurrentRawStream
        except AttributeError:  # Another thread is importing it.
            pass
    if _torch_stream_of is not None and (stream := _torch_stream_of(device)) > 1:
        streams["torch"] = stream
    try:
        if "cupy" in modules and (stream := modules["cupy"].cuda.get_current_stream(device).ptr) > 1:
            streams["cupy"] = stream
    except AttributeError:
        pass
    return streams


@functools.lru_cache
def torch_stream(device: int, handle: int | None) -> Any:
    """PyTorch's object for its current stream, which `handle` is."""
    return sys.modules["torch"].cuda.current_stream(device)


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
