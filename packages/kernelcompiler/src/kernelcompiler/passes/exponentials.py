"""Float32 exponentials from the hardware's own."""

import math

import numpy as np

from .. import ir
from . import lower

_LN2_HIGH = float(np.float32(math.log(2)))


def use_hardware_exp2(kernel: ir.Kernel, library: lower.Library) -> ir.Kernel:
    """Remove `exp` and `exp2`, for `Target.hardware_exp2`. Those of float64 come from the library."""
    if not any(isinstance(node, ir.Op) and node.op in ("exp", "exp2") for node in ir.walk(kernel.body)):
        return kernel
    return lower.expand_from_library(
        _Exponentials(kernel.fastmath).kernel(kernel), library, "maths", {"exp", "exp2"}
    )


class _Exponentials(ir.Rewriter):
    def __init__(self, fastmath: bool) -> None:
        super().__init__()
        self.fastmath = fastmath

    def node(self, node: ir.Node) -> ir.Node | None:
        if not (isinstance(node, ir.Op) and node.op in ("exp", "exp2") and node.type is ir.F32):
            return self.copy(node)
        builder, x = self.builder, self.value(node.args[0])
        power = x if node.op == "exp2" else builder.op("mul", x, math.log2(math.e))
        rough = builder.op("hardware_exp2", power)
        if node.op == "exp2" or self.fastmath:
            return rough
        # exp(x) = 2**power * exp(rest), where the rest is what rounding the product lost.
        rest = builder.op("fma", power, _LN2_HIGH - math.log(2), builder.op("fma", power, -_LN2_HIGH, x))
        exact = builder.op("fma", rough, rest, rough)
        # That is negative or NaN only where the rough result, 0 or infinity or NaN, is right already.
        return builder.select(builder.op("lt", 0.0, exact), exact, rough)
