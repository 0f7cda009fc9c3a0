"""What each pass of the GPU-style pipeline leaves in a lowered kernel. `tests/simt` runs such kernels."""

import numpy as np
import pytest

import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.lowered import reports
from kernelcompiler.lowered.arguments import ORIGINS, REPORTS
from kernelcompiler.passes import simt
from kernelcompiler.signature import Facts
from kernelinterface import ArraySpec

CAPABILITIES = ki.Capabilities(sub_group_size=8, max_group_size=1024)
ARRAYS = [ArraySpec((1 << 20,), np.dtype("int32")), ArraySpec((1 << 21,), np.dtype("int32"))]
GPU = {"gpu": True, "large_launch": 0}
"""On which every launch is large."""


def lower(text, automatic=False, **traits):
    """For the launch that the text's constant extents describe, on two arrays."""
    kernel = ir.parse(text)
    extents = ki.Dim3(*[*(extent.value for extent in kernel.extents), 1, 1][:3])
    geometry = ki.Geometry(
        extents, kernel.group or ki.Dim3(64, 1, 1), len(kernel.extents), automatic=automatic
    )
    facts = Facts.of(*ARRAYS, geometry=geometry)
    return simt.lower(kernel, facts, simt.Device(**traits), CAPABILITIES)


def nodes(lowered, kind):
    return [node for node in ir.walk(lowered.kernel.body) if isinstance(node, kind)]


def operands(lowered):
    return [arg for node in ir.walk(lowered.kernel.body) for arg in node.args]


def id_kinds(lowered):
    return {arg.kind for arg in operands(lowered) if isinstance(arg, ir.Id)}


COPY = """
kernel extents=[1000]
  global @a: i32 geometry=[[10000:i64, 1:i64]]
  global @b: i32 geometry=[[10000:i64, 1:i64]]
  %x = load @b, global.x
  store @a, global.x, %x
"""
TRANSPOSE = """
kernel extents=[100, 100]
  global @a: i32 geometry=[[10000:i64, 1:i64]]
  global @b: i32 geometry=[[10000:i64, 1:i64]]
  %row = mul global.y, 100
  %to = add %row, global.x
  %column = mul global.x, 100
  %from = add %column, global.y
  %x = load @b, %from
  store @a, %to, %x
"""
EXCHANGE = """
kernel extents=[100] group=(8,)
  global @a: i32
  local @t: i32 length=8
  %x = load @a, global.x
  store @t, local.x, %x
  barrier
  %y = load @t, 0
  store @a, global.x, %y
"""
CHECKED = """
kernel extents=[1000]
  global @a: i32
  %x = load @a, global.x
  %is_good = lt 0, %x
  check %is_good
"""
FIBONACCI = """
kernel extents=[1000]
  global @a: i32
  var $p: i32
  var $q: i32
  assign $p, 0
  assign $q, 1
  %k = for 0, global.x
    %p = read $p
    %q = read $q
    %sum = add %p, %q
    assign $p, %q
    assign $q, %sum
  %last = read $p
  store @a, global.x, %last
"""

# One item's code


@pytest.mark.needs_pass("lockstep", "predication")
def test_padding_reaches_the_barrier_but_not_the_stores():
    [scope] = lower(EXCHANGE).kernel.body
    assert [node.opcode for node in scope.blocks[0] if not node.effects.in_registers] == [
        "if",
        "barrier",
        "if",
    ]


@pytest.mark.needs_pass("lower-fills")
def test_a_fill_becomes_stores():
    lowered = lower(EXCHANGE.replace("store @t, local.x, %x", "fill @t, 7:i32"))
    assert not nodes(lowered, ir.Fill)
    assert ir.const(ir.I32, 7) in [store.args[1] for store in nodes(lowered, ir.Store)]


@pytest.mark.needs_pass("lower-counts")
def test_a_count_becomes_an_atomic_unless_the_device_has_it():
    text = EXCHANGE.replace("barrier", "%c = lt local.x, 3\n  %n: i32 = count %c\n  store @a, 200, %n")
    assert not nodes(lower(text), ir.Count) and nodes(lower(text), ir.Atomic)
    assert nodes(lower(text, nodes=frozenset([ir.Count])), ir.Count)


@pytest.mark.needs_pass("redundant-barriers")
def test_a_barrier_that_orders_nothing_more_is_dropped():
    assert len(nodes(lower(EXCHANGE.replace("barrier", "barrier\n  barrier") + "  barrier"), ir.Barrier)) == 1


@pytest.mark.needs_pass("copy-coalescing")
def test_variables_that_copy_each_other_cross_a_barrier_as_one():
    text = """
    kernel extents=[64] group=(8,) padded=False
      global @a: i32
      var $old: i32
      var $new: i32
      assign $old, 0
      %k = for 0, 99
        %old = read $old
        assign $new, %old
        %is_due = lt local.x, %k
        if %is_due
          %x = load @a, %k
          assign $new, %x
        barrier
        %new = read $new
        store @a, global.x, %new
        assign $old, %new
    """
    assert len({node.var for node in nodes(lower(text), ir.Read)}) == 1


@pytest.mark.needs_pass("unroll-barrier-loops")
def test_nested_loops_over_barriers_that_constants_steer_are_unrolled():
    text = """
    kernel extents=[64] group=(8,) padded=False
      global @a: i32
      var $n: i32
      var $m: i32
      assign $m, 2
      %outer = loop
        %m = read $m
        assign $n, %m
        %inner = loop
          barrier
          %n = read $n
          store @a, global.x, %n
          %next_n = sub %n, 1
          assign $n, %next_n
          %is_last_n = eq %n, 1
          if %is_last_n
            leave %inner
        %next_m = sub %m, 1
        assign $m, %next_m
        %is_last_m = eq %m, 1
        if %is_last_m
          leave %outer
    """
    assert [store.args[1].value for store in nodes(lower(text, gpu=True), ir.Store)] == [2, 1, 1]


@pytest.mark.needs_pass("branch-on-checks", "write-reports")
def test_a_check_becomes_an_unlikely_branch_to_the_report_buffer():
    lowered = lower(CHECKED)
    assert len(lowered.sites) == 1 and not nodes(lowered, ir.Check | ir.Report)
    assert ir.summarise(nodes(lowered, ir.Unlikely)[0].blocks[0]).written == {REPORTS}


def test_a_kernel_whose_checks_all_fold_away_has_no_sites():
    assert not lower(CHECKED.replace("check %is_good", "check true")).sites


def test_a_failing_item_rings_the_bell_only_where_there_is_one():
    for bell in (False, True):
        loads = [load for load in nodes(lower(CHECKED, bell=bell), ir.Load) if load.buffer is REPORTS]
        assert [load.args[0].value for load in loads] == [2 * reports.BELL] * bell


@pytest.mark.needs_pass("read-only")
def test_an_array_that_is_only_loaded_from_is_read_only():
    assert [buffer.name for buffer in lower(COPY, **GPU).read_only] == ["b"]


@pytest.mark.needs_pass("alignment")
def test_an_array_that_an_item_uses_twice_is_known_to_be_aligned():
    assert [buffer.name for buffer in lower(f"{COPY}  store @a, 2000, %x", **GPU).aligned] == ["a"]


# Giving the items to threads


@pytest.mark.needs_pass("serial-groups")
def test_one_thread_runs_a_group_if_the_driver_cannot_be_trusted_with_barriers():
    lowered = lower(EXCHANGE, runs_barriers=False)
    assert (len(nodes(lowered, ir.For)), nodes(lowered, ir.Barrier)) == (2, [])
    [launch] = lowered.launches(ki.Geometry(ki.Dim3(100, 1, 1), ki.Dim3(8, 1, 1), 1))
    assert (launch.threads, launch.group) == ((13, 1, 1), (1, 1, 1))


@pytest.mark.needs_pass("thread-coarsening")
def test_a_thread_moves_four_items_as_a_vector():
    lowered = lower(COPY, automatic=True, nodes=frozenset([ir.LoadVector]), **GPU)
    assert lowered.tiling.items == (4, 1, 1)
    assert [load.count for load in nodes(lowered, ir.LoadVector)] == [4]


def test_items_that_would_share_a_private_array_are_not_coarsened():
    text = COPY.replace("  %x =", "  private @p: i32 length=2\n  store_vector @p, 0, 1, 2\n  %x =")
    assert not lower(text, automatic=True, **GPU).tiling.axes


@pytest.mark.needs_pass("group-shape")
def test_a_group_is_square_where_arrays_run_along_both_axes():
    assert lower(TRANSPOSE, automatic=True, gpu=True, large_launch=1 << 30).tiling.group == (16, 16, 1)


@pytest.mark.needs_pass("range-guard")
def test_threads_beyond_the_range_do_nothing():
    [guard] = (node for node in lower(COPY).kernel.body if not node.effects.pure)
    assert (guard.args[0].op, guard.args[0].args[1].value) == ("lt", 1000)


@pytest.mark.needs_pass("scalar-items")
def test_a_driver_is_kept_from_vectorising_gathers_in_uneven_loops():
    text = """
    kernel extents=[1000]
      global @a: i32
      %k = for 0, {stop}
        %at = mul %k, global.x
        %x = load @a, %at
        store @a, global.x, %x
    """
    lowered = [lower(text.format(stop=stop), vectorises_loops=True) for stop in ("global.x", 100)]
    assert [each.device.vectorises_loops for each in lowered] == [False, True]


# One thread's code


@pytest.mark.needs_pass("group-privatisation")
def test_a_total_is_gathered_in_local_memory():
    lowered = lower(COPY.replace("store @a, global.x, %x", "%old = atomic.add @a, 0, %x"), **GPU)
    assert ir.Space.LOCAL in {atomic.buffer.space for atomic in nodes(lowered, ir.Atomic)}


@pytest.mark.needs_pass("split-launches")
def test_ids_count_from_an_origin_in_a_range_past_the_grid():
    assert ORIGINS[0] in operands(lower(COPY, max_groups=(2, 1, 1)))
    assert ORIGINS[0] not in operands(lower(COPY))


SHUFFLE = """
kernel extents=[64, 2] group=(4, 2) padded=False
  global @a: i32
  %x = load @a, local.y
  %y = shuffle %x, 0:i32
  store @a, local.x, %y
"""


@pytest.mark.needs_pass("lower-sub-groups")
def test_a_shuffle_goes_through_local_memory_unless_the_device_has_it():
    assert not nodes(lower(SHUFFLE), ir.Shuffle) and nodes(lower(SHUFFLE), ir.SubGroupBarrier)
    assert nodes(lower(SHUFFLE, nodes=frozenset([ir.Shuffle])), ir.Shuffle)


@pytest.mark.needs_pass("lower-atomics")
def test_an_atomic_that_the_device_lacks_is_a_loop_over_compare_and_swap():
    lowered = lower(COPY.replace("store @a, global.x, %x", "%old = atomic.max @a, 0, %x"))
    assert {atomic.op for atomic in nodes(lowered, ir.Atomic)} == {"cas"} and nodes(lowered, ir.Loop)


# What drivers need


@pytest.mark.needs_pass("hide-loops")
def test_loops_stand_in_a_branch_on_the_local_id_for_a_driver_that_adds_barriers_to_them():
    condition, branch = lower(FIBONACCI, runs_barriers=False).kernel.body
    assert branch.args == (condition,) and condition.args[0].kind is ir.IdKind.LOCAL
    assert ir.IdKind.LOCAL not in id_kinds(lower(COPY, runs_barriers=False))


@pytest.mark.needs_pass("hide-recurrences")
def test_a_second_order_recurrence_is_hidden_from_a_driver_that_vectorises_loops():
    for vectorises_loops in (False, True):
        [loop] = nodes(lower(FIBONACCI, vectorises_loops=vectorises_loops), ir.For)
        copies = [node for node in loop.blocks[0] if isinstance(node, ir.Assign)]
        assert any(isinstance(node.args[0], ir.Read) for node in copies) != vectorises_loops


@pytest.mark.needs_pass("no-wrap")
def test_the_writer_is_told_which_offsets_never_overflow():
    lowered = lower(TRANSPOSE, gpu=True, no_wrap=True)
    assert sorted(node.op for node in lowered.no_wrap) == ["add", "add", "mul", "mul"]
    assert not lower(TRANSPOSE, gpu=True, no_wrap=True, max_groups=(2, 1, 1)).no_wrap


@pytest.mark.needs_pass("widen-offsets")
def test_offsets_from_the_x_id_are_wide_for_a_cpu_driver_alone():
    for gpu, type in ((False, ir.I64), (True, ir.I32)):
        assert {node.args[0].type for node in nodes(lower(COPY, gpu=gpu, no_wrap=True), ir.Access)} == {type}


@pytest.mark.needs_pass("drop-extents")
def test_every_thread_runs_a_lowered_kernel():
    kernel = lower(COPY).kernel
    assert (kernel.extents[0].value, kernel.padded) == (ir.I64.max, False)


@pytest.mark.needs_pass("flatten-groups")
def test_a_group_that_uses_sub_groups_lies_along_x_for_a_driver_that_forms_its_own():
    lowered = lower(SHUFFLE, flat_groups=True)
    assert (lowered.kernel.group, lowered.sub_group_size) == ((8, 1, 1), 8)
    assert id_kinds(lowered) == {ir.IdKind.SUB_GROUP, ir.IdKind.LANE}
