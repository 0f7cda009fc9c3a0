"""Races that are no updates: which are refused, which are checked as they happen, and which are none."""

import numpy as np
import pytest

import kernelabstractions as ka

N = 200


@ka.kernel
def running(a):
    i = ka.index()
    a[i + 1] += a[i]


@ka.kernel
def smooth(a):
    i = ka.index()
    if 0 < i < len(a) - 1:
        a[i] = a[i - 1] + a[i + 1]


@ka.kernel
def reverse(a):
    i = ka.index()
    a[i] = a[-1 - i] + 1


@ka.kernel
def far(a):
    i = ka.index()
    a[i] = 2 * a[(i + 71) % len(a)]


@ka.kernel
def relative(a):
    a[ka.index()] -= a[5]


@ka.kernel
def periodic(a):
    i = ka.index()
    a[i] = a[i - 1 if i else len(a) - 1]


@ka.kernel
def window(a):
    i, total = ka.index(), 0
    for k in range(len(a) // 20):
        if k != i:
            total += a[(i + k) % len(a)]
    a[i] = total


@ka.kernel
def guarded(a):
    i = ka.index()
    if 50 < i < 60:
        a[i] = a[i - 1] + 1


@pytest.mark.parametrize(
    "kernel",
    [
        pytest.param(running, marks=pytest.mark.quick),
        smooth,
        reverse,
        far,
        relative,
        periodic,
        window,
        guarded,
    ],
)
def test_an_in_place_stencil_is_refused_with_memory_untouched(device, kernel):
    a = device.put(np.arange(N))
    with device.raises(ka.RaceError, match=r"(?s)data race on a\[\d+\].*work-item.*a\[.*work-item"):
        kernel(device.backend)(a, ndrange=N - 1)
    device.expect(a, np.arange(N))


@ka.kernel
def jacobi(u):
    i, j = ka.index()
    u[i, j] = u[i - 1, j] + u[i + 1, j]


@ka.kernel
def transpose(u):
    i, j = ka.index()
    u[i, j] = u[j, i]


@ka.kernel
def rows_up(u):
    i, j = ka.index()
    if j == 1:
        u[i] = u[i + 1]


@pytest.mark.parametrize("kernel", [jacobi, transpose, rows_up])
def test_in_two_dimensions(device, kernel):
    u = device.put(np.arange(81 * 81).reshape(81, 81))
    with device.raises(ka.RaceError):
        kernel(device.backend)(u, ndrange=(range(1, 80), range(1, 80)))
    device.expect(u, np.arange(81 * 81).reshape(81, 81))


@ka.kernel
def shifted(out, x, by):
    i = ka.index()
    out[i] = x[i + by] + 1


@pytest.mark.quick
def test_one_array_as_input_and_output_is_judged_at_each_launch(device):
    bound, a, b = shifted(device.backend), device.zeros(2 * N), device.zeros(2 * N)
    for _ in range(70):  # Until a backend's quickest path takes it.
        bound(b, a, 1, ndrange=N)
    for out, x, by in ((a, a, 1), (a[1:], a[:-1], 0), (a, a[::-1], N), (a, a, N - 1), (a[::2], a, 0)):
        with device.raises(ka.RaceError):
            bound(out, x, by, ndrange=N)
        device.expect(a, np.zeros(2 * N))
    bound(a, a, 0, ndrange=N)
    bound(a, a, N, ndrange=N)
    bound(a[::2], a[1::2], 0, ndrange=N)
    bound(a, a, 1, ndrange=1)
    with device.raises(ka.RaceError):
        bound(a, a, 1, ndrange=2)
    device.expect(a, [2, 1, *[2, 1] * (N // 2 - 1), *[1, 0] * (N // 2)])


def test_a_missing_barrier(device):
    @ka.kernel
    def rotate(out, x, waits):
        at, tile = ka.index(ka.Local), ka.localmem(8, np.int64)
        tile[at] = x[at]
        if waits:
            ka.barrier()
        out[at] = tile[(at + 1) % 8]

    out, x = device.zeros(8), device.put(np.arange(8))
    with device.raises(ka.RaceError, match=r"(?s)local memory.*barrier"):
        rotate(device.backend, 8)(out, x, False, ndrange=8)
    device.expect(out, np.zeros(8))
    rotate(device.backend, 8)(out, x, True, ndrange=8)
    device.expect(out, np.roll(np.arange(8), -1))


def test_a_barrier_orders_only_its_own_group(device):
    @ka.kernel
    def rotate(a):
        i = ka.index()
        value = a[(i + 1) % len(a)]
        ka.barrier()
        a[i] = value

    a = device.put(np.arange(8))
    rotate(device.backend, 8)(a, ndrange=8)
    with device.raises(ka.RaceError):
        rotate(device.backend, 4)(a, ndrange=8)
    device.expect(a, np.roll(np.arange(8), -1))


def by_parity(i, j, u, colour, colours):
    if (i + j) % 2 == colour:
        u[i, j] += u[i - 1, j] + u[i + 1, j] - u[i, j - 1] - u[i, j + 1]


def by_a_table(i, j, u, colour, colours):
    if colours[i, j] == colour:
        u[i, j] = u[i - 1, j] + u[i, j + 1]


def by_halves(i, j, u, colour, colours):
    if (column := 2 * j - (i + colour) % 2) < u.shape[1] - 1:
        u[i, column] = u[i - 1, column] + u[i, column + 1]


def by_keeping(i, j, u, colour, colours):
    u[i, j] = u[i - 1, j] + u[i, j + 1] if (i + j) & 1 == colour else u[i, j]


def by_a_mask(i, j, u, colour, colours):
    u[i, j] += ((i + j) % 2 == colour) * (u[i - 1, j] + u[i, j + 1])


def by_blending(i, j, u, colour, colours):
    mask = int(colours[i, j] == colour)
    u[i, j] = mask * (u[i - 1, j] + u[i, j + 1]) + (1 - mask) * u[i, j]


@ka.kernel
def each_cell(body, *args):
    body(*ka.index(), *args)


@pytest.mark.parametrize(
    "sweep",
    [
        *(pytest.param(by_parity, marks=pytest.mark.quick), by_a_table, by_halves, by_keeping),
        # An interpreter that watches memory reports the reads that these go on to discard.
        *(pytest.param(sweep, marks=pytest.mark.needs("compiled")) for sweep in (by_a_mask, by_blending)),
    ],
)
def test_red_black_sweeps(device, sweep):
    expected, colours = np.arange(144).reshape(12, 12) ** 2 % 17, np.indices((12, 12)).sum(0) % 2
    u, table = device.put(expected), device.put(colours)
    for colour in (0, 1, 0):
        each_cell(device.backend)(sweep, u, colour, table, ndrange=(range(1, 11), range(1, 11)))
        for i, j in np.ndindex(10, 10):
            sweep(i + 1, j + 1, expected, colour, colours)
    device.expect(u, expected)


def with_min(i, j, d, k):
    d[i, j] = min(d[i, j], d[i, k] + d[k, j])


def with_a_test(i, j, d, k):
    if (through := d[i, k] + d[k, j]) < d[i, j]:
        d[i, j] = through


def with_a_ufunc(i, j, d, k):
    d[i, j] = np.minimum(d[i, k] + d[k, j], d[i, j])


@pytest.mark.parametrize(
    "relax", [pytest.param(with_min, marks=pytest.mark.quick), with_a_test, with_a_ufunc]
)
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_floyd_warshall_in_place(device, relax, dtype):
    expected = (np.random.default_rng(0).integers(1, 50, (9, 9)) * (1 - np.eye(9))).astype(dtype)
    d = device.put(expected)
    for k in range(9):
        each_cell(device.backend)(relax, d, k, ndrange=(9, 9))
        expected = np.minimum(expected, expected[:, k, None] + expected[k])
    device.expect(d, expected)


def test_the_transitive_closure_in_place(device):
    def close(i, j, d, k):
        d[i, j] |= d[i, k] & d[k, j]

    d = device.put(np.eye(9, k=1, dtype=bool))
    for k in range(9):
        each_cell(device.backend)(close, d, k, ndrange=(9, 9))
    device.expect(d, np.triu(np.ones((9, 9)), 1))


def test_elimination_that_spares_the_pivots_row_by_a_zero(device):
    def eliminate(i, j, a, k):
        a[i, j] -= (0 if i == k else 2) * a[k, j]

    a = device.put(np.ones((4, 3), np.int32))
    each_cell(device.backend)(eliminate, a, 1, ndrange=(4, 3))
    device.expect(a, np.repeat([[-1], [1], [-1], [-1]], 3, 1))


@pytest.mark.needs("complex64", "atomic float32")
def test_a_complex_product_is_right_or_raises(device):
    @ka.kernel
    def turn(z, where):
        z[where[ka.index()]] *= 1j

    z = device.put([1, 2], np.complex64)
    try:
        turn(device.backend)(z, device.put(np.arange(34) % 2), ndrange=34)
        device.expect(z, [1j, 2j])
    except ka.RaceError as error:
        assert "z[" in str(error)


def test_a_store_that_changes_nothing_or_what_others_store_too(device):
    @ka.kernel
    def spread(a, flag):
        a[ka.index()] = a[3]
        flag[0] = 1

    a, flag = device.put(np.arange(N)), device.zeros(1)
    spread(device.backend)(a, flag, ndrange=N)
    device.expect(a, [3] * N)
    device.expect(flag, [1])


def by_a_variable(count, c):
    slot = count[c]
    count[c] = slot + 1
    return slot


def ahead_of_an_update(count, c):
    slot = count[c]
    count[c] += 1
    return slot


def behind_a_test(count, c):
    if count[c] == 0:
        count[c] = 1
        return 0
    return -1


@ka.kernel
def take(slots, count, where, taker):
    i = ka.index()
    slots[i] = taker(count, where[i])


@pytest.mark.needs("atomic int32", "atomic uint32")
@pytest.mark.parametrize("dtype", ["int32", "uint16"])
@pytest.mark.parametrize("taker", [by_a_variable, ahead_of_an_update, behind_a_test])
def test_a_read_and_then_a_write_is_right_or_raises(device, taker, dtype):
    slots, count = device.zeros(N), device.zeros(N, dtype)
    take(device.backend)(slots, count, device.put(np.arange(N)[::-1]), taker, ndrange=N)
    device.expect(count, [1] * N, "the result when no items meet")
    count = device.zeros(3, dtype)
    try:
        take(device.backend)(slots, count, device.put(np.arange(N) % 3), taker, ndrange=N)
        ka.synchronize(device.backend)
    except ka.RaceError as error:
        assert "count" in str(error)
    else:
        taken = device.get(slots)
        for c, size in enumerate(device.get(count)):
            assert sorted(slot for slot in taken[c::3] if slot >= 0) == list(range(size))


@pytest.mark.needs("atomic int32")
def test_an_items_own_stores_never_come_between(device):
    @ka.kernel
    def sort_segments(a, starts):
        i = ka.index()
        for k in range(starts[i], starts[i + 1]):
            least = k
            for other in range(k, starts[i + 1]):
                least = other if a[other] < a[least] else least
            first, kept = a[least], a[k]
            a[least] = kept
            a[k] = first
            a[k] += 1

    x, starts = np.random.default_rng(0).integers(0, 9, 40, np.int32), [0, 1, 9, 9, 22, 40]
    a = device.put(x)
    sort_segments(device.backend)(a, device.put(starts), ndrange=5)
    device.expect(a, np.concatenate([np.sort(part) for part in np.split(x, starts[1:-1])]) + 1)


@pytest.mark.needs("atomic int32", "compiled")
def test_items_that_reach_a_vertex_together_may_both_mark_it(device):
    @ka.kernel
    def expand(depth, found, targets, level):
        v = targets[ka.index()]
        if depth[v] >= 0:
            return
        depth[v] = level
        found[0] = 1

    depth, found = device.put([0, -1, -1, -1], np.int32), device.zeros(1)
    expand(device.backend)(depth, found, device.put(np.arange(N) % 3), 1, ndrange=N)
    device.expect(depth, [0, 1, 1, -1])
    device.expect(found, [1])
