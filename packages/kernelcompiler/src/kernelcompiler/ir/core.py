"""The IR: typed, structured, three-address code for one work-item.

Invariants, which `validate` checks:

- A block is a list of nodes, and each node stands in one block, once. Leaves (`Const`, `Param`, `Id`)
  stand in none and can be used anywhere.
- A `Value` is in SSA form, with no phi: it is defined once, and is used only later in its own block or in
  blocks nested there. Whatever must outlive a block goes through a `Var`.
- A terminator, `Leave` or `Return`, is the last node of its block.

Every node keeps its operands in `args` and its nested blocks in `blocks`, so passes can be generic.
Nodes compare by identity. Their kinds are in `nodes`, `collectives` and `arrays`, and those that only some
passes make in `lowered` and `simd`.
"""

import re
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, ClassVar, TypeAlias

from kernelinterface import Dim3

from . import ops
from .effects import Effects
from .sites import Position
from .types import Type

if TYPE_CHECKING:
    from ..signature import Source
    from .validate import Rules

Block: TypeAlias = list["Node"]

UNSIZED = 1 << 48
"""The `length` of a buffer whose real one is found as the kernel runs. No array has more bytes."""


class Space(Enum):
    GLOBAL = "global"
    LOCAL = "local"
    PRIVATE = "private"


@dataclass(eq=False)
class Buffer:
    """Memory, addressed by signed offsets that count in `element`s.

    An access may have another type than `element`, as the fields of a structured array do. It is never
    BOOL. Global buffers may overlap each other; the other kinds are distinct, and start undefined.
    """

    name: str
    """The user's own text, which a writer must not paste into code."""
    space: Space
    element: Type
    length: int = 0
    """In elements, for a local or private buffer."""
    source: "Source | None" = None
    """The array whose first element is at offset 0, for a global buffer. Offsets can be negative."""
    aligned: bool = True
    """Whether every access is aligned to its own size. Atomics are only made on such buffers."""
    geometry: "tuple[tuple[Value, Value], ...]" = ()
    """For a global buffer, the (extent, stride) of each axis: all accesses lie within their span."""
    shape: tuple[int, ...] = ()
    """The user's shape of a local or private buffer, for reports."""
    may_race: bool = False
    """Whether items may meet in it: some access is not covered by the promise of `disjoint=True`."""
    is_roll: bool = False
    """Whether it is a local buffer of flags for who is live, which all read as 1 if every item is."""

    @property
    def is_unsized(self) -> bool:
        return self.length == UNSIZED

    @property
    def is_temporary(self) -> bool:
        return self.space is Space.PRIVATE and self.is_unsized


@dataclass(eq=False)
class Var:
    """A mutable scalar of one item. Before its first `Assign` it holds an arbitrary value."""

    type: Type
    name: str = ""


NODES: "dict[str, type[Node]]" = {}
"""Every kind of node, by its opcode."""
_RESERVED = {*ops.ARITY, *ops.UNBOUNDED, *"kernel else file position global local private var site".split()}


class Node:
    """A kind of node is one subclass, from which cloning, validating, printing and parsing all follow.

    It must define `__slots__`, which names its attributes, `effects`, and `check`. A subclass of another kind
    is only a hint, since passes may take it for its base: it keeps that one's effects and rule.
    """

    __slots__ = ("args", "blocks", "position")
    opcode: ClassVar[str]
    attributes: ClassVar[tuple[str, ...]]
    block_count: ClassVar[int] = 0

    def __init_subclass__(cls, abstract: bool = False) -> None:
        if abstract:
            return
        base = NODES.get(getattr(cls, "opcode", ""))
        for name in ("__slots__", "effects", *["check"] * (base is None)):
            if name not in vars(cls):
                raise TypeError(f"the node {cls.__name__} must define `{name}`")
        if not isinstance(cls.__slots__, tuple):
            raise TypeError(f"the `__slots__` of {cls.__name__} must be a tuple")
        if not isinstance(cls.effects, Effects | property):
            raise TypeError(f"the `effects` of {cls.__name__} must be an ir.Effects, or a property")
        if base and cls.effects != base.effects:
            raise TypeError(f"{cls.__name__} must have the effects of {base.__name__}, or not subclass it")
        cls.opcode = re.sub("(?<=.)(?=[A-Z])", "_", cls.__name__).lower()
        cls.attributes = (*(base.attributes if base else ()), *cls.__slots__)
        if cls.opcode in _RESERVED or repr(NODES.get(cls.opcode, cls)) != repr(cls):
            raise TypeError(f"the opcode `{cls.opcode}` is taken: give {cls.__name__} another name")
        NODES[cls.opcode] = cls

    def __init__(self, args: "tuple[Value, ...]" = (), blocks: tuple[Block, ...] = ()) -> None:
        self.args = args
        self.blocks = blocks
        self.position: Position | None = None

    @property
    def effects(self) -> Effects:
        """What running it may do, apart from what the nodes in its blocks do. There is no default."""
        raise NotImplementedError

    def check(self, rules: "Rules") -> None:
        """Its typing rule. What follows from its effects is checked for it."""
        raise NotImplementedError

    @property
    def buffers_read(self) -> list[Buffer]:
        return self._buffers(self.effects.reads)

    @property
    def buffers_written(self) -> list[Buffer]:
        return self._buffers(self.effects.writes)

    @property
    def buffers_used(self) -> list[Buffer]:
        return self._buffers(self.effects.accesses)

    def _buffers(self, attributes: tuple[str, ...]) -> list[Buffer]:
        found: list[Buffer] = []
        for name in attributes:
            held = getattr(self, name)
            found += held if isinstance(held, tuple) else (held,)
        return found


class Value(Node, abstract=True):
    """A node with a result."""

    __slots__ = ("type",)

    def __init__(self, type: Type, args: "tuple[Value, ...]" = (), blocks: tuple[Block, ...] = ()) -> None:
        self.args = args
        self.blocks = blocks
        self.position = None
        self.type = type


@dataclass(eq=False)
class Kernel:
    """The body runs once for each item whose global ids are below `extents`."""

    name: str
    """The user's own text, which a writer must not paste into code."""
    body: Block
    extents: tuple[Value, ...]
    """A `Param` or `Const` for each of the 1 to 3 axes in use, x first. None of them is 0 when it runs."""
    group: Dim3 | None = None
    """The group size that this version is for. None: the items may be grouped and ordered at will."""
    padded: bool = True
    """Whether a group can hold items beyond `extents`, which are never live."""
    fastmath: bool = False
    inbounds: bool = False
    """Whether the author vouches for the indices. That holds only for accesses that are really reached."""
    position: Position | None = field(default=None, repr=False)
    distinct: bool = False
    """Whether a guard shows that no global buffer that is written overlaps another."""
    routines: tuple[tuple[str, Type, str, int], ...] = ()
    """For `Target.routines`: an operation, its first operand's type, the text of a kernel, and a number.

    The kernel loads operand k from offset k. What it stores at that number is the operation's result.
    """
    threads: bool = False
    """Whether the body is that of a hardware thread, which has a group even if `group` is None."""
    of_program: bool = False
    """Whether it is a program's own code, where the first nest to write a temporary may not just fill it."""
    is_repeatable: bool = False
    """Whether it is a program's launch whose result must not depend on the order of items."""
    is_repeat: bool = False
    """Whether it is a launch whose checks an earlier one has made, on the same values."""
    team: int = 1
    """How many of these items, side by side along x, run one of the user's together. A power of two."""
