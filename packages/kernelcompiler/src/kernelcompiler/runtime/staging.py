"""Launching with more arrays than the driver takes handles: the surplus is copied through one buffer."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kernelinterface.layouts import byte_span

from .memory import Memory
from .queue import Queue

if TYPE_CHECKING:
    from .program import QueuedProgram


def stage(
    program: "QueuedProgram", queue: Queue, arrays: tuple[Any, ...], memories: list[Memory], places: list[int]
) -> Callable[[], None] | None:
    """Change `memories` and `places` to fit the kernel's handles. The result copies back what it wrote."""
    handles = program.lowered.arguments.handles
    if not 0 < handles < len(memories):
        return None
    # Whole allocations move, so that arrays which share one still alias.
    starts, size = {}, 0
    for memory in dict.fromkeys(memories[handles - 1 :]):
        starts[memory] = size
        size += -(-memory.size // 16) * 16
    arena = program.backend.scratch(size)
    for memory, start in starts.items():
        queue.copy(arena, start, memory, 0, memory.size)
    for position, array in enumerate(arrays):
        if array.memory in starts:
            places[position] = arena.address + starts[array.memory] + array.offset
    memories[:] = [arena if memory in starts else memory for memory in memories[:handles]]

    def copy_back() -> None:
        for written, array in zip(program.writes, arrays):
            if written and array.memory in starts and array.nbytes:
                low, high = byte_span(array.shape, array.strides, array.itemsize)
                first = array.offset + low
                queue.copy(array.memory, first, arena, starts[array.memory] + first, high - low)

    return copy_back
