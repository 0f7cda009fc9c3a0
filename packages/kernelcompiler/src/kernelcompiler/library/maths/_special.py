"""The error and gamma functions."""

from kernelinterface import fma, unroll

from ..primitives import op
from ._constants import ERF, ERFC, ERFC_SMALL, EXP2M1, LGAMMA, SINPI, STIRLING, STIRLING_BASE
from ._exponentials import wide_exp
from ._floats import (
    BIAS,
    INF,
    NAN,
    ROUNDER,
    Float,
    at_most,
    bits,
    copysign,
    exact_product,
    exact_sum,
    like,
    odd_polynomial,
    pick,
    polynomial,
    power_of_two,
    select,
)
from ._logarithms import log, wide_log

__kernel_library__ = True


def erf(x: Float) -> Float:
    """1 - 2**(x * P(x)), with the subtraction done as in expm1: one formula serves the whole range."""
    size = at_most(abs(x), pick(x, (4.0, 6.0)))
    slope = polynomial(size, ERF)
    rounder = pick(x, ROUNDER) + pick(x, BIAS)
    rounded = fma(size, slope, rounder)
    r = fma(size, slope, rounder - rounded)
    scale = power_of_two(x, bits(rounded))
    return copysign(fma(scale * r, polynomial(r, EXP2M1), scale - 1.0), x)


def erfc(x: Float) -> Float:
    size = at_most(abs(x), pick(x, (11.0, 28.0)))
    inverse = 1.0 / (size + 3.0)
    square, square_low = exact_product(size, size)
    tail = wide_exp(-square, -square_low, polynomial((size - 3.0) * inverse, ERFC) * inverse)
    return select(size < 0.5, fma(x, polynomial(square, ERFC_SMALL), 1.0), select(x < 0.0, 2.0 - tail, tail))


def _gamma(x: Float) -> tuple[Float, Float, Float, Float]:
    """For x >= 0: gamma(x) = exp(high + low) * above / below, and one of the last two is 1."""
    above = below = like(x, 1.0)
    if x < 8.5:
        nearest = op("rint", x)
        offset = x - nearest
        high, low = exact_product(offset, polynomial(offset, LGAMMA))
        for step in unroll(range(1, 7)):
            above = above * select(nearest >= step + 2, x - step, 1.0)
        below = select(nearest == 0.0, fma(x, x, x), select(nearest == 1.0, x, 1.0))
    else:
        high, low = _stirling(x)
    return high, low, above, below


def _stirling(x: Float) -> tuple[Float, Float]:
    logarithm, logarithm_low = wide_log(x)
    high, low = exact_product(x - 0.5, logarithm - 1.0)
    base, inverse = pick(x, STIRLING_BASE), 1.0 / x
    total, lost = exact_sum(high, like(x, base[0]))
    low = fma(x - 0.5, logarithm_low, low + lost + base[1])
    total, low = exact_sum(total, fma(inverse, polynomial(inverse * inverse, STIRLING), low))
    return select(high < INF, total, high), select(high < INF, low, 0.0)


def _reflection(x: Float, above: Float, below: Float) -> Float:
    """For x > 0: the d for which gamma(-x) = exp(-high - low) / d."""
    nearest = op("rint", x)
    sine = odd_polynomial(x - nearest, SINPI)
    even = op("rint", 0.5 * nearest) == 0.5 * nearest
    return select(even, -sine, sine) * above * select(x < 2.0**-60, 1.0, x / below)


def tgamma(x: Float) -> Float:
    size = abs(x)
    high, low, above, below = _gamma(at_most(size, 200.0))
    if x < 0.0:
        below = _reflection(size, above, below)
        high, low, above = -high, -low, select(op("rint", x) == x, like(x, NAN), 1.0)
    return select(size < 2.0**-60, 1.0 / x, wide_exp(high, low, above / below))


def lgamma(x: Float) -> Float:
    """Near its zeros below -2, only the absolute error is small."""
    size = abs(x)
    high, low, above, below = _gamma(size)
    factor, sign = above * below, select(size < 1.5, like(x, -1.0), 1.0)
    if x < 0.0:
        factor, sign = abs(_reflection(size, above, below)), like(x, -1.0)
        high, low = -high, -low
    result = high + fma(sign, log(factor), low)
    return select((size == INF) | (factor == 0.0), INF, result)
