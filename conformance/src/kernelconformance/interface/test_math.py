"""The functions of `math` and NumPy stay within OpenCL's ulp bounds."""

import math

import numpy as np
import pytest

from .._tables import Table, check
from .._values import pairs

# The bounds of the OpenCL C specification for the full profile, which leaves lgamma's open.
UNARY = {
    np.exp: 3,
    np.exp2: 3,
    np.expm1: 3,
    np.log: 3,
    np.log2: 3,
    np.log10: 3,
    np.log1p: 2,
    np.cbrt: 2,
    np.sqrt: 3,
    np.sin: 4,
    np.cos: 4,
    np.tan: 5,
    np.arcsin: 4,
    np.arccos: 4,
    np.arctan: 5,
    np.sinh: 4,
    np.cosh: 4,
    np.tanh: 5,
    np.arcsinh: 4,
    np.arccosh: 4,
    np.arctanh: 5,
}
BINARY = {np.arctan2: 6, np.hypot: 4, np.power: 16}
HOST_ERROR = 1
"""The reference is computed in float64, so it is itself rounded."""


def arguments(dtype):
    special = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-4, -1e-4, 0.999, 1.001, np.pi, np.pi / 2]
    random = np.random.default_rng(0)
    spread = np.exp(random.uniform(-8, 4.3, 30)) * random.choice([-1, 1], 30)
    large = [] if dtype is np.float16 else [1e-20, 1e4, -12345.678, 1e9, 3e20, -1e30]
    return np.concatenate([special, random.uniform(-1, 1, 12), spread, large]).astype(dtype)


def table_of(bounds, *columns):
    functions = tuple(bounds)

    def ufuncs(*operands):
        return tuple(function(*operands) for function in functions)

    def in_float64(*operands):
        return tuple(map(operands[0].dtype.type, ufuncs(*map(np.float64, operands))))

    ulps = [bound + HOST_ERROR for bound in bounds.values()]
    return Table(ufuncs, *columns, oracle=in_float64, names=[f.__name__ for f in functions], ulps=ulps)


@pytest.mark.parametrize("dtype", [pytest.param(np.float32, marks=pytest.mark.quick), np.float64])
def test_unary_ufuncs(device, dtype):
    check(device, table_of(UNARY, arguments(dtype)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_binary_ufuncs(device, dtype):
    values = np.array(
        [0.0, -0.0, 1.0, -1.0, 0.75, 2.0, -3.0, 1.7, -0.3, 11.25, np.inf, -np.inf, np.nan], dtype
    )
    check(device, table_of(BINARY, *pairs(values)))


def test_float16_is_computed_in_float32(device):
    check(device, table_of({np.exp: 0, np.log: 0, np.sin: 0, np.tanh: 0}, arguments(np.float16)))


def math_module(x):
    return (
        math.exp(x),
        math.exp2(x),
        math.expm1(x),
        math.log(x),
        math.log(x, 3),
        math.log2(x),
        math.log10(x),
        math.log1p(x),
        math.sqrt(x),
        math.cbrt(x),
        math.sin(x),
        math.cos(x),
        math.tan(x),
        math.asin(x / 8),
        math.acos(x / 8),
        math.atan(x),
        math.atan2(x, -2),
        math.sinh(x),
        math.cosh(x),
        math.tanh(x),
        math.asinh(x),
        math.acosh(x + 2),
        math.atanh(x / 8),
        math.erf(x),
        math.erfc(x),
        math.gamma(x),
        math.lgamma(x + 3),
        math.hypot(x, 3),
        math.pow(x, 2.5),
        math.fmod(x, 0.75),
        math.remainder(x, 0.75),
        math.copysign(x, -1),
        math.fabs(-x),
        math.ldexp(x, 5),
        math.frexp(x)[0],
        math.modf(x)[0],
        math.degrees(x),
        math.radians(x),
    )


POSITIVE = [0.015625, 0.25, 0.625, 1.125, 1.5, 2.25, 3.0, 4.75, 7.5]


def test_math_gives_float32_for_float32(device):
    def narrowed(x):
        return tuple(map(np.float32, math_module(float(x))))

    check(device, Table(math_module, np.float32(POSITIVE), oracle=narrowed, ulps=16 + HOST_ERROR))


def test_math_gives_python_floats_for_the_rest(device):
    def of_an_integer(n):
        return (math.sqrt(n), math.exp(n), math.log(n), np.sqrt(n), math.pi * int(n), math.gcd(n, 12))

    # CPython's own gamma and lgamma are several ulps off.
    check(
        device,
        Table(math_module, np.float64(POSITIVE), ulps=24),
        Table(of_an_integer, np.int32([1, 9]), ulps=4),
    )


def out_of_domain(zero):
    return (
        math.sqrt(zero - 1),
        math.log(zero),
        math.log(zero - 1),
        math.asin(zero + 2),
        math.exp(zero + 1000),
        math.pow(zero - 8, 0.5),
        (zero - 8) ** (zero + 0.5),
        zero ** (zero - 1),
        1 / zero,
        zero / zero,
    )


def test_math_gives_nan_or_inf_where_python_raises(device):
    def table(dtype, result):
        values = (np.nan, -np.inf, np.nan, np.nan, np.inf, np.nan, np.nan, np.inf, np.inf, np.nan)
        return Table(out_of_domain, np.zeros(1, dtype), oracle=lambda _: tuple(map(result, values)))

    check(device, table(np.float32, np.float32), table(np.float64, float))


def further_ufuncs(a, b):
    return (
        np.logaddexp(a, b),
        np.deg2rad(a),
        np.rad2deg(a),
        np.reciprocal(a),
        np.square(a),
        np.fabs(a),
        np.true_divide(a, b),
        np.ldexp(a, 3),
        a**2,
        a**3,
        a**-2,
        a**0.5,
        2**a,
        pow(a, b),
    )


def test_powers_and_further_ufuncs(device):
    check(
        device,
        *(Table(further_ufuncs, *pairs(dtype(POSITIVE[1:6])), ulps=17) for dtype in (np.float32, np.float64)),
    )
