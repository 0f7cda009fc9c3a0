"""bfloat16 in algorithms, array functions, programs and derivatives. NumPy does not call it a float."""

import pickle

import numpy as np
import pytest

import kernelabstractions as ka

from .._programs import agrees, expect_alike, long, numbers
from .._values import SHORT_FLOATS, bfloat16, edges

pytestmark = pytest.mark.needs("bfloat16")


def test_algorithms_order_it_as_a_float(device):
    host = np.append(edges(bfloat16)[2:], numbers(40, dtype=bfloat16))
    x, ordered = device.put(host), np.sort(host.astype(np.float32))
    device.expect(ka.sort(x), ordered)
    device.expect(ka.unique(x), np.unique(ordered))
    device.expect(ka.topk(x[11:], 3)[0], [3, 3, 3])
    assert ka.searchsorted(ka.sort(x), 0.1) == np.searchsorted(ordered, np.float32(bfloat16(0.1)))
    assert np.isnan(ka.reduce(max, x))


def test_sums_do_not_stall(device):
    """NumPy's stop at 256."""
    x = device.put(np.ones(600, bfloat16))
    expect_alike(device, ka.reduce(np.add, x), bfloat16(600))
    device.expect(ka.scan(np.add, x), np.arange(1, 601))
    total = ka.program(lambda x: (x.sum(), x.mean(), np.dot(x, x), x @ x))
    expect_alike(device, total(x), (bfloat16(600), bfloat16(1), bfloat16(600), np.float32(600)))


def functions(a, s):
    b = np.where(a < 3, a * s + 0.1, np.nan)
    return b, np.clip(a, -1, 0.1), np.dot(a, a.T) + 0, a @ a.T + 0, a.max() * s


def test_programs_and_device_arrays_have_numpys_types(device):
    host, scale = numbers((3, 5), dtype=bfloat16), bfloat16(1.1)
    agrees(device, ka.program(functions), host, scale)
    copy = pickle.loads(pickle.dumps(device.put(host)))
    expect_alike(device, functions(copy, scale), functions(host, scale))
    gaps = device.put([np.nan, 2], bfloat16)
    assert ka.program(lambda x: np.nansum(x) + np.nan_to_num(x, nan=1).sum())(gaps) == 5


@ka.kernel
def peaks(out, x, w):
    i = ka.index()
    out[i] = (x[i] * w).max() + x[i].max()


@ka.kernel
def tally(out, x):
    ka.atomic_add(out, 0, x[ka.index()])


@pytest.mark.needs("atomic float16", "atomic float32")
@pytest.mark.parametrize("dtype", SHORT_FLOATS)
def test_gradients_are_added_up_in_float32(device, dtype):
    def loss(x, w):
        out, total = np.empty(len(x), x.dtype), np.zeros(1, x.dtype)
        peaks(ka.get_backend(x))(out, x, w, ndrange=len(x))
        tally(ka.get_backend(x))(total, out, ndrange=len(x))
        return total[0]

    rows = min(long(device) * 4, 2400)
    x, w = np.zeros((rows, 20), dtype), np.ones(20, dtype)
    x[:, 7] = 1
    expected = x * 2, (x[0].astype(np.float32) * rows).astype(dtype)
    expect_alike(device, ka.grad(loss, (0, 1))(device.put(x), device.put(w)), expected)
