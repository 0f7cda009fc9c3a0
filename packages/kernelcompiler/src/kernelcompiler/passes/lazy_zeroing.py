"""Zeroing a large private array only if an item needs that.

Most are scratch that is filled from the start and little used. A variable marks how far an item has written,
and what lies past it reads as zero. The rest is zeroed only when a store leaves a gap.
"""

from collections import Counter

from .. import ir
from .simplify.sroa import MAX_PROMOTED

_MAX_STORES = 8


def zero_lazily(kernel: ir.Kernel) -> ir.Kernel:
    """Replace the `Renew`s of the arrays that suit it."""
    nodes = [node for node in ir.walk(kernel.body) if node.effects.accesses]
    stores = Counter(node.buffer for node in nodes if isinstance(node, ir.Store))
    opaque = {b for n in nodes if not isinstance(n, ir.Load | ir.Store | ir.Renew) for b in n.buffers_used}
    marks = {
        buffer: ir.Var(ir.I64, "written")
        for buffer in {node.buffer for node in nodes if isinstance(node, ir.Renew)} - opaque
        if buffer.space is ir.Space.PRIVATE and buffer.length > MAX_PROMOTED and stores[buffer] <= _MAX_STORES
    }
    return _LazyZeroer(marks).kernel(kernel) if marks else kernel


class _LazyZeroer(ir.Rewriter):
    def __init__(self, marks: dict[ir.Buffer, ir.Var]) -> None:
        super().__init__()
        self.marks = marks

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Load | ir.Store | ir.Renew) or node.buffer not in self.marks:
            return self.copy(node)
        builder, mark, zero = self.builder, self.marks[node.buffer], ir.const(node.buffer.element, 0)
        if isinstance(node, ir.Renew):
            builder.assign(mark, 0)
            return None
        offset = self.value(node.args[0])
        if isinstance(node, ir.Load):
            value = builder.emit(ir.clone(node, (offset,)))
            value.position = None  # It is no read of the user's, if the element is unwritten.
            return builder.select(builder.op("lt", offset, builder.read(mark)), value, zero)
        written, length = builder.read(mark), ir.const(ir.I64, node.buffer.length)
        with builder.when(builder.op("lt", written, offset)):
            # From the start, so that items which run side by side stay in step.
            loop = builder.emit(ir.For(ir.const(ir.I64, 0), length, []))
            with builder.inside(loop.blocks[0]), builder.when(builder.op("le", written, loop)):
                builder.emit(ir.Store(node.buffer, loop, zero))
            builder.assign(mark, length)
        self.copy(node)
        builder.assign(mark, builder.op("max", builder.read(mark), builder.op("add", offset, 1)))
        return None
