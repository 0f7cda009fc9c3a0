"""Choosing a platform, a device and a kind of program."""

import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import kernelinterface as ki

cl = pytest.importorskip("pyopencl")
from kernelabstractions_opencl import _devices  # noqa: E402


class Described(SimpleNamespace):
    __hash__, __eq__ = object.__hash__, object.__eq__


@pytest.fixture
def machine(monkeypatch):
    """Three platforms: one with a CPU, one with nothing, and one that lists a CPU before two GPUs."""

    def platform(name, version, *devices):
        made = Described(name=name, vendor="Acme", version=version)
        listed = [Described(name=n, vendor="", version="", type=kind, platform=made) for n, kind in devices]
        made.get_devices = lambda: listed
        return made

    cpu, gpu = cl.device_type.CPU, cl.device_type.GPU
    listed = [
        platform("Portable", "OpenCL 3.0 PoCL", ("slow", cpu)),
        platform("Empty", "OpenCL 1.2"),
        platform("Mixed", "OpenCL 2.0", ("host", cpu), ("first card", gpu), ("second card", gpu)),
    ]
    monkeypatch.setattr(cl, "get_platforms", lambda: listed)
    monkeypatch.setattr(_devices, "platforms", _devices.platforms.__wrapped__)
    monkeypatch.delenv("PYOPENCL_CTX", raising=False)


@pytest.mark.parametrize(
    "platform, device, setting, name",
    [
        (None, 0, "", "first card"),
        (None, 2, "", "slow"),
        (None, "SECOND", "", "second card"),
        ("pocl", 0, "", "slow"),
        (2, np.int64(2), "", "host"),
        (None, 0, "0", "slow"),
        (None, 1, "0", "first card"),
        (None, 0, "mixed:0", "host"),
        (None, 0, "2:second,first", "second card"),
        ("mixed", 0, "0", "first card"),
    ],
)
def test_choice(machine, monkeypatch, platform, device, setting, name):
    monkeypatch.setenv("PYOPENCL_CTX", setting)
    chosen = _devices.choose(platform, device)
    assert chosen.name == name
    assert _devices.choose(**_devices.identify(chosen)) is chosen


@pytest.mark.parametrize(
    "platform, device, setting, message",
    [
        ("cray", 0, "", "no OpenCL platform 'cray'.*0: Portable; 1: Empty; 2: Mixed"),
        ("empty", 0, "", "no OpenCL device 0.*none"),
        (None, -1, "", "no OpenCL device -1.*0: first card"),
        (None, 1.0, "", "no OpenCL device 1.0"),
        (None, 0, "7", "PYOPENCL_CTX is '7', but there is no OpenCL platform 7"),
    ],
)
def test_a_wrong_choice_lists_the_right_ones(machine, monkeypatch, platform, device, setting, message):
    monkeypatch.setenv("PYOPENCL_CTX", setting)
    with pytest.raises(ki.BackendError, match=message):
        _devices.choose(platform, device)


def test_a_pocl_that_does_not_know_the_processor_comes_last_and_is_refused(machine):
    [old] = cl.get_platforms()[0].get_devices()
    old.platform.name, old.driver_version = "Portable Computing Language", "3.0"
    old.version = "OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-generic"
    assert _devices.all_devices()[-1] is old
    cl.get_platforms()[2].name = old.platform.name
    assert _devices.choose("pocl", 0).platform is cl.get_platforms()[2]
    assert _devices.choose(**_devices.identify(old)) is old
    with pytest.raises(ki.BackendError, match=r"PoCL 3\.0 is too old.*conda-forge"):
        _devices.describe(old, None)


def test_with_no_driver_the_error_says_how_to_get_one(monkeypatch):
    monkeypatch.setattr(_devices, "platforms", dict)
    with pytest.raises(ki.BackendError, match="pip install intel-opencl-rt"):
        _devices.choose(None, 0)


@pytest.mark.skipif(not os.path.exists(f"{sys.prefix}/lib/libintelocl.so"), reason="needs intel-opencl-rt")
def test_a_runtime_from_pip_is_found_with_no_setting():
    code = (
        "import os, kernelinterface as ki; print(ki.backend('opencl', platform='intel').description);"
        "assert 'OCL_ICD_FILENAMES' not in os.environ"
    )
    plain = {name: value for name, value in os.environ.items() if not name.startswith("OCL_ICD")}
    assert "SPIR-V" in subprocess.check_output([sys.executable, "-c", code], env=plain, text=True)


def test_a_backend_keeps_its_device(opencl):
    assert opencl in opencl.devices()
    for backend in opencl.devices():
        assert ki.backend("opencl", **backend.options) is backend
        assert ki.backend("opencl", device=backend.cl_device).cl_device == backend.cl_device
        assert pickle.loads(pickle.dumps(backend)) is backend
        assert ki.get_backend(ki.zeros(backend, 3, np.float32)) is backend


def test_programs(open_opencl, monkeypatch):
    assert "OpenCL C" in open_opencl(program="c").description
    with pytest.raises(ki.BackendError, match="'auto', 'spirv', 'c', not 'ptx'"):
        open_opencl(program="ptx")
    monkeypatch.setattr(_devices, "spirv_version", lambda device: None)
    backend = type(open_opencl())
    assert backend().options["program"] == "c"
    with pytest.raises(ki.BackendError, match="takes no SPIR-V"):
        backend(program="spirv")


class Altered:
    """A real device that gives some other answers."""

    def __init__(self, device, **answers):
        vars(self).update(answers, real=device)

    def __getattr__(self, name):
        return getattr(self.real, name)


@pytest.mark.parametrize(
    "version, c_version, bits, fences, order, spirv",
    [
        ("3.0", "1.2", 0b0110111, True, "seq_cst", (1, 2)),
        ("3.0", "1.2", 0b0110011, True, "acq_rel", (1, 2)),
        ("3.0", "1.2", 0b0010011, False, "acq_rel", None),
        ("2.1", "2.0", None, True, "seq_cst", (1, 2)),
        ("2.1", "1.2", None, False, "acq_rel", None),
        ("1.2", "1.2", None, False, "acq_rel", None),
    ],
)
def test_only_scopes_and_orders_that_the_device_has_are_used(
    opencl, version, c_version, bits, fences, order, spirv
):
    device = Altered(
        opencl.cl_device,
        version=f"OpenCL {version}",
        opencl_c_version=f"OpenCL C {c_version}",
        il_version="SPIR-V_1.2",
        vendor_id=0,
        atomic_memory_capabilities=bits,
        atomic_fence_capabilities=bits,
    )
    hardware = _devices.describe(device, None)
    assert (hardware.target().fences, hardware.order) == (fences, order)
    assert _devices.spirv_version(device) == spirv


# What pyopencl's wheel for macOS lacks, since it is built with the headers of OpenCL 1.2.
AS_ON_MACOS = """
import numpy as np, pyopencl as cl, pyopencl.array

for module in (cl, cl._cl):
    module.get_cl_header_version = lambda: (1, 2)
    for name in dir(module):
        if "SVM" in name or name.endswith(("svm_empty", "_with_il")) or "_enqueue_svm" in name:
            delattr(module, name)
for name in "il_version svm_capabilities atomic_memory_capabilities atomic_fence_capabilities".split():
    delattr(cl.Device, name)
del cl.device_svm_capabilities.FINE_GRAIN_BUFFER, cl.device_atomic_capabilities.SCOPE_DEVICE

import kernelabstractions as ka

backend = ka.backend("opencl")
theirs = pyopencl.array.to_device(backend.queue, np.arange(300, dtype=np.int32))
print(backend.options["program"], backend.capabilities.unified_memory, ka.reduce(np.add, theirs))
"""


def test_a_pyopencl_that_is_built_for_macos(opencl):
    assert subprocess.check_output([sys.executable, "-c", AS_ON_MACOS], text=True) == "c False 44850\n"
