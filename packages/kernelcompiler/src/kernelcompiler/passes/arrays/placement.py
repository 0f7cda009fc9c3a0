"""Memory for temporaries: a buffer of fixed length where the launch bounds one, and else the heap.

Temporaries whose lives do not overlap share their memory. One in the heap keeps its room until it needs more.
"""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ... import ir
from ...diagnostics import traceback_text
from ...signature import Facts
from .. import remarks
from .spreading import Team

_LEAST = 64
_BOUNDED_BYTES = 1 << 17
"""A temporary in the heap whose bound is larger than this takes only the room that it needs."""


class Room(NamedTuple):
    """What one of the user's items may have, in bytes."""

    fixed: int
    """In buffers of fixed length."""
    guessed: int
    """In one such buffer, if its temporary's length changes from launch to launch."""
    heap: int
    """In one temporary of the heap. With 0 there is none, and they all share what is left of `fixed`."""
    is_planned: bool = False
    """Whether the host must know how much of the heap a launch takes, wherever it can."""


@dataclass(eq=False)
class Slot:
    """Memory that some temporaries take turns with."""

    first: ir.Allocate
    is_fixed: bool
    length: int | None
    """In elements. None if it grows as the kernel runs."""
    free_from: float = 0
    is_sure: bool = True
    """Whether a guard shows that its temporaries fit."""
    buffers: list[ir.Buffer] = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        return (self.length or 0) * self.first.buffer.element.size


def require_room(kernel: ir.Kernel, facts: Facts, limit: int) -> None:
    """Raise `MemoryError` if the launch shows that a temporary will have more bytes than the limit."""
    for node in _certain(kernel.body):
        size = node.buffer.element.size
        if node.most is not None and node.is_exact and facts.at_least(node.most, limit // size + 1):
            nbytes = facts.peek(node.most) * size
            message = f"{node.subject} needs {nbytes} bytes for each item, but there is room for {limit}"
            raise MemoryError(f"{message}\n{traceback_text(node.position)}")


def _certain(block: ir.Block) -> Iterator[ir.Allocate]:
    """Those that every item gets to, unless it fails."""
    for node in block:
        if isinstance(node, ir.Allocate):
            yield node
        elif isinstance(node, ir.Scope):
            yield from _certain(node.blocks[0])
        summary = ir.summarise([node])
        if summary.effects.returns or summary.left - set(ir.walk([node])):
            return


def plan_slots(kernel: ir.Kernel, facts: Facts, room: Room) -> list[Slot]:
    """The smallest get the fixed buffers."""
    require_room(kernel, facts, room.heap or room.fixed)
    allocations: dict[ir.Buffer, list[ir.Allocate]] = {}
    for node in ir.walk(kernel.body):
        if isinstance(node, ir.Allocate):
            allocations.setdefault(node.buffer, []).append(node)
    lengths = {buffer: _length(nodes, facts, room) for buffer, nodes in allocations.items()}
    slots: list[Slot] = []
    for buffer, (start, end) in _lives(kernel.body, allocations).items():
        length, is_fixed = lengths[buffer]
        is_like = lambda slot: (slot.is_fixed, slot.length is None) == (is_fixed, length is None)  # noqa: B023, E731
        spare = (s for s in slots if s.free_from <= start and s.first.buffer.element is buffer.element)
        if not (slot := next(filter(is_like, spare), None)):
            slots.append(slot := Slot(allocations[buffer][0], is_fixed, length))
        slot.free_from, slot.length = end, None if length is None else max(length, slot.length or 0)
        slot.buffers.append(buffer)
    left = room.fixed
    for slot in sorted(slots, key=lambda slot: slot.nbytes):
        slot.is_fixed &= slot.nbytes <= left
        left -= slot.nbytes * slot.is_fixed
    others = [slot for slot in slots if not slot.is_fixed]
    for slot in () if room.heap else others:
        slot.is_fixed, slot.is_sure = True, False
        slot.length = max(left // len(others) // slot.first.buffer.element.size, 1)
    return slots


def _length(nodes: list[ir.Allocate], facts: Facts, room: Room) -> tuple[int | None, bool]:
    """The elements to set aside, if they are known, and whether they may be in a fixed buffer."""
    sources, size = [node.most for node in nodes if node.most is not None], nodes[0].buffer.element.size
    if len(sources) < len(nodes):
        return None, False
    need = max(1, *(int(facts.peek(source)) for source in sources))
    is_constant = all(source.kind == "fixed" for source in sources)
    length = need if is_constant else max(1 << (need - 1).bit_length(), _LEAST)
    is_fixed = length * size <= (room.fixed if is_constant else room.guessed)
    is_exact = all(node.is_exact for node in nodes) and need * size <= room.heap
    if not (is_fixed or (room.is_planned and (is_exact or length * size <= _BOUNDED_BYTES))):
        return None, False
    length = length if is_fixed else min(length, room.heap // size)
    for source in sources:
        facts.require(source, high=length)
    return length, is_fixed


def _lives(
    body: ir.Block, allocations: dict[ir.Buffer, list[ir.Allocate]]
) -> dict[ir.Buffer, tuple[int, float]]:
    """In the order of `ir.walk`. One that is used outside the block of its `Allocate` lives throughout."""
    numbers = {node: number for number, node in enumerate(ir.walk(body))}
    touches: dict[ir.Buffer, list[int]] = {buffer: [] for buffer in allocations}
    for node, number in numbers.items():
        for buffer in node.buffers_used:
            touches.get(buffer, []).append(number)
    lives: dict[ir.Buffer, tuple[int, float]] = dict.fromkeys(allocations, (0, len(numbers)))

    def visit(block: ir.Block, end: int) -> None:
        starts = [*(numbers[node] for node in block), end]
        for node, following in zip(block, starts[1:]):
            if isinstance(node, ir.Allocate):
                first, last = touches[node.buffer][0], touches[node.buffer][-1]
                if first == numbers[node] and last < end:
                    lives[node.buffer] = first, next(start for start in starts if start > last)
            for position, nested in enumerate(node.blocks):
                later = (numbers[other[0]] for other in node.blocks[position + 1 :] if other)
                visit(nested, next(later, following))

    visit(body, len(numbers))
    return dict(sorted(lives.items(), key=lambda life: life[1][0]))


class Placer(ir.Rewriter):
    """Replaces the temporaries. As it is, this gives each item private buffers of its own."""

    def __init__(self, slots: list[Slot], heap_space: ir.Space = ir.Space.GLOBAL) -> None:
        super().__init__()
        self.slots = {buffer: slot for slot in slots for buffer in slot.buffers}
        self.heap_space = heap_space
        self._memory: dict[Slot | ir.Type, ir.Buffer] = {}
        self._grown: dict[Slot, tuple[ir.Var, ir.Var]] = {}
        """For each slot in the heap, its offset and its length."""
        for slot in slots:
            if not slot.is_fixed:
                self._grown[slot] = ir.Var(ir.I64, "start"), ir.Var(ir.I64, "room")
                for var in self._grown[slot]:
                    self.builder.assign(var, 0)
                remarks.add(slot.first, "temporary", "{} is a temporary array, in the backend's pool")

    def fixed(self, buffer: ir.Buffer) -> ir.Buffer:
        """What stands for a private buffer that holds one item's array."""
        return buffer

    def fixed_start(self, length: int) -> ir.Value:
        return ir.const(ir.I64, 0)

    def once(self, compute: Callable[[], ir.Value]) -> ir.Value:
        """Emit what must be done once for each of the user's items."""
        return compute()

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Allocate):
            self._allocate(node, self.slots[node.buffer], self.value(node.args[0]))
            return None
        if not (isinstance(node, ir.Load | ir.Store) and node.buffer in self.slots):
            return self.copy(node)
        slot, builder, (offset, *rest) = self.slots[node.buffer], self.builder, self.values(node.args)
        start = self.fixed_start(slot.length or 0) if slot.is_fixed else builder.read(self._grown[slot][0])
        result = builder.emit(ir.clone(node, (builder.op("add", builder.cast(offset, ir.I64), start), *rest)))
        result.buffer, result.position = self._buffer(slot), node.position
        return result

    def _buffer(self, slot: Slot) -> ir.Buffer:
        like = slot.first.buffer
        if (key := slot if slot.is_fixed else like.element) not in self._memory:
            self._memory[key] = (
                self.fixed(dataclasses.replace(like, length=slot.length or 1))
                if slot.is_fixed
                else ir.Buffer("heap", self.heap_space, like.element, ir.UNSIZED)
            )
        return self._memory[key]

    def _allocate(self, node: ir.Allocate, slot: Slot, count: ir.Value) -> None:
        builder = self.builder
        if slot.is_fixed:
            if not slot.is_sure:
                self._require(node, builder.op("le", count, slot.length or 0), count)
            return
        start, room = self._grown[slot]
        with builder.when(builder.op("lt", held := builder.read(room), count)):
            doubled = builder.op("min", builder.op("max", count, builder.op("add", held, held)), ir.UNSIZED)
            wanted = doubled if slot.length is None else ir.const(ir.I64, slot.length)
            offset = self.once(lambda: builder.emit(ir.Reserve(self._buffer(slot), wanted)))
            self._require(node, builder.op("ne", offset, ir.I64.min), count)
            builder.assign(start, offset)
            builder.assign(room, wanted)

    def _require(self, node: ir.Allocate, condition: ir.Value, count: ir.Value) -> None:
        self.builder.emit(ir.Check(condition, node.no_room(), [count]))


class TeamPlacer(Placer):
    """A team's fixed buffers are in local memory, and its leader takes its room in the heap."""

    def __init__(self, slots: list[Slot], heap_space: ir.Space, team: Team, sharers: int = 1) -> None:
        """`sharers` is the number of teams in a group."""
        super().__init__(slots, heap_space)
        self.team, self.sharers = team, sharers

    def fixed(self, buffer: ir.Buffer) -> ir.Buffer:
        return dataclasses.replace(buffer, space=ir.Space.LOCAL, length=buffer.length * self.sharers)

    def fixed_start(self, length: int) -> ir.Value:
        if self.sharers == 1:
            return super().fixed_start(length)
        position = self.builder.op("shr", ir.Id(ir.IdKind.LOCAL), self.team.size.bit_length() - 1)
        return self.builder.op("mul", position, length)

    def once(self, compute: Callable[[], ir.Value]) -> ir.Value:
        return self.team.by_leader(self.builder, compute, ir.I64)  # type: ignore[return-value]


def place_privately(kernel: ir.Kernel, facts: Facts, limit: int) -> ir.Kernel:
    """For a backend with no heap. `limit` is that on all private arrays, in bytes."""
    fixed = (b for b in ir.buffers(kernel) if b.space is ir.Space.PRIVATE and not b.is_temporary)
    left = max(limit - sum(buffer.length * buffer.element.size for buffer in fixed), 0)
    return Placer(plan_slots(kernel, facts, Room(left, left // 2, 0))).kernel(kernel)
