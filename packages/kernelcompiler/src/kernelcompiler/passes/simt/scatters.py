"""Atomic privatisation for a small array that items scatter into: each group has a copy in local memory.

A group passes its copy on at the end, with an atomic operation for each element that it changed. So that this
costs little beside the items' own operations, each thread runs several *rounds* of items.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from kernelinterface import Dim3

from ... import ir
from ...analysis.uniformity import analyse
from ...lowered.grid import WARP
from ...signature import Source, exact, fixed
from .. import remarks
from ..alias_versioning import require_distinct
from ..atomics import combine, differ, privatisable
from ..collectives import linear_local_id
from ..division import host_value
from .geometry import EXTENTS, total
from .state import SimtState
from .tuning import MAX_GROUP, work

# Up to the first, a multiprocessor's groups all fit. Past it, a group must be as large as it can be.
_SMALL_BYTES, _MAX_BYTES = 16 << 10, 128 << 10
# A larger kernel may want more registers than such a group leaves.
_LIGHT_WORK = 400
_OPERATIONS_PER_CELL = 8
_GUESSED_TRIPS = 8
_GROUPS_PER_UNIT = 3
_LEAST_CELLS = 64


class _Copy(NamedTuple):
    cells: ir.Buffer
    op: str
    ways: int
    """The cells for each element, which lanes share out so that they seldom contend."""


def privatise_scatters(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    """Run it once the items have been given to threads, all of which then reach the kernel's end."""
    is_light = work(kernel.body) <= _LIGHT_WORK * math.prod(state.tiling.items)
    room = min(_MAX_BYTES if is_light else _SMALL_BYTES, state.capabilities.max_local_memory * 3 // 4)
    ops, copies, chosen = privatisable(kernel), dict[ir.Buffer, _Copy](), None
    if not ops or not require_distinct(kernel, state.facts).distinct:
        return kernel
    counts = _scattered(kernel, ops)
    for buffer in counts:
        if length := _length(buffer, room // buffer.element.size, state):
            ways = min(max(_SMALL_BYTES // 4 // (length * buffer.element.size), 1), WARP)
            cells = ir.Buffer(f"copy of {buffer.name}", ir.Space.LOCAL, buffer.element, length * ways)
            more = copies | {buffer: _Copy(cells, ops[buffer], ways)}
            if plan := _plan(more, sum(map(counts.__getitem__, more)), state):
                copies, chosen, room = more, plan, room - cells.length * buffer.element.size
    if chosen is None:
        return kernel
    group, rounds = chosen
    state.gathered.update(copies)
    state.tiling = dataclasses.replace(state.tiling, group=group, rounds=rounds)
    kernel = dataclasses.replace(kernel, group=group)
    return _Privatiser(kernel, copies, rounds).run()


def _scattered(kernel: ir.Kernel, ops: dict[ir.Buffer, str]) -> dict[ir.Buffer, int]:
    """The arrays whose elements items choose by their data, with a guess at a thread's operations on each."""
    uniformity, counts = analyse(kernel), dict[ir.Buffer, int]()

    def visit(block: ir.Block, times: int) -> None:
        for node in block:
            if isinstance(node, ir.Atomic) and node.buffer in ops and not uniformity.is_uniform(node.args[0]):
                counts[node.buffer] = counts.get(node.buffer, 0) + times
            for nested in () if isinstance(node, ir.Unlikely | ir.Rolled) else node.blocks:
                visit(nested, times * _GUESSED_TRIPS if node.effects.repeats else times)

    visit(kernel.body, 1)
    return {buffer: count for buffer, count in counts.items() if buffer.source and buffer.geometry}


def _length(buffer: ir.Buffer, most: int, state: SimtState) -> int | None:
    """A power of two that all the buffer's offsets are below, and none is negative, under a guard."""
    numbers = [[_number(value) for value in axis] for axis in buffer.geometry]
    axes = [(extent, stride) for extent, stride in numbers if extent and stride]
    if len(axes) < len(numbers) or most < _LEAST_CELLS:
        return None
    last = total(exact("mul", exact("sub", extent, 1), stride) for extent, stride in axes)
    most = 1 << most.bit_length() - 1
    if state.facts.at_least(last, most):
        return None
    if not state.facts.at_least(functools.reduce(functools.partial(exact, "min"), (s for _, s in axes)), 0):
        return None
    length = max(1 << max(state.facts.peek(last), 0).bit_length(), _LEAST_CELLS)
    state.facts.require(last, high=length - 1)
    if length > _LEAST_CELLS:
        state.facts.prefers(last, length // 2)
    return length


def _number(value: ir.Value) -> Source | None:
    return fixed(value.value) if isinstance(value, ir.Const) else host_value(value)


def _plan(copies: dict[ir.Buffer, _Copy], operations: int, state: SimtState) -> tuple[Dim3, Dim3] | None:
    """The group, and the rounds along each axis, if the launch has items enough for them."""
    size = sum(copy.cells.length * copy.cells.element.size for copy in copies.values())
    threads = min(max(MAX_GROUP * size // _SMALL_BYTES, MAX_GROUP), state.capabilities.max_group_size)
    threads = 1 << threads.bit_length() - 1
    wanted = _OPERATIONS_PER_CELL * sum(copy.cells.length for copy in copies.values())
    count = 1 << ((wanted - 1) // (threads * operations)).bit_length()
    rank, items = len(state.source.extents), state.tiling.items
    group = Dim3(threads, 1, 1) if rank == 1 else Dim3(WARP, threads // WARP, 1)
    rounds = Dim3(*(count if axis == rank - 1 else 1 for axis in range(3)))
    spans = [math.prod(along) for along in zip(group, rounds, items)]
    groups = _GROUPS_PER_UNIT * state.capabilities.compute_units if state.device.large_launch else 1
    fills = state.has_items(groups * math.prod(spans))
    fills = fills and all(state.facts.at_least(EXTENTS[axis], spans[axis]) for axis in range(rank))
    return (group, rounds) if fills else None


class _Privatiser(ir.Rewriter):
    def __init__(self, source: ir.Kernel, copies: dict[ir.Buffer, _Copy], rounds: Dim3) -> None:
        super().__init__()
        self.source, self.copies, self.rounds = source, copies, rounds
        self.thread = linear_local_id(self.builder, source)
        self.round: ir.Value = ir.const(ir.I32, 0)

    def run(self) -> ir.Kernel:
        builder = self.builder
        self._each_cell(self._clear)
        builder.emit(ir.Barrier())
        self.round = builder.emit(ir.Rolled(self.round, ir.const(ir.I32, math.prod(self.rounds)), []))
        with builder.inside(self.round.blocks[0]):
            self.block(self.source.body)
        builder.emit(ir.Barrier())
        self._each_cell(self._pass_on)
        return dataclasses.replace(self.source, body=builder.block)

    def value(self, value: ir.Value) -> ir.Value:
        # A shared loop's lanes are the hardware's in every round.
        if not isinstance(value, ir.Id) or value.kind is ir.IdKind.LANE or self.rounds[value.axis] == 1:
            return super().value(value)
        assert self.source.group is not None and value.kind is ir.IdKind.GLOBAL
        builder, size, count = self.builder, self.source.group[value.axis], self.rounds[value.axis]
        local = builder.op("and", value, size - 1)
        first = builder.op("add", builder.op("mul", builder.op("sub", value, local), count), local)
        return builder.op("add", first, builder.op("mul", builder.cast(self.round, value.type), size))

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Atomic) or node.buffer not in self.copies:
            return self.copy(node)
        builder, (cells, op, ways) = self.builder, self.copies[node.buffer]
        remarks.add(node, "atomic", f"each group gathers its updates of `{node.buffer.name}` in local memory")
        offset, operand = self.values(node.args)
        first = builder.op("mul", builder.cast(offset, ir.I32), ways)
        cell = builder.op("add", first, builder.op("and", self.thread, ways - 1))
        return builder.emit(ir.Atomic(op, cells, cell, [operand], node.type))

    def _each_cell(self, step: Callable[[ir.Buffer, _Copy, ir.Value], None]) -> None:
        """Share out the elements of each copy among the group's threads."""
        assert self.source.group is not None
        builder, threads = self.builder, math.prod(self.source.group)
        for buffer, copy in self.copies.items():
            length = copy.cells.length // copy.ways
            loop = builder.emit(ir.Rolled(ir.const(ir.I32, 0), ir.const(ir.I32, -(-length // threads)), []))
            with builder.inside(loop.blocks[0]):
                offset = builder.op("add", builder.op("mul", loop, threads), self.thread)
                with builder.when(builder.op("lt", offset, length)):
                    step(buffer, copy, offset)

    def _cells(self, copy: _Copy, offset: ir.Value) -> list[ir.Value]:
        """Of an element. Neighbouring threads start at different ones, in different banks."""
        builder, first = self.builder, self.builder.op("mul", offset, copy.ways)
        turns = (builder.op("and", builder.op("add", offset, way), copy.ways - 1) for way in range(copy.ways))
        return [builder.op("add", first, turn) for turn in turns]

    def _clear(self, buffer: ir.Buffer, copy: _Copy, offset: ir.Value) -> None:
        for cell in self._cells(copy, offset):
            self.builder.emit(ir.Store(copy.cells, cell, ir.identity(copy.op, buffer.element)))

    def _pass_on(self, buffer: ir.Buffer, copy: _Copy, offset: ir.Value) -> None:
        builder, type = self.builder, buffer.element
        parts: list[ir.Value] = [
            builder.emit(ir.Load(copy.cells, at, type)) for at in self._cells(copy, offset)
        ]
        whole = functools.reduce(lambda a, b: combine(builder, copy.op, a, [b]), parts)
        with builder.when(differ(builder, whole, ir.identity(copy.op, type))):
            builder.emit(ir.Atomic(copy.op, buffer, offset, [whole], type))
