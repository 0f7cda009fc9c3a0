"""The items that one copy of a body runs: their ids, and which of them exist."""

from collections.abc import Sequence

from ... import ir
from ...passes.simd import VectorLayout
from ..llvm import Operand, constant
from .code import VectorCode, int64
from .values import AXES, Value, linear, operand

_ZEROS = (int64(0),) * 3


def unravel(code: VectorCode, number: Operand, counts: Sequence[Operand | int]) -> list[Operand]:
    """The position along each axis, the fastest first."""
    position: list[Operand] = []
    for axis, count in enumerate(counts):
        if all(getattr(later, "number", later) == 1 for later in counts[axis + 1 :]):
            return [*position, number, *[constant(number.type, 0)] * (len(counts) - axis - 1)]
        number, rest = code.divmod(number, count)
        position.append(rest)
    return position


class ItemBox:
    """A box of items. Its first has the local id `corner`, and the global id `origin` plus that."""

    def __init__(
        self,
        code: VectorCode,
        layout: VectorLayout,
        corner: Sequence[Operand],
        origin: Sequence[Operand] = _ZEROS,
    ) -> None:
        self.code, self.layout, self.corner, self.origin = code, layout, corner, origin
        self.mask = (constant(ir.BOOL, True, layout.lanes),) * layout.parts
        """The items that exist."""
        self.sharers = layout.items
        """The number of items whose private arrays lie together."""
        self.first, self.width = int64(0), layout.shape[0]
        """The first item's number among those, and the number of them in a row."""
        self.group: Sequence[Operand] = _ZEROS
        self.sub_group = int64(0)

    def id(self, node: ir.Id) -> Value:
        code, layout = self.code, self.layout
        match node.kind:
            case ir.IdKind.GROUP:
                return (code.cast(self.group[node.axis], node.type),) * layout.parts
            case ir.IdKind.SUB_GROUP:
                return (code.cast(self.sub_group, node.type),)
            case ir.IdKind.LANE:
                return linear(code, layout, constant(node.type, 0), AXES[0])
        origin = self.origin if node.kind is ir.IdKind.GLOBAL else _ZEROS
        return self._along(node.axis, origin[node.axis], node.type)

    def _along(self, axis: int, origin: Operand, type: ir.Type) -> Value:
        base = self.code.op("add", self.code.cast(origin, type), self.code.cast(self.corner[axis], type))
        return linear(self.code, self.layout, base, AXES[axis])

    def place(self, type: ir.Type) -> Value:
        """Each item's number among the `sharers`."""
        return linear(self.code, self.layout, self.code.cast(self.first, type), (1, self.width, 0))

    def position(self, type: ir.Type) -> Value:
        """Each item's position in the block."""
        return linear(self.code, self.layout, constant(type, 0), (1, self.layout.shape[0], 0))

    def locate(self, position: Operand) -> list[Operand]:
        """The global id of the item at a position in the block."""
        code, steps = self.code, unravel(self.code, position, self.layout.shape)
        corner = (code.cast(start, ir.I64) for start in self.corner)
        return [code.op("add", code.op("add", a, b), c) for a, b, c in zip(self.origin, corner, steps)]

    def cut(self, axis: int, edge: Operand) -> None:
        """Leave out the items whose local id along an axis is not below `edge`."""
        code, start = self.code, self.corner[axis]
        room = code.op("sub", edge, start)
        room = room if room.type is ir.I32 else code.cast(code.op("min", room, 1 << 20), ir.I32)
        steps = (operand(code, part) for part in self._steps(axis))
        self.mask = tuple(code.op("and", a, code.op("lt", b, room)) for a, b in zip(self.mask, steps))

    def _steps(self, axis: int) -> Value:
        """How far each item is from `corner`."""
        return linear(self.code, self.layout, constant(ir.I32, 0), AXES[axis])

    def varying(self, body: ir.Block) -> set[ir.Node] | None:
        """The `varying` of a `Flow`."""
        if not self.layout.lanes:
            return None
        axes = (
            {0, 1, 2} if self.layout.spans_rows else {axis for axis in (1, 2) if self.layout.shape[axis] > 1}
        )
        return {
            arg
            for node in ir.walk(body)
            for arg in node.args
            if isinstance(arg, ir.Id) and arg.kind in (ir.IdKind.GLOBAL, ir.IdKind.LOCAL) and arg.axis in axes
        }


class ItemLine(ItemBox):
    """One register of a group's items, from the linear local id `start` on, through the ends of rows."""

    def __init__(
        self,
        code: VectorCode,
        layout: VectorLayout,
        start: Operand,
        origin: Sequence[Operand],
        size: Sequence[int],
    ) -> None:
        super().__init__(code, layout, _ZEROS, origin)
        self.start, self.size = start, size

    def _steps(self, axis: int) -> Value:
        code = self.code
        ids = operand(code, linear(code, self.layout, code.cast(self.start, ir.I32), AXES[0])[0])
        return (unravel(code, ids, self.size)[axis],)

    def _along(self, axis: int, origin: Operand, type: ir.Type) -> Value:
        code = self.code
        return (
            code.op("add", code.cast(operand(code, self._steps(axis)[0]), type), code.cast(origin, type)),
        )

    def locate(self, position: Operand) -> list[Operand]:
        steps = unravel(self.code, self.code.op("add", self.start, position), self.size)
        return [self.code.op("add", a, b) for a, b in zip(self.origin, steps)]
