"""The standard's dtypes, and its questions about them and about devices."""

from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki

__all__ = ["broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"]

DTYPES = {dtype.name: dtype for dtype in sorted(ki.ALL_TYPES, key=str) if dtype != np.float16}
_MOST_AXES = 64


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: Any


def _dtype_of(x: Any) -> Any:
    return x.dtype if isinstance(x, ki.DeviceArray) else x


def finfo(type: Any, /) -> FloatInfo:
    info = np.finfo(_dtype_of(type))
    eps, high, low, normal = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo(info.bits, eps, high, low, normal, info.dtype)


def iinfo(type: Any, /) -> Any:
    return np.iinfo(_dtype_of(type))


def can_cast(from_: Any, to: Any, /) -> bool:
    return np.can_cast(_dtype_of(from_), to)


def isdtype(dtype: Any, kind: Any) -> bool:
    return np.isdtype(dtype, kind)


def result_type(*arrays_and_dtypes: Any) -> Any:
    return np.result_type(*map(_dtype_of, arrays_and_dtypes))


def broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    return np.broadcast_shapes(*shapes)


def by_default(device: ki.Backend, dtype: Any) -> Any:
    """NumPy's choice of a dtype, narrowed on a device without float64."""
    dtype = np.dtype(dtype)
    if dtype in device.capabilities.types or dtype.kind not in "fc":
        return dtype
    return DTYPES["float32" if dtype.kind == "f" else "complex64"]


class Info:
    """What `__array_namespace_info__()` gives. A device is a backend."""

    def __init__(self, backend: ki.Backend) -> None:
        self._backend = backend

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": _MOST_AXES}

    def default_device(self) -> ki.Backend:
        return self._backend

    def devices(self) -> tuple[ki.Backend, ...]:
        return tuple(dict.fromkeys([self._backend, *self._backend.devices()]))

    def default_dtypes(self, *, device: ki.Backend | None = None) -> dict[str, Any]:
        kinds = {
            "real floating": float,
            "complex floating": complex,
            "integral": np.int64,
            "indexing": np.int64,
        }
        return {kind: by_default(device or self._backend, dtype) for kind, dtype in kinds.items()}

    def dtypes(self, *, device: ki.Backend | None = None, kind: Any = None) -> dict[str, Any]:
        types = (device or self._backend).capabilities.types
        return {name: t for name, t in DTYPES.items() if t in types and (kind is None or np.isdtype(t, kind))}
