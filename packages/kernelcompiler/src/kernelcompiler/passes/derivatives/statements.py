"""The adjoints of the nodes that have no blocks."""

import math
from typing import TYPE_CHECKING, Any

from ... import ir
from . import rules
from .code import ACCESSES, ZERO, accessed_type, add_to, counting, fill_zeros

if TYPE_CHECKING:
    from .reverse import Sweep


def reverse(sweep: "Sweep", node: Any) -> None:
    frame, builder = sweep.frame, sweep.frame.builder
    if isinstance(node, ACCESSES):
        _access(sweep, node)
    elif isinstance(node, ir.Assign):
        term = sweep.held(node.var)
        frame.held[node.var] = None, frame.held[node.var][1]
        if term:
            sweep.add(node.args[0], term)
    elif isinstance(node, ir.Renew | ir.Fill):
        _restart(sweep, node)
    elif isinstance(node, ir.Barrier | ir.Count | ir.SubGroupBarrier):
        builder.emit(ir.Barrier() if node.effects.waits_for_group else ir.SubGroupBarrier())
    elif isinstance(node, ir.Shuffle):
        _shuffle(sweep, node)
    elif not (term := sweep.cotangent(node)):
        pass
    elif isinstance(node, ir.Read):
        earlier = sweep.held(node.var)
        frame.held[node.var] = (
            builder.op("add", earlier, term) if earlier else term,
            frame.held[node.var][1],
        )
    elif getattr(node, "op", "") == "mul" and node.args[0] is node.args[1]:
        twice = builder.op("add", term, term)
        sweep.add(node.args[0], rules.term(builder, node, sweep.level.number, 0, twice, sweep.need))
    else:
        factors = rules.factors_of(node, sweep.level.number) or ()
        for k, arg in enumerate(node.args):
            if arg in sweep.active and factors[k] is not None:
                sweep.add(arg, rules.term(builder, node, sweep.level.number, k, term, sweep.need))


def _access(sweep: "Sweep", node: Any) -> None:
    builder, type = sweep.frame.builder, accessed_type(node).wide
    term = sweep.cotangent(node) if node in sweep.active else None
    op = getattr(node, "op", node.opcode)
    if (op == "load" and not term) or (op == "accumulate" and node.args[1] not in sweep.active):
        return
    shadow, offset = sweep.level.shadows.at(builder, node.buffer, type, sweep.need(node.args[0]))
    if op == "load":
        builder.emit(ir.Accumulate(shadow, offset, term))  # type: ignore[arg-type]
    elif op == "take":
        builder.emit(ir.Store(shadow, offset, term or ir.const(type, 0)))
    elif op == "accumulate" or node in sweep.level.lives.first_writes:
        sweep.add(node.args[1], builder.emit(ir.Load(shadow, offset, type)))
    elif node.args[1] in sweep.active:
        sweep.add(node.args[1], builder.emit(ir.Take(shadow, offset)))
    else:
        builder.emit(ir.Store(shadow, offset, ir.const(type, 0)))


def _restart(sweep: "Sweep", node: ir.Renew | ir.Fill) -> None:
    builder, buffer = sweep.frame.builder, node.buffer
    for shadow in sweep.level.shadows.of.get(buffer, {}).values():
        if any(arg in sweep.active for arg in node.args):  # Each element's goes to whichever item takes it.
            builder.emit(ir.Barrier())
            for k, arg in enumerate(node.args):
                total = sweep.total_of(arg)
                with counting(builder, ZERO, ir.const(ir.I64, buffer.length // len(node.args))) as run:
                    at = builder.op("add", builder.op("mul", run, len(node.args)), k)
                    add_to(builder, total, builder.emit(ir.Take(shadow, at)))
            builder.emit(ir.Barrier())
        elif sweep.residuals.places[node].loops or isinstance(node, ir.Fill):
            builder.emit(ir.Renew(shadow)) if isinstance(
                node, ir.Renew
            ) and buffer.space is ir.Space.LOCAL else fill_zeros(
                builder, shadow, ir.const(ir.I64, buffer.length), buffer.length
            )


def _shuffle(sweep: "Sweep", node: ir.Shuffle) -> None:
    """Several lanes may have read one, so the cotangents meet in local memory."""
    builder, type = sweep.frame.builder, node.type.wide
    width = sweep.level.setting.capabilities.sub_group_size or 1
    if type not in sweep.lanes:
        group = _launch_of(sweep).step.kernel.group or (1,)
        sweep.lanes[type] = ir.Buffer("<lanes>", ir.Space.LOCAL, type, -(-math.prod(group) // width) * width)
        sweep.root.prologue.emit(ir.Fill(sweep.lanes[type], [ir.const(type, 0)]))
        sweep.created.append(sweep.lanes[type])
    first = builder.op("mul", ir.Id(ir.IdKind.SUB_GROUP), width)
    if term := sweep.cotangent(node):
        source = builder.op("add", first, builder.cast(sweep.need(node.args[1]), ir.I64))
        with builder.when(builder.op("ne", term, 0)):  # The lane may not be live.
            builder.emit(ir.Accumulate(sweep.lanes[type], source, term))
    builder.emit(ir.SubGroupBarrier())
    sweep.add(
        node.args[0],
        builder.emit(ir.Take(sweep.lanes[type], builder.op("add", first, ir.Id(ir.IdKind.LANE)))),
    )
    builder.emit(ir.SubGroupBarrier())


def _launch_of(sweep: "Sweep") -> ir.Launch:
    assert sweep.entry
    return sweep.entry.node if isinstance(sweep.entry.node, ir.Launch) else _launch_of(sweep.entry.sweep)
