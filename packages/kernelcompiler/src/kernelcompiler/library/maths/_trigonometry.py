"""Circular functions, from x = k pi / 2 + r, and their inverses."""

import math
from typing import Any

import numpy as np

from kernelinterface import fma, unroll

from ..primitives import op
from ._constants import ASIN, ATAN, COS, HALF_PI, HUGE_ANGLE, QUARTER_PI, SIN, TAN, TWO_OVER_PI
from ._floats import (
    BIAS,
    FRACTION_BITS,
    INF,
    ROUNDER,
    WIDTH,
    Float,
    Word,
    bits,
    copysign,
    exact_sum,
    like,
    odd_polynomial,
    pick,
    polynomial,
    select,
    sqrt,
)

__kernel_library__ = True


def _reduce(x: Float) -> tuple[Float, Word]:
    """r, and a word whose low two bits are those of k."""
    rounded = fma(x, 2 / math.pi, pick(x, ROUNDER))
    k, quadrant = rounded - pick(x, ROUNDER), bits(rounded)
    first, second, third = pick(x, HALF_PI)
    r = fma(k, -third, fma(k, -second, fma(k, -first, x)))
    if abs(x) >= 2.0 ** pick(x, HUGE_ANGLE):
        r, quadrant = _reduce_huge(abs(x))
        r = select(x < 0.0, -r, r) + (x - x)
        quadrant = select(x < 0.0, -quadrant, quadrant)
    return r, quadrant


def _window(x: Float) -> tuple[Any, ...]:
    """Three words of 2 / pi. The bits before them only add whole turns to `x`."""
    width = pick(x, WIDTH)
    position = (bits(x) >> pick(x, FRACTION_BITS)) - (pick(x, BIAS) + pick(x, HUGE_ANGLE))
    words = [position.dtype.type(word) for word in pick(x, TWO_OVER_PI)]
    for step in unroll(pick(x, ((2, 1), (8, 4, 2, 1)))):
        skips = (position & (step * width)) != 0
        words = [select(skips, words[k + step], words[k]) for k in range(step + 3)]
    shift = position & (width - 1)
    back = shift ^ (width - 1)
    return tuple([op("shl", words[k], shift) | op("shr", words[k + 1] >> 1, back) for k in range(3)])


def _reduce_huge(x: Float) -> tuple[Float, Word]:
    """Multiplies by 2 / pi in fixed point, modulo 4, with enough bits to outlast any cancellation."""
    width, unit = pick(x, WIDTH), 1 << pick(x, FRACTION_BITS)
    significand = (bits(x) & (unit - 1)) | unit
    first, second, third = _window(x)
    carried = op("mulhi", significand, third)
    low = significand * second + carried
    high = significand * first + op("mulhi", significand, second) + low.dtype.type(low < carried)
    quadrant = (high + (1 << (width - 3))) >> (width - 2)
    fraction = pick(x, (np.int32, np.int64))((high << 2) | (low >> (width - 2)))
    head, tail = exact_sum(like(x, fraction & -2048), like(x, fraction & 2047))
    tail = fma(like(x, low << 2), 2.0**-width, tail)
    quarter = pick(x, QUARTER_PI)
    r = fma(head, quarter[0], fma(head, quarter[1], tail * quarter[0]))
    return r * 2.0 ** (1 - width), quadrant


def sincos(x: Float) -> tuple[Float, Float]:
    """Both at once, since they share nearly all the work."""
    r, quadrant = _reduce(x)
    square = r * r
    sine, cosine = odd_polynomial(r, SIN), fma(square, polynomial(square, COS), 1.0)
    odd = (quadrant & 1) != 0
    return _flip(select(odd, cosine, sine), quadrant), _flip(select(odd, sine, cosine), quadrant + 1)


def _flip(x: Float, quadrant: Word) -> Float:
    """Negated in the third and fourth quadrants."""
    width = pick(x, WIDTH)
    return (bits(x) ^ ((quadrant << (width - 2)) & (1 << (width - 1)))).view(x.dtype)


def tan(x: Float) -> Float:
    r, quadrant = _reduce(x)
    tangent = odd_polynomial(r, TAN)
    return select((quadrant & 1) != 0, -1.0 / tangent, tangent)


def _arcsine_sum(x: Float, eighths: Float, times: Float) -> Float:
    """eighths * pi / 4 + times * asin(s), where s is |x| up to 0.5, and else sqrt((1 - |x|) / 2)."""
    size = abs(x)
    square = select(size > 0.5, fma(size, -0.5, 0.5), size * size)
    s = times * select(size > 0.5, sqrt(square), size)
    high, low = pick(x, QUARTER_PI)
    return fma(eighths, high, s) + fma(s * square, polynomial(square, ASIN), eighths * low)


def asin(x: Float) -> Float:
    large = abs(x) > 0.5
    return copysign(_arcsine_sum(x, select(large, like(x, 2.0), 0.0), select(large, like(x, -2.0), 1.0)), x)


def acos(x: Float) -> Float:
    large = abs(x) > 0.5
    times = select(large, copysign(like(x, 2.0), x), -copysign(like(x, 1.0), x))
    return _arcsine_sum(x, select(large, 2.0 - times, 2.0), times)


def _angle(small: Float, large: Float, steep: Any, backward: Any) -> Float:
    """atan(small / large), mirrored in the diagonal if `steep`, and then in the y axis if `backward`."""
    diagonal = small + small > large
    ratio = select(diagonal, small - large, small) / select(diagonal, small + large, large)
    eighths = select(diagonal, 1.0, select(steep, like(small, 2.0), 0.0))
    eighths = select(backward, 4.0 - eighths, eighths)
    ratio = select(steep != backward, -ratio, ratio)
    square = ratio * ratio
    high, low = pick(small, QUARTER_PI)
    return fma(eighths, high, ratio + fma(ratio * square, polynomial(square, ATAN), eighths * low))


def atan(x: Float) -> Float:
    size = abs(x)
    steep = size > 1.0
    return copysign(_angle(select(steep, 1.0, size), select(steep, size, 1.0), steep, np.False_), x)


def atan2(y: Float, x: Float) -> Float:
    steep = abs(y) > abs(x)
    small, large = select(steep, abs(x), abs(y)), select(steep, abs(y), abs(x))
    if not ((large > 2.0**-100) & (large < 2.0**100)):
        scale = select(large > 1.0, like(x, 2.0**-30), 2.0**30)
        small = select(large == INF, select(small == INF, 1.0, small * 0.0), small * scale)
        large = select((large == 0.0) | (large == INF), 1.0, large * scale)
    return copysign(_angle(small, large, steep, copysign(like(x, 1.0), x) < 0.0), y)
