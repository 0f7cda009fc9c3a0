"""Derivatives that an item takes of its own functions."""

import cmath
import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
import pytest

import kernelabstractions as ka

from .._derivatives import check_in_kernel, close, distinct, jacobians, real

# fmt: off


def python_math(x):
    a, b, c = x
    return np.array([
        a + b, a - b, a * b, a / b, -a, +a, b**a, a**2, a**-3, b**1.5, 2**a, c % a, c // a, abs(a),
        math.sin(a), math.cos(a), math.tan(a), math.asin(a), math.acos(a), math.atan(a), math.atan2(a, -b),
        math.sinh(a), math.cosh(a), math.tanh(a), math.asinh(a), math.acosh(c), math.atanh(a),
        math.exp(a), math.exp2(a), math.expm1(a), math.log(b), math.log(b, c), math.log2(b), math.log10(b),
        math.log1p(a), math.sqrt(b), math.cbrt(a), math.pow(b, a), math.hypot(a, b), math.hypot(a, b, c),
        math.erf(a), math.erfc(a), math.gamma(a), math.gamma(c), math.lgamma(a), math.lgamma(c),
        math.fabs(a), math.copysign(b, a), math.fmod(c, a), math.remainder(c, a), math.ldexp(a, 3),
        math.frexp(c)[0], math.modf(c)[0], math.modf(c)[1], math.degrees(a), math.radians(a),
        a * math.floor(c), a * math.ceil(c), a * math.trunc(c), a * round(c), math.prod((a, b, c)),
    ], x.dtype)


def numpy_math(x):
    a, b, c = x
    return np.array([
        np.sin(a), np.cos(a), np.tan(a), np.arcsin(a), np.arccos(a), np.arctan(a), np.arctan2(a, b),
        np.sinh(a), np.cosh(a), np.tanh(a), np.arcsinh(a), np.arccosh(c), np.arctanh(a), np.sinc(a),
        np.exp(a), np.exp2(a), np.expm1(a), np.log(b), np.log2(b), np.log10(b), np.log1p(a),
        np.logaddexp(a, b), np.logaddexp2(a, b), np.sqrt(b), np.cbrt(a), np.square(a), np.reciprocal(a),
        np.power(b, a), np.hypot(a, b), np.fabs(a), np.copysign(a, -b), np.ldexp(a, 2), np.frexp(c)[0],
        np.mod(c, a), np.fmod(c, a), np.floor_divide(c, a), divmod(c, b)[1], np.modf(c)[0],
        np.deg2rad(a), np.rad2deg(a), np.maximum(a, b), np.minimum(a, b), np.fmax(a, c), np.fmin(a, c),
        np.clip(a, b, c), np.clip(b, a, c), np.clip(c, a, b), np.where(a > 0, b, c), np.nan_to_num(a),
        np.sign(a), np.floor(c), np.ceil(c), np.trunc(c), np.rint(c), np.round(c, 1), np.heaviside(a, b),
        np.heaviside(0 * a, b),
    ], x.dtype)


def complex_math(x):
    z, w = x[0] + 1j * x[1], x[2] - 1j * x[0]
    values = np.array([
        z * w, z / w, z - w.conjugate(), z**3, z**w, np.reciprocal(z), np.sign(z), np.square(z),
        np.sqrt(z), np.exp(z), np.expm1(z), np.exp2(z), np.log(z), np.log1p(z), np.log2(z), np.log10(z),
        np.sin(z), np.cos(z), np.tan(z), np.sinh(z), np.cosh(z), np.tanh(z),
        np.arcsin(z), np.arccos(z), np.arctan(z), np.arcsinh(z), np.arccosh(z), np.arctanh(z),
        abs(z) + 1j * np.angle(w),
    ])
    return np.concatenate((values.real, values.imag)).astype(x.dtype)


# fmt: on

POINTS = (0.37, 1.21, 2.63), (-0.62, 0.83, 1.38)


@pytest.mark.parametrize("f", [python_math, numpy_math])
def test_math_functions(device, f):
    check_in_kernel(device, f, *POINTS)


@pytest.mark.needs("float64", "complex128")
def test_functions_that_compute_in_float64(device):
    def wide(x):
        a, b, c = x
        sums = math.fsum((a, b, c)), math.dist((a, b), (c, a)), np.interp(1, x, x * x)
        z = cmath.log(cmath.rect(c, cmath.phase(a + 1j * b)), cmath.sqrt(c - 1j * a))
        return np.array([*sums, np.float_power(b, a), z.real, z.imag])

    check_in_kernel(device, wide, *POINTS)


def test_fma(device):
    values, *modes = jacobians(device, lambda x: np.array([ka.fma(x[0], x[1], x[2])]), [(2, 3, 5)], 1)
    assert values.tolist() == [[11]] and [mode.tolist() for mode in modes] == [[[[3, 2, 1]]]] * 2


@pytest.mark.needs("complex64")
def test_complex_values_inside(device):
    check_in_kernel(device, complex_math, *POINTS)


def product(x, n):
    p = x.dtype.type(1)
    for k in range(n):
        p *= x[k]
    return p


def total_of_squares(x, n):
    total = 0.0
    for k in range(n):
        total += x[k] * x[k]
    return total


def running_maximum(x, n):
    best = x[0] - 9
    for k in range(n):
        if x[k] * (3 - k) < best:
            continue
        best = x[k] * (3 - k)
    return best


def nested(x, n):
    total = 0.0
    for j in range(n):
        for k in range(j + 1):
            total += x[j] * np.sin(x[k])
    return total


def local_vector(x, n):
    v = np.zeros(3, x.dtype)
    for step in range(40):
        k = step % n
        v[k] = v[k] + x[k]
    return v @ v / 100


def overwritten(x, n):
    v = x * x
    v[n - 1] = 7
    v[0] = v[0] * v[1]
    return v.sum()


def repeated_sum(x, n):
    q = x[0]
    for _ in range(5):
        q += x[n - 1]
    return q


def many_steps(x, n):
    angle, speed = x[0], x[1]
    for _ in range(250 * n):
        speed -= 0.002 * x[2] * np.sin(angle)
        angle += 0.002 * speed
    return angle


def until_the_data_says(x, n):
    y = x[0]
    while True:
        y = y * 1.01 + 0.01 * np.cos(y * x[1])
        if y > 2.5 * x.dtype.type(n):
            break
    for k in range(n):
        if x[k] > 1:
            return y * x[k]
    return y


def loops(x, n):
    """A result for each way in which a reverse sweep can lose track of a loop."""
    return np.array(
        [
            product(x, n),
            1 / total_of_squares(x, n),
            running_maximum(x, n),
            nested(x, n),
            local_vector(x, n),
            overwritten(x, n),
            repeated_sum(x, n),
            many_steps(x, n),
            until_the_data_says(x, n),
        ],
        x.dtype,
    )


LOOP_POINTS = (2, 2, 2, 3.5), (0.3, 1.2, 0.7, 2.5), (0.4, 0, 1.9, 3.5)
"""The last number is the length, so that it differs between items."""


@pytest.mark.quick
def test_loops_of_run_time_length(device):
    check_in_kernel(device, lambda x: loops(x[:3], int(x[3])), *LOOP_POINTS)


def small_arrays(x):
    m, v = x[:9].reshape(3, 3), x[9:]
    work = m.copy()
    work[0] = work @ work[0]
    work.T[1] *= v
    work[1:] = work[:-1]
    parts = (
        work.ravel(),
        np.cross(v, m[0]),
        np.outer(v, v).diagonal() * np.trace(m),
        np.einsum("ij,j->i", m, v),
        np.sort(v) * v[v.argmax()],
        np.cumprod(v) + np.cumsum(v[::-1]),
        m.max(axis=0) * m.prod(axis=1) + m.std(axis=0),
        np.array([np.median(m), np.polyval(v, m[0, 0])]),
    )
    return np.concatenate(parts).astype(x.dtype)


def test_small_arrays(device):
    check_in_kernel(device, small_arrays, distinct(12), distinct(12, 1))


def whole_arrays(x):
    e = np.exp(x - x.max())
    scratch = np.zeros(len(x), x.dtype)
    scratch[1:] = np.diff(x) ** 2
    scratch[::2] *= x[::2]
    chosen = x[: int(40 * x[0])]
    results = (e / e.sum()) @ x, x.var(), scratch.sum(), np.cumsum(chosen) @ chosen, (x[x > 1] ** 2).sum()
    return np.array([*results, np.sort(x)[7], np.linalg.norm(x)], x.dtype)


def test_whole_arrays(device):
    check_in_kernel(device, whole_arrays, distinct(70))


def linear_systems(x):
    m, v = x[:9].reshape(3, 3) + np.eye(3, dtype=x.dtype)[::-1], x[9:]
    norms = np.linalg.norm(v), np.linalg.norm(m), np.linalg.norm(v, 1), np.linalg.norm(v, np.inf)
    return np.concatenate(
        (np.linalg.solve(m, v), np.linalg.inv(m).ravel(), np.array([np.linalg.det(m), *norms]))
    )


def triangular_factors(x):
    m = x[:9].reshape(3, 3)
    q, r = np.linalg.qr(x.reshape(4, 3))
    # The upper triangle is not read, so its gradient is 0.
    lower = np.linalg.cholesky(m + 4 * np.eye(3, dtype=x.dtype))
    return np.concatenate((q.ravel(), r.ravel(), lower.ravel()))


def spectra(x):
    """Products of vectors, in which their signs cancel."""
    values, vectors = np.linalg.eigh(x[:9].reshape(3, 3))
    u, s, vt = np.linalg.svd(x.reshape(4, 3), full_matrices=False)
    return np.concatenate((values, vectors[0] * vectors[1], s, np.outer(u[:, 1], vt[1]).ravel()))


@pytest.mark.parametrize("f", [linear_systems, triangular_factors, spectra])
def test_linear_algebra(device, f):
    check_in_kernel(device, f, distinct(12, 2))


def test_a_singular_matrix_has_its_cofactors_as_the_gradient_of_det(device):
    def determinant(x):
        return np.array([np.linalg.det(x.reshape(4, 4))])

    matrix = np.array([[1, 2, 0, 1], [2, 4, 0, 2], [0, 1, 3, 1], [1, 0, 1, 2]])
    check_in_kernel(device, determinant, matrix.ravel())


def test_repeated_eigenvalues_and_singular_values(device):
    def invariants(x):
        m = x.reshape(3, 3)
        values = np.linalg.eigh(m + m.T)[0]
        u, s, vt = np.linalg.svd(m)
        sums = np.exp(values / 4).sum(), ((s - 0.5) ** 2).sum(), s.prod(), np.linalg.svdvals(m).sum()
        # The nearest rotation is smooth there too, and elastic materials rest at such a point.
        return np.concatenate((np.array([*sums, (np.linalg.eigvalsh(m) ** 2).sum()]), (u @ vt).ravel()))

    check_in_kernel(device, invariants, np.eye(3).ravel(), np.diag([2, 1, 2]).ravel())


def test_ties_and_kinks(device):
    def kinks(x):
        a, b, zero = x
        first = max(a, b), min(a, b), np.maximum(a, b), np.minimum(a, b), x[:2].max(), x[:2].min()
        second = max(b, a), np.minimum(b, a), np.where(a > b, a, b), a if a > b else b
        return np.array([*first, *second, abs(zero), np.abs(zero), math.fabs(zero)], x.dtype)

    values, *modes = jacobians(device, kinks, [(2, 2, 0)], 13)
    assert values[0].tolist() == [2] * 10 + [0] * 3
    for jacobian in modes:
        assert jacobian[0].tolist() == [[1, 0, 0]] * 6 + [[0, 1, 0]] * 4 + [[0, 0, 0]] * 3


def test_what_does_not_reach_the_result_adds_no_nan(device):
    def guarded(x):
        zero, negative, c = x
        roots = np.sqrt(x)
        replaced = 1 / x
        replaced[0] = c
        chosen = np.where(zero > 0, np.log(zero), c), np.where(negative > 0, np.sqrt(negative) * c, c)
        return np.array([*chosen, max(c, np.log(zero)), roots[2], replaced[0], zero**2, zero**c], x.dtype)

    values, *modes = jacobians(device, guarded, [(0, -1, 4)], 7)
    close(values[0], [4, 4, 4, 2, 4, 0, 0])
    for jacobian in modes:
        close(jacobian[0], np.outer([1, 1, 1, 0.25, 1, 0, 0], [0, 0, 1]))


class Spring(NamedTuple):
    stiffness: Any
    power: Any


@dataclasses.dataclass
class Body:
    position: Any
    spring: Spring

    def energy(self, scale):
        return scale * self.spring.stiffness * (self.position**self.spring.power).sum()


def test_structs_and_several_arguments(device):
    @ka.kernel
    def forces(out, x, k):
        i = ka.index()
        body = Body(x[i], Spring(k[i], 3))
        value, (by_body, by_scale) = ka.value_and_grad(Body.energy, argnums=(0, 1))(body, k[0])
        assert isinstance(by_body, Body) and by_body.spring.power is None
        out[i, :2] = by_body.position
        out[i, 2:] = value, by_body.spring.stiffness, by_scale, ka.grad(Body.energy, 1)(body, k[0])

    dtype = real(device)
    out = device.output((2, 6), dtype)
    forces(device.backend)(out, device.put([[1, 2], [3, -1]], dtype), device.put([2, 5], dtype), ndrange=2)
    close(out, [[12, 48, 36, 18, 18, 18], [270, 30, 260, 52, 130, 130]])


def test_captures_are_constants_and_writes_happen_once(device):
    def square_in_place(v):
        v *= v
        return v.sum()

    @ka.kernel
    def rules(out, x):
        a, v = x[0], x.copy()
        out[0] = ka.grad(lambda b: a * b)(a)
        out[1] = ka.grad(lambda row: row @ x)(x)[1]
        _, pullback = ka.vjp(square_in_place, v)
        out[2] = v[1]
        v[:] = 0
        out[3:5] = pullback(x[0])[0]
        out[5:] = pullback(x[1])[0]

    out = device.output(7, np.float32)
    rules(device.backend)(out, device.put([3, 5], np.float32), ndrange=1)
    device.expect(out, [3, 5, 25, 18, 30, 30, 50])


def test_stop_gradient_and_a_rule_of_ones_own(device):
    def backward(args, result, cotangent):
        return cotangent * (args[0] + 10 * result), None

    @ka.kernel
    def rules(out, x):
        a, b = x
        times = ka.custom_vjp(lambda p, q: p * q, backward)
        out[:2] = ka.value_and_grad(lambda p: p * ka.stop_gradient(p * p))(a)
        out[2] = ka.jvp(lambda p: p * ka.stop_gradient(p * p), (a,), (b,))[1]
        out[3] = times(a, b)
        out[4:] = ka.grad(lambda p, q: 2 * times(p, q) + q, argnums=(0, 1))(a, b)

    out = device.output(6, np.float32)
    rules(device.backend)(out, device.put([3, 5], np.float32), ndrange=1)
    device.expect(out, [27, 9, 45, 15, 306, 1])


def test_second_order_in_every_combination(device):
    def f(x, c, n):
        p = x
        for _ in range(n):
            p = p * x
        return (p - c) ** 2 + np.sin(x) * np.exp(x)

    @ka.kernel
    def curvatures(out, x, c, n):
        i = ka.index()
        one = x.dtype.type(1)

        def value(y):
            return f(y, c[i], n)

        def slope(y):
            return ka.jvp(value, (y,), (one,))[1]

        out[i, 0] = ka.grad(ka.grad(value))(x[i])
        out[i, 1] = ka.jvp(ka.grad(value), (x[i],), (one,))[1]
        out[i, 2] = ka.grad(slope)(x[i])
        out[i, 3] = ka.jvp(slope, (x[i],), (one,))[1]

    # At the first point the cotangent of `p` is exactly 0, but its own derivative is not.
    x, c, dtype = np.array([2, 0.75, 0]), np.array([8, 1, 1]), real(device)
    out = device.output((3, 4), dtype)
    curvatures(device.backend)(out, device.put(x, dtype), device.put(c, dtype), 2, ndrange=3)
    for column in device.get(out).T:
        close(column, 30 * x**4 - 12 * c * x + 2 * np.cos(x) * np.exp(x))
