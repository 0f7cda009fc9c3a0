"""Hands the versions that are launched often to the native launcher."""

import itertools
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import kernelinterface as ki
from kernelcompiler import CompilingBackend, Dispatcher, Version
from kernelinterface.shortcuts import KnownCalls, Shortcuts

from ._executable import Executable

if TYPE_CHECKING:
    from ._launcher import NativeLauncher
    from ._table import Table

# How many launches from Python justify a table for their version, and loading the launcher at all.
LAUNCHES_PER_TABLE = 12
LAUNCHES_BEFORE_LOADING = 50

_MAX_TABLES = 16

_launches = itertools.count(1)


class NativeDispatcher(Dispatcher[Executable], Shortcuts):
    """`run` is `dispatch` at first, and then a builtin that calls `dispatch` when no table fits."""

    def __init__(self, backend: CompilingBackend[Executable], options: ki.Options) -> None:
        super().__init__(backend, options)
        self._counts: Counter[Version[Executable]] = Counter()
        self._tables: dict[Version[Executable], Table | None] = {}
        self._native: NativeLauncher | None = None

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
        from ._launcher import NativeLauncher, table_for

        # The dispatcher's order is kept, and the versions ahead come along: a later one may fit their
        # launches too, and be slower. `_tables` is replaced and never changed, as other threads read it.
        versions, old = self.versions, self._tables
        ahead = itertools.takewhile(lambda other: other is not version, versions)
        chosen = list(dict.fromkeys([version, *old, *ahead]))[:_MAX_TABLES]
        new = self._tables = {each: old[each] if each in old else table_for(each) for each in chosen}
        self._counts = Counter()
        if tables := [table for each in versions if (table := new.get(each))]:
            native = self._native or NativeLauncher()
            native.use(tables)
            self._native, self.run = native, native.run(self.dispatch)

    def lookup_shortcut(self, known: KnownCalls) -> Callable[..., Any] | None:
        return self._native.lookup(known) if self._native else None

    def launch_shortcut(self, known: KnownCalls, function: Any) -> Callable[..., None] | None:
        return self._native.launch(known, function) if self._native else None
