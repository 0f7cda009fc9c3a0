"""Prefetching gathers in scalar code, where the indices lie in order: `x[columns[k]]`, for a later `k`.

Processors overlap such loads by themselves, until the end of a row is mispredicted. It costs where `x` is in
the cache, so it is a form of its own.
"""

from ... import ir
from ...analysis.offsets import Offsets
from ...signature import Facts, Source
from .cost_model import CostModels
from .regions import laid_out, numbers, regions
from .schedule import Schedule, VectorLayout

_MAX_DEPTH = 6
_MAX_PREFETCHES = 4
_GUESSED_ROW = 16


def offer_prefetching(kernel: ir.Kernel, facts: Facts, schedule: Schedule, costs: CostModels) -> None:
    """Next to the scalar form: before it if an array is beyond the caches, and not if all are small."""
    forms, scalar, machine = [schedule.layouts, *schedule.rivals], [VectorLayout()], schedule.machine
    body = regions(kernel)[0].blocks[0]
    if (
        scalar not in forms
        or schedule.few_items
        or not schedule.item_cycles
        or not (gathers := _gathers(body, costs))
    ):
        return

    lengths = [length for load in gathers if (length := _length(load.buffer))]

    def is_over(limit: int) -> bool:
        return any(facts.prefers(source, limit // size + 1) for source, size in lengths)

    if is_over(least := 2 * machine.core_cache_bytes):
        place = forms.index(scalar) + (not is_over(machine.cache_bytes // 2))
        forms.insert(place, [VectorLayout(looks_ahead=True)])
        schedule.layouts, *schedule.rivals = forms
    else:  # The version for large arrays serves small ones too, but not the other way round.
        for source, size in lengths:
            facts.require(source, 0, least // size)


def _length(buffer: ir.Buffer) -> tuple[Source, int] | None:
    """That of its first axis, and about how many bytes each step along that covers."""
    extent, stride = buffer.geometry[0]
    step = max(abs(stride.value), 1) if isinstance(stride, ir.Const) else _GUESSED_ROW
    return (extent.source, step * buffer.element.size) if isinstance(extent, ir.Param) else None


def prefetch_gathers(kernel: ir.Kernel, schedule: Schedule, costs: CostModels) -> None:
    for region, layout in laid_out(kernel, schedule):
        if layout.looks_ahead:
            number = numbers(kernel)
            schedule.looked_ahead = {
                number[a]: number[b] for a, b in _gathers(region.blocks[0], costs).items()
            }


def _gathers(body: ir.Block, costs: CostModels) -> dict[ir.Load, ir.Load]:
    """Each load, with that of its index. One stands for a row of neighbours."""
    offsets, found = Offsets(), dict[object, tuple[ir.Load, ir.Load]]()
    for loop in (loop for loop in costs[body].loops if isinstance(loop, ir.For)):
        inside = set(ir.walk(loop.blocks[0]))
        loads = [node for node in loop.blocks[0] if isinstance(node, ir.Load) and node.buffer.geometry]
        indices = (load for load in loads if load.type.is_int and load.buffer.aligned)
        for source in (load for load in indices if offsets.step(load.args[0], loop, inside) == 1):
            for load in loads:
                if computed_from(load.args[0], source):
                    found.setdefault((load.buffer, offsets[load.args[0]].varying), (load, source))
    return dict(list(found.values())[:_MAX_PREFETCHES])


def computed_from(value: ir.Value, source: ir.Value, depth: int = _MAX_DEPTH) -> set[ir.Node]:
    """The source, and the operations and index checks that lead from it to a value. Empty if none do."""
    if value is source:
        return {source}
    args = value.args if isinstance(value, ir.Op) else value.args[: isinstance(value, ir.Index)]
    found = {node for arg in args if depth for node in computed_from(arg, source, depth - 1)}
    return found and found | {value}
