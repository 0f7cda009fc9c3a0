"""Dropping what a repeated call computes for nothing. Its first run has made the checks."""

from ... import ir
from ..simplify.dce import remove_dead_code


def drop_unused(kernel: ir.Kernel) -> ir.Kernel:
    """A launch or a nest that stays keeps all its checks, since that run may have failed on a queue."""
    waits: dict[ir.Node, list[object]] = {}
    for node in ir.walk(kernel.body, ir.Each):
        if isinstance(node, ir.Launch) and node.step.kernel.is_repeat:
            is_seen = ir.summarise(node.step.kernel.body).effects.reports
            if not (is_seen or any(buffer.source for buffer in node.written)):
                waits[node] = [*node.written]
        elif isinstance(node, ir.Each) and _is_repeated(node):
            inside = ir.walk([node])
            waits |= {each: [node] for each in inside if each.effects.fails or isinstance(each, ir.Allocate)}
    return remove_dead_code(kernel, waits) if waits else kernel


def _is_repeated(nest: ir.Each) -> bool:
    """One that only has `Check`s makes them for later code."""
    checks = [node for node in ir.walk([nest]) if isinstance(node, ir.Check | ir.Index)]
    is_for_itself = ir.summarise([nest]).written or all(isinstance(node, ir.Index) for node in checks)
    return bool(checks and is_for_itself) and all(node.site.is_repeat for node in checks)
