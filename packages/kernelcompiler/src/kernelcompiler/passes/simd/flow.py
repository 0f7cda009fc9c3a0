"""The analysis that the writer asks about one body: where its items diverge, and where it can restart."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from ... import ir
from ...analysis.liveness import Liveness
from ...analysis.uniformity import analyse
from .interleaved_access import neighbourhoods
from .speculation import prevents_restart

_Exits = set[ir.Node | None]
"""Targets of `Leave`s. None stands for the end of the item."""


class Flow:
    """`varying` are the ids that differ between a block's items other than along x, or None in scalar code.

    With `may_restart`, a block can be given up and run again by other code, as long as it has had no effect.
    """

    def __init__(
        self,
        kernel: ir.Kernel,
        body: ir.Block,
        varying: Collection[ir.Node | ir.Var] | None,
        may_restart: bool = False,
    ) -> None:
        nodes = list(ir.walk(body, closed=ir.Region))
        self._uniformity = None if varying is None else analyse(replace(kernel, body=body), varying=varying)
        self.variables = list(dict.fromkeys(n.var for n in nodes if isinstance(n, ir.Read | ir.Assign)))
        self.used = {arg for node in nodes for arg in node.args}
        self.addressing = _addressing(nodes)
        """The values and variables that addresses and checks depend on."""
        loops = (node for node in nodes if node.effects.repeats)
        self.once = set(nodes).difference(*(ir.walk(loop.blocks[0]) for loop in loops))
        """The nodes that are in no loop."""
        self.left = {node.target for node in nodes if isinstance(node, ir.Leave)}
        """The constructs that some `Leave` ends."""
        self.strips = {node.buffer for node in nodes if isinstance(node, ir.Transfer)}
        """The private arrays of transfers, which belong to the block."""
        self.neighbourhoods = neighbourhoods(body) if varying is not None else {}
        self.restarts: set[ir.Node] = set()
        """The checks that restart the block instead of failing."""
        self.narrows: set[ir.Node] = set()
        """The constructs whose end some of the items that enter may reach, while others do not."""
        self.carried: set[ir.Var] = set()
        """The variables that items need from one stage to another."""
        self._may_restart = may_restart
        self._block(body)

    @staticmethod
    def of_stages(kernel: ir.Kernel, body: ir.Block) -> "Flow":
        """For what `refilling` has made, whose lanes hold any items, each at a trip of its own."""
        liveness, (_, loop, _) = Liveness(body), body
        live, (changed,) = liveness.entering[loop][0] | liveness.after[loop], liveness.assigned[loop]
        ids = {arg for node in ir.walk(body) for arg in node.args if isinstance(arg, ir.Id) and not arg.axis}
        moving = liveness.variables(live & (changed | liveness.assigned[body[2]][0]))
        # What the first stage assigns again is at its first value in a new item while others need the last.
        early = [*ir.walk(body[:1])]
        repeated = (inner for node in early if node.effects.repeats for inner in ir.walk([node]))
        counts = Counter(node.var for node in (*early, *repeated) if isinstance(node, ir.Assign))
        carried = set(liveness.variables(live))
        flow = Flow(kernel, body, {loop, *ids, *moving, *(var for var in carried if counts[var] > 1)})
        flow.carried = carried
        return flow

    def diverges(self, node: ir.Node) -> bool:
        return self._uniformity is not None and self._uniformity.diverges(node)

    def stride(self, thing: ir.Value | ir.Var) -> int | None:
        """What is added from each item to the next along x, if that is all that differs."""
        stride = 0 if self._uniformity is None else self._uniformity.stride(thing)
        return stride if isinstance(stride, int) else None

    def kept(self, node: ir.Node) -> set[ir.Var]:
        """The variables that must keep their values in the items that wait while others are in `node`."""
        if self._uniformity is None or not self.diverges(node):
            return set()
        return set(self._uniformity.liveness.escaping(node))

    def needed(self, node: ir.If) -> set[ir.Var]:
        """The variables whose values the first arm of a divergent branch may use."""
        assert self._uniformity is not None
        liveness = self._uniformity.liveness
        return set(liveness.variables(liveness.entering[node][0] & liveness.assigned[node][1]))

    def _block(self, block: ir.Block) -> tuple[_Exits, _Exits]:
        """The exits that all active items may take together, and those that only some of them may take."""
        whole: _Exits = set()
        partial: _Exits = set()
        for node in block:
            if isinstance(node, ir.Check | ir.Index):
                if self._may_restart:
                    self.restarts.add(node)
                else:
                    tested = node.args[: 1 if isinstance(node, ir.Check) else 2]
                    (whole if all(self.stride(arg) == 0 for arg in tested) else partial).add(None)
            elif node.effects.terminates:
                whole.add(getattr(node, "target", None))
            elif node.blocks and not isinstance(node, ir.Region):
                self._construct(node, whole, partial)
            elif self._may_restart and prevents_restart([node]):
                self._may_restart = False
        return whole, partial

    def _construct(self, node: ir.Node, whole: _Exits, partial: _Exits) -> None:
        if self._may_restart and node.effects.repeats:
            self._may_restart = not prevents_restart([node])
        before = self._may_restart
        for block in node.blocks:
            after = self._may_restart
            self._may_restart = before and (after or not self.diverges(node))
            together, apart = (exits - {node} for exits in self._block(block))
            self._may_restart &= after
            if self.diverges(node):
                together, apart = set(), apart | together
            if apart:
                self.narrows.add(node)
            whole |= together
            partial |= apart


def _addressing(nodes: list[ir.Node]) -> set[ir.Node | ir.Var]:
    found: set[ir.Node | ir.Var] = set()
    for _ in range(2):  # The second round follows variables around loops.
        for node in reversed(nodes):
            if isinstance(node, ir.Load | ir.Store | ir.Check | ir.Index):
                found.add(node.args[0])
            elif isinstance(node, ir.Assign) and node.var in found:
                found.add(node.args[0])
            elif node in found:
                found.update((node.var,) if isinstance(node, ir.Read) else node.args)
    return found
