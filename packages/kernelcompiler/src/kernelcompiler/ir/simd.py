"""The nodes that only loop fission and the passes for CPUs make."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .core import Buffer, Kernel, Node, Space, Value
from .effects import Effects
from .nodes import Load, Store

if TYPE_CHECKING:
    from .validate import Rules


class Region(Node):
    """Stands, in the code that runs once for a group, for a stretch that each of its items runs.

    args: the bounds of `limits`. The stretch's `kernel` has variables of its own, but may use the values
    that are visible here. It is no block of this node: walks do not enter it, and rewriters do not copy it.
    """

    __slots__ = ("kernel", "margins")
    effects = Effects(atomic=True, orders=True, reports=True)

    def __init__(self, kernel: Kernel, limits: Sequence[tuple[Value, int]]) -> None:
        super().__init__(tuple(bound for bound, _ in limits))
        self.kernel, self.margins = kernel, tuple(margin for _, margin in limits)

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

    def __init__(self, buffer: Buffer, access: Load | Store, offset: Value, count: Value) -> None:
        super().__init__((offset, count))
        self.buffer, self.rows, self.is_back = buffer, access.buffer, isinstance(access, Store)

    @property
    def effects(self) -> Effects:
        return _TRANSFERS[self.is_back]

    def check(self, rules: "Rules") -> None:
        is_valid = self.buffer.space is Space.PRIVATE and self.buffer.element is self.rows.element
        rules.require(is_valid, "it needs a private array of the rows' type")
        rules.require(self.args and self.args[-1].type.is_int, "it must count in integers")
        rules.access(self.rows.element, self.args[-1].type)


class Geometries(Node):
    """Makes the extents and strides of the global buffers, its args, arguments of the kernel."""

    __slots__ = ()
    effects = Effects(marks=True)

    def check(self, rules: "Rules") -> None:
        rules.require(all(arg.type.is_int for arg in self.args), "extents and strides are integers")
