"""The convergent nodes, which need `Kernel.group`.

All live items of a group, or of a sub-group, must reach one in the same iteration, or BarrierError.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .core import Buffer, Node, Space, Value
from .effects import WRITES, Effects
from .types import BOOL, I32, U64

if TYPE_CHECKING:
    from .validate import Rules


class Barrier(Node):
    """Waits for the live items, and orders local and global memory."""

    __slots__ = ()
    effects = Effects(waits_for_group=True, orders=True)

    def check(self, rules: "Rules") -> None:
        rules.operands()


class Count(Value):
    """A barrier that gives the I32 number of live items whose condition, the arg, holds."""

    __slots__ = ()
    effects = Barrier.effects

    def __init__(self, condition: Value) -> None:
        super().__init__(I32, (condition,))

    def check(self, rules: "Rules") -> None:
        rules.signature(I32, BOOL)


class Fill(Node):
    """A barrier, then every element of a local buffer set to some live item's value, then a barrier.

    args: a run of values of the buffer's type, which repeats along it.
    """

    __slots__ = ("buffer",)
    effects = Barrier.effects | WRITES

    def __init__(self, buffer: Buffer, values: Sequence[Value]) -> None:
        super().__init__(tuple(values))
        self.buffer = buffer

    def check(self, rules: "Rules") -> None:
        rules.require(self.buffer.space is Space.LOCAL, "it needs a local buffer")
        rules.require(
            self.args and self.buffer.length % len(self.args) == 0, "its values must tile the buffer"
        )
        rules.operands(*[self.buffer.element] * len(self.args))


class SubGroupBarrier(Node):
    __slots__ = ()
    effects = Effects(waits_for_sub_group=True, orders=True)

    def check(self, rules: "Rules") -> None:
        rules.operands()


class Ballot(Value):
    """A U64 with a bit for each live lane whose condition, the arg, holds."""

    __slots__ = ()
    effects = Effects(waits_for_sub_group=True)

    def __init__(self, condition: Value) -> None:
        super().__init__(U64, (condition,))

    def check(self, rules: "Rules") -> None:
        rules.signature(U64, BOOL)


class Shuffle(Value):
    """args: a float or a 32- or 64-bit integer, and an I32 lane below the width. Arbitrary if not live."""

    __slots__ = ()
    effects = Effects(waits_for_sub_group=True)

    def __init__(self, value: Value, lane: Value) -> None:
        assert value.type is not BOOL
        super().__init__(value.type, (value, lane))

    def check(self, rules: "Rules") -> None:
        rules.require(self.type.wide.bits in (32, 64), "it must have 32 or 64 bits")
        rules.operands(self.type, I32)
