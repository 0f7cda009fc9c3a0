"""Which code two items of one group can run at the same time, with no barrier between them."""

from collections import defaultdict
from typing import TypeAlias

from ... import ir
from ...analysis.uniformity import Level, Uniformity

_Open: TypeAlias = frozenset[tuple[int, bool]]
"""The phases run since the last barrier, each with whether a loop has gone round since."""


class Phases:
    """A phase is a run of nodes with no barrier. It is named by a number."""

    def __init__(self, kernel: ir.Kernel, uniformity: Uniformity) -> None:
        self.holders: set[ir.Node] = set()
        """The barriers, and the constructs that hold them, which a group goes through in step."""
        for node in reversed(list(ir.walk(kernel.body))) if kernel.group else ():
            is_barrier = node.effects.waits_for_group and node.effects.orders
            if is_barrier or any(not self.holders.isdisjoint(b) for b in node.blocks):
                self.holders.add(node)
        if any(uniformity.diverges(node, Level.GROUP) for node in self.holders):
            self.holders.clear()
        self.of: dict[ir.Node, int] = {}
        self._count = 0
        self._partners: defaultdict[int, dict[int, bool]] = defaultdict(dict)
        """The phases that overlap each, with whether a loop can have gone round between the two."""
        self._exits: defaultdict[ir.Node, _Open] = defaultdict(frozenset)
        self._block(kernel.body, frozenset())

    def overlap(self, a: int, b: int) -> bool:
        return b in self._partners[a]

    def overlap_any(self, phase: int, others: set[int]) -> bool:
        return not others.isdisjoint(self._partners[phase])

    def in_one_trip(self, a: int, b: int) -> bool:
        """Whether items in two overlapping phases are in the same trip of each loop that has a barrier."""
        return not self._partners[a][b]

    def _block(self, block: ir.Block, open: _Open) -> _Open:
        run: ir.Block = []
        for node in block:
            if node in self.holders:
                open, run = self._holder(node, self._run(run, open)), []
            else:
                run.append(node)
        open = self._run(run, open)
        # Other items go on after one has returned, so only a `Leave` ends the flow.
        return frozenset() if block and isinstance(block[-1], ir.Leave) else open

    def _run(self, run: ir.Block, open: _Open) -> _Open:
        if not run:
            return open
        if run[0] not in self.of:
            self.of.update(dict.fromkeys(ir.walk(run), self._count))
            self._count += 1
        phase = self.of[run[0]]
        open |= {(phase, False)}
        for other, has_looped in open:
            has_looped = has_looped or self._partners[phase].get(other, False)
            self._partners[phase][other] = self._partners[other][phase] = has_looped
        for node in ir.walk(run) if self.holders else ():
            if isinstance(node, ir.Leave) and node.target in self.holders:
                self._exits[node.target] |= open
        return open

    def _holder(self, node: ir.Node, open: _Open) -> _Open:
        if not node.effects.repeats:
            ends = [self._block(block, open) for block in node.blocks]
            return self._exits[node].union(*ends)
        while not (again := {(phase, True) for phase, _ in self._block(node.blocks[0], open)}) <= open:
            open |= again
        return self._exits[node] | open if isinstance(node, ir.For) else self._exits[node]
