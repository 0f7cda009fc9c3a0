"""What the items of a coarsened thread do together, when it runs them side by side."""

from typing import NamedTuple

from ... import ir
from ...analysis.strides import Strides


class _Nesting(NamedTuple):
    alone: frozenset[ir.Node] | None
    """Where each item runs by itself, the constructs that it has entered so. Else None."""
    split: ir.Node | None
    """The outermost enclosing node that more work follows, or that items cannot enter together."""
    to_the_end: bool = False
    """Whether the items never meet again."""
    in_loop: bool = False
    """There, sooner or later, items would disagree on a comparison, with much work done."""


class CoarseningPlan:
    """Sorts a kernel's constructs, for items that differ along the `tiled` axes.

    Until the first write, a thread can give up and start again with one item at a time. So it may
    speculate that its items pass their checks, and that they agree on a comparison of indices.
    """

    def __init__(self, kernel: ir.Kernel, tiled: int) -> None:
        self._tiled = tiled
        self.strides = Strides(kernel.body)
        """In which a variable that items assign by themselves depends on the `tiled` axes."""
        self.serial: set[ir.Node] = set()
        """Constructs that the items run one after another."""
        self.splits: set[ir.Node] = set()
        """Nodes from which each item runs by itself to the end of the kernel."""
        self.speculated: set[ir.Node] = set()
        self._changed = True
        while self._changed:
            self._changed = self._written = False
            self.speculated.clear()
            self._block(kernel.body, _Nesting(None, None))

    def _block(self, block: ir.Block, place: _Nesting) -> None:
        for node in block:
            if node in self.splits and place.alone is None:
                place = _Nesting(frozenset(), None, to_the_end=True)
            if node.effects.pure:
                continue
            continues = node is not block[-1] or isinstance(node, ir.Loop | ir.For) or node in self.serial
            self._node(node, place._replace(split=node) if continues and place.split is None else place)

    def _node(self, node: ir.Node, place: _Nesting) -> None:
        if isinstance(node, ir.Assign):
            self._changed |= place.alone is not None and self.strides.vary(node.var, self._tiled)
        elif node.blocks:
            self._construct(node, place)
        elif place.alone is not None and not place.to_the_end:
            if isinstance(node, ir.Return):
                self._add(self.splits, place.split)
            elif isinstance(node, ir.Leave) and node.target not in place.alone:
                self._add(self.serial, node.target)
        self._written |= _writes(node)

    def _construct(self, node: ir.Node, place: _Nesting) -> None:
        if isinstance(node, ir.Loop | ir.For):
            place = place._replace(in_loop=True)
            self._written = self._written or any(map(_writes, ir.walk(node.blocks[0])))
        if place.alone is None and node not in self.serial:
            may_speculate = isinstance(node, ir.If) and not self._written
            if may_speculate and isinstance(node, ir.Unlikely):
                self.speculated.add(node)
                return
            if any(self.strides[arg].axes & self._tiled for arg in node.args):
                if may_speculate and self.strides[node.args[0]].is_smooth and not place.in_loop:
                    self.speculated.add(node)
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

    def _add(self, nodes: set[ir.Node], node: ir.Node | None) -> None:
        assert node is not None
        self._changed |= node not in nodes
        nodes.add(node)


def _writes(node: ir.Node) -> bool:
    """Whether it would show if an item started again after it. Reporting an error twice does not."""
    if isinstance(node, ir.Store):
        return node.buffer.space is not ir.Space.PRIVATE
    return node.effects.observable and not (isinstance(node, ir.Report) and node.site.error)
