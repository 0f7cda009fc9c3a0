"""On a GPU, an element that many items update gets one atomic operation from each group."""

import numpy as np
import pytest

import kernelabstractions as ka
from kernelabstractions_debug import _memory
from kernelcompiler import ir


@pytest.fixture
def updaters(monkeypatch):
    """The threads that make any."""
    made, plain = set(), _memory._atomic

    def counting(node, *context):
        run = plain(node, *context)
        if node.buffer.space is not ir.Space.GLOBAL or not node.buffer.source:
            return run
        return lambda item, *args: (made.add(item.id), run(item, *args))[1]

    monkeypatch.setattr(_memory, "_atomic", counting)
    return made


@ka.kernel
def statistics(sums, greatest, product, x):
    value = x[ka.index()]
    if value > 2:
        sums[0] += value
        sums[1] += 1
    greatest[0] = max(greatest[0], value)
    product[0] *= 2 * value + 1


def test_totals_of_the_launch(gpu, updaters):
    x = np.random.default_rng(0).integers(0, 100, 1500, np.int32)
    sums, greatest, product = (ka.ones(gpu, n, np.int32) for n in (2, 1, 1))
    statistics(gpu)(sums, greatest, product, ka.asarray(gpu, x), ndrange=len(x))
    assert ka.to_numpy(sums).tolist() == [1 + x[x > 2].sum(), 1 + (x > 2).sum()]
    assert (greatest.item(), product.item()) == (x.max(), np.prod(2 * x + 1, dtype=np.int32))
    assert len(updaters) == np.prod(gpu.launched[-1][1].groups)


@ka.kernel
def row_sums(out, x):
    i, j = ka.index()
    out[i] += x[i, j]


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize(("shape", "most"), [((3, 1100), 40), ((70, 5), 700)])
def test_totals_of_rows(gpu, updaters, shape, most, dtype):
    x, out = np.random.default_rng(0).integers(0, 9, shape).astype(dtype), ka.zeros(gpu, shape[0], dtype)
    row_sums(gpu)(out, ka.asarray(gpu, x), ndrange=shape)
    assert (ka.to_numpy(out) == x.sum(1, dtype=dtype)).all()
    assert len(updaters) <= most


def test_the_host_folds_a_totals_last_level_also_in_a_replay(gpu):
    x = ka.asarray(gpu, np.arange(600, dtype=np.int32))
    for step in range(12):
        x[:1].fill(step)
        gpu.launched.clear()
        assert ka.reduce(np.add, x) == 599 * 300 + step and len(gpu.launched) == 1
