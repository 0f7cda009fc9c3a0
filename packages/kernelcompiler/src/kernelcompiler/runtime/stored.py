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
import sys
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

import kernelinterface as ki

from .. import ir, settings
from ..ir.fold import is_oversized
from ..recovery.sources import is_ours
from ..signature import FUNCTION, ArrayFacts, Example, Guard, Pinned, Source
from ..signature.descriptions import CodeOf, Describer, Indescribable
from ..signature.names import name_of, named
from ..signature.notation import Printer
from ..signature.pins import Watched, is_fixed, watch
from . import cache
from .history import History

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
            given = printer.write((parts, backend, chosen, sys.version, sys.flags.optimize, np.__version__))
            if not (printer.objects or chosen.dump):  # To be dumped, the passes must run.
                return cache.key_of([given, start, *describer.definitions], self._packages)
        return None

    def find(self) -> Any:
        """What was stored for such a launch, with its guards now in the example. Otherwise None."""
        with contextlib.suppress(Exception):  # An entry that cannot be loaded is replaced.
            for left in reversed(range(_MAX_DEPTH)):
                if self._key is None or (data := cache.read(self._key)) is None:
                    break
                describer, guards = self._describer(), []
                entry = _Unpickler(data, describer)
                for position, (is_guard, *question) in enumerate(iter(entry.load, None)):
                    try:
                        answer, guard = self._answer(describer, *question)
                    except Exception:  # This launch has no such source, or none that can be described.
                        answer = b""
                    if answer != entry.load():
                        self._key = cache.digest([self._key, position, answer]) if left else self._key
                        break
                    guards += [guard] * is_guard
                else:
                    compiled = entry.load()
                    for guard in guards:
                        self._example.guard(*guard)
                    return compiled
        return None

    def add(self, compiled: object) -> None:
        """Store plain data under the example's guards and premises, if another process could follow them."""
        if self._key is None:
            return
        describer, file = self._describer(), io.BytesIO()
        entry = _Pickler(file, describer)
        try:
            for is_guard, *question in _questions(self._example):
                # In this order, since a question may hold only the objects that earlier answers led to.
                entry.dump((is_guard, *question))
                entry.dump(self._answer(describer, *question)[0])
            entry.dump(None)
            entry.dump(compiled)
        except Exception:  # Not only `Indescribable`: users' objects may raise anything.
            return
        cache.write(self._key, file.getvalue(), self._packages)

    def _describer(self) -> Describer:
        describer, converter = Describer(), self._backend.converter
        for function in (converter.table, converter.record, converter.adopt):
            describer.number(function)
        return describer

    def _answer(self, describer: Describer, kind: Any, source: Source, detail: Any) -> tuple[bytes, Guard]:
        """The digest of what this launch has at the source, and the guard that would expect just that."""
        example, expected = self._example, detail
        if kind == "changed":
            seen: Any = self._history.changing[source] >= detail
        elif kind == "assumed":
            seen = self._history.may_assume(detail)
        else:
            seen, expected = _observe(kind, example[source], detail, example, self._backend)
        count = len(describer.definitions)
        return cache.digest([[describer.write(seen), *describer.definitions[count:]]]), Guard(
            kind, source, expected
        )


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
            return thing is example[detail], detail
        case "between":
            return bool(detail[0] <= thing <= detail[1]), detail
        case "array":
            facts = ArrayFacts(ki.layouts.layout_of(thing), detail, getattr(thing, "kind", None))
            if not isinstance(thing, ki.DeviceArray):
                return (facts.layout, not detail or thing.flags.writeable), facts
            access = thing.allocation.access
            return (facts.layout, thing.backend is backend, access, not detail or thing.writeable), facts
    raise Indescribable(kind)


def _questions(example: Example) -> list[tuple[Any, ...]]:
    """Whether each is a guard, its kind, its source, and what else it takes to ask it."""
    questions = [(position, False, *premise) for premise, position in example.premises.items()]
    for position, (kind, source, expected) in enumerate(example.guards.values()):
        detail = expected.written if kind == "array" else expected if kind in ("shares", "between") else None
        questions.append((position, True, kind, source, detail))
    return [question[1:] for question in sorted(questions, key=lambda question: question[:2])]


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
            if not (is_fixed(cls) and (issubclass(cls, _VALUES) or is_ours(cls.__module__))):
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
