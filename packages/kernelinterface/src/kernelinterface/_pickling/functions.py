"""Functions by value, and the texts that go with them."""

import builtins
import contextlib
import dis
import functools
import importlib
import re
import sys
import typing
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from .. import sources, syntax
from .._options import Const, Static
from .excerpts import excerpt
from .names import is_shared

_IDENTITY: tuple[str, ...] = "__name__", "__package__"
_ATTRIBUTES = (
    *("__name__", "__qualname__", "__module__", "__doc__"),
    *("__defaults__", "__kwdefaults__", "__annotations__", "__dict__"),
)


class Origin(NamedTuple):
    """What a compiler needs of a function, beyond what it takes to call it."""

    function: FunctionType
    texts: tuple[sources.Text, ...]
    """Its own text, if that is known."""
    markers: dict[str, Any]
    """The globals by which annotations that were left as text say `Const` or `Static`."""


def origin_of(function: FunctionType) -> Origin:
    namespace = function.__globals__
    found = syntax.find(function.__code__, namespace)
    text = (found.source._replace(text=excerpt(found.node, found.source.text)),) if found else ()
    spelled = " ".join(text for text in function.__annotations__.values() if isinstance(text, str))
    words = re.findall(r"\w+", spelled)
    return Origin(function, text, {word: namespace[word] for word in words if _marks(namespace.get(word))})


def _marks(thing: Any) -> bool:
    return thing is Const or thing is Static or any(map(_marks, typing.get_args(thing)))


def attach(origin: Origin) -> None:
    """Make a function that has just been loaded point at its text."""
    function, texts, markers = origin
    function.__globals__.update(markers)
    if files := [sources.receive(text) for text in texts]:
        function.__code__ = _moved(function.__code__, files[0])


def _moved(code: CodeType, file: str) -> CodeType:
    constants = tuple(_moved(item, file) if isinstance(item, CodeType) else item for item in code.co_consts)
    return code.replace(co_filename=file, co_consts=constants)


def is_library(function: FunctionType) -> bool:
    """Whether Python or this project made it, so that every process has its globals and its text."""
    name = str(function.__globals__.get("__name__"))
    module = sys.modules.get(name)
    if not is_shared(name) or vars(module) is not function.__globals__:
        return False
    return sources.is_standard(name) or "__kernel_library__" in vars(module)


def reduce(function: FunctionType, namespaces: dict[int, dict[str, Any]]) -> tuple[Any, ...]:
    """`namespaces` holds the copies of globals, so that functions which shared them still do."""
    code, own = function.__code__, function.__globals__
    namespace: Any
    if is_library(function):
        namespace, used = own["__name__"], {}
    else:
        identity = {name: own[name] for name in _IDENTITY if name in own}
        namespace = namespaces.setdefault(id(own), identity)
        used = {name: own[name] for name in _global_names(code) if name in own}
    submodules = [part for value in used.values() for part in _submodules(value, code)]
    state = {name: getattr(function, name) for name in _ATTRIBUTES}, used, submodules
    return _new, (code, namespace, function.__closure__), state, None, None, _fill


def _new(code: CodeType, namespace: Any, closure: tuple[CellType, ...] | None) -> FunctionType:
    if isinstance(namespace, str):
        namespace = vars(importlib.import_module(namespace))
    namespace.setdefault("__builtins__", vars(builtins))  # C code imports through it, as `ndarray.sum` does.
    return FunctionType(code, namespace, closure=closure)


def _fill(function: FunctionType, state: tuple[dict[str, Any], dict[str, Any], Any]) -> None:
    attributes, used, _ = state
    function.__globals__.update(used)
    for name, value in attributes.items():
        setattr(function, name, value)


@functools.lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> list[str]:
    instructions = (instruction for part in syntax.nested(code) for instruction in dis.get_instructions(part))
    return sorted({step.argval for step in instructions if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


def _submodules(package: Any, code: CodeType) -> Iterator[ModuleType]:
    """Those that `code` may reach as attributes. Importing the package alone need not import them."""
    if isinstance(package, ModuleType):
        for name in sorted({name for part in syntax.nested(code) for name in part.co_names}):
            module = sys.modules.get(f"{package.__name__}.{name}")
            if module and module.__name__ == f"{package.__name__}.{name}":
                yield module
                yield from _submodules(module, code)


def reduce_cell(cell: CellType) -> tuple[Any, ...]:
    with contextlib.suppress(ValueError):  # It is empty.
        return _new_cell, (), (cell.cell_contents,), None, None, _fill_cell
    return _new_cell, ()


def _new_cell() -> CellType:
    return CellType()


def _fill_cell(cell: CellType, state: tuple[Any]) -> None:
    (cell.cell_contents,) = state
