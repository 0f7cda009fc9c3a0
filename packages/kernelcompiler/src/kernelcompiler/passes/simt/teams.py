"""Whole-array operations on GPUs: a warp or a group runs each item that has long ones."""

import dataclasses
import math

from kernelinterface import Dim3

from ... import ir
from ...diagnostics import traceback_text
from ...lowered import Heap, ThreadTiling
from ...lowered.arguments import HEAP_WORDS
from ...lowered.grid import HEAP_UNIT
from ...signature import exact
from ..alias_versioning import require_distinct
from ..arrays import placement, serial
from ..arrays.jamming import jam_rows
from ..arrays.planning import Plan, items, make_plan
from ..arrays.spreading import Team, regrouped
from .normalisers import NormalisingSpreader
from .state import SimtState
from .warps import Warp

_WIDTH = 32
"""Of the smallest team, on a device with no shuffles."""
_SCATTERED = 8
_LEAST_GAIN, _LEAST_GAIN_OF_FEW = 6, 1.5
"""A warp takes as long for one item as for one in each lane, but those would not load side by side."""
_PER_THREAD, _PER_THREAD_OF_SEVERAL = 32, 20
"""The most elements of a row that one thread keeps, and of each of several rows."""
_THREADS_PER_BYTE = 128
"""Of an element, in a team that only reads, and twice that if it writes.

A compute unit then has some teams that load while others compute.
"""
_BUSY = 1024
"""The threads that keep a compute unit busy."""
_WARPS = 4
"""In a group, if each is a team."""
_LOCAL_BYTES, _PRIVATE_BYTES = 1 << 15, 1 << 12
_OPEN_BYTES = 1 << 17
"""What an item is taken to need of the heap, where only the data can tell."""
_THREAD, _LOCAL = ir.Id(ir.IdKind.GLOBAL), ir.Id(ir.IdKind.LOCAL)


class _Threads(Team):
    """A warp if `width` is its size, and else a group, with shuffles unless `width` is None."""

    def __init__(self, size: int, width: int | None, extremes: tuple[ir.Type, ...]) -> None:
        super().__init__(size)
        self.width, self.extremes = width, extremes
        self._slots: dict[ir.Type, ir.Buffer] = {}

    def item(self, builder: ir.Builder) -> ir.Value:
        return builder.op("shr", _THREAD, self.size.bit_length() - 1)

    def member(self, builder: ir.Builder) -> ir.Value:
        return builder.op("and", _LOCAL, self.size - 1)

    def barrier(self) -> ir.Node:
        return ir.SubGroupBarrier() if self.size == self.width else ir.Barrier()

    def broadcast(self, builder: ir.Builder, value: ir.Value) -> ir.Value:
        if self.size == self.width:
            return Warp(builder, self.size).shuffle(value, ir.const(ir.I32, 0))
        with builder.when(builder.op("eq", self.member(builder), 0)):
            self._put(builder, ir.const(ir.I64, 0), value)
        return self._exchanged(builder, ir.const(ir.I64, 0), value.type)

    def across(self, builder: ir.Builder, op: str, value: ir.Value) -> ir.Value:
        if self.width is None:
            return self._by_tree(builder, op, value)
        value, member = self._butterfly(builder, op, value, self.width), self.member(builder)
        if (warps := self.size // self.width) == 1:
            return value
        with builder.when(builder.op("eq", builder.op("and", member, self.width - 1), 0)):
            self._put(builder, builder.op("shr", member, self.width.bit_length() - 1), value)
        value = self._exchanged(builder, builder.op("and", member, warps - 1), value.type)
        return self._butterfly(builder, op, value, warps)

    def _butterfly(self, builder: ir.Builder, op: str, value: ir.Value, count: int) -> ir.Value:
        assert self.width is not None
        warp = Warp(builder, self.width)
        for bit in range(count.bit_length() - 1):
            value = ir.folded(builder, op, value, warp.shuffle(value, builder.op("xor", warp.lane, 1 << bit)))
        if op in ("min", "max") and value.type.is_float and value.type not in self.extremes:
            return warp.shuffle(value, ir.const(ir.I32, 0))  # Of two zeros, each has kept its own.
        return value

    def _by_tree(self, builder: ir.Builder, op: str, value: ir.Value) -> ir.Value:
        member = self.member(builder)
        self._put(builder, member, value)
        for half in (self.size >> bit for bit in range(1, self.size.bit_length())):
            builder.emit(ir.Barrier())
            with builder.when(builder.op("lt", member, half)):
                pair = (
                    self._get(builder, at, value.type) for at in (member, builder.op("add", member, half))
                )
                self._put(builder, member, ir.folded(builder, op, *pair))
        return self._exchanged(builder, ir.const(ir.I64, 0), value.type)

    def _exchanged(self, builder: ir.Builder, at: ir.Value, type: ir.Type) -> ir.Value:
        builder.emit(ir.Barrier())
        value = self._get(builder, at, type)
        builder.emit(ir.Barrier())
        return value

    def _buffer(self, type: ir.Type) -> ir.Buffer:
        word = type if type.size >= 4 else ir.I32
        length = self.size // (self.width or 1)
        return self._slots.setdefault(word, ir.Buffer("partials", ir.Space.LOCAL, word, length))

    def _put(self, builder: ir.Builder, at: ir.Value, value: ir.Value) -> None:
        buffer = self._buffer(value.type)
        builder.emit(ir.Store(buffer, at, builder.cast(value, buffer.element)))

    def _get(self, builder: ir.Builder, at: ir.Value, type: ir.Type) -> ir.Value:
        buffer = self._buffer(type)
        return builder.cast(builder.emit(ir.Load(buffer, at, buffer.element)), type)


def _team(size: int, state: SimtState) -> _Threads:
    width, nodes = state.capabilities.sub_group_size, state.device.nodes
    has_warps = ir.Shuffle in nodes and state.capabilities.ordered_sub_groups and (width or 0) <= size
    return _Threads(size, width if has_warps else None, (ir.F32,) * (ir.Extreme in nodes))


def form_teams(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    """Give each item a team, if that seems quicker than a thread."""
    facts, width = state.facts, state.capabilities.sub_group_size or _WIDTH
    plan = make_plan(kernel, facts, width, _SCATTERED)
    if not plan.loops:
        return kernel
    threads = _BUSY * state.capabilities.compute_units
    is_few = not facts.at_least(items(kernel), threads // 16)
    if plan.gain < (_LEAST_GAIN_OF_FEW if is_few else _LEAST_GAIN * width / _WIDTH):
        return kernel
    kernel, plan = jam_rows(kernel, facts, plan, width, _SCATTERED)
    kernel, team = require_distinct(kernel, facts), _team(_size(kernel, state, plan, width, threads), state)
    spread = NormalisingSpreader(kernel, team, plan.loops, state, _PER_THREAD).kernel(kernel)
    return regrouped(spread, team.size, team.size)


def _size(kernel: ir.Kernel, state: SimtState, plan: Plan, width: int, threads: int) -> int:
    """A larger team keeps a longer row in registers, and gives a launch of few items more threads."""
    loop, facts, size = max(plan.loops, key=plan.loops.__getitem__), state.facts, width
    if loop.most is None:
        return size
    is_inner = any(node.effects.repeats and loop in ir.walk(node.blocks[0]) for node in ir.walk(kernel.body))
    largest = min(
        state.capabilities.max_group_size, width * width if ir.Converged in state.device.nodes else 256
    )
    accesses = [node for node in ir.walk([*plan.loops]) if isinstance(node, ir.Access)]
    widest = max((node.type.size for node in accesses), default=4)
    enough_to_read = _THREADS_PER_BYTE * max(widest, 2) * (1 + any(node.effects.writes for node in accesses))
    if _sums_rows(kernel.body, plan) and facts.at_least(loop.most, _PER_THREAD * width // 2):
        # It keeps several rows in registers. A warp can have more of each, since it needs no barriers.
        share = _PER_THREAD_OF_SEVERAL if facts.at_least(loop.most, _PER_THREAD * width + 1) else _PER_THREAD
        while 2 * size <= largest and facts.at_least(loop.most, size * share + 1):
            size *= 2
        return size
    while 2 * size <= largest:
        is_few = not facts.at_least(exact("mul", items(kernel), size), threads)
        enough = size * (4 if is_few else _PER_THREAD * (8 if is_inner else 1))
        if not (is_few or size < enough_to_read):
            break
        if not facts.at_least(loop.most, enough + 1) or plan.longest <= enough:
            break
        size *= 2
    return size


def _sums_rows(body: ir.Block, plan: Plan) -> bool:
    """Whether the trips of a plain loop add to a temporary in the loops that are shared."""
    own = {node.buffer for node in body if isinstance(node, ir.Allocate)}
    shared = (
        inner for node in body if type(node) is ir.For for inner in node.blocks[0] if inner in plan.loops
    )
    return any(own & (summary := ir.summarise([loop])).read & summary.written for loop in shared)


def lower_arrays(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    """Make plain loops, place the temporaries, and choose the groups of a kernel that has teams or a heap."""
    device, team = state.device, _team(kernel.team, state)
    is_free = kernel.group is None or team.size > 1
    kernel = serial.make_loops(kernel, state.facts, team.extremes, fuses=device.gpu)
    room = min(_LOCAL_BYTES, state.capabilities.max_local_memory // 2) if team.size > 1 else _PRIVATE_BYTES
    sharers = 1 if is_free else math.prod(kernel.group or ())
    slots = placement.plan_slots(
        kernel, state.facts, placement.Room(room, room, 8 * device.heap_bytes // sharers, is_planned=True)
    )
    heaped = [slot for slot in slots if not slot.is_fixed]
    per_item = sum(-(-slot.nbytes // HEAP_UNIT) * HEAP_UNIT for slot in heaped)
    is_open = any(slot.length is None for slot in heaped)
    in_flight = max(device.heap_bytes // max(per_item + _OPEN_BYTES * is_open, 1), 1)
    if team.size > 1:
        fitting = room // max(sum(slot.nbytes for slot in slots if slot.is_fixed), 1)
        sharers = min(_WARPS, fitting, in_flight) if team.size == team.width else 1
    elif is_free:
        sharers = min(_WIDTH * 2 if device.gpu else 1, in_flight)
    sharers = 1 << sharers.bit_length() - 1 if is_free else sharers
    placer = (
        placement.TeamPlacer(slots, ir.Space.GLOBAL, team, sharers)
        if team.size > 1
        else placement.Placer(slots)
    )
    kernel = _Reserver(state).kernel(placer.kernel(kernel)) if slots else kernel
    if is_free and (heaped or team.size > 1):
        group = Dim3(sharers * team.size, 1, 1)
        state.source = kernel = dataclasses.replace(kernel, group=group, padded=sharers > 1)
        state.tiling = ThreadTiling(group=group, team=team.size)
    if heaped:
        largest = max(heaped, key=lambda slot: slot.nbytes).first
        where = f"{largest.subject}\n{traceback_text(largest.position)}"
        state.heap = Heap(per_item, device.heap_bytes * is_open, where)
        threads = max(in_flight, sharers) * team.size
        state.device = dataclasses.replace(device, max_launch=min(device.max_launch or threads, threads))
    return kernel


class _Reserver(ir.Rewriter):
    """Items take their room by adding to a count of units. The host gives none back before all have ended."""

    def __init__(self, state: SimtState) -> None:
        super().__init__()
        is_wide = ir.U64.dtype in state.capabilities.atomics
        self.type = ir.U64 if is_wide else ir.U32

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Reserve):
            return self.copy(node)
        builder, per_unit = self.builder, HEAP_UNIT // node.buffer.element.size
        units = builder.op(
            "shr", builder.op("add", self.value(node.args[0]), per_unit - 1), per_unit.bit_length() - 1
        )
        room = builder.emit(ir.Load(HEAP_WORDS, ir.const(ir.I32, 1), ir.I64))
        # One that asks for more than all of it takes none, or it would fail the others too.
        asked = builder.cast(
            builder.select(builder.op("le", units, room), units, ir.const(ir.I64, 0)), self.type
        )
        first = builder.cast(
            builder.emit(ir.Atomic("add", HEAP_WORDS, ir.const(ir.I32, 0), [asked], self.type)), ir.I64
        )
        fits = builder.op("le", builder.op("add", first, units), room)
        return builder.select(fits, builder.op("mul", first, per_unit), ir.const(ir.I64, ir.I64.min))
