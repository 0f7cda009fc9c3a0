"""Real and complex arithmetic: NumPy's bits, or agreement to rounding."""

import cmath
import math
import operator
from fractions import Fraction

import numpy as np
import pytest

import kernelinterface as ki

from .._tables import Table, check
from .._values import COMPLEX, FLOATS, bfloat16, edges, pairs

EACH_FLOAT = [
    pytest.param(np.float16, id="float16"),
    pytest.param(bfloat16, id="bfloat16"),
    pytest.param(np.float32, id="float32", marks=pytest.mark.quick),
    pytest.param(np.float64, id="float64"),
]


def arbitrary(dtype, seed, count=60):
    return np.random.default_rng(seed).normal(0, 30, count).astype(dtype)


def operands(dtype):
    """Edge values, subnormals and numbers whose results need rounding."""
    special = pairs(np.append(edges(dtype), np.finfo(dtype).smallest_subnormal * dtype(3)))
    return [np.append(column, arbitrary(dtype, seed)) for seed, column in enumerate(special)]


def rounded_operations(a, b):
    return (
        a + b,
        a - b,
        a * b,
        a / b,
        np.sqrt(a),
        a / 3,
        1 / a,
        a * b + a,
        a * a - b * b,
        (a + b) - a,
        a + 0.0,
        a * 0.0,
        a - a,
        0.0 - a,
        a * 0.1 * 10,
    )


@pytest.mark.needs("exact_float32")
@pytest.mark.parametrize("dtype", EACH_FLOAT)
def test_arithmetic_gives_numpys_bits(device, dtype):
    check(device, Table(rounded_operations, *operands(dtype)))


def loosely_rounded(a, b):
    return (a + b, a - b, a * b, a / b, np.sqrt(abs(a)))


def test_float32_arithmetic_is_close_on_any_device(device):
    check(device, Table(loosely_rounded, arbitrary(np.float32, 1), arbitrary(np.float32, 2), ulps=3))


def exact_operations(a, b):
    return (
        -a,
        abs(a),
        a == b,
        a != b,
        a < b,
        a <= b,
        a > b,
        a >= b,
        not a < b,
        bool(a),
        a or b,
        min(a, b),
        max(a, b),
        np.minimum(a, b) + 0.0,
        np.maximum(a, b) + 0.0,
        np.fmin(a, b) + 0.0,
        np.fmax(a, b) + 0.0,
        np.clip(a, -2, 3),
        np.floor(a),
        np.ceil(a),
        np.trunc(a),
        np.rint(a),
        np.round(a),
        np.sign(a) + 0.0,
        np.signbit(a),
        np.copysign(a, b),
        np.heaviside(a, b),
        np.nextafter(a, a * 2) if 1 <= abs(a) <= 7 else a,
        np.isnan(a),
        np.isinf(a),
        np.isfinite(a),
        math.isnan(a),
        math.isinf(a),
        math.isfinite(a),
        a.real,
        a.imag,
        a.conjugate(),
        a.is_integer() if a.dtype != bfloat16 else False,
        operator.neg(a),
        operator.lt(a, b),
    )


@pytest.mark.parametrize("dtype", EACH_FLOAT)
def test_comparisons_and_special_values(device, dtype):
    check(device, Table(exact_operations, *pairs(edges(dtype))))


def floored(a, b):
    return (a // b, a % b, divmod(a, b)[0], divmod(a, b)[1], np.fmod(a, b), np.remainder(a, b))


def test_division_floors(device):
    values = [0.0, -0.0, 1.0, -1.0, 0.25, 2.5, -3.5, 7.0, -6.0, 1000.0, np.inf, -np.inf, np.nan]
    check(device, *(Table(floored, *pairs(np.array(values, dtype))) for dtype in FLOATS))


def to_python_ints(a):
    return (
        int(a),
        round(a if a.dtype != bfloat16 else float(a)),
        math.floor(a),
        math.ceil(a),
        math.trunc(a if a.dtype == np.float64 else int(a)),
    )


def test_round_goes_to_even(device):
    values = [0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 2.4, 2.6, -7.9, 0.49999997, 1023.0, 0.0]
    large = np.float64([0.49999999999999994, 2**52 + 1, -(2**63), 2**62, 1e15 + 0.5])
    check(device, *(Table(to_python_ints, np.array(values, t)) for t in FLOATS), Table(to_python_ints, large))


def python_floats(x, y):
    a, b = float(x), float(y)
    return (a + b, a * b, a / b, a // b, a % b, a**2, min(a, b), max(a, b), abs(a), math.sqrt(a))


def as_numpy_does(a, b):
    results = (a + b, a * b, a / b, a // b, a % b, a * a, min(a, b), max(a, b), abs(a), np.sqrt(a))
    return tuple(map(float, results))


def test_python_floats_give_nan_and_inf_where_python_raises(device):
    values = np.float64([0.0, -0.0, 1.0, -1.0, 0.25, 2.5, -3.5, np.inf, np.nan])
    check(device, Table(python_floats, *pairs(values), oracle=as_numpy_does))


def fused(a, b, c):
    return (ki.fma(a, b, c), a * b + c)


def fused_on_the_host(a, b, c):
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    return (a.dtype.type(float(exact)), a * b + c)


@pytest.mark.needs("exact_float32")
def test_fma_rounds_once_and_nothing_else_is_fused(device):
    def table(dtype):
        a, b = arbitrary(dtype, 1), arbitrary(dtype, 2)
        return Table(fused, a, b, -(a * b), oracle=fused_on_the_host)

    check(device, table(np.float32), table(np.float64))


def special_under_fastmath(a, b):
    return (
        np.isnan(a),
        math.isnan(a + b),
        np.isinf(a * 2),
        a != a,
        a < b,
        np.isfinite(a),
        np.isnan(np.exp(a)),
    )


def ordinary_under_fastmath(a, b):
    return (a * b + a, a / b, np.sqrt(a), np.exp(a), np.log(b + 1), np.sin(a), a**b)


@pytest.mark.quick
def test_nan_and_inf_work_under_fastmath(device):
    special, ordinary = [0.0, 1.0, -2.0, np.inf, -np.inf, np.nan], [0.5, 1.0, 1.75, 2.5]
    check(
        device,
        *(Table(special_under_fastmath, *pairs(np.array(special, dtype))) for dtype in FLOATS[2:]),
        Table(ordinary_under_fastmath, *pairs(np.float32(ordinary)), ulps=2**13),
        fastmath=True,
    )


def halves(wide):
    half = np.float16(wide)
    return (half, np.float32(half), half * half + half, (half + 1) + 1)


def test_float16_rounds_at_each_step(device):
    ties = [2049.0, 2051.0, 2048.0, 1 + 2**-11, 1 + 3 * 2**-11, 65519.0, 65520.0, 2**-25, 3 * 2**-25, 2**-24]
    values = np.append(edges(np.float32), np.float32(ties))
    just_past_a_tie = np.float64([1 + 2**-11 + 2**-40, 2049 + 2**-30, 2**-25 + 2**-60])
    check(device, Table(halves, np.append(values, arbitrary(np.float32, 3))), Table(halves, just_past_a_tie))


def complex_values(dtype):
    return np.array([1 + 2j, -3.5 + 0.25j, 0.5 - 0.75j, -2 - 1j, 3 + 0j, 1.5j], dtype)


def complex_arithmetic(a, b):
    return (
        a + b,
        a - b,
        a * b,
        a / b,
        -a,
        a**2,
        a**-1,
        a * 2.5,
        1j * a,
        2 - a,
        a.real * b,
        a / b.real if b.real else a,
        a.real,
        a.imag,
        a.conjugate(),
        np.conj(a),
        abs(a),
        np.abs(a),
        np.angle(a),
        a == b,
        a != b,
        bool(a - b),
        np.isnan(a),
        a.dtype.type(b.imag),
    )


def extreme(a, b):
    return (a / b, abs(a))


@pytest.mark.parametrize("dtype", [pytest.param(np.complex64, marks=pytest.mark.quick), np.complex128])
def test_complex_arithmetic(device, dtype):
    info = np.finfo(dtype)
    scaled = [complex_values(dtype) * scale for scale in (info.max / 64, info.tiny * 2**30)]
    check(
        device,
        Table(complex_arithmetic, *pairs(complex_values(dtype)), ulps=8),
        *(Table(extreme, *pairs(values), ulps=8) for values in scaled),
    )


def complex_ufuncs(a):
    return (np.sqrt(a), np.exp(a), np.log(a), np.sin(a), np.cos(a), np.tanh(a), a ** (a / 4), np.square(a))


def python_complex(z):
    a = complex(z)
    return (
        a * a + 1,
        complex(a.imag, a.real),
        cmath.sqrt(a),
        cmath.exp(a),
        cmath.log(a),
        cmath.log10(a),
        cmath.sin(a),
        cmath.cos(a),
        cmath.tan(a),
        cmath.sinh(a),
        cmath.cosh(a),
        cmath.tanh(a),
        cmath.asin(a),
        cmath.acos(a),
        cmath.atan(a),
        cmath.asinh(a),
        cmath.acosh(a),
        cmath.atanh(a),
        cmath.phase(a),
        cmath.polar(a)[0],
        cmath.rect(2.0, a.real),
        cmath.isnan(a),
        cmath.isfinite(a),
    )


def test_complex_ufuncs(device):
    check(device, *(Table(complex_ufuncs, complex_values(dtype), ulps=64) for dtype in COMPLEX))


def inverse_functions(z):
    results = np.arcsin(z), np.arccos(z), np.arctan(z), np.arcsinh(z), np.arccosh(z), np.arctanh(z)
    # C leaves some signs open beside a NaN.
    return tuple([abs(part) if z != z else part for w in results for part in (w.real, w.imag)])


def test_inverse_complex_functions_at_infinities_and_nan(device):
    parts = np.inf, -np.inf, 0.0, -0.0, 2.0, -0.5, np.nan
    values = np.array([complex(x, y) for x in parts for y in parts])
    values = values[~np.isfinite(values)]
    check(device, *(Table(inverse_functions, values.astype(dtype), ulps=8) for dtype in COMPLEX))


def test_cmath(device):
    check(device, Table(python_complex, complex_values(np.complex128), ulps=64))


def sides_of_circles(out, x, y):
    i = ki.get_global_id().x
    length = np.hypot(x[i], y[i])
    out[0, i], out[1, i], out[2, i], out[3, i] = length < 5, length <= 5, length > 5, length >= 5


def test_a_length_compares_with_a_constant_at_every_magnitude(device):
    sides = np.float32([0, 3, -4, 4.5, 5, 1e-30, 1e30, np.inf, -np.inf, np.nan])
    x, y = (grid.ravel() for grid in np.meshgrid(sides, sides))
    out, expected = device.zeros((4, len(x)), bool), np.hypot(x, y)
    device.run(sides_of_circles, out, device.put(x), device.put(y), items=len(x))
    device.expect(out, [expected < 5, expected <= 5, expected > 5, expected >= 5])
