"""What the exchange protocols cannot say about PyTorch, CuPy and JAX. None of them is imported here."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import kernelinterface as ki

DEFAULT_STREAMS = (None, 0, 1)
_PACKAGES = {"torch": "torch", "cupy": "cupy", "jax": "jax", "jaxlib": "jax"}


@functools.lru_cache
def library_of(cls: type) -> str | None:
    packages = (base.__module__.partition(".")[0] for base in cls.__mro__)
    return next(filter(None, map(_PACKAGES.get, packages)), None)


def current_streams(device: int) -> tuple[int, ...]:
    """Those that PyTorch and CuPy are using on this thread, less the default stream.

    DLPack orders a producer before its consumer, but cannot say what should wait for a kernel's writes.
    """
    streams = []
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        streams.append(torch._C._cuda_getCurrentRawStream(device))  # The public call takes 5 µs.
    if cupy := sys.modules.get("cupy"):
        streams.append(cupy.cuda.get_current_stream(device).ptr)
    return tuple([stream for stream in streams if stream not in DEFAULT_STREAMS])


class Adoptions:
    """Keeps what each PyTorch or CuPy array was adopted as, while it lives and is the same view.

    Adopting takes several times as long as a launch.
    """

    def __init__(self, adopt: Callable[[Any], ki.DeviceArray | None]) -> None:
        self._adopt = adopt
        self._known: dict[int, tuple[object, ki.DeviceArray, object]] = {}

    def __call__(self, foreign: Any) -> ki.DeviceArray | None:
        if (state := _state(foreign)) is None:
            return self._adopt(foreign)
        key, known = id(foreign), self._known
        if (entry := known.get(key)) and entry[0] == state and entry[1].allocation.memory is not None:
            return entry[1]
        if (array := self._adopt(_twin(foreign))) is not None:
            known[key] = state, array, weakref.ref(foreign, lambda _: known.pop(key, None))
        return array


def _state(array: Any) -> object:
    """All that an array can change in place, or None if it is not one to remember."""
    cls = type(array)
    if cls is getattr(sys.modules.get("cupy"), "ndarray", None):
        return array.data.ptr, array.shape, array.strides, array.dtype
    if cls is getattr(sys.modules.get("torch"), "Tensor", None):
        if array.layout is sys.modules["torch"].strided and not array.requires_grad:
            return array.data_ptr(), array.shape, array.stride(), array.dtype
    return None


def _twin(array: Any) -> Any:
    """The same view, holding the memory but not `array` itself, which could then never be collected."""
    if library_of(type(array)) == "torch":  # type: ignore[arg-type]
        return array.detach()
    return type(array)(array.shape, array.dtype, array.data, array.strides)
