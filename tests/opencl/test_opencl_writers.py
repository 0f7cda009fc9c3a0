"""The OpenCL C and SPIR-V that kernels become. These tests need no driver."""

import math
import re
import shutil
import struct
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelcompiler import CompilingBackend, ir
from kernelcompiler.runtime.khronos import Hardware
from kernelcompiler.writers.spirv import _grammar

SNAPSHOTS = Path(__file__).parent / "snapshots"
CPU = Hardware(True, True, True, True, False, 16, 1024, (1024,) * 3, 1 << 15, 1024, 2)
GPU = CPU._replace(cpu=False)

needs_tools = pytest.mark.skipif(not shutil.which("spirv-as"), reason="SPIRV-Tools is not installed")


class Writing(CompilingBackend):
    """Lowers kernels, and runs nothing."""

    name = "writing"
    copy = synchronize = None

    def __init__(self, hardware):
        self.hardware, self.target = hardware, hardware.target()
        self.capabilities = hardware.capabilities()
        super().__init__()

    def allocate(self, *request):
        return object()

    def build(self, kernel, example):
        self.code = self.hardware.lower(kernel, example)
        return self.code.lowered


def write(kernel, *args, hardware=CPU, version=(1, 4), **sizes):
    backend = Writing(hardware)
    args = [ka.allocate(backend, x.shape, x.dtype) if isinstance(x, np.ndarray) else x for x in args]
    kernel(backend).inspect(*args, stage="ir", **sizes)
    return SimpleNamespace(c=backend.code.opencl_c(), module=backend.code.spirv(version))


def floats(*shape):
    return np.zeros(shape, np.float32)


@ka.kernel
def axpy(y, x, alpha):
    i = ka.index()
    y[i] += alpha * x[i]


@ka.kernel(padding="run", inbounds=True)
def tree_sum(sums, x):
    partial, me = ka.localmem(64, np.float32), ka.index(ka.Local)
    partial[me] = x[ka.index()]
    stride = 32
    while stride:
        ka.barrier()
        if me < stride:
            partial[me] += partial[me + stride]
        stride >>= 1
    if me == 0:
        sums[ka.index(ka.Group)] = partial[0]


@ka.kernel
def gather(out, table, where):
    i = ka.index()
    out[i] = table[where[i]]


@ka.kernel(padding="skip")
def everything(x, halves, counts, wide, small):
    i = ka.index()
    scratch = ka.private(8, np.float64, 0.0)
    shared = ka.localmem(4, np.int32, 0)
    for k in range(counts[i]):
        if k == 3:
            continue
        scratch[k % 8] += math.hypot(math.exp(x[i]), k) if x[i] < math.inf else math.nan
    ka.atomic_max(shared, i % 4, counts[i] // small[i])
    ka.atomic_add(x, 0, np.float32(1e-42))
    ka.atomic_min(wide, 0, wide[i] << small[i])
    ka.fence()
    halves[i] += np.float16(scratch[small[i]])
    small[i] = abs(small[i]) * small[i]
    counts[i] = ki.shfl_down(counts[i], 1) + ka.group_reduce(max, shared[0])
    print(i, x[i], ki.sub_group_any(i > 2))


EVERYTHING = floats(64), *(np.zeros(64, dtype) for dtype in (np.float16, np.int32, np.int64, np.int8))
CASES = {
    "axpy": (axpy, (floats(64), floats(64), 2.0), {"ndrange": 64}),
    "gather": (gather, (floats(64), floats(9), np.zeros(64, np.int32)), {"ndrange": 64}),
    "tree_sum": (tree_sum, (floats(2), floats(128)), {"ndrange": 128, "workgroupsize": 64}),
    "everything": (everything, EVERYTHING, {"ndrange": 60, "workgroupsize": 32}),
    "large": (axpy, (floats(1 << 16), floats(1 << 16), 2.0), {"ndrange": 1 << 16, "hardware": GPU}),
    "indirect": (
        gather,
        (floats(4), floats(9), np.zeros(4, int)),
        {"ndrange": 4, "hardware": CPU._replace(max_argument_bytes=32)},
    ),
}


def written(name, **options):
    kernel, args, sizes = CASES[name]
    return write(kernel, *args, **sizes, **options)


@pytest.mark.parametrize("file", ["axpy.cl", "axpy.spvasm", "gather.cl", "tree_sum.cl"])
def test_snapshot(file):
    """To accept new code, delete its snapshot: the next run writes one, and fails."""
    path = SNAPSHOTS / file
    code = written(path.stem)
    text = code.c if path.suffix == ".cl" else code.module.text()
    if not path.exists():
        path.write_text(text)
        pytest.fail(f"wrote {path}: read it, and run again")
    assert text == path.read_text()


def instructions(binary):
    """The opcode and the operands of each."""
    words, at = struct.unpack(f"{len(binary) // 4}I", binary), 5
    while at < len(words):
        yield words[at] & 0xFFFF, words[at + 1 : at + (words[at] >> 16)]
        at += words[at] >> 16


@needs_tools
@pytest.mark.parametrize("name", CASES)
def test_the_assembler_makes_the_same_binary_of_the_text(name, tmp_path):
    module = written(name).module
    module.names.clear()
    command = ["spirv-as", "--target-env", "spv1.4", "--preserve-numeric-ids", "-o", tmp_path / "out", "-"]
    subprocess.run(command, input=module.text(), text=True, check=True)
    assert list(instructions((tmp_path / "out").read_bytes())) == list(instructions(module.binary()))


@needs_tools
@pytest.mark.parametrize("name", CASES)
def test_text_with_names_is_valid_too(name, tmp_path):
    command = ["spirv-as", "--target-env", "spv1.4", "-o", tmp_path / "out", "-"]
    subprocess.run(command, input=written(name).module.text(), text=True, check=True)
    subprocess.run(["spirv-val", tmp_path / "out"], check=True)


@needs_tools
@pytest.mark.parametrize("name", ["gather", "tree_sum", "large", "indirect"])
def test_modules_suit_the_oldest_environment(name):
    binary = written(name, version=(1, 0)).module.binary()
    subprocess.run(["spirv-val", "--target-env", "opencl2.1", "-"], input=binary, check=True)


def test_every_math_function_has_an_instruction():
    assert set(ir.ops.MATH) - set(_grammar.EXTENDED) == set(ir.ops.CONVERSIONS)


@pytest.mark.parametrize("hardware", [CPU, GPU], ids=["cpu", "gpu"])
def test_three_axes_need_no_division(hardware):
    @ka.kernel
    def copy(A, B):
        I = ka.index()
        A[I] = B[I]

    code = write(copy, floats(33, 65, 31), floats(33, 65, 31), ndrange=(33, 65, 31), hardware=hardware)
    assert "get_global_id(2)" in code.c
    assert not re.search(r"[/%]|mul_hi", code.c)
    assert not re.search(r"Op[SU](Div|Mod|Rem)|mul_hi", code.module.text())
    # A CPU's driver sees that accesses are consecutive only if x is added in 64 bits.
    assert "OpIMul %i64" not in code.module.text()
    assert ("OpIAdd %i64" in code.module.text()) == hardware.cpu


def test_contraction_needs_fastmath():
    args = floats(4), floats(4), 2.0
    exact, fast = (write(ka.kernel(axpy.function, fastmath=on), *args, ndrange=4) for on in (False, True))
    assert "FP_CONTRACT OFF" in exact.c and "FP_CONTRACT ON" in fast.c
    assert "ContractionOff" in exact.module.text() and " mad " not in exact.module.text()
    assert "ContractionOff" not in fast.module.text() and " mad " in fast.module.text()


def test_float32_code_has_no_double():
    code = written("axpy")
    assert "double" not in code.c and "Float64" not in code.module.text()


@ka.kernel
def publish(data, flag):
    data[ka.index()] = 1
    ka.fence()
    ka.atomic_add(flag, 0, 1)


@pytest.mark.parametrize(("order", "semantics"), [("seq_cst", 0x310), ("acq_rel", 0x308)])
def test_a_fence_has_the_devices_scope_and_its_strongest_order(order, semantics):
    code = write(publish, floats(4), floats(1), ndrange=4, hardware=GPU._replace(order=order))
    assert "memory_scope_device" in code.c and f"device_fence(memory_order_{order});" in code.c
    found = list(instructions(code.module.binary()))
    constants = {words[1]: words[2] for op, words in found if op == _grammar.OPCODES["Constant"]}
    [operands] = (words for op, words in found if op == _grammar.OPCODES["MemoryBarrier"])
    assert [constants[operand] for operand in operands] == [1, semantics]


def test_a_fence_is_refused_where_it_would_reach_only_the_group():
    with pytest.raises(ki.CompileError, match=r"(?s)no fence that reaches beyond a group.*ka\.fence\(\)"):
        write(publish, floats(4), floats(1), ndrange=4, hardware=GPU._replace(device_fences=False))


def test_a_driver_that_cannot_run_barriers_gets_none():
    code = written("tree_sum", hardware=CPU._replace(runs_barriers=False))
    assert "reqd_work_group_size(1, 1, 1)" in code.c and not re.search("barrier|get_global_id", code.c)
    assert "LocalSize 1 1 1" in code.module.text() and "ControlBarrier" not in code.module.text()


@ka.kernel
def tally(sums, places, x):
    sums[places[ka.index()]] += x[ka.index()]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_driver_that_takes_ptx_adds_floats_by_one_instruction(dtype):
    """That instruction flushes float32's subnormals, so tiny terms keep the loop."""
    backend = Writing(GPU._replace(ptx_atomics=True))
    args = (ka.allocate(backend, 9, each) for each in (dtype, np.int32, dtype))
    tally(backend).inspect(*args, ndrange=9, stage="ir")
    code = backend.code.opencl_c()
    assert f"atom.global.add.f{np.finfo(dtype).bits}" in code and ("cmpxchg" in code) == (dtype is np.float32)
