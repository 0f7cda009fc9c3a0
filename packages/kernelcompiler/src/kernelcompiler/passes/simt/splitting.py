"""Covering a range that is past the device's limits with several of the driver's launches."""

import functools

from kernelinterface import Dim3

from ... import ir
from ...lowered import Device
from ...lowered.arguments import ORIGINS
from ...lowered.grid import WARP
from ...signature import Facts, Source, exact, fixed, geometry_field
from .geometry import EXTENTS
from .state import SimtState

# More than any group adds to an extent.
_SLACK = 1 << 16


def split_launches(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    """Count ids from the start of the range, whichever of the driver's launches a thread is in."""
    state.split = bool(state.heap) or _needs_split(kernel, state.facts, state.device)
    return _Origins(kernel.group).kernel(kernel) if state.split else kernel


def _most_threads(rank: int) -> Source:
    """Whole warps, and then whole groups, can double the threads along each axis."""
    threads = exact("add", EXTENTS[0], WARP), *EXTENTS[1:rank]
    sizes = (exact("max", count, geometry_field("group").item(axis)) for axis, count in enumerate(threads))
    return functools.reduce(functools.partial(exact, "mul"), sizes, fixed(2**rank))


def _needs_split(kernel: ir.Kernel, facts: Facts, device: Device) -> bool:
    if device.max_launch and facts.at_least(
        _most_threads(len(kernel.extents)), device.max_launch // kernel.team
    ):
        return True
    sizes = kernel.group or (1, 1, 1)
    limits = [min(most * size, device.max_threads - _SLACK) for most, size in zip(device.max_groups, sizes)]
    limits[0] //= kernel.team
    axes = list(zip(EXTENTS, limits))[: len(kernel.extents)]
    if not all(facts.prefers(extent, high=limit) for extent, limit in axes):
        return True
    for extent, limit in axes:
        facts.require(extent, 0, limit)
    return False


class _Origins(ir.Rewriter):
    def __init__(self, group: Dim3 | None) -> None:
        super().__init__()
        self.group = group

    def value(self, value: ir.Value) -> ir.Value:
        if not isinstance(value, ir.Id) or value.kind not in (ir.IdKind.GLOBAL, ir.IdKind.GROUP):
            return super().value(value)
        builder = self.builder
        origin: ir.Value = ORIGINS[value.axis]
        if value.kind is ir.IdKind.GROUP:
            assert self.group is not None
            origin = builder.op("quot", builder.cast(origin, ir.U64), self.group[value.axis])
        return builder.op("add", value, builder.cast(origin, value.type))
