"""Matrix products of device arrays. The values are small integers, so every order of adding is exact."""

import numpy as np
import pytest

pytestmark = pytest.mark.needs("device_arrays")


def operands(left, right, dtype):
    random = np.random.default_rng(3)
    a, b = (random.integers(-3, 4, shape).astype(dtype) for shape in (left, right))
    return (a + 1j * a[::-1], b - 1j * b[::-1]) if a.dtype.kind == "c" else (a, b)


def check(device, a, b):
    out = device.output((a @ b).shape, a.dtype)
    assert np.matmul(device.put(a), device.put(b), out=out) is out
    device.expect(out + 0, a @ b + 0)  # Adding 0 drops the sign of a zero.


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        pytest.param((67, 19), (19, 21), np.float32, id="matrices", marks=pytest.mark.quick),
        pytest.param((16, 270), (270, 17), np.float16, id="long-inner-axis"),
        pytest.param((2, 1, 17, 6), (2, 6, 18), np.complex64, id="broadcast-batches"),
        pytest.param((5, 4, 6), (6, 16), np.int8, id="shared-matrix"),
        pytest.param((9, 3, 3), (9, 3, 3), np.int32, id="small-matrices"),
        pytest.param((6, 300), (300,), np.float32, id="matrix-vector"),
        pytest.param((40,), (40, 20), np.float32, id="vector-matrix"),
        pytest.param((300,), (300,), np.float32, id="vectors"),
        pytest.param((3, 0), (0, 2), np.float32, id="no-terms"),
    ],
)
def test_matmul(device, left, right, dtype):
    check(device, *operands(left, right, dtype))


def test_any_strides_and_an_output_that_is_an_operand(device):
    a, b = operands((18, 18), (36, 18), np.float32)
    left, right = device.put(a).T, device.put(b)[::-2].T
    left @= right
    device.expect(left + 0, a.T @ b[::-2].T + 0)


def test_two_vectors_give_a_number(device):
    a, b = operands((300,), (300,), np.float32)
    result = device.put(a) @ device.put(b)
    assert type(result) is np.float32 and result == a @ b


@pytest.mark.needs("compiled")
def test_large_matrices(device):
    check(device, *operands((1500, 37), (37, 1450), np.float32))
    check(device, *operands((33, 50_000), (50_000, 70), np.float32))
