"""When a plan's temporaries have memory. Those of one size take turns, and each goes after its last use."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from ... import ir
from ...signature import Facts
from ..simplify.dce import remove_dead_code
from ..simplify.licm import hoist_operations

Path = tuple[tuple[ir.Block, ir.Node], ...]
"""The constructs around a node, outermost first, and then the node: each with its block."""


def paths(block: ir.Block, around: Path = ()) -> Iterator[Path]:
    for node in block:
        yield (path := (*around, (block, node)))
        for nested in node.blocks:
            yield from paths(nested, path)


@dataclass(eq=False)
class _Life:
    buffer: ir.Buffer
    first: int
    last: int
    """In the order of `ir.walk`."""
    ending: Path
    size: int | None
    """In this call, if others may have its memory."""
    is_in_loop: bool
    may_lack: bool
    """Whether some use may come before it has been given memory."""
    is_brief: bool
    """Whether to release it in each trip. Python makes arrays in that loop, and cannot use its memory."""


def plan_memory(plan: ir.Kernel, facts: Facts) -> ir.Kernel:
    plan = remove_dead_code(hoist_operations(plan))
    small = [buffer for buffer in ir.buffers(plan) if not (buffer.source or buffer.is_unsized)]
    temporaries = {buffer: dataclasses.replace(buffer, length=ir.UNSIZED) for buffer in small}
    starts = [ir.Allocate(new, ir.const(ir.I64, old.length)) for old, new in temporaries.items()]
    plan = ir.Renamer(temporaries).kernel(dataclasses.replace(plan, body=[*starts, *plan.body]))
    slots: dict[ir.Buffer, ir.Buffer] = {}
    held: list[_Life] = []
    free: list[_Life] = []
    latest: dict[ir.Buffer, _Life] = {}
    for life in _lives(plan.body, facts):
        free += [each for each in held if each.last < life.first and each.size is not None]
        held = [each for each in held if each.last >= life.first] + [life]
        alike = (
            each for each in free if (each.size, each.buffer.element) == (life.size, life.buffer.element)
        )
        if earlier := next(alike, None):
            free.remove(earlier)
        elif not life.is_in_loop:  # They are released first, so that the peak is no higher for them.
            free.clear()
        slots[life.buffer] = slot = slots[earlier.buffer] if earlier else life.buffer
        latest[slot] = life
    # A step may be given one that it turns out not to use.
    plan.body[:0] = [
        ir.Allocate(life.buffer, ir.const(ir.I64, 1)) for life in latest.values() if life.may_lack
    ]
    lasts = [
        number - sum(life.may_lack for life in latest.values())
        for number, node in enumerate(ir.walk(plan.body))
        if isinstance(node, ir.Allocate | ir.HostCall)
    ]
    for slot, life in latest.items():
        block, node = next((pair for pair in life.ending if pair[1].effects.repeats), life.ending[-1])
        is_last = life.last >= lasts[-1] and not life.is_brief
        if not (isinstance(node, ir.Result) or slot.name == ir.CELLS or is_last):
            block.insert(block.index(node) + 1, ir.Release(slot))
    return ir.Renamer(slots).kernel(plan)


def _lives(body: ir.Block, facts: Facts) -> list[_Life]:
    every = list(paths(body))
    numbers = {path[-1][1]: number for number, path in enumerate(every)}
    touches: dict[ir.Buffer, list[Path]] = {}
    for path in every:
        for buffer in path[-1][1].buffers_used:
            touches.setdefault(buffer, []).append(path)
    lives = []
    for buffer, found in ((buffer, found) for buffer, found in touches.items() if not buffer.source):
        block, start = found[0][-1]
        starts = isinstance(start, ir.Allocate) or buffer in getattr(start, "made", ())
        is_first = starts and all(any(each is block for each, _ in path) for path in found)
        is_local = is_first and not any(
            isinstance(path[-1][1], ir.Allocate | ir.Exchange) for path in found[1:]
        )
        depth = len(found[0]) - 1 if is_local else 0
        spans = [
            next((node for _, node in path[depth:] if node.effects.repeats), path[-1][1]) for path in found
        ]
        last = max(numbers[node] for node in ir.walk(spans[-1:]))
        loops = [node for _, node in found[0] if node.effects.repeats]
        is_brief = is_local and any(getattr(node, "made", ()) for node in ir.walk(loops[-1:]))
        most = start.most if is_local and isinstance(start, ir.Allocate) and not is_brief else None
        size, ending = int(facts.peek(most)) if most else None, found[-1][depth * is_brief :]
        lives.append(
            _Life(buffer, numbers[spans[0]], last, ending, size, bool(loops), not is_first, is_brief)
        )
    return sorted(lives, key=lambda life: life.first)
