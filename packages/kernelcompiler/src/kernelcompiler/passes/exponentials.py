"""Float32 exponentials from the hardware's own."""

import math

import numpy as np

from .. import ir
from . import lower

_LOG2_E = math.log2(math.e)
_LOG2_E_HIGH = float(np.float32(_LOG2_E))
_BIAS, _LARGEST = 127, 126
# A sum with this is rounded to a whole number, which stands in its low bits.
_ROUNDER = 1.5 * 2**23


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
        if (
            self.fastmath and node.op == "exp"
        ):  # The instruction gives no subnormals, but a square can be one.
            root = builder.op("hardware_exp2", builder.op("mul", x, _LOG2_E / 2))
            return builder.op("mul", root, root)
        if node.op == "exp2":
            is_tiny = builder.op("lt", x, -_LARGEST)
            root = builder.op("hardware_exp2", builder.select(is_tiny, builder.op("mul", x, 0.5), x))
            return builder.select(is_tiny, builder.op("mul", root, root), root)
        # exp(x) = 2**n * 2**rest, where n is the whole number nearest to x / ln 2 that a normal float allows.
        share = builder.op("hardware_saturate", builder.op("fma", x, _LOG2_E / (2 * _LARGEST), 0.5))
        biased = builder.op("fma", share, 2.0 * _LARGEST, _ROUNDER + _BIAS - _LARGEST)
        scale = builder.bitcast(builder.op("shl", builder.bitcast(biased, ir.U32), 23), ir.F32)
        rest = builder.op("fma", x, _LOG2_E_HIGH, builder.op("sub", _ROUNDER + _BIAS, biased))
        rest = builder.op("fma", x, _LOG2_E - _LOG2_E_HIGH, rest)
        return builder.op("mul", builder.op("hardware_exp2", rest), scale)
