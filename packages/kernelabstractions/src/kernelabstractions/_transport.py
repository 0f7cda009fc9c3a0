"""Keeping a function's source within reach of a compiler: after an edit, and in another process."""

import functools
import linecache
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

import kernelinterface as ki

_F = TypeVar("_F", bound=Callable[..., Any])


def keep_source(function: Any) -> None:
    """Read a user's file into `linecache` now, in case it is edited before the function is compiled."""
    if isinstance(function, FunctionType) and not str(function.__module__).startswith(f"{__package__}."):
        linecache.getlines(function.__code__.co_filename)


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
        return ki.reduce_with_source(self, _WithSource, self.__wrapped__)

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
