"""Asking early for what a later trip will load, where a launch has too few threads to hide the wait."""

from ... import ir
from ...analysis.intervals import bounds
from ...analysis.offsets import Offsets
from ..programs.memory import Path, paths
from .tuning import work

_LATENCY, _MAX_AHEAD = 1200, 8
"""The work that covers a load, and the most trips for that. A team's rows would fill the cache."""
_FEW_TRIPS = 32
_SECTOR = 32


def prefetch_trips(kernel: ir.Kernel) -> ir.Kernel:
    offsets, chosen = Offsets(), dict[object, tuple[ir.Node, ir.For, ir.Block]]()
    for path in paths(kernel.body):
        node = path[-1][1]
        if not (isinstance(node, ir.Load | ir.LoadVector) and node.buffer.source):
            continue
        place, size = offsets[node.args[0]], node.buffer.element.size
        key = node.buffer, place.varying, place.constant * size // _SECTOR
        if key not in chosen and (found := _moving(path)):
            step = offsets.coefficients(node.args[0]).get(found[0], _SECTOR)
            chosen |= {key: (node, *found)} if abs(step) * size >= _SECTOR else {}
    if not chosen:
        return kernel
    loads = {node: (loop, code) for node, loop, code in chosen.values()}
    return _Prefetcher(loads, 1 if kernel.team > 1 else _MAX_AHEAD).kernel(kernel)


def _moving(path: Path) -> tuple[ir.For, ir.Block] | None:
    """The innermost long loop around a load, and the operations from its counter to the offset.

    None unless each trip is sure to make the load if this one does. Then the address is a valid one.
    """
    around, load = [node for _, node in path[:-1]], path[-1][1]
    loop = next((node for node in reversed(around) if node.effects.repeats and not _is_short(node)), None)
    if type(loop) is not ir.For or ir.summarise([loop]).left - set(ir.walk(loop.blocks[0])):
        return None
    inner = around[around.index(loop) + 1 :]
    moving, unknown = set[ir.Node]([loop]), set[ir.Node]()
    for node in (nodes := list(ir.walk(loop.blocks[0]))):
        if not (node.effects.pure or node in inner) or not unknown.isdisjoint(node.args):
            unknown.add(node)
        elif not moving.isdisjoint(node.args):
            moving.add(node)
    is_steady = all(node not in moving and node not in unknown for node in inner)
    if not is_steady or load.args[0] not in moving or ir.summarise(inner[:1]).left.intersection(inner):
        return None
    wanted = set[ir.Node](load.args)
    for node in reversed(nodes):
        wanted.update(node.args if node in wanted else ())
    return loop, [node for node in nodes if node in wanted and node in moving]


def _is_short(loop: ir.Node) -> bool:
    return isinstance(loop, ir.For) and (ends := bounds(loop))[1] - ends[0] < _FEW_TRIPS


class _Prefetcher(ir.Rewriter):
    def __init__(self, loads: dict[ir.Node, tuple[ir.For, ir.Block]], most: int) -> None:
        super().__init__()
        self.loads = loads
        self.ahead = {loop: min(-(-_LATENCY // work(loop.blocks[0])), most) for loop, _ in loads.values()}

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Load | ir.LoadVector) and node in self.loads:
            (loop, code), builder = self.loads[node], self.builder
            ahead = self.ahead[loop]
            left = builder.op("sub", builder.op("sub", self.value(loop.args[1]), 1), self.value(loop))
            later = ir.Rewriter(builder)
            later.mapped = self.mapped | {
                loop: builder.op("add", self.value(loop), builder.op("min", left, ahead))
            }
            later.block(code)
            builder.emit(ir.Prefetch(node.buffer, later.value(node.args[0])))
        return self.copy(node)
