"""Users' barrier patterns through `lockstep`: what they compute, and what they cost."""

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelabstractions_debug import with_passes
from kernelcompiler import ir
from kernelcompiler.passes.collectives import lower_counts, lower_fills
from kernelcompiler.passes.lockstep import lockstep
from kernelcompiler.passes.lockstep.emit import _PATIENCE
from kernelcompiler.passes.narrow import narrow


class Launch:
    """Runs a kernel as a GPU would, and keeps what `lockstep` made of it."""

    def __call__(self, kernel, group, ndrange, *args):
        kernel(self.backend(), group)(*args, ndrange=ndrange)

    def backend(self):
        passes = narrow, self.lockstep, lambda kernel, _: lower_counts(lower_fills(kernel))
        return with_passes(*passes, sub_group_size=4, ordered_sub_groups=True)

    def lockstep(self, kernel, example):
        self.kernel = lockstep(kernel, example)
        ir.validate(self.kernel)
        return self.kernel

    def count(self, *kinds):
        return sum(isinstance(node, kinds) for node in ir.walk(self.kernel.body))

    @property
    def votes(self):
        return self.count(ir.Count, ir.Ballot) - self.seldom_votes

    @property
    def seldom_votes(self):
        """Those that are taken once in many trips."""
        return sum(
            isinstance(node, ir.If) and ir.const(ir.I32, _PATIENCE) in node.args[0].args
            for node in ir.walk(self.kernel.body)
        )

    @property
    def flags(self):
        return {
            node.var
            for node in ir.walk(self.kernel.body)
            if isinstance(node, ir.Read) and node.type is ir.BOOL
        }


@pytest.fixture
def launch():
    return Launch()


@ka.kernel(padding="skip")
def tree_sum(out, x, order):
    lid, size = ka.index(ka.Local), ka.groupsize()[0]
    tile = ka.localmem(size, x.dtype, fill=0)
    tile[lid] = x[ka.index() if order is None else order[ka.index()]]
    ka.barrier()
    s = size // 2
    while s > 0:
        if lid < s:
            tile[lid] += tile[lid + s]
        ka.barrier()
        s //= 2
    if lid == 0:
        out[ka.index(ka.Group)] = tile[0]


def test_a_kernel_in_which_no_item_can_die_has_no_flags(launch):
    out = np.zeros(2, np.int64)
    launch(tree_sum, 8, 16, out, np.arange(16), None)
    assert out.tolist() == [28, 92]
    assert not launch.votes and not launch.flags


def test_padding_and_checks_need_no_votes(launch):
    out = np.zeros(2, np.int64)
    launch(tree_sum, 8, 13, out, np.arange(13), np.arange(13))
    assert out.tolist() == [28, 50]
    assert launch.flags and not launch.count(ir.Count) and not launch.kernel.padded


def test_a_failed_check_is_reported_and_hangs_nothing(launch):
    with pytest.raises(IndexError, match="99"):
        launch(tree_sum, 8, 16, np.zeros(2, np.int64), np.arange(16), np.full(16, 99))


@ka.kernel(padding="run")
def tiled_product(c, a, b, rows):
    (i, j), (y, x) = ka.index(), ka.index(ka.Local)
    left, right = ka.localmem((2, 2), a.dtype), ka.localmem((2, 2), a.dtype)
    total = 0
    for k in range(0, a.shape[1], 2):
        left[y, x] = a[rows[i], k + x] if i < len(a) and k + x < a.shape[1] else 0
        right[y, x] = b[k + y, j] if k + y < len(b) and j < b.shape[1] else 0
        ka.barrier()
        for q in range(2):
            total += left[y, q] * right[q, x]
        ka.barrier()
    if i < len(c) and j < c.shape[1]:
        c[i, j] = total


def test_a_tiled_product_with_checks_needs_no_votes(launch):
    a, b, c = np.arange(15).reshape(3, 5), np.arange(15).reshape(5, 3), np.zeros((3, 3), np.int64)
    launch(tiled_product, (2, 2), (3, 3), c, a, b, np.arange(3))
    assert (c == a @ b).all()
    assert launch.flags and not launch.count(ir.Count)


def halving(n, step):
    while n >= 1:
        step()
        n >>= 1


def halving_to_zero(n, step):
    s = ka.groupsize()[0] * 4
    while s:
        step()
        s //= 2


def halving_upwards(n, step):
    while n > 1:
        step()
        n = (n + 1) // 2


def doubling(n, step):
    s = 1
    while s < n:
        step()
        s *= 2


def counting(n, step):
    k = 0
    while k < n:
        step()
        k += 3


def counting_down(n, step):
    while n > 0:
        step()
        n -= 2


def counting_by_range(n, step):
    for _ in range(0, n, 3):
        step()


def bitonic(n, step):
    k = 2
    while k <= n:
        j = k // 2
        while j > 0:
            step()
            j //= 2
        k <<= 1


def after_a_loop_of_its_own(n, step):
    size = 1
    while size < n:
        size *= 2
    for _ in range(size):
        step()


def collatz(n, step):
    while n != 1:
        step()
        n = n // 2 if n % 2 == 0 else 3 * n + 1


@ka.kernel
def stepping(out, at, loop, n):
    i = at[ka.index()]

    def step():
        ka.barrier()
        out[i] += 1

    loop(n, step)


@pytest.mark.parametrize(
    ("loop", "trips", "votes"),
    [
        (halving, 4, 0),
        (halving_to_zero, 5, 0),
        (halving_upwards, 4, 0),
        (doubling, 4, 0),
        (counting, 4, 0),
        (counting_down, 5, 0),
        (bitonic, 6, 0),
        (after_a_loop_of_its_own, 16, 0),
        (collatz, 6, 1),
    ],
)
def test_only_loops_that_are_not_known_to_end_vote(launch, loop, trips, votes):
    out = np.zeros(4, np.int64)
    launch(stepping, 4, 4, out, np.arange(4), loop, 10)
    assert (out.tolist(), launch.votes) == ([trips] * 4, votes)
    assert launch.seldom_votes == (loop is after_a_loop_of_its_own)


@pytest.mark.parametrize("loop", [doubling, counting, counting_down, counting_by_range])
def test_a_version_for_a_short_loop_is_not_used_for_an_endless_one(launch, loop):
    bound, out = stepping(launch.backend(), 4), np.zeros(4, np.int64)
    for n, seldom_votes in ((10, 0), (2**63 - 1, 1)):
        with pytest.raises(IndexError):
            bound(out, np.full(4, 9), loop, n, ndrange=4)
        assert launch.seldom_votes == seldom_votes


def test_an_endless_loop_ends_with_its_last_item(launch):
    with pytest.raises(IndexError):
        launch(stepping, 4, 4, np.zeros(4, np.int64), np.full(4, 9), collatz, 0)


def nested(n, step):
    for _ in range(n):
        for _ in range(n):
            step()


def test_a_nest_of_long_loops_asks_seldom_whether_any_item_is_left(launch):
    with pytest.raises(IndexError):
        launch(stepping, 2, 2, np.zeros(2, np.int64), np.full(2, 9), nested, 3)
    assert (launch.votes, launch.seldom_votes) == (0, 1)


@ka.kernel
def converging(out, at, most):
    for _ in range(most):
        ka.barrier()
        if out[at[ka.index()]] >= 0:
            break


@pytest.mark.parametrize(("most", "seldom_votes"), [(1000, 0), (2**40, 1)])
def test_only_a_loop_with_no_near_bound_asks_whether_an_item_has_failed(launch, most, seldom_votes):
    launch(converging, 2, 2, np.zeros(2, np.int64), np.arange(2), most)
    assert launch.seldom_votes == seldom_votes


@ka.kernel
def asserted(out, n):
    assert n < 100, "too many"
    for _ in range(n):
        ka.barrier()
        out[ka.index()] += 1


@ka.kernel
def searching(out, n):
    for k in range(n):
        ka.barrier()
        if k == ka.index():
            out[k] = k
            return


def test_dead_items_do_not_go_through_long_loops(launch):
    out = np.zeros(4, np.int64)
    with pytest.raises(AssertionError, match="too many"):
        launch(asserted, 4, 4, out, 2**60)
    launch(searching, 4, 4, out, 2**60)
    assert out.tolist() == [0, 1, 2, 3]


@ka.kernel
def odd_ones_wait(out, then):
    lid = ka.index(ka.Local)
    if lid % 2:
        out[lid] = 1
        ka.barrier()
        out[lid] += 1
    if then == "return" and lid % 2 == 0:
        return
    if then == "fail":
        out[lid + 100 * (1 - lid % 2)] += 0
    if then != "end":
        ka.barrier()
        out[lid] += 1


def test_an_item_that_missed_a_barrier_may_still_return_or_fail(launch):
    out = np.zeros(4, np.int64)
    launch(odd_ones_wait, 4, 4, out, "return")
    assert out.tolist() == [0, 3, 0, 3]
    with pytest.raises(IndexError):
        launch(odd_ones_wait, 4, 4, out, "fail")


@pytest.mark.parametrize("then", ["end", "wait"])
def test_an_item_that_missed_a_barrier_may_not_go_on(launch, then):
    with pytest.raises(ki.BarrierError, match=r"(?s)an item missed.*ka\.barrier\(\)"):
        launch(odd_ones_wait, 4, 4, np.zeros(4, np.int64), then)


@ka.kernel
def parting_gift(out):
    lid, tile = ka.index(ka.Local), ka.localmem(1, np.int64)
    if lid > 0:
        ka.barrier()
        out[lid] = tile[0]
    else:
        tile[0] = 7
        return


def test_a_barrier_orders_the_writes_of_items_that_return_from_the_other_branch(launch):
    out = np.zeros(4, np.int64)
    launch(parting_gift, 4, 4, out)
    assert out.tolist() == [0, 7, 7, 7]


@ka.kernel(padding="skip")
def filled(out, values):
    if ka.index(ka.Local) == 0:
        return
    tile, other = (
        ka.localmem(11, np.complex64, fill=values[ka.index(ka.Group)]),
        ka.localmem(3, np.int32, fill=1),
    )
    out[ka.index()] = tile[10 - ka.index()] + other[2]


def test_a_fill_takes_the_value_of_a_live_item(launch):
    out = np.zeros(7, np.complex64)
    launch(filled, 4, 7, out, np.array([1j, 2j], np.complex64))
    assert out.tolist() == [0, *[1 + 1j] * 3, 0, *[1 + 2j] * 2]


@ka.kernel
def shuffling(out, by_lane):
    if (ki.get_sub_group_local_id() if by_lane else ki.get_sub_group_id()) == 0:
        out[ka.index()] = ki.shfl_xor(ka.index(), 1)


def test_sub_groups_may_part_ways_but_their_lanes_may_not(launch):
    out = np.zeros(8, np.int64)
    launch(shuffling, 8, 8, out, None)
    assert out.tolist() == [1, 0, 3, 2, 0, 0, 0, 0]
    assert launch.count(ir.Report) == launch.count(ir.Count) == 0
    with pytest.raises(ki.BarrierError, match="sub-group"):
        launch(shuffling, 8, 8, out, "by lane")


@ka.kernel
def overcautious(x):
    ka.barrier()
    x[ka.index()] = 1
    ka.barrier()
    ka.barrier()
    x[ka.index() ^ 1] += 1
    ka.barrier()


def test_barriers_that_order_nothing_are_dropped(launch):
    x = np.zeros(4, np.int64)
    launch(overcautious, 4, 4, x)
    assert (x.tolist(), launch.count(ir.Barrier)) == ([2] * 4, 1)


@ka.kernel
def swapping(out, n, wait, waits_twice: ka.Static):
    lid = ka.index(ka.Local)
    for _ in range(n):
        tile = ka.localmem(4, np.int64)
        tile[lid] = out[lid]
        wait()
        out[lid] = tile[lid ^ 1]
        if waits_twice:
            wait()


@pytest.mark.parametrize("waits_twice", [False, True])
@pytest.mark.parametrize(
    ("wait", "node"), [(ka.barrier, ir.Barrier), (ki.sub_group_barrier, ir.SubGroupBarrier)]
)
def test_a_new_local_array_waits_only_if_the_last_may_be_in_use(launch, wait, node, waits_twice):
    out = np.arange(4)
    launch(swapping, 4, 4, out, 3, wait, waits_twice)
    assert out.tolist() == [1, 0, 3, 2]
    assert launch.count(node) == launch.count(ir.Barrier, ir.SubGroupBarrier) == 2


@ka.kernel
def scratching(out, n):
    lid = ka.index(ka.Local)
    for k in range(n):
        if lid < 2:
            tile = ka.localmem(2, np.int64)
            tile[lid] = k
            out[lid] += tile[lid]
        if k == 1:
            ka.barrier()


def test_a_new_local_array_in_a_branch_of_some_items_adds_no_barrier(launch):
    out = np.zeros(4, np.int64)
    launch(scratching, 4, 4, out, 4)
    assert out.tolist() == [6, 6, 0, 0]


@ka.kernel
def ragged_rows(out, lengths):
    for _ in range(lengths[ka.index(ka.Group)]):
        ka.barrier()
        out[ka.index()] += 1


def test_a_loaded_bound_costs_one_vote_which_is_also_the_barrier(launch):
    out = np.zeros(7, np.int64)
    launch(ragged_rows, 4, 7, out, np.array([3, 1]))
    assert out.tolist() == [3] * 4 + [1] * 3
    assert (launch.votes, launch.count(ir.Barrier, ir.Report)) == (1, 0)


@ka.kernel
def lone_sub_group(out, n):
    if ki.get_sub_group_id() == 0:
        return
    steps = 0
    while n != 1:
        ki.sub_group_barrier()
        n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    for _ in range(steps):
        ka.barrier()
        out[ka.index()] += 1


def test_a_dead_sub_group_keeps_in_step_after_a_loop_that_it_left_early(launch):
    out = np.zeros(8, np.int64)
    launch(lone_sub_group, 8, 8, out, 10)
    assert out.tolist() == [0] * 4 + [6] * 4


@ka.kernel
def doubling_alone(out, n):
    assert n < 100, "too large"
    after_a_loop_of_its_own(n, ka.barrier)
    out[ka.index()] = 1


def test_dead_items_leave_a_loop_with_no_barrier_whose_counter_wraps(launch):
    with pytest.raises(AssertionError, match="too large"):
        launch(doubling_alone, 4, 4, np.zeros(4, np.int64), 2**63 - 1)


@ka.kernel(inbounds=True)
def passing_by(out, when):
    lid = ka.index(ka.Local)
    if lid < 2:
        ka.barrier()
    if when == "before" and lid >= 2:
        return
    out[lid] = 1
    if when == "after":
        return


@pytest.mark.parametrize(("when", "stores"), [("before", 1), ("after", 2)])
def test_code_is_copied_only_if_absent_items_act_before_they_return(launch, when, stores):
    launch(passing_by, 4, 4, np.zeros(4, np.int64), when)
    assert launch.count(ir.Store) == stores
