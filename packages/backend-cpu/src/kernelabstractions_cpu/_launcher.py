"""Makes builtin functions out of `_native.entries`."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

from kernelcompiler import Version
from kernelinterface.shortcuts import KnownCalls

from . import _pool, _runtime
from ._executable import Executable
from ._native import entries, match, objects
from ._table import Table, Unsupported

_FASTCALL, _VARARGS_AND_KEYWORDS = 0x80, 0x03
_CONVENTIONS: dict[Callable[..., int], int] = {
    entries.run: _FASTCALL,
    entries.lookup_shortcut: _VARARGS_AND_KEYWORDS,
    entries.launch_shortcut: _VARARGS_AND_KEYWORDS,
}
_MISSES = LookupError, AttributeError, ValueError, TypeError, ArithmeticError

_new_function = _runtime.python_function(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)

_can_read_objects = functools.cache(objects.are_as_described)


def table_for(version: Version[Executable]) -> Table | None:
    """None if the version has to be launched from Python."""
    try:
        return Table(version) if _can_read_objects() else None
    except Unsupported:
        return None


@functools.cache
def _definitions() -> dict[Callable[..., int], int]:
    """The address of each function's `PyMethodDef`."""
    addresses, definitions = _runtime.load(*_CONVENTIONS, level=1), {}
    for function, convention in _CONVENTIONS.items():
        name = ctypes.create_string_buffer(function.__name__.encode())
        words = (ctypes.c_int64 * 4)(ctypes.addressof(name), addresses[function.__name__], convention, 0)
        definitions[function] = ctypes.addressof(words)
        _runtime.forever((name, words))
    return definitions


class NativeLauncher:
    """The builtins of one dispatcher. They all see the tables that were last given to `use`."""

    def __init__(self) -> None:
        self._current: list[Any] = [None]
        self.use([])

    def use(self, tables: Sequence[Table]) -> None:
        addresses = (ctypes.c_int64 * len(tables))(*(table.address for table in tables))
        record = match.Launcher.create(
            tables=ctypes.addressof(addresses),
            table_count=len(tables),
            frame_words=max((table.frame_words for table in tables), default=0),
            misses=id(_MISSES),
            none=id(None),
            true=id(True),
            launch=_pool.caller_functions()["launch"],
        )
        self._current[0] = ctypes.addressof(record), record, addresses, tables

    def run(self, fallback: Callable[..., None]) -> Callable[..., None]:
        return self._builtin(entries.run, KnownCalls(fallback, ()))

    def lookup(self, known: KnownCalls) -> Callable[..., Any]:
        return self._builtin(entries.lookup_shortcut, known)

    def launch(self, known: KnownCalls, function: Any) -> Callable[..., None]:
        return self._builtin(entries.launch_shortcut, known, function)

    def _builtin(self, entry: Callable[..., int], known: KnownCalls, function: Any = None) -> Any:
        count = len(known.names)
        if count > entries.MOST_NAMES or any(len(values) != count + 1 for values in known.entries):
            raise ValueError(f"known calls need one value for each of at most {entries.MOST_NAMES} names")
        context = *known, function, self._current, None, int, range, tuple
        return _new_function(_definitions()[entry], context, None)
