"""float16 is a type of the IR, which writers get only if they ask for it."""

import numpy as np
import pytest

import kernelinterface as ki
from kernelabstractions_debug import with_passes
from kernelcompiler import Target, ir
from kernelcompiler.passes import shared

BEFORE = """
kernel 'k' extents=[1:i64]
  private @a: f16 length=2
  %0: f16 = load @a, 0:i64
  %1: f16 = mul %0, 1.5:f16
  %2: f64 = cast %1
  store @a, 0:i64, %1
  store @a, 1:i64, %0
"""
AFTER = """
kernel 'k' extents=[1:i64]
  private @a: u16 length=2
  %0: u16 = load @a, 0:i64
  %1: f32 = from_half %0
  %2: f32 = mul %1, 1.5:f32
  %3: u16 = to_half %2
  %4: f32 = from_half %3
  %5: f64 = cast %4
  store @a, 0:i64, %3
  store @a, 1:i64, %0
"""


@pytest.mark.needs_pass("legalise-floats")
def test_f16_becomes_f32_in_registers_and_bits_in_memory(run_passes, assert_ir):
    assert_ir(run_passes(shared.PASSES, "legalise-floats", BEFORE), AFTER)


def test_a_target_that_has_f16_keeps_it(run_passes, assert_ir):
    target = Target(short_floats=ir.SHORT_FLOATS)
    assert_ir(run_passes(shared.PASSES, "legalise-floats", BEFORE, target=target), BEFORE)


@pytest.mark.parametrize("short_sums, expected", [(False, ["load", "cas"]), (True, ["add_half"])])
def test_an_atomic_sum_is_a_loop_unless_the_target_has_it(run_passes, short_sums, expected):
    text = "kernel extents=[1:i64]\n  global @a: f16\n  %0: f16 = atomic.add @a, 0:i64, 1.0:f16\n"
    kernel = run_passes(shared.PASSES, "legalise-floats", text, target=Target(short_sums=short_sums))
    atomics = [node for node in ir.walk(kernel.body) if isinstance(node, ir.Atomic)]
    assert [(node.op, node.type) for node in atomics] == [(op, ir.U16) for op in expected]


def everything(out, counts, a, scale):
    i = ki.get_global_id().x
    tile = ki.localmem(8, np.float16, scale)
    total = np.float16(np.float64(a[i]) * 1.1) + np.float16(i) + tile[i]
    for k in range(3):
        total = ki.fma(total, a[k], -np.sqrt(abs(total))) // 0.3 if total < 50 else np.exp(a[k]) / total
    out[i] = ki.shfl_xor(total, 1) + (a[i].view(np.int16) ^ 1).view(np.float16) + int(a[i])
    counts[i % 2] += scale


def test_the_interpreter_gives_the_same_bits_with_and_without_it():
    a, results, types = np.random.default_rng(0).normal(0, 2, 8).astype(np.float16), [], []

    def note(kernel, facts):
        types.append({getattr(node, "type", None) for node in ir.walk(kernel.body)})
        return kernel

    for kept in (frozenset(), ir.SHORT_FLOATS):
        backend = with_passes(note, target=Target(math=frozenset(ir.ops.MATH), short_floats=kept))
        out = np.zeros(10, np.float16)
        ki.launch(backend, everything, out[:8], out[8:], a, np.float16(0.1), numgroups=1, workgroupsize=8)
        results.append(out.view(np.uint16).tolist())
    assert [ir.F16 in found for found in types] == [False, True]
    assert results[0] == results[1] and len(set(results[0])) == 9


@pytest.mark.parametrize("op, function", [("add", np.add), ("mul", np.multiply), ("div", np.divide)])
def test_constants_fold_as_numpy_computes(op, function):
    pairs = np.random.default_rng(1).integers(0, 0x7C00, (300, 2)).astype(np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        for a, b in pairs:
            assert ir.Builder().op(op, ir.const(ir.F16, a), ir.const(ir.F16, b)).value == function(a, b)
