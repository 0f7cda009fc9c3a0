"""Pickling kernels with their source, which the receiving process needs in order to compile them.

cloudpickle copies functions and classes itself, so it is only handed the texts to take along: a kernel
then shares globals and classes with the rest of the pickle. Other picklers get a pickle within a pickle.
"""

import functools
import io
import pickle
import sys
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import Any, TypeVar, cast

from .names import is_importable

_F = TypeVar("_F", bound=Callable[..., Any])


def reduce_with_source(owner: Any, rebuild: Callable[..., Any], *args: Any) -> str | tuple[Any, ...]:
    """What `owner.__reduce__` returns: its name if it can be imported, else `rebuild(*args)`.

    The functions and classes that `args` reach go by value unless they can be imported, with their source.
    """
    from .picklers import ByValue, Survey  # slow to import

    if is_importable(owner):
        return owner.__qualname__
    pickler = _pickling_module(sys._getframe(1))
    if pickler == "copy" or pickler.startswith(__name__):
        return rebuild, args
    if "cloudpickle" in pickler:  # joblib, Ray and Spark have copies of their own.
        return _rebuild, (Survey().origins(args), rebuild, args)
    file = io.BytesIO()
    try:
        ByValue(file).dump_with_origins((rebuild, args))
    except Exception as error:
        error.add_note(f"while pickling {owner!r}, with the globals, closures and classes that it uses")
        raise
    return _load, (sys.implementation.cache_tag, file.getvalue())


def _pickling_module(frame: FrameType) -> str:
    """The module that asked for a reduction. The protocol has no way to tell who is asking."""
    while frame.f_back and frame.f_code.co_name.startswith("__reduce"):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def _rebuild(origins: list[Any], rebuild: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    from .functions import attach

    for origin in origins:
        attach(origin)
    return rebuild(*args)


def _load(python: str, payload: bytes) -> Any:
    if python != sys.implementation.cache_tag:
        raise pickle.UnpicklingError(
            f"this kernel was pickled by value under {python}, and cannot be loaded under "
            f"{sys.implementation.cache_tag}. Use one version of Python, or define it in a module"
        )
    unpickler = pickle.Unpickler(io.BytesIO(payload))
    rebuild, args = unpickler.load()
    return _rebuild(unpickler.load(), rebuild, args)


class _WithSource:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function
        # A compiler would take an object from this package for one of its own.
        self.__module__ = "__main__"
        if isinstance(function, FunctionType):
            functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self.__wrapped__(*args, **keywords)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return reduce_with_source(self, _WithSource, self.__wrapped__)

    def __repr__(self) -> str:
        return f"with_source({self.__wrapped__!r})"


def with_source(function: _F) -> _F:
    """`function`, made to pickle as a kernel does: with its source, and that of all it reaches.

    It is for a task, defined in a notebook or a script, that hands plain functions to the compiler in
    another process. The result can be called on the host and in kernels.
    """
    if not callable(function):
        raise TypeError(f"with_source takes a function, not {type(function).__name__}")
    return cast(_F, _WithSource(function))
