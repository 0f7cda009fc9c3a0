"""Compiled versions on disk, which another process finds without translating the kernel.

An entry is a list of *questions*, each with the digest of its answer, and then what was compiled. The
questions are the version's guards and premises, in order. A process that gives the same answers, in the words
of `signature.descriptions`, takes the entry, and makes live guards on its own objects as it goes.

The versions of one function form a tree. The first is at the root's key. Where a launch first answers
otherwise, that answer leads to the next key to try, and a version is stored at the first key that is free. So
there is no index to lock, and a lookup reads one entry for each way in which versions differ.
"""

import contextlib
import enum
import io
import operator
import pickle
import struct
import sys
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

import kernelinterface as ki

from .. import ir, settings
from ..ir.fold import is_oversized
from ..signature import FUNCTION, ArrayFacts, Example, Pinned, Source
from ..signature.descriptions import CodeOf, Describer, Indescribable
from ..signature.names import name_of, named
from ..signature.notation import Printer, is_record
from ..signature.pins import Watched, is_fixed, watch
from . import cache
from .history import History
from .lock import compiling

_MAX_DEPTH = 32
_VALUES = complex, slice, range, np.dtype, np.generic, operator.attrgetter


class Lookup:
    """The search for one launch's version, and the place for it if there is none.

    `parts` is plain data, with whatever the version depends on beyond the backend and its questions.
    """

    def __init__(self, backend: Any, example: Example, history: History, *parts: object) -> None:
        self._backend, self._example, self._history = backend, example, history
        modules = [cls.__module__ for cls in type(backend).__mro__ if issubclass(cls, ki.Backend)]
        packages = {module.partition(".")[0] for module in modules}
        # The front end trusts the device code of the kernel layer, as it does its own.
        self._packages = sorted(packages | sys.modules.keys() & {"kernelabstractions"})
        self._key = self._root(parts)

    def _root(self, parts: object) -> bytes | None:
        chosen, function = settings.read(), self._example[FUNCTION]
        printer, describer = Printer(), Describer()
        with contextlib.suppress(Exception):
            start = describer.write(CodeOf(function) if type(function) is FunctionType else type(function))
            backend = type(self._backend).__qualname__, self._backend.stored_key()
            python = sys.version, sys.flags.optimize, np.__version__, _float_modes()
            given = printer.write((parts, backend, chosen, python))
            if not (printer.objects or chosen.dump):  # To be dumped, the passes must run.
                return cache.key_of([given, start, *describer.definitions], self._packages)
        return None

    def find(self) -> Any:
        """What was stored for such a launch, with its guards now in the example. Otherwise None."""
        with contextlib.suppress(Exception):  # An entry that cannot be loaded is replaced.
            for left in reversed(range(_MAX_DEPTH)):
                if self._key is None or (data := cache.read(self._key)) is None:
                    break
                entry, guards = _Unpickler(data, describer := self._describer()), []
                for position, (kind, source, detail, is_guard) in enumerate(iter(entry.load, None)):
                    try:
                        answer, expected = self._answer(describer, kind, source, detail)
                    except Exception:  # This launch has no such source, or none that can be described.
                        answer, expected = b"", None
                    if answer != entry.load():
                        self._key = cache.digest([self._key, position, answer]) if left else self._key
                        break
                    guards += [(kind, source, expected)] * is_guard
                else:
                    compiled = entry.load()
                    for guard in guards:
                        self._example.guard(*guard)
                    return compiled
        return None

    def add(self, compiled: object) -> None:
        """Store plain data under the example's guards and premises, if another process could follow them."""
        if self._key is not None:
            with contextlib.suppress(
                Exception
            ):  # Not only `Indescribable`: users' objects may raise anything.
                cache.write(self._key, compiling(lambda: self._entry(compiled)), self._packages)

    def _entry(self, compiled: object) -> bytes:
        entry = _Pickler(file := io.BytesIO(), describer := self._describer())
        for kind, source, detail, guard in _questions(self._example):
            # In this order, since a question may hold only the objects that earlier answers led to.
            entry.dump((kind, source, detail, guard is not None))
            answer, expected = self._answer(describer, kind, source, detail)
            entry.dump(answer)
            if guard and kind != "equals" and expected != guard.expected:  # Another thread has changed it.
                raise Indescribable(source)
        entry.dump(None)
        entry.dump(compiled)
        return file.getvalue()

    def _describer(self) -> Describer:
        describer, converter = Describer(), self._backend.converter
        for function in (converter.table, converter.record, converter.adopt, self._backend):
            describer.number(function)
        return describer

    def _answer(self, describer: Describer, kind: str, source: Source, detail: Any) -> tuple[bytes, Any]:
        """The digest of what this launch has at the source, and what a guard for it would expect."""
        count, expected = len(describer.definitions), None
        if kind == "changed":
            seen = self._history.changing[source] >= detail
        elif kind == "assumed":
            seen = self._history.may_assume(detail)
        else:
            seen, expected = _observe(kind, self._example[source], detail, self._example, self._backend)
        return cache.digest([[describer.write(seen), *describer.definitions[count:]]]), expected


def _float_modes() -> tuple[object, ...]:
    """Constants are folded in this thread's modes for rounding and denormals, which libraries may set."""
    denormal, almost_a_step = sys.float_info.min / 2, sys.float_info.epsilon * 0.75
    return struct.pack("3d", denormal, 1 + almost_a_step, -1 - almost_a_step), denormal > 0


def _observe(kind: str, thing: Any, detail: Any, example: Example, backend: Any) -> tuple[Any, Any]:
    match kind:
        case "is" | "equals":
            return thing, Pinned(thing)
        case "type":
            return type(thing), Pinned(type(thing))
        case "function":
            return type(thing) is FunctionType and CodeOf(thing), Pinned(thing.__code__)
        case "length":
            return len(thing), len(thing)
        case "shares":
            return (holds := thing is example[detail]), holds and detail
        case "between":
            return (holds := bool(detail[0] <= thing <= detail[1])), holds and detail
        case "array":
            facts = ArrayFacts(ki.layouts.layout_of(thing), detail, getattr(thing, "kind", None))
            if not isinstance(thing, ki.DeviceArray):
                return (facts.layout, not detail or thing.flags.writeable), facts
            access = thing.allocation.access
            return (facts.layout, thing.backend is backend, access, not detail or thing.writeable), facts
    raise Indescribable(kind)


def _questions(example: Example) -> list[tuple[Any, ...]]:
    """Each one's kind, its source, what else it takes to ask it, and the guard that it stands for, if any."""
    questions: list[tuple[Any, ...]] = [(at, *premise, None) for premise, at in example.premises.items()]
    for at, guard in enumerate(example.guards.values()):
        kind, source, expected = guard
        detail = expected.written if kind == "array" else expected if kind in ("shares", "between") else None
        questions.append((at, kind, source, detail, guard))
    return [question[1:] for question in sorted(questions, key=operator.itemgetter(0))]


class _Objects:
    """In a pickle, it stands for the `objects` of whichever describer has followed the entry so far."""


class _Pickler(pickle.Pickler):
    """Takes only plain data, what has a name, and the objects that a describer has met."""

    def __init__(self, file: io.BytesIO, describer: Describer) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._numbers = describer.numbers
        self._plain: set[type] = set()

    def reducer_override(self, thing: Any) -> Any:
        cls = type(thing)
        if cls in self._plain:
            return NotImplemented
        if cls is ir.Const and not is_oversized(thing):
            return ir.const, (thing.type, thing.value)
        if isinstance(thing, Pinned):
            held = thing.object
            if type(held) is not dict:
                return watch if cls is Watched else Pinned, (held,)
            if not (name := name_of(held)):  # Pickle would copy it.
                raise Indescribable(dict)
            return _pinned_globals, (name,)
        if id(thing) in self._numbers:
            return operator.getitem, (_Objects, self._numbers[id(thing)])
        if name := name_of(thing):
            is_global = isinstance(thing, type | FunctionType | BuiltinFunctionType)
            return NotImplemented if is_global else (named, (name,))
        if not isinstance(thing, enum.Enum):  # A member is found through its class.
            is_own = cls.__module__.partition(".")[0] == "kernelcompiler"
            if not (is_fixed(cls) and (is_own or is_record(cls) or issubclass(cls, _VALUES))):
                raise Indescribable(cls)
            self._plain.add(cls)
        return NotImplemented


def _pinned_globals(name: str) -> Pinned:
    return Pinned(named(name))


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, describer: Describer) -> None:
        super().__init__(io.BytesIO(data))
        self._objects = describer.objects

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._objects if found is _Objects else found
