"""Type legalisation: the short floats that a target lacks become f32 in registers, and bits in memory.

Each result is rounded by a conversion to bits and back. A store skips the way back, so a copy keeps its bits.
"""

import dataclasses
from collections import Counter
from typing import Any

from .. import ir
from ..ir import F32, F64, U32
from ..target import Target
from .atomics import MOVES, combine, retry


def legalise_floats(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    lacking, nodes = ir.SHORT_FLOATS - target.short_floats, list(ir.walk(kernel.body))
    types = {value.type for node in nodes for value in (node, *node.args) if isinstance(value, ir.Value)}
    types.update(buffer.element for node in nodes for buffer in node.buffers_used)
    return kernel if lacking.isdisjoint(types) else _Promoter(lacking, nodes, target).kernel(kernel)


class _Promoter(ir.Rewriter):
    def __init__(self, lacking: frozenset[ir.Type], nodes: list[ir.Node], target: Target) -> None:
        super().__init__()
        self.lacking, self.short_sums = lacking, target.short_sums
        updates = (n for n in nodes if self.short_sums and isinstance(n, ir.Scope) and n.is_update)
        self.updated = {node.args[1] for node in ir.walk([*updates]) if isinstance(node, ir.Store)}
        self.replaced: dict[object, Any] = {}
        uses = Counter(arg for node in nodes for arg in node.args)
        assigns = [node for node in nodes if isinstance(node, ir.Assign) and node.var.type in lacking]
        self.computed = {n.var for n in assigns if not isinstance(n.args[0], ir.Load) or uses[n.args[0]] > 1}
        """The other variables only pass on what was loaded, and hold its bits."""

    def value(self, value: ir.Value) -> ir.Value:
        if value.type in self.lacking and isinstance(value, ir.Const):
            return ir.const(F32, value.value)
        if value.type in self.lacking and isinstance(value, ir.Param):
            return self.mapped.setdefault(value, ir.Param(F32, value.source))
        return super().value(value)

    def node(self, node: ir.Node) -> ir.Node | None:
        self.builder.position = node.position  # A load with none is no read of the user's.
        if isinstance(node, ir.Op):
            return self._op(node)
        if isinstance(node, ir.Atomic) and node.type in self.lacking:
            return self.builder.op(node.type.from_bits, self._atomic(node))
        if isinstance(node, ir.Read | ir.Assign):
            holds_bits = node.var not in self.computed
        elif holds_bits := bool(node.effects.accesses):
            computes = not isinstance(node, ir.Load | ir.Store | ir.Fill)
            if computes and any(getattr(value, "type", None) in self.lacking for value in (node, *node.args)):
                ir.refuse(node, "a target without its type")
        args = [self._stored(arg) if holds_bits else self.value(arg) for arg in node.args]
        result: Any = self.copy(node, tuple(args))
        for name in node.attributes:
            setattr(result, name, self._attribute(getattr(result, name)))
        if not isinstance(node, ir.Value) or node.type not in self.lacking:
            return result
        result.type = node.type.unsigned if holds_bits else F32
        return self.builder.op(node.type.from_bits, result) if holds_bits else result

    def _atomic(self, node: ir.Atomic) -> ir.Value:
        """Gives the old bits."""
        builder, type, offset = self.builder, node.type, self.value(node.args[0])

        def atomic(op: str, *bits: ir.Value) -> ir.Value:
            return builder.emit(ir.Atomic(op, self._attribute(node.buffer), offset, bits, type.unsigned))

        def change(bits: ir.Value) -> ir.Value:
            old = builder.op(type.from_bits, bits)
            return self._bits(combine(builder, node.op, old, self.values(node.args[1:])), type)

        if node.op in MOVES:
            return atomic(node.op, *map(self._stored, node.args[1:]))
        if node.op == "add" and self.short_sums:
            return atomic(type.add_bits, self._stored(node.args[1]))
        return retry(builder, atomic, change)

    def _attribute(self, held: Any) -> Any:
        if type(held) is tuple:
            return tuple(map(self._attribute, held))
        if isinstance(held, ir.Buffer) and held.element in self.lacking:
            new: Any = dataclasses.replace(held, element=held.element.unsigned)
        elif isinstance(held, ir.Var) and held.type in self.lacking:
            new = ir.Var(F32 if held in self.computed else held.type.unsigned, held.name)
        elif isinstance(held, ir.Site) and not self.lacking.isdisjoint(held.types):
            new = dataclasses.replace(held, types=tuple(F32 if t in self.lacking else t for t in held.types))
        else:
            return held
        return self.replaced.setdefault(held, new)

    def _op(self, node: ir.Op) -> ir.Node | None:
        builder, type, first = self.builder, node.type, node.args[0]
        if node.op == "bitcast" and first.type in self.lacking:
            return builder.cast(self._stored(first), type)
        if type not in self.lacking or node.op == "select":
            return self.copy(node)
        args = self.values(node.args)
        if node.op == "bitcast":
            return builder.op(type.from_bits, builder.cast(args[0], type.unsigned))
        if node.op == "cast":
            wide = builder.cast(args[0], F32)
            if first.type is F64:
                wide = self._round_to_odd(wide, *self._error_of_double(args[0], wide))
            elif first.type.is_int and first.type.size >= 4 and type is not ir.F16:  # An f16 would overflow.
                wide = self._round_to_odd(wide, *self._error_of_integer(args[0], wide))
        elif node in self.updated and node.op in ("add", "sub"):  # Show `races` that the terms are short.
            wide = builder.op(node.op, *(builder.op(type.from_bits, self._bits(arg, type)) for arg in args))
        else:
            wide = builder.op(node.op, *args)
        return builder.op(type.from_bits, self._bits(wide, type))

    def _stored(self, old: ir.Value) -> ir.Value:
        return self._bits(self.value(old), old.type) if old.type in self.lacking else self.value(old)

    def _bits(self, wide: ir.Value, type: ir.Type) -> ir.Value:
        if isinstance(wide, ir.Op) and wide.op == type.from_bits:
            return wide.args[0]
        return self.builder.op(type.to_bits, wide)

    def _round_to_odd(self, near: ir.Value, inexact: ir.Value, too_large: ir.Value) -> ir.Value:
        """An f32 that rounds to the same short float as the exact number, which the nearest might not."""
        builder = self.builder
        toward_zero = builder.op("sub", builder.bitcast(near, U32), builder.cast(too_large, U32))
        return builder.bitcast(builder.op("or", toward_zero, builder.cast(inexact, U32)), F32)

    def _error_of_double(self, exact: ir.Value, near: ir.Value) -> tuple[ir.Value, ir.Value]:
        op, back = self.builder.op, self.builder.cast(near, F64)
        return op("ne", back, exact), op("lt", op("abs", exact), op("abs", back))

    def _error_of_integer(self, exact: ir.Value, near: ir.Value) -> tuple[ir.Value, ir.Value]:
        """From the low word, as a Python int may have more. Half of `near` always fits a signed one."""
        builder, op, signed = self.builder, self.builder.op, exact.type.signed
        word = op("int_wrap", exact) if exact.type is ir.I64 else builder.cast(exact, signed)
        half = builder.cast(op("mul", near, 0.5), signed)
        error = op("sub", op("sub", word, half), half)
        inexact = op("and", op("ne", error, 0), op("lt", 2.0**24, op("abs", near)))
        return inexact, op("and", inexact, op("ne", op("lt", error, 0), op("lt", near, 0.0)))
