"""What `passes.shared` makes of users' kernels, and what it refuses."""

import itertools

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelabstractions_debug import with_passes
from kernelcompiler import Target, ir
from kernelcompiler.analysis.uniformity import Level, analyse
from kernelcompiler.analysis.variation import RUN_TIME
from kernelcompiler.passes.signed_zeros import spell_out_sums

PLAIN = Target(math=frozenset(ir.ops.MATH), optimize=False)
both_ways = pytest.mark.parametrize("options", [{}, {"target": PLAIN}], ids=["optimised", "plain"])


def prepared(function, *args, ndrange=4, group=None, **options):
    """The kernel's IR, once it has been seen to compute what it does with no passes."""
    kernels, copies = [], [np.copy(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    kernel = ka.kernel(function, **options)
    kernel(with_passes(lambda kernel, _: kernels.append(kernel) or kernel), group)(*args, ndrange=ndrange)
    kernel(with_passes(target=PLAIN), group)(*copies, ndrange=ndrange)
    np.testing.assert_equal(list(args), copies)
    return kernels[0]


def nodes(kernel, *kinds):
    return [node for node in ir.walk(kernel.body) if isinstance(node, kinds)]


def private(kernel):
    return [buffer for buffer in ir.buffers(kernel) if buffer.space is ir.Space.PRIVATE]


def test_small_array_temporaries_cost_nothing():
    def force(out, pos):
        i, total = ka.index(), np.zeros(3)
        for j in range(len(pos)):
            if j != i:
                d = pos[i] - pos[j]
                total += d / np.dot(d, d)
        out[i] = total

    kernel = prepared(force, np.zeros((4, 3)), np.arange(12.0).reshape(4, 3))
    assert not private(kernel)
    assert (len(nodes(kernel, ir.Load)), loads_in_loop(kernel)) == (6, 3)


def test_loops_over_private_arrays_are_unrolled_and_short_ones_are_selected_from():
    def spread(out, x):
        wide, short = ka.private(20, np.int64), ka.private(4, np.int64, fill=0)
        for k in range(20):
            wide[k] = x[k] * ka.index()
        short[x[ka.index()] % 4] = 5
        for k in range(20):
            out[ka.index()] += wide[19 - k] * short[k % 4]

    kernel = prepared(spread, np.zeros(4, np.int64), np.arange(20))
    assert not private(kernel) and not nodes(kernel, ir.For, ir.Read)


def test_a_long_private_array_with_run_time_indices_stays_in_memory():
    def lookup(out, x):
        table = ka.private(20, np.int64, fill=3)
        table[x[0]] = 1
        out[ka.index()] = table[x[ka.index()]]

    assert len(private(prepared(lookup, np.zeros(4, np.int64), np.arange(4)))) == 1


def test_helpers_and_short_circuits_become_selects():
    def clamp(x, low, high):
        if x < low:
            return low
        if x > high:
            return high
        return x

    def clamped(out, x):
        value = x[ka.index()]
        out[ka.index()] = clamp(value, 1, 2) if value > 0 and value != 7 else -1

    assert not nodes(prepared(clamped, np.zeros(4, np.int64), np.arange(4)), ir.If, ir.Scope, ir.Read)


def test_a_guarded_load_is_not_speculated():
    def guarded(out, x):
        i = ka.index()
        out[i] = i < len(x) and x[i] > 0

    assert nodes(prepared(guarded, np.zeros(4, bool), np.arange(2)), ir.If)


def test_an_index_is_checked_and_loaded_once():
    def square(out, x, at):
        i = ka.index()
        out[i] = x[at[i]] * x[at[i]]

    kernel = prepared(square, np.zeros(4, np.int64), np.arange(4), np.array([-1, 0, 2, 1]))
    assert (len(nodes(kernel, ir.Index, ir.Check)), len(nodes(kernel, ir.Load))) == (1, 2)


def test_a_store_through_another_argument_is_seen():
    @ka.kernel
    def aliased(a, b, out):
        i = ka.index()
        before = a[i]
        b[i] = 5
        out[i] = a[i] - before

    x, out = np.ones(4, np.int64), np.zeros(4, np.int64)
    aliased(with_passes())(x, x, out, ndrange=4)
    assert out.tolist() == [4] * 4


def test_unused_values_go_but_their_checks_stay():
    def idle(x, at):
        total = 0.0
        for k in range(len(x)):
            total += np.sin(k)
        x[at[0]]

    kernel = prepared(idle, np.zeros(4), np.arange(4))
    assert not nodes(kernel, ir.For) and nodes(kernel, ir.Index, ir.Check)


def test_invariants_leave_their_loops():
    def scaled(out, x, a):
        for k in range(len(x)):
            out[ka.index()] += x[k] * np.exp(a)

    [loop] = nodes(prepared(scaled, np.zeros(4), np.arange(4.0), 0.5), ir.For)
    assert "exp" not in [node.op for node in ir.walk(loop.blocks[0]) if isinstance(node, ir.Op)]


def loads_in_loop(kernel):
    return sum(isinstance(node, ir.Load) for node in ir.walk(nodes(kernel, ir.For)[0].blocks[0]))


@pytest.mark.parametrize("x", [np.arange(4), np.arange(2)[::-1], np.arange(0)], ids=["all", "some", "none"])
def test_an_invariant_load_leaves_its_loop_and_stays_in_bounds(x):
    def guarded(out, x, y):
        i, total = ka.index(), 0
        for k in range(len(y)):
            if y[k] > 0 and i < len(x):
                total += x[i] * k
        out[i] = total

    def plain(out, x, y):
        i, total = ka.index(), 0
        for k in range(len(x) - i):
            total += x[i] * k
        out[i] = total

    assert loads_in_loop(prepared(guarded, np.zeros(4, np.int64), x, np.arange(3), inbounds=True)) == 1
    assert loads_in_loop(prepared(plain, np.zeros(4, np.int64), x, None, inbounds=True)) == 0


def test_a_load_stays_in_a_loop_that_may_store_to_its_element():
    @ka.kernel
    def doubling(a, b, n):
        for _ in range(n):
            b[ka.index()] = 2 * a[ka.index()]

    x = np.ones(4, np.int64)
    doubling(with_passes())(x, x, 3, ndrange=4)
    assert x.tolist() == [8] * 4


# Uniformity


def stored(kernel, **options):
    """The level and stride of each value that the kernel stores."""
    uniformity = analyse(kernel, **options)
    values = [store.args[1] for store in nodes(kernel, ir.Store)]
    return [(uniformity.level(value), uniformity.stride(value)) for value in values]


def test_ids_and_their_arithmetic_are_classed():
    def ids(out, n):
        y, x = ka.index()
        values = n + 1, ka.index(ka.Group)[1], y * n, 3 * x - y, x * n, x - ka.index(ka.Local)[1], x * x
        for k, value in enumerate(values):
            out[y, x, k] = value

    kernel = prepared(ids, np.zeros((2, 2, 7), np.int64), 5, ndrange=(2, 2), group=(2, 2))
    uniform, varying = (Level.VECTOR, 0), (Level.VARYING, None)
    linear = [(Level.VARYING, 3), (Level.VARYING, RUN_TIME)]
    assert stored(kernel) == [(Level.LAUNCH, 0), (Level.GROUP, 0), uniform, *linear, uniform, varying]


def test_a_counter_is_uniform_until_it_escapes_a_divergent_loop():
    def search(out, x):
        i, k = ka.index(), 0
        while x[k] < i:
            if x[k] != i - 1:
                pair = np.array([k, x[k]])
                out[i, k % 2] = pair.sum()
            k += 1
        out[i, 1] = k

    kernel = prepared(search, np.zeros((4, 2), np.int64), np.arange(4))
    assert stored(kernel) == [(Level.LAUNCH, 0), (Level.VARYING, None)]
    assert analyse(kernel).diverges(nodes(kernel, ir.Loop)[0])


# Types


@pytest.mark.needs_pass("require-types")
@both_ways
def test_float64_is_refused_only_where_it_is_needed(options):
    @ka.kernel
    def scale(x, is_needed):
        i = ka.index()
        ratio = i / len(x)
        x[i] *= ratio if is_needed else 0.5

    types = ki.Capabilities().types
    bound, x = scale(with_passes(types=types, **options)), np.ones(4, np.float32)
    bound(x, None, ndrange=4)
    assert x.tolist() == [0.5] * 4
    with pytest.raises(ki.CompileError, match=r"(?s)float64.*ratio = i / len\(x\)"):
        bound(x, "yes", ndrange=4)


def test_a_python_float_argument_beside_a_short_float_needs_no_float64():
    @ka.kernel
    def scale(x, factor):
        x[ka.index()] *= factor

    x = np.full(2, 3, ka.bfloat16)
    scale(with_passes(types=ki.BASE_TYPES | ki.dtypes("float16")))(x, 0.1, ndrange=2)
    assert (x == ka.bfloat16(3) * 0.1).all()


def test_a_length_that_is_used_is_on_the_side_of_the_limit_that_was_tested():
    def inside(out, x, y):
        i = ka.index()
        if (length := np.hypot(x[i], y[i])) < 1:
            out[0, i] = length
        is_inside = x[i] != 1 and np.hypot(y[i], x[i]) < 1
        out[1, i] = np.hypot(y[i], x[i]) * is_inside

    out, angles = np.zeros((2, 200)), np.linspace(0, 7, 200)
    ka.kernel(inside)(with_passes(target=Target(math=PLAIN.math)))(
        out, np.cos(angles), np.sin(angles), ndrange=200
    )
    assert (out.max(axis=1) == np.nextafter(1, 0)).all()


def test_a_length_that_is_only_compared_is_computed_only_for_close_calls():
    def inside(out, z):
        out[ka.index()] = abs(z[ka.index()]) <= 5

    kernel = prepared(inside, np.zeros(4, bool), np.array([3 + 4j, 6, 1e-200j, 1e200]))
    assert not {"hypot", "sqrt"} & {getattr(node, "op", None) for node in kernel.body}


def test_a_branch_shares_a_load_with_what_follows_it():
    def damp(out, x, factor):
        i = ka.index()
        value = x[i]
        if value < 0:
            value *= factor[i]
        out[i] = value + factor[i]

    kernel = prepared(damp, np.zeros(4), np.array([1.0, -2, 3, -4]), np.arange(4.0))
    assert len(nodes(kernel, ir.Load)) == 2 and not nodes(kernel, ir.If)


def test_a_load_stays_in_its_branch_if_the_later_one_may_not_be_reached():
    def guarded(out, x):
        i, value = ka.index(), 0.0
        if i < len(x):
            value = x[i]
        if i >= len(x):
            return
        out[i] = value + x[i]

    kernel = prepared(guarded, np.zeros(4), np.arange(2.0), inbounds=True)
    before_branches = itertools.takewhile(lambda node: not isinstance(node, ir.If), kernel.body)
    assert not any(isinstance(node, ir.Load) for node in before_branches)


def test_an_early_load_does_not_hide_a_write_in_the_branch():
    def bump(out, x):
        i = ka.index()
        if i % 2:
            x[i] = x[i] + 10
        out[i] = x[i]

    out = np.zeros(4)
    prepared(bump, out, np.arange(4.0))
    assert out.tolist() == [0, 11, 2, 13]


def test_only_sums_that_may_be_a_negative_zero_start_from_zero():
    def square(out, x):
        out[ka.index()] = x[ka.index()] @ x[ka.index()]

    def product(out, x):
        out[ka.index()] = x[ka.index()] @ x[0]

    for function, count in ((square, 2), (product, 3)):
        kernel = prepared(function, np.zeros(4), np.ones((4, 3)))
        assert sum(node.op == "add" and node.type is ir.F64 for node in nodes(kernel, ir.Op)) == count


def test_a_sum_with_zero_can_be_done_on_the_bits():
    def add_zero(out, x):
        out[ka.index()] = x[ka.index()] + 0

    kernels, x = [], np.float32([-0.0, 0.0, -1.5, -np.inf])
    backend = with_passes(lambda kernel, _: kernels.append(spell_out_sums(kernel)) or kernels[-1])
    ka.kernel(add_zero)(backend)(out := np.ones_like(x), x, ndrange=4)
    assert out.tobytes() == (x + 0).tobytes()
    assert not any(node.op == "add" and node.type.is_float for node in nodes(kernels[0], ir.Op))
