"""The parts of accurate sums."""

from typing import Any

import numpy as np

import kernelinterface as ki

from .primitives import make_complex

__kernel_library__ = True


def squared(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum and its error."""
    if isinstance(a, np.complexfloating):
        real, imag = two_sum(a.real, b.real), two_sum(a.imag, b.imag)
        return make_complex(real[0], imag[0]), make_complex(real[1], imag[1])
    rounded = ki.fma(a, 1.0, b)  # Not `+`, which fastmath and some drivers rearrange.
    b_part = ki.fma(a, -1.0, rounded)
    return rounded, ki.fma(ki.fma(b_part, -1.0, rounded), -1.0, a) + ki.fma(b_part, -1.0, b)
