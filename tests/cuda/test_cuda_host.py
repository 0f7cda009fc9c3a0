"""With no GPU: the host's side, through the real bindings, against a stand-in for the driver."""

import contextlib
import ctypes
import importlib.util
import os
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelcompiler.lowered import reports
from kernelcompiler.runtime.tensors import reader

pytest.importorskip("cuda.bindings")


def test_without_a_driver_the_error_names_it():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        with pytest.raises(ka.BackendError, match="NVIDIA driver .* is not installed"):
            ka.backend("cuda")
    else:
        pytest.skip("the driver is installed")


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler")
def test_against_the_fake_driver(tmp_path):
    """In a process of its own, since a process loads one driver."""
    source = Path(__file__).with_name("fake_driver.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", tmp_path / "libcuda.so.1", source],
        check=True,
    )
    for arguments in ([], ["second_gpu"], *[["tensors"]] * bool(importlib.util.find_spec("torch"))):
        environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
        subprocess.run([sys.executable, __file__, *arguments], env=environment, check=True)


def driver_variable(type, name):
    return type.in_dll(ctypes.CDLL("libcuda.so.1"), name)


def logged(action):
    calls = driver_variable(ctypes.c_char * (1 << 16), "calls")
    calls.value, driver_variable(ctypes.c_int, "logging").value = b"", 1
    action()
    return calls.value.decode().split(";")[:-1]


@contextlib.contextmanager
def setting(name, value, type=ctypes.c_int):
    driver_variable(type, name).value = value
    yield
    driver_variable(type, name).value = 0


class CupyArray:
    """What we read of one, over memory of ours. It has no protocol to fall back on."""

    def __init__(self, array, device=0):
        self.shape, self.strides, self.dtype = array.shape, array.strides, array.dtype
        memory = type("PooledMemory", (), {"pool": array, "ptr": array.memory.address})()
        self.data = SimpleNamespace(ptr=array.memory.address + array.offset, device_id=device, mem=memory)


@contextlib.contextmanager
def cupy_stream(handle):
    current = SimpleNamespace(get_current_stream=lambda _: SimpleNamespace(ptr=handle))
    sys.modules["cupy"] = SimpleNamespace(ndarray=CupyArray, cuda=current)
    yield
    del sys.modules["cupy"]


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@ka.kernel
def poke(a, where):
    a[where[0]] = 1


@ka.kernel
def double(a):
    a[ka.index()] *= 2


def check_memory(gpu):
    for memory in ("unified", "pinned"):
        array = ka.ones(gpu, (2, 3), np.int16, memory=memory)
        ka.to_numpy(array[:, ::-1], copy=False)[0, 0] = 7
        assert ka.to_numpy(array).tolist() == [[1, 1, 7], [1, 1, 1]]
    with pytest.raises(MemoryError, match="no room"):
        ka.allocate(gpu, 1 << 31, np.uint8)


def check_routines_launch_on_the_given_stream(gpu):
    def poked(x, where):
        y = np.zeros(len(x), x.dtype)
        poke(ka.get_backend(x))(y, where, ndrange=1)
        return (y,)

    def sorted_rows(x, where):
        return np.sort(x), np.cumsum(x)

    def repeated(x, where):
        y = x.copy()
        for _ in range(400):
            double(ka.get_backend(x))(y, ndrange=len(y))
        return (y,)

    def steered(x, where):
        y = x.copy()
        if where[0] > 0:
            double(ka.get_backend(x))(y, ndrange=len(y))
        return (y,)

    specs = ki.ArraySpec((5000,), np.dtype(np.float32)), ki.ArraySpec((1,), np.dtype(np.int64))
    memory = np.zeros(1 << 20, np.uint8)

    def runner(function):
        routine = gpu.routine(function, specs, ki.Options())
        addresses = [memory.ctypes.data] * (3 + len(routine.results))
        assert routine.serve_xla(id(routine))[1] == (not routine.recording.parts and not routine.waits)
        assert routine.scratch_bytes < len(memory) and routine.waits == (function is steered)
        return lambda: routine.run(55, addresses, routine.bind(()))

    for function, least in ((poked, 2), (sorted_rows, 2), (repeated, 400), (steered, 1)):
        (run := runner(function))()
        calls = logged(lambda run=run: on_another_thread(run))  # That has no context.
        assert len(calls) >= least and ("55 is awaited" in calls) == (function is steered)
        assert all(call.startswith("55 ") for call in calls if " runs " in call)
    run = runner(lambda x, where: (poke(ka.get_backend(x))(x, where, ndrange=1), ())[1])
    with setting("failing", 1):
        run()
    pytest.raises(IndexError, run)
    run()
    ka.synchronize(gpu)


def check_another_device_leaves_the_context_alone(gpu):
    from cuda.bindings import driver

    other = gpu.devices()[1]
    array = ka.ones(other, 300, np.float32)
    assert logged(lambda: double(other)(array, ndrange=300)) == [
        f"{other.stream} runs 2x1x1 of 256x1x1 with 0"
    ]
    assert int(driver.cuCtxGetCurrent()[1]) == 100
    with pytest.raises(TypeError, match="GPU 1"):
        gpu.adopt(SimpleNamespace(__dlpack_device__=array.__dlpack_device__))


def check_profiles_take_times_from_events(gpu):
    array, foreign = ka.ones(gpu, 8), CupyArray(ka.ones(gpu, 8))
    with ka.profile() as profile:
        for _ in range(200):
            double(gpu)(array, ndrange=8)
        with cupy_stream(77), setting("capturing", 77, ctypes.c_int64):
            double(gpu)(foreign, ndrange=8)
    [record] = profile.kernels
    assert (record.calls, record.captured, round(record.seconds, 6)) == (200, 1, 0.2)
    assert 0 < record.estimated < 195 and "1 more went into CUDA graphs" in str(profile)


def check_explain_gives_the_drivers_registers_and_spills(gpu):
    text = double(gpu).explain(array := ka.ones(gpu, 8), ndrange=8)
    assert "registers: each thread has 40" in text and "spills" not in text
    with setting("spilled", 96):
        assert "spills 96 bytes" in double(gpu).explain(array, ndrange=8)


def check_priority_keeps_order(gpu):
    normal = gpu.stream
    assert logged(lambda: ki.set_priority(gpu, "high")) == [f"{gpu.stream} follows {normal}"]


def check_both_protocols_round_trip(gpu):
    array = ka.asarray(gpu, np.arange(12.0).reshape(3, 4))
    for view in (array[::-1, 1::2], array[0].broadcast_to((2, 4)), array[1, 1, ...]):
        for names in (("__dlpack__", "__dlpack_device__"), ("__cuda_array_interface__",)):
            back = gpu.adopt(SimpleNamespace(**{name: getattr(view, name) for name in names}))
            assert (back.shape, back.strides, back.writeable) == (view.shape, view.strides, view.writeable)
            assert back.memory.address + back.offset == view.memory.address + view.offset
            assert ki.layouts.may_overlap(back, array)
    short = ka.zeros(gpu, 3, ka.bfloat16)
    back = gpu.adopt(SimpleNamespace(__dlpack__=short.__dlpack__, __dlpack_device__=short.__dlpack_device__))
    assert (back.dtype, back.strides) == (ka.bfloat16, (2,))
    assert not hasattr(short, "__cuda_array_interface__")
    assert logged(lambda: array.__dlpack__(stream=55)) == [f"55 follows {gpu.stream}"]


def check_a_kernel_takes_its_turn_on_another_stream(gpu):
    array = ka.ones(gpu, 8, np.float32)
    foreign = type(
        "Tensor",
        (),
        {"__dlpack__": array.__dlpack__, "__dlpack_device__": staticmethod(array.__dlpack_device__)},
    )()
    double(gpu)(foreign, ndrange=8)
    with cupy_stream(55):
        ours, calls = gpu.stream, logged(lambda: double(gpu)(foreign, ndrange=8))
    assert calls[-3:] == [f"{ours} follows 55", f"{ours} runs 1x1x1 of 8x1x1 with 0", f"55 follows {ours}"]


def check_asarray_and_events_follow_the_current_stream(gpu):
    theirs = CupyArray(ka.ones(gpu, 8, np.float32))
    with cupy_stream(55):
        for action in (lambda: ka.asarray(gpu, theirs), lambda: ka.record_event(gpu)):
            assert f"{gpu.stream} follows 55" in logged(action)


def check_cupy_strides_are_exact(gpu):
    view = ka.zeros(gpu, 24, np.float32).restride((8,), (-12,), 84, np.complex64)
    with cupy_stream(0):
        assert gpu.adopt(CupyArray(view)).strides == (-12,)


def check_a_dropped_cupy_array_is_held_until_the_work_is_done(gpu):
    theirs = CupyArray(ka.ones(gpu, 8, np.float32))
    memory = weakref.ref(theirs.data.mem)
    with cupy_stream(0):
        double(gpu)(theirs, ndrange=8)
    del theirs
    assert memory() is not None
    ka.synchronize(gpu)
    assert memory() is None


def check_exported_arrays_take_turns_when_warm(gpu):
    array = ka.ones(gpu, 8, np.float32)
    assert array.__cuda_array_interface__
    for _ in range(100):
        double(gpu)(array, ndrange=8)
    other = on_another_thread(lambda: array.fill(1) or gpu.stream)
    assert f"{gpu.stream} follows {other}" in logged(lambda: double(gpu)(array, ndrange=8))


def check_exported_memory_is_reused_when_idle_and_never_awaited(gpu):
    address = ka.allocate(gpu, 54321, np.uint8).__cuda_array_interface__["data"][0]
    kept = []
    with setting("others_busy", 1):
        assert not logged(lambda: kept.append(ka.allocate(gpu, 54321, np.uint8)))
    assert kept[0].memory.address != address
    assert ka.allocate(gpu, 54321, np.uint8).memory.address == address


def check_records_come_through_the_array_interface(gpu):
    array = ka.zeros(gpu, 3, np.dtype([("a", "u1"), ("b", "f4", 2)], align=True))
    names = "__cuda_array_interface__", "__dlpack__", "__dlpack_device__"
    for count in (1, 3):
        foreign = SimpleNamespace(**{name: getattr(array, name) for name in names[:count]})
        assert ka.get_backend(foreign) is gpu and ka.to_numpy(foreign).dtype == array.dtype
    floats = SimpleNamespace(__cuda_array_interface__=array["b"].__cuda_array_interface__)
    assert logged(lambda: double(gpu)(floats, ndrange=(3, 2)))
    floats.__cuda_array_interface__["data"] = 0, False
    with pytest.raises(TypeError, match="no memory"):
        double(gpu)(floats, ndrange=(3, 2))


def check_negative_strides_are_kept_from_torch(gpu):
    view = ka.zeros(gpu, 4)[::-1]
    sys.modules["torch"] = SimpleNamespace()
    with pytest.raises(BufferError, match="negative stride"):
        eval("view.__dlpack__(stream=1)", {"__name__": "torch.utils.dlpack", "view": view})
    assert not hasattr(view, "__cuda_array_interface__")
    assert eval("view.__cuda_array_interface__", {"__name__": "cupy.creation", "view": view})
    assert view[:1].__cuda_array_interface__ and view.__dlpack__(stream=1)
    del sys.modules["torch"]


def check_spare_memory_is_given_up_for_any_kind(gpu):
    for memory in ("unified", "pinned"):
        ka.allocate(gpu, 200 << 20, np.uint8)
        assert ka.allocate(gpu, 900 << 20, np.uint8, memory=memory).size == 900 << 20


def check_the_bell_stops_the_next_launch(gpu):
    a, where = ka.zeros(gpu, 4), ka.zeros(gpu, 1, int)
    for _ in range(50):
        poke(gpu)(a, where, ndrange=1)
    with setting("failing", 1):
        poke(gpu)(a, where, ndrange=1)
    assert not logged(lambda: pytest.raises(IndexError, poke(gpu), a, where, ndrange=1))
    ka.synchronize(gpu)


def check_a_capture_takes_their_arrays_with_errors_and_refuses_ours(gpu):
    a, where = ka.zeros(gpu, 4), ka.zeros(gpu, 1, int)
    theirs = CupyArray(a), CupyArray(where)
    for _ in range(50):
        poke(gpu)(a, where, ndrange=1)
    with cupy_stream(55), setting("capturing", 55, ctypes.c_ssize_t):
        with setting("failing", 1):
            assert logged(lambda: poke(gpu)(*theirs, ndrange=1)) == ["55 runs 1x1x1 of 1x1x1 with 0"]
        for action in (
            lambda: poke(gpu)(a, where, ndrange=1),
            lambda: a.fill(0),
            lambda: ka.copyto(a, np.ones(4)),
            lambda: ka.similar(a),
            lambda: ka.synchronize(gpu),
        ):
            with pytest.raises(ka.BackendError, match="captured"):
                action()
    with cupy_stream(0), pytest.raises(IndexError):
        poke(gpu)(a, where, ndrange=1)
    ka.synchronize(gpu)


def check_replayed_operators_heed_streams_and_captures(gpu):
    ours = ka.ones(gpu, 8, np.float32)
    theirs = CupyArray(ka.ones(gpu, 8, np.float32))
    with cupy_stream(0):
        for _ in range(160):
            ka.map(np.negative, theirs), -ours, ours.sum()
    with cupy_stream(55):
        assert logged(lambda: ka.map(np.negative, theirs))[-1] == f"55 follows {gpu.stream}"
        with setting("capturing", 55, ctypes.c_ssize_t), pytest.raises(ka.BackendError, match="captured"):
            np.negative(-ours)


def check_a_refused_module_shows_the_log(gpu):
    driver_variable(ctypes.c_int, "refuse_code").value = 1
    with pytest.raises(ka.BackendError, match="INVALID_PTX.*\nline 1: no such instruction$"):
        double(gpu)(ka.zeros(gpu, 1, np.int8), ndrange=1)


def second_gpu():
    from cuda.bindings import driver

    driver.cuPointerGetAttribute = lambda *args: (0, 0)  # As in cuda-bindings 13.2 to 13.4.
    gpu = ka.get_backend(SimpleNamespace(__dlpack__=None, __dlpack_device__=lambda: (2, 1)))
    theirs = SimpleNamespace(__cuda_array_interface__=ka.ones(gpu, 8).__cuda_array_interface__)
    double(ka.get_backend(theirs))(theirs, ndrange=8)
    assert gpu.device == 1 and driver_variable(ctypes.c_int, "retained").value == 0b10


@ka.program
def smooth(x, steps):
    y = x + 1
    for _ in range(steps):
        y[1:] = y[:-1] / 2
    return y[2:], y.sum(keepdims=True), x


def tensors():
    """The fake driver's memory is the host's, so a host tensor can pass for one on GPU 1."""
    import torch

    class OnGpu(torch.Tensor):
        is_cuda, is_cpu, recorded, device = True, False, [], torch.device("cuda", 1)

        def get_device(self):
            return 1

        def __dlpack_device__(self):
            return 2, 1

        def record_stream(self, stream):
            self.recorded.append(stream.stream_id)

    def new(*shape, dtype=torch.float32):
        return torch.zeros(*shape, dtype=dtype).as_subclass(OnGpu)

    def runs(stream):
        return [f"{stream or 1} runs 1x1x1 of 8x1x1 with 0"]

    assert reader()  # Before anything is patched.
    now = SimpleNamespace(stream=0, stream_id="on GPU 1")
    torch.cuda.is_initialized, torch.cuda.current_stream = lambda: True, lambda device: now
    torch._C._cuda_getCurrentRawStream, torch._C._cuda_getDevice = lambda device: now.stream, lambda: 1
    torch._C._dynamo.guards._empty_strided_cuda = lambda shape, strides, dtype: new(shape, dtype=dtype)
    gpu = ka.get_backend(tensor := new(8))
    view, storage = ka.asarray(gpu, tensor), weakref.ref(tensor.untyped_storage())
    for launches in range(1, 101):
        double(gpu)(tensor if launches % 2 else view, ndrange=8)
        assert tensor._version == launches
    assert set(OnGpu.recorded) == {"on GPU 1"}
    del tensor
    view.fill(3)
    assert ka.to_numpy(view).tolist() == [3] * 8
    del view
    assert storage() is None and driver_variable(ctypes.c_int, "retained").value == 0b10

    ours, where = ka.zeros(gpu, 4), new(1, dtype=torch.int64)
    poke(gpu)(ours, where, ndrange=1)
    for now.stream in (0, 55):
        double(gpu)(new(8), ndrange=8)
        for _ in range(40):  # New tensors need no events, cold or warm. Nor do ours, on the default stream.
            assert logged(lambda: double(gpu)(new(8), ndrange=8)) == runs(now.stream)
            calls = logged(lambda: poke(gpu)(ours, where, ndrange=1))
            assert calls[-1] == f"{gpu.stream} follows 55" if now.stream else len(calls) == 1
            calls = logged(lambda: ka.map(abs, new(8))) + logged(lambda: smooth(new(8), 0))
            assert all(call.startswith(f"{now.stream or 1} runs") for call in calls)
            poke(gpu)(new(4), where, ndrange=1)
        part, total, same = smooth(x := new(8), 0)
        assert same is x and (part.shape, total.shape, type(total)) == ((6,), (1,), OnGpu)
        for notice in (ka.synchronize, lambda _: double(gpu)(ours, ndrange=1), lambda _: gpu.reports_on(0)):
            with setting("failing", 1):
                poke(gpu)(new(4), where, ndrange=1)
            pytest.raises(IndexError, notice, gpu)
        double(gpu)(x, ndrange=8)
        with setting("failing", 1):
            on_another_thread(lambda x=x: poke(gpu)(x, where, ndrange=1))
        pytest.raises(IndexError, double(gpu), x, ndrange=8)
    assert f"{gpu.stream} follows 55" in logged(lambda: ka.synchronize(gpu))
    usual = gpu.reports_on(66)  # Nothing says that this stream will last.
    assert logged(lambda: ka.synchronize(gpu)) == [f"{gpu.stream} follows -1"]
    with setting("capturing", 55, ctypes.c_ssize_t):
        assert gpu.reports_on(55) is not usual
        with setting("failing", 1):
            poke(gpu)(new(4), where, ndrange=1)
        assert all(call.startswith("55 runs") for call in logged(lambda: smooth(x, 0)))
    pytest.raises(IndexError, double(gpu), x, ndrange=8)


if __name__ == "__main__":
    driver_variable(ctypes.c_int, "bell_word").value = reports.BELL
    if sys.argv[1:]:
        sys.exit(globals()[sys.argv[1]]())
    for check in [function for name, function in globals().items() if name.startswith("check_")]:
        check(ka.backend("cuda"))
