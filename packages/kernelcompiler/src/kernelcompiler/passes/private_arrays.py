"""Making a new private array read as zero: for nothing if it is written first, else lazily if it is large.

Most large ones are scratch that is filled from the start and little used. A variable marks how far an item
has written, and what lies past it reads as zero. The rest is zeroed only when a store leaves a gap.
These passes replace `Renew`s. Run them after the last `sroa`, which a loop of stores would hinder.
"""

from collections import Counter

from .. import ir
from ..analysis.written_prefix import WrittenPrefix
from .simplify.sroa import MAX_PROMOTED

_MAX_STORES = 8


def _renewed(kernel: ir.Kernel) -> set[ir.Buffer]:
    buffers = (node.buffer for node in ir.walk(kernel.body) if isinstance(node, ir.Renew))
    return {buffer for buffer in buffers if buffer.space is ir.Space.PRIVATE}


def skip_zeroing(kernel: ir.Kernel) -> ir.Kernel:
    """Of the arrays whose elements are written before they are read."""
    if not (buffers := _renewed(kernel)):
        return kernel
    read = {buffer for node in WrittenPrefix(kernel.body, buffers).doubtful for buffer in node.buffers_read}
    return _Zeroer(buffers - read, is_needed=False).kernel(kernel) if buffers - read else kernel


def zero_eagerly(kernel: ir.Kernel) -> ir.Kernel:
    return _Zeroer(buffers, is_needed=True).kernel(kernel) if (buffers := _renewed(kernel)) else kernel


def zero_lazily(kernel: ir.Kernel) -> ir.Kernel:
    if not (large := {buffer for buffer in _renewed(kernel) if buffer.length > MAX_PROMOTED}):
        return kernel
    nodes = [node for node in ir.walk(kernel.body) if node.effects.accesses]
    stores = Counter(node.buffer for node in nodes if isinstance(node, ir.Store))
    opaque = {b for n in nodes if not isinstance(n, ir.Load | ir.Store | ir.Renew) for b in n.buffers_used}
    marks = {buffer: ir.Var(ir.I64, "written") for buffer in large - opaque if stores[buffer] <= _MAX_STORES}
    return (
        _LazyZeroer(marks, WrittenPrefix(kernel.body, set(marks)).doubtful).kernel(kernel)
        if marks
        else kernel
    )


class _Zeroer(ir.Rewriter):
    def __init__(self, buffers: set[ir.Buffer], is_needed: bool) -> None:
        super().__init__()
        self.buffers, self.is_needed = buffers, is_needed

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Renew) or node.buffer not in self.buffers:
            return self.copy(node)
        if self.is_needed:
            builder, buffer = self.builder, node.buffer
            loop = builder.emit(ir.For(ir.const(ir.I64, 0), ir.const(ir.I64, buffer.length), []))
            with builder.inside(loop.blocks[0]):
                builder.emit(ir.Store(buffer, loop, ir.const(buffer.element, 0)))
        return None


class _LazyZeroer(ir.Rewriter):
    def __init__(self, marks: dict[ir.Buffer, ir.Var], doubtful: set[ir.Node]) -> None:
        super().__init__()
        self.marks, self.doubtful = marks, doubtful

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Load | ir.Store | ir.Renew) or node.buffer not in self.marks:
            return self.copy(node)
        builder, mark, zero = self.builder, self.marks[node.buffer], ir.const(node.buffer.element, 0)
        if isinstance(node, ir.Renew):
            builder.assign(mark, 0)
            return None
        offset = self.value(node.args[0])
        if isinstance(node, ir.Load):
            if node not in self.doubtful:
                return self.copy(node)
            value = builder.emit(ir.clone(node, (offset,)))
            value.position = None  # It is no read of the user's, if the element is unwritten.
            return builder.select(builder.op("lt", offset, builder.read(mark)), value, zero)
        if node in self.doubtful:
            self._close_gap(node.buffer, offset)
        self.copy(node)
        builder.assign(mark, builder.op("max", builder.read(mark), builder.op("add", offset, 1)))
        return None

    def _close_gap(self, buffer: ir.Buffer, offset: ir.Value) -> None:
        builder, mark = self.builder, self.marks[buffer]
        written, length = builder.read(mark), ir.const(ir.I64, buffer.length)
        with builder.when(builder.op("lt", written, offset)):
            # From the start, so that items which run side by side stay in step.
            loop = builder.emit(ir.For(ir.const(ir.I64, 0), length, []))
            with builder.inside(loop.blocks[0]), builder.when(builder.op("le", written, loop)):
                builder.emit(ir.Store(buffer, loop, ir.const(buffer.element, 0)))
            builder.assign(mark, length)
