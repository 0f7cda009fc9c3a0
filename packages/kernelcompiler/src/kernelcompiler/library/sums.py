"""Sums of any length, whose error does not grow with it. They need no wider float than their own."""

from collections.abc import Callable
from typing import Any

import numpy as np

import kernelinterface as ki

from .numpy_extras import is_exact
from .primitives import make_complex

__kernel_library__ = True
__kernel_inbounds__ = True

_BLOCK, _LANES = 128, 8
"""Of NumPy's `sum`."""
_RUN = 32
"""Products are added in turn, so that a kernel needs one register for each sum."""


def total(items: Any, zero: Any) -> Any:
    """In NumPy's order within a block."""

    def block_sum(start: int, stop: int) -> Any:
        same, lanes, rest = zero.dtype.type, [zero] * _LANES, stop - (stop - start) % _LANES
        for first in range(start, rest, _LANES):
            lanes = [lane + same(items[first + k]) for k, lane in enumerate(lanes)]
        a, b, c, d, e, f, g, h = lanes
        return _in_turn(lambda k: same(items[k]), rest, stop, (a + b + (c + d)) + (e + f + (g + h)))

    return _of_blocks(block_sum, len(items), _BLOCK, zero)


def dot(a: Any, b: Any, zero: Any) -> Any:
    if len(a) != len(b):
        raise ValueError(f"matmul: the shapes {a.shape} and {b.shape} do not match")
    return of_terms(lambda k: zero.dtype.type(a[k]) * b[k], len(a), zero)


def squares(a: Any, centre: Any) -> Any:
    """The sum of the squared distances from `centre`, in its precision."""
    return of_terms(
        lambda k: squared(centre.dtype.type(a.flat[k]) - centre), a.size, centre.real.dtype.type(0)
    )


def squared(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def of_terms(term: Callable[[int], Any], count: int, zero: Any) -> Any:
    if is_exact(zero):
        return _in_turn(term, 0, count, zero)
    return _of_blocks(lambda start, stop: _in_turn(term, start, stop, zero), count, _RUN, zero)


def _in_turn(term: Callable[[int], Any], start: int, stop: int, result: Any) -> Any:
    for k in range(start, stop):
        result += term(k)
    return result


def _of_blocks(block_sum: Callable[[int, int], Any], count: int, size: int, zero: Any) -> Any:
    """As in Kahan's summation, what rounding drops goes into the next block."""
    result = lost = zero
    for start in range(0, count, size):
        result, lost = two_sum(result, block_sum(start, min(start + size, count)) + lost)
        lost = lost if np.isfinite(lost) else zero
    return result


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum and its error."""
    if isinstance(a, np.complexfloating):
        real, imag = two_sum(a.real, b.real), two_sum(a.imag, b.imag)
        return make_complex(real[0], imag[0]), make_complex(real[1], imag[1])
    rounded = ki.fma(a, 1.0, b)  # Not `+`, which fastmath and some drivers rearrange.
    b_part = ki.fma(a, -1.0, rounded)
    return rounded, ki.fma(ki.fma(b_part, -1.0, rounded), -1.0, a) + ki.fma(b_part, -1.0, b)
