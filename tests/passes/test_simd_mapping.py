"""Whether items or their loops fill the lanes, and which other forms are kept for timing."""

import re

import numpy as np
import pytest

import kernelabstractions as ka
from kernelcompiler import ir, offline
from kernelcompiler.passes import simd
from kernelcompiler.passes.simd.cost_model import CostModel
from kernelcompiler.writers.simd import write

AVX2, AVX512 = ["avx2"], ["avx512f", "avx512bw", "avx512dq", "avx512vl", "serialize"]
ROW, INTS, TABLE = np.zeros(2000), np.zeros(2001, np.int32), np.zeros((2000, 100), np.float32)


@pytest.fixture
def lower(monkeypatch):
    made, real = [], simd.lower
    monkeypatch.setattr(simd, "lower", lambda *args: made.append(real(*args)) or made[-1])

    def run(function, out, *inputs, features=AVX2, **options):
        bound = ka.kernel(function, **options)(offline.llvm(features))
        bound.inspect(out.copy(), *inputs, ndrange=len(out), stage="ir")
        return made[-1]

    return run


def is_scalar(scheduled):
    return not scheduled.schedule.layouts[0].lanes


def sparse(out, starts, columns, values, x):
    i, total = ka.index(), 0.0
    for k in range(starts[i], starts[i + 1]):
        total += values[k] * x[columns[k]]
    out[i] = total


def bisect(out, table, keys):
    low, high = 0, len(table)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if table[middle] < keys[ka.index()] else (low, middle)
    out[ka.index()] = low


def scale_rows(out, a):
    for k in range(a.shape[1]):
        out[ka.index(), k] = 2 * a[ka.index(), k]


@pytest.mark.needs_pass("scalar-mapping")
def test_gathers_in_uneven_loops_are_scalar_unless_each_waits_for_the_last(lower):
    assert not is_scalar(lower(bisect, INTS, ROW, np.zeros(2001)))
    assert is_scalar(lower(sparse, ROW, INTS, INTS, ROW, ROW))
    assert is_scalar(lower(sparse, ROW, INTS, INTS, ROW, ROW, features=AVX512))


def test_the_choice_depends_on_what_the_processors_gathers_cost(lower):
    def take(out, a, where):
        out[ka.index()] = a[where[ka.index()]]

    assert is_scalar(lower(take, ROW, ROW, INTS))
    assert not is_scalar(lower(take, ROW, ROW, INTS, features=AVX512))


@pytest.mark.needs_pass("timed-mapping")
def test_a_close_call_keeps_the_other_form_unless_that_could_round_otherwise(lower):
    assert not lower(sparse, ROW, INTS, INTS, ROW, ROW, features=AVX512, fastmath=True).rivals
    first = lower(sparse, ROW, INTS, INTS, ROW, ROW, features=AVX512)
    assert {is_scalar(first), *map(is_scalar, map(simd.finish, first.rivals))} == {False, True}


def test_a_plain_kernel_has_no_rival(lower):
    def double(out, a):
        out[ka.index()] = 2 * a[ka.index()]

    assert not lower(double, ROW, ROW).rivals


@pytest.mark.needs_pass("loop-vectorise")
def test_lanes_run_along_an_items_own_row():
    backend = type(ka.backend("cpu"))()
    text = ka.kernel(scale_rows)(backend).inspect(TABLE.copy(), TABLE, ndrange=len(TABLE), stage="llvm")
    assert "vector.body" in text and re.search(r"store <\d+ x float>", text)


def nodes(block, kind):
    return [node for node in ir.walk(block) if isinstance(node, kind)]


@pytest.mark.needs_pass("early-exits")
def test_a_failed_test_ends_a_scalar_loop_and_restarts_a_block(lower):
    first = lower(sparse, ROW, INTS, INTS[1:], ROW, ROW, features=AVX512)
    (fast,) = (loop for loop in nodes(first.kernel.body, ir.For) if type(loop) is ir.For)
    assert nodes([fast], ir.Leave) and "select" not in [op.op for op in nodes([fast], ir.Op)]
    general, speculative = simd.finish(first.rivals[-1]).kernel.body[-1].blocks
    assert nodes(general, ir.Rolled) and not nodes(speculative, ir.Rolled)


def decay(out, a):
    x = a[ka.index()]
    while x > 1:
        x = np.log(x) + np.sin(x)
    out[ka.index()] = x


def climb(out, table):
    i, k = ka.index(), 0
    while np.log(table[k, i]) + np.sin(table[k, i]) > 1:
        k += 1
    out[i] = k


@pytest.mark.needs_pass("lane-refilling")
def test_lanes_are_refilled_at_once_in_a_heavy_loop_and_on_trial_if_that_makes_gathers(lower):
    assert lower(decay, ROW, ROW).schedule.layouts[0].refills
    first = lower(climb, ROW, np.zeros((9, 2000)))
    assert not first.schedule.layouts[0].refills and first.rivals[0].schedule.layouts[0].refills


@pytest.mark.needs_pass("refill-stages")
def test_only_variables_pass_between_the_stages_of_refilling(lower):
    stages = lower(decay, ROW, ROW).kernel.body[-1].blocks[0]
    assert list(map(type, stages)) == [ir.Scope, ir.Loop, ir.Scope]
    assert nodes(stages[:1], ir.Load) and nodes(stages[2:], ir.Store)


@pytest.mark.needs_pass("loop-flattening")
def test_a_heavy_uneven_loop_and_the_one_around_it_become_one(lower):
    def decays(out, a):
        for k in range(len(a)):
            x = a[k] + ka.index()
            while x > 1:
                x = np.log(x) + np.sin(x)
            out[ka.index()] += x

    body = lower(decays, ROW, ROW).kernel.body[-1].blocks[0]
    assert nodes(body, ir.Loop) and not any(nodes([loop], ir.Loop) for loop in nodes(body, ir.For))


def crowd(out, x, counts, members):
    i, total = ka.index(), 0.0
    cell = int(x[i])
    for slot in range(counts[cell]):
        total += abs(x[members[cell, slot]] - x[i])
    out[i] = total


@pytest.mark.needs_pass("waterfall")
def test_items_of_one_cell_walk_it_together_but_those_with_rows_of_their_own_do_not(lower):
    assert lower(crowd, ROW, ROW, INTS, np.zeros((50, 20), np.int32)).schedule.layouts[0].waterfall
    rivals = lower(sparse, ROW, INTS, INTS, ROW, ROW).rivals
    assert not any(rival.schedule.layouts[0].waterfall for rival in rivals)


@pytest.mark.needs_pass("waterfall-loops")
def test_a_waterfall_loop_gathers_nothing(lower):
    first = lower(crowd, ROW, ROW, INTS, np.zeros((50, 20), np.int32))
    assert not CostModel(first.kernel.body[-1].blocks[1]).gathers_in_loops


@pytest.mark.needs_pass("look-ahead")
def test_gathers_are_prefetched_from_huge_arrays_and_on_trial_from_large_ones(lower):
    def looks_ahead(length):
        first = lower(sparse, ROW, INTS, INTS[1:], ROW, np.empty(length))
        return [form.schedule.layouts[0].looks_ahead for form in (first, *first.rivals)]

    assert not any(looks_ahead(1000))
    assert looks_ahead(1 << 19)[:2] == [False, True]
    assert looks_ahead(1 << 22)[:2] == [True, False]


@pytest.mark.needs_pass("look-ahead-loads")
def test_only_the_gather_is_prefetched(lower):
    assert (
        write(lower(sparse, ROW, INTS, INTS[1:], ROW, np.empty(1 << 22))).count("call void @llvm.prefetch")
        == 1
    )
