"""Choosing how items are laid out in registers."""

import math

from ... import ir
from .machine import Machine
from .survey import SHORT, Survey, is_crossed, is_near, size_of, trips
from .values import LINE, MAX_ITEMS, Layout

_MAX_SIZE = 1600
"""Of a body, in operations over all parts: compile time grows with it."""
_SHORT_CHAIN = 24
"""Past this many operations, the processor no longer overlaps one block with the next by itself."""
_MAX_WIDENED, _MAX_LOOP = 96, 384
"""In operations over all parts: of a body that gets more parts to fill a cache line, and of a loop."""


def lanes_for(survey: Survey, machine: Machine) -> int:
    """As many as fill a register with the widest elements that a fair share of the work is on."""
    if not machine.register_bytes:
        return 0
    gathers = not all(is_near(use.slopes[0]) for use in survey.uses)  # They are of 32 bits or more.
    rest = survey.widths.total() / 3
    for size in (8, 4, 2, 1):
        rest -= survey.widths[size]
        if rest < 0 or (size == 4 and gathers):
            return machine.register_bytes // size
    return machine.register_bytes // 4


def parts_for(survey: Survey, machine: Machine, lanes: int, is_square: bool = False) -> int:
    """How many registers of items to run at once, so that one's latency hides behind the others' work."""
    loops = [loop for loop in survey.loops if (trips(loop) or math.inf) > 8]
    is_ragged = any(isinstance(loop, ir.Loop) or any(map(survey.varies, loop.args)) for loop in loops)
    # Items that leave a loop at different times wait for the last of their block.
    streams_only = all(use.slopes[0] in (0, 1) for use in survey.uses) and survey.ops.total() <= _SHORT_CHAIN
    parts = 2 if is_ragged and not is_square else 4 if loops else 1 if streams_only else 2
    if not loops:  # A block of narrow elements should fill a cache line.
        sizes = (use.node.type.size * abs(use.slopes[0]) for use in survey.uses if use.slopes[0])
        narrowest = min((size for size in sizes if size >= 1), default=LINE)
        while parts < 4 and parts * lanes * narrowest < LINE and parts * survey.size <= _MAX_WIDENED:
            parts *= 2
    strays = [use.slopes[0] for use in survey.uses if use.is_repeated and not is_near(use.slopes[0])]
    if any(slope == slope for slope in strays) and not is_square:  # Each lane is a stream of its own.
        parts = min(parts, 1 + any(slope != slope for slope in strays))
    carried = max((_carried(survey, loop) for loop in loops), default=0)
    longest = max((size_of(loop.blocks[0]) for loop in loops), default=0)
    while parts > 1 and (
        parts * lanes > MAX_ITEMS
        or parts * survey.size > _MAX_SIZE
        or parts * carried > machine.registers * 3 // 4
        or parts * longest > _MAX_LOOP
    ):
        parts //= 2
    return parts


def _carried(survey: Survey, loop: ir.Node) -> int:
    """About how many registers each part holds through a loop."""
    inside = set(ir.walk(loop.blocks[0]))
    held: set[ir.Var | ir.Value] = {node.var for node in inside if isinstance(node, ir.Assign)}
    held.update(arg for node in inside for arg in node.args if arg not in inside)
    return sum(any(slope != slope for slope in survey.slopes(thing)) for thing in held)


def prefers_rows(survey: Survey) -> bool:
    """Whether parts are better stacked along y, where they share their loads, than along x."""
    repeated = [use for use in survey.uses if use.is_repeated and isinstance(use.node, ir.Load)]
    return any(use.slopes[0] and not use.slopes[1] for use in repeated)


def strains_divider(survey: Survey, machine: Machine) -> bool:
    """Whether square roots are better done by the other units, of which two take an operation a cycle."""
    roots, ops = survey.ops["sqrt"], survey.ops
    return machine.slow_divider and 19 * roots + 11 * ops["div"] > (ops.total() + 10 * roots) / 2


def is_serial(survey: Survey) -> bool:
    """Whether most of the work is one lane at a time anyway, so that vectors would only get in the way."""
    scattered = sum(use.weight for use in survey.uses if isinstance(use.node, ir.Atomic) and use.slopes[0])
    gathered = sum(
        use.weight for use in survey.uses if isinstance(use.node, ir.Load) and not is_near(use.slopes[0])
    )
    return (
        scattered > 0 and 100 * scattered + 20 * gathered > 0.9 * survey.cycles and gathered >= scattered / 2
    )


def free_layout(survey: Survey, machine: Machine, extents: list[int | None]) -> Layout:
    """For a kernel whose items can be grouped at will. `extents` has those that are constants."""
    lanes = lanes_for(survey, machine)
    if not lanes or is_serial(survey) or all(extent == 1 for extent in extents):
        return Layout()
    width = extents[0]
    if len(extents) > 1 and width is not None and width <= SHORT:
        if width.bit_count() == 1:
            return (
                Layout(lanes, (width, max(lanes // width, 1), 1))
                if width <= lanes
                else Layout(lanes, (lanes, 1, 1))
            )
        lanes = min(lanes, 16)
        return Layout(lanes, (width if width * survey.size <= _MAX_SIZE else 1, lanes, 1))
    if any(is_crossed(use) and isinstance(use.node, ir.Load) for use in survey.uses) and not survey.loops:
        lanes = min(lanes, 16)
        if (rows := min(lanes, MAX_ITEMS // lanes)) * survey.size <= _MAX_SIZE // 4:
            return Layout(lanes, (lanes, rows, 1))
    is_in_registers = bool(survey.loops) and not any(use.is_repeated for use in survey.uses)
    is_square = len(extents) > 1 and (is_in_registers or prefers_rows(survey))
    parts = parts_for(survey, machine, lanes, is_square)
    if is_square:
        return Layout(lanes, (lanes, parts, 1))
    return Layout(lanes, (lanes * parts, 1, 1))


def group_layout(survey: Survey, machine: Machine, group: tuple[int, ...], is_limited: bool) -> Layout | None:
    """For a stretch of a group's code. None if rows are too short, and lanes must run on through them."""
    lanes, (width, height, _) = lanes_for(survey, machine), group
    if not lanes or math.prod(group) == 1 or is_serial(survey):
        return Layout()
    if width < SHORT and width < math.prod(group):
        return None
    lanes = min(lanes, 1 << (width - 1).bit_length())
    parts = parts_for(survey, machine, lanes)
    if not survey.loops:  # Regions are short, so their own loop is a fair share of the work.
        parts = max(parts, min(MAX_ITEMS // lanes, 4 if 4 * survey.size <= _MAX_WIDENED else 2))
    across, down = math.gcd(1 if is_limited else parts, -(-width // lanes)), math.gcd(parts, height)
    if down > across or (down == across and prefers_rows(survey)):
        return Layout(lanes, (lanes, down, 1))
    return Layout(lanes, (lanes * across, 1, 1))
