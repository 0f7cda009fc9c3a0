"""Hands the versions that are launched often to the native executor, behind builtin functions."""

import ctypes
import functools
import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any

import kernelinterface as ki
from kernelcompiler import CompilingBackend, Dispatcher, Version
from kernelcompiler.runtime.lock import compile_lock
from kernelcompiler.runtime.native import loading

from ._executable import CpuProgram
from ._native.records import MOST_NAMES

# How many launches from Python justify a table for their version, and loading the executor at all.
LAUNCHES_PER_TABLE = 12
LAUNCHES_BEFORE_LOADING = 50

_MAX_TABLES = 16
_PLAIN_EVALUATOR = ctypes.cast(ctypes.pythonapi._PyEval_EvalFrameDefault, ctypes.c_void_p).value

_launches = itertools.count(1)


class NativeDispatcher(Dispatcher[CpuProgram]):
    """`run` is `dispatch` at first, and then a builtin that calls `dispatch` when no table fits."""

    is_urgent = False
    """Whether native code makes its launches, so that the executor is loaded anyway."""

    def __init__(self, backend: CompilingBackend[CpuProgram], options: ki.Options) -> None:
        super().__init__(backend, options)
        self._counts: Counter[Version[CpuProgram]] = Counter()
        self._tables: dict[Version[CpuProgram], Any] = {}
        """Replaced and never changed, as other threads read it. None is for a version with no table."""
        self._keyword_names: tuple[ki.KeywordNames, ...] = ()
        """Those of the latest launches that had any."""

    def launched(self, version: Version[CpuProgram], *roots: Any) -> None:
        if ki.KeywordNames.of(args := roots[1]) and args[-1] not in self._keyword_names:
            self._keyword_names = args[-1], *self._keyword_names[: _MAX_TABLES - 1]
        if version in self._tables or self.run is not self.own_run:
            return
        if len(self._counts) > len(self.versions):  # Do not keep dropped versions alive.
            self._counts = Counter()
        self._counts[version] += LAUNCHES_PER_TABLE if self.shared else 1
        is_loaded = next(_launches) >= LAUNCHES_BEFORE_LOADING or self.is_urgent
        if is_loaded and self._counts[version] >= LAUNCHES_PER_TABLE:
            self.promote(version)

    def promote(self, version: Version[CpuProgram]) -> None:
        with compile_lock:
            self._promote(version)

    def _promote(self, version: Version[CpuProgram]) -> None:
        # The versions ahead come along: a later one may fit their launches too, and be slower.
        versions, old = self.versions, self._tables
        ahead = itertools.takewhile(lambda other: other is not version, versions)
        chosen = list(dict.fromkeys([version, *old, *ahead]))[:_MAX_TABLES]
        new = {each: old[each] if each in old else _table_for(each) for each in chosen}
        self._tables, self._counts = {each: new[each] for each in versions if each in new}, Counter()
        if any(new.values()):
            self.take_tables()

    def take_tables(self) -> None:
        run = self._builtin("run", self.dispatch, (), (), None)
        if self.run is self.own_run:
            self.run = self.own_run = run

    def shortcut(
        self, fallback: Callable[..., Any], names: Any, known: Any, function: Any = None
    ) -> Callable[..., Any] | None:
        if not any(self._tables.values()):
            return None
        entry = "lookup_shortcut" if function is None else "launch_shortcut"
        return self._builtin(entry, fallback, tuple(names), tuple(map(tuple, known)), function)

    def _builtin(self, entry: str, fallback: Any, names: Any, known: Any, function: Any) -> Any:
        """One of `_native.entries`, with a `BuiltinState`."""
        if len(names) > MOST_NAMES or {*map(len, known)} - {len(names) + 1}:
            raise ValueError(f"known calls need one value for each of at most {MOST_NAMES} names")
        run = None if function is None else self.own_run
        tables = tuple(filter(None, self._tables.values()))
        given, own = (fallback, names, known, function), (self, "run", run, self.interceptors, tables)
        state = *given, *own, self._keyword_names, None, 0, range, ki.Geometry, _PLAIN_EVALUATOR
        return _makers()[entry](state)


def _table_for(version: Version[CpuProgram]) -> tuple[int, object] | None:
    """None if the version has to be launched from Python."""
    from ._native import objects
    from ._table import Unsupported, encode

    try:
        return encode(version) if objects.are_as_described() else None
    except Unsupported:
        return None


@functools.cache
def _makers() -> dict[str, Callable[[Any], Any]]:
    from ._native import entries

    return loading.builtins(
        dict.fromkeys((entries.run, entries.attempt_program), loading.METH_FASTCALL)
        | dict.fromkeys((entries.lookup_shortcut, entries.launch_shortcut), loading.METH_KEYWORDS)
    )
