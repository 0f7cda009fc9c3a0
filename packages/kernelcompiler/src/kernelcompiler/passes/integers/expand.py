"""Spelling out the overflow tests and reductions that remain, in operations that every writer has."""

from ... import ir
from ...ir import I64, U64
from ..lower import expand_from_library
from .demands import WORD


def expand(kernel: ir.Kernel) -> ir.Kernel:
    """Remove `ir.ops.OVERFLOW_TESTS` and `congruent`. Run it after `assume`, which knows them."""
    used = {node.op for node in ir.walk(kernel.body) if isinstance(node, ir.Op)}
    if not used.isdisjoint(ir.ops.OVERFLOW_TESTS):
        kernel = _Tests().kernel(kernel)
    return expand_from_library(kernel, "wide", {"congruent"}) if "congruent" in used else kernel


class _Tests(ir.Rewriter):
    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Op) or node.op not in ir.ops.OVERFLOW_TESTS:
            return self.copy(node)
        builder, op, (a, b) = self.builder, node.op.removesuffix("_fits"), self.values(node.args)
        if isinstance(b, ir.Const):
            return self._between(a, *_operands_that_fit(op, b.value))
        if isinstance(a, ir.Const) and op == "sub":
            return self._between(b, a.value - I64.max, a.value - I64.min)
        result = builder.op(op, a, b)
        if op == "mul":
            return builder.op("eq", builder.op("mulhi", a, b), builder.op("shr", result, WORD - 1))
        # The result has the other sign than `a`, although `b` pulls the same way.
        pulls = builder.op("xor", b, result if op == "add" else a)
        return builder.op("le", 0, builder.op("and", builder.op("xor", a, result), pulls))

    def _between(self, value: ir.Value, low: int, high: int) -> ir.Value:
        builder = self.builder
        if low <= I64.min:
            return ir.TRUE if high >= I64.max else builder.op("le", value, high)
        if high >= I64.max:
            return builder.op("le", low, value)
        return builder.op("le", builder.cast(builder.op("sub", value, low), U64), high - low)


def _operands_that_fit(op: str, number: int) -> tuple[int, int]:
    if op != "mul":
        number = number if op == "add" else -number
        return I64.min - number, I64.max - number
    if not number:
        return I64.min, I64.max
    low, high = (I64.min, I64.max) if number > 0 else (I64.max, I64.min)
    return -(-low // number), high // number
