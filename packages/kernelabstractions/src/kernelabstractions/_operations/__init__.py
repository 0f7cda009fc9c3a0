"""What makes device arrays act like NumPy's. What is not here raises: nothing falls back to the host.

The entry point `kernelinterface.operations` names this module.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

import kernelinterface as ki

# Importing a module registers its functions.
from . import creation, einsum, elementwise, joining, products, reductions, searching, statistics  # noqa: F401
from .functions import function, ufunc
from .indexing import get, put
from .ufuncs import assign
from .views import reinterpreted


def member(name: str) -> Callable[..., Any]:
    """What a member of `DeviceArray` does, given the array first. Most are NumPy's function of that name."""
    if name in _NOT_REPLAYED:
        return _NOT_REPLAYED[name]
    return ki.replayed(_MEMBERS.get(name) or vars(NDArrayOperatorsMixin).get(name) or getattr(np, name))


def _namespace(backend: ki.Backend, api_version: str | None) -> Any:
    from ..array_api import namespace

    return namespace(backend, api_version=api_version)


def _to_device(array: ki.DeviceArray, device: ki.Backend, stream: None) -> Any:
    if stream is not None:
        raise ValueError("to_device takes no stream: it works in the order of this thread's queue")
    return ki.asarray(device, array)


def _conjugate(array: ki.DeviceArray) -> Any:
    return np.conj(array) if array.dtype.kind == "c" else array


_MEMBERS: dict[str, Callable[..., Any]] = {
    "__array_ufunc__": lambda _, *args, **options: ufunc(*args, **options),
    "__array_function__": lambda like, called, types, args, kwargs: function(called, args, kwargs, like),
    "__contains__": lambda array, value: bool((array == value).any()),
    "assign": assign,
    "astype": lambda array, dtype, **options: function(np.astype, (array, dtype), options, array),
    "compress": lambda array, condition, *args, **options: np.compress(condition, array, *args, **options),
    "conj": _conjugate,
    "conjugate": _conjugate,
    "flatten": lambda array: array.copy().reshape(-1),
    "mT": np.matrix_transpose,
    "sort": lambda array, axis=-1, *args, **options: assign(
        array, np.sort(array, operator.index(axis), *args, **options)
    ),
}
_NOT_REPLAYED: dict[str, Callable[..., Any]] = {
    "device": ki.get_backend,
    "gather": get,  # A key may hold slices and the host's arrays, so what these two call is replayed.
    "scatter": put,
    "namespace": _namespace,
    "to_device": _to_device,
    "tolist": lambda array: ki.to_numpy(array).tolist(),
    "view": reinterpreted,
}
