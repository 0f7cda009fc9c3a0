"""Names by which every process finds the same thing in Python, NumPy, SciPy or this project."""

import builtins
import enum
import importlib
import sys
from types import ModuleType
from typing import Any

import numpy as np

from . import operations
from .pins import find, is_fixed, is_fixed_module

_UFUNC_HOMES = "numpy", "scipy.special"  # Not every ufunc says where it is from.
_SINGLETONS = {
    id(operations.ABSENT): f"{operations.__name__}:ABSENT",
    id(sys.float_info): "sys:float_info",
    id(NotImplemented): "builtins:NotImplemented",
    id(...): "builtins:Ellipsis",
    id(vars(builtins)): "builtins:__dict__",
}


def name_of(thing: Any) -> str | None:
    """As in "numpy.linalg:inv", for such a module, or for its globals, function, class or enum member."""
    if id(thing) in _SINGLETONS:
        return _SINGLETONS[id(thing)]
    if isinstance(thing, ModuleType):
        return f"{thing.__name__}:" if is_fixed(thing) else None
    if type(thing) is dict:
        homes, path = (thing.get("__name__"),), "__dict__"
    elif isinstance(thing, enum.Enum):
        homes, path = (type(thing).__module__,), f"{type(thing).__qualname__}.{thing._name_}"
    elif isinstance(thing, np.ufunc):
        homes, path = _UFUNC_HOMES, thing.__name__  # type: ignore[assignment]
    elif callable(thing) and (isinstance(thing, type) or is_fixed(type(thing))):
        owner = getattr(thing, "__objclass__", thing)  # That of a method in C.
        homes, path = (getattr(owner, "__module__", None),), str(getattr(thing, "__qualname__", ""))
    else:
        return None
    for home in filter(is_fixed_module, homes):
        if find(str(home), path) is thing:
            return f"{home}:{path}"
    return None


def named(name: str) -> Any:
    """What `name_of` gave this name. It imports the module."""
    home, _, path = name.partition(":")
    if not is_fixed_module(home) or (thing := find(importlib.import_module(home).__name__, path)) is None:
        raise ValueError(f"{name!r} names nothing in Python, NumPy, SciPy or this project")
    return thing
