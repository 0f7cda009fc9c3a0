"""`ka.rng`: the parameters of NumPy's `Generator`, and `size=`."""

import math

import numpy as np
import pytest

import kernelabstractions as ka

from .._compare import assert_same

F32 = np.float32
DRAWS = {
    "bits": (np.uint64, lambda rng, size: rng.bits(size)),
    "random": (F32, lambda rng, size: rng.random(size, F32)),
    "uniform": (F32, lambda rng, size: rng.uniform(-2, 3.0, size, F32)),
    "normal": (F32, lambda rng, size: rng.normal(5, 2, size, F32)),
    "standard_normal": (np.float64, lambda rng, size: rng.standard_normal(size)),
    "exponential": (np.float64, lambda rng, size: rng.exponential(3.0, size)),
    "standard_exponential": (F32, lambda rng, size: rng.standard_exponential(size, F32)),
    "integers": (np.int8, lambda rng, size: rng.integers(-3, 127, size, np.int8, endpoint=True)),
}


@ka.kernel
def both_ways(whole, singly, draw):
    i = ka.index()
    rng, again = ka.rng(3), ka.rng(3)
    whole[i, :2] = draw(rng, (2, 3))
    whole[i, 2] = draw(rng, 3)
    for k in range(9):
        singly[i].flat[k] = draw(again, None)


@pytest.mark.parametrize("name", DRAWS)
def test_size_gives_what_single_calls_do(device, name):
    dtype, draw = DRAWS[name]
    whole, singly = device.output((5, 3, 3), dtype), device.output((5, 3, 3), dtype)
    both_ways(device.backend)(whole, singly, draw, ndrange=5)
    device.expect(whole, device.get(singly))
    assert len(np.unique(device.get(whole))) > 30


@ka.kernel
def fill(out, draw, *args):
    out[ka.index()] = draw(ka.rng(11), *args)


def drawn(device, draw, shape, dtype, *args):
    fill(device.backend)(out := device.output(shape, dtype), draw, *args, ndrange=len(out))
    return device.get(out)


def distance(sample, cdf):
    """Kolmogorov and Smirnov's, in units of which chance passes 2.3 once in 20,000 times."""
    levels, n = cdf(np.sort(sample.ravel().astype(float))), sample.size
    return (abs(levels - (np.arange(n) + 0.5) / n).max() + 0.5 / n) * n**0.5


def several(rng, dtype, low, scale):
    return np.stack(
        (
            rng.uniform(low, 3, size=16, dtype=dtype),
            rng.exponential(scale, size=16, dtype=dtype),
            rng.normal(low, scale, size=16, dtype=dtype),
        )
    )


@pytest.mark.parametrize(
    "dtype", [np.float16, ka.bfloat16, pytest.param(F32, marks=pytest.mark.quick), np.float64]
)
def test_distributions(device, dtype):
    uniform, exponential, normal = drawn(device, several, (128, 3, 16), dtype, dtype, -2, 0.5).swapaxes(0, 1)
    assert -2 <= uniform.min() and uniform.max() <= 3 and distance(uniform, lambda x: (x + 2) / 5) < 2.3
    assert 0 <= exponential.min() and distance(exponential, lambda x: 1 - np.exp(-2 * x)) < 2.3
    assert distance(normal, np.vectorize(lambda x: 0.5 + math.erf((x + 2) * 2**0.5) / 2)) < 2.3
    assert abs(np.corrcoef(uniform.ravel(), exponential.ravel())[0, 1]) < 0.11


@pytest.mark.needs("float64")
def test_the_defaults_are_numpys(device):
    def draw(rng):
        values = rng.uniform(), rng.exponential(), rng.normal(), rng.random()
        assert all(isinstance(value, np.float64) for value in values)
        assert isinstance(rng.integers(3), np.int64) and rng.random(()).shape == () and not rng.random(0).size
        return values

    def by_hand(rng):
        return rng.random(), -np.log1p(-rng.random()), rng.standard_normal(), rng.random(np.float64)

    assert_same(drawn(device, draw, (9, 4), np.float64), drawn(device, by_hand, (9, 4), np.float64))


def test_each_element_of_a_parameter_gets_a_draw_of_its_own(device):
    def draw(rng, low):
        spread = rng.uniform(low[:, None], np.array([10, 20], F32), dtype=F32)
        return np.vstack((spread, rng.integers((0, 100), 200, size=(1, 2)).astype(F32)))

    def by_hand(rng, low):
        rows = [[rng.uniform(low[k], high, dtype=F32) for high in (10, 20)] for k in range(3)]
        return np.array([*rows, [rng.integers(0, 200), rng.integers(100, 200)]], F32)

    low = device.put(F32([1, 2, 3]))
    assert_same(drawn(device, draw, (6, 4, 2), F32, low), drawn(device, by_hand, (6, 4, 2), F32, low))


def test_integers_reach_the_ends_of_their_type(device):
    small = drawn(device, lambda rng: rng.integers(254, 255, 8, np.uint8, endpoint=True), (9, 8), np.uint8)
    assert set(small.flat) == {254, 255}
    large = drawn(device, lambda rng: rng.integers(2**64 - 1, dtype=np.uint64, endpoint=True), 40, np.uint64)
    assert large.min() < 2**62 and large.max() > 3 * 2**62


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda rng, x: rng.uniform(0, x, dtype=F32), ValueError, "low <= high"),
        (lambda rng, x: rng.uniform(x, np.inf, dtype=F32), OverflowError, "finite"),
        (lambda rng, x: rng.exponential(x, dtype=F32), ValueError, "negative"),
        (lambda rng, x: rng.normal(0, x, dtype=F32), ValueError, "negative"),
        (lambda rng, x: rng.integers(x, 5, dtype=np.uint8), ValueError, "uint8"),
        (lambda rng, x: rng.normal((x, x), 1, 3, F32)[0], ValueError, "broadcast"),
    ],
)
def test_bad_parameters_raise(device, draw, error, message):
    with device.raises(error, message):
        drawn(device, draw, 2, F32, -1)
