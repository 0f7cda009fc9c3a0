"""The passes for CPUs that choose what fills the lanes."""

import numpy as np

import kernelabstractions as ka

from ..workloads.workload import uniform
from . import gain
from .simd import _case

_ITEMS = 20_000


@ka.kernel
def longest_word(out, ends, lengths):
    line, longest = ka.index(), 0
    for word in range(ends[line], ends[line + 1]):
        longest = max(longest, lengths[word])
    out[line] = longest


@gain("scalar-mapping", longest_word, "cpu")
def _longest_word():
    random = np.random.default_rng(0)
    ends = np.append(0, np.minimum(random.zipf(1.6, _ITEMS), 500).cumsum())
    lengths = random.integers(1, 99, ends[-1])
    return _case(np.maximum.reduceat(lengths, ends[:-1]), ends, lengths)


@ka.kernel
def embed(out, table, tokens, gains):
    i = ka.index()
    for k in range(out.shape[1]):
        out[i, k] = gains[k] * table[tokens[i], k]


@gain("loop-vectorise", embed, "cpu")
def _embed():
    table, gains, tokens = uniform((300, 128)), uniform(128, 1), np.arange(2000) * 7 % 300
    return _case(gains * table[tokens], table, tokens, gains, ndrange=len(tokens))


@ka.kernel
def depths(out, parents):
    node, depth = ka.index(), 0
    while parents[node] != node:
        node, depth = parents[node], depth + 1
    out[ka.index()] = depth


@gain("timed-mapping", depths, "cpu")
def _depths():
    """Nearly all nodes are roots, which no compiler could know."""
    nodes = np.arange(10 * _ITEMS)
    is_deep = nodes % 16 == 15
    depth = np.where(is_deep, nodes // 16 % 8, 0)
    return _case(depth, np.where(depth > 0, nodes - 16, nodes))


@ka.kernel
def basket(out, starts, goods, prices):
    i, total = ka.index(), 0
    for k in range(starts[i], starts[i + 1]):
        total ^= prices[goods[k]]
    out[i] = total


@gain("early-exits", basket, "cpu")
def _basket():
    starts, goods = np.arange(_ITEMS + 1) * 24, np.arange(24 * _ITEMS, dtype=np.int32) * 31 % 1000
    prices = np.arange(1000) ** 2
    return _case(np.bitwise_xor.reduceat(prices[goods], starts[:-1]), starts, goods, prices)


@ka.kernel
def payments(out, debts):
    """How many it takes to clear a debt, if each is a little more than 1."""
    left, count = debts[ka.index()], 0
    while left > 0:
        left, count = left - 1 - np.exp(-np.log(1 + left)) / 1000, count + 1
    out[ka.index()] = count


@gain("lane-refilling", payments, "cpu")
def _payments():
    counts = np.random.default_rng(0).geometric(0.05, _ITEMS // 4)
    return _case(counts, counts - 0.5)


@ka.kernel
def household_payments(out, debts):
    i, count = ka.index(), 0
    for k in range(debts.shape[1]):
        left = debts[i, k]
        while left > 0:
            left, count = left - 1 - np.exp(-np.log(1 + left)) / 1000, count + 1
    out[i] = count


@gain("loop-flattening", household_payments, "cpu")
def _household_payments():
    counts = np.random.default_rng(0).geometric(0.05, (128, 40))
    return _case(counts.sum(axis=1), counts - 0.5)


@ka.kernel
def tariff(out, ages, ends, items, weights):
    """Customers come in order of age, and each decade has its own list of terms."""
    i, total = ka.index(), np.float32(0)
    decade = int(ages[i] / 10)
    for k in range(ends[decade], ends[decade + 1]):
        total += weights[items[k]] * ages[i]
    out[i] = total


@gain("waterfall", tariff, "cpu")
def _tariff():
    ages, ends, weights = np.sort(uniform(_ITEMS)) * 99, np.arange(11) * 40, uniform(500, 1)
    items = np.arange(400) * 7 % 500
    totals = np.add.reduceat(weights[items], ends[:-1])[(ages / 10).astype(int)]
    return _case(totals * ages, ages, ends, items, weights)


@gain("look-ahead", basket, "cpu")
def _catalogue():
    random = np.random.default_rng(0)
    starts, prices = np.append(0, random.integers(1, 12, 2 * _ITEMS).cumsum()), np.arange(1 << 23)
    goods = random.integers(0, len(prices), starts[-1])
    return _case(np.bitwise_xor.reduceat(goods, starts[:-1]), starts, goods, prices)
