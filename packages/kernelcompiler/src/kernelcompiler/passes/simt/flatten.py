"""One-dimensional hardware groups, for drivers that form sub-groups their own way."""

import dataclasses
import math

from kernelinterface import Dim3

from ... import ir
from ..collectives import sees_sub_groups
from .state import SimtState

_LANE, _SUB_GROUP = ir.Id(ir.IdKind.LANE, 0, ir.U32), ir.Id(ir.IdKind.SUB_GROUP, 0, ir.U32)
_GROUPS = tuple(ir.Id(ir.IdKind.GROUP, axis) for axis in range(3))


def flatten_groups(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    """Put all of a lowered kernel's group along x, and number its items by sub-group and lane.

    Only a group's last sub-group is then partly empty, and sub-groups are ordered, whatever the driver does.
    The number of groups along each axis stays as it was.
    """
    width = state.capabilities.sub_group_size
    if not (width and kernel.group and sees_sub_groups(kernel.body)):
        return kernel
    rewriter = _Flatten(kernel.group, width)
    flat = dataclasses.replace(rewriter.kernel(kernel), group=Dim3(math.prod(kernel.group), 1, 1))
    state.no_wrap = frozenset(rewriter.mapped[node] for node in state.no_wrap if node in rewriter.mapped)
    state.sub_group_size = width
    return flat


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
