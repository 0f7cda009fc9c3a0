"""Where a program's own code runs.

A construct is *open* if the executor goes through it, step by step. Any other is *closed*: it lies whole within
a kernel of one item, a *serial step*. A number is the *device's* if it depends on memory, on a closed construct or
on an operation that the executor lacks. The rest are the executor's, and so are known without a wait.
"""

from collections.abc import Collection
from typing import NamedTuple

from ... import ir

_STEPS = ir.Launch, ir.HostCall, ir.Result, ir.Length
_OF_INTEGERS = frozenset(
    "add sub mul neg abs floordiv mod min max shl shr and or xor not eq ne lt le select cast within".split()
) | {*ir.ops.OVERFLOW_TESTS}
_OF_UNSIGNED = frozenset("add sub mul and or xor not eq ne lt le select cast".split())
_OF_FLOATS = frozenset("add sub mul neg abs div sqrt floor ceil trunc rint eq ne lt le select cast".split())


class Executor(NamedTuple):
    """The traits of what is to run a plan."""

    optimize: bool = True
    floats: bool = True
    """Whether it computes with floats. If not, only with integers, and with few operations on u64."""
    is_immediate: bool = False
    """Whether a launch is over when it returns, so that its results and its errors cost no wait."""
    steers: bool = False
    """Whether the device can decide branches and loops by itself."""

    def computes(self, node: ir.Op) -> bool:
        types = {node.type, *(arg.type for arg in node.args)}
        if any(type.is_float for type in types):
            return self.floats and node.op in _OF_FLOATS and types.isdisjoint(ir.SHORT_FLOATS)
        return node.op in (_OF_UNSIGNED if ir.U64 in types else _OF_INTEGERS)


class Placement:
    """`heavy` are the nests that get a launch, and the other nodes that must stand outside any kernel."""

    def __init__(self, body: ir.Block, heavy: Collection[ir.Node], executor: Executor) -> None:
        self.heavy, self.executor = {*heavy, *(n for n in ir.walk(body) if isinstance(n, _STEPS))}, executor
        self.summaries = ir.Summaries()
        self.on_device: set[ir.Node | ir.Var] = set()
        self.forced: set[ir.Node] = set()
        """The constructs that must be open."""
        self._force(body)
        count = -1
        while count < len(self.on_device):
            count = len(self.on_device)
            self._visit(body)

    def is_open(self, node: ir.Node) -> bool:
        return bool(node.blocks) and node not in self.heavy and node not in self.on_device

    def _force(self, block: ir.Block) -> bool:
        """Those around a heavy node, and those that a jump to such a one leaves."""
        for node in block:
            if node.blocks and node not in self.heavy and [b for b in node.blocks if self._force(b)]:
                self.forced.add(node)
        return any(node in self.heavy or node in self.forced for node in block)

    def _visit(self, block: ir.Block) -> None:
        for node in block:
            if node in self.heavy:
                self.on_device.update(self.summaries.of(node).assigned, self.summaries.of(node).used)
            elif node.blocks:
                self._construct(node)
            elif self._is_devices(node):
                self.on_device.update([node, node.var] if isinstance(node, ir.Assign) else [node])

    def _construct(self, node: ir.Node) -> None:
        summary = self.summaries.of(node)
        inside = [*ir.walk([node])]
        must_open = node in self.forced or bool(summary.left.difference(inside))
        if node not in self.on_device:
            for block in node.blocks:
                self._visit(block)
        is_scalar = self.on_device.isdisjoint(
            (*inside, *(arg for each in inside for arg in each.args))
        ) and not (node.effects.repeats or summary.effects.repeats or summary.effects.accesses)
        if not (must_open or is_scalar):
            self.on_device.update(inside, summary.assigned, summary.used)

    def _is_devices(self, node: ir.Node) -> bool:
        if isinstance(node, ir.Read | ir.Assign):
            if node.var in self.on_device or (node.var.type.is_float and not self.executor.floats):
                return True
        elif isinstance(node, ir.Op):
            if not self.executor.computes(node):
                return True
        elif isinstance(node, ir.Check):
            if not self.executor.floats and any(arg.type.is_float for arg in node.args):
                return True
        else:
            return not isinstance(node, ir.Leave)
        return not self.on_device.isdisjoint(node.args)
