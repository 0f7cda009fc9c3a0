"""What the functions share: the two formats, polynomials, and sums and products with their errors."""

from typing import Any, TypeAlias

import numpy as np

from kernelinterface import fma, unroll

from ..primitives import op

__kernel_library__ = True

Float: TypeAlias = Any
Word: TypeAlias = Any
"""An unsigned integer of the float's size."""

INF, NAN = float("inf"), float("nan")

# Like the fitted constants, these are pairs for `pick`.
WIDTH = (32, 64)
FRACTION_BITS = (23, 52)
BIAS = (127, 1023)
ROUNDER = (1.5 * 2.0**23, 1.5 * 2.0**52)
"""Adding it rounds a small number to an integer, which the low bits of the sum then hold."""


def pick(x: Float, pair: tuple[Any, Any]) -> Any:
    """The first of `pair` for a float32 `x`, else the second."""
    return pair[0] if x.dtype == np.float32 else pair[1]


def like(x: Float, value: Any) -> Float:
    return x.dtype.type(value)


def bits(x: Float) -> Word:
    return x.view(pick(x, (np.uint32, np.uint64)))


def select(condition: Any, then: Any, otherwise: Any) -> Any:
    return op("select", condition, then, otherwise)


def copysign(size: Float, sign: Float) -> Float:
    return op("copysign", size, sign)


def sqrt(x: Float) -> Float:
    return op("sqrt", x)


def at_most(x: Float, limit: float) -> Float:
    """Keeps a NaN."""
    return select(x > limit, limit, x)


def at_least(x: Float, limit: float) -> Float:
    return select(x < limit, limit, x)


def power_of_two(x: Float, biased: Word) -> Float:
    """2**(biased - BIAS), in the type of `x`. Only the low bits of `biased` count."""
    return (biased << pick(x, FRACTION_BITS)).view(x.dtype)


def polynomial(x: Float, pair: tuple[Any, Any]) -> Float:
    terms = pick(x, pair)
    if len(terms) <= pick(x, (9, 5)):
        return _horner(x, terms)
    # A long chain keeps the processor waiting. The first terms decide the error, so they stay in one.
    return fma(fma(_estrin(x, terms[2:]), x, terms[1]), x, terms[0])


def _estrin(x: Float, terms: Any) -> Float:
    """Pairs of terms make a polynomial in x**2 of half the length."""
    if len(terms) <= 3:
        return _horner(x, terms)
    pairs = [
        fma(x, terms[k + 1], terms[k]) if k + 1 < len(terms) else terms[k] for k in range(0, len(terms), 2)
    ]
    return _estrin(x * x, tuple(pairs))


def _horner(x: Float, terms: Any) -> Float:
    result = like(x, terms[-1])
    for term in unroll(terms[-2::-1]):
        result = fma(result, x, term)
    return result


def odd_polynomial(x: Float, pair: tuple[Any, Any]) -> Float:
    """x + x**3 * P(x**2). Adding 0.0 is what keeps the sign of a zero `x`."""
    square = x * x
    return fma(x, fma(square, polynomial(square, pair), 0.0), x)


def exact_sum(large: Float, small: Float) -> tuple[Float, Float]:
    """The rounded sum and its error. `large` must be 0 or have the greater exponent."""
    total = large + small
    return total, small - (total - large)


def exact_product(a: Float, b: Float) -> tuple[Float, Float]:
    product = a * b
    return product, fma(a, b, -product)
