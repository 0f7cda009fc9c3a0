"""The standard's functions that take a `device`. The namespace fills that in."""

from typing import Any

import numpy as np

import kernelinterface as ki

from .._operations import creation
from ._types import by_default

__all__ = [
    *("arange", "asarray", "astype", "empty", "empty_like", "eye", "from_dlpack", "full", "full_like"),
    *("linspace", "ones", "ones_like", "zeros", "zeros_like"),
]


def _chosen(device: ki.Backend, dtype: Any, *examples: Any) -> Any:
    if dtype is not None:
        return dtype
    if len(examples) == 1 and hasattr(examples[0], "dtype"):
        return examples[0].dtype
    return by_default(device, np.result_type(*examples))


def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Any:
    if dtype is None and isinstance(obj, float | complex | list | tuple) and not creation.holds_arrays(obj):
        dtype = _chosen(device, None, np.asarray(obj).dtype if not isinstance(obj, np.generic) else obj)
    return creation.asarray(device, obj, dtype, copy=copy)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    if not (isinstance(x, ki.DeviceArray) or hasattr(x, "__dlpack__")):
        raise AttributeError(f"a {type(x).__name__} has no __dlpack__")
    try:
        return ki.asarray(device, x, copy)
    except ValueError as error:
        raise BufferError(str(error)) from None


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    return creation.asarray(device, x, dtype, copy=copy or None)


def arange(start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None) -> Any:
    dtype = _chosen(device, dtype, 0, start, 0 if stop is None else stop, step)
    return creation.arange(device, start, stop, step, dtype)


def linspace(
    start: Any, stop: Any, /, num: int, *, dtype: Any = None, device: Any = None, endpoint: bool = True
) -> Any:
    return creation.linspace(device, start, stop, num, endpoint, dtype)


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None
) -> Any:
    return creation.eye(device, n_rows, n_cols, k, _chosen(device, dtype, float))


def empty(shape: Any, *, dtype: Any = None, device: Any = None) -> Any:
    return ki.allocate(device, shape, _chosen(device, dtype, float))


def zeros(shape: Any, *, dtype: Any = None, device: Any = None) -> Any:
    return ki.zeros(device, shape, _chosen(device, dtype, float))


def ones(shape: Any, *, dtype: Any = None, device: Any = None) -> Any:
    return ki.ones(device, shape, _chosen(device, dtype, float))


def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Any:
    return creation.full(device, shape, fill_value, _chosen(device, dtype, fill_value))


def empty_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Any:
    return ki.allocate(device, x.shape, _chosen(device, dtype, x))


def zeros_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Any:
    return ki.zeros(device, x.shape, _chosen(device, dtype, x))


def ones_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Any:
    return ki.ones(device, x.shape, _chosen(device, dtype, x))


def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Any:
    return creation.full(device, x.shape, fill_value, _chosen(device, dtype, x))
