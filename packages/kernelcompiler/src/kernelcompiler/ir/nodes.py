"""The IR: typed, structured, three-address code for one work-item.

Invariants, which `validate` checks:

- A block is a list of nodes, and each node stands in one block, once. Leaves (`Const`, `Param`, `Id`)
  stand in none and can be used anywhere.
- A `Value` is defined once, and is used only later in its own block or in blocks nested there. Whatever
  must outlive a block goes through a `Var`.
- Nothing follows a `Leave` or a `Return` in its block.

Every node keeps its operands in `args` and its nested blocks in `blocks`, so passes can be generic.
Nodes compare by identity.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from kernelinterface import Dim3

from .types import BOOL, I64, U64, Type

if TYPE_CHECKING:
    from ..signature import Source

Number: TypeAlias = bool | int | float
Block: TypeAlias = list["Node"]


class Position(NamedTuple):
    """A place in the user's source. Columns count UTF-8 bytes, as in `ast`."""

    file: str
    function: str
    line: int
    column: int
    end_column: int | None
    caller: "Position | None"


@dataclass(frozen=True, eq=False)
class Site:
    """A failure or a `print`, as the host sees it. Devices only report a site's number and values."""

    error: type[BaseException] | None
    """What to raise. None for a `print`."""
    position: Position | None
    render: Callable[[Sequence[Number]], str]
    """The message, or all the text to print, from the numbers that the node's `values` had."""
    types: tuple[Type, ...]


MAX_SITE_VALUES = 64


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


@dataclass(eq=False)
class Var:
    """A mutable scalar of one item. Before its first `Assign` it holds an arbitrary value."""

    type: Type
    name: str = ""


class Node:
    __slots__ = ("args", "blocks", "position")

    def __init__(self, args: "tuple[Value, ...]" = (), blocks: tuple[Block, ...] = ()) -> None:
        self.args = args
        self.blocks = blocks
        self.position: Position | None = None


class Value(Node):
    """A node with a result."""

    __slots__ = ("type",)

    def __init__(self, type: Type, args: "tuple[Value, ...]" = (), blocks: tuple[Block, ...] = ()) -> None:
        self.args = args
        self.blocks = blocks
        self.position = None
        self.type = type


# Leaves


class Const(Value):
    """`value` is a Python number that the type holds exactly. Make one with `const`, which interns it."""

    __slots__ = ("value",)

    def __init__(self, type: Type, value: Any) -> None:
        super().__init__(type)
        self.value = value


class Param(Value):
    """A number that the host passes, the same for the whole launch. Never BOOL.

    The host converts the source's value to `type`: a Python float may be passed as an F32.
    """

    __slots__ = ("source",)

    def __init__(self, type: Type, source: "Source") -> None:
        super().__init__(type)
        self.source = source


class IdKind(Enum):
    GLOBAL = "global"  # always group * group size + local
    LOCAL = "local"
    GROUP = "group"
    SUB_GROUP = "sub_group"
    LANE = "lane"


class Id(Value):
    """One of the item's ids. Axis 0 is x. All kinds but GLOBAL need `Kernel.group`. I64 or, narrowed, I32."""

    __slots__ = ("axis", "kind")

    def __init__(self, kind: IdKind, axis: int = 0, type: Type = I64) -> None:
        super().__init__(type)
        self.kind, self.axis = kind, axis


# Computing


class Op(Value):
    """A pure operation from `ops`."""

    __slots__ = ("op",)

    def __init__(self, op: str, type: Type, args: tuple[Value, ...]) -> None:
        super().__init__(type, args)
        self.op = op


class Read(Value):
    __slots__ = ("var",)

    def __init__(self, var: Var) -> None:
        super().__init__(var.type)
        self.var = var


class Assign(Node):
    """args: the value."""

    __slots__ = ("var",)

    def __init__(self, var: Var, value: Value) -> None:
        super().__init__((value,))
        self.var = var


# Memory. An offset is an I64 or an I32.


class Load(Value):
    """args: the offset."""

    __slots__ = ("buffer",)

    def __init__(self, buffer: Buffer, offset: Value, type: Type) -> None:
        super().__init__(type, (offset,))
        self.buffer = buffer


class Store(Node):
    """args: the offset and the value."""

    __slots__ = ("buffer",)

    def __init__(self, buffer: Buffer, offset: Value, value: Value) -> None:
        super().__init__((offset, value))
        self.buffer = buffer

    @property
    def type(self) -> Type:
        """That of the access, as for a `Load`."""
        return self.args[1].type


class Atomic(Value):
    """One of `ops.ATOMICS`, relaxed, on 32 or 64 bits of global or local memory; gives the old value.

    args: the offset, then the operands. With `Target.any_atomics` it may be narrower, or a "mul".
    """

    __slots__ = ("buffer", "op")

    def __init__(self, op: str, buffer: Buffer, offset: Value, operands: Sequence[Value], type: Type) -> None:
        super().__init__(type, (offset, *operands))
        self.op, self.buffer = op, buffer


class Renew(Node):
    """A local or private buffer starts to hold a new array, whose elements read as zero until written.

    `passes.shared` leaves these only for `Target.trace`, whose backend reports such reads instead.
    """

    __slots__ = ("buffer",)

    def __init__(self, buffer: Buffer) -> None:
        super().__init__()
        self.buffer = buffer


class Fence(Node):
    """Orders this item's accesses, for the whole device."""

    __slots__ = ()


# Control


class If(Node):
    """args: the condition. blocks: then, else."""

    __slots__ = ()

    def __init__(self, condition: Value, then: Block, otherwise: Block) -> None:
        super().__init__((condition,), (then, otherwise))


class Scope(Node):
    """Runs its block once; it is there to be left. `continue` and a helper's `return` leave one.

    One that `is_update` stores elements that it has loaded, and has no other effect but checks. If items may
    meet there, `passes.races` makes it atomic. All else takes it for a plain one.
    """

    __slots__ = ("is_update",)

    def __init__(self, body: Block, is_update: bool = False) -> None:
        super().__init__((), (body,))
        self.is_update = is_update


class Loop(Node):
    """Repeats its block until it is left."""

    __slots__ = ()

    def __init__(self, body: Block) -> None:
        super().__init__((), (body,))


class For(Value):
    """Runs its block with its own value going from start up to stop less 1. args: start, stop.

    The value is used only inside the block.
    """

    __slots__ = ()

    def __init__(self, start: Value, stop: Value, body: Block) -> None:
        super().__init__(start.type, (start, stop), (body,))


class Leave(Node):
    """Jumps past the end of an enclosing `Scope`, `Loop` or `For`, at any depth."""

    __slots__ = ("target",)

    def __init__(self, target: Scope | Loop | For) -> None:
        super().__init__()
        self.target = target


class Return(Node):
    """The kernel's own `return`: the item stops being live. Reaching the end of the body is not one."""

    __slots__ = ()


# Reporting


class Check(Node):
    """Unless the condition holds, reports the site, and the item stops being live.

    args: the condition, then the site's values.
    """

    __slots__ = ("site",)

    def __init__(self, condition: Value, site: Site, values: Sequence[Value]) -> None:
        super().__init__((condition, *values))
        self.site = site


class Index(Value):
    """Python's indexing: fails like a `Check` unless -n <= i < n, and gives i + n for a negative i.

    args: i, then n (of the same signed type, and never negative), then the site's values.
    """

    __slots__ = ("site",)

    def __init__(self, index: Value, length: Value, site: Site, values: Sequence[Value]) -> None:
        super().__init__(index.type, (index, length, *values))
        self.site = site


class Report(Node):
    """Sends the site and its values, the args, to the host. The item goes on.

    The front end makes one for `print`; passes make them from checks. Of a launch's errors, at least one
    must reach the host, whole. Each item's prints must arrive in order.
    """

    __slots__ = ("site",)

    def __init__(self, site: Site, values: Sequence[Value]) -> None:
        super().__init__(tuple(values))
        self.site = site


class Trace(Node):
    """The start of a statement of the user's, made only for `Target.trace`. It has no effect.

    `variables(numbers, view)` gives the variables of the function at `position`, from the numbers that the
    args have. It calls `view(buffer, offset, shape, strides, dtype)`, all in bytes, for each array.
    `depth` counts the user's functions that this one is inlined in. `stop` marks `breakpoint()`.
    """

    __slots__ = ("depth", "stop", "variables")

    def __init__(
        self, values: Sequence[Value], variables: Callable[..., dict[str, Any]], depth: int, stop: bool
    ) -> None:
        super().__init__(tuple(values))
        self.variables, self.depth, self.stop = variables, depth, stop


# Collectives. They need `Kernel.group`.


class Collective(Node):
    """Something that all live items of a group must reach in the same iteration, or BarrierError."""

    __slots__ = ()


class Barrier(Collective):
    """Waits for the live items, and orders local and global memory."""

    __slots__ = ()


class Count(Value, Collective):
    """A barrier that gives the I32 number of live items whose condition, the arg, holds."""

    __slots__ = ()

    def __init__(self, condition: Value) -> None:
        super().__init__(Type.I32, (condition,))


class Fill(Collective):
    """A barrier, then every element of a local buffer set to some live item's value, then a barrier.

    args: a run of values of the buffer's type, which repeats along it.
    """

    __slots__ = ("buffer",)

    def __init__(self, buffer: Buffer, values: Sequence[Value]) -> None:
        super().__init__(tuple(values))
        self.buffer = buffer


class SubGroupCollective(Node):
    """Something that all live items of a sub-group must reach together."""

    __slots__ = ()


class SubGroupBarrier(SubGroupCollective):
    __slots__ = ()


class Ballot(Value, SubGroupCollective):
    """A U64 with a bit for each live lane whose condition, the arg, holds."""

    __slots__ = ()

    def __init__(self, condition: Value) -> None:
        super().__init__(U64, (condition,))


class Shuffle(Value, SubGroupCollective):
    """args: a value of 32 or 64 bits, and an I32 lane below the width. Arbitrary if that is not live."""

    __slots__ = ()

    def __init__(self, value: Value, lane: Value) -> None:
        assert value.type is not BOOL
        super().__init__(value.type, (value, lane))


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
