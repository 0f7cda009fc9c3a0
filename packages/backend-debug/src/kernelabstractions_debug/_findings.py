"""The wording of the faults that this backend finds."""

from typing import Any

import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.diagnostics import element_name, race_text, traceback_text, verb

from ._memory import LaunchMemory
from ._ordering import Access, Item


class UnwrittenReadError(RuntimeError):
    """An item read local or private memory that nothing had written."""

    __module__ = "kernelabstractions_debug"


class Findings:
    def __init__(self, geometry: ki.Geometry, memory: LaunchMemory) -> None:
        self.geometry, self.memory = geometry, memory

    def race(self, first: Access, second: Access, address: int) -> ki.RaceError:
        accesses = [
            (self.geometry.item_name(ki.Dim3(*item.id)), node, self._element(node.buffer, address))
            for item, _, node in (first, second)
        ]
        return ki.RaceError(race_text(accesses, _remedy(first, second)))

    def unwritten(self, item: Item, node: ir.Access, address: int) -> UnwrittenReadError:
        return UnwrittenReadError(
            _text(
                f"uninitialized {_space(node)} memory: {self._name(item)} reads "
                f"{self._element(node.buffer, address)}, which is unwritten",
                traceback_text(node.position),
                "Write the element first, or allocate the array with fill=.",
            )
        )

    def outside(self, item: Item, node: ir.Access, offset: int) -> IndexError:
        return IndexError(
            _text(
                f"{self._name(item)} {verb(node)} offset {offset} of {node.buffer.name}, which is out of "
                "bounds, with no index check ahead of it",
                traceback_text(node.position),
            )
        )

    def divergence(self, *stops: tuple[Item, Any]) -> ki.BarrierError:
        """For two items and where each waits: None, at the end of the kernel."""
        in_sub_group = any(stop and stop[0].effects.waits_for_sub_group for _, stop in stops)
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
        segment = self.memory.segments[buffer] if buffer.space is ir.Space.GLOBAL else None
        start = segment.address + segment.origin if segment else 0
        return element_name(buffer, self.memory.arrays[buffer] if segment else None, address - start)


def _text(*lines: str) -> str:
    return "\n".join(filter(None, lines))


def _space(node: ir.Access) -> str:
    return node.buffer.space.value


def _remedy(first: Access, second: Access) -> str:
    if first[0].group is second[0].group:
        return "Put a barrier() between the two accesses, or make both atomic, as with atomic_add."
    return (
        "Give each item its own element, make both accesses atomic, as with atomic_add, or use two launches."
    )
