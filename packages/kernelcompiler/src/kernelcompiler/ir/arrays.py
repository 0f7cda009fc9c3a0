"""The nodes of whole-array operations. Each is a nest of loops that fills a *temporary*, or folds a number.

A temporary is a private buffer whose length is `UNSIZED`. `passes.arrays` fuses these loops, and finds
memory for the temporaries that are left. Only a `Target` with `array_loops` gets these nodes.
"""

import math
from typing import TYPE_CHECKING

from .builder import Builder
from .core import Block, Buffer, Node, Space, Value
from .effects import PURE, WRITES, Effects
from .fold import const
from .nodes import Const, For
from .sites import Site
from .types import I64, Type

if TYPE_CHECKING:
    from ..signature import Source
    from .validate import Rules

MAX_TRACED_BYTES = 1 << 30
"""Of a temporary, for a backend with `Target.trace`."""


class Each(For):
    """A `For` from 0 whose trips may run in any order, or at once. It may also be run as any other.

    No trip writes memory that another touches, unless atomically. A variable that lasts from trip to trip
    is an *accumulator* if each assignment combines it with a term, and those may be combined in any order.
    `most` bounds the number of trips, if the launch does. `sums_exponentials` says that its first
    accumulator adds up the `exp` of a difference, however later passes spell that.
    """

    __slots__ = ("most", "sums_exponentials")
    effects = For.effects

    def __init__(
        self, stop: Value, body: Block, most: "Source | None" = None, sums_exponentials: bool = False
    ) -> None:
        super().__init__(const(stop.type, 0), stop, body)
        self.most, self.sums_exponentials = most, sums_exponentials


class Allocate(Node):
    """A temporary starts to hold a new array, with undefined contents. args: the number of its elements.

    `most` bounds that, if the launch does. With `is_exact` it is that number.
    """

    __slots__ = ("buffer", "is_exact", "most")
    effects = WRITES

    def __init__(
        self, buffer: Buffer, count: Value, most: "Source | None" = None, is_exact: bool = False
    ) -> None:
        super().__init__((count,))
        self.buffer, self.most, self.is_exact = buffer, most, is_exact

    def check(self, rules: "Rules") -> None:
        rules.require(self.buffer.is_temporary, "it needs a temporary")
        rules.operands(I64)

    @property
    def subject(self) -> str:
        """For messages."""
        return "a temporary array" if self.buffer.name.startswith("<") else f"the array `{self.buffer.name}`"

    def no_room(self) -> Site:
        """It reports the number of elements."""
        parts = f"there is no room for {self.subject} of ", ("slot", 0), f" {self.buffer.element.dtype}"
        return Site(MemoryError, self.position, ("text", *parts), (I64,))


class Extreme(Value):
    """The "min" or "max" of two floats, the args: NaN if either is, and either zero if both are zeros."""

    __slots__ = ("op",)
    effects = PURE

    def __init__(self, op: str, a: Value, b: Value) -> None:
        super().__init__(a.type, (a, b))
        self.op = op

    def check(self, rules: "Rules") -> None:
        rules.require(self.op in ("min", "max") and self.type.is_float, "it is a min or a max of floats")
        rules.operands(self.type, self.type)


class Reserve(Value):
    """Takes room in the heap, until the group ends. args: the number of elements.

    It gives the offset of the first in `buffer`, which stands for the heap. With no room, the least I64.
    """

    __slots__ = ("buffer",)
    effects = Effects(writes=("buffer",))

    def __init__(self, buffer: Buffer, count: Value) -> None:
        super().__init__(I64, (count,))
        self.buffer = buffer

    def check(self, rules: "Rules") -> None:
        rules.require(self.buffer.space is not Space.PRIVATE and self.buffer.is_unsized, "it needs the heap")
        rules.signature(I64, I64)


def identity(op: str, type: Type) -> Const:
    """The operand with which one of `ops.FOLDS` changes nothing."""
    if type.is_float:
        return const(type, {"add": -0.0, "mul": 1.0, "min": math.inf, "max": -math.inf}[op])
    return const(type, {"mul": 1, "min": type.max, "max": type.min, "and": -1}.get(op, 0))


def folded(builder: Builder, op: str, total: Value, term: Value) -> Value:
    """Emit one of `ops.FOLDS`."""
    if op in ("min", "max") and total.type.is_float:
        return builder.emit(Extreme(op, total, term))
    return builder.op(op, total, term)
