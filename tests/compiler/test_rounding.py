"""The library's results that are rounded once, as NumPy's are, and its complex functions at the extremes."""

import numpy as np
import pytest

import kernelabstractions as ka


@pytest.mark.parametrize("n", [3, 7, 16, -2, -5, -0.5, 1.5, -2.5])
def test_a_constant_power_is_the_nearest_float(n):
    x = np.random.default_rng(0).uniform(0.1, 9, 2000).astype(np.float32)
    power, out = ka.kernel_from_source(f"def power(a): a[ka.index()] **= {n}"), x.copy()
    power(ka.backend("cpu"))(out, ndrange=len(x))
    assert np.array_equal(out, np.float32(np.float64(x) ** n))


@pytest.mark.parametrize("limit", [1.3, 1e-30, 1e30])
def test_points_near_a_circle_are_on_numpys_side(limit):
    x, y = (np.float32(limit * side(np.linspace(0, 7, 2000))) for side in (np.cos, np.sin))
    lengths = np.float32(np.hypot(np.float64(x), np.float64(y)))
    assert np.array_equal(ka.map(np.hypot, x, y), lengths)
    assert np.array_equal(ka.map(lambda a, b: np.hypot(a, b) < limit, x, y), lengths < limit)


@pytest.mark.parametrize(
    "function, values",
    [
        (np.sign, [1e-320j, -1e-320 + 0j, complex(3, np.inf), complex(-np.inf, 3)]),
        (np.reciprocal, [0j, -2.5j, 1e300 + 1e300j]),
        (np.arctanh, [1 + 1e-200j, -1 - 1e-320j]),
        *((each, [1.7e308 + 1.7e308j, -1.7e308 - 1.7e308j]) for each in (np.arcsin, np.arccos, np.arccosh)),
    ],
)
def test_no_step_of_a_complex_function_overflows_before_its_result(function, values):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(ka.map(function, np.array(values)), function(values), rtol=1e-14)
