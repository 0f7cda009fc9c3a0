"""Where a program's own code runs.

A construct is *open* if the executor goes through it, step by step. Any other is *closed*: it lies whole
within a kernel of one item, a *serial step*. A number is the *device's* if it depends on memory, on a closed
construct or on an operation that the executor lacks. The rest are the executor's, and so are known without a
wait.
"""

from collections.abc import Collection
from typing import NamedTuple

from ... import ir
from .nests import axes_of
from .sizes import bound_of, is_invariant
from .unswitching import selectors

_STEPS = ir.Launch, ir.HostCall, ir.Result, ir.Length, ir.Exchange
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


def forced_open(block: ir.Block, heavy: Collection[ir.Node]) -> set[ir.Node]:
    """The constructs around the nodes that must stand outside any kernel: `heavy` ones, and launches."""
    found: set[ir.Node] = set()
    for node in (node for node in block if node not in heavy):
        inner = [each for nested in node.blocks for each in nested]
        found |= (deeper := forced_open(inner, heavy))
        if deeper or any(each in heavy or isinstance(each, _STEPS) for each in inner):
            found.add(node)
    return found


class Placement:
    """`heavy` are the nests that get a launch, and the `Allocate`s that must stand outside any kernel."""

    def __init__(self, body: ir.Block, heavy: Collection[ir.Node], executor: Executor) -> None:
        self.heavy, self.executor = {*heavy, *(n for n in ir.walk(body) if isinstance(n, _STEPS))}, executor
        self.summaries, self.forced = ir.Summaries(), forced_open(body, heavy)
        self.on_device: set[ir.Node | ir.Var] = set()
        self.steered: set[ir.Node] = set()
        """The open constructs that the device decides."""
        self.counted: set[ir.Node] = set()
        """The open `For`s of which the executor needs only the length, so that the device can repeat them."""
        self._selectors = selectors(body)
        count = -1
        while count < len(self.on_device):
            count = len(self.on_device)
            self._visit(body)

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
        if must_open or node not in self.on_device:
            for block in node.blocks:
                self._visit(block)
        is_scalar = self.on_device.isdisjoint(
            (*inside, *(arg for each in inside for arg in each.args))
        ) and not (node.effects.repeats or summary.effects.repeats or summary.effects.accesses)
        if not (must_open or is_scalar):
            self.on_device.update(inside, summary.assigned, summary.used)
        elif self.executor.steers and node in self.forced:
            self._steer(node, inside)

    def _steer(self, node: ir.Node, inside: ir.Block) -> None:
        """What a construct assigns is the device's, if that decides it or if its trips look alike."""
        exits = [each for each in inside if isinstance(each, ir.If) and node in self.summaries.of(each).left]
        is_even = node.effects.repeats and all(map(is_invariant, (v for n in inside for v in self._needs(n))))
        assigned = self.summaries.of(node).assigned.keys()
        if isinstance(node, ir.For) and is_even:
            self.counted.add(node)
            self.on_device.update(assigned - self._selectors, [node])
        elif is_even or not self.on_device.isdisjoint(arg for each in (node, *exits) for arg in each.args):
            self.steered.add(node)
            self.on_device.update(assigned)

    def _needs(self, node: ir.Node) -> tuple[ir.Value, ...]:
        """The numbers that the executor must have."""
        if node not in self.heavy or isinstance(node, ir.Exchange):
            return ()
        if isinstance(node, ir.Each):
            return tuple(loop.args[1] for loop in axes_of(node) if bound_of(loop) is None)
        return node.args[: node.step.head] if isinstance(node, ir.Launch) else node.args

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
