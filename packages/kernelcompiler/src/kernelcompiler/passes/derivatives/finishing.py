"""Once every level is done: removing the nodes that only derivatives have."""

import dataclasses

from ... import ir
from ...diagnostics import compile_error
from ...ir.launch_bounds import LaunchBounds
from ..programs.sizes import is_gpu
from . import pullbacks, sinks
from .canonical import hoist_reads
from .code import tidy
from .launches import in_steps
from .level import Setting
from .lives import limits_in
from .products import lower_products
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
        return lower_products(
            sinks.in_kernel(kernel, LaunchBounds(setting.facts, limits, kernel.extents.__getitem__))
        )
    in_steps(kernel.body, lambda launch: Unmarker(None).kernel(launch.step.kernel))
    kernel = tidy(kernel)
    kernel = dataclasses.replace(kernel, body=hoist_reads(kernel.body))
    kernel = sinks.InProgram(kernel, setting, limits_in(kernel.body, setting.facts)).run()
    in_steps(kernel.body, lambda launch: lower_products(launch.step.kernel, is_gpu(setting.capabilities)))
    return pullbacks.split(lower_products(kernel))
