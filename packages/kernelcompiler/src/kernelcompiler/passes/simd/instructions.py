"""Where the writer should use another sequence of instructions than the plain one, and what that needs."""

from dataclasses import replace
from typing import Any

import numpy as np

from ... import ir
from ...analysis.intervals import bounds
from ...signature import Facts, exact
from .. import remarks
from ..alias_versioning import guard_overlap
from ..atomics import privatisable
from .cost_model import CostModels
from .regions import laid_out, numbers
from .schedule import LINE, Schedule

LOOKUP_LANES = 16
_MAX_TABLE_BYTES = 1024
_MAX_UPDATES = 1024
_MAX_DEPTH = 4
_CONFLICTING_STRIDE = 512
"""In bytes."""
_LONG_ROW = 2048


def privatise_atomics(kernel: ir.Kernel, facts: Facts, schedule: Schedule, costs: CostModels) -> None:
    """Atomic privatisation, for arrays that the kernel only accumulates into, and reaches in no other way."""
    buffers, ops = (
        [buffer for buffer in ir.buffers(kernel) if buffer.space is ir.Space.GLOBAL],
        privatisable(kernel),
    )
    others = [buffer for buffer in buffers if buffer not in ops]
    if not ops or (not kernel.distinct and guard_overlap(facts, len(ops), [*ops, *others])):
        return
    accesses = costs[kernel.body].accesses
    for buffer, op in ops.items():
        text = f"each thread updates its own copy of the busy parts of `{buffer.name}`, merged later"
        remarks.add(next(each.node for each in accesses if each.node.buffer is buffer), "privatised", text)
        updates = sum(each.weight for each in accesses if each.node.buffer is buffer)
        schedule.privatised[buffers.index(buffer)] = op
        schedule.updates[buffers.index(buffer)] = min(updates, _MAX_UPDATES)


def declare_arguments(kernel: ir.Kernel, schedule: Schedule) -> ir.Kernel:
    """Fix what the host passes. Atomic privatisation and in-register lookup need the arrays' geometries."""
    buffers = [buffer for buffer in ir.buffers(kernel) if buffer.space is ir.Space.GLOBAL]
    tables = {
        node.buffer for node in ir.walk(kernel.body) if isinstance(node, ir.Load) and _table_length(node)
    }
    measured = (
        buffer for number, buffer in enumerate(buffers) if number in schedule.privatised or buffer in tables
    )
    geometries = [value for buffer in measured for axis in buffer.geometry for value in axis]
    values = dict.fromkeys([*kernel.extents, *geometries, *ir.params(kernel)])
    params = [value for value in values if isinstance(value, ir.Param)]
    atomics = (node for node in ir.walk(kernel.body) if isinstance(node, ir.Atomic) and node.op != "load")
    if targets := [*dict.fromkeys(node.buffer.source for node in atomics if node.buffer.source)]:
        schedule.atomic_scope = len(params)
        params.append(ir.Param(ir.I64, targets[0].through(atomic_scope, *targets[1:])))
    declaration = ir.Declare(params, buffers)
    return replace(kernel, body=[declaration, *kernel.body])


def atomic_scope(*arrays: Any) -> int:
    """1 if NumPy allocated all of them, or 2 if other processes may share one."""
    for array in arrays:
        while isinstance(array, np.ndarray):
            array = array.base
        if array is not None:
            return 2
    return 1


def look_up_in_registers(kernel: ir.Kernel, schedule: Schedule) -> None:
    """In-register lookup: AVX-512 permutes a small table several times quicker than it gathers."""
    if not schedule.machine.mask_registers:
        return
    number, declared = numbers(kernel), set(kernel.body[0].args)

    def is_measured(buffer: ir.Buffer) -> bool:
        return all(v in declared or isinstance(v, ir.Const) for axis in buffer.geometry for v in axis)

    for region, layout in laid_out(kernel, schedule):
        for node in ir.walk([region]) if layout.lanes == LOOKUP_LANES else ():
            if isinstance(node, ir.Load) and (length := _table_length(node)) and is_measured(node.buffer):
                schedule.lookups[number[node]] = length


def _table_length(load: ir.Load) -> int | None:
    """For a load that stays among the first few elements of its buffer, their number."""
    buffer, size = load.buffer, load.type.size
    if load.type is not buffer.element or size > 4 or not buffer.aligned or buffer.space is ir.Space.PRIVATE:
        return None
    length = _limit(load.args[0])
    if buffer.space is ir.Space.LOCAL:
        length = min(length or buffer.length, buffer.length)
    return length if length and length * size <= _MAX_TABLE_BYTES else None


def _limit(offset: ir.Value) -> int | None:
    """One more than a bound on an offset that is not negative."""
    while isinstance(offset, ir.Index) or (isinstance(offset, ir.Op) and _is_index_resized(offset)):
        offset = offset.args[0]
    low, high = bounds(offset)
    return high + 1 if low >= 0 else None


def _is_index_resized(value: ir.Op) -> bool:
    return value.op == "cast" and value.type.size >= 4 and isinstance(value.args[0], ir.Index)


def shuffle_butterflies(kernel: ir.Kernel, schedule: Schedule) -> None:
    """Butterfly shuffles, for local accesses at `lane ^ k`, as in sorting networks and FFTs."""
    if kernel.group is None or not schedule.machine.gathers:
        return
    number = numbers(kernel)
    schedule.butterflies = tuple(
        number[node]
        for region, layout in laid_out(kernel, schedule)
        for node in ir.walk([region])
        if isinstance(node, ir.Load | ir.Store) and node.buffer.space is ir.Space.LOCAL
        if node.type.size == node.buffer.element.size >= 4 and _has_xor(node.args[0], _MAX_DEPTH)
        if 0 < layout.lanes * node.type.size <= schedule.machine.register_bytes
    )


def _has_xor(offset: ir.Value, depth: int) -> bool:
    op = offset.op if isinstance(offset, ir.Op) else None
    if depth and (isinstance(offset, ir.Index) or op in ("add", "within", "cast")):
        return any(_has_xor(arg, depth - 1) for arg in offset.args[:2])
    return op == "xor"


def estimate_roots(kernel: ir.Kernel, schedule: Schedule, costs: CostModels) -> None:
    """Refine estimates of square roots if the divider is busier than the other units, at two a cycle."""
    ops = costs[kernel.body].ops
    is_strained = 19 * ops["sqrt"] + 11 * ops["div"] > (ops.total() + 10 * ops["sqrt"]) / 2
    schedule.estimates_roots = schedule.machine.slow_divider and is_strained


def transpose_loads(kernel: ir.Kernel, facts: Facts, schedule: Schedule, costs: CostModels) -> None:
    """Quick gathers are better, unless the rows fall in a few sets of the cache, or can stream in strips."""

    def period(stride: ir.Param) -> int:
        return LINE if facts.prefers(stride.source, _LONG_ROW) else _CONFLICTING_STRIDE

    loads = (
        each for each in costs[kernel.body].accesses if isinstance(each.node, ir.Load) and each.is_crossed
    )
    slacks = [
        exact("and", stride.source, period(stride) // each.node.buffer.element.size - 1)
        for each in loads
        for _, stride in each.node.buffer.geometry
        if isinstance(stride, ir.Param) and each.node.type.size >= 4
    ]
    if not (schedule.machine.quick_gathers and slacks and all(facts.prefers(slack, 1) for slack in slacks)):
        schedule.transposes = True
        return
    for slack in slacks:
        facts.require(slack, 1)


def unroll_short_loops(schedule: Schedule) -> None:
    schedule.unrolls = True
