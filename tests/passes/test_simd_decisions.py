"""The passes for CPUs that decide, each by what the writer then makes of a kernel. None of the code runs."""

import os
import re

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelcompiler import offline

AVX2, AVX512 = ["avx2", "serialize"], ["avx512f", "avx512bw", "avx512dq", "avx512vl", "serialize"]
ZEN = ["avx2", "sse4a"]
ROW, SQUARE = np.zeros(2000, np.float32), np.zeros((200, 200), np.float32)
BYTES = np.zeros(2000, np.uint8)


def written(function, out, *inputs, features=AVX2, group=None, ndrange=None):
    """The output is copied, so that it aliases no input."""
    bound = ka.kernel(function, padding="skip")(offline.llvm(features), group)
    return bound.inspect(out.copy(), *inputs, ndrange=ndrange or out.shape, stage="llvm")


def plan(text):
    return text[text.index("define void @plan") :]


def double(out, a):
    out[ka.index()] = 2 * a[ka.index()]


def accumulate(out, a):
    out[ka.index()] += a[ka.index()]


def transpose(out, a):
    i, j = ka.index()
    out[i, j] = a[j, i]


@pytest.mark.needs_pass("vectorise")
@pytest.mark.parametrize(("features", "lanes"), [(AVX2, 8), (AVX512, 16), (["neon"], 4)])
def test_items_fill_a_register(features, lanes):
    assert f"fmul <{lanes} x float>" in written(double, ROW, ROW, features=features)


@pytest.fixture(autouse=True)
def _always_vectors(monkeypatch):
    """test_simd_mapping.py has the choice."""
    monkeypatch.setenv("KA_DISABLE", f"{os.environ.get('KA_DISABLE', '')} scalar-mapping lane-refilling")


@pytest.mark.needs_pass("sub-group-vectors")
def test_a_sub_group_is_one_register_whatever_the_type():
    def lanes(out):
        out[ka.index()] += np.float64(ki.get_sub_group_local_id())

    assert "fadd <8 x double>" in written(lanes, np.zeros(256), group=64)


@pytest.mark.needs_pass("stride-versioning")
def test_a_small_stride_needs_no_gather():
    assert "gather" not in written(double, ROW, np.zeros(6000, np.float32)[::3])
    assert "gather" in written(double, ROW, np.zeros(60000, np.float32)[::30])


@pytest.mark.needs_pass("loop-collapsing")
@pytest.mark.parametrize("order", "CF")
def test_contiguous_arrays_are_one_row(order):
    def rank(out, a):
        text = ka.kernel(double)(offline.llvm(AVX2)).inspect(out, a, ndrange=out.shape, stage="ir")
        return re.search(r"extents=\[(.*?)\]", text)[1].count("%")

    out, wider = np.zeros((20, 30, 10), order=order), np.zeros((20, 31, 10), order=order)
    assert (rank(out, out + 1), rank(out, wider), rank(out, wider[:, :30])) == (1, 3, 3)


def test_a_row_is_stored_whole_past_branches():
    def normalise(out, a):
        i = ka.index()
        for k in range(out.shape[1]):
            out[i, k] = a[i, k] / a[i, 3] if a[i, 3] > 0 else 0
        out[i, 1] -= 1

    text = written(normalise, np.zeros((2000, 3)), np.zeros((2000, 4)), features=AVX512, ndrange=2000)
    assert text.count("!nontemporal") % 3 == 0 and text.count("call void @llvm.masked.store") == 3


@pytest.mark.needs_pass("chunk-cost")
def test_the_pool_is_told_of_a_loop_whose_length_is_unknown():
    def halve(out):
        while out[ka.index()] > 1:
            out[ka.index()] /= 2

    def is_guess(text):
        return re.findall(r"store i64 (\S+),", plan(text))[3]

    assert (is_guess(written(halve, ROW)), is_guess(written(double, ROW, ROW))) == ("1", "0")


@pytest.mark.needs_pass("atomic-privatisation")
def test_a_total_is_gathered_in_a_copy_unless_an_item_sees_it():
    def add_up(total, a):
        ka.atomic_add(total, 0, a[ka.index()])

    def running(total, a):
        a[ka.index()] = ka.atomic_add(total, 0, a[ka.index()])

    assert "@merge" in plan(written(add_up, ROW[:1], ROW, ndrange=2000))
    assert "@merge" not in written(running, ROW[:1], ROW, ndrange=2000)


@pytest.mark.needs_pass("root-estimates")
def test_roots_leave_the_divider_only_where_it_is_slow():
    def root(out, a):
        out[ka.index()] = np.sqrt(a[ka.index()])

    assert "rsqrt14" in written(root, ROW, ROW, features=AVX512)
    assert "rsqrt14" not in written(root, ROW, ROW, features=[*AVX512, "sse4a"])


@pytest.mark.needs_pass("transposed-loads")
def test_whole_blocks_load_columns_as_vectors():
    assert written(transpose, SQUARE, SQUARE, features=ZEN).count("= load <8 x float>") == 8


def test_quick_gathers_load_columns_unless_the_rows_conflict_in_the_cache():
    def loads(side):
        square = np.zeros((side, side), np.float32)
        return written(transpose, square, square, features=AVX512).count("= load <4 x float>")

    assert (loads(200), loads(256)) == (0, 16)


def test_slow_masked_stores_leave_no_gaps():
    def column(out, a):
        out[ka.index(), 1] = a[ka.index()]

    rows = np.zeros((2000, 3), np.float32)
    assert "masked.store" in written(column, rows, ROW, features=AVX512, ndrange=2000)
    assert "masked.store" not in written(column, rows, ROW, features=ZEN, ndrange=2000)


@pytest.mark.needs_pass("loop-tiling")
def test_a_transposition_goes_by_squares():
    assert re.search(r"i64 128\b", plan(written(transpose, SQUARE, SQUARE)))


@pytest.mark.needs_pass("store-alignment")
def test_a_row_starts_by_the_address_of_its_output():
    assert "ptrtoint" in written(accumulate, ROW, ROW)


@pytest.mark.needs_pass("streaming-stores")
def test_an_output_may_bypass_the_cache_unless_it_is_read():
    assert "nontemporal" in written(double, ROW, ROW)
    assert "nontemporal" not in written(accumulate, ROW, ROW)


@pytest.mark.needs_pass("prefetch")
def test_loads_are_prefetched_in_a_loop_only_if_no_trip_reuses_their_lines():
    def columns(out, a):
        for k in range(len(a)):
            out[ka.index()] += a[k, ka.index()]

    def window(out, a):
        for k in range(len(a) - len(out)):
            out[ka.index()] += a[k + ka.index()]

    in_loops = r"i64 512\n *call void @llvm.prefetch"
    assert re.search(in_loops, written(columns, SQUARE[0], SQUARE, features=ZEN))
    assert not re.search(in_loops, written(columns, SQUARE[0], SQUARE))
    assert not re.search(in_loops, written(window, SQUARE[0], ROW, features=ZEN))


@pytest.mark.needs_pass("in-register-lookup")
def test_a_table_that_a_byte_indexes_is_permuted():
    def look_up(out, table, where):
        out[ka.index()] = table[where[ka.index()]]

    assert "vpermi2var" in written(look_up, ROW, ROW[:256], BYTES, features=AVX512)
    assert "vpermi2var" not in written(look_up, ROW, ROW, BYTES.astype(np.uint16), features=AVX512)


@pytest.mark.needs_pass("butterfly-shuffles")
def test_an_exchange_by_xor_swaps_lanes():
    def exchange(out, gaps):
        at, values = ka.index(ka.Local), ka.localmem(64, np.float32)
        values[at] = out[ka.index()]
        ka.barrier()
        out[ka.index()] = values[at ^ (int(gaps[0]) & 63)]

    assert re.search(r"extractelement <8 x float> \S+ i32 %", written(exchange, ROW[:256], BYTES, group=64))


@pytest.mark.needs_pass("stride-speculation")
def test_a_periodic_index_is_tried_as_a_whole_vector():
    def shift(out, a):
        out[ka.index()] = a[(ka.index() + 5) % len(a)]

    assert "= load <8 x float>" in written(shift, ROW, ROW[:999])


@pytest.mark.needs_pass("vector-unrolling")
def test_a_short_loop_is_written_out():
    def iterate(out):
        x = out[ka.index()]
        for _ in range(20):
            x = x * x + 1
        out[ka.index()] = x

    text = written(iterate, ROW)
    assert text.count("fmul") >= 20 and "loop." not in text
