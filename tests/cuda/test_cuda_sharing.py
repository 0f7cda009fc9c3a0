"""On a GPU, beside PyTorch and CuPy: streams, lifetimes, graphs and errors."""

import gc
import os
import signal
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

N = 1 << 22
SLOW = 20_000_000
NAP = 20 * SLOW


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


@ka.kernel
def gather(out, a, where):
    i = ka.index()
    out[i] = a[where[i]]


def on_another_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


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
        (torch.zeros(4, dtype=torch.float8_e5m2, device="cuda"), "type"),
    ):
        with pytest.raises(TypeError, match=message):
            add_one(gpu)(tensor, tensor, ndrange=4)


@pytest.mark.parametrize("library", ["torch", "cupy", "jax.numpy"])
def test_bfloat16_goes_through_dlpack_both_ways(gpu, monkeypatch, library):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    theirs = pytest.importorskip(library).from_dlpack(ka.asarray(gpu, np.array([1.5, -3], ka.bfloat16)))
    assert str(theirs.dtype).endswith("bfloat16")
    back = SimpleNamespace(__dlpack__=theirs.__dlpack__, __dlpack_device__=theirs.__dlpack_device__)
    for array in (theirs, back):
        assert ka.to_numpy(ka.asarray(gpu, array) + 1).tolist() == [2.5, -2]


def test_jax_arrays_are_read_only(gpu, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    theirs, out = jnp.arange(N, dtype=jnp.int32) * 2, ka.zeros(gpu, N, np.int32)
    add_one(gpu)(out, theirs, ndrange=N)
    assert (jnp.from_dlpack(out) == theirs + 1).all()
    with pytest.raises(ValueError, match="read-only"):
        add_one(gpu)(theirs, out, ndrange=N)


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


@pytest.mark.parametrize("own_stream", [False, True])
def test_temporaries_are_reused_as_in_torch(gpu, torch, own_stream):
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        x = torch.zeros(N, device="cuda")
        add_one(gpu)(x, x, ndrange=N)
        torch.cuda._sleep(NAP)
        addresses = set()
        for _ in range(50):
            x, old = torch.empty_like(x), x
            add_one(gpu)(x, old, ndrange=N)
            addresses.add(x.data_ptr())
        assert len(addresses) <= 3 and (x == 51).all()


def test_few_of_cupys_temporaries_are_held(gpu, cupy):
    x, addresses = cupy.zeros(N, "f4"), set()
    add_one_slowly(gpu)(x, x, SLOW, ndrange=1)
    for _ in range(50):
        x, old = cupy.empty_like(x), x
        add_one(gpu)(x, old, ndrange=N)
        addresses.add(x.data.ptr)
    assert len(addresses) <= 8 and (x[1:] == 50).all()


def test_temporaries_that_we_must_hold_are_few_and_outlive_the_work(gpu, cupy):
    pool, x = cupy.get_default_memory_pool(), ka.zeros(gpu, N, np.float32)
    ka.synchronize(gpu)
    before = pool.used_bytes()
    for _ in range(20):
        ones = cupy.ones(N, "f4")
        foreign = SimpleNamespace(__cuda_array_interface__=ones.__cuda_array_interface__, owner=ones)
        add_one_slowly(gpu)(x, foreign, SLOW // 20, ndrange=1)
        assert pool.used_bytes() - before <= 6 * 4 * N
    on_another_thread(lambda foreign=foreign: add_one(gpu)(x, foreign, ndrange=N))
    del ones, foreign
    assert x.item(0) == 2
    ka.synchronize(gpu)
    assert pool.used_bytes() == before


def test_a_cupy_array_from_another_stream_is_not_reused_under_a_kernel(gpu, cupy):
    side, out = cupy.cuda.Stream(), ka.zeros(gpu, 64, np.float32)
    for steps in (1, SLOW):
        with side:
            x = cupy.ones(64, "f4")
        side.synchronize()
        add_one_slowly(gpu)(out, x, steps, ndrange=64)
        del x
        with side:
            cupy.full(64, 7, "f4")
        assert (ka.to_numpy(out) == 2).all()


def test_the_view_of_a_tensor_from_another_stream_is_not_reused_under_a_kernel(gpu, torch):
    side, out = torch.cuda.Stream(), ka.zeros(gpu, 64, np.float32)
    for steps in (1, SLOW):
        with torch.cuda.stream(side):
            x = torch.ones(64, device="cuda")
        side.synchronize()
        add_one_slowly(gpu)(out, ka.asarray(gpu, x), steps, ndrange=64)
        del x
        with torch.cuda.stream(side):
            torch.zeros(64, device="cuda")
        assert (ka.to_numpy(out) == 2).all()


def test_threads_take_turns_on_views_of_a_tensor(gpu, torch):
    x, y = torch.zeros(64, device="cuda"), torch.zeros(64, device="cuda")
    for step in range(1, 3):
        on_another_thread(lambda: add_one_slowly(gpu)(x[:], x[:], SLOW, ndrange=64))
        add_one(gpu)(y, x, ndrange=64)
        assert y.tolist() == [step + 1] * 64


@pytest.mark.parametrize("how", ["asarray", "spawn", "event"])
def test_order_after_a_side_stream(gpu, torch, how):
    x, out = torch.zeros(64, device="cuda"), ka.zeros(gpu, 64, np.float32)
    for value in (1, 2):  # Loading a kernel may wait for the device.
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(NAP)
            x.fill_(value)
            source = ka.asarray(gpu, x) if how == "asarray" else x
            event = [ka.record_event(gpu)] if how == "event" else []
            if how == "spawn":
                ka.spawn(gpu, add_one(gpu), out, x, ndrange=64).result()
        if how != "spawn":
            add_one(gpu)(out, source, ndrange=64, wait_on=event)
        assert out.item(0) == value + 1


def test_exported_memory_is_not_reused_under_its_consumer_nor_awaited(gpu, torch):
    side, out = torch.cuda.Stream(), torch.zeros(12345, device="cuda")
    for _ in range(2):
        theirs = torch.from_dlpack(ka.ones(gpu, 12345, np.float32))
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(2 * NAP)
            out.copy_(theirs)
        del theirs
        ka.zeros(gpu, 12345, np.float32)
        assert not side.query()
        side.synchronize()
        assert (out == 1).all()


def test_a_graph_has_temporaries_prints_and_errors(gpu, torch, capsys):
    @ka.kernel
    def show(a):
        print(a[0])

    x, where = torch.ones(8, device="cuda"), torch.arange(8, device="cuda")

    def step():
        y = torch.empty_like(x)
        gather(gpu)(y, x + 1, where, ndrange=8)
        ka.map(lambda v: 2 * v, y, out=y)
        show(gpu)(y, ndrange=1)
        return y

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # With no launch before it.
        y = step()
    gc.collect()
    for value in (5, 6):
        x.fill_(value)
        graph.replay()
        ka.synchronize(gpu)
        assert y.tolist() == [2 * value + 2] * 8 and capsys.readouterr().out == f"{2 * value + 2}.0\n"
    where[3] = 99
    for notice in (lambda: ka.synchronize(gpu), lambda: add_one(gpu)(x, x, ndrange=8)):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())
            graph.replay()
        torch.cuda.synchronize()
        with pytest.raises(IndexError, match="99"):
            notice()
        ka.synchronize(gpu)


def test_a_capture_refuses_our_own_memory_and_goes_on(gpu, torch):
    ours = ka.zeros(gpu, 8, np.float32)
    lent = torch.from_dlpack(ours)
    for _ in range(50):
        add_one(gpu)(ours, ours, ndrange=8)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for action in (
            lambda: add_one(gpu)(ours, ours, ndrange=8),
            lambda: ours.fill(0),
            lambda: ka.map(abs, ours),
            lambda: ka.to_numpy(lent),
        ):
            with pytest.raises(ka.BackendError, match="captured"):
                action()
        add_one(gpu)(lent, lent, ndrange=8)
    for _ in range(3):
        graph.replay()
    assert ours.item(0) == 53


@ka.program
def relax(x, steps):
    y = np.zeros_like(x)
    y[:] = x
    for _ in range(steps):
        y = y + 1
        y[1:] = y[:-1] * 1
    return y


@pytest.mark.parametrize("kind", ["default", "own", "external"])
def test_calls_on_tensors_use_torchs_stream_and_pool(gpu, torch, cupy, kind):
    external = cupy.cuda.Stream(non_blocking=True)
    streams = {
        "default": None,
        "own": torch.cuda.Stream(),
        "external": torch.cuda.ExternalStream(external.ptr),
    }
    bystander, ours = torch.cuda.Stream(), ka.zeros(gpu, 64, np.float32)
    with torch.cuda.stream(streams[kind]):
        assert gpu.guest().is_lasting == (kind != "external")
        for value in range(40):
            x = torch.zeros(64, device="cuda")
            torch.cuda._sleep(SLOW // 10)
            x.fill_(value)
            add_one(gpu)(x, x, ndrange=64)
            add_one(gpu)(ours, x, ndrange=64)
            add_one(gpu)(ours, ours, ndrange=64)
            add_one(gpu)(x, ours, ndrange=64)
            y = relax(ka.map(np.negative, x), 3)
            assert y.untyped_storage().resizable() and y.tolist() == [-value - 1] * 64
        for value in range(44, 54):  # On a GPU that others share, a nap may end before the read's turn.
            with torch.cuda.stream(bystander):
                torch.cuda._sleep(NAP)
            add_one(gpu)(x, x, ndrange=64)
            assert x[0] == value
            if not bystander.query():
                break
        else:
            pytest.fail("the launch waits for other streams")
        torch.cuda._sleep(SLOW)
        gather(gpu)(x, x + 0, torch.full((64,), 99, device="cuda"), ndrange=64)
    del external, streams
    with pytest.raises(IndexError, match="99"):
        ka.synchronize(gpu)


def test_a_loop_on_tensors_is_steered_and_profiled_on_torchs_stream(gpu, torch):
    @ka.program
    def halve(x):
        y = x.copy()
        while y.max() > 1:
            y /= 2
        return y

    for stream in (None, torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            for power in range(1, 20):
                x = torch.zeros(64, device="cuda")
                torch.cuda._sleep(SLOW // 10)
                assert halve(x.fill_(3 * 2**power)).tolist() == [0.75] * 64
            with ka.profile() as profile:
                for _ in range(50):
                    add_one(gpu)(x, x, ndrange=64)
            assert profile.kernels[0].calls == 50 and 0 < profile.kernels[0].seconds < 0.01


def test_torchs_pool_running_out_is_a_memory_error(gpu, torch):
    x = torch.zeros(4, device="cuda")
    with pytest.raises(MemoryError, match="no room"):
        ka.similar(x, 1 << 40)
    assert ka.similar(x, (), torch.int8).shape == ()


@pytest.mark.parametrize("warm", [0, 40])
def test_programs_and_algorithms_on_tensors_are_captured(gpu, torch, warm):
    x, graph = torch.zeros(64, device="cuda"), torch.cuda.CUDAGraph()
    for _ in range(warm):
        ka.scan(np.add, relax(x, 2))
    with torch.cuda.graph(graph):
        y = ka.scan(np.add, relax(x, 2))
    for value in (1, 5):
        x.fill_(value)
        graph.replay()
        assert y.tolist() == [(value + 2) * k for k in range(1, 65)]


def test_cupy_captures_too(gpu, cupy):
    x = cupy.zeros(8, "f4")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        add_one(gpu)(x, x, ndrange=8)
        graph = stream.end_capture()
        for _ in range(3):
            graph.launch()
        assert x.tolist() == [3] * 8


def test_the_next_launch_raises_after_torch_has_waited(gpu, torch):
    out, where = torch.zeros(N, device="cuda"), torch.full((N,), -N - 1, device="cuda")
    add_one(gpu)(out, out, ndrange=N)
    gather(gpu)(out, out + 0, where, ndrange=N)
    torch.cuda.synchronize()
    with pytest.raises(IndexError):
        add_one(gpu)(out, out, ndrange=N)
    assert (out == 1).all()


def test_an_error_in_backward_reaches_the_next_wait(gpu, torch):
    class Gather(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            out = torch.empty_like(gradient)
            gather(gpu)(out, gradient, torch.full((4,), 99, device="cuda"), ndrange=4)
            return out

    for _ in range(2):
        Gather.apply(torch.ones(4, device="cuda", requires_grad=True)).sum().backward()
        with pytest.raises(IndexError, match="99"):
            ka.synchronize(gpu)


def test_a_negative_stride_goes_to_cupy_and_not_to_torch(gpu, torch, cupy):
    view = ka.asarray(gpu, np.arange(4.0))[::-1]
    for consume in (cupy.from_dlpack, cupy.asarray):
        assert consume(view).tolist() == [3, 2, 1, 0]
    for consume in (torch.from_dlpack, torch.asarray, torch.as_tensor, lambda x: x.__dlpack__()):
        with pytest.raises((BufferError, TypeError, ValueError, RuntimeError)):
            consume(view)


def test_cupy_strides_that_split_an_element_and_records(gpu, cupy):
    words, out = cupy.arange(12, dtype="f4"), ka.zeros(gpu, 4, np.complex64)
    add_one(gpu)(out, cupy.ndarray((4,), "c8", words.data, (12,)), ndrange=4)
    assert ka.to_numpy(out).tolist() == [complex(3 * k + 1, 3 * k + 1) for k in range(4)]
    records = cupy.ndarray((6,), np.dtype([("a", "f4"), ("b", "f4")]), words.data)
    assert ka.to_numpy(records)["b"].tolist() == list(range(1, 12, 2))
