"""The passes for CPUs that rewrite the kernel, on IR text."""

import pytest

import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.passes import simd
from kernelcompiler.passes.simd.lowering import PASSES, SimdState
from kernelcompiler.signature import Facts

AVX2 = simd.Machine.with_features(["avx2"])
IN_REGIONS = "declare-arguments fission vectorise"


@pytest.fixture
def lower(run_passes):
    def run(names, text, facts=None):
        state = SimdState(facts or Facts(), AVX2)
        return simd.Scheduled(run_passes(PASSES, names, text, state), state.schedule)

    return run


def launch(*extents):
    return Facts((), ki.Geometry(ki.Dim3(*extents, 1), ki.Dim3(1, 1, 1), len(extents)))


@pytest.mark.needs_pass("store-sinking")
def test_stores_that_end_both_arms_become_one(lower, assert_ir):
    before = """
    kernel extents=[64]
      global @a: u8
      %odd = lt global.x, 9
      if %odd
        store @a, global.x, 0
      else
        store @a, global.x, 1
    """
    after = """
    kernel extents=[64]
      global @a: u8
      var $stored: u8
      %odd = lt global.x, 9
      if %odd
        assign $stored, 0
      else
        assign $stored, 1
      %value = read $stored
      store @a, global.x, %value
    """
    assert_ir(lower("store-sinking", before).kernel, after)
    apart = before.replace("global.x, 1", "0, 1")
    assert_ir(lower("store-sinking", apart).kernel, apart)


TRANSPOSED = """
kernel extents=[{}, {}]
  global @a: f32
  %row = mul global.{}, 100
  %at = add %row, global.{}
  store @a, %at, 1
"""


@pytest.mark.needs_pass("loop-interchange")
def test_the_dense_axis_becomes_x(lower, assert_ir):
    kernel, schedule, _ = lower("loop-interchange", TRANSPOSED.format(50, 100, "x", "y"), launch(50, 100))
    assert_ir(kernel, TRANSPOSED.format(100, 50, "y", "x"))
    assert schedule.axes == (1, 0, 2)


@pytest.mark.parametrize("extents", [(5000, 8), (20, 20)])
def test_a_short_axis_or_a_small_launch_is_not_turned(lower, assert_ir, extents):
    text = TRANSPOSED.format(*extents, "x", "y")
    assert_ir(lower("loop-interchange", text, launch(*extents)).kernel, text)


@pytest.mark.needs_pass("declare-arguments")
def test_the_arguments_keep_their_order_whatever_later_passes_do(lower):
    text = TRANSPOSED.format("%m", "%n", "x", "y").replace(
        "  global", "  param %m: i32\n  param %n: i32\n  global", 1
    )
    kernel, *_ = lower("declare-arguments loop-interchange", text, launch(50, 100))
    assert [param.source for param in ir.params(kernel)] == [e.source for e in ir.parse(text).extents]
    assert list(kernel.extents) == ir.params(kernel)[::-1]


@pytest.mark.needs_pass("fission")
def test_a_barrier_parts_two_regions_and_what_all_share_runs_once(lower, assert_ir):
    before = """
    kernel extents=[64] group=(64,) padded=False
      global @a: i64
      local @t: i64 length=64
      store @t, local.x, global.x
      barrier
      %first = load @t, 0
      store @a, global.x, %first
    """
    after = """
    kernel extents=[64] group=(64,) padded=False
      global @a: i64
      local @t: i64 length=64
      declare buffers=[@a]
      region margins=()
        store @t, local.x, global.x
      %first = load @t, 0
      region margins=()
        store @a, global.x, %first
    """
    kernel, schedule, _ = lower("declare-arguments fission", before)
    assert_ir(kernel, after)
    assert schedule.layouts == [simd.VectorLayout()] * 2 and schedule.has_barriers


ROWS = """
kernel extents=[64]
  global @a: f32
  var $last: f32
  %row = mul global.x, 100
  %k = for 0, 100
    %at = add %row, %k
    %x = load @a, %at
    assign $last, %x
"""


@pytest.mark.needs_pass("strip-mining")
def test_a_loop_along_each_items_row_runs_in_strips(lower, assert_ir):
    after = """
    kernel extents=[64]
      global @a: f32
      private @strip: f32 length=8
      var $last: f32
      declare buffers=[@a]
      region margins=()
        %row = mul global.x, 100
        if true
          %outer = for 0, 13
            %first = mul %outer, 8
            %left = sub 100, %first
            %count = min %left, 8
            %end = add %count, -1
            %start = add %row, %first
            transfer @strip, %start, %count is_back=False rows=@a
            %inner = for 0, %count
              %k = add %first, %inner
              %at = add %row, %k
              %x = load @strip, %inner
              assign $last, %x
    """
    assert_ir(lower(f"{IN_REGIONS} strip-mining", ROWS).kernel, after)


@pytest.mark.parametrize("obstacle", ["store @a, 7, %x", "fence", "check false", "leave %k"])
def test_a_load_is_not_made_early_past_an_obstacle(lower, obstacle):
    kernel, *_ = lower(f"{IN_REGIONS} strip-mining", f"{ROWS}    {obstacle}\n")
    assert "transfer" not in ir.to_text(kernel, bare=True)


@pytest.mark.needs_pass("interleaved-access")
def test_an_items_neighbouring_stores_become_one_transfer(lower, assert_ir):
    before = """
    kernel extents=[64]
      global @a: f32
      %at = mul global.x, 9
      %next = add %at, 1
      store @a, %at, 1
      store @a, %next, 2
    """
    after = """
    kernel extents=[64]
      global @a: f32
      private @pair: f32 length=2
      declare buffers=[@a]
      region margins=()
        %at = mul global.x, 9
        %next = add %at, 1
        store @pair, 0:i32, 1
        store @pair, 1:i32, 2
        transfer @pair, %at, 2:i32 is_back=True rows=@a
    """
    assert_ir(lower(f"{IN_REGIONS} interleaved-access", before).kernel, after)
    with_gap = before.replace("%at, 1\n", "%at, 2\n", 1)
    assert "transfer" not in ir.to_text(lower(f"{IN_REGIONS} interleaved-access", with_gap).kernel, bare=True)


@pytest.mark.needs_pass("speculation", "store-clustering")
def test_stores_pass_a_check_only_in_the_speculative_copy(lower, assert_ir):
    before = """
    kernel extents=[64]
      global @a: f32
      store @a, global.x, 1
      check #0, false
      store @a, 99, 2
    site #0 raises=IndexError
    """
    after = """
    kernel extents=[64]
      global @a: f32
      declare buffers=[@a]
      region margins=()
        store @a, global.x, 1
        check #0, false
        store @a, 99, 2
      else
        check #0, false
        store @a, global.x, 1
        store @a, 99, 2
    site #0 raises=IndexError
    """
    assert_ir(lower(f"{IN_REGIONS} speculation store-clustering", before).kernel, after)


@pytest.mark.needs_pass("speculative-narrowing")
def test_a_truncated_float_takes_32_bits_until_the_first_effect(lower):
    text = """
    kernel extents=[64]
      global @a: f32
      global @b: i64
      %x = load @a, global.x
      %is_number = eq %x, %x
      check %is_number
      %whole: i64 = cast %x
      %least = min %whole, 255
      store @b, global.x, %least
    """

    def widths(text):
        kernel, *_ = lower(f"{IN_REGIONS} speculation speculative-narrowing", text)
        return [node.type for node in ir.walk(kernel.body) if isinstance(node, ir.Op) and node.op == "min"]

    assert widths(text) == [ir.I64, ir.I32]
    assert widths(text.replace("check", "store @b, 0, 0\n      check")) == [ir.I64, ir.I64]
