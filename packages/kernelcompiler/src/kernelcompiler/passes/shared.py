"""The pipeline that every backend gets, from what the front end wrote to what `build` is given."""

from typing import NamedTuple

from kernelinterface import Capabilities

from .. import ir
from ..analysis.ranges import Assumptions
from ..signature import Facts
from ..target import Target
from . import (
    alias_versioning,
    atomics,
    bounds_checks,
    exponentials,
    integers,
    legalise,
    lengths,
    lower,
    marks,
    outlining,
    pipeline,
    private_arrays,
    races,
    renewal,
    signed_zeros,
    simplify,
    supported,
    zeroing,
)
from .arrays import fusion, has_arrays, placement, serial, siblings
from .pipeline import Pass
from .simplify.load_licm import hoist_loads


class SharedState(NamedTuple):
    facts: Facts
    target: Target
    capabilities: Capabilities
    library: lower.Library
    may_assume: bool
    """Whether to optimise for what holds in this launch, and to guard it."""
    races: races.Races


def _optimising(target: Target) -> bool:
    return target.optimize


def _zeroes(target: Target) -> bool:
    return target.optimize or not target.trace


def _make_plain(kernel: ir.Kernel, facts: Facts, target: Target) -> ir.Kernel:
    kernel = serial.make_loops(kernel, facts)
    if not target.trace:
        return placement.place_privately(kernel, facts, target.max_private_memory)
    placement.require_room(kernel, facts, ir.MAX_TRACED_BYTES)
    return kernel


_SET_ASIDE = Pass("set-aside", races.set_aside)
_LOAD_LICM = simplify.LOAD_LICM._replace(
    run=lambda kernel, facts, may_assume: hoist_loads(kernel, Assumptions(facts, may_assume))
)

PASSES = [
    # What the kernel means
    Pass(
        "derivatives",
        lambda kernel, facts, target, capabilities: marks.differentiate(
            kernel, facts, capabilities, target.trace
        ),
        when=marks.has_derivatives,
    ),
    Pass("legalise-floats", legalise.legalise_floats, unbounded=True),
    Pass(
        "exact-ints",
        lambda kernel, target: integers.make_exact(kernel, checked=target.trace or not kernel.inbounds),
    ),
    Pass("new-arrays", lambda kernel, target: renewal.start_arrays(kernel, zero=not target.trace)),
    Pass("require-types", supported.require_types),
    _SET_ASIDE,
    *simplify.PASSES,
    Pass(
        "atomic-updates",
        races.protect_updates,
        cleanup=[_SET_ASIDE, *simplify.PASSES],
    ),
    Pass("refuse-races", races.refuse_races),
    Pass("as-written", lambda races: races.as_written, when=lambda target: not target.optimize),
    Pass(
        "array-fusion",
        lambda kernel, facts, capabilities: fusion.fuse(kernel, facts, not capabilities.host_arrays),
        when=_optimising,
        optional=True,
        cleanup=simplify.PASSES,
    ),
    Pass("sibling-fusion", siblings.fuse_siblings, when=_optimising, optional=True, cleanup=simplify.PASSES),
    Pass(
        "unusual-atomics",
        lambda kernel, capabilities: atomics.lower_unusual_atomics(kernel, capabilities.host_arrays),
        when=lambda target: not target.any_atomics,
    ),
    # What the launch allows
    Pass("bounds-checks", bounds_checks.eliminate_checks, when=_optimising, optional=True),
    Pass("overflow-tests", integers.expand),
    Pass("zero-local", zeroing.zero_local_arrays, when=_zeroes),
    Pass(
        "alias-versioning",
        # Only the host's launcher tests for aliasing in next to no time.
        lambda kernel, facts, capabilities: alias_versioning.assume_no_aliases(
            kernel, facts, not capabilities.host_arrays
        ),
        when=_optimising,
        optional=True,
    ),
    # Making it small
    Pass("compare-squares", lengths.compare_squares, when=_optimising, optional=True),
    Pass("outline-math", outlining.outline_math, when=lambda target: target.optimize and target.routines),
    Pass("expand-math", lower.expand_math, when=_optimising),
    *pipeline.only(_optimising, simplify.PRE, simplify.STORE_FORWARDING, simplify.DCE, simplify.SROA),
    Pass("skip-zeroing", private_arrays.skip_zeroing, when=_optimising, optional=True),
    Pass("lazy-zeroing", private_arrays.zero_lazily, when=_optimising, optional=True),
    Pass("zero-private", private_arrays.zero_eagerly, when=_zeroes),
    *pipeline.only(_optimising, simplify.LICM, _LOAD_LICM, simplify.SCALAR_PROMOTION),
    Pass(
        "signed-zeros",
        signed_zeros.spell_out_sums,
        when=lambda kernel, target, capabilities: (
            target.optimize and not (capabilities.exact_float32 or kernel.fastmath)
        ),
    ),
    Pass("hardware-exp2", exponentials.use_hardware_exp2, when=lambda target: target.hardware_exp2),
    Pass(
        "plain-loops", _make_plain, when=lambda kernel, target: not target.array_loops and has_arrays(kernel)
    ),
]


def prepare(
    kernel: ir.Kernel,
    facts: Facts,
    target: Target,
    capabilities: Capabilities,
    library: lower.Library,
    may_assume: bool = True,
) -> ir.Kernel:
    state = SharedState(facts, target, capabilities, library, may_assume, races.Races())
    return pipeline.run(PASSES, kernel, state)
