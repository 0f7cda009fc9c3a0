"""Decisions about caches: loop tiling, aligned and streaming stores, and software prefetching."""

from collections import Counter

from ... import ir
from ...analysis.offsets import Offsets
from .cost_model import AccessCost, CostModel, CostModels, is_computed_from, is_near
from .regions import laid_out, numbers, regions
from .schedule import LINE, Schedule

_TILE_CYCLES = 2000
"""The work in a tile that makes up for finding its corner."""
_MAX_LOADS = 4
_LEAVES = ir.Const, ir.Param, ir.Id
_MAX_DEPTH = 15


def choose_tiles(kernel: ir.Kernel, schedule: Schedule, costs: CostModels) -> None:
    if len(kernel.extents) == 1:
        return
    ((region, layout),) = laid_out(kernel, schedule)
    cost = costs[region.blocks[0]]
    if any(each.is_crossed for each in cost.accesses) and not cost.is_guess:
        schedule.tiles = "squares"
    schedule.tile_blocks = max(int(_TILE_CYCLES / (2 + cost.cycles * layout.parts)), 1)
    schedule.is_downward = cost.is_guess and cost.shares_columns


def align_stores(kernel: ir.Kernel, schedule: Schedule, costs: CostModels) -> None:
    """Whole cache lines are quickest. A dense store is the best to align, and else a struct's first field."""
    ((region, layout),) = laid_out(kernel, schedule)
    cost, offsets = costs[region.blocks[0]], Offsets()

    def rank(each: AccessCost) -> tuple[float, int]:
        return each.strides[0], offsets[each.node.args[0]].constant if each.strides[0] > 1 else 0

    known = [each for each in _outputs(cost) if is_computed_from(each.node.args[0], _LEAVES, _MAX_DEPTH)]
    if not (lead := min(known, key=rank, default=None)):
        return
    schedule.aligned_store = numbers(kernel)[lead.node], int(lead.strides[0])
    schedule.peels = layout.shape[0] >= layout.lanes and not cost.is_guess
    # Tall strips read few rows at a time, but only pay if they can write whole lines.
    fills_lines = lead.strides[0] == 1 and LINE // lead.node.type.size % layout.shape[0] == 0
    if schedule.tiles == "squares" and fills_lines:
        schedule.tiles = "strips"


def stream_stores(kernel: ir.Kernel, schedule: Schedule, costs: CostModels) -> None:
    """Non-temporal stores, for large outputs that the kernel does not read."""
    cost = costs[regions(kernel)[0].blocks[0]]
    read = Counter(each.node.buffer for each in cost.accesses if not isinstance(each.node, ir.Store))
    stores = [each.node for each in _outputs(cost) if each.node.buffer not in read]
    # They hold up gathers, and the loads of a stencil's rows from the outer caches.
    gathers = not all(is_near(each.strides[0]) or each.is_crossed for each in cost.accesses)
    has_rows = not all(isinstance(height, ir.Const) and height.value == 1 for height in kernel.extents[1:2])
    is_stencil = has_rows and max(read.values(), default=0) > _MAX_LOADS
    if (machine := schedule.machine).streams and stores and not gathers and not is_stencil:
        schedule.streamed = tuple(dict.fromkeys(map(ir.buffers(kernel).index, (s.buffer for s in stores))))
        # With its inputs, an output of this size would be out of the caches before anything read it.
        least = (machine.cache_bytes + machine.threads * machine.core_cache_bytes) // 2
        schedule.streaming_items = least // sum(store.type.size for store in stores)


def prefetch(kernel: ir.Kernel, schedule: Schedule, costs: CostModels) -> None:
    """In loops, only for the loads whose cache lines no other row of items, and no other trip, will use."""
    if kernel.team > 1:  # Rows are read in order, which the hardware follows.
        return
    axes, offsets, machine = min(len(kernel.extents), 2), Offsets(), schedule.machine

    def is_reused(each: AccessCost) -> bool:
        steps = offsets.coefficients(each.node.args[0]).items()
        return not all(each.strides[:axes]) or any(isinstance(v, ir.For) and is_near(by) for v, by in steps)

    loads = [
        each.node
        for region, layout in laid_out(kernel, schedule)
        for body in region.blocks
        if layout.lanes
        and not machine.follows_columns
        and any(node.effects.repeats for node in ir.walk(body))
        for each in costs[body].accesses
        if isinstance(each.node, ir.Load) and each.is_repeated and not is_reused(each)
    ]
    # After long loops, what a later block needs would be gone again. Groups load in bursts.
    suits_rows = kernel.group is not None or not (schedule.is_guess or machine.follows_rows)
    has_strips = any(
        isinstance(n, ir.Transfer) and not isinstance(n.args[1], ir.Const) for n in ir.walk(kernel.body)
    )
    schedule.prefetches = suits_rows or has_strips or bool(loads)
    schedule.prefetched_in_loops = tuple(map(numbers(kernel).__getitem__, loads)) if loads else ()


def _outputs(cost: CostModel) -> list[AccessCost]:
    """The stores that fill an array along x."""
    return [
        each
        for each in cost.accesses
        if isinstance(each.node, ir.Store) and each.node.buffer.space is ir.Space.GLOBAL
        if each.strides[0] in (1, 2, 3, 4) and not each.is_repeated and each.node.buffer.aligned
    ]
