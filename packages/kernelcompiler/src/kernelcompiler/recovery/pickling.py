"""Pickling kernels with their source, which the receiving process needs in order to compile them.

cloudpickle copies the functions and classes. If it is also the pickler that asks, it is only handed the texts
to take along, so that a kernel shares its globals with the rest of the pickle. Others get a pickle within a
pickle.
"""

import contextlib
import functools
import io
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CellType, FunctionType
from typing import Any

import cloudpickle
import numpy as np

import kernelinterface as ki

from . import copied_classes, sources
from .provenance import Provenance, provenance_of

_CHILDS_MAIN = "__mp_main__"
_NOTHING = tuple, ()
_registry_lock = threading.RLock()


def reduce_with_source(owner: Any, rebuild: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """The implementation of `ki.reduce_with_source`."""
    if _is_importable(owner):
        return owner.__qualname__
    pickler = _asking_module()
    if pickler in ("copy", __name__):
        return rebuild, args
    if "cloudpickle" in pickler:  # joblib, Ray and Spark have copies of their own.
        finder = _FunctionFinder(io.BytesIO())
        finder.dump(args)
        return _rebuild, (finder.provenances, rebuild, args)
    file = io.BytesIO()
    try:
        with _childs_main_by_value():
            _SourcePickler(file).dump((rebuild, args))
    except Exception as error:
        error.add_note(f"while pickling {owner!r}, with the globals, closures and classes that it uses")
        raise
    return _load, (sys.implementation.cache_tag, file.getvalue())


def _is_importable(thing: Any) -> bool:
    """cloudpickle's rule, which it applies only to functions and classes."""
    module = str(getattr(thing, "__module__", None))
    by_value = "__main__", _CHILDS_MAIN, *cloudpickle.list_registry_pickle_by_value()
    found = sources.find(module, str(getattr(thing, "__qualname__", "")))
    return found is thing and not any(f"{module}.".startswith(f"{package}.") for package in by_value)


def _asking_module() -> str:
    """The module that asked for a reduction. The protocol has no way to tell."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name.startswith(("__reduce", "reduce_with_source")):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


@contextlib.contextmanager
def _childs_main_by_value() -> Iterator[None]:
    """cloudpickle takes the script, under its name in a child of `multiprocessing`, for a module."""
    main = sys.modules["__main__"]
    with contextlib.ExitStack() as stack:
        if main.__name__ == _CHILDS_MAIN:
            stack.enter_context(_registry_lock)
            if _CHILDS_MAIN not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(main)
                stack.callback(cloudpickle.unregister_pickle_by_value, main)
        yield


class _SourcePickler(cloudpickle.Pickler):
    """Adds its `Provenance` to each function that cloudpickle copies."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.provenances: list[Provenance] = []
        self._cells: dict[int, CellType] = {}

    def dump(self, thing: Any) -> None:
        pickle.Pickler.dump(self, thing)  # With no frame of cloudpickle's, for `_asking_module`.

    def reducer_override(self, thing: Any) -> Any:
        match thing, super().reducer_override(thing):
            case FunctionType(), (make, (*args, cells), state, _, _, fill):
                if cells:  # cloudpickle gives each closure its own, which would split a `nonlocal`.
                    cells = tuple(map(self._cells.setdefault, map(id, thing.__closure__ or ()), cells))
                self.provenances.append(provenance := provenance_of(thing))
                return make, (*args, cells), (fill, state, provenance), None, None, _fill_function
            case type(), (make, args, state, _, _, fill):
                return copied_classes.reduce(thing, make, args, state, fill)
            case functools.cached_property(), _:  # It holds a lock.
                return type(thing), (thing.func,), {"attrname": thing.attrname}
            case functools._lru_cache_wrapper(), _ if not _is_importable(thing):  # It would go by name.
                return _cached, (thing.__wrapped__, thing.cache_parameters())
            case _, reduced:
                return reduced


class _FunctionFinder(_SourcePickler):
    """Finds the functions that another pickler will copy. What cannot be pickled is left to that one."""

    def reducer_override(self, thing: Any) -> Any:
        reduced = super().reducer_override(thing)
        is_named = isinstance(thing, type | FunctionType | BuiltinFunctionType)
        if reduced is not NotImplemented or is_named or type(thing) in self.dispatch_table:
            return reduced
        if isinstance(thing, np.ndarray | ki.DeviceArray):  # Large, and no home for functions.
            return _NOTHING
        try:
            reduced = thing.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        except Exception:
            return _NOTHING
        return _NOTHING if isinstance(reduced, str) else reduced


# These run in the receiver.


def _load(python: str, payload: bytes) -> Any:
    if python != sys.implementation.cache_tag:
        raise pickle.UnpicklingError(
            f"this kernel was pickled by value under {python}, and cannot be loaded under "
            f"{sys.implementation.cache_tag}. Use one version of Python, or define it in a module"
        )
    rebuild, args = pickle.loads(payload)
    return rebuild(*args)


def _rebuild(provenances: list[Provenance], rebuild: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    for provenance in provenances:
        provenance.attach()
    return rebuild(*args)


def _fill_function(function: FunctionType, parts: tuple[Callable[..., None], Any, Provenance]) -> None:
    fill, state, provenance = parts
    fill(function, state)
    provenance.attach()


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
