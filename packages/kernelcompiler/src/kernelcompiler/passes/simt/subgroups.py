"""Shuffles and ballots through local memory, for a device that has only sub-group ids and barriers."""

from kernelinterface import Capabilities

from ... import ir
from ...lowered.device import Device

_LANE, _SUB_GROUP = ir.Id(ir.IdKind.LANE, 0, ir.I32), ir.Id(ir.IdKind.SUB_GROUP, 0, ir.I32)


def lower_sub_groups(kernel: ir.Kernel, device: Device, capabilities: Capabilities) -> ir.Kernel:
    width = capabilities.sub_group_size
    missing = tuple({ir.Shuffle, ir.Ballot} - device.nodes)
    if not any(isinstance(node, missing) for node in ir.walk(kernel.body)):
        return kernel
    assert width is not None and kernel.group is not None
    x, y, z = kernel.group
    # Some drivers start a new sub-group with each row.
    return _Exchange(missing, width, -(-x // width) * y * z).kernel(kernel)


class _Exchange(ir.Rewriter):
    def __init__(self, missing: tuple[type[ir.Node], ...], width: int, sub_groups: int) -> None:
        super().__init__()
        self.missing, self.width = missing, width
        self.slots = ir.Buffer("shuffles", ir.Space.LOCAL, ir.U64, width * sub_groups)
        self.votes = ir.Buffer("ballots", ir.Space.LOCAL, ir.U32, 2 * sub_groups)

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, self.missing):
            return self.copy(node)
        exchange = self._shuffle if isinstance(node, ir.Shuffle) else self._ballot
        result = exchange(*self.values(node.args))
        self.builder.emit(ir.SubGroupBarrier())
        return result

    def _shuffle(self, value: ir.Value, lane: ir.Value) -> ir.Value:
        builder, bits = self.builder, value.type.unsigned
        first = builder.op("mul", _SUB_GROUP, self.width)
        word = builder.cast(builder.bitcast(value, bits), ir.U64)
        builder.emit(ir.Store(self.slots, builder.op("add", first, _LANE), word))
        builder.emit(ir.SubGroupBarrier())
        source = builder.op("add", first, builder.op("and", lane, self.width - 1))
        return builder.bitcast(
            builder.cast(builder.emit(ir.Load(self.slots, source, ir.U64)), bits), value.type
        )

    def _ballot(self, condition: ir.Value) -> ir.Value:
        builder = self.builder
        low = builder.op("mul", _SUB_GROUP, 2)
        halves = low, builder.op("add", low, 1)
        with builder.when(builder.op("eq", _LANE, 0)):
            for half in halves:
                builder.emit(ir.Store(self.votes, half, ir.const(ir.U32, 0)))
        builder.emit(ir.SubGroupBarrier())
        with builder.when(condition):
            bit = builder.op("shl", 1, builder.cast(builder.op("and", _LANE, 31), ir.U32))
            half = builder.op("add", low, builder.op("shr", _LANE, 5))
            builder.emit(ir.Atomic("or", self.votes, half, [bit], ir.U32))
        builder.emit(ir.SubGroupBarrier())
        first, second = (builder.cast(builder.emit(ir.Load(self.votes, at, ir.U32)), ir.U64) for at in halves)
        return builder.op("or", first, builder.op("shl", second, 32))
