"""What a function captures, at one moment. A derivative that is taken later must find the same."""

import weakref
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ...signature import ARGS, ONE_ITEM, Guard, Source
from ..plans import Matcher


def _is_captured(source: Source) -> bool:
    return source != ARGS and all(map(_is_captured, source.parents))


def _captured_parts(source: Source) -> Iterator[Source]:
    """The largest that no argument enters, without what adopts or uploads an array."""
    if _is_captured(source) and source.kind not in ("call", "exact"):
        yield from [source] * (source.kind in ("item", "attribute", "entry", "cell"))
    else:
        yield from (part for parent in source.parents for part in _captured_parts(parent))


class CaptureReader:
    """For one translation. `sources` are those of its numbers and arrays."""

    def __init__(self, guards: Iterable[Guard], sources: Iterable[Source]) -> None:
        own = [guard for guard in guards if _is_captured(guard.source)]
        mixed = [guard.source for guard in guards if not _is_captured(guard.source)]
        parts = dict.fromkeys(part for source in (*sources, *mixed) for part in _captured_parts(source))
        self.names = frozenset(
            name for source in (*parts, *(g.source for g in own)) for name in _names(source)
        )
        # Whether a tensor may be adopted depends on the mode, and is for the call itself to say.
        self.matcher = Matcher([guard for guard in own if not _is_adopted(guard.source, parts)], [*parts])


def _names(source: Source) -> Iterator[str]:
    name = source.label if source.kind == "cell" else source.key
    yield from [name] * isinstance(name, str)
    yield from (name for parent in source.parents for name in _names(parent))


def _is_adopted(source: Source, arrays: Any) -> bool:
    is_own = source.kind == "call" and source.parents[0] in arrays
    return is_own or any(_is_adopted(parent, arrays) for parent in source.parents)


class Captures:
    """A `ki.Captures`. It keeps no array alive."""

    __slots__ = ("_arrays", "_function", "_key", "_reader")

    def __init__(self, reader: CaptureReader, function: Any) -> None:
        self._reader, self._function = reader, function
        self._key: tuple[Any, ...] | None = None
        self._arrays: list[Any] = []
        if found := reader.matcher.match(function, (), ONE_ITEM):
            self._key = tuple(map(_state, found[0]))
            self._arrays = [weakref.ref(x) for x, state in zip(found[0], self._key) if type(state) is tuple]

    @property
    def names(self) -> frozenset[str]:
        return self._reader.names

    def are_current(self) -> bool:
        return self == Captures(self._reader, self._function)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Captures) and self._reader is other._reader and self._key == other._key):
            return False
        return self._key is not None and all(a() is b() for a, b in zip(self._arrays, other._arrays))

    def __str__(self) -> str:
        return " ".join(state for state in self._key or () if type(state) is str)


def _state(thing: Any) -> object:
    """A number's text, or what tells an array and its contents from others."""
    if isinstance(thing, int | float | complex | np.generic):
        return repr(thing)
    if isinstance(thing, np.ndarray):  # NumPy counts no writes.
        return id(thing), thing.flags.writeable and zlib.crc32(thing.tobytes())
    is_counted = hasattr(type(thing), "_version") and not thing.is_inference()
    return id(thing), is_counted and thing._version
