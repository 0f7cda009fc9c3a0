"""From items to the hardware's threads: the guard against the range's end, and the ids of split launches."""

import dataclasses
from collections.abc import Callable, Sequence

from kernelinterface import Dim3

from ... import ir
from .arguments import ORIGINS


class Item(ir.Rewriter):
    """Copies code for one item. `position(axis, type)` gives its global id; `Return` leaves `scope`."""

    def __init__(self, builder: ir.Builder, position: Callable[[int, ir.Type], ir.Value]) -> None:
        super().__init__(builder)
        self.position = position
        self.scope: ir.Scope | None = None

    def run(self, block: ir.Block) -> None:
        self.scope = self.builder.emit(ir.Scope([]))
        with self.builder.inside(self.scope.blocks[0]):
            self.block(block)

    def value(self, value: ir.Value) -> ir.Value:
        if isinstance(value, ir.Id) and value.kind is ir.IdKind.GLOBAL:
            return self.position(value.axis, value.type)
        return self.mapped.get(value, value)

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Return):
            assert self.scope is not None
            return self.builder.emit(ir.Leave(self.scope))
        return self.copy(node)

    def in_range(self, extents: Sequence[ir.Value]) -> ir.Value:
        """Unsigned, because a 32-bit id beyond the range may have wrapped."""
        builder, inside = self.builder, ir.const(ir.BOOL, True)
        result: ir.Value = inside
        for axis, extent in enumerate(extents):
            type = ir.I32 if isinstance(extent, ir.Const) and extent.value <= ir.I32.max else extent.type
            ends = (builder.cast(value, type.unsigned) for value in (self.position(axis, type), extent))
            result = builder.op("and", result, builder.op("lt", *ends))
        return result


_THREADS = {
    (axis, type): ir.Id(ir.IdKind.GLOBAL, axis, type) for axis in range(3) for type in (ir.I32, ir.I64)
}


def thread_id(axis: int, type: ir.Type) -> ir.Value:
    return _THREADS[axis, type]


def one_item_each(kernel: ir.Kernel, guarded: bool) -> ir.Kernel:
    builder = ir.Builder()
    item = Item(builder, thread_id)
    if guarded:
        with builder.when(item.in_range(kernel.extents)):
            item.run(kernel.body)
    else:
        item.run(kernel.body)
    return dataclasses.replace(kernel, body=builder.block)


def hide_loops(kernel: ir.Kernel) -> ir.Kernel:
    """Put a kernel that has loops in a branch that every thread takes, though a driver cannot tell.

    PoCL 7 adds barriers of its own to each loop that it sees all threads run, and then miscompiles those.
    """
    if not any(isinstance(node, ir.Loop | ir.For) for node in ir.walk(kernel.body)):
        return kernel
    builder = ir.Builder()
    is_member = builder.op("lt", ir.Id(ir.IdKind.LOCAL, 0, ir.I64), ir.I32.max)
    builder.emit(ir.If(is_member, kernel.body, []))
    return dataclasses.replace(kernel, body=builder.block)


def add_origins(kernel: ir.Kernel) -> ir.Kernel:
    """Count ids from the start of the range, whichever of the driver's launches a thread is in."""
    return _Origins(kernel.group).kernel(kernel)


class _Origins(ir.Rewriter):
    def __init__(self, group: Dim3 | None) -> None:
        super().__init__()
        self.group = group

    def value(self, value: ir.Value) -> ir.Value:
        if not isinstance(value, ir.Id) or value.kind not in (ir.IdKind.GLOBAL, ir.IdKind.GROUP):
            return super().value(value)
        builder = self.builder
        origin: ir.Value = ORIGINS[value.axis]
        if value.kind is ir.IdKind.GROUP:
            assert self.group is not None
            origin = builder.op("quot", builder.cast(origin, ir.U64), self.group[value.axis])
        return builder.op("add", value, builder.cast(origin, value.type))
