"""Loop versioning: a copy of an inner loop for the usual case, in which its checks hold and no index wraps.

    if tests:
        the fast copy, which may clear `usual`
    if not usual:
        the loop as it was, from its start

So the same errors are raised, after the same writes. `ends` moves the checks on the counter and on invariants
ahead of the loop. A loop that only reads can start again, so `speculation` takes its other checks out too.
"""

from collections.abc import Callable, Iterator
from typing import Any

from ... import ir
from ...analysis.liveness import Liveness
from .. import remarks
from ..pipeline import Pass
from ..simplify import LICM, LOAD_LICM
from .ends import EndTests
from .speculation import FastCopy, Speculation, can_restart, truncated_indices

# In nodes: what the copies may add to a kernel, and what each costs beyond its own.
_GROWTH, _OVERHEAD = 600, 40


def version_loops(kernel: ir.Kernel, branches: bool = False) -> ir.Kernel:
    """With `branches` a failed test leaves the fast copy at once, which suits scalar code.

    Run it after `licm`, and before `narrow` and `lockstep`.
    """
    summaries, chosen, room = ir.Summaries(), set(), _GROWTH
    for _, loop in sorted(_inner_loops(kernel.body, 0, summaries), key=lambda found: -found[0]):
        if (size := summaries.of(loop).size + _OVERHEAD) <= room:
            chosen.add(loop)
            room -= size
    if not chosen:
        return kernel
    versioner = _Versioner(kernel, chosen, summaries, branches)
    result = versioner.kernel(kernel)
    return result if versioner.changed else kernel


def loop_versioning(branches: Callable[[Any], bool] = lambda state: False) -> Pass:
    """The pass, for a list whose state says whether to use `branches`."""
    return Pass(
        "loop-versioning",
        lambda kernel, state: version_loops(kernel, branches(state)),
        optional=True,
        cleanup=[LICM, LOAD_LICM],
    )


def _inner_loops(block: ir.Block, depth: int, summaries: ir.Summaries) -> Iterator[tuple[int, ir.Node]]:
    """Those with checks, each with the number of loops around it."""
    for node in block:
        if not node.blocks or not (effects := summaries.of(node).effects).fails:
            continue
        if effects.repeats:
            for nested in node.blocks:
                yield from _inner_loops(nested, depth + node.effects.repeats, summaries)
        elif node.effects.repeats and not effects.convergent:
            yield depth, node


class _Versioner(ir.Rewriter):
    def __init__(
        self, kernel: ir.Kernel, chosen: set[ir.Node], summaries: ir.Summaries, branches: bool
    ) -> None:
        super().__init__()
        self.chosen, self.summaries, self.branches = chosen, summaries, branches
        self.inbounds, self.written = kernel.inbounds, summaries.of_nodes(kernel.body).written
        self.liveness = Liveness(kernel.body)
        self.distinct, self.changed = kernel.distinct, False

    def node(self, node: ir.Node) -> ir.Node | None:
        if node not in self.chosen:
            return self.copy(node)
        builder, summary = self.builder, self.summaries.of(node)
        ends = EndTests(self, node, summary, self.distinct)
        # One branch is as good as another, so there only `int(x)` has something to gain.
        branches = self.branches or not ends.runs_out
        pays = bool(ends.left) and (not branches or bool(truncated_indices(ends.nodes)))
        speculates = pays and can_restart(ends.nodes)
        if not (ends.settled or speculates):
            return self.copy(node)
        self.changed = True
        for check in ends.nodes:
            if check in ends.settled and all(check.position != other.position for other in ends.left):
                remarks.add(check, "check", "{} is checked ahead of its loop, and not in each trip")
        if speculates:
            copier: FastCopy = Speculation(self, ends, branches, self.inbounds, self.written)
        else:
            copier = FastCopy(self, ends)
        live = self.liveness.entering[node][0]
        saved = {v: builder.read(v) for v in summary.assigned if speculates and live & self.liveness.bits[v]}
        with builder.when(builder.op("not", copier.run()), ir.Unlikely):
            for var, value in saved.items():
                builder.assign(var, value)
            self._as_written(node)
        return None

    def _as_written(self, loop: ir.Node) -> None:
        limits = self.values(loop.args)
        copy = self.mapped[loop] = ir.Rolled(limits[0], limits[1], []) if limits else ir.Loop([])
        with self.builder.inside(self.builder.emit(copy).blocks[0]):
            self.block(loop.blocks[0])
