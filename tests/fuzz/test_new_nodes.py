"""A new kind of node, of which passes know only what it declares, is compiled correctly or refused."""

import linecache
import random

import fuzz_barriers
import fuzz_compare
import fuzz_programs
import fuzz_trials
import fuzz_updates
import numpy as np
import pytest

import kernelabstractions as ka
from kernelabstractions_debug import with_passes
from kernelcompiler import ir, offline
from kernelcompiler.passes import pipeline, simplify

BACKENDS = ["passes", "simulated", "simulated@serial", "cpu"]
ITEMS, GROUP = 24, 8


def test_the_simplifier_forwards_nothing_past_a_new_store():
    kernel = ir.parse("""
        kernel extents=[1]
          global @a: i32
          store @a, 0, 1
          trial_store @a, 2:i32, 0:i64
          %x = load @a, 0
          store @a, 1, %x
    """)
    assert ir.to_text(pipeline.run(simplify.PASSES, kernel)) == ir.to_text(kernel)


def test_the_simplifier_drops_a_new_load_that_nothing_uses():
    kernel = ir.parse("kernel extents=[1]\n  global @a: i32\n  %x = trial_load @a, 0")
    assert not pipeline.run(simplify.PASSES, kernel).body


# In these, `a` and `b` count from 0. A comment names the nodes of its line that a trial node replaces.


def forwarding(out, a, b):
    i = ka.index()
    a[i] = 1
    a[i] = 2  # Store
    out[i] = a[i]


def hoisting(out, a, b):
    i = ka.index()
    total = 0
    for k in range(b[i] + 1):
        total += a[i]
        a[i] = k  # Store
    out[i] = total


def promotion(out, a, b):
    i = ka.index()
    total = 0
    for k in range(b[i] + 1):
        a[i] = k
        total += a[i]  # Load
    out[i] = total


def private_store(out, a, b):
    i = ka.index()
    own = np.zeros(3, np.int64)
    own[a[i] % 3] = 5  # Store
    out[i] = own[b[i] % 2]


def private_load(out, a, b):
    i = ka.index()
    own = np.zeros(3, np.int64)
    own[a[i] % 3] = 5
    out[i] = own[b[i] % 2]  # Load


def variation(out, a, b):
    i = ka.index()
    for k in range(a[i] % 4):  # Load
        out[i] += k


def aliasing(out, a, b):
    i = ka.index()
    first = a[i]
    b[i] = 7  # Store
    out[i] = first + a[i]


def update_store(out, a, b):
    out[a[ka.index()] % 3] += 1  # Store


def update_load(out, a, b):
    out[ka.index() % 3] += 1  # Load


def exchange(out, a, b):
    i, lid, tile = ka.index(), ka.index(ka.Local), ka.localmem(GROUP, np.int64)
    tile[lid] = a[i]
    first = tile[lid]
    ka.barrier()  # Barrier
    tile[GROUP - 1 - lid] += 1
    ka.barrier()  # Barrier
    out[i] = first + tile[lid]


def barrier_after_return(out, a, b):
    i, lid, tile = ka.index(), ka.index(ka.Local), ka.localmem(GROUP, np.int64)
    if a[i] % GROUP == 5:
        return
    tile[lid] = a[i]
    ka.barrier()  # Barrier
    out[i] = tile[0]


def local_zeros(out, a, b):
    i, lid, tile = ka.index(), ka.index(ka.Local), ka.localmem(GROUP, np.int64)
    if lid % 2:
        tile[lid] = a[i]  # Store
    ka.barrier()
    out[i] = tile[GROUP - 1 - lid]  # Load


def failure_in_a_loop(out, a, b):
    if ka.index() == 0:
        for k in range(a[9]):
            out[0] += k
            assert k < 5  # Check


def failure_before_a_load(out, a, b):
    i = ka.index()
    for k in range(b[i] + 1):
        assert a[i] + k < 0  # Check
        out[i] += a[i + 1_000_000]


def failure_before_a_barrier(out, a, b):
    i, lid, tile = ka.index(), ka.index(ka.Local), ka.localmem(GROUP, np.int64)
    tile[lid] = 1
    assert a[i] != 3  # Check
    ka.barrier()
    b[i] = b[i] * tile[0]


def is_marked(node):
    line = linecache.getline(node.position.file, node.position.line) if node.position else ""
    return line.endswith(f"# {type(node).__name__}\n")


def outcome(function, backend):
    out, a, b = (ka.asarray(backend, np.arange(ITEMS) * step) for step in (0, 1, 1))
    group = GROUP if "localmem" in function.__code__.co_names else None
    kernel = ka.kernel(inbounds=function is failure_before_a_load)(function)
    try:
        kernel(backend, group)(out, a, a if function is aliasing else b, ndrange=ITEMS)
        ka.synchronize(backend)
        has_failed = False
    except AssertionError as error:
        assert "work-item" in str(error)
        has_failed = True
    return has_failed, [ka.to_numpy(array).tolist() for array in ((out,) if has_failed else (out, a, b))]


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize(
    "function",
    [
        *(forwarding, hoisting, promotion, private_store, private_load, variation, aliasing),
        *(update_store, update_load, exchange, barrier_after_return, local_zeros),
        *(failure_in_a_loop, failure_before_a_load, failure_before_a_barrier),
    ],
)
def test_every_pipeline_heeds_effects(function, name):
    if function is failure_before_a_load and name == "cpu":
        pytest.skip("a fault here would end the process")
    expected, backend = outcome(function, with_passes()), fuzz_compare.open_backend(name)
    with fuzz_trials.on_trial(is_marked) as trial:
        assert outcome(function, backend) == expected
    assert trial.passed
    for lowered, _ in getattr(backend, "launched", [])[-1:]:
        assert lowered.read_only.isdisjoint(ir.summarise(lowered.kernel.body).written)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", [fuzz_programs, fuzz_barriers, fuzz_updates], ids=lambda kind: kind.__name__)
def test_random_kernels_with_new_nodes_agree_with_python(kind, seed):
    text, compare = kind.generate(random.Random(seed)), getattr(kind, "compare", fuzz_compare.compare)
    assert fuzz_trials.compare(text, ["simulated", "cpu"], compare) is None


@pytest.mark.parametrize("kind", fuzz_trials.TRIALS)
@pytest.mark.parametrize(
    "make", [offline.ptx, offline.spirv, offline.opencl_c, lambda: offline.llvm(["avx2"]), with_passes]
)
def test_no_writer_skips_a_new_node(make, kind, monkeypatch):
    def new_nodes(out, a, b):
        assert a[0] > 0
        ka.barrier()
        out[ka.index()] = a[1]
        ka.atomic_add(b, 0, 1)

    def build(kernel, example):
        nodes = [node for node in ir.walk(kernel.body) if type(node) is kind]
        fuzz_trials.exchange(nodes, fuzz_trials.TRIALS)
        return plain_build(kernel, example)

    backend = make()
    plain_build, arrays = backend.build, [ka.allocate(backend, ITEMS, np.int64) for _ in range(3)]
    monkeypatch.setattr(backend, "build", build)
    bound = ka.kernel(new_nodes)(backend, GROUP)
    with pytest.raises(ir.InternalError, match=f"cannot handle Trial{kind.__name__}"):
        bound(*arrays, ndrange=ITEMS) if make is with_passes else bound.inspect(
            *arrays, ndrange=ITEMS, stage="llvm"
        )
