"""Derivatives, as one transformation of the IR. What it writes goes through the other passes like any code.

| modules | job |
| --- | --- |
| `regions`, `level` | Cut out the code of each derivative, and analyse it. |
| `activity`, `rules` | What has a derivative, and that of each operation. |
| `canonical`, `convergence`, `launches`, `lives` | Bring the code into a form that can be reversed. |
| `stabilisers` | Maxima that need no derivative. |
| `updates`, `orders`, `repeatable` | What depends on the order of items. |
| `forward` | Forward mode. |
| `reverse`, `statements`, `cotangents`, `replays` | The backward sweep, and its forward one. |
| `residuals`, `entries`, `footprints`, `spans`, `tapes`, `phases` | What that stores. |
| `budgets`, `schedules`, `checkpoints`, `spilling` | Storing less, and recomputing. |
| `finishing`, `sinks`, `products` | Turn `Accumulate`, `Take` and `Scale` into plain code. |
| `row_sums`, `reuse`, `sweeps` | Give an item's rows one sum each, and store it if it is the only one. |
| `partial_sums`, `workers` | Sum in two stages what many trips or items add to. |
| `gathers`, `terms`, `nests`, `layouts` | Turn scattered sums into gathers. |
| `pullbacks` | A backward sweep that runs in a later call. |
"""

from kernelinterface import Capabilities

from ... import ir
from ...signature import Facts
from .. import integers
from .finishing import finish
from .launches import in_steps
from .level import Setting
from .regions import expand_regions
from .repeatable import fix_orders


def differentiate(kernel: ir.Kernel, facts: Facts, capabilities: Capabilities, is_checked: bool) -> ir.Kernel:
    """`is_checked` says whether Python's ints are checked even under `inbounds`."""

    def exact(kernel: ir.Kernel) -> ir.Kernel:
        return ir.Rewriter().kernel(integers.make_exact(kernel, is_checked or not kernel.inbounds))

    def in_launch(launch: ir.Launch) -> ir.Kernel:
        own = exact(launch.step.kernel)
        expand_regions(own, Setting(facts, capabilities, launch.args[: len(own.extents)]))
        return own

    kernel = exact(kernel)
    in_steps(kernel.body, in_launch)
    fix_orders(kernel.body, facts)
    setting = Setting(facts, capabilities, () if kernel.of_program else kernel.extents)
    expand_regions(kernel, setting)
    return finish(kernel, setting)
