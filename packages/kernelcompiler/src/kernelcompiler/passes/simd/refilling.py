"""Refilling lanes: one whose item has left a long, uneven loop takes the next item, while the others go on.

The body becomes three stages, which the writer runs for whichever lanes are ready: a `Scope` with all that
comes before the loop, the `Loop`, and a `Scope` with the rest. Only variables pass from one to another.
"""

from dataclasses import replace
from typing import TypeAlias

from ... import ir
from ...analysis.uniformity import analyse
from .cost_model import size_of, trips
from .flow import Flow
from .regions import laid_out, with_blocks
from .schedule import Schedule

_FEW_TRIPS = 16
_Path: TypeAlias = list[tuple[ir.Block, int]]
"""The place of a loop, and before that those of the branches and scopes around it, outermost first."""


def main_loop(kernel: ir.Kernel, body: ir.Block) -> ir.Node | None:
    """The largest loop that is in no other, if items leave it at different times."""
    if len(kernel.extents) > 1 or not _paths(body):
        return None
    is_long = (trips(loop := _node(_main_path(body))) or _FEW_TRIPS) >= _FEW_TRIPS
    return loop if is_long and analyse(replace(kernel, body=body)).diverges(loop) else None


def needs_step(kernel: ir.Kernel, body: ir.Block) -> bool:
    """Whether much of the main loop is cheap only if lanes hold neighbours, or are at the same trip."""
    stages = _Stager(path := _main_path(body)).stages()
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


def make_stages(kernel: ir.Kernel, schedule: Schedule) -> ir.Kernel:
    for region, layout in laid_out(kernel, schedule):
        if layout.refills:
            return with_blocks(kernel, {region: (_Stager(_main_path(region.blocks[0])).stages(), [])})
    return kernel


class _Stager(ir.Rewriter):
    def __init__(self, path: _Path) -> None:
        super().__init__()
        self.path, self.loop = path, _node(path)
        self.around = [block[place] for block, place in path[:-1]]
        self.depth = ir.Var(ir.I32, "depth")
        """In how many of the constructs around the loop the item goes on."""
        self.counter = ir.Var(self.loop.type if isinstance(self.loop, ir.For) else ir.I32, "counter")
        early = {node for block, place in path for node in block[:place]}
        self.rest = [node for block, place in path for node in block[place + 1 :]]
        late = ir.walk([self.loop, *self.rest])
        self.saved = {arg: ir.Var(arg.type) for node in late for arg in node.args if arg in early}
        self.stage: ir.Node | None = None
        """None while the first is made."""

    def stages(self) -> ir.Block:
        builder = self.builder
        with builder.inside(builder.emit(ir.Scope([])).blocks[0]):
            self._before(0)
        self.stage = builder.emit(ir.Loop([]))
        with builder.inside(self.stage.blocks[0]):
            self._restore([self.loop])
            self._trip()
        with builder.inside((last := builder.emit(ir.Scope([]))).blocks[0]):
            self.stage = last
            self._restore(self.rest)
            self._after(0)
        return builder.block

    def _restore(self, nodes: ir.Block) -> None:
        for value in dict.fromkeys(arg for node in ir.walk(nodes) for arg in node.args if arg in self.saved):
            self.mapped[value] = self.builder.read(self.saved[value])

    def node(self, node: ir.Node) -> ir.Node | None:
        builder = self.builder
        if isinstance(node, ir.Leave) and node.target in self.around and not isinstance(self.stage, ir.Scope):
            builder.assign(self.depth, self.around.index(node.target))
            return builder.emit(ir.Leave(self.stage or self.mapped[node.target]))  # type: ignore[arg-type]
        if isinstance(node, ir.Leave) and node.target is self.loop:
            return builder.emit(ir.Leave(self.stage))  # type: ignore[arg-type]
        result = self.copy(node)
        if node in self.saved:
            builder.assign(self.saved[node], result)  # type: ignore[arg-type]
        return result

    def _before(self, depth: int) -> None:
        builder, (block, place) = self.builder, self.path[depth]
        builder.assign(self.depth, depth)
        self.block(block[:place])
        if ir.ends(builder.block):
            return
        if (node := block[place]) is self.loop:
            if node.args:
                builder.assign(self.counter, self.value(node.args[0]))
            return
        copy = self.mapped[node] = builder.emit(ir.clone(node, self.values(node.args)))
        for old, new in zip(node.blocks, copy.blocks):
            with builder.inside(new):
                self._before(depth + 1) if old is self.path[depth + 1][0] else self.block(old)

    def _trip(self) -> None:
        builder, loop = self.builder, self.loop
        if self.around:
            self._leave_unless(builder.op("eq", builder.read(self.depth), len(self.around)))
        if loop.args:
            self._leave_unless(
                builder.op("lt", counter := builder.read(self.counter), self.value(loop.args[1]))
            )
            builder.assign(self.counter, builder.op("add", counter, 1))
            self.mapped[loop] = counter
        self.block(loop.blocks[0])

    def _leave_unless(self, condition: ir.Value) -> None:
        with self.builder.when(self.builder.op("not", condition)):
            self.builder.emit(ir.Leave(self.stage))  # type: ignore[arg-type]

    def _after(self, depth: int) -> None:
        builder, (block, place) = self.builder, self.path[depth]
        if depth < len(self.around):
            with builder.when(builder.op("lt", ir.const(ir.I32, depth), builder.read(self.depth))):
                self.mapped[block[place]] = scope = builder.emit(ir.Scope([]))
                with builder.inside(scope.blocks[0]):
                    self._after(depth + 1)
        self.block(block[place + 1 :])
