"""The pipeline that every backend gets, from what the front end wrote to what `build` is given."""

from typing import NamedTuple

from kernelinterface import Capabilities

from .. import ir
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
    pipeline,
    races,
    renewal,
    signed_zeros,
    simplify,
    supported,
    zeroing,
)
from .pipeline import Pass


class SharedState(NamedTuple):
    facts: Facts
    target: Target
    capabilities: Capabilities
    library: lower.Library
    may_assume: bool
    """Whether to optimise for what holds in this launch, and to guard it."""


def _optimising(target: Target) -> bool:
    return target.optimize


PASSES = [
    # What the kernel means
    Pass("legalise-floats", legalise.legalise_floats, unbounded=True),
    Pass(
        "exact-ints",
        lambda kernel, target: integers.make_exact(kernel, checked=target.trace or not kernel.inbounds),
    ),
    Pass("new-arrays", lambda kernel, target: renewal.start_arrays(kernel, zero=not target.trace)),
    Pass("require-types", supported.require_types),
    Pass("races", races.settle_races),
    Pass(
        "unusual-atomics",
        lambda kernel, capabilities: atomics.lower_unusual_atomics(kernel, capabilities.host_arrays),
        when=lambda target: not target.any_atomics,
    ),
    # What the launch allows
    Pass("bounds-checks", bounds_checks.assume, when=_optimising, optional=True),
    Pass("overflow-tests", integers.expand),
    Pass("zero-local", zeroing.zero_local_arrays, when=lambda target: target.optimize or not target.trace),
    Pass(
        "alias-versioning",
        # Only the host's launcher tests for aliasing in next to no time.
        lambda kernel, facts, capabilities: alias_versioning.separate(
            kernel, facts, not capabilities.host_arrays
        ),
        when=_optimising,
        optional=True,
    ),
    # Making it small
    Pass("compare-squares", lengths.compare_squares, when=_optimising, optional=True),
    Pass("expand-math", lower.expand_math, when=_optimising),
    *pipeline.only(
        _optimising,
        simplify.PRE,
        simplify.STORE_FORWARDING,
        simplify.DCE,
        simplify.SROA,
        simplify.LICM,
        simplify.LOAD_LICM,
        simplify.SCALAR_PROMOTION,
    ),
    Pass(
        "signed-zeros",
        signed_zeros.spell_out_sums,
        when=lambda kernel, target, capabilities: (
            target.optimize and not (capabilities.exact_float32 or kernel.fastmath)
        ),
    ),
    Pass("hardware-exp2", exponentials.use_hardware_exp2, when=lambda target: target.hardware_exp2),
]


def prepare(
    kernel: ir.Kernel,
    facts: Facts,
    target: Target,
    capabilities: Capabilities,
    library: lower.Library,
    may_assume: bool = True,
) -> ir.Kernel:
    return pipeline.run(PASSES, kernel, SharedState(facts, target, capabilities, library, may_assume))
