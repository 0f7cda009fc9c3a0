"""Bounding a thread's registers, so that more threads hide each other's waits.

A driver gives a kernel all the registers that its outer loops could use, though the inner ones take the time.
"""

import itertools
from collections import Counter
from collections.abc import Iterator

from ... import ir
from ...lowered.grid import WARP
from .state import BUSY, SimtState
from .tuning import work

_REGISTERS = 64
"""They leave room for half of the threads that a multiprocessor can hold."""
_ALL_REGISTERS, _FILE = 255, 1 << 16
"""Of a thread, and of a multiprocessor."""
_OWN = 16
"""What a driver takes beyond `_peak`, for addresses and to overlap instructions."""
_TRIPS = 8
"""A guess, for any loop."""
_HOT = 0.9
_MAX_NODES = 4000


def limit_registers(kernel: ir.Kernel, state: SimtState) -> None:
    """If the kernel would take more, and nearly all its work is in loops that need fewer."""
    summary = ir.summarise(kernel.body)
    if state.is_sparse:  # Left to itself, a driver would save registers by starting loads late.
        state.max_registers = _ALL_REGISTERS if kernel.team <= WARP else _FILE // max(kernel.team, BUSY)
        return
    if kernel.group or not summary.effects.repeats or summary.size > _MAX_NODES or _fits(kernel.body):
        return
    times: Counter[ir.Node | None] = Counter()
    for loop, time in _straight_parts(kernel.body, None, 1):
        times[loop] += time
    if sum(time for loop, time in times.items() if loop and _fits([loop])) >= _HOT * times.total():
        state.max_registers = _REGISTERS


def _straight_parts(
    block: ir.Block, loop: ir.Node | None, times: int
) -> Iterator[tuple[ir.Node | None, int]]:
    """Each with the innermost loop around it, and a guess at its time."""
    for node in block:
        if isinstance(node, ir.Unlikely):
            continue
        if not node.blocks:
            yield loop, times * work([node])
        for nested in node.blocks:
            yield from _straight_parts(
                nested, *((node, times * _TRIPS) if node.effects.repeats else (loop, times))
            )


def _fits(block: ir.Block) -> bool:
    return _peak(block) + _OWN <= _REGISTERS


def _peak(block: ir.Block) -> int:
    """The most 32-bit words that it holds at once, by a linear scan of its usual way."""
    spans: dict[ir.Value | ir.Var, list[int]] = {}
    uniform: set[ir.Node] = set()
    clock = itertools.count(1)

    def scan(block: ir.Block) -> None:
        for node in block:
            now = next(clock)
            used = [arg for arg in node.args if not (isinstance(arg, ir.Const | ir.Param) or arg in uniform)]
            for value in [node] if isinstance(node, ir.Read) else used:
                spans.setdefault(value.var if isinstance(value, ir.Read) else value, [0, now])[1] = now
            if isinstance(node, ir.Op) and not used:
                uniform.add(node)
            elif isinstance(node, ir.Assign):
                spans.setdefault(node.var, [now, now])[1] = now
            elif isinstance(node, ir.Value) and not isinstance(node, ir.Read):
                spans[node] = [now, now]
            for nested in () if isinstance(node, ir.Unlikely) else node.blocks:
                scan(nested)
            if node.effects.repeats:
                end = next(clock)
                for span in spans.values():
                    span[1] = end if span[0] <= now <= span[1] else span[1]

    scan(block)
    sizes = {thing: -(-thing.type.size // 4) for thing in spans if thing.type is not ir.BOOL}
    changes = (pair for thing, words in sizes.items() for pair in zip(spans[thing], (words, -words)))
    return max(itertools.accumulate(words for _, words in sorted(changes)), default=0)
