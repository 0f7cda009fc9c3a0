"""Spelling out the overflow tests and reductions that remain, in operations that every writer has."""

import itertools

from ... import ir
from ...analysis.demanded_bits import WORD
from ...ir import I64
from ..lower import Library, expand_from_library
from ..simplify.control_flow import is_cheap_and_pure


def expand(kernel: ir.Kernel, library: Library) -> ir.Kernel:
    """Remove `ir.ops.OVERFLOW_TESTS` and `congruent`. Run it after `bounds_checks`, which knows them."""
    used = {node.op for node in ir.walk(kernel.body) if isinstance(node, ir.Op)}
    if not used.isdisjoint(ir.ops.OVERFLOW_TESTS):
        kernel = _Tests().kernel(kernel)
    return expand_from_library(kernel, library, "wide", {"congruent"}) if "congruent" in used else kernel


class _Tests(ir.Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.moved: set[ir.Node] = set()

    def node(self, node: ir.Node) -> ir.Node | None:
        if node in self.moved:
            return None
        if isinstance(node, ir.If):
            self._check_ahead(node)
        if isinstance(node, ir.Op) and (limits := _limits(node)):
            return self._between(self.value(limits[0]), *limits[1:])
        if isinstance(node, ir.Op) and node.op in ir.ops.OVERFLOW_TESTS:
            return self._test(node)
        return self.copy(node)

    def _check_ahead(self, branch: ir.If) -> None:
        """Check before a branch that only its overflow checks keep from becoming a `select`."""
        nodes, testing = [node for block in branch.blocks for node in block], set[ir.Node]()
        for node in nodes:
            if getattr(node, "op", None) in ir.ops.OVERFLOW_TESTS or not testing.isdisjoint(node.args):
                is_test = isinstance(node, ir.Op) and node.type is ir.BOOL
                testing.update([node] * (is_test or isinstance(node, ir.Check)))
        reads_late = any(
            isinstance(a, ir.Assign) and isinstance(b, ir.Read)
            for block in branch.blocks
            for a, b in itertools.pairwise(n for n in block if isinstance(n, ir.Assign | ir.Read))
        )
        if (
            not testing
            or reads_late
            or not is_cheap_and_pure([node for node in nodes if node not in testing])
        ):
            return
        builder, condition = self.builder, self.value(branch.args[0])
        for block, is_skipped in zip(branch.blocks, (builder.op("not", condition), condition)):
            for node in block:
                if isinstance(node, ir.Check):
                    holds, *values = self.values(node.args)
                    builder.position = node.position
                    self.copy(node, (builder.op("or", is_skipped, holds), *values))
                elif not isinstance(node, ir.Assign):
                    self.block([node])
        self.moved.update(node for node in nodes if not isinstance(node, ir.Assign))

    def _test(self, node: ir.Op) -> ir.Value:
        builder, op, (a, b) = self.builder, node.op.removesuffix("_fits"), self.values(node.args)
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
        # Signed, since vector units seldom compare as unsigned.
        return builder.op("le", builder.op("add", value, I64.min - low), I64.min + high - low)


def _limits(test: ir.Value) -> tuple[ir.Value, int, int] | None:
    """The value, and its least and greatest, of a test that has a constant for its other operand."""
    match test:
        case ir.Op(op="add_fits" | "sub_fits" as op, args=(value, ir.Const(value=number))):
            number = number if op == "add_fits" else -number
            return value, I64.min - number, I64.max - number
        case ir.Op(op="sub_fits", args=(ir.Const(value=number), value)):
            return value, number - I64.max, number - I64.min
        case ir.Op(op="mul_fits", args=(value, ir.Const(value=number))):
            return value, *_divided(I64.min, I64.max, number)
        case ir.Op(op="and", args=(ir.Op(op="mul_fits", args=factors), ir.Op(op="add_fits") as later)):
            match _limits(later):  # One test serves `3 * x + 1`.
                case (ir.Op(op="mul", args=(value, ir.Const(value=number)) as args), low, high) if (
                    args == factors
                ):
                    return value, *_divided(max(low, I64.min), min(high, I64.max), number)
    return None


def _divided(low: int, high: int, factor: int) -> tuple[int, int]:
    """The least and the greatest integer whose product with `factor` is in a range that holds 0."""
    if not factor:
        return I64.min, I64.max
    low, high = (low, high) if factor > 0 else (high, low)
    return -(-low // factor), high // factor
