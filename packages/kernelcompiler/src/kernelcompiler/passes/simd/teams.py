"""Whole-array operations on CPUs: an item's long loops are vectorised, with a block of lanes as its team."""

from ... import ir
from ...analysis.offsets import Offsets
from ...signature import Facts, exact, host_address
from ..arrays import placement, serial
from ..arrays.accumulators import find_steps
from ..arrays.jamming import jam_rows
from ..arrays.planning import Plan, make_plan
from ..arrays.spreading import SharedLoop, Spreader, Team, regrouped
from .machine import Machine
from .rows import NextRows
from .schedule import LINE, MAX_ITEMS, Schedule

_LEAST_GAIN = 2.5
"""Over scalar code. Lanes that are items gain about so much, although they must transpose their rows."""
_HEAVY = 24
"""From so many operations in a trip, two registers of trips keep the processor busy."""
_LEAST_LINES = 16
"""In a row, for which a first round up to the start of a cache line pays."""
_FIXED_BYTES, _GUESSED_BYTES = 1 << 15, 1 << 9
_MEMBER, _ITEM = ir.Id(ir.IdKind.LOCAL), ir.Id(ir.IdKind.GROUP)


class _Lanes(Team):
    in_step = True

    def item(self, builder: ir.Builder) -> ir.Value:
        return _ITEM

    def member(self, builder: ir.Builder) -> ir.Value:
        return _MEMBER

    def across(self, builder: ir.Builder, op: str, value: ir.Value) -> ir.Value:
        return builder.emit(ir.Across(op, value))

    def broadcast(self, builder: ir.Builder, value: ir.Value) -> ir.Value:
        return builder.emit(ir.Leader(value))

    def barrier(self) -> ir.Node:
        return ir.SubGroupBarrier()


class _LineSpreader(Spreader):
    """It stores whole cache lines, but not in loops with sums: their rounding would depend on addresses."""

    def __init__(self, kernel: ir.Kernel, team: Team, loops: dict[ir.Each, float], ahead: NextRows) -> None:
        super().__init__(kernel, team, loops)
        self.lengths, self.ahead = loops, ahead

    def trip(self, loop: SharedLoop, index: ir.Value) -> None:
        if loop.node is self.ahead.loop:
            self.ahead.ask(self, index)
        super().trip(loop, index)

    def trips(self, loop: SharedLoop, count: ir.Value) -> None:
        if loop.ops or (head := self._to_next_line(loop.node)) is None:
            super().trips(loop, count)
            return
        builder = self.builder
        head = builder.op("min", head, count)
        with builder.when(builder.op("lt", _MEMBER, head)):
            self.trip(loop, _MEMBER)
        self.trips_from(loop, head, builder.op("sub", count, head))

    def _to_next_line(self, loop: ir.Each) -> ir.Value | None:
        """The trips after which its first store starts a line, if that is a long, dense one."""
        builder, offsets, inside = self.builder, Offsets(), set(ir.walk(loop.blocks[0]))
        store = next((node for node in loop.blocks[0] if type(node) is ir.Store), None)
        if not (store and store.buffer.source and store.type is store.buffer.element):
            return None
        size, start = store.type.size, offsets[store.args[0]] - offsets[loop]
        if self.lengths[loop] * size < _LEAST_LINES * LINE or LINE // size > self.team.size:
            return None
        if any(offsets.values[atom] in inside or offsets.values[atom] is loop for atom in start.atoms):
            return None
        in_line = exact("floordiv", exact("and", host_address(store.buffer.source), LINE - 1), size)
        position: ir.Value = ir.Param(ir.I64, in_line)
        for monomial, factor in start.terms.items():
            term: ir.Value = ir.const(ir.I64, factor)
            for atom in monomial:
                term = builder.op("mul", term, builder.cast(self.value(offsets.values[atom]), ir.I64))
            position = builder.op("add", position, term)
        return builder.op("and", builder.op("neg", position), LINE // size - 1)


def vectorise_arrays(kernel: ir.Kernel, facts: Facts, schedule: Schedule) -> ir.Kernel:
    """Give each item a team, if that seems quicker than a lane."""
    width = schedule.machine.register_bytes
    sizes = [
        node.type.size
        for loop in ir.walk(kernel.body)
        if isinstance(loop, ir.Each)
        for node in ir.walk(loop.blocks[0])
        if isinstance(node, ir.Access) or (isinstance(node, ir.Op) and node.type.is_float)
    ]
    if not (width and sizes):
        return kernel
    is_wide = 3 * sizes.count(8) > len(sizes)
    lanes = width // (8 if is_wide else 4)
    scattered = lanes * schedule.machine.gather_cycles
    plan = make_plan(kernel, facts, lanes, scattered)
    if not plan.loops or plan.gain < min(_LEAST_GAIN, 0.75 * lanes):
        return kernel
    kernel, plan = jam_rows(kernel, facts, plan, lanes, scattered)
    team, schedule.team_lanes = _Lanes(lanes * _parts(plan, lanes, schedule.machine)), lanes
    ahead = NextRows(kernel, plan, facts, schedule.machine)
    return regrouped(_LineSpreader(kernel, team, plan.loops, ahead).kernel(kernel), team.size, team.size)


def _parts(plan: Plan, lanes: int, machine: Machine) -> int:
    """How many registers of trips run at once, to hide the latency of their accumulators."""
    loop = max(plan.loops, key=plan.loops.__getitem__)
    work = sum(node.type.is_float for node in ir.walk(loop.blocks[0]) if isinstance(node, ir.Op))
    chains = max(len(find_steps(each)) for each in plan.loops)
    parts = min(2 if work >= _HEAVY or chains > 2 else 4, MAX_ITEMS // lanes)
    while parts > 1 and (
        -plan.longest % (parts * lanes) > plan.longest / 3 or parts * chains > machine.registers // 2
    ):
        parts //= 2
    return parts


def lower_arrays(kernel: ir.Kernel, facts: Facts, machine: Machine) -> ir.Kernel:
    """The heap lasts for a group, so a kernel that has none gets one for each item."""
    kernel = serial.make_loops(kernel, facts, fuses=machine.has_fma and kernel.team > 1)
    if not any(isinstance(node, ir.Allocate) for node in ir.walk(kernel.body)):
        return kernel
    import psutil  # type: ignore[import-untyped]  # Here, because few kernels have temporaries.

    room = placement.Room(_FIXED_BYTES, _GUESSED_BYTES, psutil.virtual_memory().total)
    slots = placement.plan_slots(kernel, facts, room)
    placer = (
        placement.TeamPlacer(slots, ir.Space.LOCAL, _Lanes(kernel.team))
        if kernel.team > 1
        else placement.Placer(slots, ir.Space.LOCAL)
    )
    kernel = placer.kernel(kernel)
    return kernel if kernel.group or all(slot.is_fixed for slot in slots) else regrouped(kernel, 1, 1)
