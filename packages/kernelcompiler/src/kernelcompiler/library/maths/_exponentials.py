"""Exponentials and hyperbolic functions: x = k log(2) + r, a polynomial in r, and a scaling by 2**k."""

import numpy as np

from kernelinterface import fma

from ._constants import EXP, EXP2, EXPM1, LN2, LOG2_E, SINH, TANH
from ._floats import (
    BIAS,
    ROUNDER,
    Float,
    Word,
    at_least,
    at_most,
    bits,
    copysign,
    exact_sum,
    odd_polynomial,
    pick,
    polynomial,
    power_of_two,
    select,
)

__kernel_library__ = True

# Far enough out to overflow or underflow, and near enough that 2**(k / 2) is a normal number.
_LIMIT = (160.0, 1200.0)


def _clamp(x: Float) -> Float:
    return at_least(at_most(x, pick(x, _LIMIT)), -pick(x, _LIMIT))


def _reduce(x: Float, offset: int) -> tuple[Float, Float, Word]:
    """r as an exact part and the k to correct it by, and a word whose low bits are k + offset."""
    rounder = pick(x, ROUNDER) + offset
    rounded = fma(x, pick(x, LOG2_E)[0], rounder)
    k = rounded - rounder
    return fma(k, -pick(x, LN2)[0], x), k, bits(rounded)


def _scale(x: Float, exponent: Word) -> Float:
    """x * 2**(exponent - 2 * BIAS), in two steps so that it reaches infinity and the subnormals."""
    half = exponent >> 1
    return x * power_of_two(x, half) * power_of_two(x, exponent - half)


def _exp(x: Float, doublings: int) -> Float:
    r, k, exponent = _reduce(x, 2 * pick(x, BIAS) + doublings)
    r = fma(k, -pick(x, LN2)[1], r)
    return _scale(fma(fma(polynomial(r, EXP), r, 1.0), r, 1.0), exponent)


def exp(x: Float) -> Float:
    return _exp(_clamp(x), 0)


def wide_exp(high: Float, low: Float, factor: Float) -> Float:
    """factor * exp(high + low). With a factor of 1, a result that a float can hold comes out exactly."""
    low = select(abs(high) < pick(high, _LIMIT), low, 0.0)
    r, k, exponent = _reduce(_clamp(high), 2 * pick(high, BIAS))
    r, r_low = exact_sum(r, fma(k, -pick(r, LN2)[1], low))
    total = 1.0 + r
    rest = fma(r * r, polynomial(r, EXPM1), fma(r_low, r, r_low)) + (r - (total - 1.0))
    return _scale((total + rest) * factor, exponent)


def exp2(x: Float) -> Float:
    x = _clamp(x)
    rounder = pick(x, ROUNDER) + 2 * pick(x, BIAS)
    rounded = x + rounder
    r = x - (rounded - rounder)
    return _scale(fma(polynomial(r, EXP2), r, 1.0), bits(rounded))


def exp2_of_product(y: Float, whole: Float, fraction: Float) -> Float:
    """2**(y * (whole + fraction)), for a small y. The large part of the product is not rounded."""
    rounder, limit = pick(y, ROUNDER) + 2 * pick(y, BIAS), pick(y, _LIMIT)
    rounded = fma(y, whole + fraction, rounder)
    r = fma(y, fraction, fma(y, whole, rounder - rounded))
    exponent = bits(at_least(at_most(rounded, rounder + limit), rounder - limit))
    return _scale(fma(polynomial(r, EXP2), r, 1.0), exponent)


def expm1(x: Float) -> Float:
    r, k, exponent = _reduce(at_least(at_most(x, pick(x, (89.0, 710.0))), -40.0), pick(x, BIAS) - 1)
    correction = k * -pick(x, LN2)[1]
    whole = r + correction
    tail = fma(whole * whole, polynomial(whole, EXPM1), correction)
    # Halved, because 2**k can overflow where the result does not.
    half = power_of_two(x, exponent)
    return select(abs(x) < 2.0**-60, x, 2.0 * fma(half, tail, fma(half, r, half - 0.5)))


def _half_exp(size: Float) -> Float:
    return _exp(at_most(size, pick(size, _LIMIT)), -1)


def sinh(x: Float) -> Float:
    size = abs(x)
    half = _half_exp(size)
    return copysign(select(size < 1.0, odd_polynomial(size, SINH), half - 0.25 / half), x)


def cosh(x: Float) -> Float:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def tanh(x: Float) -> Float:
    size = at_most(abs(x), 20.0)
    large = 1.0 - 2.0 / (np.exp(size + size) + 1.0)  # The device's own, if it has one.
    return copysign(select(size < 0.625, odd_polynomial(size, TANH), large), x)
