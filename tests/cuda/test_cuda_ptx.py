"""With no GPU: the PTX of representative kernels assembles, and holds the instructions that it should."""

import functools
import math
import re
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelcompiler import CompilingBackend, ir
from kernelcompiler.passes import simt
from kernelcompiler.writers import ptx

PTXAS = shutil.which("ptxas", path=f"{sysconfig.get_path('purelib')}/nvidia/cu13/bin") or shutil.which(
    "ptxas"
)
LARGE = 1 << 24

pytestmark = pytest.mark.skipif(PTXAS is None, reason="ptxas is missing: pip install nvidia-cuda-nvcc")


@dataclass
class Text:
    kernel: ir.Kernel
    llvm: str
    architecture: int

    def inspect(self, stage):
        return ptx.assemble(self.llvm, self.architecture)


class Offline(CompilingBackend):
    """Compiles as the cuda backend does, and has no memory."""

    name = "offline"
    target = ptx.TARGET
    capabilities = ki.Capabilities(
        types=ki.ALL_TYPES,
        atomics=ki.ALL_ATOMICS,
        sub_group_size=32,
        ordered_sub_groups=True,
        max_group_size=1024,
        max_local_memory=200_000,
        compute_units=132,
    )
    architecture = 90
    copy = synchronize = None

    def allocate(self, nbytes, memory, access):
        return object()

    def build(self, kernel, example):
        lowered = simt.lower(kernel, example, ptx.device_for(self.architecture), self.capabilities)
        return Text(lowered.kernel, ptx.write_llvm(lowered), self.architecture)


@pytest.fixture
def assemble(tmp_path):
    def assemble(kernel, *args, ndrange=LARGE, workgroupsize=None, architecture=90):
        """The PTX and its registers. A dtype among the arguments stands for an array of the range's shape."""
        backend = Offline()
        backend.architecture = architecture

        def made(x):
            if isinstance(x, tuple):
                return tuple(map(made, x))
            if isinstance(x, functools.partial):
                return x(backend)
            return ki.allocate(backend, ndrange, x) if isinstance(x, type) else x

        text = kernel(backend, workgroupsize).inspect(*made(args), ndrange=ndrange)
        (tmp_path / "kernel.ptx").write_text(text)
        command = [PTXAS, "-v", f"-arch=sm_{architecture}", "kernel.ptx"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert "0 bytes spill stores" in result.stderr
        return text, int(re.search(r"Used (\d+) registers", result.stderr)[1])

    return assemble


def triad(out, a, b):
    I = ka.index()
    out[I] = a[I] + 3 * b[I]


def test_a_plain_kernel_moves_vectors_and_does_not_contract(assemble):
    text, registers = assemble(ka.kernel(triad), *[np.float32] * 3)
    assert len(re.findall(r"ld\.global\.nc\.v[24]", text)) == 2 and re.search(r"st\.global\.v[24]", text)
    assert "mul.rn.f32" in text and "fma" not in text and "f64" not in text and registers <= 32


def test_fastmath_contracts(assemble):
    assert "fma.rn.f32" in assemble(ka.kernel(triad, fastmath=True), *[np.float32] * 3)[0]


def test_three_axes_need_no_division(assemble):
    text, _ = assemble(ka.kernel(triad), *[np.float32] * 3, ndrange=(129, 257, 255))
    assert "ctaid.z" in text and not re.search(r"\b(div|rem)\.", text)


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float16, np.complex128])
def test_other_types(assemble, dtype):
    assert "st.global" in assemble(ka.kernel(triad), dtype, dtype, dtype, architecture=75)[0]


def test_no_store_truncates_a_register(assemble):
    @ka.kernel
    def low_bits(out, a):
        out[ka.index()] = np.uint8((a[ka.index()] * 3).view(np.uint32))

    text, _ = assemble(low_bits, np.uint8, np.float32)
    assert "st.global.b8" in text and not re.search(r"st\.\S+\.b8\s.*\], .*%rd?\d", text)


def test_checks_cost_few_registers(assemble):
    def gather(out, a, where):
        i = ka.index()
        out[i] = a[where[where[i]]]

    arrays = np.float32, np.float32, np.int32
    (text, checked), (_, unchecked) = (
        assemble(ka.kernel(gather, inbounds=b), *arrays) for b in (False, True)
    )
    assert "atom." in text and "trap" not in text and checked <= max(unchecked, 32)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_math_needs_no_library(assemble, dtype):
    @ka.kernel
    def mixture(out, a):
        x = a[ka.index()]
        out[ka.index()] = math.exp(x) + math.sin(x) / math.sqrt(x) + math.erf(x) ** x + x % 3

    text, _ = assemble(mixture, dtype, dtype, ndrange=100)
    assert ".extern" not in text and "div.rn" in text and "sqrt.rn" in text
    assert ".ftz" not in text.replace("ex2.approx.ftz", "")  # Its result is scaled down afterwards.


@pytest.mark.parametrize("dtype", [np.int32, np.uint64, np.float32, np.float64])
def test_atomics(assemble, dtype):
    @ka.kernel
    def fold(out, a):
        local, x = ka.localmem(4, a.dtype, fill=0), a[ka.index()]
        for array in ka.unroll((local, out)):
            ka.atomic_add(array, 0, x)
            ka.atomic_max(array, 1, ka.atomic_swap(array, 2, x))
            ka.fence()
            ka.atomic_store(array, 3, ka.atomic_cas(array, 2, x, ka.atomic_load(array, 0)))

    text, _ = assemble(fold, dtype, dtype, workgroupsize=64)
    assert ".global.add" in text and ".shared.add" in text


def test_groups_warps_and_much_local_memory(assemble):
    @ka.kernel(padding="skip")
    def cooperate(out, a):
        at, tile = ka.index(ka.Local, ka.Linear), ka.localmem(20_000, np.float64)
        tile[at] = ki.shfl_down(a[ka.index()], 1) + ki.sub_group_any(at > 3) + ki.get_sub_group_id()
        while tile[0] > 1:
            ka.barrier()
            print("at", at)
        out[ka.index()] = ka.group_reduce(max, tile[at])

    text, _ = assemble(cooperate, np.float64, np.float64, ndrange=(100, 100), workgroupsize=(8, 12))
    for expected in (".extern .shared", "shfl.sync", "vote.sync", "bar.red", ".reqntid 12, 8, 1"):
        assert expected in text


def test_arguments_past_the_limit(assemble):
    @ka.kernel(inbounds=True)
    def clear(arrays):
        for array in ka.unroll(arrays):
            array[0] = 0

    assert assemble(clear, (np.int8,) * 520, ndrange=1)[0].count("st.global") == 520


@pytest.mark.parametrize(
    ("width", "load"), [(8, r"v4\.[bf]32|v2\.b64"), (6, r"v2\.[bf]32|b64"), (7, r"[bf]32")]
)
def test_a_row_is_loaded_as_widely_as_its_stride_allows(assemble, width, load):
    @ka.kernel
    def gather(out, rows, table):
        row = table[rows[ka.index()]]
        out[ka.index()] = row[0] * row[1] + row[2] * row[3]

    table = functools.partial(ki.allocate, shape=(1000, width), dtype=np.float32)
    text, _ = assemble(gather, np.float32, np.uint8, table)
    assert re.search(rf"ld\.global\.nc\.({load})", text)


def test_many_rows_of_updates_share_one_function(assemble):
    @ka.kernel
    def spread(grid, cells):
        for k in range(6):
            grid[cells[ka.index()] * np.uint8(k + 1)] += k

    grid = functools.partial(ki.allocate, shape=(1 << 20, 3), dtype=np.float64)
    text, _ = assemble(spread, grid, np.uint8)
    assert (text.count("activemask"), len(re.findall(r"call\.uni", text))) == (1, 6)


@pytest.mark.parametrize("slow", [np.sqrt, lambda x: 3 / x], ids=["sqrt", "div"])
def test_a_slow_operation_stays_behind_the_branch_that_guards_it(assemble, slow):
    @ka.kernel
    def guarded(y, x):
        y[ka.index()] = slow(x[ka.index()]) if x[ka.index()] > 0 else 0

    assert "selp" not in assemble(guarded, np.float32, np.float32, ndrange=100)[0]


def softmax(y, x):
    i = ka.index()
    e = np.exp(x[i] - x[i].max())
    y[i] = e / e.sum()


@pytest.mark.parametrize("columns", [1024, 4096])
def test_a_team_keeps_a_long_row_in_registers(assemble, columns):
    rows = functools.partial(ki.allocate, shape=(8192, columns), dtype=np.float32)
    text, _ = assemble(ka.kernel(softmax), rows, rows, ndrange=8192)
    loads, stores = (len(re.findall(rf"{op}\.global(\.nc)?\.v[24]", text)) for op in ("ld", "st"))
    assert loads == stores > 0 and "shfl.sync" in text and ".local" not in text


def test_temporaries_in_the_heap(assemble):
    def ragged(out, lengths):
        i = ka.index()
        table = np.ones(lengths[i], np.float32)
        table[i % 7] = 3
        out[i] = table[table > 2].sum()

    assert re.search(r"atom\S*\.add\.u64", assemble(ka.kernel(ragged), np.float32, np.int32)[0])


@pytest.mark.parametrize("architecture", [75, 90])
def test_the_kernel_that_steers_a_graph_assembles(tmp_path, architecture):
    pytest.importorskip("cuda.bindings")
    from kernelabstractions_cuda._graphs import STEERING

    (tmp_path / "steer.ptx").write_text(STEERING)
    # The driver supplies the function that it calls.
    command = [PTXAS, "-v", "--compile-only", f"-arch=sm_{architecture}", "steer.ptx"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "entry function 'steer'" in result.stderr, result.stderr


@pytest.mark.parametrize("architecture", [75, 80, 90])
def test_bfloat16_has_the_instructions_of_its_card(assemble, architecture):
    rows = functools.partial(ki.allocate, shape=(8192, 4096), dtype=ka.bfloat16)
    text, _ = assemble(ka.kernel(softmax), rows, rows, ndrange=8192, architecture=architecture)
    assert len(re.findall(r"ld\.global\.nc\.v[24]", text)) == 4 and ".local" not in text
    assert ("cvt.rn.bf16x2.f32" in text) == (architecture >= 80)

    @ka.kernel
    def scatter(halves, bfloats, where):
        k = where[ka.index()]
        halves[k] -= 1
        bfloats[k] += halves.size

    text, _ = assemble(scatter, np.float16, ka.bfloat16, np.int32, ndrange=1000, architecture=architecture)
    assert "add.noftz.f16x2" in text and ("add.noftz.bf16x2" in text) == (architecture >= 90)
