"""Powers and roots."""

import numpy as np

from kernelinterface import fma

from ..primitives import is_fastmath, op
from ._exponentials import exp2_of_product, wide_exp
from ._floats import (
    BIAS,
    FRACTION_BITS,
    INF,
    NAN,
    WIDTH,
    Float,
    bits,
    copysign,
    exact_product,
    like,
    pick,
    select,
    sqrt,
)
from ._logarithms import log2_parts, wide_log

__kernel_library__ = True


def pow(x: Float, y: Float) -> Float:
    # A small y does not magnify the logarithm's error much, and only a round one gives exact results.
    limit, steps = (8.0, y) if is_fastmath() else (3.0, 4.0 * y)
    if (abs(y) < limit) & (op("trunc", steps) != steps):
        result = exp2_of_product(y, *log2_parts(abs(x)))
    else:
        high, low = wide_log(abs(x))
        product, error = exact_product(y, high)
        result = wide_exp(product, fma(y, low, error), like(x, 1.0))
    if not ((x > 0.0) & (x < INF) & (abs(y) < INF)):
        result = _special_pow(x, y, result)
    return result


def _special_pow(x: Float, y: Float, ordinary: Float) -> Float:
    size = abs(x)
    extreme = (size == 0.0) | (size == INF) | (abs(y) == INF)
    result = select(extreme, select((size > 1.0) == (y > 0.0), like(x, INF), 0.0), ordinary)
    result = select(size == 1.0, 1.0, result)
    whole = op("trunc", y) == y
    odd = whole & (op("trunc", 0.5 * y) != 0.5 * y)
    result = select(odd, copysign(result, x), result)
    undefined = ((x < 0.0) & (size < INF) & (not whole)) | (x != x) | (y != y)
    return select((x == 1.0) | (y == 0.0), 1.0, select(undefined, NAN, result))


def _rough_inverse_cbrt(x: Float) -> Float:
    """Within 4%: a float's bits are nearly a linear function of its logarithm."""
    shift = pick(x, WIDTH) - 32
    offset = int((pick(x, BIAS) - 0.05) * 4 / 3 * 2 ** (pick(x, FRACTION_BITS) - shift))
    top = offset - np.uint32(bits(x) >> shift) // 3
    return (bits(x).dtype.type(top) << shift).view(x.dtype)


def _refine_inverse_cbrt(x: Float, guess: Float) -> Float:
    """Four times the correct digits, from the series of (1 - e)**(-1/3)."""
    e = fma(-x * guess, guess * guess, 1.0)
    return fma(guess * e, fma(fma(e, 14 / 81, 2 / 9), e, 1 / 3), guess)


def cbrt(x: Float) -> Float:
    tiny = abs(x) < 2.0**-60
    size = abs(x) * select(tiny, like(x, 2.0**90), 1.0)
    inverse = _refine_inverse_cbrt(size, _rough_inverse_cbrt(size))
    if pick(x, (False, True)):
        inverse = _refine_inverse_cbrt(size, inverse)
    slope = inverse * inverse
    root = size * slope
    square, square_low = exact_product(root, root)
    root = fma(fma(-square_low, root, fma(-square, root, size)), slope * (1 / 3), root)
    root = root * select(tiny, like(x, 2.0**-30), 1.0)
    return select((size > 0.0) & (size < INF), copysign(root, x), x)


def hypot(x: Float, y: Float) -> Float:
    square = fma(x, x, y * y)
    result = _length(x, y)
    if not ((square > pick(x, (2.0**-76, 2.0**-900))) & (square < pick(x, (2.0**126, 2.0**1022)))):
        up = like(x, pick(x, (2.0**100, 2.0**700)))
        down = like(x, pick(x, (2.0**-100, 2.0**-700)))
        scale = select(square > 1.0, down, up)
        result = _length(x * scale, y * scale) * select(square > 1.0, up, down)
        result = select((abs(x) == INF) | (abs(y) == INF), INF, select((x == 0.0) & (y == 0.0), 0.0, result))
    return result


def _length(x: Float, y: Float) -> Float:
    """A Newton step on the exact squares rounds it as NumPy does, so points on a circle keep their side."""
    root = sqrt(fma(x, x, y * y))
    if is_fastmath():
        return root
    is_wide = abs(x) > abs(y)
    large, small = select(is_wide, x, y), select(is_wide, y, x)
    (whole, whole_low), (part, part_low) = exact_product(root, root), exact_product(large, large)
    excess = fma(-small, small, whole - part) + (whole_low - part_low)
    return root - excess / (root + root)
