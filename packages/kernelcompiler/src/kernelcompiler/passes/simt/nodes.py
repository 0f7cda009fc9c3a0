"""The nodes that only lowered kernels hold."""

import contextlib
from collections.abc import Iterator, Sequence

from ... import ir


class Unlikely(ir.If):
    """An `If` whose condition seldom holds. A writer may treat it as any other."""

    __slots__ = ()


@contextlib.contextmanager
def unlikely(builder: ir.Builder, condition: ir.Value) -> Iterator[Unlikely]:
    """As `Builder.when`."""
    branch = builder.emit(Unlikely(condition, [], []))
    with builder.inside(branch.blocks[0]):
        yield branch


class Rolled(ir.For):
    """A `For` that seldom runs, and is not worth unrolling. A writer may treat it as any other."""

    __slots__ = ()


class LoadVector(ir.Value):
    """Loads 2, 4, 8 or 16 adjacent elements: at most 16 bytes, aligned to their whole size.

    args: the offset. `type` is the buffer's element type. Only `Element` nodes use the result.
    """

    __slots__ = ("buffer", "count")

    def __init__(self, buffer: ir.Buffer, offset: ir.Value, count: int) -> None:
        super().__init__(buffer.element, (offset,))
        self.buffer, self.count = buffer, count


class Element(ir.Value):
    """args: a `LoadVector`, and a `Const` position in it."""

    __slots__ = ()

    def __init__(self, vector: LoadVector, position: int) -> None:
        super().__init__(vector.type, (vector, ir.const(ir.I32, position)))


class StoreVector(ir.Node):
    """The counterpart of `LoadVector`. args: the offset, then the elements."""

    __slots__ = ("buffer",)

    def __init__(self, buffer: ir.Buffer, offset: ir.Value, values: Sequence[ir.Value]) -> None:
        super().__init__((offset, *values))
        self.buffer = buffer
