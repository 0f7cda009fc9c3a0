"""IR-to-IR passes. Each returns a new kernel and leaves its input as it was."""

from kernelinterface import Capabilities

from .. import ir
from ..signature import Example
from ..target import Target
from . import (
    assume,
    atomics,
    integers,
    lengths,
    lower,
    races,
    renewal,
    separation,
    signed_zeros,
    simplify,
    supported,
    zeroing,
)

__all__ = ["prepare"]


def prepare(
    kernel: ir.Kernel, example: Example, target: Target, capabilities: Capabilities, may_assume: bool
) -> ir.Kernel:
    """The passes that every backend gets. Facts assumed about the launch become guards of `example`."""
    kernel = integers.make_exact(kernel, checked=target.trace or not kernel.inbounds)
    kernel = renewal.start_arrays(kernel, zero=not target.trace)
    ir.validate(kernel)
    supported.require_types(kernel, capabilities)
    kernel = races.settle_races(kernel, example, target, capabilities)
    if not target.any_atomics:
        kernel = atomics.lower_unusual_atomics(kernel, capabilities.host_arrays)
    if not target.optimize:
        kernel = integers.expand(kernel)
        return kernel if target.trace else zeroing.zero_local_arrays(kernel)
    kernel = integers.expand(assume.assume(kernel, example, may_assume))
    kernel = zeroing.zero_local_arrays(kernel)
    # Only the host's launcher tests for aliasing in next to no time.
    kernel = separation.separate(kernel, example, loops_only=not capabilities.host_arrays)
    kernel = lower.expand_math(lengths.compare_squares(kernel), target)
    kernel = simplify.hoist_invariants(simplify.simplify(simplify.anticipate_loads(kernel)))
    if not capabilities.exact_float32 and not kernel.fastmath:
        kernel = signed_zeros.spell_out_sums(kernel)
    ir.validate(kernel)
    return kernel
