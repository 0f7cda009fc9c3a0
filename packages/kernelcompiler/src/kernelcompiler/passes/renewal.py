"""The start of each array that the kernel made with no fill. One call in a loop has one buffer for all."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable

from .. import ir
from ..analysis.uniformity import Level, Uniformity, analyse

_ORDERING: dict[type[ir.Node], Callable[[ir.Node], bool]] = {
    ir.Barrier: lambda node: node.effects.orders and node.effects.waits_for_group,
    ir.SubGroupBarrier: lambda node: node.effects.orders and node.effects.convergent,
}
"""Each kind of barrier, the wider first, with the test for nodes that order as much."""


def start_arrays(kernel: ir.Kernel, zero: bool) -> ir.Kernel:
    """Leave only the `Renew`s of local buffers that the whole group reaches, after any barrier they need.

    The others move to the kernel's start, as do those that run only once.
    Those of private buffers stay. `zero` says whether the `Renew`s will become stores.
    """
    if not renews_local(kernel):
        return kernel
    starts = _Starts(kernel, zero)
    kernel = starts.kernel(kernel)
    return dataclasses.replace(kernel, body=[*starts.first.values(), *kernel.body])


def renews_local(kernel: ir.Kernel) -> bool:
    return any(isinstance(n, ir.Renew) and n.buffer.space is ir.Space.LOCAL for n in ir.walk(kernel.body))


class _Starts(ir.Rewriter):
    def __init__(self, source: ir.Kernel, zero: bool) -> None:
        super().__init__()
        self.source, self.zero = source, zero
        self.first: dict[ir.Buffer, ir.Renew] = {}
        self.around: list[ir.Node] = []

    @functools.cached_property
    def uniformity(self) -> Uniformity:
        return analyse(self.source)

    @functools.cached_property
    def early(self) -> dict[type[ir.Node], set[ir.Node]]:
        """The `Renew`s that need each kind of barrier."""
        return {kind: _Uses(self.source.body, orders).early for kind, orders in _ORDERING.items()}

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Renew):
            self.around.append(node)
            result = self.copy(node)
            self.around.pop()
            return result
        if node.buffer.space is ir.Space.PRIVATE or self._order(node):
            self.copy(node)
        else:
            self.first[node.buffer] = ir.clone(node, ())
        return None

    def _order(self, node: ir.Renew) -> bool:
        """In a loop, wait for any item that may still use the last array. Gives whether all get here."""
        loops: ir.Block = [outer for outer in self.around if outer.effects.repeats]
        if not loops:
            return False
        parting = [outer for outer in self.around if self.uniformity.diverges(outer, Level.GROUP)]
        nearby = list(ir.walk((parting or loops)[-1:]))
        # Items share the array only as widely as they meet in there, and a wider barrier may be invalid.
        met = [kind for kind, orders in _ORDERING.items() if any(map(orders, nearby))]
        if not parting and not (met and self.zero):  # A `Fill` would wait for the group by itself.
            met = [ir.Barrier]
        if met and node in self.early[met[0]]:
            self.builder.emit(met[0]())
        return not parting or self._meets(nearby[nearby.index(node) :])

    def _meets(self, following: list[ir.Node]) -> bool:
        """Whether items get to a collective before any can leave. They must then be together already."""
        for node in following:
            if node.effects.waits_for_group:
                return True
            if isinstance(node, ir.Leave) and node.target in self.around:
                break
        return False


class _Uses:
    """Follows which local buffers may have been used since the last node that `orders`."""

    def __init__(self, body: ir.Block, orders: Callable[[ir.Node], bool]) -> None:
        self.early: set[ir.Node] = set()
        """The `Renew`s of such a buffer."""
        self._orders = orders
        self._at: dict[ir.Node, set[ir.Buffer]] = defaultdict(set)
        """At the start of each loop's block."""
        self._past: dict[ir.Node, set[ir.Buffer]] = defaultdict(set)
        """At the `Leave`s of each target."""
        self._is_settled = False
        while not self._is_settled:
            self._is_settled = True
            self._block(body, set())

    def _block(self, block: ir.Block, used: set[ir.Buffer]) -> set[ir.Buffer]:
        for node in block:
            if self._orders(node):
                used = set()
            if isinstance(node, ir.Renew):
                self.early.update([node] * (node.buffer in used))
            elif node.effects.accesses and not isinstance(node, ir.Fill):  # That ends with a barrier.
                used = used | {buffer for buffer in node.buffers_used if buffer.space is ir.Space.LOCAL}
            elif isinstance(node, ir.Leave):
                self._past[node.target] |= used
                used = set()
            elif node.blocks:
                used = self._construct(node, used) | self._past[node]
        return used

    def _construct(self, node: ir.Node, used: set[ir.Buffer]) -> set[ir.Buffer]:
        if isinstance(node, ir.If | ir.Scope):
            return set().union(*(self._block(block, used) for block in node.blocks))
        start = used | self._at[node]
        self._at[node] = start | self._block(node.blocks[0], start)
        self._is_settled &= self._at[node] == start
        return self._at[node] if isinstance(node, ir.For) else set()
