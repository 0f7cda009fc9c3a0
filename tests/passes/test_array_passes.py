"""The passes over whole-array operations, by what they leave of a kernel and by what that computes."""

import numpy as np
import pytest

import kernelabstractions as ka
from kernelabstractions_debug import with_passes
from kernelcompiler import Target, ir, offline

AVX2 = {"sse2", "avx2", "fma"}
X = np.random.default_rng(0).integers(0, 90, (3, 100))


@ka.kernel
def each_item(body, y, x):
    body(ka.index(), y, x)


def prepared(body, **target):
    """The nodes after the shared passes, once they have given NumPy's result."""
    seen, y, expected = [], X[::-1].copy(), X[::-1].copy()
    backend = with_passes(lambda kernel, facts: seen.append(kernel) or kernel, target=Target(**target))
    each_item(backend)(body, y, X, ndrange=len(X))
    for i in range(len(X)):
        body(i, expected, X)
    np.testing.assert_array_equal(y, expected)
    return list(ir.walk(seen[0].body))


def count(nodes, cls):
    return sum(isinstance(node, cls) for node in nodes)


def chain(i, y, x):
    y[i] = np.where(x[i] > 4, x[i] * 2 + 1, y[i]) - x[0]


def gathered(i, y, x):
    y[i, 0] = (x[i] * x[0][x[i]]).sum()


def shifted(i, y, x):
    y[i, 1:] = y[i, :-1] + 1


def stale(i, y, x):
    before = y[i] + 1
    y[i, 5] = 0
    y[i, 0] = before.sum()


def ragged(i, y, x):
    table = np.zeros(x[i, 0] + 1, np.int64)
    table[i] = 3
    y[i, 0] = table.sum()


def two_sums(i, y, x):
    y[i, 0] = x[i].sum() * (x[i] * x[i]).sum()


@pytest.mark.needs_pass("array-fusion")
@pytest.mark.parametrize("body", [chain, gathered])
def test_an_expression_becomes_one_loop(body):
    nodes = prepared(body, array_loops=True)
    assert (count(nodes, ir.Each), count(nodes, ir.Allocate)) == (1, 0)


@pytest.mark.parametrize("body", [shifted, stale])
def test_a_temporary_stays_where_a_store_could_change_it(body):
    assert count(prepared(body, array_loops=True), ir.Allocate) == 1


@pytest.mark.needs_pass("sibling-fusion")
def test_reductions_of_one_row_share_a_loop():
    assert count(prepared(two_sums, array_loops=True), ir.Each) == 1


@pytest.mark.needs_pass("plain-loops")
@pytest.mark.parametrize("body", [chain, shifted, ragged])
def test_a_target_without_array_loops_gets_none_of_their_nodes(body):
    assert not count(prepared(body), ir.Each | ir.Allocate | ir.Extreme)


def test_nor_the_extreme_of_a_loop_that_was_unrolled():
    def body(i, y, x):
        y[i, :32] = (x[:, :32] * 1.0).min(axis=0)

    assert not count(prepared(body), ir.Extreme)


def test_a_few_indices_of_short_rows_are_not_all_unrolled():
    def body(i, y, x):
        y[i, :96].reshape(3, 32)[x[i, :32] % 3] = x[0, :32, None]

    assert count(prepared(body), ir.Store) < 200


def test_such_a_target_has_only_its_private_memory_for_temporaries():
    x = X.copy()
    x[1, 0] = 1 << 20
    with pytest.raises(MemoryError, match=r"(?s)`table`.*work-item 1\b"):
        each_item(with_passes())(ragged, np.zeros_like(x), x, ndrange=len(x))


def softmax(i, y, x):
    e = np.exp(x[i] - x[i].max())
    y[i] = e / e.sum()


def explained(backend, body, dtype=np.float32):
    arrays = (ka.allocate(backend, (4096, 1000), dtype) for _ in range(2))
    return " ".join(each_item(backend).explain(body, *arrays, ndrange=4096).split())


@pytest.mark.needs_pass("array-vectors")
def test_a_processor_runs_along_a_long_row():
    assert "lanes along their arrays" in explained(offline.llvm(AVX2), softmax)


@pytest.mark.parametrize(
    "backend", [offline.llvm(AVX2), offline.ptx(), offline.spirv()], ids=["llvm", "ptx", "spirv"]
)
def test_explain_tells_of_a_temporary_in_the_pool(backend):
    assert "in the backend's pool" in explained(backend, ragged, np.int64)
    assert "pool" not in explained(backend, chain)


def test_a_loop_inside_one_whose_length_the_data_decides():
    @ka.kernel
    def update(y, x):
        i = ka.index()
        y[i][x[i] > 40] += x[i][x[i] > 40]

    y = np.zeros(X.shape, np.float16)
    update(ka.backend("cpu"))(y, X.astype(np.float16), ndrange=len(X))
    np.testing.assert_array_equal(y, X * (X > 40))


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.float64])
def test_a_long_row_is_stored_whole_from_any_place_in_a_cache_line(dtype):
    def body(i, y, x):
        y[i, i : i + x[i, 0]] = x[i, 1 : x[i, 0] + 1] + y[i, i : i + x[i, 0]]

    x = np.random.default_rng(0).integers(1, 50, (70, 2201))
    x[:, 0] = [0, 1, 3, 2100, 63, 64, 1999] * 10
    y, expected = np.ones((70, 2201), dtype), np.ones((70, 2201), dtype)
    each_item(ka.backend("cpu"))(body, y, x, ndrange=len(x))
    for i in range(len(x)):
        body(i, expected, x)
    np.testing.assert_array_equal(y, expected)


def test_a_short_row_gets_its_own_version_after_a_long_one():
    backend, kernel = offline.llvm(AVX2), ka.kernel(each_item.__wrapped__)
    rows = (np.zeros((64, length), np.float32) for length in (1000, 200))
    long, short = (kernel(backend).inspect(softmax, x, x.copy(), ndrange=64) for x in rows)
    assert long != short


@pytest.mark.needs_pass("array-lowering")
def test_a_processor_gets_memory_for_what_the_data_sizes():
    assert "in the backend's pool" in explained(offline.llvm(AVX2), ragged, np.int64)


@pytest.mark.parametrize(("shape", "prefetches"), [((4096, 1024), True), ((8, 1024), False)])
def test_a_cpus_team_prefetches_the_next_rows_while_it_computes(shape, prefetches):
    def normalise(i, y, x):
        e = np.exp(x[i])
        y[i] = e / e.sum()

    y, x = np.empty((2, *shape), np.float32)
    text = each_item(offline.llvm(AVX2)).inspect(normalise, y, x, ndrange=len(x), stage="ir")
    assert ("prefetch @x" in text) == ("prefetch @y" in text) == prefetches
