"""The pipeline for CPUs. A pass rewrites the kernel, or notes a decision in the schedule, or both."""

from ... import ir
from ...signature import Facts
from .. import collectives, simplify
from ..arrays import has_arrays
from ..lockstep import lockstep
from ..loop_versioning import loop_versioning
from ..narrow import NARROW
from ..pipeline import Pass
from . import (
    collapsing,
    early_exits,
    instructions,
    interleaved_access,
    look_ahead,
    mapping,
    memory_hierarchy,
    refilling,
    regions,
    speculation,
    store_sinking,
    strip_mining,
    teams,
    versioning,
    waterfall,
)
from .cost_model import CostModels
from .machine import Machine
from .schedule import Schedule, Scheduled


class SimdState:
    def __init__(self, facts: Facts, machine: Machine) -> None:
        self.facts, self.machine, self.schedule, self.costs = facts, machine, Schedule(machine), CostModels()
        self.rivals: list[Scheduled] = []

    @property
    def decisions(self) -> dict[str, object]:
        plain = vars(Schedule(self.machine))
        return {name: value for name, value in vars(self.schedule).items() if value != plain[name]}


def _is_free(kernel: ir.Kernel) -> bool:
    """Whether the items may be grouped and ordered at will."""
    return kernel.group is None


PASSES = [
    # One item's code
    Pass(
        "array-vectors",
        teams.vectorise_arrays,
        when=lambda kernel: _is_free(kernel) and has_arrays(kernel),
        optional=True,
    ),
    Pass(
        "array-lowering",
        teams.lower_arrays,
        when=has_arrays,
        cleanup=[*simplify.PASSES, simplify.LICM],
    ),
    Pass("stride-versioning", versioning.fix_small_strides, optional=True, cleanup=simplify.PASSES),
    Pass("loop-collapsing", collapsing.collapse_axes, when=_is_free, optional=True),
    loop_versioning(),
    NARROW,
    Pass("store-sinking", store_sinking.sink_stores, optional=True),
    Pass("lockstep", lambda kernel, facts: lockstep(kernel, facts, sub_groups=False)),
    collectives.LOWER_FILLS,
    collectives.LOWER_COUNTS,
    # The whole launch
    Pass("atomic-privatisation", instructions.privatise_atomics, optional=True),
    Pass("declare-arguments", instructions.declare_arguments),
    Pass("loop-interchange", versioning.interchange_axes, when=_is_free, optional=True),
    Pass("chunk-cost", mapping.estimate_chunks),
    Pass("root-estimates", instructions.estimate_roots, optional=True),
    Pass("transposed-loads", instructions.transpose_loads, optional=True),
    # How the items of each region lie in registers
    Pass("fission", regions.split_at_barriers),
    Pass("sub-group-vectors", mapping.map_sub_groups),
    Pass("vectorise", mapping.map_items_to_lanes, optional=True),
    Pass("scalar-mapping", mapping.keep_items_apart, optional=True),
    Pass("lane-refilling", mapping.refill_lanes, when=_is_free, optional=True),
    Pass("loop-flattening", mapping.flatten_loops, when=_is_free, optional=True),
    Pass("waterfall", mapping.share_walks, when=_is_free, optional=True),
    Pass("look-ahead", look_ahead.offer_prefetching, when=_is_free, optional=True),
    Pass("timed-mapping", mapping.set_rivals_aside, optional=True),
    # A rival starts here, long after the launch that it was compiled for. So no more facts can be asked.
    Pass("loop-vectorise", mapping.map_loops_to_lanes, optional=True),
    Pass("loop-tiling", memory_hierarchy.choose_tiles, when=_is_free, optional=True),
    # Each region's code, for that layout
    Pass("speculation", speculation.copy_for_whole_blocks, when=_is_free, optional=True),
    Pass("early-exits", early_exits.exit_early, optional=True),
    Pass("refill-stages", refilling.make_stages),
    Pass("waterfall-loops", waterfall.make_waterfalls),
    Pass("strip-mining", strip_mining.strip_mine, optional=True),
    Pass("speculative-narrowing", speculation.narrow_truncations, optional=True),
    Pass("store-clustering", store_sinking.cluster_stores, optional=True),
    Pass("interleaved-access", interleaved_access.combine_accesses, optional=True),
    # The instructions for it. These name nodes by number, so the kernel must change no more.
    Pass("store-alignment", memory_hierarchy.align_stores, when=_is_free, optional=True),
    Pass("streaming-stores", memory_hierarchy.stream_stores, when=_is_free, optional=True),
    Pass("prefetch", memory_hierarchy.prefetch, optional=True),
    Pass("look-ahead-loads", look_ahead.prefetch_gathers),
    Pass("in-register-lookup", instructions.look_up_in_registers, optional=True),
    Pass("butterfly-shuffles", instructions.shuffle_butterflies, optional=True),
    Pass("stride-speculation", speculation.guess_strides, optional=True),
    Pass("vector-unrolling", instructions.unroll_short_loops, optional=True),
]

FINISHING = PASSES[[each.name for each in PASSES].index("timed-mapping") + 1 :]
