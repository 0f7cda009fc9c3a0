"""Some drivers, such as Mesa's rusticl, drop `x + 0.0`, though it turns -0.0 into 0.0."""

from .. import ir


def spell_out_sums(kernel: ir.Kernel) -> ir.Kernel:
    """Do each such sum on the bits. Run it on simplified code."""
    return _Speller().kernel(kernel) if any(map(_adds_zero, ir.walk(kernel.body))) else kernel


def _adds_zero(node: ir.Node) -> bool:
    if not (isinstance(node, ir.Op) and node.op == "add" and node.type.is_float):
        return False
    return isinstance(node.args[1], ir.Const) and repr(node.args[1].value) == "0.0"


class _Speller(ir.Rewriter):
    def node(self, node: ir.Node) -> ir.Node | None:
        if not _adds_zero(node):
            return self.copy(node)
        builder, x = self.builder, self.value(node.args[0])
        bits = builder.bitcast(x, x.type.signed)
        is_negative_zero = builder.op("eq", bits, bits.type.min)
        return builder.bitcast(builder.select(is_negative_zero, ir.const(bits.type, 0), bits), x.type)
