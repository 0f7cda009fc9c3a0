"""The nodes that any backend may get, but for the `collectives`. `core` has what holds for them all."""

from collections.abc import Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, TypeAlias

from . import ops
from .core import Block, Buffer, Node, Space, Value, Var
from .effects import PURE, READS, WRITES, Effects
from .sites import Site
from .templates import Template
from .types import BOOL, I32, I64, U32, Type

if TYPE_CHECKING:
    from ..signature import Source
    from .validate import Rules

# Leaves


class Const(Value):
    """`value` is a Python number that the type holds exactly. Make one with `const`, which interns it."""

    __slots__ = ("value",)
    effects = PURE

    def __init__(self, type: Type, value: Any) -> None:
        super().__init__(type)
        self.value = value

    def check(self, rules: "Rules") -> None:
        fits = not self.type.is_int or self.type.min <= self.value <= self.type.max
        rules.require(fits or (rules.unbounded and self.type is I64), "a Const must fit its type")


class Param(Value):
    """A number that the host passes, the same for the whole launch. Never BOOL.

    The host converts the source's value to `type`: a Python float may be passed as an F32.
    """

    __slots__ = ("source",)
    effects = PURE

    def __init__(self, type: Type, source: "Source") -> None:
        super().__init__(type)
        self.source = source

    def check(self, rules: "Rules") -> None:
        rules.require(self.type is not BOOL, "a Param is never a bool")


class IdKind(Enum):
    GLOBAL = "global"  # always group * group size + local
    LOCAL = "local"
    GROUP = "group"
    SUB_GROUP = "sub_group"
    LANE = "lane"


class Id(Value):
    """One of the item's ids. Axis 0 is x. All kinds but GLOBAL need `Kernel.group`. I64 or, narrowed, I32."""

    __slots__ = ("axis", "kind")
    effects = PURE

    def __init__(self, kind: IdKind, axis: int = 0, type: Type = I64) -> None:
        super().__init__(type)
        self.kind, self.axis = kind, axis

    def check(self, rules: "Rules") -> None:
        is_valid = self.type in (I32, I64) or (self.type is U32 and rules.kernel.threads)
        rules.require(is_valid and 0 <= self.axis < 3, "an Id is an i32 or i64 of axis 0 to 2")
        rules.require(self.kind is IdKind.GLOBAL or rules.has_group, "this Id needs Kernel.group")


# Computing


class Op(Value):
    """A pure operation from `ops`."""

    __slots__ = ("op",)
    effects = PURE

    def __init__(self, op: str, type: Type, args: tuple[Value, ...]) -> None:
        self.op, self.type, self.args, self.blocks, self.position = op, type, args, (), None

    def check(self, rules: "Rules") -> None:
        rules.op(self)


class Read(Value):
    __slots__ = ("var",)
    effects = Effects(reads_var=True)

    def __init__(self, var: Var) -> None:
        super().__init__(var.type)
        self.var = var

    def check(self, rules: "Rules") -> None:
        rules.signature(self.var.type)


class Assign(Node):
    """args: the value."""

    __slots__ = ("var",)
    effects = Effects(assigns_var=True)

    def __init__(self, var: Var, value: Value) -> None:
        super().__init__((value,))
        self.var = var

    def check(self, rules: "Rules") -> None:
        rules.operands(self.var.type)


# Memory. An offset is an I64 or an I32.


class Load(Value):
    """args: the offset."""

    __slots__ = ("buffer",)
    effects = READS

    def __init__(self, buffer: Buffer, offset: Value, type: Type) -> None:
        super().__init__(type, (offset,))
        self.buffer = buffer

    def check(self, rules: "Rules") -> None:
        rules.access(self.type)


class Store(Node):
    """args: the offset and the value."""

    __slots__ = ("buffer",)
    effects = WRITES

    def __init__(self, buffer: Buffer, offset: Value, value: Value) -> None:
        super().__init__((offset, value))
        self.buffer = buffer

    @property
    def type(self) -> Type:
        """That of the access, as for a `Load`."""
        return self.args[1].type

    def check(self, rules: "Rules") -> None:
        rules.require(len(self.args) == 2, "it takes an offset and a value")
        rules.access(self.type, self.type)


_ATOMIC_LOAD = Effects(reads=("buffer",), atomic=True)
_ATOMIC_STORE = Effects(writes=("buffer",), atomic=True)
_ATOMIC_UPDATE = _ATOMIC_LOAD | _ATOMIC_STORE


class Atomic(Value):
    """One of `ops.ATOMICS`, relaxed, on 32 or 64 bits of global or local memory; gives the old value.

    args: the offset, then the operands. With `Target.any_atomics` it may be narrower, or a "mul".
    With `Target.short_sums` it may be one of `ops.SHORT_SUMS`.
    """

    __slots__ = ("buffer", "op")

    def __init__(self, op: str, buffer: Buffer, offset: Value, operands: Sequence[Value], type: Type) -> None:
        super().__init__(type, (offset, *operands))
        self.op, self.buffer = op, buffer

    @property
    def effects(self) -> Effects:
        return _ATOMIC_LOAD if self.op == "load" else _ATOMIC_STORE if self.op == "store" else _ATOMIC_UPDATE

    def check(self, rules: "Rules") -> None:
        rules.require(self.op in (*ops.ATOMICS, *ops.SHORT_SUMS, "mul"), "unknown atomic operation")
        rules.require(self.type.is_int or self.op not in ops.BITWISE, "it needs integers")
        rules.require(self.buffer.space is not Space.PRIVATE, "it needs global or local memory")
        rules.require(self.buffer.aligned, "it needs an aligned buffer")
        rules.access(self.type, *[self.type] * {"load": 0, "cas": 2}.get(self.op, 1))


Access: TypeAlias = Load | Store | Atomic
"""Those that touch one element, of their `type`, at `args[0]`. Any other node may touch all of a buffer."""


class Renew(Node):
    """A local or private buffer starts to hold a new array, whose elements read as zero until written.

    `passes.shared` leaves these only for `Target.trace`, whose backend reports such reads instead.
    """

    __slots__ = ("buffer",)
    effects = WRITES

    def __init__(self, buffer: Buffer) -> None:
        super().__init__()
        self.buffer = buffer

    def check(self, rules: "Rules") -> None:
        rules.require(self.buffer.space is not Space.GLOBAL, "it needs a local or private buffer")
        rules.operands()


class Fence(Node):
    """Orders this item's accesses, for the whole device."""

    __slots__ = ()
    effects = Effects(orders=True)

    def check(self, rules: "Rules") -> None:
        rules.operands()


# Control


class If(Node):
    """args: the condition. blocks: then, else."""

    __slots__ = ()
    block_count = 2
    effects = Effects(nests=True)

    def __init__(self, condition: Value, then: Block, otherwise: Block) -> None:
        super().__init__((condition,), (then, otherwise))

    def check(self, rules: "Rules") -> None:
        rules.operands(BOOL)


class Scope(Node):
    """Runs its block once; it is there to be left. `continue` and a helper's `return` leave one.

    One that `is_update` stores elements that it has loaded, and has no other effect but checks. If items may
    meet there, `passes.races` makes it atomic. All else takes it for a plain one.
    """

    __slots__ = ("is_update",)
    block_count = 1
    effects = Effects(nests=True)

    def __init__(self, body: Block, is_update: bool = False) -> None:
        super().__init__((), (body,))
        self.is_update = is_update

    def check(self, rules: "Rules") -> None:
        rules.operands()


class Loop(Node):
    """Repeats its block until it is left."""

    __slots__ = ()
    block_count = 1
    effects = Effects(nests=True, repeats=True, may_hang=True)

    def __init__(self, body: Block) -> None:
        super().__init__((), (body,))

    def check(self, rules: "Rules") -> None:
        rules.operands()


class For(Value):
    """Runs its block with its own value going from start up to stop less 1. args: start, stop.

    The value is used only inside the block.
    """

    __slots__ = ()
    block_count = 1
    effects = Effects(nests=True, repeats=True)

    def __init__(self, start: Value, stop: Value, body: Block) -> None:
        super().__init__(start.type, (start, stop), (body,))

    def check(self, rules: "Rules") -> None:
        rules.require(self.type.is_int, "it must count in integers")
        rules.operands(self.type, self.type)


class Leave(Node):
    """Jumps past the end of an enclosing `Scope`, `Loop` or `For`, at any depth."""

    __slots__ = ("target",)
    effects = Effects(jumps=True)

    def __init__(self, target: Scope | Loop | For) -> None:
        super().__init__()
        self.target = target

    def check(self, rules: "Rules") -> None:
        is_valid = self.target in rules.enclosing and isinstance(self.target, Scope | Loop | For)
        rules.require(is_valid, "its target must be a Scope, Loop or For around it")
        rules.operands()


class Return(Node):
    """The kernel's own `return`: the item stops being live. Reaching the end of the body is not one."""

    __slots__ = ()
    effects = Effects(returns=True)

    def check(self, rules: "Rules") -> None:
        rules.operands()


# Reporting


class Check(Node):
    """Unless the condition holds, reports the site, and the item stops being live.

    args: the condition, then the site's values.
    """

    __slots__ = ("site",)
    effects = Effects(fails=True)

    def __init__(self, condition: Value, site: Site, values: Sequence[Value]) -> None:
        super().__init__((condition, *values))
        self.site = site

    def check(self, rules: "Rules") -> None:
        rules.operands(BOOL, *self.site.types)


class Index(Value):
    """Python's indexing: fails like a `Check` unless -n <= i < n, and gives i + n for a negative i.

    args: i, then n (of the same signed type, and never negative), then the site's values.
    """

    __slots__ = ("site",)
    effects = Effects(fails=True)

    def __init__(self, index: Value, length: Value, site: Site, values: Sequence[Value]) -> None:
        super().__init__(index.type, (index, length, *values))
        self.site = site

    def check(self, rules: "Rules") -> None:
        rules.require(self.type.is_signed, "an index must be signed")
        rules.operands(self.type, self.type, *self.site.types)


class Report(Node):
    """Sends the site and its values, the args, to the host. The item goes on.

    The front end makes one for `print`; passes make them from checks. Of a launch's errors, at least one
    must reach the host, whole. Each item's prints must arrive in order. `passes.simt` puts the item's three
    ids ahead of an error's values.
    """

    __slots__ = ("site",)
    effects = Effects(reports=True)

    def __init__(self, site: Site, values: Sequence[Value]) -> None:
        super().__init__(tuple(values))
        self.site = site

    def check(self, rules: "Rules") -> None:
        has_ids = self.site.raises is not None and len(self.args) > len(self.site.types)
        rules.operands(*[I64] * 3 * has_ids, *self.site.types)


class Trace(Node):
    """The start of a statement of the user's, made only for `Target.trace`. It has no effect.

    `variables` makes a dict of the variables of the function at `position`, from the numbers that the args
    have, and for each of `buffers` a function `view(offset, shape, strides, dtype)`, all in bytes.
    `depth` counts the user's functions that this one is inlined in. `stop` marks `breakpoint()`.
    """

    __slots__ = ("buffers", "depth", "stop", "variables")
    effects = Effects(marks=True)

    def __init__(
        self,
        values: Sequence[Value],
        variables: Template,
        buffers: tuple[Buffer, ...],
        depth: int,
        stop: bool,
    ) -> None:
        super().__init__(tuple(values))
        self.variables, self.buffers, self.depth, self.stop = variables, buffers, depth, stop

    def check(self, rules: "Rules") -> None:
        rules.require(self.depth >= 0, "its depth cannot be negative")
