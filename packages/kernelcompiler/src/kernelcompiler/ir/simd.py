"""The nodes that only loop fission and the passes for CPUs make."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import ops
from .core import Block, Buffer, Node, Space, Value
from .effects import Effects
from .nodes import Param

if TYPE_CHECKING:
    from .validate import Rules


class Region(Node):
    """Stands, in the code that runs once for a group, for a stretch that each of its items runs.

    args: the bounds of `limits`. blocks: the stretch, then nothing or a speculative copy of it, which runs
    instead where it can. A check that fails there before any effect hands the items back to the first block.
    The blocks may use the values that are visible here, but their variables are the item's own.
    """

    __slots__ = ("margins",)
    effects = Effects(nests=True)
    block_count = 2

    def __init__(self, body: Block, limits: Sequence[tuple[Value, int]] = ()) -> None:
        super().__init__(tuple(bound for bound, _ in limits), (body, []))
        self.margins = tuple(margin for _, margin in limits)

    @property
    def limits(self) -> list[tuple[Value, int]]:
        """Items do nothing unless their local x id is below each of these values plus its constant."""
        return list(zip(self.args, self.margins))

    def check(self, rules: "Rules") -> None:
        is_valid = len(self.args) == len(self.margins) and all(arg.type.is_int for arg in self.args)
        rules.require(is_valid, "each limit is an integer with a margin")


_TRANSFERS = Effects(reads=("rows",), writes=("buffer",)), Effects(reads=("buffer",), writes=("rows",))


class Transfer(Node):
    """Copies elements that follow each other in `rows` to a private array, or back.

    args: the offset of the first, and their number.
    """

    __slots__ = ("buffer", "is_back", "rows")

    def __init__(self, buffer: Buffer, rows: Buffer, is_back: bool, offset: Value, count: Value) -> None:
        super().__init__((offset, count))
        self.buffer, self.rows, self.is_back = buffer, rows, is_back

    @property
    def effects(self) -> Effects:
        return _TRANSFERS[self.is_back]

    def check(self, rules: "Rules") -> None:
        is_valid = self.buffer.space is Space.PRIVATE and self.buffer.element is self.rows.element
        rules.require(is_valid, "it needs a private array of the rows' type")
        rules.require(self.args and self.args[-1].type.is_int, "it must count in integers")
        rules.access(self.rows.element, self.args[-1].type)


class Leader(Value):
    """The value that its operand has in the first of the items that run together here."""

    __slots__ = ()
    effects = Effects(marks=True)

    def __init__(self, value: Value) -> None:
        super().__init__(value.type, (value,))

    def check(self, rules: "Rules") -> None:
        rules.operands(self.type)


class Across(Value):
    """Its operand, combined over all the items of a team by one of `ops.FOLDS`. They are all here."""

    __slots__ = ("op",)
    effects = Effects(waits_for_sub_group=True)

    def __init__(self, op: str, value: Value) -> None:
        super().__init__(value.type, (value,))
        self.op = op

    def check(self, rules: "Rules") -> None:
        rules.require(self.op in ops.FOLDS, "unknown operation")
        rules.operands(self.type)


class Declare(Node):
    """Stands first, and fixes the kernel's arguments and their order, whatever later passes do to their uses.

    args: the `Param`s. `buffers` are the global ones.
    """

    __slots__ = ("buffers",)
    effects = Effects(marks=True)

    def __init__(self, params: Sequence[Value], buffers: Sequence[Buffer]) -> None:
        super().__init__(tuple(params))
        self.buffers = tuple(buffers)

    def check(self, rules: "Rules") -> None:
        rules.require(self is rules.kernel.body[0], "it must stand first")
        rules.require(all(isinstance(arg, Param) for arg in self.args), "its operands must be Params")
        rules.require(all(buffer.space is Space.GLOBAL for buffer in self.buffers), "it needs global buffers")
