"""The mapping of each region's items to the lanes of registers: across items, along their loops, or none."""

import copy
import math
from dataclasses import replace

from ... import ir
from ..collectives import sees_sub_groups
from . import refilling, waterfall
from .cost_model import SHORT, CostModel, CostModels, is_near, size_of, trips
from .estimates import Estimate
from .machine import Machine
from .regions import laid_out, regions
from .schedule import LINE, MAX_ITEMS, Schedule, Scheduled, VectorLayout

_MAX_SIZE = 1600
"""Of a body, in operations over all parts: compile time grows with it."""
_MAX_OPTIMISED = 4000
"""In nodes. The time of LLVM's optimisers grows faster than the code."""
_MAX_BRANCHES = 600
"""With checks. Each takes several blocks in vector code, and allocating registers is quadratic in those."""
_LEAST_GAIN, _SURE_GAIN = 0.45, 3.5
"""Between these estimates of what vectors gain, either form could be the quicker."""
_HEAVY_TRIP = 64
"""In operations."""
_SHARING = 8
"""The lanes of a waterfall loop."""
_SHORT_CHAIN = 24
"""Past this many operations, the processor no longer overlaps one block with the next by itself."""
_MAX_WIDENED, _MAX_LOOP = 96, 384
"""In operations over all parts: of a body that gets more parts to fill a cache line, and of a loop."""


def estimate_chunks(kernel: ir.Kernel, schedule: Schedule, costs: CostModels) -> None:
    """The thread pool batches chunks by their cost, and wakes no other thread for a cheap launch."""
    cost = costs[kernel.body]
    schedule.cycles, schedule.is_guess = cost.cycles, cost.is_guess
    schedule.group_vectors = -(-math.prod(kernel.group or ()) // max(_lanes(cost, schedule.machine), 1))


def map_sub_groups(kernel: ir.Kernel, schedule: Schedule) -> None:
    """A region that can tell which sub-group an item is in has no choice: each is one register."""
    if kernel.group is None or not schedule.machine.register_bytes:
        return
    if kernel.team > 1:
        schedule.layouts = [VectorLayout(schedule.team_lanes, (kernel.team, 1, 1), is_sub_group=True)]
        return
    lanes, width = schedule.machine.sub_group_size, kernel.group.x
    spans_rows = width % lanes != 0 and width < math.prod(kernel.group)
    for number, (region, _) in enumerate(laid_out(kernel, schedule)):
        if sees_sub_groups([region]):
            schedule.layouts[number] = VectorLayout(lanes, (lanes, 1, 1), spans_rows, is_sub_group=True)


def map_items_to_lanes(kernel: ir.Kernel, schedule: Schedule, costs: CostModels) -> None:
    """Vectorise each region across its items."""
    if sum(bool(node.blocks) or node.effects.fails for node in ir.walk(kernel.body)) > _MAX_BRANCHES:
        return
    for number, (region, layout) in enumerate(laid_out(kernel, schedule)):
        if layout.is_sub_group or not schedule.machine.register_bytes:
            continue
        cost = costs[region.blocks[0]]
        if kernel.group is None:
            extents = [extent.value if isinstance(extent, ir.Const) else None for extent in kernel.extents]
            schedule.layouts[number] = _free_layout(cost, schedule, extents)
        else:
            schedule.layouts[number] = _group_layout(cost, schedule.machine, kernel.group, bool(region.args))


def keep_items_apart(kernel: ir.Kernel, schedule: Schedule, costs: CostModels) -> None:
    """Go back to one item at a time in the regions where that seems quicker, and note the close calls."""
    rival = list(schedule.layouts)
    for number, (region, layout) in enumerate(laid_out(kernel, schedule)):
        body = region.blocks[0]
        if layout.is_sub_group or not layout.lanes or _is_plain(cost := costs[body]):
            continue
        estimate = Estimate(kernel, body, cost, schedule.machine, layout.lanes)
        if estimate.is_regular:
            continue
        schedule.item_cycles = estimate.scalar if kernel.group is None else 0
        is_scalar = estimate.scalar < estimate.vector
        if is_scalar:
            schedule.layouts[number] = VectorLayout()
        is_close = _LEAST_GAIN < estimate.scalar / estimate.vector < _SURE_GAIN
        if kernel.group is None and cost.is_guess and not (is_scalar or is_close):
            is_close, schedule.few_items = True, 2 * schedule.machine.threads * layout.items
        rival[number] = layout if is_scalar == is_close else VectorLayout()
    schedule.rivals = [rival] if rival != schedule.layouts else []


def refill_lanes(kernel: ir.Kernel, schedule: Schedule, costs: CostModels) -> None:
    """Only a heavy trip is sure to repay it, and only if it gains little from lanes that keep in step."""
    forms, body = [schedule.layouts, *schedule.rivals], regions(kernel)[0].blocks[0]
    plain = next((layout for (layout,) in forms if layout.lanes), None)
    if not plain or not (loop := refilling.main_loop(kernel, body)):
        return
    is_heavy = size_of(loop.blocks[0]) >= _HEAVY_TRIP
    has_exit = any(isinstance(node, ir.Leave) for node in ir.walk(loop.blocks[0]))
    parts = 2 if costs[body].size <= _MAX_SIZE and 2 * plain.lanes <= MAX_ITEMS else 1
    refilled = [VectorLayout(plain.lanes, (plain.lanes * parts, 1, 1), refills=True)]
    if has_exit and is_heavy and not refilling.needs_step(kernel, body):
        schedule.layouts, schedule.rivals = refilled, [form for form in forms if form != [plain]]
    elif has_exit or is_heavy:
        schedule.rivals.insert(0 if has_exit else len(forms), refilled)


def flatten_loops(kernel: ir.Kernel, schedule: Schedule, costs: CostModels) -> None:
    """Nearly every trip then does the outer loop's work too, so that must be the smaller part."""
    forms, body = [schedule.layouts, *schedule.rivals], regions(kernel)[0].blocks[0]
    plain = next((layout for (layout,) in forms if layout.lanes), None)
    if not plain or len(costs[body].loops) < 2 or not (loops := refilling.nested_loops(kernel, body)):
        return
    whole, inner = (size_of(loop.blocks[0]) for loop in loops)
    if 2 * inner > whole and any(isinstance(node, ir.Leave) for node in ir.walk(loops[1].blocks[0])):
        is_sure = inner >= _HEAVY_TRIP and not plain.refills and schedule.layouts == [plain]
        forms.insert(not is_sure, [plain._replace(refills=False, flattens=True)])
        schedule.layouts, *schedule.rivals = forms


def share_walks(kernel: ir.Kernel, schedule: Schedule, costs: CostModels) -> None:
    """Waterfall loops, if they leave no gather. At worst each lane has a turn, much as in scalar code."""
    forms, body = [schedule.layouts, *schedule.rivals], regions(kernel)[0].blocks[0]
    is_vectorised = schedule.item_cycles or schedule.layouts[0].lanes
    width = kernel.extents[0]
    if not (is_vectorised and costs[body].gathers_in_loops) or (
        isinstance(width, ir.Const) and width.value <= SHORT
    ):
        return
    keys = [(key, loop) for loop, found in waterfall.find_keys(kernel, body).items() for key in found]
    if not keys or any(waterfall.is_own(*pair) for pair in keys):
        return
    if not costs[waterfall.with_waterfalls(kernel, body).body].gathers_in_loops:
        lanes = min(_lanes(costs[body], schedule.machine), _SHARING)
        forms.insert(
            not any(waterfall.is_cell(key) for key, _ in keys),
            [VectorLayout(lanes, (lanes, 1, 1), waterfall=True)],
        )
        schedule.layouts, *schedule.rivals = forms


def _is_plain(cost: CostModel) -> bool:
    """A quick test for what vectors are sure to suit."""
    is_dense = all(each.strides[0] in (0, 1) and each.node.type.size >= 4 for each in cost.accesses)
    return is_dense and not cost.loops


def set_rivals_aside(kernel: ir.Kernel, schedule: Schedule, rivals: list[Scheduled]) -> None:
    """Keep the other layouts, for the backend to time. With fastmath they could round differently."""
    for layouts in () if kernel.fastmath else schedule.rivals:
        rivals.append(Scheduled(kernel, replace(copy.deepcopy(schedule), layouts=layouts, rivals=[])))


def map_loops_to_lanes(kernel: ir.Kernel, schedule: Schedule) -> None:
    """Where items run one at a time, the lanes are free for the trips of an item's own loops."""
    is_scalar = not any(layout.lanes for layout in schedule.layouts)
    schedule.vectorises_loops = is_scalar and sum(1 for _ in ir.walk(kernel.body)) <= _MAX_OPTIMISED


def _free_layout(cost: CostModel, schedule: Schedule, extents: list[int | None]) -> VectorLayout:
    """For a kernel whose items can be grouped at will. `extents` has those that are constants."""
    lanes, width = _lanes(cost, schedule.machine), extents[0]
    if all(extent == 1 for extent in extents):
        return VectorLayout()
    if len(extents) > 1 and width is not None and width <= SHORT:
        if width.bit_count() == 1:
            return VectorLayout(lanes, (min(width, lanes), max(lanes // width, 1), 1))
        lanes = min(lanes, 16)
        return VectorLayout(lanes, (width if width * cost.size <= _MAX_SIZE else 1, lanes, 1))
    crosses = any(each.is_crossed and isinstance(each.node, ir.Load) for each in cost.accesses)
    if schedule.transposes and crosses and not cost.loops:
        lanes = min(lanes, 16)
        if (rows := min(lanes, MAX_ITEMS // lanes)) * cost.size <= _MAX_SIZE // 4:
            return VectorLayout(lanes, (lanes, rows, 1))
    is_in_registers = bool(cost.loops) and not any(each.is_repeated for each in cost.accesses)
    is_square = len(extents) > 1 and (is_in_registers or cost.shares_columns)
    parts = _parts(cost, schedule.machine, lanes, is_square)
    return VectorLayout(lanes, (lanes, parts, 1) if is_square else (lanes * parts, 1, 1))


def _group_layout(
    cost: CostModel, machine: Machine, group: tuple[int, ...], is_limited: bool
) -> VectorLayout:
    lanes, (width, height, _) = _lanes(cost, machine), group
    if math.prod(group) == 1:
        return VectorLayout()
    if width < SHORT and width < math.prod(group):
        return VectorLayout(lanes, (lanes, 1, 1), spans_rows=True)
    lanes = min(lanes, 1 << (width - 1).bit_length())
    parts = _parts(cost, machine, lanes)
    if not cost.loops:  # Regions are short, so their own loop is a fair share of the work.
        parts = max(parts, min(MAX_ITEMS // lanes, 4 if 4 * cost.size <= _MAX_WIDENED else 2))
    across, down = math.gcd(1 if is_limited else parts, -(-width // lanes)), math.gcd(parts, height)
    if down > across or (down == across and cost.shares_columns):
        return VectorLayout(lanes, (lanes, down, 1))
    return VectorLayout(lanes, (lanes * across, 1, 1))


def _lanes(cost: CostModel, machine: Machine) -> int:
    """The vectorisation factor: a register of the widest elements that a fair share of the work is on."""
    gathers = not all(is_near(each.strides[0]) for each in cost.accesses)  # They are of 32 bits or more.
    rest = cost.widths.total() / 3
    if any(node.args[0].type is ir.I32 for node in cost.gathers_in_loops):
        return machine.register_bytes // 4  # The offsets are most of the work.
    for size in (8, 4, 2, 1):
        rest -= cost.widths[size]
        if rest < 0 or (size == 4 and gathers):
            return machine.register_bytes // size
    return machine.register_bytes // 4


def _parts(cost: CostModel, machine: Machine, lanes: int, is_square: bool = False) -> int:
    """The interleave count: how many registers of items run at once, to hide each other's latency."""
    loops = [loop for loop in cost.loops if (trips(loop) or math.inf) > 8]
    strides = [each.strides[0] for each in cost.accesses]
    # Items that leave a loop at different times wait for the last of their block.
    is_ragged = any(isinstance(loop, ir.Loop) or any(map(cost.varies, loop.args)) for loop in loops)
    streams_only = all(stride in (0, 1) for stride in strides) and cost.ops.total() <= _SHORT_CHAIN
    parts = 2 if is_ragged and not is_square else 4 if loops else 1 if streams_only else 2
    if not loops:  # A block of narrow elements should fill a cache line.
        sizes = (each.node.type.size * abs(each.strides[0]) for each in cost.accesses)
        narrowest = min((size for size in sizes if size >= 1), default=LINE)
        while parts < 4 and parts * lanes * narrowest < LINE and parts * cost.size <= _MAX_WIDENED:
            parts *= 2
    strays = [each.strides[0] for each in cost.accesses if each.is_repeated and not is_near(each.strides[0])]
    if not all(map(math.isnan, strays)) and not is_square:  # Each lane is a stream of its own.
        parts = min(parts, 1 + any(map(math.isnan, strays)))
    if cost.gathers_in_loops and is_ragged and not is_square:  # Waiting for those costs more than spills do.
        return parts if parts * lanes <= MAX_ITEMS and parts * cost.size <= _MAX_SIZE else 1
    carried = max((_carried(cost, loop) for loop in loops), default=0)
    longest = max((size_of(loop.blocks[0]) for loop in loops), default=0)
    while parts > 1 and (
        parts * lanes > MAX_ITEMS
        or parts * cost.size > _MAX_SIZE
        or parts * carried > machine.registers * 3 // 4
        or parts * longest > _MAX_LOOP
    ):
        parts //= 2
    return parts


def _carried(cost: CostModel, loop: ir.Node) -> int:
    """The register pressure: about how many each part holds through a loop."""
    inside = set(ir.walk(loop.blocks[0]))
    held: set[ir.Var | ir.Value] = {node.var for node in inside if isinstance(node, ir.Assign)}
    held.update(arg for node in inside for arg in node.args if arg not in inside)
    return sum(map(cost.needs_vector, held))
