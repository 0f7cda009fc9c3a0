"""What a warp's lanes can do for each other, where they happen to be `Converged`."""

import contextlib
from collections.abc import Callable, Iterator

from ... import ir


class Warp:
    """Emits the exchanges, for a width of at most 32. All lanes must reach each one together."""

    def __init__(self, builder: ir.Builder, width: int) -> None:
        self.builder, self.width = builder, width
        self.lane = ir.Id(ir.IdKind.LANE, 0, ir.I32)

    def variable(self, value: ir.Value) -> ir.Var:
        self.builder.assign(var := ir.Var(value.type), value)
        return var

    def ballot(self, condition: ir.Value) -> ir.Value:
        """As a U32."""
        return self.builder.cast(self.builder.emit(ir.Ballot(condition)), ir.U32)

    def anyone(self, condition: ir.Value) -> ir.Value:
        return self.builder.op("ne", self.ballot(condition), 0)

    def shuffle(self, value: ir.Value, lane: ir.Value) -> ir.Value:
        """Of any type. The lane counts round the warp."""
        builder = self.builder
        word = value if value.type.size >= 4 else builder.cast(value, ir.I32)
        moved = builder.emit(ir.Shuffle(word, builder.op("and", lane, self.width - 1)))
        return builder.cast(moved, value.type)

    def highest(self, mask: ir.Value) -> ir.Value:
        """The last lane of a ballot, or -1."""
        return self.builder.op("sub", 31, self.builder.cast(self.builder.op("clz", mask), ir.I32))

    @contextlib.contextmanager
    def loop_while(self, condition: Callable[[], ir.Value]) -> Iterator[ir.Loop]:
        builder = self.builder
        loop = builder.emit(ir.Loop([]))
        with builder.inside(loop.blocks[0]):
            with builder.when(builder.op("not", condition())):
                builder.emit(ir.Leave(loop))
            yield loop
