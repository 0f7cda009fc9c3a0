"""Device arrays take arrays of indices and masks, to read and to write, as NumPy's do."""

import numpy as np
import pytest

import kernelabstractions as ka

pytestmark = pytest.mark.needs("device_arrays")


@pytest.fixture
def host(device):
    """So many indices repeat that items meet."""
    random, count = np.random.default_rng(5), 100_000 if device.capabilities.compiled else 60
    return {
        "x": random.integers(9, size=count // 4, dtype=np.int32),
        "wide": np.zeros(10 * count + 20_000, np.int32),
        "m": random.integers(-9, 9, (count // 10, 3, 4)).astype(np.float32),
        "k": random.integers(-(count // 10), count // 10, count),
        "v": random.integers(1, 99, count, np.int32),
    }


@pytest.mark.parametrize(
    "expression",
    [
        pytest.param("x[k]", marks=pytest.mark.quick),
        *("m[k, ::-1, k % 4]", "m.T[:, [[2], [0]], k]", "m[m > 0]", "m[:, m[0] > 0]", "np.nonzero(m)[1]"),
        "np.take_along_axis(m, m.argmax(1)[:, None], 1)",
    ],
)
def test_reading(device, host, expression):
    arrays = {name: device.put(array) for name, array in host.items()}
    actual, expected = (eval(expression, {"np": np}, names) for names in (arrays, host))
    assert actual.dtype == expected.dtype
    device.expect(actual, expected)


@pytest.mark.parametrize(
    "statement",
    [
        pytest.param("x[k] = v", marks=pytest.mark.quick),
        *("wide[k * 50] = v", "x[k] += v", "x[k[:9]] = x[:9]", "m[k, 1] = v[:, None]", "m[k] = np.nan"),
        *("m[m < 0] = 0", "m[:, m[0] > 0] *= 2", "np.add.at(m, (k, 0, k % 4), v)", "np.maximum.at(x, k, v)"),
        "np.remainder.at(v, k, v + 50)",
    ],
)
def test_writing(device, host, statement):
    arrays = {name: device.put(array) for name, array in host.items()}
    for names in (arrays, host):
        exec(statement, {"np": np}, names)
    for name, array in arrays.items():
        device.expect(array + 0, host[name] + 0, name)  # Adding 0 drops the sign of a zero.


@pytest.mark.parametrize("statement", ["x[k]", "x[k] = x[:2]", "np.add.at(x, k, 1)"])
def test_an_index_out_of_range_raises_and_touches_nothing(device, statement):
    x = device.zeros(5, np.int32)
    with device.raises(IndexError, "index -6 is out of bounds for axis 0 with size 5"):
        exec(statement, {"np": np, "x": x, "k": device.put([1, -6])})
    assert not device.get(x)[[0, 2, 3, 4]].any()


@ka.kernel
def double(x):
    x[ka.index()] *= 2


def test_the_standards_arrays_have_elements_and_go_to_kernels(device):
    plain = device.put([3, 1, 2], np.int32)
    xp = plain.__array_namespace__()
    x = xp.asarray(plain)
    x[0] = xp.sum(x[1:] * x[2])
    double(x.device)(x, ndrange=3)
    device.expect(plain, [12, 2, 4])
    assert (x @ x).shape == () and int(xp.sort(x, descending=True)[1]) == 4
    assert xp.zeros(2, dtype=xp.int8).device is device.backend
    with pytest.raises(TypeError, match="scalar indexing"):
        plain[0]
