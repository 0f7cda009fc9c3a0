"""How the addresses of neighbouring items differ, in the launch that is being explained."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ... import ir
from ...analysis.strides import Strides, Variation
from ...analysis.variation import Stride
from ...signature import Source


class Patterns(Strides):
    def __init__(self, kernel: ir.Kernel, value_of: Callable[[Source], Any]) -> None:
        self._value_of = value_of
        super().__init__(kernel.body)
        users: defaultdict[ir.Node | ir.Var, list[ir.Node | ir.Var]] = defaultdict(list)
        for node in ir.walk(kernel.body):
            # A counter that starts from a loaded number still walks in order, and what Index checks is apart.
            operands = (
                () if isinstance(node, ir.For) else node.args[:1] if isinstance(node, ir.Index) else node.args
            )
            for used in (node.var,) if isinstance(node, ir.Read) else operands:
                users[used].append(node.var if isinstance(node, ir.Assign) else node)
        loads = (node for node in ir.walk(kernel.body) if isinstance(node, ir.Load | ir.Atomic))
        pending: list[ir.Node | ir.Var] = [node for node in loads if self[node].axes]
        self._loaded = set(pending)
        while pending:
            pending += (news := [user for user in users[pending.pop()] if user not in self._loaded])
            self._loaded.update(news)

    def bytes_apart(self, node: ir.Access, axis: int) -> Stride:
        return abs(self[node.args[0]].strides[axis]) * node.buffer.element.size

    def depends_on_data(self, node: ir.Access, axis: int) -> bool:
        return node.args[0] in self._loaded and math.isnan(self.bytes_apart(node, axis))

    def is_fixed(self, value: ir.Value) -> bool:
        """Whether it follows from the launch's numbers alone."""
        return self._number(value) is not None

    def _value(self, node: ir.Value) -> Variation:
        """A factor is known, as this launch has it. A quotient is mostly the same as its neighbour's."""
        if isinstance(node, ir.Op) and node.type.is_int and len(node.args) == 2:
            known = [self._number(arg) for arg in node.args]
            if node.op == "mul" and known.count(None) == 1:
                args = tuple(arg if number is None else number for arg, number in zip(node.args, known))
                return super()._value(ir.clone(node, args))
            found = super()._value(node)
            if node.op in ("floordiv", "shr"):
                return found._replace(strides=tuple(0 if abs(each) < 1 else each for each in found.strides))
            return found
        return super()._value(node)

    def _number(self, value: ir.Value, depth: int = 8) -> ir.Value | None:
        """A constant for it, or else the value itself if it cannot be folded."""
        if isinstance(value, ir.Param):
            return ir.const(value.type, int(self._value_of(value.source))) if value.type.is_int else value
        if isinstance(value, ir.Op) and depth:
            args: Any = [self._number(arg, depth - 1) for arg in value.args]
            if None not in args:
                return ir.Builder().op(value.op, *args, type=value.type)
        return value if isinstance(value, ir.Const) else None
