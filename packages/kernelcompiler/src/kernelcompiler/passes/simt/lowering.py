"""The order of the passes, and their result."""

import functools
import math
from dataclasses import dataclass, replace

from kernelinterface import Capabilities, Dim3, Geometry

from ... import ir
from ...signature import Facts, Source, exact, fixed, geometry_field
from ..collectives import lower_counts, lower_fills
from ..lockstep import lockstep
from ..lower import lower_integers
from ..narrow import narrow
from ..simplify import remove_dead_code
from .aliasing import aligned_buffers, read_only_buffers
from .arguments import Arguments, lay_out
from .atomics import lower_atomics
from .batching import batch_checked_loops
from .coarsening import jam
from .device import Device
from .geometry import AUTOMATIC, EXTENTS, PADDED, product
from .grid import WARP, Launch, Tiling, plan
from .privatisation import privatise_totals
from .recurrences import hide_recurrences
from .reporting import branch_on_checks, write_reports
from .serial import one_thread_each
from .subgroups import lower_sub_groups
from .threads import add_origins, hide_loops, one_item_each
from .tuning import MAX_GROUP, Tuner
from .unrolling import unroll_constant_loops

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
    aligned: frozenset[ir.Buffer]
    """Global buffers that start on a multiple of 16 bytes, so that adjacent accesses can merge."""
    max_group_size: int | None
    """On a GPU, the most threads in any group, by which a writer should bound each one's registers."""
    sites: list[ir.Site]
    """By the numbers that the kernel reports."""
    split: bool
    """Whether a geometry may take several of the driver's launches."""
    tiling: Tiling
    device: Device
    group_limits: Dim3
    serial: bool
    """Whether each group is one thread to the driver, whatever `kernel.group` and `launches` say."""

    def launches(self, geometry: Geometry) -> list[Launch]:
        return plan(geometry, self.tiling, self.device, self.group_limits)


def lower(kernel: ir.Kernel, facts: Facts, device: Device, capabilities: Capabilities) -> Lowered:
    """Lower what `passes.shared` gave. The facts that it relies on become guards of `facts`."""
    kernel = _one_item(kernel, facts, device)
    sites, large = ir.sites(kernel), device.large_launch * capabilities.compute_units
    repays_guards = device.gpu and _has_items(kernel, facts, large // _weight(kernel))
    read_only = read_only_buffers(kernel, facts) if repays_guards else frozenset()
    aligned = aligned_buffers(kernel, facts) if repays_guards else frozenset()
    if serial := _is_serial(kernel, device):
        kernel, tiling = one_thread_each(lower_atomics(kernel, device)), Tiling()
    else:
        kernel, tiling = _spread(kernel, facts, device, large)
    if repays_guards and not tiling.axes:
        kernel = batch_checked_loops(kernel)
    if repays_guards:
        kernel = privatise_totals(kernel, facts)
    most = _largest_group(kernel, facts, tiling, capabilities) if device.gpu else None
    if split := _needs_split(kernel, facts, device):
        kernel = add_origins(kernel)
    kernel = write_reports(kernel, sites)
    kernel = lower_atomics(lower_sub_groups(kernel, device, capabilities.sub_group_size), device)
    if not device.runs_barriers:
        kernel = hide_loops(kernel)
    elif device.vectorises_loops and not device.gpu:
        kernel = hide_recurrences(kernel)
    # Every thread runs the body now, and the host need not pass extents that nothing reads.
    kernel = replace(kernel, extents=(ir.const(ir.I64, ir.I64.max),) * len(kernel.extents), padded=False)
    kernel = remove_dead_code(kernel)
    limits = Dim3(*capabilities.max_group_shape or (capabilities.max_group_size,) * 3)
    arguments = lay_out(kernel, device, split)
    return Lowered(kernel, arguments, read_only, aligned, most, sites, split, tiling, device, limits, serial)


def _one_item(kernel: ir.Kernel, facts: Facts, device: Device) -> ir.Kernel:
    """The passes that do not depend on which thread runs an item."""
    kernel = lower_fills(lockstep(narrow(kernel, facts), facts))
    if ir.Count not in device.nodes:
        kernel = lower_counts(kernel)
    if device.gpu:
        kernel = unroll_constant_loops(kernel)
    return branch_on_checks(lower_integers(kernel, index=True))


def _is_serial(kernel: ir.Kernel, device: Device) -> bool:
    if not device.runs_groups:
        return kernel.group is not None
    return not device.runs_barriers and ir.Barrier in map(type, ir.walk(kernel.body))


def _has_items(kernel: ir.Kernel, facts: Facts, count: int) -> bool:
    return facts.at_least(product("extents", len(kernel.extents)), count)


def _weight(kernel: ir.Kernel) -> int:
    """A guess at how many plain items' time one of this kernel's takes."""
    loops = any(isinstance(node, ir.Loop | ir.For) for node in ir.walk(kernel.body))
    return 32 if loops or kernel.group is not None else 1


def _spread(kernel: ir.Kernel, facts: Facts, device: Device, large: int) -> tuple[ir.Kernel, Tiling]:
    """Give the items to threads."""
    if kernel.group is not None:
        return one_item_each(kernel, kernel.padded), Tiling()
    if not device.gpu:
        if tiles := _cpu_tiling(kernel, facts, device):
            return jam(kernel, tiles, {}) if tiles.axes else one_item_each(kernel, True), tiles
        # A CPU's driver vectorises better with no guard, but only a long launch repays another version.
        long = exact("le", _LONG, product("extents", len(kernel.extents)))
        return one_item_each(kernel, not facts.at_least(exact("sub", long, PADDED), 1)), Tiling()
    if not facts.at_least(AUTOMATIC, 1):
        return one_item_each(kernel, True), Tiling()
    tuner = Tuner(kernel, facts, device)
    several = _has_items(kernel, facts, large)
    tiling, vectors = tuner.several_items_each() if several else (tuner.one_item_each(), {})
    return jam(kernel, tiling, vectors) if tiling.axes else one_item_each(kernel, True), tiling


def _cpu_tiling(kernel: ir.Kernel, facts: Facts, device: Device) -> Tiling | None:
    has_rows, weight = len(kernel.extents) > 1, 1 if device.vectorises_loops else _weight(kernel)
    if not (has_rows or weight > 1) or not _has_items(kernel, facts, _LONG // weight):
        return None
    if not facts.at_least(AUTOMATIC, 1):
        return None
    tuner = Tuner(kernel, facts, device)
    vectors = None if device.vectorises_loops else tuner.for_vectors()
    return vectors or (tuner.for_caches() if has_rows else None)


def _largest_group(kernel: ir.Kernel, facts: Facts, tiling: Tiling, capabilities: Capabilities) -> int:
    if group := kernel.group or tiling.group:
        return math.prod(group)
    if facts.at_least(product("group", len(kernel.extents)), MAX_GROUP + 1):
        return capabilities.max_group_size
    return MAX_GROUP


def _most_threads(rank: int) -> Source:
    """Whole warps, and then whole groups, can double the threads along each axis."""
    threads = exact("add", EXTENTS[0], WARP), *EXTENTS[1:rank]
    sizes = (exact("max", count, geometry_field("group").item(axis)) for axis, count in enumerate(threads))
    return functools.reduce(functools.partial(exact, "mul"), sizes, fixed(2**rank))


def _needs_split(kernel: ir.Kernel, facts: Facts, device: Device) -> bool:
    if device.max_launch and facts.at_least(_most_threads(len(kernel.extents)), device.max_launch):
        return True
    sizes = kernel.group or (1, 1, 1)
    limits = [min(most * size, device.max_threads - _SLACK) for most, size in zip(device.max_groups, sizes)]
    axes = list(zip(EXTENTS, limits))[: len(kernel.extents)]
    if any(facts.peek(extent) > limit for extent, limit in axes):
        return True
    for extent, limit in axes:
        facts.require(extent, 0, limit)
    return False
