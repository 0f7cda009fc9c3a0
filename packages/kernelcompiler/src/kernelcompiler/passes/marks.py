"""The way into `derivatives`, which is imported only for code that has some, or an order to fix."""

from kernelinterface import Capabilities

from .. import ir
from ..signature import Facts

_MARKS = ir.Begin, ir.Follows, ir.Rule


def has_derivatives(kernel: ir.Kernel) -> bool:
    """Those within a program's launches wait for their steps, unless the program has its own."""
    return any(isinstance(node, _MARKS) or _may_need_order(node) for node in ir.walk(kernel.body))


def _may_need_order(node: ir.Node) -> bool:
    if not (isinstance(node, ir.Launch) and (kernel := node.step.kernel).is_repeatable):
        return False
    meets = (each.effects.atomic or getattr(each, "is_update", False) for each in ir.walk(kernel.body))
    return any(meets) or bool(scatters(kernel))


def scatters(kernel: ir.Kernel) -> list[ir.Store | ir.Atomic]:
    """The stores whose values may differ between items: atomic ones, and those where the data says."""
    loaded, varying = set[object](), set[object]()
    nodes = list(ir.walk(kernel.body))
    while True:
        count = len(loaded) + len(varying)
        for node in nodes:
            held = [node.var] if isinstance(node, ir.Read | ir.Assign) else node.buffers_used
            is_data = any(buffer.space is not ir.Space.PRIVATE for buffer in node.buffers_read)
            made = [node, *held] if isinstance(node, ir.Assign | ir.Store) else [node]
            loaded.update(made if is_data or not loaded.isdisjoint((*node.args, *held)) else ())
            is_own = held or node.blocks or any(isinstance(arg, ir.Id) or arg in varying for arg in node.args)
            varying.update([node] * bool(is_own))
        if count == len(loaded) + len(varying):
            break
    updated = {each for node in nodes if getattr(node, "is_update", False) for each in ir.walk([node])}
    stores = (n for n in nodes if isinstance(n, ir.Store) and n.buffer.may_race and n.args[0] in loaded)
    atomic = (node for node in nodes if isinstance(node, ir.Atomic) and node.op == "store")
    found: list[ir.Store | ir.Atomic] = [*stores, *atomic]
    return [n for n in found if n not in updated and (isinstance(n.args[1], ir.Id) or n.args[1] in varying)]


def differentiate(kernel: ir.Kernel, facts: Facts, capabilities: Capabilities, is_checked: bool) -> ir.Kernel:
    from . import derivatives

    return derivatives.differentiate(kernel, facts, capabilities, is_checked)


def has_batches(kernel: ir.Kernel) -> bool:
    return any(isinstance(node, ir.Independent) for node in ir.walk(kernel.body))


def batch(kernel: ir.Kernel, facts: Facts) -> ir.Kernel:
    from .programs import batching

    return batching.batch(kernel, facts)
