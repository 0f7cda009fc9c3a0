"""The pipeline for a GPU-style device, from what `passes.shared` gave to what a writer prints."""

import math
from collections.abc import Callable

from kernelinterface import Capabilities, Dim3

from ... import ir
from ...lowered import Device, Lowered
from ...lowered.arguments import REPORTS, lay_out
from ...signature import Facts
from .. import simplify
from ..arrays import has_arrays
from ..collectives import LOWER_COUNTS, LOWER_FILLS
from ..lockstep import lockstep
from ..loop_versioning import loop_versioning
from ..lower import lower_integers
from ..narrow import NARROW
from ..pipeline import Pass, only, run
from ..simplify import DCE, LICM, LOAD_LICM, SROA, STORE_FORWARDING
from .aggregation import aggregate_atomics
from .aliasing import infer_alignment, infer_read_only
from .atomics import lower_atomics, widen_atomics
from .batching import batch_loads
from .coarsening import coarsen_threads
from .extremes import use_hardware_extremes
from .flatten import flatten_groups
from .geometry import product
from .local_arrays import move_arrays_to_local
from .no_wrap import infer_no_wrap, widen_offsets
from .occupancy import limit_registers
from .pipelining import pipeline_loads
from .prefetching import prefetch_trips
from .privatisation import privatise_atomics
from .reciprocals import share_reciprocals
from .registers import unroll_for_registers, unroll_reread_rows
from .reporting import branch_on_checks, write_reports
from .scalar_items import keep_items_scalar
from .scatters import privatise_scatters
from .serial import is_serial, one_thread_each
from .sharing import share_loops
from .splitting import split_launches
from .state import SimtState
from .subgroups import lower_sub_groups
from .teams import form_teams, lower_arrays
from .threads import drop_extents, one_item_each, shape_groups
from .tuning import MAX_GROUP
from .unrolling import unroll_constant_loops
from .workarounds import hide_loops, hide_recurrences


def _repays(state: SimtState) -> bool:
    return state.repays_guards


def _repays_with(node: type[ir.Node]) -> Callable[[SimtState], bool]:
    return lambda state: node in state.device.nodes and state.repays_guards


def _is_sparse_with(node: type[ir.Node]) -> Callable[[SimtState], bool]:
    return lambda state: _repays_with(node)(state) and state.is_sparse


def _may_regroup(state: SimtState) -> bool:
    return state.repays_guards and state.is_tunable


def _lockstep(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    width, device = state.capabilities.sub_group_size, state.device
    is_whole = width and state.capabilities.ordered_sub_groups and math.prod(kernel.group or ()) % width == 0
    return lockstep(
        kernel, state.facts, gpu=device.gpu and device.runs_barriers, width=width if is_whole else None
    )


_LOWER_ATOMICS = [Pass("unusual-atomics", widen_atomics), Pass("lower-atomics", lower_atomics)]

PASSES = [
    # Whole-array operations
    Pass(
        "array-teams",
        form_teams,
        when=lambda kernel, device: device.gpu and kernel.group is None and has_arrays(kernel),
        optional=True,
    ),
    Pass(
        "array-loops",
        lower_arrays,
        when=has_arrays,
        cleanup=[*simplify.PASSES, LICM, *only(lambda kernel: kernel.team > 1, LOAD_LICM)],
    ),
    # One item's code
    Pass(
        "scalar-items",
        keep_items_scalar,
        when=lambda kernel, device: device.vectorises_loops and not (device.gpu or kernel.group),
        optional=True,
    ),
    Pass(
        "register-rows",
        unroll_reread_rows,
        when=_repays,
        optional=True,
        cleanup=[STORE_FORWARDING, LICM, LOAD_LICM],
    ),
    loop_versioning(lambda state: not (state.device.gpu or state.device.vectorises_loops)),
    NARROW,
    Pass("register-arrays", unroll_for_registers, when=_repays, optional=True, cleanup=[SROA]),
    Pass("lockstep", _lockstep),
    LOWER_FILLS,
    *only(lambda device: ir.Count not in device.nodes, LOWER_COUNTS),
    Pass("unroll-barrier-loops", unroll_constant_loops, when=lambda device: device.gpu, optional=True),
    Pass("lower-integers", lambda kernel: lower_integers(kernel, index=True)),
    Pass("branch-on-checks", branch_on_checks),
    Pass("read-only", infer_read_only, when=_repays, optional=True),
    Pass("alignment", infer_alignment, when=_repays, optional=True),
    # Giving the items to threads: a whole group to each, several, or one
    *only(is_serial, *_LOWER_ATOMICS),
    Pass("serial-groups", one_thread_each, when=is_serial),
    Pass("thread-coarsening", coarsen_threads, when=lambda is_tunable: is_tunable, optional=True),
    Pass(
        "group-shape",
        shape_groups,
        when=lambda is_tunable, tiling: is_tunable and not tiling.axes,
        optional=True,
    ),
    Pass("range-guard", one_item_each, when=lambda serial, tiling: not (serial or tiling.axes)),
    # One thread's code
    Pass(
        "loop-sharing",
        share_loops,
        when=lambda state: (
            _repays_with(ir.Converged)(state) and not (state.tiling.axes or state.source.group)
        ),
        optional=True,
    ),
    Pass(
        "local-arrays",
        move_arrays_to_local,
        when=lambda state: _may_regroup(state) and not state.tiling.axes,
        optional=True,
    ),
    Pass(
        "scatter-privatisation",
        privatise_scatters,
        when=lambda kernel, state: _may_regroup(state) and kernel.group is None,
        optional=True,
    ),
    Pass("group-privatisation", privatise_atomics, when=_repays, optional=True),
    Pass("warp-aggregation", aggregate_atomics, when=_repays_with(ir.Converged), optional=True),
    Pass("hardware-extremes", use_hardware_extremes, when=_repays_with(ir.Extreme), optional=True),
    Pass(
        "shared-reciprocals",
        share_reciprocals,
        when=lambda state: _repays(state) and state.capabilities.exact_float32,
        optional=True,
    ),
    Pass("trip-prefetching", prefetch_trips, when=_is_sparse_with(ir.Prefetch), optional=True),
    Pass("load-pipelining", pipeline_loads, when=_is_sparse_with(ir.Prefetch), optional=True),
    Pass("load-batching", batch_loads, when=_repays, optional=True),
    Pass("split-launches", split_launches),
    Pass("write-reports", write_reports),
    Pass("lower-sub-groups", lower_sub_groups),
    *_LOWER_ATOMICS,
    # What drivers need
    Pass("hide-loops", hide_loops, when=lambda device: not device.runs_barriers),
    Pass(
        "hide-recurrences",
        hide_recurrences,
        when=lambda device: device.runs_barriers and device.vectorises_loops and not device.gpu,
    ),
    DCE,
    Pass(
        "register-limit",
        limit_registers,
        when=lambda state: state.device.limits_registers and _repays(state),
        optional=True,
    ),
    # The extents bound the hardware's ids only in a launch that is not split.
    Pass("no-wrap", infer_no_wrap, when=lambda device, split: device.no_wrap and not split, optional=True),
    Pass(
        "widen-offsets", widen_offsets, when=lambda device: device.no_wrap and not device.gpu, optional=True
    ),
    Pass("drop-extents", drop_extents),
    Pass("flatten-groups", flatten_groups, when=lambda device: device.flat_groups),
    *only(lambda device: device.no_wrap or device.flat_groups, DCE),
]


def lower(kernel: ir.Kernel, facts: Facts, device: Device, capabilities: Capabilities) -> Lowered:
    """Lower the kernel that `build` is given. What it relies on becomes guards of `facts`."""
    state = SimtState(kernel, facts, device, capabilities)
    kernel = run(PASSES, kernel, state)
    return Lowered(
        kernel=kernel,
        arguments=lay_out(kernel, device, state.split),
        read_only=state.read_only,
        aligned=state.aligned,
        multiples=state.multiples,
        no_wrap=state.no_wrap and state.no_wrap.intersection(ir.walk(kernel.body)),
        max_group_size=_largest_group(kernel, state) if device.gpu else None,
        max_registers=state.max_registers,
        sub_group_size=state.sub_group_size,
        sites=state.sites if REPORTS in ir.buffers(kernel) else [],  # All its checks may have been folded.
        split=state.split,
        serial=state.serial,
        tiling=state.tiling,
        heap=state.heap,
        device=state.device,
        group_limits=Dim3(*capabilities.max_group_shape or (capabilities.max_group_size,) * 3),
    )


def _largest_group(kernel: ir.Kernel, state: SimtState) -> int:
    if group := kernel.group or state.tiling.group:
        return math.prod(group)
    if state.facts.at_least(product("group", len(kernel.extents)), MAX_GROUP + 1):
        return state.capabilities.max_group_size
    return MAX_GROUP
