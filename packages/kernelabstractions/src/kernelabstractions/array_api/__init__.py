"""The Python array API standard on device arrays, without its `fft` and `linalg` extensions."""

import functools
import inspect
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

import kernelinterface as ki

from . import _creation, _functions, _types
from ._array import Array, with_standard_arrays

__all__ = ["Array", "namespace"]

_VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"


def namespace(backend: ki.Place, *, api_version: str | None = None) -> Any:
    """The standard's functions, with `backend` as the default device. If its arrays are NumPy's, NumPy."""
    backend = ki.as_backend(backend)
    if api_version is not None and api_version not in _VERSIONS:
        raise ValueError(f"api_version must be one of {', '.join(_VERSIONS)}, not {api_version!r}")
    return np if backend.capabilities.host_arrays else _namespace_of(backend)


class _Namespace(ModuleType):
    def __init__(self, backend: ki.Backend) -> None:
        super().__init__(f"{__name__}.{backend.name}", __doc__)
        self._backend = backend
        members = {
            **_types.DTYPES,
            **{name: getattr(_types, name) for name in _types.__all__},
            **{name: _making(getattr(_creation, name), backend) for name in _creation.__all__},
            **{name: _computing(function, backend) for name, function in _functions.FUNCTIONS.items()},
            **{"e": math.e, "inf": math.inf, "nan": math.nan, "pi": math.pi, "newaxis": None},
        }
        vars(self).update(
            members,
            __all__=sorted(members),
            __array_api_version__=_VERSIONS[-1],
            __array_namespace_info__=lambda: _types.Info(backend),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return namespace, (self._backend,)


_namespace_of = functools.cache(_Namespace)


def _making(function: Callable[..., Any], backend: ki.Backend) -> Callable[..., Any]:
    """A `device` of None becomes that of the first argument, or else the namespace's."""

    @functools.wraps(function)
    def call(*args: Any, device: Any = None, **options: Any) -> Any:
        if device is None:
            device = args[0].backend if args and isinstance(args[0], ki.DeviceArray) else backend
        try:
            device = ki.as_backend(device)
        except (TypeError, ki.BackendError) as error:
            raise ValueError(f"a device is a backend, such as an array's .device, not {device!r}") from error
        return function(*args, device=device, **options)

    return with_standard_arrays(call)


def _computing(function: Callable[..., Any], backend: ki.Backend) -> Callable[..., Any]:
    """With no device array among its arguments, NumPy would compute on the host."""
    takes_sequence = next(iter(inspect.signature(function).parameters)) == "arrays"

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        given = args[0] if takes_sequence and args and isinstance(args[0], list | tuple) else args
        if not given or any(isinstance(x, ki.DeviceArray) for x in given):
            return function(*args, **options)
        if given is args and isinstance(args[0], int | float | complex | np.generic):
            return function(_creation.asarray(args[0], device=backend), *args[1:], **options)
        raise TypeError(
            f"{function.__name__} needs a device array, not {type(given[0]).__name__}: use asarray"
        )

    return with_standard_arrays(call)
