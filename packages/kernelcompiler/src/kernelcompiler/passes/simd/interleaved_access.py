"""Interleaved access: an item uses elements that lie together, as a struct's fields or a small matrix do."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeAlias

from ... import ir
from ...analysis.offsets import Offsets
from .cost_model import CostModels
from .regions import rewrite_regions
from .schedule import Schedule, VectorLayout
from .strip_mining import LEAST_LANES, MAX_TRANSFER, can_transfer

_Group: TypeAlias = dict[ir.Load | ir.Store, int]
"""Accesses in program order, each with the constant by which its offset differs from the others'."""

_MAX_SHUFFLED = 4
"""Up to this many elements from lane to lane, shuffling each field out beats a transposition."""


def combine_accesses(kernel: ir.Kernel, schedule: Schedule, costs: CostModels) -> ir.Kernel:
    """Where items lie far apart, move each one's group of accesses as one vector, by way of a `Transfer`."""

    def combine(region: ir.Kernel, layout: VectorLayout, _: bool) -> ir.Kernel:
        chosen: list[_Group] = []
        for group in _groups(region.body) if layout.lanes >= LEAST_LANES else ():
            if can_transfer(first := next(iter(group)), schedule.machine) and _runs_forward(first.buffer):
                if not abs(costs[region.body].strides(first.args[0])[0]) <= _MAX_SHUFFLED:
                    chosen += _pieces(group, min(layout.lanes, MAX_TRANSFER))
        return _Combiner(chosen).kernel(region) if chosen else region

    return rewrite_regions(kernel, schedule, combine)


def _runs_forward(buffer: ir.Buffer) -> bool:
    """Whether a group that fits anywhere in the buffer fits at offset 0, where idle lanes load."""
    return all(stride.value >= 0 for _, stride in buffer.geometry if isinstance(stride, ir.Const))


def neighbourhoods(body: ir.Block) -> dict[ir.Node, tuple[int, int]]:
    """For some loads, how many elements before and after their own the item is sure to load too."""
    return {
        node: (at - min(group.values()), max(group.values()) - at)
        for group in _groups(body)
        for node, at in group.items()
        if isinstance(node, ir.Load)
    }


def _groups(body: ir.Block) -> Iterator[_Group]:
    """Several loads that could all be made at the first of them, or stores that stand in a row."""
    offsets = Offsets()
    for block in (body, *(block for node in ir.walk(body) for block in node.blocks)):
        for _, run in itertools.groupby(block, _kind_of_run):
            found: defaultdict[object, _Group] = defaultdict(dict)
            for node in run:
                if isinstance(node, ir.Load | ir.Store) and node.type is node.buffer.element:
                    offset = offsets[node.args[0]]
                    found[node.buffer, offset.varying][node] = offset.constant
            # Stores at unrelated offsets might be to one element, so they must keep their order.
            if len(found) == 1 or not isinstance(node, ir.Store):
                yield from (group for group in found.values() if len(group) > 1)


def _kind_of_run(node: ir.Node) -> object:
    if isinstance(node, ir.Store):
        return node.buffer, node.type
    return None if node.effects.in_registers or node.effects.only_reads else node


def _pieces(group: _Group, longest: int) -> Iterator[_Group]:
    """Those parts of a group that fit a vector and fill enough of it. Stores must leave no gap."""
    is_store, places = isinstance(next(iter(group)), ir.Store), sorted(set(group.values()))
    while places:
        near = [
            at for k, at in enumerate(places[:longest]) if at - places[0] <= (k if is_store else longest - 1)
        ]
        places = places[len(near) :]
        if len(near) >= max(2, (near[-1] - near[0] + 1) / 3):
            yield {node: at - near[0] for node, at in group.items() if at in near}


class _Combiner(ir.Rewriter):
    def __init__(self, chosen: list[_Group]) -> None:
        super().__init__()
        self.members: dict[ir.Node, tuple[_Group, ir.Buffer]] = {}
        for group in chosen:
            length = 1 << max(group.values()).bit_length()
            copy = ir.Buffer("", ir.Space.PRIVATE, next(iter(group)).buffer.element, length)
            self.members.update(dict.fromkeys(group, (group, copy)))

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Load | ir.Store) or node not in self.members:
            return self.copy(node)
        builder, (group, copy) = self.builder, self.members[node]
        first, *_, last = group
        position, count = ir.const(ir.I32, group[node]), ir.const(ir.I32, max(group.values()) + 1)
        if isinstance(node, ir.Store):
            builder.emit(ir.Store(copy, position, self.value(node.args[1])))
        if node is (last if isinstance(node, ir.Store) else first):
            lowest = builder.op("add", self.value(node.args[0]), -group[node])
            builder.emit(ir.Transfer(copy, node.buffer, isinstance(node, ir.Store), lowest, count))
        return builder.emit(ir.Load(copy, position, node.type)) if isinstance(node, ir.Load) else None
