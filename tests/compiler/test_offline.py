"""Compiling with no device, and with no arrays."""

import pickle

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelcompiler import offline
from kernelcompiler.signature import ARGS, Facts, Source, geometry_field
from kernelinterface import ArraySpec

IMMENSE = 1 << 36
WEIGHTS = np.arange(4, dtype=np.float32)
DEVICES = {"ptx": offline.ptx, "spirv": offline.spirv, "opencl_c": offline.opencl_c}


@ka.kernel
def weigh(y, x):
    i = ka.index()
    y[i] += WEIGHTS[i % 4] * x[i]


@pytest.mark.parametrize(
    ("device", "expected"), [("ptx", ".target sm_90"), ("spirv", "OpEntryPoint"), ("opencl_c", "kernel")]
)
def test_code_for_arrays_larger_than_any_memory(device, expected):
    backend = DEVICES[device]()
    y, x = (ka.allocate(backend, IMMENSE, np.float32) for _ in range(2))
    assert expected in weigh(backend).inspect(y, x, ndrange=IMMENSE)


def test_the_device_can_be_described():
    backend = offline.ptx(80, max_group_size=64)
    x = ka.allocate(backend, 256, np.float32)
    assert ".target sm_80" in weigh(backend).inspect(x, x, ndrange=256)
    with pytest.raises(ValueError, match="64"):
        weigh(backend, 128).inspect(x, x, ndrange=256)
    with pytest.raises(ValueError, match="architecture must be one of"):
        offline.ptx(35)


def test_code_for_another_processor():
    x = np.zeros(4096, np.float32)
    features = ["avx512f", "avx512bw", "avx512dq", "avx512vl"]
    assert "<16 x float>" in weigh(offline.llvm(features)).inspect(x, x, ndrange=len(x))
    assert "x float>" not in weigh(offline.llvm([])).inspect(x, x, ndrange=len(x))


@pytest.mark.parametrize("device", DEVICES)
def test_nothing_runs_and_nothing_is_read(device):
    backend = DEVICES[device]()
    x = ka.asarray(backend, np.ones(8, np.float32))
    with pytest.raises(ka.BackendError, match="cannot run a kernel"):
        weigh(backend)(x, x, ndrange=8)
    with pytest.raises(ka.BackendError, match="cannot read an array"):
        ka.to_numpy(x)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(backend)


def test_facts_from_shapes_and_dtypes():
    a, b = ArraySpec((5, IMMENSE), np.float32), ArraySpec((5, IMMENSE), np.float32)
    facts = Facts.of(a, (b, a), 7, geometry=ki.Geometry(ki.Dim3(100, 1, 1), ki.Dim3(32, 1, 1), 1))
    first, second, again = ARGS.item(0), ARGS.item(1).item(0), ARGS.item(1).item(1)
    assert facts.peek(Source("stride", (second,), (0, 4))) == IMMENSE
    assert not facts.guards
    assert not facts.overlap(1, [first, second])
    assert facts.overlap(1, [first, again])
    assert facts.fix(ARGS.item(2)) == 7
    assert not facts.at_least(extent := geometry_field("extents").item(0), 128)
    facts.require(extent, low=1)
    assert [guard.expected for guard in facts.guards.values()] == [(0, 0), (1, 1), (7, 7), (1, 127)]


def test_facts_show_no_arrays():
    with pytest.raises(AssertionError, match="is no number"):
        Facts((np.zeros(3),)).peek(ARGS.item(0))
