"""On a GPU: other libraries' arrays and streams, and what only large launches reach."""

import gc
import math
import os
import signal
import threading

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

N = 1 << 22
SLOW = 20_000_000


@pytest.fixture(scope="module")
def gpu():
    try:
        return ka.backend("cuda")
    except ka.BackendError as error:
        pytest.skip(str(error))


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@ka.kernel
def add_one(out, a):
    I = ka.index()
    out[I] = a[I] + 1


@ka.kernel
def add_one_slowly(out, a, steps):
    """It reads and writes only after a delay, so that missing order shows."""
    state = np.uint32(ka.index())
    for _ in range(steps):
        state = (state ^ state >> 3) * 1664525 + 1
    i = ka.index() + (state == 123456789)
    out[i] = a[i] + 1


@pytest.mark.parametrize("own_stream", [False, True])
@pytest.mark.parametrize("adopted_early", [False, True])
def test_between_two_torch_operations(gpu, torch, own_stream, adopted_early):
    tensors = torch.zeros(64, device="cuda"), torch.zeros(64, device="cuda")
    args = ka.asarray(gpu, tensors) if adopted_early else tensors
    add_one_slowly(gpu)(*args, 1, ndrange=64)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for value in range(1, 4):
            torch.cuda._sleep(SLOW)
            tensors[1].fill_(value)
            add_one_slowly(gpu)(*args, SLOW // 40, ndrange=64)
            assert (tensors[0] * 2).tolist() == [2 * value + 2] * 64


@pytest.mark.parametrize("own_stream", [False, True])
def test_our_arrays_in_torch_and_cupy(gpu, torch, cupy, own_stream):
    ours = ka.zeros(gpu, 64, np.float32)
    consumers = [
        torch.from_dlpack,
        lambda x: torch.as_tensor(x, device="cuda"),
        cupy.from_dlpack,
        cupy.asarray,
    ]
    with (
        torch.cuda.stream(torch.cuda.Stream() if own_stream else None),
        cupy.cuda.Stream(null=not own_stream, non_blocking=own_stream),
    ):
        for step, consume in enumerate(consumers):
            add_one_slowly(gpu)(ours, ours, SLOW // 20, ndrange=64)
            theirs = consume(ours[::2])
            assert theirs.tolist() == [2 * step + 1] * 32
            add_one_slowly(gpu)(ours, ours, SLOW // 20, ndrange=64)
            assert theirs.tolist() == [2 * step + 2] * 32


def test_an_export_outlives_its_array(gpu, cupy):
    theirs = cupy.from_dlpack(ka.ones(gpu, 1000, np.float32))
    gc.collect()
    others = [ka.zeros(gpu, 1000, np.float32) for _ in range(4)]
    assert theirs.sum() == 1000 and not ka.to_numpy(others[0]).any()


def test_strided_foreign_arrays(gpu, torch, cupy):
    host = np.arange(24, dtype=np.int16).reshape(4, 6)
    out = torch.zeros((3, 4), dtype=torch.int16, device="cuda")
    source = cupy.asarray(host)[::-1, 1::2]
    assert ka.get_backend(out) is ka.get_backend(source) is gpu
    add_one(gpu)(out.T, source, ndrange=(4, 3))
    np.testing.assert_array_equal(out.cpu().numpy().T, host[::-1, 1::2] + 1)


def test_a_tensor_that_changes_in_place_is_adopted_again(gpu, torch):
    tensor = torch.zeros((2, 3), device="cuda")
    for change in (lambda: None, tensor.t_, lambda: tensor.set_(torch.zeros((4, 1), device="cuda"))):
        change()
        expected = (tensor + 1).tolist()
        add_one(gpu)(tensor, tensor, ndrange=tuple(tensor.shape))
        assert tensor.tolist() == expected


def test_foreign_memory_is_let_go(gpu, torch, cupy):
    def used():
        ka.synchronize(gpu)
        return torch.cuda.memory_allocated(), cupy.get_default_memory_pool().used_bytes()

    gc.collect()
    before = used()
    for _ in range(3):
        add_one(gpu)(torch.zeros(N, device="cuda"), cupy.zeros(N, np.float32), ndrange=N)
        gc.collect()
        assert used() == before


def test_foreign_arrays_that_cannot_be_used(gpu, torch):
    for tensor, message in (
        (torch.zeros(4), "host"),
        (torch.zeros(4, dtype=torch.bfloat16, device="cuda"), "type"),
    ):
        with pytest.raises(TypeError, match=message):
            add_one(gpu)(tensor, tensor, ndrange=4)


def test_jax_arrays_are_read_only(gpu, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    theirs, out = jnp.arange(N, dtype=jnp.int32) * 2, ka.zeros(gpu, N, np.int32)
    add_one(gpu)(out, theirs, ndrange=N)
    assert (jnp.from_dlpack(out) == theirs + 1).all()
    with pytest.raises(ValueError, match="read-only"):
        add_one(gpu)(theirs, out, ndrange=N)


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


def test_a_wait_can_be_interrupted(gpu, request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    a = ka.zeros(gpu, 1, np.float32)
    add_one_slowly(gpu)(a, a, 5 * SLOW, ndrange=1)
    event = ki.record_event(gpu)
    threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        ka.synchronize(gpu)
    assert not event.done()
    assert a.item() == 1
