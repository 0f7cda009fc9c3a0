"""The classic optimisations, and the small shared passes, on IR text."""

import pytest

from kernelcompiler import ir
from kernelcompiler.passes import shared
from kernelinterface import Capabilities


@pytest.fixture
def rewrites(run_passes, assert_ir):
    def check(names, before, after, **state):
        assert_ir(run_passes(shared.PASSES, names, before, **state), after)

    return check


@pytest.mark.needs_pass("store-forwarding")
def test_a_stored_value_is_forwarded_until_something_may_overwrite_it(rewrites):
    before = """
    kernel extents=[8]
      global @a: i64
      global @b: i64
      store @a, global.x, 5
      %x = load @a, global.x
      store @b, global.x, %x
      %y = load @a, global.x
      store @b, 9, %y
    """
    after = """
    kernel extents=[8]
      global @a: i64
      global @b: i64
      store @a, global.x, 5
      store @b, global.x, 5
      %y = load @a, global.x
      store @b, 9, %y
    """
    rewrites("store-forwarding", before, after)


@pytest.mark.needs_pass("store-forwarding", "dce")
def test_a_cheap_branch_becomes_a_select_and_a_short_loop_is_unrolled(rewrites):
    before = """
    kernel extents=[8]
      global @a: i64
      var $v: i64
      assign $v, 7
      %is_low = lt global.x, 3
      if %is_low
        assign $v, 1
      %k = for 0, 2
        %v = read $v
        store @a, %k, %v
    """
    after = """
    kernel extents=[8]
      global @a: i64
      %is_low = lt global.x, 3
      %v = select %is_low, 1:i64, 7:i64
      store @a, 0, %v
      store @a, 1, %v
    """
    rewrites("store-forwarding dce", before, after)


@pytest.mark.parametrize(
    "between", ["barrier", "fence", "%o = atomic.add @a, 9, 1", "store_vector @a, 0, 1, 2"]
)
def test_nothing_is_forwarded_past_a_node_whose_effects_forbid_it(rewrites, between):
    text = f"""
    kernel extents=[8] group=(8,)
      global @a: i64
      store @a, global.x, 5
      {between}
      %x = load @a, global.x
      store @a, 20, %x
    """
    rewrites("store-forwarding dce", text, text)


def test_a_hinted_branch_is_taken_for_a_branch(run_passes):
    text = """
    kernel extents=[8]
      global @a: i64
      %is_first = eq global.x, 0
      unlikely %is_first
        store @a, global.x, 5
      %x = load @a, global.x
      store @a, 20, %x
    """
    assert isinstance(run_passes(shared.PASSES, "store-forwarding", text).body[-1].args[1], ir.Load)


@pytest.mark.needs_pass("dce")
def test_unused_work_goes_and_what_may_fail_stays(rewrites):
    before = """
    kernel extents=[8]
      global @a: i64
      private @p: i64 length=99
      %k = for 0, 99
        %x = load @a, %k
        store @p, %k, %x
      %is_low = lt global.x, 3
      check %is_low
    """
    after = """
    kernel extents=[8]
      %is_low = lt global.x, 3
      check %is_low
    """
    rewrites("dce", before, after)


def test_a_private_store_stays_for_any_node_that_reads_its_buffer(rewrites):
    text = """
    kernel extents=[8]
      global @a: i64
      private @p: i64 length=2
      store @p, 1, global.x
      %both: i64 = load_vector @p, 0 count=2
      %x: i64 = element %both, 1:i32
      store @a, global.x, %x
    """
    rewrites("store-forwarding dce sroa", text, text)


@pytest.mark.needs_pass("sroa")
def test_a_short_private_array_is_selected_from(rewrites):
    before = """
    kernel extents=[2]
      global @a: i64
      private @p: i64 length=2
      store @p, 0, 10
      store @p, 1, 20
      %x = load @p, global.x
      store @a, global.x, %x
    """
    after = """
    kernel extents=[2]
      global @a: i64
      %is_second = eq global.x, 1
      %x = select %is_second, 20:i64, 10:i64
      store @a, global.x, %x
    """
    rewrites("sroa", before, after)


@pytest.mark.needs_pass("pre")
def test_a_load_in_a_branch_and_after_it_is_made_once(rewrites):
    before = """
    kernel extents=[8]
      global @a: f32
      private @p: f32 length=1
      %is_low = lt global.x, 3
      if %is_low
        %x = load @a, global.x
        %z = sqrt %x
        store @p, 0, %z
      %y = load @a, global.x
      store @a, 9, %y
    """
    after = """
    kernel extents=[8]
      global @a: f32
      private @p: f32 length=1
      %is_low = lt global.x, 3
      %x = load @a, global.x
      if %is_low
        %z = sqrt %x
        store @p, 0, %z
      store @a, 9, %x
    """
    rewrites("pre store-forwarding", before, after)


@pytest.mark.needs_pass("licm")
def test_an_invariant_operation_leaves_its_loop(rewrites):
    before = """
    kernel extents=[8]
      global @a: i64
      %k = for 0, 99
        %row = mul global.x, 99
        %at = add %row, %k
        store @a, %at, %k
    """
    after = """
    kernel extents=[8]
      global @a: i64
      %row = mul global.x, 99
      %k = for 0, 99
        %at = add %row, %k
        store @a, %at, %k
    """
    rewrites("licm", before, after)


@pytest.mark.needs_pass("load-licm")
def test_an_invariant_load_leaves_a_loop_that_cannot_change_it(rewrites):
    before = """
    kernel extents=[8] distinct=True
      global @a: i64
      global @b: i64
      %k = for 0, 99
        %x = load @a, global.x
        store @b, %k, %x
    """
    after = """
    kernel extents=[8] distinct=True
      global @a: i64
      global @b: i64
      %x = load @a, global.x
      %k = for 0, 99
        store @b, %k, %x
    """
    rewrites("load-licm", before, after)
    may_alias = before.replace(" distinct=True", "")
    rewrites("load-licm", may_alias, may_alias)


ACCUMULATING = """
    kernel extents=[8] group=(8,)
      global @a: i64
      %k = for 0, 99
        %old = load @a, global.x
        %new = add %old, %k
        store @a, global.x, %new
"""


@pytest.mark.needs_pass("scalar-promotion")
def test_an_element_goes_through_a_loop_in_a_variable(rewrites):
    after = """
    kernel extents=[8] group=(8,)
      global @a: i64
      var $a: i64
      var $is_changed: bool
      %first = load @a, global.x
      assign $a, %first
      assign $is_changed, false
      %k = for 0, 99
        %old = read $a
        %new = add %old, %k
        assign $a, %new
        assign $is_changed, true
      %is_changed = read $is_changed
      if %is_changed
        %last = read $a
        store @a, global.x, %last
    """
    rewrites("scalar-promotion", ACCUMULATING, after)


@pytest.mark.parametrize("other", ["fence", "store_vector @a, 0, 1, 2", "barrier"])
def test_an_element_stays_in_memory_beside_a_node_that_may_touch_it(rewrites, other):
    text = f"{ACCUMULATING}        {other}\n"
    rewrites("scalar-promotion", text, text)


@pytest.mark.needs_pass("compare-squares")
def test_a_length_that_is_only_compared_is_left_to_close_calls(run_passes):
    text = """
    kernel extents=[8]
      global @a: f32
      %x = load @a, global.x
      %length = hypot %x, %x
      %is_inside = lt %length, 2.0
      check %is_inside
    """
    kernel = run_passes(shared.PASSES, "compare-squares", text)
    [close_call] = (node for node in kernel.body if isinstance(node, ir.If))
    assert "hypot" in [getattr(node, "op", None) for node in close_call.blocks[0]]
    assert "hypot" not in [getattr(node, "op", None) for node in kernel.body]


@pytest.mark.needs_pass("signed-zeros")
def test_a_sum_with_zero_is_done_on_the_bits_for_an_inexact_device(rewrites):
    before = """
    kernel extents=[8]
      global @a: f32
      %x = load @a, global.x
      %sum = add %x, 0.0
      store @a, global.x, %sum
    """
    after = """
    kernel extents=[8]
      global @a: f32
      %x = load @a, global.x
      %bits: i32 = bitcast %x
      %is_negative_zero = eq %bits, -2147483648
      %new = select %is_negative_zero, 0:i32, %bits
      %sum: f32 = bitcast %new
      store @a, global.x, %sum
    """
    rewrites("signed-zeros", before, after, capabilities=Capabilities(exact_float32=False))
    rewrites("signed-zeros", before, before, capabilities=Capabilities(exact_float32=True))


@pytest.mark.needs_pass("unusual-atomics")
def test_an_atomic_on_a_byte_changes_its_whole_word(run_passes):
    text = """
    kernel extents=[8] group=(8,)
      local @t: u8 length=5
      store @t, 4, 0
      %old = atomic.add @t, local.x, 1
    """
    kernel = run_passes(shared.PASSES, "unusual-atomics", text, capabilities=Capabilities())
    atomics = [node for node in ir.walk(kernel.body) if isinstance(node, ir.Atomic)]
    assert [(node.op, node.type) for node in atomics] == [("load", ir.U32), ("cas", ir.U32)]
    assert [buffer.length for buffer in ir.buffers(kernel)] == [8]
