"""Refilling lanes: one whose item has left a long, uneven loop takes the next item, while the others go on.

The body becomes three stages, which the writer runs for whichever lanes are ready: a `Scope` with all that
comes before the loop, the `Loop`, and a `Scope` with the rest. Only variables pass from one to another.

*Flattening* does the same for the trips of a loop around the uneven one. The stages then make one loop.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from ... import ir
from ...analysis.uniformity import analyse
from .cost_model import size_of, trips
from .flow import Flow
from .regions import rewrite_regions
from .schedule import Schedule, VectorLayout

_FEW_TRIPS = 16
_Path: TypeAlias = list[tuple[ir.Block, int]]
"""The place of a loop, and before that those of the branches and scopes around it, outermost first."""


def main_loop(kernel: ir.Kernel, body: ir.Block) -> ir.Node | None:
    """The largest loop that is in no other, if items leave it at different times."""
    if len(kernel.extents) > 1 or not _paths(body):
        return None
    return loop if _is_uneven(loop := _node(_main_path(body)), kernel, body) else None


def _is_uneven(loop: ir.Node, kernel: ir.Kernel, body: ir.Block) -> bool:
    return (trips(loop) or _FEW_TRIPS) >= _FEW_TRIPS and analyse(replace(kernel, body=body)).diverges(loop)


def needs_step(kernel: ir.Kernel, body: ir.Block) -> bool:
    """Whether much of the main loop is cheap only if lanes hold neighbours, or are at the same trip."""
    stages, path = _stages(body), _main_path(body)
    accesses, operations = _irregular(Flow(kernel, body, ()), _node(path))
    refilled = _irregular(Flow.of_stages(kernel, stages), stages[1])
    return refilled[0] > accesses or refilled[1] > 1.5 * operations


def _irregular(flow: Flow, loop: ir.Node) -> tuple[int, int]:
    """The numbers of its gathers and scatters, and of its operations on vectors."""
    nodes = list(ir.walk([loop]))
    accesses = sum(flow.stride(node.args[0]) is None for node in nodes if isinstance(node, ir.Access))
    return accesses, sum(flow.stride(node) is None for node in nodes if isinstance(node, ir.Op))


def _main_path(body: ir.Block) -> _Path:
    return max(_paths(body), key=lambda path: size_of(_node(path).blocks[0]))


def _paths(block: ir.Block) -> list[_Path]:
    found: list[_Path] = []
    for place, node in enumerate(block):
        if node.effects.repeats:
            found.append([(block, place)])
        elif not isinstance(node, ir.Unlikely):
            found += ([(block, place), *path] for nested in node.blocks for path in _paths(nested))
    return found


def _node(path: _Path) -> ir.Node:
    block, place = path[-1]
    return block[place]


def nested_loops(kernel: ir.Kernel, body: ir.Block) -> tuple[ir.Node, ir.Node] | None:
    """The largest loop and the largest in that, if items leave the inner one at different times."""
    if not _paths(body) or not _paths((outer := _node(_main_path(body))).blocks[0]):
        return None
    inner = _node(_main_path(outer.blocks[0]))
    return (outer, inner) if _is_uneven(inner, kernel, body) else None


def make_stages(kernel: ir.Kernel, schedule: Schedule) -> ir.Kernel:
    def change(region: ir.Kernel, layout: VectorLayout, _: bool) -> ir.Kernel:
        if layout.refills:
            return replace(region, body=_stages(region.body))
        loops = nested_loops(region, region.body) if layout.flattens else None
        return _Flattener(loops[0]).kernel(region) if loops else region

    return rewrite_regions(kernel, schedule, change)


def _stages(body: ir.Block) -> ir.Block:
    stager = _Stager(_main_path(body), builder := ir.Builder())
    with builder.inside(builder.emit(ir.Scope([])).blocks[0]):
        stager.before()
    with builder.inside((loop := builder.emit(ir.Loop([]))).blocks[0]):
        stager.trip(loop)
    with builder.inside(builder.emit(ir.Scope([])).blocks[0]):
        stager.after()
    return builder.block


def _count(builder: ir.Builder, counter: ir.Var, stop: ir.Value, exit: ir.Loop | ir.Scope) -> ir.Value:
    """The next value of a `For`, which leaves `exit` if there is none."""
    with builder.when(builder.op("le", stop, value := builder.read(counter))):
        builder.emit(ir.Leave(exit))
    builder.assign(counter, builder.op("add", value, 1))
    return value


class _Flattener(ir.Rewriter):
    def __init__(self, outer: ir.Node) -> None:
        super().__init__()
        self.outer = outer

    def node(self, node: ir.Node) -> ir.Node | None:
        if node is not self.outer:
            return self.copy(node)
        builder, limits, is_new = self.builder, self.values(node.args), ir.Var(ir.BOOL, "is_new")
        stager = _Stager(_main_path(node.blocks[0]), builder)
        stager.mapped.update(self.mapped)
        builder.assign(is_new, ir.TRUE)
        if isinstance(node, ir.For):
            builder.assign(counter := ir.Var(node.type, "counter"), limits[0])
            stager.saved[node] = ir.Var(node.type)
        stager.exits[node] = flat = builder.emit(ir.Loop([]))
        with builder.inside(flat.blocks[0]):
            with builder.when(builder.read(is_new)):
                builder.assign(is_new, ir.FALSE)
                if isinstance(node, ir.For):
                    stager.mapped[node] = _count(builder, counter, limits[1], flat)
                    builder.assign(stager.saved[node], stager.mapped[node])
                stager.before()
            with builder.inside((trip := builder.emit(ir.Scope([]))).blocks[0]):
                with builder.inside((left := builder.emit(ir.Scope([]))).blocks[0]):
                    stager.trip(left)
                    if not ir.ends(builder.block):
                        builder.emit(ir.Leave(trip))
                builder.assign(is_new, ir.TRUE)
                stager.after()
        return None


class _Stager(ir.Rewriter):
    """Emits what comes before the loop at a path, one trip of it, and what comes after, in that order."""

    def __init__(self, path: _Path, builder: ir.Builder) -> None:
        super().__init__(builder)
        self.path, self.loop = path, _node(path)
        self.around = [block[place] for block, place in path[:-1]]
        self.depth = ir.Var(ir.I32, "depth")
        """In how many of the constructs around the loop the item goes on."""
        self.counter = ir.Var(self.loop.type if isinstance(self.loop, ir.For) else ir.I32, "counter")
        early = {node for block, place in path for node in block[:place]}
        self.rest = [node for block, place in path for node in block[place + 1 :]]
        late = ir.walk([self.loop, *self.rest])
        self.saved = {arg: ir.Var(arg.type) for node in late for arg in node.args if arg in early}
        self.exits: dict[ir.Node, Any] = {}
        """What to leave in place of each of these constructs."""

    def node(self, node: ir.Node) -> ir.Node | None:
        builder = self.builder
        if isinstance(node, ir.Leave) and node.target in self.exits:
            if node.target in self.around:
                builder.assign(self.depth, self.around.index(node.target))
            return builder.emit(ir.Leave(self.exits[node.target]))
        result = self.copy(node)
        if isinstance(node, ir.Value) and isinstance(result, ir.Value) and node in self.saved:
            builder.assign(self.saved[node], result)
        return result

    def before(self, depth: int = 0) -> None:
        builder, (block, place) = self.builder, self.path[depth]
        builder.assign(self.depth, depth)
        self.block(block[:place])
        if ir.ends(builder.block):
            return
        if (node := block[place]) is self.loop:
            if node.args:
                builder.assign(self.counter, self.value(node.args[0]))
            return
        copy = self.exits[node] = builder.emit(ir.clone(node, self.values(node.args)))
        for old, new in zip(node.blocks, copy.blocks):
            with builder.inside(new):
                self.before(depth + 1) if old is self.path[depth + 1][0] else self.block(old)

    def trip(self, exit: ir.Loop | ir.Scope) -> None:
        builder, loop = self.builder, self.loop
        self.exits.update(dict.fromkeys([loop, *self.around], exit))
        self._restore([loop])
        if self.around:
            with builder.when(builder.op("ne", builder.read(self.depth), len(self.around))):
                builder.emit(ir.Leave(exit))
        if loop.args:
            self.mapped[loop] = _count(builder, self.counter, self.value(loop.args[1]), exit)
        self.block(loop.blocks[0])

    def after(self, depth: int = 0) -> None:
        builder, (block, place) = self.builder, self.path[depth]
        self._restore(() if depth else self.rest)
        if depth < len(self.around):
            with builder.when(builder.op("lt", ir.const(ir.I32, depth), builder.read(self.depth))):
                del self.exits[block[place]]
                self.mapped[block[place]] = scope = builder.emit(ir.Scope([]))
                with builder.inside(scope.blocks[0]):
                    self.after(depth + 1)
        self.block(block[place + 1 :])

    def _restore(self, nodes: Sequence[ir.Node]) -> None:
        used = (arg for node in ir.walk(list(nodes)) for arg in node.args if arg in self.saved)
        for value in dict.fromkeys(used):
            self.mapped[value] = self.builder.read(self.saved[value])
