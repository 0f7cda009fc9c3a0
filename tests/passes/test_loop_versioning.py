"""The fast copies of inner loops. tests/compiler/test_loop_versioning_fuzz.py tries them at random."""

import numpy as np
import pytest

import kernelabstractions as ka
from kernelabstractions_debug import with_passes
from kernelcompiler import ir
from kernelcompiler.passes import pipeline
from kernelcompiler.passes.loop_versioning import loop_versioning
from kernelcompiler.passes.narrow import NARROW


class Versioned:
    """A backend that interprets the versioned kernel, and keeps it."""

    def __init__(self, branches=False):
        self.passes, self.backend = [loop_versioning(lambda _: branches), NARROW], with_passes(self.apply)

    def apply(self, kernel, facts):
        self.facts = facts
        self.kernel = pipeline.run(self.passes, kernel, self)
        return self.kernel

    def __call__(self, kernel, out, *args):
        kernel(self.backend)(out, *args, ndrange=len(out))
        ka.synchronize(self.backend)
        return out

    @property
    def fast(self):
        """The nodes of the first loop."""
        return list(
            ir.walk(next(node for node in ir.walk(self.kernel.body) if node.effects.repeats).blocks[0])
        )


@ka.kernel
def row_sums(out, starts, columns, x):
    i, total = ka.index(), 0.0
    for k in range(starts[i], starts[i + 1]):
        total += x[columns[k]]
    out[i] = total


@pytest.mark.needs_pass("loop-versioning")
def test_a_loop_that_only_reads_has_no_branch_and_still_wraps():
    run, x = Versioned(), np.array([1.0, 10, 100])
    out = run(row_sums, np.zeros(4), np.int32([-2, 1, 1, 3, 4]), np.int32([0, 1, -1, 2]), x)
    assert out.tolist() == [201, 0, 110, 100]
    assert not any(node.blocks or node.effects.fails for node in run.fast)


@pytest.mark.needs_pass("loop-versioning")
def test_an_index_that_is_tested_ahead_does_not_wrap_for_a_longer_array():
    @ka.kernel
    def dots(out, starts, a, b):
        i, total = ka.index(), 0.0
        for k in range(starts[i], starts[i + 1]):
            total += a[k] * b[k]
        out[i] = total

    run = Versioned()
    assert run(dots, np.zeros(2), np.int32([-1, 1, 3]), np.ones(3), np.arange(5.0)).tolist() == [4, 3]
    assert "select" not in {getattr(node, "op", None) for node in run.fast}


@pytest.mark.parametrize("branches", [False, True])
@pytest.mark.parametrize(("columns", "message"), [([0, 7], "index 7 .*`x`"), ([0, 1], "index 2 .*`col")])
def test_the_first_error_is_the_one_raised(branches, columns, message):
    with pytest.raises(IndexError, match=message):
        Versioned(branches)(row_sums, np.zeros(1), np.int32([0, 5]), np.int32(columns), np.ones(3))


@pytest.mark.needs_pass("loop-versioning")
def test_a_loop_that_writes_is_tested_at_its_ends_and_keeps_its_writes():
    @ka.kernel
    def scale_rows(out, counts, rows, x):
        i = ka.index()
        for k in range(counts[i]):
            out[i, k] = x[rows[rows[i]], 2 * k]

    run, out, x = Versioned(), np.zeros((1, 4)), np.arange(10.0).reshape(2, 5)
    with pytest.raises(IndexError, match="index 6 "):
        run(scale_rows, out, np.int32([4]), np.int32([1, 1]), x)
    assert out.tolist() == [[5, 7, 9, 0]]
    assert not any(node.effects.fails for node in run.fast)


@pytest.mark.needs_pass("loop-versioning")
@pytest.mark.parametrize("branches", [False, True])
def test_int_of_a_float_that_leads_to_an_index_takes_32_bits(branches):
    @ka.kernel
    def sample(out, places, table):
        i, total = ka.index(), 0.0
        for k in range(len(places)):
            total += table[min(int(places[k, i]), 2)]
        out[i] = total

    run, table = Versioned(branches), np.array([1.0, 10, 100])
    assert run(sample, np.zeros(2), np.array([[0.5, 2.0**40], [1.9, -2.5]]), table).tolist() == [11, 110]
    assert ir.I64 not in {node.type for node in run.fast if isinstance(node, ir.Value)}
    with pytest.raises(ValueError, match="NaN"):
        run(sample, np.zeros(2), np.full((2, 2), np.nan), table)


def test_a_failure_ends_a_loop_that_is_all_but_endless():
    @ka.kernel
    def chase(out, links, steps):
        at = 0
        for _ in range(steps):
            at = links[at]
        out[0] = at

    with pytest.raises(IndexError, match="index 5 "):
        Versioned()(chase, np.zeros(1, np.int64), np.array([1, 5]), 2**62)
