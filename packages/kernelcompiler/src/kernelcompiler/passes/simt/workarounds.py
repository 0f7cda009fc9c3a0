"""Keeping from CPU drivers the code that they miscompile."""

import dataclasses

from ... import ir
from ...analysis.uniformity import analyse


def hide_loops(kernel: ir.Kernel) -> ir.Kernel:
    """Put a kernel that has loops in a branch that every thread takes, though a driver cannot tell.

    PoCL 7 adds barriers of its own to each loop that it sees all threads run, and then miscompiles those.
    """
    if not ir.summarise(kernel.body).effects.repeats:
        return kernel
    builder = ir.Builder()
    is_member = builder.op("lt", ir.Id(ir.IdKind.LOCAL, 0, ir.I64), ir.I32.max)
    builder.emit(ir.If(is_member, kernel.body, []))
    return dataclasses.replace(kernel, body=builder.block)


def hide_recurrences(kernel: ir.Kernel) -> ir.Kernel:
    """Hide second-order recurrences such as `p, q = q, p + q` from the vectoriser.

    Intel's crashes on one in a loop that items leave at different times.
    """
    copies: dict[ir.Node, ir.Node] = {}
    for loop in (node for node in ir.walk(kernel.body) if isinstance(node, ir.Loop | ir.For)):
        assigns = [node for node in loop.blocks[0] if isinstance(node, ir.Assign)]
        carried = {node.var for node in assigns if node.var.type is not ir.BOOL}
        copies.update((node, loop) for node in assigns if getattr(node.args[0], "var", None) in carried)
    uniformity = analyse(kernel) if copies else None
    hidden = {node for node, loop in copies.items() if uniformity and uniformity.diverges(loop)}
    return _RecurrenceHider(hidden).kernel(kernel) if hidden else kernel


class _RecurrenceHider(ir.Rewriter):
    def __init__(self, copies: set[ir.Node]) -> None:
        super().__init__()
        self.copies = copies

    def node(self, node: ir.Node) -> ir.Node | None:
        if node not in self.copies:
            return self.copy(node)
        builder, value = self.builder, self.value(node.args[0])
        bits = value.type.unsigned
        zero = builder.cast(builder.op("shr", ir.Id(ir.IdKind.LOCAL, 0, ir.I32), 30), bits)
        return self.copy(
            node, (builder.bitcast(builder.op("xor", builder.bitcast(value, bits), zero), value.type),)
        )
