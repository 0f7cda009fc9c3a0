"""The order of the passes, and their result."""

from dataclasses import dataclass, replace

from kernelinterface import Capabilities, Dim3, Geometry

from ... import ir
from ...signature import Example, Source, exact, geometry_field
from ..collectives import lower_counts, lower_fills
from ..lockstep import lockstep
from ..lower import lower_integers
from ..narrow import narrow
from ..simplify import remove_dead_code
from .aliasing import read_only_buffers
from .arguments import Arguments, lay_out
from .atomics import lower_atomics
from .device import Device
from .grid import EXTENTS, GROUP, ITEMS, Launch, Tiling, plan
from .reporting import branch_on_checks, write_reports
from .subgroups import lower_sub_groups
from .threads import add_origins, one_item_each

# Below these numbers of items, a launch's own cost matters more than the kernel's.
_LARGE_PER_UNIT = 4096
_LONG = 1 << 15
# More than any group adds to an extent.
_SLACK = 1 << 16


@dataclass(frozen=True)
class Lowered:
    """A kernel for a writer, and what the host needs to launch it."""

    kernel: ir.Kernel
    arguments: Arguments
    read_only: frozenset[ir.Buffer]
    """Global buffers whose memory nothing in the launch writes, under any name."""
    sites: list[ir.Site]
    """By the numbers that the kernel reports."""
    split: bool
    """Whether a geometry may take several of the driver's launches."""
    tiling: Tiling
    device: Device
    group_limits: Dim3

    def launches(self, geometry: Geometry) -> list[Launch]:
        return plan(geometry, self.tiling, self.device, self.group_limits)


def lower(kernel: ir.Kernel, example: Example, device: Device, capabilities: Capabilities) -> Lowered:
    """Lower what `passes.prepare` gave. The facts that it relies on become guards of `example`."""
    kernel = _one_item(kernel, example, device)
    sites = ir.sites(kernel)
    large = device.gpu and _holds(example, exact("le", _LARGE_PER_UNIT * capabilities.compute_units, ITEMS))
    read_only = read_only_buffers(kernel, example) if large else frozenset()
    tiling = Tiling(group=GROUP if device.gpu and kernel.group is None else None)
    kernel = one_item_each(kernel, _needs_guard(kernel, example, device))
    if split := _needs_split(kernel, example, device):
        kernel = add_origins(kernel)
    kernel = write_reports(kernel, sites)
    kernel = lower_atomics(lower_sub_groups(kernel, device, capabilities.sub_group_size), device)
    # Every thread runs the body now, and the host need not pass extents that nothing reads.
    kernel = replace(kernel, extents=(ir.const(ir.I64, ir.I64.max),) * len(kernel.extents), padded=False)
    kernel = remove_dead_code(kernel)
    limits = Dim3(*capabilities.max_group_shape or (capabilities.max_group_size,) * 3)
    return Lowered(kernel, lay_out(kernel, device, split), read_only, sites, split, tiling, device, limits)


def _one_item(kernel: ir.Kernel, example: Example, device: Device) -> ir.Kernel:
    """The passes that do not depend on which thread runs an item."""
    kernel = lower_fills(lockstep(narrow(kernel, example)))
    if ir.Count not in device.nodes:
        kernel = lower_counts(kernel)
    return branch_on_checks(lower_integers(kernel, index=True))


def _holds(example: Example, condition: Source) -> bool:
    """Specialise on a condition, either way, so that each launch finds the version that suits it."""
    holds = bool(example[condition])
    example.guard("between", condition, (holds, holds))
    return holds


def _needs_guard(kernel: ir.Kernel, example: Example, device: Device) -> bool:
    """A CPU driver vectorises better with no guard, which repays another version only in a long launch."""
    if kernel.group is not None or device.gpu:
        return kernel.padded or kernel.group is None
    whole = exact("le", geometry_field("padded"), 0)
    return not _holds(example, exact("and", whole, exact("le", _LONG, ITEMS)))


def _needs_split(kernel: ir.Kernel, example: Example, device: Device) -> bool:
    sizes = kernel.group or (1, 1, 1)
    limits = [min(most * size, device.max_threads - _SLACK) for most, size in zip(device.max_groups, sizes)]
    axes = list(zip(EXTENTS, limits))[: len(kernel.extents)]
    if any(example[extent] > limit for extent, limit in axes):
        return True
    for extent, limit in axes:
        example.guard("between", extent, (0, limit))
    return False
