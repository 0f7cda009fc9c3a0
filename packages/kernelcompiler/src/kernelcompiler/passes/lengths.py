"""`abs(z) <= 2` seldom needs a square root."""

from .. import ir

_MODERATE = 2.0**-30, 2.0**30
"""Beside the square of such a limit, squares that overflow or vanish still compare."""
_CLOSE = 2.0**-18
"""More than the relative error of a sum of squares, or of any device's `hypot`."""


def compare_squares(kernel: ir.Kernel) -> ir.Kernel:
    """For each `hypot` that is only compared with constants. Run it on simplified code.

    Squares round differently, so close calls and NaNs are left to `hypot`, and no verdict changes.
    """
    uses = [(node, arg) for node in ir.walk(kernel.body) for arg in node.args if _is_length(arg)]
    needed = {length for node, length in uses if not _is_comparison(node)}
    comparisons = {node for node, length in uses if length not in needed}
    return _Squarer(comparisons).kernel(kernel) if comparisons else kernel


def _is_length(value: ir.Value) -> bool:
    return isinstance(value, ir.Op) and value.op == "hypot"


def _is_comparison(node: ir.Node) -> bool:
    if not isinstance(node, ir.Op) or node.op not in ("lt", "le"):
        return False
    return any(isinstance(arg, ir.Const) and _MODERATE[0] < arg.value < _MODERATE[1] for arg in node.args)


class _Squarer(ir.Rewriter):
    def __init__(self, comparisons: set[ir.Node]) -> None:
        super().__init__()
        self.comparisons = comparisons
        self.lengths = {arg for node in comparisons for arg in node.args if _is_length(arg)}

    def node(self, node: ir.Node) -> ir.Node | None:
        if node in self.lengths:
            return None
        return (
            self._compare(node) if isinstance(node, ir.Op) and node in self.comparisons else self.copy(node)
        )

    def _compare(self, node: ir.Op) -> ir.Value:
        builder, op, is_left = self.builder, self.builder.op, _is_length(node.args[0])
        length, limit = node.args if is_left else node.args[::-1]

        def compared(size: ir.Value, bound: ir.Value) -> ir.Value:
            return op(node.op, size, bound) if is_left else op(node.op, bound, size)

        x, y = self.values(length.args)
        squares, squared = op("add", op("mul", x, x), op("mul", y, y)), op("mul", limit, limit)
        builder.assign(verdict := ir.Var(ir.BOOL), compared(squares, squared))
        is_clear = op("lt", op("mul", squared, _CLOSE), op("abs", op("sub", squares, squared)))
        with builder.when(op("not", is_clear)):
            builder.assign(verdict, compared(op("hypot", x, y), limit))
        return builder.read(verdict)
