"""On a GPU: what only large launches reach."""

import math

import numpy as np
import pytest

import kernelabstractions as ka

N = 1 << 22


@ka.kernel
def add_one(out, a):
    I = ka.index()
    out[I] = a[I] + 1


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.complex64])
@pytest.mark.parametrize("shape", [(N + 3,), (1027, 1024), (70_001, 17), (3, 300_001, 2)])
def test_large_launches_of_views(gpu, dtype, shape):
    host = np.random.default_rng(0).integers(0, 99, shape).astype(dtype)
    a = ka.asarray(gpu, host)
    for view in (lambda x: x, lambda x: x[..., 1:], lambda x: x.T):
        out = ka.zeros(gpu, view(host).shape, dtype)
        add_one(gpu)(out, view(a), ndrange=out.shape)
        np.testing.assert_array_equal(ka.to_numpy(out), view(host) + 1)


def test_an_error_in_a_large_launch_leaves_the_context_usable(gpu):
    out = ka.zeros(gpu, N, np.float32)
    add_one(gpu)(out, ka.ones(gpu, N - 1, np.float32), ndrange=N)
    with pytest.raises(IndexError, match=f"work-item {N - 1}"):
        ka.synchronize(gpu)
    assert ka.to_numpy(out).sum() == 2 * (N - 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_low_bits_of_a_float_are_stored_as_they_are(gpu, dtype):
    whole = np.dtype(dtype).str.replace("f", "u")

    @ka.kernel
    def low_bits(outs, a):
        for out in ka.unroll(outs):
            out[ka.index()] = out.dtype.type((a[ka.index()] * 3).view(whole))

    a = np.random.default_rng(0).random(N).astype(dtype)
    outs = tuple(ka.zeros(gpu, N, narrow) for narrow in ("u1", "u2", "u4"))
    low_bits(gpu)(outs, ka.asarray(gpu, a), ndrange=N)
    for out in ka.to_numpy(outs):
        np.testing.assert_array_equal(out, (a * 3).view(whole).astype(out.dtype))


def test_a_sum_of_more_chunks_than_groups(gpu):
    host = np.random.default_rng(0).integers(0, 9, 17 * N + 1234, np.int32)
    assert ka.reduce(np.add, ka.asarray(gpu, host)[1:]) == host[1:].sum()


def test_atomic_sums_keep_subnormals(gpu):
    @ka.kernel
    def total(out, a):
        ka.atomic_add(out, 0, a[ka.index()])

    values = np.array([1e-45, 0.0] * 500, np.float32)
    out = ka.zeros(gpu, 1, np.float32)
    total(gpu)(out, ka.asarray(gpu, values), ndrange=1000)
    assert out.item() == values.sum() > 0


def test_the_hardware_exponential_is_within_three_ulp(gpu):
    @ka.kernel
    def exponentials(out, x):
        out[ka.index()] = math.exp(x[ka.index()])

    x = np.append(np.linspace(-110, 90, N), [88.72283, 88.72284, 1e30, -1e30, np.inf, -np.inf]).astype(
        np.float32
    )
    out = ka.zeros(gpu, len(x), np.float32)
    exponentials(gpu)(out, ka.asarray(gpu, x), ndrange=len(x))
    with np.errstate(over="ignore"):
        np.testing.assert_array_max_ulp(ka.to_numpy(out), np.exp(x.astype(float)).astype(np.float32), 3)


def test_all_of_local_memory(gpu):
    length = gpu.capabilities.max_local_memory // 8

    @ka.kernel
    def ends(out):
        first, second = ka.localmem(length, np.int32, fill=1), ka.localmem(length, np.int32, fill=2)
        i = ka.index()
        out[i] = first[-1 - i] + 10 * second[i] + 100 * second[-1 - i]

    out = ka.zeros(gpu, 1024, np.int32)
    ends(gpu, 1024)(out, ndrange=1024)
    assert (ka.to_numpy(out) == 221).all()
