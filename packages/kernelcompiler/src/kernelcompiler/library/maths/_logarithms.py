"""Logarithms and inverse hyperbolic functions: x = 2**k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""

from kernelinterface import fma

from ._constants import LN2, LN2_SHORT, LOG, LOG2_E, LOG10_2_SHORT, LOG10_E, LOG_WIDE, THIRD
from ._floats import (
    BIAS,
    FRACTION_BITS,
    INF,
    NAN,
    ROUNDER,
    Float,
    bits,
    copysign,
    exact_product,
    exact_sum,
    like,
    pick,
    polynomial,
    select,
    sqrt,
)

__kernel_library__ = True

_LARGE = 2.0**60


def _split_normal(x: Float) -> tuple[Float, Float]:
    start, shift, rounder = bits(like(x, 0.5**0.5)), pick(x, FRACTION_BITS), pick(x, ROUNDER)
    moved = bits(x) + (bits(like(x, 1.0)) - start)
    k = ((moved >> shift) | bits(like(x, rounder))).view(x.dtype) - (rounder + pick(x, BIAS))
    return k, ((moved & ((1 << shift) - 1)) + start).view(x.dtype) - 1.0


def _split(x: Float) -> tuple[Float, Float]:
    """k and f. Where the logarithm is infinite or NaN, so is k, and f is still finite."""
    k, f = _split_normal(x)
    smallest = 1 << pick(x, FRACTION_BITS)
    if bits(x) - smallest >= bits(like(x, INF)) - smallest:
        k, f = _split_normal(x * 2.0**60)
        k = select(x > 0.0, select(x < INF, k - 60.0, x), select(x == 0.0, like(x, -INF), NAN))
    return k, f


def _tail(f: Float) -> tuple[Float, Float]:
    """Two factors of log1p(f) - f."""
    if pick(f, (True, False)):
        return f * f, polynomial(f, LOG)
    # log1p(f) = 2 atanh(s), and 2 s = f - s f.
    s = f / (2.0 + f)
    square = s * s
    return s, fma(square + square, polynomial(square, LOG), -f)


def log(x: Float) -> Float:
    k, f = _split(x)
    a, b = _tail(f)
    return fma(k, pick(x, LN2)[0], fma(a, b, f))


def _scaled_log1p(f: Float, scale: tuple[float, float], addend: Float) -> Float:
    a, b = _tail(f)
    return fma(f, scale[0], fma(a * b, scale[0], fma(f, scale[1], addend)))


def log2_parts(x: Float) -> tuple[Float, Float]:
    """log2(x) as a whole number and a fraction of at most a half."""
    k, f = _split(x)
    return k, _scaled_log1p(f, pick(x, LOG2_E), like(x, 0.0))


def log2(x: Float) -> Float:
    whole, fraction = log2_parts(x)
    return whole + fraction


def log10(x: Float) -> Float:
    k, f = _split(x)
    high, low = pick(x, LOG10_2_SHORT)
    return fma(k, high, _scaled_log1p(f, pick(x, LOG10_E), k * low))


def _log1p(x: Float, doublings: Float) -> Float:
    """log(2**doublings * (1 + x))."""
    whole = 1.0 + x
    k, f = _split(whole)
    # What rounding the sum lost is so little that a rough 1 / whole will do: 2**-k (1 - f + f * f).
    scale = (bits(like(x, 1.0)) + bits(1.0 + f) - bits(whole)).view(x.dtype)
    lost = select((whole > 0.0) & (whole < _LARGE), (x - (whole - 1.0)) * scale * fma(f, f - 1.0, 1.0), 0.0)
    k = k + doublings
    a, b = _tail(f)
    high, low = pick(x, LN2_SHORT)
    return fma(k, high, f + fma(a, b, fma(k, low, lost)))


def log1p(x: Float) -> Float:
    return select(abs(x) < 1.0 / _LARGE, x, _log1p(x, like(x, 0.0)))


def wide_log(x: Float) -> tuple[Float, Float]:
    """log(x) as a sum, with about 11 bits more than one float has. For a finite, positive x."""
    k, f = _split(x)
    divisor, divisor_low = exact_sum(like(x, 2.0), f)
    inverse = 1.0 / divisor
    s = f * inverse
    s_low = fma(-s, divisor_low, fma(-s, divisor, f)) * inverse
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    third = pick(x, THIRD)
    half = fma(cube, third[0], s)
    low = fma(cube, third[0], s - half)
    low = fma(fma(square_low, s, cube_low), third[0], fma(cube, third[1], low))
    low = low + fma(s_low, fma(square, square, square), s_low)
    half_low = fma(cube * square, polynomial(square, LOG_WIDE), low)
    ln2 = pick(x, LN2_SHORT)
    high, low = exact_sum(k * ln2[0], half + half)
    return exact_sum(high, fma(half_low, 2.0, fma(k, ln2[1], low)))


def _log1p_or_doubled(size: Float, argument: Float) -> Float:
    """log1p(argument), or log(2 * size) where squaring `size` could overflow."""
    large = size > _LARGE
    return _log1p(select(large, size, argument), like(size, large))


def asinh(x: Float) -> Float:
    size = abs(x)
    argument = fma(size, size / (1.0 + sqrt(fma(size, size, 1.0))), size)
    return copysign(_log1p_or_doubled(size, argument), x)


def acosh(x: Float) -> Float:
    excess = select(x < 1.0, NAN, x - 1.0)
    return _log1p_or_doubled(excess, excess + sqrt(fma(excess, excess, excess + excess)))


def atanh(x: Float) -> Float:
    size = abs(x)
    twice = size + size
    argument = select(size < 0.25, fma(twice, size / (1.0 - size), twice), twice / (1.0 - size))
    return copysign(0.5 * _log1p(argument, like(x, 0.0)), x)
