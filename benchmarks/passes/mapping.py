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
