"""Stride versioning and loop interchange: the facts about a launch that change which vector code is best."""

import functools
from dataclasses import replace

from ... import ir
from ...signature import Facts, Source, exact, geometry_field
from .cost_model import NEAR, SHORT, CostModel, CostModels, is_near
from .schedule import Schedule

_MANY_ITEMS = 1024
"""Smaller launches share one version, since nothing would repay compiling another."""
_LONG = 16
"""The least extent of an axis that lanes are turned to run along."""


def fix_small_strides(kernel: ir.Kernel, facts: Facts) -> ir.Kernel:
    """Make constants of the strides that then give shuffles for gathers, and of the extents of short rows."""
    rows = set(kernel.extents[:-1] if kernel.group is None else ())
    widths = {extent for buffer in ir.buffers(kernel) for extent, _ in buffer.geometry[1:]}
    rows.update(
        node.args[1] for node in ir.walk(kernel.body) if isinstance(node, ir.For) and node.args[1] in widths
    )
    small = [
        param
        for param in ir.params(kernel)
        if param in rows or param.source.kind == "stride"
        if facts.prefers(param.source, -NEAR, SHORT if param in rows else NEAR)
    ]
    if not small or not repays_version(kernel, facts):
        return kernel
    rewriter = ir.Rewriter()
    rewriter.mapped.update({param: ir.const(param.type, facts.fix(param.source)) for param in small})
    return rewriter.kernel(kernel)


def interchange_axes(kernel: ir.Kernel, facts: Facts, schedule: Schedule, costs: CostModels) -> ir.Kernel:
    """Make x the axis along which the accesses are densest, since lanes run along x."""
    if len(extents := _extents(kernel)) == 1:
        return kernel
    order = _best_order(costs[kernel.body], facts, extents)
    if order == sorted(order) or not repays_version(kernel, facts):
        return kernel
    for place, axis in enumerate(order[:2]):
        if axis != place and facts.peek(extents[axis]) >= _LONG:
            facts.require(extents[axis], _LONG)
    schedule.axes = axes = tuple(order.index(axis) if axis in order else axis for axis in range(3))
    ids = {arg for node in ir.walk(kernel.body) for arg in node.args if isinstance(arg, ir.Id)}
    rewriter = ir.Rewriter()
    rewriter.mapped.update({id: ir.Id(id.kind, axes[id.axis], id.type) for id in ids})
    return replace(rewriter.kernel(kernel), extents=tuple(kernel.extents[axis] for axis in order))


def _extents(kernel: ir.Kernel) -> list[Source]:
    return [geometry_field("extents").item(axis) for axis in range(len(kernel.extents))]


def repays_version(kernel: ir.Kernel, facts: Facts) -> bool:
    """The version for a large launch serves small ones too, but not the other way round."""
    items = functools.reduce(functools.partial(exact, "mul"), _extents(kernel))
    if is_small := facts.peek(items) < _MANY_ITEMS:
        facts.require(items, 0, _MANY_ITEMS - 1)
    return not is_small


def _best_order(cost: CostModel, facts: Facts, extents: list[Source]) -> list[int]:
    axes = list(range(len(extents)))

    def is_long(axis: int) -> bool:
        return axis in axes and facts.prefers(extents[axis], _LONG)

    if facts.prefers(extents[0], high=SHORT):  # Lanes run on into the next axis.
        return [0, 2, 1] if is_long(2) and not is_long(1) else axes

    def penalty(axis: int) -> float:
        return sum(
            each.weight * (1 + isinstance(each.node, ir.Store)) * (1 if is_near(each.strides[axis]) else 8)
            for each in cost.accesses
            if abs(each.strides[axis]) not in (0, 1)
        )

    better = [axis for axis in axes if penalty(axis) < penalty(0) and is_long(axis)]
    best = min(better, key=penalty, default=0)
    return [best, *sorted((axis for axis in axes if axis != best), key=penalty if best else None)]
