"""The wording of the faults that this backend finds."""

from typing import Any

import numpy as np

import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.diagnostics import traceback_text

from ._memory import Memory, MemoryNode, is_write
from ._ordering import Access, Item


class UnwrittenReadError(RuntimeError):
    """An item read local or private memory that nothing had written."""

    __module__ = "kernelabstractions_debug"


class Findings:
    def __init__(self, geometry: ki.Geometry, memory: Memory) -> None:
        self.geometry, self.memory = geometry, memory

    def race(self, first: Access, second: Access, address: int) -> ki.RaceError:
        lines = [f"data race on {self._element(second[2].buffer, address)} in {_space(second[2])} memory"]
        for item, _, node in (first, second):
            element = self._element(node.buffer, address)
            lines += f"{self._name(item)} {_verb(node)} {element}", traceback_text(node.position)
        return ki.RaceError(_text(*lines, _remedy(first, second)))

    def unwritten(self, item: Item, node: MemoryNode, address: int) -> UnwrittenReadError:
        return UnwrittenReadError(
            _text(
                f"uninitialized {_space(node)} memory: {self._name(item)} reads "
                f"{self._element(node.buffer, address)}, which is unwritten",
                traceback_text(node.position),
                "Write the element first, or allocate the array with fill=.",
            )
        )

    def outside(self, item: Item, node: MemoryNode, offset: int) -> IndexError:
        return IndexError(
            _text(
                f"{self._name(item)} {_verb(node)} offset {offset} of {node.buffer.name}, which is out of "
                "bounds, with no index check ahead of it",
                traceback_text(node.position),
            )
        )

    def divergence(self, *stops: tuple[Item, Any]) -> ki.BarrierError:
        """For two items and where each waits: None, at the end of the kernel."""
        in_sub_group = any(stop and isinstance(stop[0], ir.SubGroupCollective) for _, stop in stops)
        what = "sub-group" if in_sub_group else "group"
        lines = [f"the live items of a {what} did not all reach the same barrier in the same iteration"]
        for item, stop in stops:
            if stop is None:
                lines.append(f"{self._name(item)} reached the end of the kernel")
            else:
                iteration = f" in iteration {', '.join(map(str, stop[1]))}" if stop[1] else ""
                lines += f"{self._name(item)} waits{iteration} at", traceback_text(stop[0].position)
        return ki.BarrierError(_text(*lines, "An item that should take no further part can `return`."))

    def _name(self, item: Item) -> str:
        return f"work-item {self.geometry.item_name(ki.Dim3(*item.id))}"

    def _element(self, buffer: ir.Buffer, address: int) -> str:
        if buffer.space is ir.Space.GLOBAL:
            array = self.memory.arrays[buffer]
            index = _locate(address - self.memory.regions[buffer].address, array.shape, array.strides)
        else:
            shape = buffer.shape or (buffer.length,)
            size = buffer.length * buffer.element.size
            index = list(map(int, np.unravel_index(address * int(np.prod(shape)) // size, shape)))
        return f"{buffer.name}[{', '.join(map(str, index)) or '()'}]"


def _locate(distance: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> list[int]:
    """The index of the element that lies `distance` bytes past an array's lowest address."""
    index = [0] * len(shape)
    for axis in sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])):
        if strides[axis]:
            steps = min(distance // abs(strides[axis]), shape[axis] - 1)
            distance -= steps * abs(strides[axis])
            index[axis] = steps if strides[axis] > 0 else shape[axis] - 1 - steps
    return index


def _text(*lines: str) -> str:
    return "\n".join(filter(None, lines))


def _space(node: MemoryNode) -> str:
    return node.buffer.space.value


def _verb(node: MemoryNode) -> str:
    if isinstance(node, ir.Atomic):
        return "atomically updates" if is_write(node) else "atomically reads"
    return "writes" if is_write(node) else "reads"


def _remedy(first: Access, second: Access) -> str:
    if first[0].group is second[0].group:
        return "Put a barrier() between the two accesses, or make both atomic, as with atomic_add."
    return (
        "Give each item its own element, make both accesses atomic, as with atomic_add, or use two launches."
    )
