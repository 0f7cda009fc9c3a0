"""Hands the versions that are launched often to the native launcher."""

import contextlib
import ctypes
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import kernelinterface as ki
from kernelcompiler import CompilingBackend, Dispatcher, Version

from . import _pool, _runtime
from ._executable import Executable

if TYPE_CHECKING:
    from ._table import Table

# Launches from Python that cost about as much as a table, and as loading the launcher.
LAUNCHES_PER_TABLE = 12
LAUNCHES_BEFORE_LOADING = 100

_MAX_TABLES = 16
_METH_FASTCALL = 0x80
_MISSES = LookupError, AttributeError, ValueError, TypeError, ArithmeticError

_launches = itertools.count(1)


class NativeDispatcher(Dispatcher[Executable]):
    """`run` is `dispatch` at first, and then a builtin that calls `dispatch` when no table fits."""

    def __init__(self, backend: CompilingBackend[Executable], options: ki.Options) -> None:
        super().__init__(backend, options)
        self._counts: Counter[Version[Executable]] = Counter()
        self._tables: dict[Version[Executable], Table | None] = {}

    def dispatch(self, function: Any, args: tuple[Any, ...], geometry: ki.Geometry) -> None:
        version = self.find(function, args, geometry)
        self.backend.launch(version, ki.Call(function, args, geometry, self.options))
        if version not in self._tables:
            self._count(version)

    def _count(self, version: Version[Executable]) -> None:
        if len(self._counts) > len(self.versions):  # Do not keep dropped versions alive.
            self._counts = Counter()
        self._counts[version] += 1
        if next(_launches) >= LAUNCHES_BEFORE_LOADING and self._counts[version] >= LAUNCHES_PER_TABLE:
            self._promote(version)

    def _promote(self, version: Version[Executable]) -> None:
        from ._table import Table, Unsupported

        table = None
        with contextlib.suppress(Unsupported):
            table = Table(version) if _method() else None
        # Replaced and never changed, since other threads may be launching.
        tables = self._tables = dict([(version, table), *self._tables.items()][:_MAX_TABLES])
        self._counts = Counter()
        if table:
            self.run = _builtin([table for table in tables.values() if table], self.dispatch)


@functools.cache
def _method() -> int | None:
    """The address of the launcher's `PyMethodDef`, or None if it cannot read this interpreter's objects."""
    from ._native import match, objects

    if not objects.are_as_described():
        return None
    name = _runtime.forever(ctypes.create_string_buffer(b"run"))
    function = _runtime.load(match.run, level=1)["run"]
    definition = (ctypes.c_int64 * 4)(ctypes.addressof(name), function, _METH_FASTCALL, 0)
    return ctypes.addressof(_runtime.forever(definition))


def _builtin(tables: Sequence["Table"], fallback: Callable[..., None]) -> Callable[..., None]:
    from ._native.match import Launcher

    addresses = (ctypes.c_int64 * len(tables))(*(table.address for table in tables))
    record = Launcher.create(
        tables=ctypes.addressof(addresses),
        table_count=len(tables),
        frame_words=max(table.frame_words for table in tables),
        fallback=id(fallback),
        misses=id(_MISSES),
        none=id(None),
        true=id(True),
        launch=_pool.caller_functions()["launch"],
    )
    pointer, thing = ctypes.c_void_p, ctypes.py_object
    new_function: Any = _runtime.python_function("PyCFunction_NewEx", thing, pointer, thing, pointer)
    return new_function(_method(), (ctypes.addressof(record), record, addresses, tables, fallback), None)
