"""Once every level is done: removing the nodes that only derivatives have."""

import dataclasses
from collections import Counter

from ... import ir
from ...diagnostics import compile_error
from ...ir.launch_bounds import LaunchBounds
from ..arrays.accumulators import find_steps
from ..programs.sizes import is_gpu
from . import pullbacks, sinks
from .canonical import hoist_reads
from .code import tidy
from .launches import in_steps
from .level import Setting
from .lives import limits_in
from .replays import Unmarker


def finish(kernel: ir.Kernel, setting: Setting) -> ir.Kernel:
    for node in ir.walk(kernel.body):
        if isinstance(node, ir.Pull) and node.gradients:
            raise compile_error(
                "a pullback cannot be used outside the branch, loop or early return in which vjp made it",
                node.position,
                "Call it there, and keep what it gives.",
            )
    kernel = Unmarker(None).kernel(kernel)
    if not kernel.of_program:
        limits = limits_in(kernel.body, setting.facts)
        return _Products().kernel(
            sinks.in_kernel(kernel, LaunchBounds(setting.facts, limits, kernel.extents.__getitem__))
        )
    in_steps(kernel.body, lambda launch: Unmarker(None).kernel(launch.step.kernel))
    kernel = tidy(kernel)
    kernel = dataclasses.replace(kernel, body=hoist_reads(kernel.body))
    kernel = sinks.InProgram(kernel, setting, limits_in(kernel.body, setting.facts)).run()
    fuses = is_gpu(setting.capabilities)
    in_steps(kernel.body, lambda launch: _Products(fuses).kernel(launch.step.kernel))
    return pullbacks.split(_Products().kernel(kernel))


class _Products(ir.Rewriter):
    """With `fuses`, a sum takes a product in one operation, unless it is an accumulator's."""

    def __init__(self, fuses: bool = False) -> None:
        super().__init__()
        self.fuses = fuses

    def kernel(self, kernel: ir.Kernel) -> ir.Kernel:
        nodes = list(ir.walk(kernel.body))
        self.uses = Counter(arg for node in nodes for arg in node.args)
        loops = (node for node in nodes if isinstance(node, ir.Each))
        self.steps = {step.nodes[1] for loop in loops for step in find_steps(loop).values()}
        updates = ir.walk([node for node in nodes if getattr(node, "is_update", False)])
        self.steps.update(updates)  # Those may become atomic.
        return super().kernel(kernel)

    def node(self, node: ir.Node) -> ir.Node | None:
        is_sum = self.fuses and isinstance(node, ir.Op) and node.op == "add" and node not in self.steps
        for old, product in (node.args, node.args[::-1]) if is_sum else ():
            if isinstance(product, ir.Scale) and self.uses[product] == 1:
                builder, (term, factor, old) = self.builder, self.values((*product.args, old))
                return builder.select(builder.op("eq", term, 0), old, builder.op("fma", term, factor, old))
        if not isinstance(node, ir.Scale):
            return self.copy(node)
        builder, (term, factor) = self.builder, self.values(node.args)
        return builder.select(
            builder.op("eq", term, 0), ir.const(node.type, 0), builder.op("mul", term, factor)
        )
