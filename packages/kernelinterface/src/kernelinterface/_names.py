"""What profilers call a kernel."""

import contextlib
import functools
from collections.abc import Container, Iterator
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

from . import structures

if TYPE_CHECKING:
    from ._backend import Backend


class KernelName(NamedTuple):
    """Tells a user's kernels apart, and refers to none of their objects."""

    name: str
    backend: "Backend"
    file: str = ""
    line: int = 0

    @classmethod
    def of(
        cls, backend: "Backend", function: Any, args: Any = (), used: Container[int] | None = None
    ) -> "KernelName":
        """A library's kernel takes the names of the functions that it is given, as in "reduce(add): fold".

        The first word is its module's `__kernel_library__`, if that is a string. `used` has the ids of the
        functions that the kernel depends on, if they are known.
        """
        function = _unwrapped(function)
        name, code = _name(function), getattr(function, "__code__", None)
        if library := _library(function):
            given = [each for each in _functions(args, set()) if used is None or id(each) in used]
            names = ", ".join(dict.fromkeys(map(_name, given)))
            step = name.strip("_")
            first = library if isinstance(library, str) else step
            name = first + f"({names})" * bool(names) + f": {step}" * (step != first)
            code = next((each.__code__ for each in given if type(each) is FunctionType), None)
        return cls(name, backend, code.co_filename, code.co_firstlineno) if code else cls(name, backend)


def _unwrapped(function: Any) -> Any:
    while type(function) is functools.partial:
        function = function.func
    return function.__func__ if type(function) is MethodType else function


def _name(function: Any) -> str:
    """A function's `__name__` may differ between closures, which share their compiled code."""
    if type(function) is FunctionType:
        return function.__code__.co_name
    name = getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__name__


def _library(function: Any) -> object:
    function = function if type(function) is FunctionType else type(function).__call__
    return getattr(function, "__globals__", {}).get("__kernel_library__")


def _functions(value: Any, seen: set[int]) -> Iterator[Any]:
    """Those in a library's structures and closures that are not the library's own."""
    value = _unwrapped(value)
    if id(value) in seen or isinstance(value, type):
        return
    seen.add(id(value))
    if callable(value) and not _library(value):
        yield value
    elif type(value) is FunctionType:
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is empty.
                yield from _functions(cell.cell_contents, seen)
    elif structures.is_structure(value):
        for part in value if isinstance(value, tuple) else structures.fields(value).values():
            yield from _functions(part, seen)
