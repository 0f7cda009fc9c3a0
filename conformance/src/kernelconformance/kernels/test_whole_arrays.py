"""Whole-array operations of any length mean what they do in NumPy, however items are run."""

import numpy as np
import pytest

import kernelabstractions as ka

from .._device import require

LONG = 150


def numbers(*shape, dtype=np.float32, seed=0):
    """Small integers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


@ka.kernel
def each_item(body, *arrays):
    body(ka.index(), *arrays)


def launch(device, body, *arrays, items=None):
    each_item(device.backend)(body, *arrays, ndrange=items or len(arrays[0]))
    ka.synchronize(device.backend)


def as_numpy(device, body, *arrays, items=None, rtol=0):
    """`body(i, *arrays)` in a kernel gives what a loop over the items does."""
    given, expected = [*map(device.put, arrays)], [array.copy() for array in arrays]
    launch(device, body, *given, items=items)
    for i in np.ndindex(items) if isinstance(items, tuple) else range(items or len(arrays[0])):
        body(i, *expected)
    for array, wanted in zip(given, expected):
        np.testing.assert_allclose(device.get(array), wanted, rtol)


def softmax(i, y, x):
    e = np.exp(x[i] - x[i].max())
    y[i] = e / e.sum()


@pytest.mark.parametrize("columns", [pytest.param(65, marks=pytest.mark.quick), 1030])
def test_softmax(device, columns):
    x = np.random.default_rng(0).normal(size=(3, columns)).astype(np.float32)
    x[1, 7], x[2, -1] = -np.inf, np.nan
    as_numpy(device, softmax, np.zeros_like(x), x, rtol=1e-5)


def best_positions(i, out, x):
    out[i] = x[i].argmin(), x[i].argmax(), (x[i] * 2).argmin()


@pytest.mark.parametrize(("length", "dtype"), [(17, np.float32), (64, np.float32), (40, np.int16)])
def test_the_first_best_of_a_few_dozen(device, length, dtype):
    x = numbers(6, length, dtype=dtype)
    x[0], x[1, -1] = 1, -9
    if dtype is np.float32:
        x[2, [5, 11]], x[3], x[4, 1:] = np.nan, np.inf, -0.0
    as_numpy(device, best_positions, np.zeros((6, 3), np.int64), x)


def block_product(at, C, A, B):
    i, j = at
    rows, cols = slice(128 * i, 128 * i + 128), slice(128 * j, 128 * j + 128)
    total = np.zeros(C[rows, cols].shape, np.float32)
    for k in range(0, A.shape[1], 64):
        total += np.matmul(A[rows, k : k + 64], B[k : k + 64, cols], dtype=np.float32)
    C[rows, cols] = total


@pytest.mark.parametrize(("m", "k", "n"), [(130, 67, 2), (3, 2, 131)])
def test_a_blocked_product_with_ragged_edges(device, m, k, n):
    blocks = -(-m // 128), -(-n // 128)
    as_numpy(device, block_product, numbers(m, n), numbers(m, k, seed=1), numbers(k, n, seed=2), items=blocks)


def test_the_stiffness_of_a_tetrahedron(device):
    def stiffness(i, K, strains, D):
        B = strains[i]
        K[i] = B.T @ D @ B

    as_numpy(device, stiffness, numbers(3, 12, 12), numbers(3, 6, 12, seed=1), numbers(6, 6, seed=2))


@pytest.mark.quick
def test_an_expression_has_its_value_as_of_its_line(device):
    def change(i, x, M):
        x[i] = M @ x[i]
        before = x[i] + 1
        x[i, 1:] = x[i, :-1] * 2
        x[i] += x[i, ::-1] - before

    as_numpy(device, change, numbers(2, 70), numbers(70, 70, seed=1))


def test_a_length_that_follows_from_the_item(device):
    def triangle(i, C, A):
        for k in range(A.shape[1]):
            s = 2 * A[i, k]
            C[i, : i + 1] += s * A[: i + 1, k]

    as_numpy(device, triangle, numbers(70, 70), numbers(70, 2, seed=1))


@pytest.mark.quick
def test_a_sparse_product(device):
    def product(i, y, starts, cols, w, x):
        a, b = starts[i], starts[i + 1]
        y[i] = w[a:b] @ x[cols[a:b]]

    starts = np.cumsum([0, 3, 0, 200, 1, 64, 65], dtype=np.int32)
    cols = np.random.default_rng(0).integers(-50, 50, starts[-1], np.int32)
    as_numpy(device, product, numbers(6), starts, cols, numbers(len(cols), seed=1), numbers(50, seed=2))


def short_pieces(i, y, x, starts):
    start = starts[i]
    piece = x[start : start + 3] * 2 + 1
    y[i, : len(piece)] = piece
    y[i, -1] = piece.sum() + piece.size


def long_pieces(i, y, x, starts):
    start = starts[i]
    piece = x[start : start + 100] * 2 + 1
    y[i, : len(piece)] = piece
    y[i, -1] = piece.sum() + piece.size


@pytest.mark.parametrize("body", [short_pieces, long_pieces])
def test_slices_that_are_cut_short(device, body):
    starts = np.array([0, 60, LONG - 2, LONG - 1, LONG, LONG + 9, -120, -2, -LONG - 1])
    as_numpy(device, body, numbers(len(starts), 101), numbers(LONG, seed=1), starts)


def test_bounds_that_wrap_round_do_not_overrun_a_small_array(device):
    def narrowed(i, y, x, starts):
        start = starts[i]
        y[i] = (x[np.uint8(start) : start + 3] * 2).sum()

    def overflowing(i, y, x, starts):
        start = starts[i]
        y[i] = (x[start : start + 3] * 2).sum()

    x = numbers(400)
    as_numpy(device, narrowed, numbers(2), x, np.array([5, 260]))
    with device.raises(OverflowError, "bound of this slice overflowed.*work-item 1"):
        launch(device, overflowing, *map(device.put, (numbers(2), x, np.int8([5, 126]))))


def test_lengths_that_turn_out_to_be_one_broadcast(device):
    def add(i, y, x, lengths):
        y[i] = x[: lengths[i, 0]] + x[::-1][: lengths[i, 1]]

    lengths = np.array([[LONG, LONG], [1, LONG], [LONG, 1], [1, 1]])
    as_numpy(device, add, numbers(4, LONG), numbers(LONG, seed=1), lengths)
    with device.raises(ValueError, r"(?s)shapes \(2,\) \(150,\).*work-item 1"):
        given = numbers(4, LONG), numbers(LONG), np.array([[1, 1], [2, LONG], [1, 1], [1, 1]])
        launch(device, add, *map(device.put, given))


def test_masks_and_reductions_along_axes(device):
    def body(i, y, x):
        is_large = x[i].sum(axis=0) > 0
        y[i][is_large] = x[i].max(axis=0)[is_large]
        y[i, ~is_large] -= x[i].min(axis=1).sum()

    as_numpy(device, body, numbers(2, 70), numbers(2, 3, 70, seed=1))


def test_a_small_result_of_long_rows(device):
    def body(i, y, x):
        y[i, 1:] = x[i].sum(axis=1)[1:] + x[i].min()

    as_numpy(device, body, numbers(2, 5), numbers(2, 5, LONG, seed=1))


def test_arrays_that_a_loop_carries_and_swaps(device):
    def body(i, y, x):
        u, v = x[i].copy(), np.zeros(x.shape[1], x.dtype)
        first = u
        for _ in range(i):
            u, v = u[::-1] + v, u
            v += 1
        y[i] = u - 2 * v + first

    as_numpy(device, body, numbers(4, LONG), numbers(4, LONG, seed=1))


def test_a_loop_swaps_a_view_with_a_new_array(device):
    def body(i, y, x):
        u, v = x[i], x[i] * 2
        for _ in range(i):
            u, v = v, u
        u += 1
        y[i] = u - 3 * v

    as_numpy(device, body, numbers(3, LONG), numbers(3, LONG, seed=1))


# Updates and effects


@pytest.mark.parametrize("count", [5, 90])
def test_a_repeated_index_is_applied_once_but_for_every_item(device, count):
    def scatter(i, a, indices, v):
        a[indices[i]] += v[i]

    require(device.capabilities, "atomic int32")
    indices = np.random.default_rng(0).integers(-4, 4, (20, count))
    as_numpy(device, scatter, np.zeros(7, np.int32), indices, numbers(20, count, dtype=np.int32), items=20)


def in_place(i, a, x):
    a[i % 2] += x[i]


def spelled_out(i, a, x):
    k = i % 2
    a[k] = a[k] + x[i] * 2


@pytest.mark.parametrize("body", [in_place, spelled_out])
def test_many_items_update_a_long_row(device, body):
    require(device.capabilities, "atomic int32")
    as_numpy(device, body, numbers(2, LONG, dtype=np.int32), numbers(40, LONG, dtype=np.int32), items=40)


def test_an_atomic_gives_the_old_values_of_a_long_row(device):
    def take(i, tickets, counts):
        tickets[i] = ka.atomic_add(counts, 0, 1)

    require(device.capabilities, "atomic int32")
    tickets = device.output((9, LONG), np.int32)
    launch(device, take, tickets, device.zeros((1, LONG), np.int32))
    assert (np.sort(device.get(tickets), axis=0).T == np.arange(9)).all()


@pytest.mark.quick
def test_an_index_error_in_a_long_gather_stops_only_its_item(device):
    def gather(i, y, done, x, indices):
        y[i] = x[indices[i]]
        done[i] = 1

    x, indices = numbers(50), np.random.default_rng(0).integers(-50, 50, (5, LONG))
    expected, indices[3, 140] = x[indices], 50
    y, done = device.zeros((5, LONG), np.float32), device.zeros(5)
    with device.raises(IndexError, r"(?s)index 50 is out of bounds.*work-item 3\b"):
        launch(device, gather, y, done, device.put(x), device.put(indices))
    device.expect(done, [1, 1, 1, 0, 1])
    np.testing.assert_array_equal(np.delete(device.get(y), 3, 0), np.delete(expected, 3, 0))


def test_prints_and_atomics_happen_once_for_each_item(device, capsys):
    def body(i, y, x, counts):
        y[i] = x[i] * 2
        print(i, int(y[i].sum()))
        counts[1] += 1
        y[i] += ka.atomic_add(counts, 2 + i, 5) + 1
        ka.atomic_add(counts, 0, 1)

    require(device.capabilities, "atomic int32")
    x = numbers(3, 300, dtype=np.int32)
    y, counts = device.output(x.shape, np.int32), device.put([0, 0, 10, 20, 30], np.int32)
    launch(device, body, y, device.put(x), counts)
    assert sorted(capsys.readouterr().out.splitlines()) == [f"{i} {2 * x[i].sum()}" for i in range(3)]
    device.expect(counts, [3, 3, 15, 25, 35])
    device.expect(y, 2 * x + [[11], [21], [31]])


def test_long_arrays_of_random_numbers_continue_the_stream(device):
    def draw(i, whole, single):
        generator, again = ka.rng(7), ka.rng(7)
        whole[i, :-1] = generator.random(size=whole.shape[1] - 1, dtype=np.float32)
        whole[i, -1] = generator.random(dtype=np.float32)
        for k in range(single.shape[1]):
            single[i, k] = again.random(dtype=np.float32)

    whole, single = (device.output((3, LONG), np.float32) for _ in range(2))
    launch(device, draw, whole, single)
    device.expect(whole, device.get(single))


# Temporaries


@ka.kernel(padding="skip")
def exchange(y, x, lengths):
    i, own = ka.index(), ka.index(ka.Local)
    totals = ka.localmem(4, np.float32, fill=0)
    kept, ragged = x[i].copy(), np.ones(lengths[i], np.float32)
    kept[i] = 9
    ragged[i] = 2
    totals[own] = kept.sum()
    ka.barrier()
    y[i] = kept[::-1] + totals[3 - own] + ragged.sum()


def test_temporaries_last_across_barriers(device):
    x, lengths = numbers(7, LONG), np.arange(7) * 30 + 10
    y = device.output(x.shape, np.float32)
    exchange(device.backend, 4)(y, device.put(x), device.put(lengths), ndrange=7)
    np.fill_diagonal(x, 9)
    totals = np.append(x.sum(axis=1), 0).reshape(2, 4)[:, ::-1].ravel()[:7]
    device.expect(y, x[:, ::-1] + (totals + lengths + 1)[:, None])


def scratch(i, out, lengths):
    counts = np.zeros(lengths[i], np.int32)
    counts[i % len(counts)] += 3
    counts[-1] += i
    out[i] = counts.sum() + counts[0]


def test_each_of_many_items_has_zeros_of_its_own_length(device):
    lengths = np.random.default_rng(0).integers(1, 30, 1500)
    lengths[::500] = 3000
    as_numpy(device, scratch, np.zeros(len(lengths), np.int32), lengths)


def test_a_negative_length_is_an_error(device):
    with device.raises(ValueError, "negative dimensions"):
        launch(device, scratch, device.zeros(2, np.int32), device.put([4, -1]))


@pytest.mark.parametrize("length", [1 << 44, (1 << 62) + 1])
def test_a_length_from_the_data_that_does_not_fit(device, length):
    out = device.zeros(3, np.int32)
    with device.raises(MemoryError, r"counts = np.zeros\(lengths\[i\]"):
        launch(device, scratch, out, device.put([4, length, 4]))
    device.expect(out, [6, 0, 5])
    as_numpy(device, scratch, np.zeros(3, np.int32), np.array([4, 500, 4]))


def sparse_use(i, out, n):
    out[i] = 1
    table = np.empty(n, np.int32)
    table[i % n], table[n - 1 - i % 2] = 5, i
    out[i] = table[n - 1 - i % 2]


def test_a_known_length_that_does_not_fit_is_refused_before_the_launch(device):
    out = device.zeros(3, np.int32)
    launch(device, sparse_use, out, 100)
    with pytest.raises(MemoryError, match=r"table = np.empty\(n"):
        each_item(device.backend)(sparse_use, out, 1 << 44, ndrange=3)
    device.expect(out, [0, 1, 2])


def test_memory_is_taken_only_for_the_items_in_flight(device):
    """All of them together would need 256 GiB."""

    def body(i, out, n):
        if i % 512 == 1:
            sparse_use(i, out, n)

    out = device.zeros(1 << 13, np.int32)
    launch(device, body, out, 1 << 23)
    np.testing.assert_array_equal(device.get(out)[1::512], np.arange(1, 1 << 13, 512))
