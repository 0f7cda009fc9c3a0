"""When compiled code is valid, and where its arguments come from.

A `Source` is a path from a launch's function, arguments or geometry to some object. A `Guard` is a fact
about a source that the code relies on. Both are plain data, so that launchers can be generated from them.
"""

import enum
import operator
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

import kernelinterface as ki

from .pins import Pinned as Pinned
from .pins import watch

SourceKind: TypeAlias = Literal[
    "function",  # the three roots
    "args",
    "geometry",
    "fixed",  # key.object
    "item",  # parent[key], of a tuple (NamedTuples too) or a list whose length is guarded
    "attribute",  # getattr(parent, key)
    "entry",  # parent.get(key, ABSENT), of a dict or of a class's `__dict__`
    "cell",  # parent.__closure__[key].cell_contents, of a function whose code is guarded
    "extent",  # parent.shape[key]
    "stride",  # parent.strides[key[0]] // key[1]
    "exact",  # EXACT[key](*parents), on unbounded ints; a launcher that overflows may treat it as a miss
    "call",  # key.object(*parents); it has no side effects that matter
]
GuardKind: TypeAlias = Literal[
    "is",  # the source is expected.object
    "shares",  # the source is the object at expected, another source
    "type",  # type(source) is expected.object
    "length",  # len(source) == expected
    "equals",  # same(source, expected.object)
    "between",  # expected[0] <= source <= expected[1], for an int
    "function",  # a plain function, whose __code__ is expected.object
    "array",  # the source, whose type is guarded, matches expected, an ArrayFacts
]

EXACT: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "le")},
    "min": min,
    "max": max,
    "and": operator.and_,
    "int": int,  # of a NumPy integer or bool
}


ABSENT = object()
"""What an "entry" is if its key is missing."""


@dataclass(frozen=True)
class Source:
    kind: SourceKind
    parents: tuple["Source", ...] = ()
    key: Any = None
    label: str = field(default="", compare=False)
    """What the user calls it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "_hash", hash((self.kind, self.parents, self.key)))

    def __hash__(self) -> int:
        return self._hash  # type: ignore[attr-defined]

    def __str__(self) -> str:
        return self.label or self.kind

    def item(self, index: int, label: str = "") -> "Source":
        return Source("item", (self,), index, label or f"{self}[{index}]")

    def attribute(self, name: str, label: str = "") -> "Source":
        return Source("attribute", (self,), name, label or f"{self}.{name}")

    def entry(self, name: str, label: str = "") -> "Source":
        return Source("entry", (self,), name, label or name)

    def through(self, function: Callable[..., Any], *others: "Source", label: str = "") -> "Source":
        """`function(self, *others)`. Launchers call back into Python for it, so it is slow."""
        return Source("call", (self, *others), Pinned(function), label or str(self))


FUNCTION, ARGS, GEOMETRY = Source("function"), Source("args"), Source("geometry")


def fixed(thing: Any, label: str = "") -> Source:
    """A user's function, class or module is only `Watched`, so an earlier guard must lead to it."""
    pin = watch(thing) if callable(thing) or isinstance(thing, ModuleType | enum.Enum) else Pinned(thing)
    return Source("fixed", (), pin, label or (str(thing) if type(thing) is int else ""))


def exact(op: str, *operands: Source | int) -> Source:
    """Integer arithmetic that the host does at each launch."""
    parents = tuple(operand if isinstance(operand, Source) else fixed(operand) for operand in operands)
    return Source("exact", parents, op, op)


def geometry_field(name: str) -> Source:
    return GEOMETRY.item(ki.Geometry._fields.index(name), name)


class ArrayFacts(NamedTuple):
    layout: ki.Layout
    written: bool
    """Whether the kernel can write it. A NumPy array must then be writeable."""
    kind: object
    """The `DeviceArray.kind`, which covers all the rest. None for a NumPy array."""


class Guard(NamedTuple):
    kind: GuardKind
    source: Source
    expected: Any


def same(a: Any, b: Any) -> bool:
    """Whether two constants compile alike: 0.0 is not -0.0, 1 is not True, and a NaN is itself."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    if type(a) in (float, complex):
        return struct.pack("2d", a.real, a.imag) == struct.pack("2d", b.real, b.imag)
    return a.tobytes() == b.tobytes() if isinstance(a, np.generic) else bool(a == b)


class Example:
    """The launch that is being compiled for, with the guards collected so far.

    Guards are kept in order: each source can be evaluated safely once the guards before it hold.
    """

    def __init__(self, function: Any, args: tuple[Any, ...], geometry: ki.Geometry) -> None:
        self._values: dict[Source, Any] = {FUNCTION: function, ARGS: args, GEOMETRY: geometry}
        self.guards: dict[tuple[GuardKind, Source], Guard] = {}

    def __getitem__(self, source: Source) -> Any:
        if source not in self._values:
            self._values[source] = _evaluate(source, *map(self.__getitem__, source.parents))
        return self._values[source]

    def guard(self, kind: GuardKind, source: Source, expected: Any) -> None:
        if kind == "between" and (earlier := self.guards.get((kind, source))):
            expected = max(expected[0], earlier.expected[0]), min(expected[1], earlier.expected[1])
        elif kind in ("is", "type"):
            expected = watch(expected.object)
        if source.kind != "fixed" or kind == "function":
            self.guards[kind, source] = Guard(kind, source, expected)

    def close(self) -> None:
        """Let go of the launch's objects, since compiled code and garbage may still refer to this."""
        self._values.clear()

    def pin(self, source: Source) -> Any:
        """Specialise on the value of a number, string or dtype, and return it."""
        self.guard("equals", source, Pinned(self[source]))
        return self[source]


def _evaluate(source: Source, *parents: Any) -> Any:
    key = source.key
    match source.kind:
        case "fixed":
            return key.object
        case "item":
            return parents[0][key]
        case "attribute":
            return getattr(parents[0], key)
        case "entry":
            return parents[0].get(key, ABSENT)
        case "cell":
            return parents[0].__closure__[key].cell_contents
        case "extent":
            return parents[0].shape[key]
        case "stride":
            return parents[0].strides[key[0]] // key[1]
        case "exact":
            return EXACT[key](*parents)
    return key.object(*parents)
