"""What makes device arrays act like NumPy's. What is not here raises: nothing falls back to the host.

The entry point `kernelinterface.operations` names this module.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

import kernelinterface as ki

from .functions import function
from .ufuncs import assign, ufunc


def member(name: str) -> Callable[..., Any]:
    """What a member of `DeviceArray` does, given the array first. Most are NumPy's function of that name."""
    return ki.replayed(_MEMBERS.get(name) or vars(NDArrayOperatorsMixin).get(name) or getattr(np, name))


_MEMBERS: dict[str, Callable[..., Any]] = {
    "__array_ufunc__": lambda _, *args, **options: ufunc(*args, **options),
    "__array_function__": lambda _, called, types, args, kwargs: function(called, args, kwargs),
    "__contains__": lambda array, value: bool((array == value).any()),
    "assign": assign,
    "astype": lambda array, dtype, **options: function(np.astype, (array, dtype), options),
    "conj": lambda array: np.conj(array) if array.dtype.kind == "c" else array,
    "flatten": lambda array: array.copy().reshape(-1),
}
