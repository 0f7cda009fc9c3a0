"""Picklers that go into the functions and classes which another process could not import."""

import dataclasses
import functools
import importlib
import io
import marshal
import pickle
import sys
import types
import typing
from typing import Any

import numpy as np

from .._array import DeviceArray
from . import classes, functions
from .names import is_importable, is_shared

_UNSHARED_MARSHAL = 2  # Later versions depend on reference counts, and Dask hashes pickles.
_HEAP_TYPE = 1 << 9
_NAMED_IN_TYPES = {thing: name for name, thing in vars(types).items() if isinstance(thing, type)}
_NOTHING = tuple, ()


class ByValue(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._namespaces: dict[int, dict[str, Any]] = {}
        self._copied: list[types.FunctionType] = []

    def dump_with_origins(self, thing: Any) -> None:
        """Write two pickles with one memo: `thing`, and the origins of its functions."""
        self.dump(thing)
        self.dump(self._origins())

    def _origins(self) -> list[functions.Origin]:
        copied = (function for function in dict.fromkeys(self._copied) if not functions.is_library(function))
        return list(map(functions.origin_of, copied))

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, types.FunctionType) and not is_importable(thing):
            self._copied.append(thing)
            return functions.reduce(thing, self._namespaces)
        if isinstance(thing, type) and not is_importable(thing):
            if thing.__flags__ & _HEAP_TYPE:
                return classes.reduce(thing)
            if thing in _NAMED_IN_TYPES:
                return getattr, (types, _NAMED_IN_TYPES[thing])
        return _reduce_part(thing)


class Survey(ByValue):
    """Finds the functions that another pickler will copy. What cannot be pickled is left to that one."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())

    def origins(self, thing: Any) -> list[functions.Origin]:
        self.dump(thing)
        return self._origins()

    def reducer_override(self, thing: Any) -> Any:
        reduced = super().reducer_override(thing)
        if reduced is not NotImplemented or (isinstance(thing, type) and is_importable(thing)):
            return reduced
        if isinstance(thing, types.FunctionType | types.BuiltinFunctionType):
            return NotImplemented
        if isinstance(thing, np.ndarray | DeviceArray):  # Large, and no home for functions.
            return _NOTHING
        try:
            reduced = thing.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        except Exception:
            return _NOTHING
        return _NOTHING if isinstance(reduced, str) else reduced


def _reduce_part(thing: Any) -> Any:
    """The parts of functions and classes that `pickle` refuses, or would get wrong."""
    match thing:
        case types.CodeType():
            return marshal.loads, (marshal.dumps(thing, _UNSHARED_MARSHAL),)
        case types.CellType():
            return functions.reduce_cell(thing)
        case types.ModuleType():
            return _reduce_module(thing)
        case types.MethodType():
            return types.MethodType, (thing.__func__, thing.__self__)
        case types.MappingProxyType():
            return types.MappingProxyType, (dict(thing),)
        case classmethod() | staticmethod():
            return type(thing), (thing.__func__,)
        case property():
            return type(thing), (thing.fget, thing.fset, thing.fdel, thing.__doc__)
        case functools.cached_property():
            return type(thing), (thing.func,), {"attrname": thing.attrname}
        case functools._lru_cache_wrapper() if not is_importable(thing):
            return _cached, (thing.__wrapped__, thing.cache_parameters())
        case typing.TypeVar() if not is_importable(thing):
            return typing.TypeVar, (thing.__name__,)
    if type(thing).__module__ == "dataclasses":  # Its sentinels are compared by identity.
        for name, value in vars(dataclasses).items():
            if value is thing:
                return getattr, (dataclasses, name)
    return NotImplemented


def _reduce_module(module: types.ModuleType) -> tuple[Any, ...]:
    name = module.__name__
    if sys.modules.get(name) is module and (is_shared(name) or name == "__main__"):
        return importlib.import_module, (name,)
    contents = {key: value for key, value in vars(module).items() if not key.startswith("__")}
    return types.ModuleType, (name,), contents


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
