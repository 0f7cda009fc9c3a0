"""What the items of one thread have in common, when it runs several side by side."""

from typing import NamedTuple

from ... import ir
from .nodes import Unlikely

AXES = 0b111
"""A dependence is a bit for each axis whose id a value depends on, and this further bit:"""
IRREGULAR = 0b1000
"""Neighbouring items may often disagree, as they do on what they load or on a remainder."""

_SMOOTH = frozenset(("add", "sub", "neg", "mul", "min", "max", "cast", "select"))


class _Place(NamedTuple):
    alone: frozenset[ir.Node] | None
    """Where each item runs by itself, the constructs that it has entered so. Else None."""
    split: ir.Node | None
    """The outermost enclosing node that more work follows, or that items cannot enter together."""
    to_the_end: bool = False
    """Whether the items never meet again."""
    in_loop: bool = False
    """There, sooner or later, items would disagree on a comparison, with much work done."""


class Sharing:
    """Sorts a kernel's constructs, for items that differ along the `tiled` axes.

    Until the first write, a thread can give up and start again with one item at a time. So it may bet
    that its items pass their checks, and that they agree on a comparison of indices.
    """

    def __init__(self, kernel: ir.Kernel, tiled: int) -> None:
        self._tiled = tiled
        self._dependence: dict[ir.Node | ir.Var, int] = {}
        self.serial: set[ir.Node] = set()
        """Constructs that the items run one after another."""
        self.splits: set[ir.Node] = set()
        """Nodes from which each item runs by itself to the end of the kernel."""
        self.bets: set[ir.Node] = set()
        self._changed = True
        while self._changed:
            self._changed = self._written = False
            self.bets.clear()
            self._block(kernel.body, _Place(None, None))

    def dependence(self, thing: ir.Node | ir.Var) -> int:
        return 1 << thing.axis if isinstance(thing, ir.Id) else self._dependence.get(thing, 0)

    def _block(self, block: ir.Block, place: _Place) -> None:
        for node in block:
            if node in self.splits and place.alone is None:
                place = _Place(frozenset(), None, to_the_end=True)
            continues = node is not block[-1] or isinstance(node, ir.Loop | ir.For) or node in self.serial
            self._node(node, place._replace(split=node) if continues and place.split is None else place)

    def _node(self, node: ir.Node, place: _Place) -> None:
        dependence = 0
        for arg in node.args:
            dependence |= self.dependence(arg)
        if isinstance(node, ir.Value):
            self._learn(node, self._result(node, dependence))
        if isinstance(node, ir.Assign):
            self._learn(node.var, dependence | (0 if place.alone is None else self._tiled | IRREGULAR))
        elif node.blocks:
            self._construct(node, dependence, place)
        elif place.alone is not None and not place.to_the_end:
            if isinstance(node, ir.Return):
                self._add(self.splits, place.split)
            elif isinstance(node, ir.Leave) and node.target not in place.alone:
                self._add(self.serial, node.target)
        self._written |= _writes(node)

    def _result(self, node: ir.Value, dependence: int) -> int:
        if isinstance(node, ir.Read):
            return self.dependence(node.var)
        if isinstance(node, ir.Atomic) or (
            isinstance(node, ir.Load) and node.buffer.space is ir.Space.PRIVATE
        ):
            return AXES | IRREGULAR
        return dependence if not dependence or self._is_smooth(node) else dependence | IRREGULAR

    def _is_smooth(self, node: ir.Value) -> bool:
        if not isinstance(node, ir.Op) or (node.op == "mul" and all(map(self.dependence, node.args))):
            return False
        return node.type is ir.BOOL or (node.op in _SMOOTH and node.type in (ir.I32, ir.I64))

    def _construct(self, node: ir.Node, dependence: int, place: _Place) -> None:
        if isinstance(node, ir.Loop | ir.For):
            place = place._replace(in_loop=True)
            self._written = self._written or any(map(_writes, ir.walk(node.blocks[0])))
        if place.alone is None and node not in self.serial:
            may_bet = isinstance(node, ir.If) and not self._written
            if may_bet and isinstance(node, Unlikely):
                self.bets.add(node)
                return
            if dependence & self._tiled:
                if may_bet and not dependence & IRREGULAR and not place.in_loop:
                    self.bets.add(node)
                else:
                    self._add(self.serial, node)
                    return
        if place.alone is not None or node in self.serial:
            place = place._replace(alone=(place.alone or frozenset()) | {node})
        before = after = self._written
        for block in node.blocks:
            self._written = before
            self._block(block, place)
            after |= self._written
        self._written = after

    def _learn(self, thing: ir.Node | ir.Var, dependence: int) -> None:
        known = self.dependence(thing)
        if dependence & ~known:
            self._dependence[thing] = known | dependence
            self._changed = True

    def _add(self, nodes: set[ir.Node], node: ir.Node | None) -> None:
        assert node is not None
        self._changed |= node not in nodes
        nodes.add(node)


def _writes(node: ir.Node) -> bool:
    if isinstance(node, ir.Store):
        return node.buffer.space is not ir.Space.PRIVATE
    return isinstance(node, ir.Atomic) or (isinstance(node, ir.Report) and node.site.error is None)
