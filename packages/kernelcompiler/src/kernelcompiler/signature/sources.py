"""Paths from a launch's function, arguments or geometry to the objects that compiled code depends on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import kernelinterface as ki

from .operations import EXACT, OPERATIONS, address
from .pins import Pinned, pin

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
    "exact",  # EXACT[key](*parents), on unbounded ints
    "call",  # key.object(*parents); it has no side effects that matter
]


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

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self.kind, self.parents, self.key, self.label)  # Its hash is this process's.

    def __str__(self) -> str:
        return self.label or self.kind

    def item(self, index: int, label: str = "") -> "Source":
        return Source("item", (self,), index, label or f"{self}[{index}]")

    def attribute(self, name: str, label: str = "") -> "Source":
        return Source("attribute", (self,), name, label or f"{self}.{name}")

    def entry(self, key: str | int, label: str = "") -> "Source":
        return Source("entry", (self,), key, label or str(key))

    def through(self, function: Callable[..., Any], *others: "Source", label: str = "") -> "Source":
        """`function(self, *others)`. Launchers call back into Python for it, so it is slow."""
        return Source("call", (self, *others), Pinned(function), label or str(self))


FUNCTION, ARGS, GEOMETRY = Source("function"), Source("args"), Source("geometry")


def fixed(thing: Any, label: str = "") -> Source:
    """A user's function, class or module is only `Watched`, so an earlier guard must lead to it."""
    return Source("fixed", (), pin(thing), label or (str(thing) if type(thing) is int else ""))


def exact(op: str, *operands: Source | int) -> Source:
    """Integer arithmetic that the host does at each launch."""
    parents = tuple(operand if isinstance(operand, Source) else fixed(operand) for operand in operands)
    return Source("exact", parents, op, op)


def host_address(array: Source) -> Source:
    """Of a NumPy array's first element."""
    return array.through(address, label="address")


def geometry_field(name: str) -> Source:
    return GEOMETRY.item(ki.Geometry._fields.index(name), name)


def evaluate(source: Source, *parents: Any) -> Any:
    key = source.key
    match source.kind:
        case "fixed":
            return key.object
        case "call":
            return key.object(*parents)
        case "exact":
            return EXACT[key](*parents)
        case "stride":
            return OPERATIONS["stride"](*parents, key[0]) // key[1]
    return OPERATIONS[source.kind](*parents, key)
