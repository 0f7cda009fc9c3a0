"""Strip mining, for loops in which each item walks along a row of its own.

Every trip would gather or scatter. Instead the loop runs in strips: each item's next few elements are loaded
at once, and transposed into a private array, where the trips find them side by side. Stores go the other way.
"""

from collections.abc import Iterator
from typing import TypeAlias

from ... import ir
from ...analysis.offsets import Offsets, at_trip
from ..alias_versioning import has_no_aliases
from .cost_model import CostModel, CostModels, is_near, trips
from .machine import Machine
from .regions import rewrite_regions
from .schedule import Schedule, VectorLayout

LEAST_LANES, MAX_TRANSFER = 4, 16
"""The fewest lanes that repay a transposition, and the most elements of an item that one moves."""
_FEW_TRIPS = 8
_Steps: TypeAlias = dict[ir.Load | ir.Store, int]
"""Accesses, with what each trip adds to their offsets."""


def strip_mine(kernel: ir.Kernel, schedule: Schedule, costs: CostModels) -> ir.Kernel:
    def in_strips(region: ir.Kernel, layout: VectorLayout, _: bool) -> ir.Kernel:
        if layout.lanes < LEAST_LANES:
            return region
        cost = costs[region.body]
        accesses = {
            loop: _movable(region, loop, dict(_along_rows(loop, cost, schedule.machine)))
            for loop in cost.loops
            if isinstance(loop, ir.For) and _runs_through(loop)
        }
        if schedule.machine.quick_gathers and layout.shape[1] == 1:
            accesses = {loop: steps for loop, steps in accesses.items() if not all(map(_can_gather, steps))}
        length = min(layout.lanes, MAX_TRANSFER)
        return _Strips(accesses, length).kernel(region) if any(accesses.values()) else region

    return rewrite_regions(kernel, schedule, in_strips)


def _can_gather(node: ir.Load | ir.Store) -> bool:
    return isinstance(node, ir.Load) and node.type.size >= 4


def _runs_through(loop: ir.For) -> bool:
    """Whether each item makes all its trips, with nothing that others could watch."""
    summary = ir.summarise(loop.blocks[0])
    effects = summary.effects
    if effects.stops or effects.orders or effects.convergent or summary.left - set(ir.walk(loop.blocks[0])):
        return False
    return loop.type.size >= 4 and (trips(loop) or _FEW_TRIPS) >= _FEW_TRIPS


def _along_rows(loop: ir.For, cost: CostModel, machine: Machine) -> Iterator[tuple[ir.Load | ir.Store, int]]:
    inside, offsets = set(ir.walk(loop.blocks[0])), Offsets()
    steps = (1,) if any(map(cost.varies, loop.args)) else (1, -1)
    for node in loop.blocks[0]:
        if isinstance(node, ir.Load | ir.Store) and can_transfer(node, machine):
            offset = node.args[0]
            if not is_near(cost.strides(offset)[0]) and (step := offsets.step(offset, loop, inside)) in steps:
                yield node, step


def can_transfer(node: ir.Load | ir.Store, machine: Machine) -> bool:
    buffer = node.buffer
    is_plain = buffer.aligned and node.type is buffer.element
    return is_plain and buffer.space is not ir.Space.PRIVATE and machine.masks(buffer.element)


def _movable(kernel: ir.Kernel, loop: ir.For, along_rows: _Steps) -> _Steps:
    """The loads that can be made early, and the stores that can be made late."""
    nodes = [node for node in ir.walk(loop.blocks[0]) if node.effects.accesses]
    is_apart = has_no_aliases(kernel, loop.blocks[0])

    def can_wait(store: ir.Store) -> bool:
        """Each trip may also load the element that it then stores, but no other of that buffer."""
        *before, last = (node for node in nodes if store.buffer in node.buffers_used)
        is_same = (
            isinstance(n, ir.Load) and (n.args[0], n.type) == (store.args[0], store.type) for n in before
        )
        return is_apart and store.buffer.space is ir.Space.GLOBAL and last is store and all(is_same)

    def family(buffer: ir.Buffer) -> object:
        return buffer if is_apart else buffer.space

    stores = [node for node in along_rows if isinstance(node, ir.Store) and can_wait(node)]
    others = (node for node in nodes if node.effects.observable and node not in stores)
    changed = {family(buffer) for node in others for buffer in node.buffers_used}
    loads = [node for node in along_rows if isinstance(node, ir.Load) and family(node.buffer) not in changed]
    movable: list[ir.Load | ir.Store] = [*loads, *stores]
    return {node: along_rows[node] for node in movable}


class _Strips(ir.Rewriter):
    def __init__(self, accesses: dict[ir.For, _Steps], length: int) -> None:
        super().__init__()
        self.accesses, self.length = accesses, length
        self.moved: dict[ir.Node, tuple[ir.Buffer, ir.Value]] = {}

    def node(self, node: ir.Node) -> ir.Node | None:
        builder = self.builder
        if node in self.moved:
            copy, position = self.moved.pop(node)
            if isinstance(node, ir.Load):
                return builder.emit(ir.Load(copy, position, copy.element))
            return builder.emit(ir.Store(copy, position, self.value(node.args[1])))
        if not isinstance(node, ir.For) or not self.accesses.get(node):
            return self.copy(node)
        self._strips(node)
        return None

    def _strips(self, loop: ir.For) -> None:
        builder, (start, stop) = self.builder, self.values(loop.args)
        with builder.when(builder.op("lt", start, stop)):
            # The trips are at different elements of one array, so their number cannot overflow.
            last = builder.op("add", builder.op("sub", stop, start), -1)
            count = builder.op("add", builder.op("shr", last, self.length.bit_length() - 1), 1)
            strips = builder.emit(ir.For(ir.const(count.type, 0), count, []))
            with builder.inside(strips.blocks[0]):
                self._strip(loop, builder.op("add", start, builder.op("mul", strips, self.length)), stop)

    def _strip(self, loop: ir.For, first: ir.Value, stop: ir.Value) -> None:
        builder, inside = self.builder, set(ir.walk(loop.blocks[0]))
        count = builder.op("min", builder.op("sub", stop, first), self.length)
        inner = ir.For(ir.const(count.type, 0), count, [])
        transfers, last = [], builder.op("add", count, -1)
        for access, step in self.accesses[loop].items():
            copy = ir.Buffer("", ir.Space.PRIVATE, access.buffer.element, self.length)
            counter = builder.op("add", first, last) if step < 0 else first
            lowest = at_trip(self, access.args[0], loop, inside, counter)
            transfers.append(ir.Transfer(copy, access.buffer, isinstance(access, ir.Store), lowest, count))
        builder.block += (transfer for transfer in transfers if not transfer.is_back)
        with builder.inside(builder.emit(inner).blocks[0]):
            for transfer, (access, step) in zip(transfers, self.accesses[loop].items()):
                self.moved[access] = transfer.buffer, builder.op("sub", last, inner) if step < 0 else inner
            self.mapped[loop] = builder.op("add", first, inner)
            self.block(loop.blocks[0])
        builder.block += (transfer for transfer in transfers if transfer.is_back)
