"""Zeroing a large private array only if an item needs that.

Most are scratch that is filled from the start and little used. A variable marks how far an item has written,
and what lies past it reads as zero. The rest is zeroed only when a store leaves a gap.
"""

from .. import ir


class Watermark:
    def __init__(self, builder: ir.Builder, buffer: ir.Buffer) -> None:
        self.builder, self.buffer = builder, buffer
        self.mark, self.zero = ir.Var(ir.I64, "written"), ir.const(buffer.element, 0)

    def start(self) -> None:
        self.builder.assign(self.mark, 0)

    def load(self, offset: ir.Value) -> ir.Value:
        builder = self.builder
        value = builder.emit(ir.Load(self.buffer, offset, self.buffer.element))
        value.position = None  # It is no read of the user's, if the element is unwritten.
        return builder.select(builder.op("lt", offset, builder.read(self.mark)), value, self.zero)

    def store(self, offset: ir.Value, value: ir.Value) -> None:
        builder, length = self.builder, ir.const(ir.I64, self.buffer.length)
        mark = builder.read(self.mark)
        with builder.when(builder.op("lt", mark, offset)):
            # From the start, so that items which run side by side stay in step.
            loop = builder.emit(ir.For(ir.const(ir.I64, 0), length, []))
            with builder.inside(loop.blocks[0]), builder.when(builder.op("le", mark, loop)):
                builder.emit(ir.Store(self.buffer, loop, self.zero))
            builder.assign(self.mark, length)
        builder.emit(ir.Store(self.buffer, offset, value))
        builder.assign(self.mark, builder.op("max", builder.read(self.mark), builder.op("add", offset, 1)))
