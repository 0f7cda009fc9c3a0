"""What the exchange protocols cannot say about PyTorch, CuPy and JAX. None of them is imported here."""

import functools
import operator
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
    streams: tuple[int, ...] = ()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        # The public call takes 5 µs.
        if (stream := torch._C._cuda_getCurrentRawStream(device)) not in DEFAULT_STREAMS:
            streams = (stream,)
    if cupy := sys.modules.get("cupy"):
        if (stream := cupy.cuda.get_current_stream(device).ptr) not in DEFAULT_STREAMS:
            streams += (stream,)
    return streams


class Adoptions:
    """Keeps what each PyTorch or CuPy array was adopted as, while it lives and is the same view.

    Adopting takes several times as long as a launch.
    """

    def __init__(self, adopt: Callable[[Any], ki.DeviceArray | None]) -> None:
        self._adopt = adopt
        self._known: dict[int, tuple[Callable[[Any], object], object, ki.DeviceArray, object]] = {}

    def get(self, foreign: Any) -> ki.DeviceArray | None:
        if entry := self._known.get(id(foreign)):
            state_of, state, remembered, _ = entry
            if state_of(foreign) == state and remembered.allocation.memory is not None:
                return remembered
        if (reader := _state_reader(foreign)) is None:
            return self._adopt(foreign)
        key, known = id(foreign), self._known
        if (array := self._adopt(_twin(foreign))) is not None:
            known[key] = reader, reader(foreign), array, weakref.ref(foreign, lambda _: known.pop(key, None))
        return array


def _state_reader(array: Any) -> Callable[[Any], object] | None:
    """Gives all that an array can change in place. None if it is not one to remember."""
    cls = type(array)
    if cls is getattr(sys.modules.get("cupy"), "ndarray", None):
        return operator.attrgetter("data.ptr", "shape", "strides", "dtype")
    if cls is getattr(sys.modules.get("torch"), "Tensor", None):
        if array.layout is sys.modules["torch"].strided and not array.requires_grad:
            return lambda x: (x.data_ptr(), x.shape, x.stride(), x.dtype, x.requires_grad)
    return None


def _twin(array: Any) -> Any:
    """The same view, holding the memory but not `array` itself, which could then never be collected."""
    if library_of(type(array)) == "torch":  # type: ignore[arg-type]
        return array.detach()
    return type(array)(array.shape, array.dtype, array.data, array.strides)
