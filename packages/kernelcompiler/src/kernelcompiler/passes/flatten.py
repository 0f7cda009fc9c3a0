"""One-dimensional hardware groups, for drivers that form sub-groups their own way."""

import dataclasses
import math
from collections.abc import Set

from kernelinterface import Dim3

from .. import ir

_LANE, _SUB_GROUP = ir.Id(ir.IdKind.LANE, 0, ir.U32), ir.Id(ir.IdKind.SUB_GROUP, 0, ir.U32)
_GROUPS = tuple(ir.Id(ir.IdKind.GROUP, axis) for axis in range(3))


def uses_sub_groups(kernel: ir.Kernel) -> bool:
    return any(
        isinstance(node, ir.SubGroupCollective)
        or any(isinstance(arg, ir.Id) and arg.kind in (_LANE.kind, _SUB_GROUP.kind) for arg in node.args)
        for node in ir.walk(kernel.body)
    )


def flatten_groups(kernel: ir.Kernel, exact: Set[ir.Node], width: int) -> tuple[ir.Kernel, set[ir.Node]]:
    """Put all of a lowered kernel's group along x, and number its items by sub-group and lane.

    Only a group's last sub-group is then partly empty, and sub-groups are ordered, whatever the driver does.
    The number of groups along each axis stays as it was. `exact` is as for `widen_offsets`.
    """
    assert kernel.group is not None
    rewriter = _Flatten(kernel.group, width)
    flat = dataclasses.replace(rewriter.kernel(kernel), group=Dim3(math.prod(kernel.group), 1, 1))
    return flat, {rewriter.mapped[node] for node in exact & rewriter.mapped.keys()}


class _Flatten(ir.Rewriter):
    def __init__(self, group: Dim3, width: int) -> None:
        super().__init__()
        self.group, self.width = group, width

    def value(self, value: ir.Value) -> ir.Value:
        if not isinstance(value, ir.Id) or value.kind not in (ir.IdKind.LOCAL, ir.IdKind.GLOBAL):
            return super().value(value)
        builder, axis = self.builder, value.axis
        local = builder.op("add", builder.op("mul", _SUB_GROUP, self.width), _LANE)
        local = builder.op("quot", local, math.prod(self.group[:axis]))
        if math.prod(self.group[axis + 1 :]) > 1:
            local = builder.op("rem", local, self.group[axis])
        local = builder.cast(local, value.type)
        if value.kind is ir.IdKind.LOCAL:
            return local
        return builder.op(
            "add", builder.op("mul", builder.cast(_GROUPS[axis], value.type), self.group[axis]), local
        )
