"""An update of an element takes effect for every item, however many meet there."""

import dataclasses
import operator

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

from .._device import require

ITEMS, BINS = 300, 7
WHERE = np.random.default_rng(0).integers(0, BINS, ITEMS)
SMALL = np.random.default_rng(1).integers(1, 4, ITEMS)


def need_atomics(device, dtype):
    real = np.zeros(1, dtype).real.dtype
    require(device.capabilities, np.dtype(dtype).name, f"atomic {real if real.itemsize >= 4 else 'uint32'}")


def as_python(device, body, *arrays, items=ITEMS, group=None):
    """`body(i, *arrays)` in a kernel gives what a loop over the items does."""
    need_atomics(device, arrays[0].dtype if arrays[0].dtype.names is None else np.int32)
    given, expected = [*map(device.put, arrays)], [array.copy() for array in arrays]
    each_item(device.backend, group)(body, *given, ndrange=items)
    with np.errstate(over="ignore"):
        for i in range(items):
            body(i, *expected)
    for array, wanted in zip(map(device.get, given), expected):
        assert array.tobytes() == wanted.tobytes(), f"{array} is not {wanted}"


@ka.kernel
def each_item(body, *arrays):
    body(ka.index(), *arrays)


def scatter(i, out, where, x):
    out[where[i]] += x[i]


def total(i, out, where, x):
    if where[i] > 2:
        out[1] += x[i]


@pytest.mark.parametrize(
    "dtype",
    [
        *(pytest.param(dtype, marks=pytest.mark.quick) for dtype in ("int32", "uint8", "float32")),
        *("int64", "int8", "int16", "uint16", "bool", "float16", "float64", "complex64", "complex128"),
    ],
)
@pytest.mark.parametrize("body", [scatter, total])
def test_sums_of_every_type(device, body, dtype):
    x = (SMALL * (1 - 2j) if "complex" in dtype else SMALL * 9 if "int" in dtype else SMALL).astype(dtype)
    as_python(device, body, np.zeros(BINS, dtype), WHERE, x)


@pytest.mark.parametrize("start", range(4))
def test_narrow_elements_leave_their_neighbours_alone(device, start):
    need_atomics(device, np.uint8)
    whole = device.put(np.arange(BINS + 3), np.uint8)
    each_item(device.backend)(
        scatter, whole[start:][:BINS][::-1], device.put(WHERE), device.put(SMALL, "u1"), ndrange=ITEMS
    )
    expected = np.arange(BINS + 3)
    np.add.at(expected[start:][:BINS][::-1], WHERE, SMALL)
    device.expect(whole, expected)


def subtract(i, a, k, x):
    a[k[i]] -= x[i]


def multiply(i, a, k, x):
    a[k[i]] *= 2 * x[i] + 1


def product(i, a, k, x):
    a[0] *= 2 * x[i] + 1


def bitwise(i, a, k, x):
    a[k[i] % 2] |= x[i] << (i % 9)
    a[2 + k[i] % 2] &= ~(x[i] << 4)
    a[4 + k[i] % 2] ^= x[i] * i


def halve(i, a, k, x):
    if i < 30:
        a[k[i]] //= 2


def spelled_out(i, a, k, x):
    a[k[i]] = a[k[i]] + x[i]


def mirrored(i, a, k, x):
    a[int(k[i]) % 3] = x[i] + a[int(k[i]) % 3] - 1


def greatest(i, a, k, x):
    a[k[i]] = max(a[k[i]], x[i] * i * 20)


def least(i, a, k, x):
    a[k[i]] = min(x[i] * i, a[k[i]])


def by_a_test(i, a, k, x):
    a[k[i]] = x[i] * i * 20 if x[i] * i * 20 > a[k[i]] else a[k[i]]


def with_a_ufunc(i, a, k, x):
    a[0] = np.maximum(a[0], x[i] * i * 20)


def wider(i, a, k, x):
    a[k[i]] += k[i]


def twice(i, a, k, x):
    a[k[i]] += x[i]
    a[k[i]] += 1
    a[k[i] // 2] -= 2


def in_a_loop(i, a, k, x):
    for step in range(x[i]):
        a[(k[i] + step) % BINS] += step


def with_neighbours(i, a, k, x):
    a[i // 50] += 1
    a[i // 50 + 1] += 2


def from_the_end(i, a, k, x):
    a[i % 14 - 7] += 1


def flat(i, a, k, x):
    a.flat[k[i]] += 1


def through_a_view(i, a, k, x):
    cell = a[k[i] : k[i] + 1]
    cell += x[i]


@pytest.mark.parametrize(
    "body",
    [
        *(subtract, multiply, product, bitwise, halve, spelled_out, mirrored, greatest, least, with_a_ufunc),
        *(by_a_test, wider, twice, in_a_loop, with_neighbours, from_the_end, flat, through_a_view),
    ],
)
def test_operators_and_spellings(device, body):
    as_python(device, body, np.full(BINS, 1001, np.int32), WHERE, SMALL.astype(np.int32))


def test_extremes_of_floats_treat_nan_as_python_and_numpy_do(device):
    def extremes(i, a, x):
        a[0] = max(a[0], x[i])
        a[1] = min(a[1], x[i])
        a[2] = np.maximum(a[2], x[i])
        a[3] = np.fmin(a[3], x[i])
        a[4] = max(a[4], x[i])

    x = np.where(WHERE == 3, np.nan, np.arange(ITEMS) - 9).astype(np.float32)
    need_atomics(device, np.float32)
    out = device.put([0, 0, 0, 0, np.nan], np.float32)
    each_item(device.backend)(extremes, out, device.put(x), ndrange=ITEMS)
    device.expect(out, [np.nanmax(x), np.nanmin(x), np.nan, np.nanmin(x), np.nan])


def test_a_scatter_rounds_each_sum_once(device):
    require(device.capabilities, "float64")
    as_python(
        device, scatter, np.full(3, -1, np.float32), np.array([2, 0, 1]), np.full(3, 1 + 1e-10), items=3
    )


def test_a_sum_that_does_not_fit_raises_and_leaves_the_element(device):
    need_atomics(device, np.int32)
    out = device.put([5, 2**31 - 2], np.int32)
    with device.raises(OverflowError):
        each_item(device.backend)(scatter, out, device.put([0, 0, 1]), device.put([1, 2, 3]), ndrange=3)
    device.expect(out, [8, 2**31 - 2])


def rows(i, F, k, f):
    F[k[i]] += f[i]


def rows_spelled_out(i, F, k, f):
    F[k[i]] = F[k[i]] - 2 * f[i]


def rows_of_either(i, F, k, f):
    (F[:2] if i % 3 else F[2:])[k[i] % 2] += 1
    F[-1, k[i] % 2 :] += 1


@pytest.mark.parametrize(
    ("body", "length"),
    [pytest.param(rows, 3, marks=pytest.mark.quick), (rows, 70), (rows_spelled_out, 3), (rows_of_either, 3)],
)
def test_rows(device, body, length):
    f = np.outer(SMALL[:40], np.arange(length)).astype(np.float32)
    as_python(device, body, np.zeros((BINS, length), np.float32), WHERE, f, items=40)


def test_an_array_that_is_chosen_at_run_time(device):
    def either(i, a, b, k):
        (a if i % 3 else b)[k[i], 0] += 1
        (a, b)[i % 2][k[i]] += 2

    as_python(device, either, np.zeros((BINS, 2), np.int32), np.zeros((BINS, 2), np.int32), WHERE)


def test_fields_of_records(device):
    def tally(i, cells, k):
        cells[k[i]]["count"] += 1
        cells["flags"][k[i]] |= 1 << i % 8
        cells[k[i]]["mass"] = cells["mass"][k[i]] + 0.5

    dtype = np.dtype([("count", "i4"), ("mass", "f4"), ("flags", "u1"), ("other", "u1", 3)], align=True)
    require(device.capabilities, "atomic float32", "atomic uint32")
    as_python(device, tally, np.zeros(BINS, dtype), WHERE)


@dataclasses.dataclass
class Ring:
    cells: np.ndarray

    def __getitem__(self, k):
        return self.cells[k % len(self.cells)]

    def __setitem__(self, k, value):
        self.cells[k % len(self.cells)] = value


def test_through_an_objects_own_indexing(device):
    def around(i, a):
        Ring(a)[i] += 1

    as_python(device, around, np.zeros(BINS, np.int32))


def test_two_arguments_that_are_one_array(device):
    @ka.kernel
    def both(left, right):
        i = ka.index()
        left[i] += 1
        right[i] += 10

    need_atomics(device, np.int32)
    a, b = device.zeros(ITEMS + 1, np.int32), device.zeros(ITEMS + 1, np.int32)
    for left, right in ((a[1:], b[1:]), (a[1:], a[:-1]), (b[1:], b[1:])):
        both(device.backend)(left, right, ndrange=ITEMS)
    device.expect(a, [10, *[12] * (ITEMS - 1), 2])
    device.expect(b, [0, *[21] * ITEMS])


def test_the_launch_decides_whether_items_meet(device):
    @ka.kernel
    def spaced(a, step):
        i, j = ka.index()
        a[i * step + j] += 1

    need_atomics(device, np.int32)
    for step, shape in (
        (40, (4, 40)),
        (39, (4, 40)),
        (0, (1, 40)),
        (0, (4, 40)),
        (-40, (4, 40)),
        (40, (4, 41)),
    ):
        out, expected = device.zeros(170, np.int32), np.zeros(170)
        spaced(device.backend)(out, step, ndrange=shape)
        np.add.at(expected, np.add.outer(np.arange(shape[0]) * step, np.arange(shape[1])), 1)
        device.expect(out, expected, f"the result with a step of {step} over {shape}")


@pytest.mark.parametrize("shape", [(3, 70), (70, 3), (2, 2, 3, 5)])
def test_totals_of_rows_and_of_columns(device, shape):
    @ka.kernel
    def margins(first, last, x):
        I = ka.index()
        first[I[0]] += x[I]
        last[I[-1]] += x[I]

    need_atomics(device, np.int32)
    x = np.resize(SMALL, shape).astype(np.int32)
    first, last = device.zeros(shape[0], np.int32), device.zeros(shape[-1], np.int32)
    margins(device.backend)(first, last, device.put(x), ndrange=shape)
    device.expect(first, x.reshape(shape[0], -1).sum(1))
    device.expect(last, x.reshape(-1, shape[-1]).sum(0))


@pytest.mark.parametrize("dtype", [pytest.param("int32", marks=pytest.mark.quick), "uint8", "float32"])
def test_local_memory(device, dtype):
    @ka.kernel(padding="skip")
    def histogram(out, k):
        counts = ka.localmem(BINS, out.dtype, fill=0)
        counts[k[ka.index()]] += 1
        ka.barrier()
        if (at := ka.index(ka.Local)) < BINS:
            out[at] += counts[at]

    need_atomics(device, dtype)
    out = device.zeros(BINS, dtype)
    histogram(device.backend, 32)(out, device.put(WHERE), ndrange=ITEMS)
    device.expect(out, np.bincount(WHERE))


def test_an_operand_with_effects_of_its_own(device):
    @ka.kernel
    def varied(out, tickets, x):
        generator = ka.rng(1)
        out[0] += generator.integers(2, 3)
        out[1] = out[1] + ka.atomic_add(tickets, 0, 1)
        out[2] += ka.group_reduce(operator.add, x[ka.index()])

    need_atomics(device, np.int32)
    out = device.zeros(3, np.int32)
    varied(device.backend, 4)(out, device.zeros(1, np.int32), device.put(SMALL, np.int32), ndrange=40)
    device.expect(out, [80, sum(range(40)), 4 * SMALL[:40].sum()])


def test_an_operand_that_writes_the_element_comes_after_its_read(device):
    def reset(a, i):
        a[i] = 100
        return 1

    def body(i, a):
        a[i] += reset(a, i)

    out = device.put([1, 2, 3])
    each_item(device.backend)(body, out, ndrange=3)
    device.expect(out, [2, 3, 4])


@pytest.mark.quick
def test_an_item_reads_its_own_updates_result(device):
    @ka.kernel
    def ranks(count, rank, k):
        i = ka.index()
        if i % 4:
            count[k[i]] += 1
            rank[i] = count[k[i]]

    need_atomics(device, np.int32)
    count, rank = device.zeros(BINS, np.int32), device.zeros(ITEMS)
    ranks(device.backend)(count, rank, device.put(WHERE), ndrange=ITEMS)
    rank = device.get(rank)
    for bin, size in enumerate(device.get(count)):
        assert sorted(rank[(WHERE == bin) & (np.arange(ITEMS) % 4 > 0)]) == list(range(1, size + 1))


@pytest.mark.needs("compiled")
@pytest.mark.parametrize("dtype", ["int32", "float32", "uint16"])
def test_long_launches(device, dtype):
    @ka.kernel
    def statistics(counts, sums, extreme, sign, k):
        i, j = ka.index()
        counts[k[i, j]] += 1
        if k[i, j] < 9:
            sums[i] += 1
            sums[-1] += 2
        extreme[0] = max(extreme[0], k[i, j])
        if j == 7:
            sign[0] *= -1

    need_atomics(device, dtype)
    need_atomics(device, np.int32)
    k = np.random.default_rng(2).integers(0, 1000, (131, 20_011), np.int32)
    counts, sums = device.zeros(1000, dtype), device.zeros(len(k) + 1, dtype)
    extreme, sign = device.zeros(1, np.int32), device.put([3], np.int32)
    statistics(device.backend)(counts, sums, extreme, sign, device.put(k), ndrange=k.shape)
    device.expect(counts, np.bincount(k.ravel()))
    device.expect(sums, [*(k < 9).sum(1), 2 * (k < 9).sum()])
    device.expect(extreme, [999])
    device.expect(sign, [-3])


def test_a_function_that_an_algorithm_calls(device):
    def counted(k):
        counts[k] += 1
        return k

    need_atomics(device, np.int32)
    counts = device.zeros(BINS, np.int32)
    ka.map(counted, device.put(WHERE))
    device.expect(counts, np.bincount(WHERE))


def permuted(out, order):
    out[order[ki.get_global_id().x]] += 1


@pytest.mark.quick
def test_disjoint_needs_no_atomics(device):
    order, out = device.put([2, 0, 3, 1]), device.zeros(4)

    def body(i):
        out[order[i]] += 1

    ka.kernel(permuted, disjoint=True)(device.backend)(out, order, ndrange=4)
    ki.launch(device.backend, permuted, out, order, ndrange=4, workgroupsize=4, disjoint=True)
    ka.foreach_index(body, 4, device.backend, disjoint=True)
    device.expect(out, [3] * 4)


def test_explicit_atomics_ignore_disjoint(device):
    @ka.kernel(disjoint=True)
    def count(out):
        ka.atomic_add(out, 0, 1)

    need_atomics(device, np.int32)
    out = device.zeros(1, np.int32)
    count(device.backend)(out, ndrange=ITEMS)
    device.expect(out, [ITEMS])


def test_an_update_that_cannot_be_atomic_names_disjoint(device):
    packed = device.put(np.zeros(4, [("tag", "u1"), ("count", "i4")]))
    with pytest.raises(ka.CompileError, match=r"(?s)not aligned.*out\[order.*disjoint=True"):
        ka.kernel(permuted)(device.backend)(packed["count"], device.put([2, 0, 3, 1]), ndrange=4)
