"""The nodes that only `passes.lockstep` and `passes.simt` make. `passes.simd` also makes `Prefetch`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .core import Block, Buffer, Node, Value
from .effects import PURE, READS, WRITES, Effects
from .fold import const
from .nodes import Const, For, If, Scope
from .types import BOOL, I32

if TYPE_CHECKING:
    from .validate import Rules


class Detour(If):
    """Stands before a collective. If any item has reached that, the absent ones run the block, and die in it.

    The condition only tells analyses that the branch diverges. `passes.lockstep` makes and removes it.
    """

    __slots__ = ("collective",)
    effects = If.effects

    def __init__(self, condition: Value, block: Block, collective: Node) -> None:
        super().__init__(condition, block, [])
        self.collective = collective


class Unlikely(If):
    """An `If` whose condition seldom holds. A writer may treat it as any other."""

    __slots__ = ()
    effects = If.effects


class Rolled(For):
    """A `For` that seldom runs, and is not worth unrolling. A writer may treat it as any other."""

    __slots__ = ()
    effects = For.effects


class Outlined(Scope):
    """A `Scope` that has many like it, so that a writer may make one function of them.

    No jump leaves it, it has variables of its own, and it accesses only global buffers.
    """

    __slots__ = ()
    effects = Scope.effects


class Converged(Value):
    """A BOOL that holds only if all lanes of a whole sub-group are here together. It waits for none.

    They may then use its collectives, wherever this stands.
    """

    __slots__ = ()
    effects = Effects(waits_for_sub_group=True)

    def __init__(self) -> None:
        super().__init__(BOOL)

    def check(self, rules: "Rules") -> None:
        rules.signature(BOOL)


class LoadVector(Value):
    """Loads 2, 4, 8 or 16 adjacent elements: at most 16 bytes, aligned to their whole size.

    args: the offset. `type` is the buffer's element type. Only `Element` nodes use the result.
    """

    __slots__ = ("buffer", "count")
    effects = READS

    def __init__(self, buffer: Buffer, offset: Value, count: int) -> None:
        super().__init__(buffer.element, (offset,))
        self.buffer, self.count = buffer, count

    def check(self, rules: "Rules") -> None:
        rules.require(self.type is self.buffer.element, "it must have its buffer's type")
        _check_vector(rules, self.buffer, self.count)
        rules.access(self.type)


class Element(Value):
    """args: a `LoadVector`, and a `Const` position in it."""

    __slots__ = ()
    effects = PURE

    def __init__(self, vector: LoadVector, position: int) -> None:
        super().__init__(vector.type, (vector, const(I32, position)))

    def check(self, rules: "Rules") -> None:
        rules.operands(self.type, I32)
        vector, at = self.args
        is_valid = isinstance(vector, LoadVector) and isinstance(at, Const) and 0 <= at.value < vector.count
        rules.require(is_valid, "it needs a LoadVector, and a constant position in it")


class StoreVector(Node):
    """The counterpart of `LoadVector`. args: the offset, then the elements."""

    __slots__ = ("buffer",)
    effects = WRITES

    def __init__(self, buffer: Buffer, offset: Value, values: Sequence[Value]) -> None:
        super().__init__((offset, *values))
        self.buffer = buffer

    def check(self, rules: "Rules") -> None:
        element, count = self.buffer.element, len(self.args) - 1
        _check_vector(rules, self.buffer, count)
        rules.access(element, *[element] * count)


class Prefetch(Node):
    """Starts to bring an element into the nearest cache, and does not wait. args: its offset."""

    __slots__ = ("buffer",)
    effects = Effects(reads=("buffer",), marks=True)

    def __init__(self, buffer: Buffer, offset: Value) -> None:
        super().__init__((offset,))
        self.buffer = buffer

    def check(self, rules: "Rules") -> None:
        rules.access(self.buffer.element)


def _check_vector(rules: "Rules", buffer: Buffer, count: int) -> None:
    is_valid = count in (2, 4, 8, 16) and count * buffer.element.size <= 16
    rules.require(is_valid, "a vector has 2, 4, 8 or 16 elements, in at most 16 bytes")
