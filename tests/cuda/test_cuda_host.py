"""With no GPU: the host's side, through the real bindings, against a stand-in for the driver."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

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
    subprocess.run(
        [sys.executable, __file__], env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}, check=True
    )


def driver_variable(type, name):
    return type.in_dll(ctypes.CDLL("libcuda.so.1"), name)


def logged(action):
    calls = driver_variable(ctypes.c_char * (1 << 16), "calls")
    calls.value, driver_variable(ctypes.c_int, "logging").value = b"", 1
    action()
    return calls.value.decode().split(";")[:-1]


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
            assert ki.may_overlap(back, array)
    assert logged(lambda: array.__dlpack__(stream=55)) == [f"55 follows {gpu.stream}"]


def check_a_kernel_takes_its_turn_on_another_stream(gpu):
    array = ka.ones(gpu, 8, np.float32)
    foreign = type(
        "Tensor",
        (),
        {"__dlpack__": array.__dlpack__, "__dlpack_device__": staticmethod(array.__dlpack_device__)},
    )()
    double(gpu)(foreign, ndrange=8)
    sys.modules["cupy"] = SimpleNamespace(
        cuda=SimpleNamespace(get_current_stream=lambda _: SimpleNamespace(ptr=55))
    )
    ours, calls = gpu.stream, logged(lambda: double(gpu)(foreign, ndrange=8))
    assert calls[-3:] == [f"{ours} follows 55", f"{ours} runs 1x1x1 of 8x1x1 with 0", f"55 follows {ours}"]
    del sys.modules["cupy"]


def check_a_refused_module_shows_the_log(gpu):
    driver_variable(ctypes.c_int, "refuse_code").value = 1
    with pytest.raises(ka.BackendError, match="INVALID_PTX.*\nline 1: no such instruction$"):
        double(gpu)(ka.zeros(gpu, 1, np.int8), ndrange=1)


if __name__ == "__main__":
    for check in [function for name, function in globals().items() if name.startswith("check_")]:
        check(ka.backend("cuda"))
