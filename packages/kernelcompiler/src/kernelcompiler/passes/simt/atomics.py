"""Building the atomics that a device lacks from those it has."""

from collections.abc import Sequence

from ... import ir
from ...lowered.device import Device
from ..atomics import MOVES, combine, lower_unusual_atomics, retry

# Added to this or more, a subnormal is lost in the rounding, and no sum is subnormal.
_SWAMPS_SUBNORMALS = 2.0**-100


def widen_atomics(kernel: ir.Kernel, device: Device) -> ir.Kernel:
    return lower_unusual_atomics(kernel, pairs={op for op, *_ in device.atomics} & ir.ops.SHORT_SUMS.keys())


def lower_atomics(kernel: ir.Kernel, device: Device) -> ir.Kernel:
    """Run it after `widen_atomics`."""
    used = {(n.op, n.type, n.buffer.space) for n in ir.walk(kernel.body) if isinstance(n, ir.Atomic)}
    if used <= device.atomics and used.isdisjoint(device.flushing_atomics):
        return kernel
    return _AtomicBuilder(device).kernel(kernel)


class _AtomicBuilder(ir.Rewriter):
    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device = device

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Atomic):
            return self.copy(node)
        offset, *operands = self.values(node.args)
        if (node.op, node.type, node.buffer.space) in self.device.flushing_atomics:
            return self._add_keeping_subnormals(node.buffer, offset, operands[0])
        return self._emit(node.op, node.buffer, offset, operands, node.type)

    def _emit(
        self, op: str, buffer: ir.Buffer, offset: ir.Value, operands: Sequence[ir.Value], type: ir.Type
    ) -> ir.Value:
        builder, bits = self.builder, type.unsigned
        if (op, type, buffer.space) in self.device.atomics:
            return builder.emit(ir.Atomic(op, buffer, offset, operands, type))
        if type is not bits and (op in MOVES or (type.is_int and op not in ("min", "max"))):
            as_bits = [builder.bitcast(operand, bits) for operand in operands]
            return builder.bitcast(self._emit(op, buffer, offset, as_bits, bits), type)
        zero = ir.const(type, 0)
        if op == "load":
            return self._emit("cas", buffer, offset, (zero, zero), type)
        if op == "store":
            self._emit("swap", buffer, offset, operands, type)
            return zero
        assert op != "cas", f"Device.atomics lacks cas on {type} in {buffer.space.value} memory"
        return self._retry(op, buffer, offset, operands[0])

    def _retry(self, op: str, buffer: ir.Buffer, offset: ir.Value, operand: ir.Value) -> ir.Value:
        builder, type, bits = self.builder, operand.type, operand.type.unsigned
        old = retry(
            builder,
            lambda name, *operands: self._emit(name, buffer, offset, operands, bits),
            lambda seen: builder.bitcast(combine(builder, op, builder.bitcast(seen, type), [operand]), bits),
        )
        return builder.bitcast(old, type)

    def _add_keeping_subnormals(self, buffer: ir.Buffer, offset: ir.Value, operand: ir.Value) -> ir.Value:
        builder, result = self.builder, ir.Var(operand.type, "old")
        with builder.when(
            builder.op("lt", builder.op("abs", operand), _SWAMPS_SUBNORMALS), ir.Unlikely
        ) as tiny:
            builder.assign(result, self._retry("add", buffer, offset, operand))
        with builder.inside(tiny.blocks[1]):
            builder.assign(result, builder.emit(ir.Atomic("add", buffer, offset, [operand], operand.type)))
        return builder.read(result)
