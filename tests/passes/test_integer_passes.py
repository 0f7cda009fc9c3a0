"""The passes that check, narrow and lower integer arithmetic, and that expand math functions."""

import math

import numpy as np
import pytest

import kernelabstractions as ka
from kernelabstractions_debug import with_passes
from kernelcompiler import Target, ir
from kernelcompiler.passes import shared
from kernelcompiler.passes.simt import lowering
from kernelcompiler.signature import Facts


@pytest.mark.needs_pass("exact-ints")
def test_a_python_int_is_exact_or_raises():
    @ka.kernel
    def cube(out, n):
        out[0] = n * n * n % 1_000_003
        out[1] = n * n * n

    out = np.zeros(2, np.int64)
    with pytest.raises(OverflowError):
        cube(with_passes())(out, 3**20, ndrange=1)
    assert out[0] == 3**60 % 1_000_003


@pytest.mark.needs_pass("overflow-tests")
def test_an_overflow_test_becomes_a_comparison(run_passes, assert_ir):
    before = """
        kernel extents=[8]
          param %n: i64
          %fits: bool = add_fits %n, 7
          check %fits
    """
    after = f"""
        kernel extents=[8]
          param %n: i64
          %fits = le %n, {2**63 - 8}
          check %fits
    """
    assert_ir(run_passes(shared.PASSES, "overflow-tests", before, library=None), after)


SHIFTED = """
    kernel extents=[8]
      global @a: f32
      param %length: i64
      %next = add global.x, 1
      %at: i64 = index #0, %next, %length
      store @a, %at, 0
    site #0 raises=IndexError
"""


@pytest.mark.needs_pass("bounds-checks")
def test_an_index_check_becomes_a_guard(run_passes, assert_ir):
    facts = Facts((None, 9))
    after = """
        kernel extents=[8]
          global @a: f32
          %next = add global.x, 1
          store @a, %next, 0
    """
    assert_ir(run_passes(shared.PASSES, "bounds-checks", SHIFTED, facts=facts, may_assume=True), after)
    assert [guard.expected for guard in facts.guards.values()] == [(9, 2**63 - 1)]


def test_an_index_check_that_may_fail_stays(run_passes):
    kernel = run_passes(shared.PASSES, "bounds-checks", SHIFTED, facts=Facts((None, 8)), may_assume=True)
    assert any(node.effects.fails for node in kernel.body)


@pytest.mark.needs_pass("narrow")
def test_what_fits_is_computed_in_32_bits(run_passes, assert_ir):
    before = """
        kernel extents=[8]
          param %n: i64
          %twice = mul global.x, 2
          %below = lt %twice, %n
          check %below
    """
    after = """
        kernel extents=[8:i32]
          param %n: i32
          %twice = mul global.x:i32, 2
          %below = lt %twice, %n
          check %below
    """
    assert_ir(run_passes(lowering.PASSES, "narrow", before, facts=Facts((5,))), after)
    wide = run_passes(lowering.PASSES, "narrow", before, facts=Facts((2**40,)))
    assert wide.body[-2].args[1].type is ir.I64


@pytest.mark.needs_pass("lower-integers")
def test_python_s_division_and_indexing_are_spelled_out(run_passes, assert_ir):
    before = """
        kernel extents=[8]
          global @a: i64
          %half = floordiv global.x, 2
          %at: i64 = index #0, %half, 3
          store @a, %at, 0
        site #0 raises=IndexError
    """
    after = """
        kernel extents=[8]
          global @a: i64
          %half = shr global.x, 1
          %unsigned: u64 = cast %half
          %inside = lt %unsigned, 3
          check %inside
          store @a, %half, 0
    """
    assert_ir(run_passes(lowering.PASSES, "lower-integers", before), after)


@pytest.mark.needs_pass("expand-math")
def test_math_that_the_target_lacks_is_inlined():
    @ka.kernel
    def logarithms(x):
        x[ka.index()] = math.log1p(x[ka.index()])

    seen, x = [], np.arange(4.0)
    logarithms(with_passes(lambda kernel, _: seen.append(kernel) or kernel, target=Target()))(x, ndrange=4)
    assert ir.ops.MATH.keys().isdisjoint(node.op for node in ir.walk(seen[0].body) if isinstance(node, ir.Op))
    np.testing.assert_allclose(x, np.log1p(np.arange(4.0)), rtol=1e-15)
