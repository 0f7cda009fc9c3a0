"""Which checks go, which guards come, and what is narrowed, for kernels as users write them."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import kernelabstractions as ka
from kernelabstractions_debug import with_passes
from kernelcompiler import ir
from kernelcompiler.passes.lower import lower_integers
from kernelcompiler.passes.narrow import exact_ops, narrow


class Compiled:
    """Launches a function on the interpreter, and keeps each version's IR and example."""

    def __init__(self, function, *passes, **options):
        self.versions = []
        self.kernel = ka.kernel(**options)(function)
        self.backend = with_passes(*passes, self.keep)

    def keep(self, kernel, example):
        ir.validate(kernel)
        self.versions.append((kernel, example))
        return kernel

    def __call__(self, *args, ndrange, workgroupsize=None):
        self.kernel(self.backend, workgroupsize)(*args, ndrange=ndrange)
        return self

    def compile(self, *args, ndrange):
        self.kernel(self.backend).inspect(*args, ndrange=ndrange, stage="ir")
        return self

    def nodes(self, kind=ir.Node):
        return [node for node in ir.walk(self.versions[-1][0].body) if isinstance(node, kind)]

    @property
    def checks(self):
        return len(self.nodes(ir.Check | ir.Index))

    @property
    def comparisons(self):
        """How many guards on numbers do more than see that a Python int fits in 64 bits."""
        guards = [guard for guard in self.versions[-1][1].guards.values() if guard.source.kind != "call"]
        return sum(guard.kind == "between" and guard.expected != (ir.I64.min, ir.I64.max) for guard in guards)


def numbers(*shape, dtype=np.int64):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def stencil(out, a):
    i, j, k = ka.index()
    out[i, j, k] = (
        a[i - 1, j, k] + a[i + 1, j, k] + a[i, j - 1, k] + a[i, j + 1, k] + a[i, j, k - 1] + a[i, j, k + 1]
    )


def guarded(out, a):
    i = ka.index()
    if 0 < i < len(a) - 1:
        out[i] = a[i - 1] + a[i + 1]


def early_return(out, a):
    i = ka.index()
    if i == 0 or i >= len(a):
        return
    out[i] = a[i - 1] + a[i]


def clamped(out, a):
    i = ka.index()
    for d in range(-2, 3):
        out[i] += a[min(max(i + d, 0), len(a) - 1)]


def periodic(out, a):
    i, n = ka.index(), len(out)
    out[i] = a[(i - 1) % n] + a[i + 1 if i + 1 < n else 0] + a[i - 1 if i != 0 else n - 1] + a[-1]


def masked(out, a):
    i = ka.index()
    out[i] = a[a[i] & 7] + a[i // 2] + a[i >> 2] + a[i & ~3] + a[abs(i - 3)]


def flat(out, a):
    i = ka.index()
    rows = len(a) // 4
    for j in range(rows):
        out[i] += a[(i % 4) * rows + j]


def triangle(out, a):
    i = ka.index()
    for j in range(i + 1, len(a)):
        out[i] += a[j] * a[j - i - 1]


def strided(out, a):
    i = ka.index()
    for j in range(i, len(a), len(out)):
        out[i] += a[j]
    for j in range(len(a) - 1, -1, -3):
        out[i] += a[j]


def binary_search(out, a):
    i, low, high = ka.index(), 0, len(a)
    while low < high:
        middle = (low + high) // 2
        if a[middle] < i:
            low = middle + 1
        else:
            high = middle
    out[i] = low


def scan_back(out, a):
    i = ka.index()
    j = i - 1
    while j >= 0 and a[j] > 2:
        j -= 1
    out[i] = a[j + 1]


def sliced(out, a):
    i = ka.index()
    out[i] = a[1:-1][i] + a[::-1][i]


def in_python(function, out, a, monkeypatch):
    for i in range(len(out)):
        monkeypatch.setattr(ka, "index", lambda i=i: i)
        function(out, a)
    monkeypatch.undo()
    return out


PROVABLE = [
    guarded,
    early_return,
    clamped,
    periodic,
    masked,
    flat,
    triangle,
    strided,
    binary_search,
    scan_back,
    sliced,
]


@pytest.mark.parametrize("function", PROVABLE)
def test_no_check_and_no_wide_control_is_left(function, monkeypatch):
    run = Compiled(function, narrow)
    for size in (8, 13):
        out, a = np.zeros(size, np.int64), numbers(size + 4)
        run(out, a, ndrange=size)
        assert out.tolist() == in_python(function, np.zeros_like(out), a, monkeypatch).tolist()
    assert (run.checks, len(run.versions)) == (0, 1)
    assert {node.args[0].type for node in run.nodes(ir.Load | ir.Store | ir.For)} == {ir.I32}


@pytest.mark.parametrize("function", PROVABLE)
def test_guards_stop_exactly_where_python_fails(function, monkeypatch):
    def outcome(compute):
        try:
            return compute(np.zeros(9, np.int64)).tolist()
        except (IndexError, ZeroDivisionError) as error:
            return type(error)

    run = Compiled(function, narrow)
    for length in range(13, -1, -1):
        a = numbers(length)
        expected = outcome(lambda out, a=a: in_python(function, out, a, monkeypatch))
        monkeypatch.undo()
        assert outcome(lambda out, a=a: run(out, a, ndrange=len(out)) and out) == expected, length


def test_a_stencil_needs_few_guards():
    out, a = np.zeros((4, 5, 6), np.int64), numbers(4, 5, 6)
    run = Compiled(stencil)(out, a, ndrange=tuple(range(1, n - 1) for n in a.shape))
    assert (out[1:-1, 1:-1, 1:-1] == 6 * a[1:-1, 1:-1, 1:-1]).all()
    assert run.checks == 0
    assert run.comparisons <= 9


def test_the_linear_index_of_four_axes_needs_no_check():
    def number(out):
        out[ka.index(ka.Global, ka.Linear)] = ka.index(ka.Global, ka.Linear)

    run = Compiled(number)
    for shape in [(3, 2, 5, 7), (2, 9, 1, 3)]:
        out = np.zeros(np.prod(shape), np.int64)
        assert run(out, ndrange=shape).checks == 0
        assert (out == np.arange(len(out))).all()
    assert len(run.versions) == 1


def test_a_tree_sum_has_no_checks():
    def tree_sum(out, a):
        tile, lane = ka.localmem(8, np.int64), ka.index(ka.Local)
        tile[lane] = a[ka.index()] if ka.index() < len(a) else 0
        stride = 4
        while stride > 0:
            ka.barrier()
            if lane < stride:
                tile[lane] += tile[lane + stride]
            stride //= 2
        if lane == 0:
            out[ka.index(ka.Group)] = tile[0]

    out = np.zeros(3, np.int64)
    run = Compiled(tree_sum, narrow, padding="run")(out, numbers(20), ndrange=20, workgroupsize=8)
    assert (out.tolist(), run.checks) == ([28, 92, 70], 0)


def test_sums_of_bytes_are_narrow_while_they_must_fit():
    def window(out, image, radius):
        i, total, bright = ka.index(), 0, 0
        for y in range(-radius, radius + 1):
            for x in range(i - radius, i + radius + 1):
                total += image[y % len(image), x % image.shape[1]]
                if image[0, x % image.shape[1]] > 100:
                    bright += 1
        out[i] = total // 9 + bright

    run, out, image = Compiled(window, narrow), np.zeros(2, np.int32), np.full((3, 3), 255, np.uint8)
    assert run(out, image, 1, ndrange=2).checks == 0
    assert out.tolist() == [264, 264]
    assert {node.type for node in run.nodes(ir.Read)} == {ir.I32}
    assert ir.I64 in {node.type for node in run.compile(out, image, 1500, ndrange=2).nodes(ir.Read)}


def test_a_byte_indexes_256_bins_unchecked():
    def histogram(bins, data):
        ka.atomic_add(bins, data[ka.index()], 1)

    run, data = Compiled(histogram), np.array([0, 255, 255], np.uint8)
    assert run(np.zeros(256, np.int32), data, ndrange=3).checks == 0
    with pytest.raises(IndexError):
        run(np.zeros(255, np.int32), data, ndrange=3)
    assert not run.nodes(ir.Index), "a byte is never negative, so a plain check does"


def shift(out, a, offset):
    i = ka.index()
    out[i] = a[i + offset]


def test_a_launch_that_breaks_an_assumption_is_checked():
    run, out, a = Compiled(shift), np.zeros(4, np.int64), numbers(6)
    for offset in (0, 1, 2):
        assert run(out, a, offset, ndrange=4).checks == 0
    assert len(run.versions) == 1
    run(out, a, -2, ndrange=4)
    assert out.tolist() == [4, 5, 0, 1]
    for arguments in [(a, 3), (a, -7), (a, 2**63 - 2), (a, -(2**63)), (a[:0], 0), (a, 2**32)]:
        with pytest.raises(IndexError):
            run(out, *arguments, ndrange=4)


def test_a_checked_version_does_not_capture_good_launches():
    run, out, a = Compiled(shift), np.zeros(4, np.int64), numbers(6)
    with pytest.raises(IndexError):
        run(out, a, 3, ndrange=4)
    assert run(out, a, 2, ndrange=4).checks == 0


def test_seeds_and_counters_do_not_recompile():
    def noise(out, seed, step):
        i = ka.index()
        if step % 2 and step > 5:
            out[i] = ((seed + i) * 0x2545F4914F6CDD1D >> 7) % 1000 + seed % 3

    run, rng = Compiled(noise, narrow), np.random.default_rng(0)
    for step in range(-3, 30):
        run(np.zeros(4, np.int64), int(rng.integers(-(2**63), 2**63)) >> step % 60, step, ndrange=4)
    assert len(run.versions) == 1


def test_dividing_by_a_product_of_arguments_multiplies():
    def planes(out, a):
        i = ka.index()
        out[i] = i // (a.shape[0] * a.shape[1])

    run, out = Compiled(planes, narrow, lambda kernel, _: lower_integers(kernel)), np.zeros(30, np.int64)
    for shape in [(2, 3), (1, 1), (7, 1)]:
        assert run(out, numbers(*shape), ndrange=30).checks == 0
        assert (out == np.arange(30) // np.prod(shape)).all()
    ops = {(node.op, node.type) for node in run.nodes(ir.Op)}
    assert ("mulhi", ir.U32) in ops and not {op for op, _ in ops} & {"quot", "rem"}
    with pytest.raises(ZeroDivisionError):
        run(out, numbers(0, 3), ndrange=30)


def test_huge_launches_and_far_elements_stay_wide():
    def copy(out, a):
        out[ka.index()] = a[ka.index()]

    run, byte = Compiled(copy, narrow), np.zeros(1, np.uint8)

    def widths(length, stride, items):
        view = as_strided(byte, (length,), (stride,))
        run.compile(view, view, ndrange=items)
        return run.versions[-1][0].extents[0].type, run.nodes(ir.Load)[0].args[0].type

    assert widths(1000, 2, 1000) == (ir.I32, ir.I32)
    assert widths(1000, -(2**22), 1000) == (ir.I32, ir.I64)
    assert widths(2**31, 2, 2**31) == (ir.I64, ir.I64)


def test_offsets_that_cannot_overflow_are_found():
    def mark(kernel, example):
        found.update(exact_ops(kernel, example))
        return kernel

    found, a = set(), numbers(4, 5, 6)
    run = Compiled(stencil, narrow, mark)(a.copy(), a, ndrange=(range(1, 3), range(1, 4), range(1, 5)))
    assert {node.args[0] for node in run.nodes(ir.Load | ir.Store)} <= found


def test_arrays_of_one_length_share_a_check_until_their_lengths_differ():
    def pair(out, where, a, b):
        out[ka.index()] = a[where[ka.index()]] + b[where[ka.index()]]

    out, where = numbers(2), np.array([-1, 2])
    compiled = Compiled(pair)(out, where, numbers(4), numbers(4), ndrange=2)
    assert (out.tolist(), compiled.checks) == ([6, 4], 1)
    compiled(out, where, numbers(4), numbers(3), ndrange=2)
    assert (out.tolist(), compiled.checks) == ([5, 4], 2)


def test_an_index_that_can_only_wrap_is_not_checked():
    def previous(out, a):
        out[ka.index()] = a[ka.index() - 2]

    compiled = Compiled(previous)(out := numbers(4), numbers(4), ndrange=4)
    assert (out.tolist(), compiled.checks) == ([2, 3, 0, 1], 0)
    with pytest.raises(IndexError):
        compiled(out, numbers(1), ndrange=1)


def test_a_step_that_is_known_at_launch_leaves_no_check():
    def strided(out, a, b):
        for k in range(ka.index(), len(a), len(out)):
            out[ka.index()] += a[k] * b[k]

    assert Compiled(strided)(numbers(3), numbers(10), numbers(11), ndrange=3).checks == 0


def test_scores_that_start_as_python_ints_stay_in_32_bits():
    def peak(out, scores):
        level = best = 0
        for k in range(len(scores)):
            level = max(level - 2, scores[k], 0)
            best = max(best, level)
        out[ka.index()] = best

    out, scores = np.zeros(1, np.int32), np.int32([5, 2**31 - 1, -(2**31)])
    compiled = Compiled(peak, narrow)(out, scores, ndrange=1)
    assert (out[0], compiled.checks) == (2**31 - 1, 0)
    assert {node.type for node in compiled.nodes(ir.Read)} == {ir.I32}


def test_an_invariant_load_that_the_launch_shows_safe_is_made_with_no_test():
    def spread(out, x, counts):
        i, total = ka.index(), 0
        for k in range(counts[i]):
            total += x[k, 0] * x[i, 1]
        out[i] = total

    compiled = Compiled(spread)(out := numbers(3), numbers(3, 2), numbers(3), ndrange=3)
    assert (out.tolist(), compiled.nodes(ir.If)) == ([0, 0, 10], [])


def test_int_of_a_clamped_float_is_checked_on_one_path():
    def sample(out, table, x):
        out[ka.index()] = table[int(min(max(x[ka.index()], 0.0), len(table) - 1.5))]

    compiled = Compiled(sample)(out := numbers(3), numbers(4), np.array([-2, 1.5, 9]), ndrange=3)
    assert (out.tolist(), compiled.nodes(ir.If)) == ([0, 1, 2], [])
    with pytest.raises(ValueError, match="NaN"):
        compiled(out, numbers(4), np.full(3, np.nan), ndrange=3)
