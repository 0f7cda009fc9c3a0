"""What a compiler is tempted to simplify, on the values where the simpler form differs."""

import numpy as np
import pytest

import kernelinterface as ki

from .._tables import Table, check
from .._values import FLOATS, edges, pairs

EACH_FLOAT = [pytest.param(np.float32, marks=pytest.mark.quick), np.float64]
LIMIT = 1.3


def special(dtype):
    """Edge values, and the neighbours of the constants that are used below."""
    near = np.array([0.1, 1, 3, 255, 2048], dtype)
    neighbours = [np.nextafter(near, dtype(side)) for side in (0, np.inf)]
    return np.concatenate([edges(dtype), near, *neighbours, [-np.finfo(dtype).max]], dtype=dtype)


def identities(a, b):
    return (
        a * 1,
        a * -1,
        a / 1,
        a / 2,
        a / 10,
        a - 0.0,
        a + -0.0,
        0 / a,
        a / a,
        a * 2 / 2,
        a + 1 - 1,
        a * 3 * 5,
        a * b + a * 3,
        -(a - b),
        -a + b,
        1 / (1 / a),
        np.sqrt(a) * np.sqrt(a),
        np.sqrt(a * a),
        abs(np.sqrt(a)),
        a.dtype.type(-0.0 if a < b else 0.0),
        a if a != 0 else b * 0,
        a.dtype.type(np.float16(a)),
    )


def comparisons(a, b):
    return (
        a == a,
        a <= a,
        a - b == 0,
        a - b < 0,
        a + 1 > a,
        a * a >= 0,
        abs(a) >= 0,
        not a < 3,
        a < 0.1,
        a / 3 < 1,
        a * 10 <= 1,
        np.sqrt(a) < 1,
        np.sqrt(a) >= 0,
        np.floor(a) <= a,
        np.minimum(a, 3) <= 3,
        np.clip(a, 0, 255) >= 0,
        np.clip(a, 0, 255) * 2 < 1000,
        min(max(a, b), a.dtype.type(3)) < 4,
        max(a.dtype.type(1), a) > 0,
    )


@pytest.mark.needs("exact_float32")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.needs("float16")
def test_the_laws_of_real_numbers_are_not_assumed(device, dtype):
    check(device, *(Table(function, *pairs(special(dtype))) for function in (identities, comparisons)))


def conversions(n, a):
    single = np.float32(n)
    return (single, np.float32(np.float64(n)), single == 2**24, single < 2**31, np.float64(np.float32(a)))


def test_conversions_round_at_each_step(device):
    whole = np.int64([0, 2**24 + 1, 2**31 - 1, 2**53 + 1, 2**60 + 2**36 + 1, -(2**63)])
    check(device, Table(conversions, *pairs(whole, edges(np.float64))))


def constant_powers(a):
    return (a**0, a**1, a**2, a**3, a**7, a**16, a**-1, a**-2, a**-5, a**0.5, a**-0.5, a**1.5, a**-2.5)


def powers_of_special_values(a):
    """Some versions of NumPy take a square root for a scalar's `** 0.5`, unlike Python and C."""
    return (
        constant_powers(a)
        if a not in (0, -np.inf)
        else (*constant_powers(a)[:9], *constant_powers(abs(a))[9:])
    )


@pytest.mark.parametrize("dtype", EACH_FLOAT)
def test_constant_powers_are_rounded_once(device, dtype):
    ordinary = np.random.default_rng(0).uniform(-9, 9, 200).astype(dtype)
    extreme = np.array([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan], dtype)
    check(
        device,
        Table(constant_powers, ordinary, ulps=1 if device.capabilities.exact_float32 else 16),
        Table(constant_powers, extreme, oracle=powers_of_special_values),
    )


def roots_of_an_array(a):
    return tuple(np.array([a, -a]) ** 0.5)


def test_an_array_to_the_power_of_a_half_is_its_square_root(device):
    check(device, Table(roots_of_an_array, np.float32([0, 4, np.inf])))


def sides(out, length):
    i = ki.get_global_id().x
    out[0, i], out[1, i], out[2, i], out[3, i] = (
        length < LIMIT,
        length <= LIMIT,
        length > LIMIT,
        length >= LIMIT,
    )


def compared_lengths(out, x, y):
    i = ki.get_global_id().x
    sides(out[0], np.hypot(x[i], y[i]))
    sides(out[1], abs(np.result_type(x.dtype, np.complex64).type(1) * y[i] + 1j * x[i]))


def stored_lengths(out, x, y):
    i = ki.get_global_id().x
    out[0, i] = np.hypot(x[i], y[i])
    out[1, i] = abs(np.result_type(x.dtype, np.complex64).type(1) * y[i] + 1j * x[i])


@pytest.mark.parametrize("dtype", EACH_FLOAT)
@pytest.mark.needs("complex64")
def test_a_length_that_is_only_compared_is_on_the_side_of_its_value(device, dtype):
    angles = np.linspace(0, 7, 500)
    x, y = (device.put(LIMIT * side(angles), dtype) for side in (np.cos, np.sin))
    verdicts, lengths = device.zeros((2, 4, len(angles)), bool), device.output((2, len(angles)), dtype)
    device.run(compared_lengths, verdicts, x, y, items=len(angles))
    device.run(stored_lengths, lengths, x, y, items=len(angles))
    lengths = device.get(lengths)
    device.expect(
        verdicts, np.stack([lengths < LIMIT, lengths <= LIMIT, lengths > LIMIT, lengths >= LIMIT], 1)
    )
