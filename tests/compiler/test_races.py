"""Which updates `passes.races` proves safe as they are. The interpreter would report a wrong proof."""

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelabstractions_debug import with_passes
from kernelcompiler import Target, ir

N, GROUP = 24, 8
PLAIN, ATOMIC = {}, {}


def case(cases, ndrange=N, group=None, shape=8 * N, args=(), **options):
    def register(function):
        cases[function.__name__] = ka.kernel(function, **options), ndrange, group, shape, args
        return function

    return register


def atomics_of(kernel, ndrange, group, shape, args, array=None):
    seen = []
    array = np.arange(np.prod(shape), dtype=np.int64).reshape(shape) % 5 if array is None else array
    kernel(with_passes(lambda kernel, _: seen.append(kernel) or kernel), group)(array, *args, ndrange=ndrange)
    return [node.op for node in ir.walk(seen[0].body) if isinstance(node, ir.Atomic)]


@case(PLAIN, ndrange=range(N, 3, -2))
def own(a):
    a[ka.index()] += 1


@case(PLAIN, ndrange=(2, 3, 2, 2), shape=(2, 3, 4, 5))
def four_axes(a):
    a[ka.index()] *= 2


@case(PLAIN, ndrange=(3, 4), group=(2, 3), shape=(3, 4, 5))
def rows_in_groups(a):
    a[ka.index()] += ka.index(ka.Local, ka.Linear)


@case(PLAIN, args=(np.arange(N)[::-1],), disjoint=True)
def promised(a, k):
    a[k[ka.index()]] += 1


@case(PLAIN, shape=(N, 9, 9))
def many_elements(a):
    for r in ka.unroll(range(9)):
        for c in ka.unroll(range(9)):
            a[ka.index(), r, c] += r


@case(PLAIN, shape=(N, 5), args=(np.arange(N) % 5,))
def own_histogram(a, k):
    for each in k:
        a[ka.index(), each] += 1


@case(PLAIN, shape=(5, N), args=(np.arange(N) % 5,), inbounds=True)
def own_column(a, k):
    for each in k:
        a[each, ka.index()] += 1


@case(PLAIN, ndrange=(4, 5), args=(7,))
def flattened(a, width):
    i, j = ka.index()
    a[(i + 1) * (width + 2) + j + 1] += 1


@case(PLAIN, ndrange=(2, 3, 4), args=(3, 4))
def flattened_twice(a, ny, nx):
    k, j, i = ka.index()
    a[(k * ny + j) * nx + i] += 1


@case(PLAIN, shape=(4, 6))
def unravelled(a):
    a[divmod(ka.index(), a.shape[1])] += 1


@case(PLAIN, shape=(4, 6))
def flat(a):
    a.flat[ka.index()] += 1
    a.reshape(-1)[ka.index()] += 1


@case(PLAIN, shape=(3, 8))
def shifts_and_masks(a):
    a[ka.index() >> 3, ka.index() & 7] += 1


@case(PLAIN)
def interleaved(a):
    i = ka.index()
    a[2 * i] += 1
    a[2 * i + 1] -= 1


@case(PLAIN, args=(N,))
def halves(a, n):
    a[ka.index()] += 1
    a[ka.index() + n] += 1


@case(PLAIN)
def triples(a):
    i = ka.index()
    a[3 * i : 3 * i + 3] += 1


@case(PLAIN, shape=100, args=(5,))
def ragged_slices(a, size):
    i = ka.index()
    a[size * i : size * (i + 1)] *= 2


@case(PLAIN, args=(9,))
def chunks(a, size):
    i = ka.index()
    for k in range(i * size, min((i + 1) * size, len(a))):
        a[k] += 1


@case(PLAIN)
def strided_for(a):
    for k in range(ka.index(), len(a), ka.ndrange()[0]):
        a[k] += 1


@case(PLAIN, group=GROUP)
def strided_while(a):
    k = ka.index(ka.Group) * ka.groupsize()[0] + ka.index(ka.Local)
    while k < len(a):
        a[k] += 1
        k += ka.numgroups()[0] * ka.groupsize()[0]


@case(PLAIN, shape=N, args=(5,))
def rotated(a, by):
    a[(ka.index() + by) % len(a)] += 1


@case(PLAIN, shape=N)
def wrapping_round(a):
    i = ka.index()
    a[i + 1 if i + 1 < len(a) else 0] += 1


@case(PLAIN, args=(np.array([-3]),))
def loaded_shift(a, by):
    a[ka.index() + by[0]] += 1


@case(PLAIN)
def in_32_bits(a):
    a[np.int32(ka.index()) * np.int32(2)] += 1


@case(PLAIN)
def first_item(a):
    if ka.index() == 0:
        a[3] += 1


@case(PLAIN)
def others_return(a):
    if ka.index() >= 1:
        return
    a[a[0] + 1] += 1


@case(PLAIN, ndrange=1)
def one_item(a):
    for k in range(5):
        a[a[k]] += 1


@case(PLAIN)
def even_items(a):
    if (i := ka.index()) % 2 == 0:
        a[i // 2] += 1


@case(PLAIN, ndrange=(5, 5), shape=(5, 5))
def triangle(a):
    i, j = ka.index()
    if i < j:
        a[i, j], a[j, i] = a[j, i], a[i, j]


@case(PLAIN, ndrange=N // 2, shape=N)
def reversal(a):
    i = ka.index()
    a[i], a[len(a) - 1 - i] = a[len(a) - 1 - i], a[i]


@case(PLAIN, ndrange=64, args=(4,))
def butterflies(a, half):
    top = ka.index() // half * 2 * half + ka.index() % half
    u, v = a[top], a[top + half]
    a[top], a[top + half] = u + v, u - v


@case(PLAIN, args=(4,))
def butterflies_by_mask(a, half):
    low = ka.index() & (half - 1)
    top = (ka.index() - low) * 2 + low
    u, v = a[top], a[top + half]
    a[top], a[top + half] = u + v, u - v


@case(PLAIN, args=(2,))
def butterflies_by_shifts(a, stage):
    i = ka.index()
    top = (i >> stage << (stage + 1)) | (i & ((1 << stage) - 1))
    u, v = a[top], a[top + (1 << stage)]
    a[top], a[top + (1 << stage)] = u + v, u - v


@case(PLAIN, ndrange=64, shape=128, args=(2,))
def qubit_pairs(a, q):
    t = ka.index()
    i = ((t >> q) << (q + 1)) | (t & ((1 << q) - 1))
    x, y = a[i], a[i | 1 << q]
    a[i], a[i | 1 << q] = x + y, x - y


@case(PLAIN, ndrange=64, shape=128, args=(4,))
def whole_butterflies(a, half):
    top = ka.index() // half * 2 * half + ka.index() % half
    u, v = a[top], a[top + half]
    a[top], a[top + half] = u + v, u - v


@case(PLAIN, ndrange=32, args=(4,))
def partners(a, gap):
    i = ka.index()
    if (other := i ^ gap) > i and a[i] > a[other]:
        a[i], a[other] = a[other], a[i]


@case(PLAIN, ndrange=(6, 6), shape=(6, 6), args=(2,))
def elimination(a, k):
    i, j = ka.index()
    if i > k and j > k:
        a[i, j] -= a[i, k] * a[k, j]


@case(PLAIN, group=GROUP)
def leaders(a):
    if ka.index(ka.Local) == 0:
        a[ka.index(ka.Group)] += 1


@case(PLAIN, group=GROUP)
def turns(a):
    for turn in range(ka.groupsize()[0] + a.ndim - 1):
        if ka.index(ka.Local) == turn:
            a[ka.index(ka.Group)] += 1
        ka.barrier()


@case(PLAIN, group=GROUP)
def lane_leaders(a):
    sums = ka.localmem(GROUP, np.int64, fill=0)
    if ki.get_sub_group_local_id() == 0:
        sums[ki.get_sub_group_id()] += 1
    ka.barrier()
    a[ka.index()] = sums[0]


@case(PLAIN, group=GROUP)
def tree(a):
    at, sums = ka.index(ka.Local), ka.localmem(GROUP, np.int64, fill=1)
    stride = 1
    while stride < GROUP:
        if at % (2 * stride) == 0:
            sums[at] += sums[at + stride]
        ka.barrier()
        stride *= 2
    a[ka.index()] = sums[0]


@case(PLAIN, group=GROUP)
def blelloch(a):
    at, sums = ka.index(ka.Local), ka.localmem(2 * GROUP, np.int64, fill=1)
    offset = 1
    while offset < 2 * GROUP:
        ka.barrier()
        if at < GROUP // offset:
            sums[offset * (2 * at + 2) - 1] += sums[offset * (2 * at + 1) - 1]
        offset *= 2
    while offset > 1:
        offset //= 2
        ka.barrier()
        if at < GROUP // offset:
            left, right = offset * (2 * at + 1) - 1, offset * (2 * at + 2) - 1
            kept = sums[left]
            sums[left] = sums[right]
            sums[right] += kept
    ka.barrier()
    a[ka.index()] = sums[at]


@case(PLAIN, group=GROUP)
def bitonic(a):
    at, keys = ka.index(ka.Local), ka.localmem(GROUP, np.int64)
    keys[at] = a[ka.index()]
    size = 2
    while size <= GROUP:
        gap = size // 2
        while gap > 0:
            ka.barrier()
            if (other := at ^ gap) > at and (keys[at] > keys[other]) == (at & size == 0):
                keys[at], keys[other] = keys[other], keys[at]
            gap //= 2
        size *= 2
    ka.barrier()
    a[ka.index()] = keys[at]


@pytest.mark.parametrize("name", PLAIN)
def test_items_that_never_meet_get_no_atomics(name):
    assert not atomics_of(*PLAIN[name])


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[::-1, ::2],
        lambda x: x[1::2, ::-3].T,
        lambda x: x[0][None],
        lambda x: x[:, 0][:, None],
    ],
)
def test_nor_do_they_with_any_strides(view):
    array = view(np.zeros((6, 7), np.int64))
    assert not atomics_of(PLAIN["own"][0], array.shape, None, None, (), array)
    assert (array == 1).all()


@pytest.mark.parametrize("strides", [(0, 8), (8, 8), (16, 0)])
def test_a_view_that_repeats_elements_gets_atomics(strides):
    whole = np.zeros(9, np.int64)
    array = np.lib.stride_tricks.as_strided(whole, (3, 4), strides)
    assert atomics_of(PLAIN["own"][0], array.shape, None, None, (), array) == ["add"]
    assert whole.sum() == 12


def test_a_launch_whose_items_meet_does_not_slow_the_next():
    seen = []
    bound = PLAIN["flattened"][0](with_passes(lambda kernel, _: seen.append(kernel) or kernel))
    for width in (1, 7):
        bound(np.zeros(8 * N, np.int64), width, ndrange=(4, 5))
    assert ["atomic" in ir.to_text(kernel, bare=True) for kernel in seen] == [True, False]


@case(ATOMIC, args=(np.arange(N) % 3,))
def add(a, k):
    a[k[ka.index()]] -= 1


@case(ATOMIC)
def xor(a):
    a[ka.index() // 2] ^= 1


@case(ATOMIC)
def max_(a):
    a[1] = max(ka.index(), a[1])


@case(ATOMIC)
def min_(a):
    a[1] = np.minimum(a[1], ka.index())


@case(ATOMIC, group=GROUP)
def or_(a):
    if ka.index(ka.Local) == 0:
        a[0] |= 8


@pytest.mark.parametrize("name", ATOMIC)
def test_an_update_gets_its_own_atomic_operation(name):
    assert atomics_of(*ATOMIC[name]) == [name.rstrip("_")]


def test_a_writer_with_only_the_usual_atomics_gets_products_and_narrow_ones_as_loops():
    @ka.kernel
    def update(small, wide):
        small[ka.index() % 7] += 100
        wide[0] *= 3

    seen, small, wide = [], np.zeros(8, np.uint8), np.ones(1, np.int32)
    update(with_passes(lambda kernel, _: seen.append(kernel) or kernel, target=Target()))(
        small, wide, ndrange=9
    )
    assert small.tolist() == [200, 200, *[100] * 5, 0] and wide[0] == 3**9
    kinds = {(node.op, node.type) for node in ir.walk(seen[0].body) if isinstance(node, ir.Atomic)}
    assert kinds == {("load", ir.U32), ("cas", ir.U32)}


def test_a_device_with_no_atomics_is_told_of_disjoint():
    kernel, ndrange, _, shape, args = ATOMIC["add"]
    with pytest.raises(ka.CompileError, match=r"(?s)`a`.*no atomic operations on int64.*a\[k.*disjoint=True"):
        kernel(with_passes(atomics=()))(np.zeros(shape, np.int64), *args, ndrange=ndrange)


@ka.kernel
def bump_both(a, b):
    I = ka.index()
    a[I] += 1
    b[I] += 2


VIEWS = {
    "columns": lambda x: (x[:, 1], x[::-1, 3]),
    "halves of rows": lambda x: (x[:, :3], x[:, :2:-1]),
    "even and odd": lambda x: (x.ravel()[:18:2], x.ravel()[1::4]),
    "packed fields": lambda x: [x.ravel().view("i4,i8")[name] for name in ("f0", "f1")],
}


@pytest.mark.parametrize("name", VIEWS)
def test_arrays_that_interleave_need_no_atomics(name):
    x, expected = np.zeros((2, 6, 6), np.int32)
    a, b = VIEWS[name](x)
    assert atomics_of(bump_both, a.shape, None, None, (b,), a) == []
    for view, step in zip(VIEWS[name](expected), (1, 2)):
        view += step
    assert (x == expected).all()


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x[:, :2], x[::-1, 1:3]),
        lambda x: (x[:, :4], x[::-1, 2:6]),
        lambda x: (x[:, :2], x.ravel()[2:32].reshape(6, 5)[:, :2]),
    ],
)
def test_arrays_that_stop_interleaving_get_atomics(views):
    seen, x = [], np.zeros((6, 6), np.int32)
    bound = bump_both(with_passes(lambda kernel, _: seen.append(kernel) or kernel))
    for a, b in (x[:, :2], x[:, 2:4]), views(x):
        bound(a, b, ndrange=a.shape)
    assert ["atomic" in ir.to_text(kernel, bare=True) for kernel in seen] == [False, True]


def test_packed_records_may_be_passed_twice():
    @ka.kernel
    def update(a, b):
        i = ka.index()
        a["f0"][i] += 1
        b["f1"][i] += a["f0"][i]

    records = np.ones(5, "i4,i8")
    assert atomics_of(update, 5, None, None, (records,), records) == []
    assert records.tolist() == [(2, 3)] * 5
