"""PageRank on a graph whose in-degrees follow a power law."""

from types import SimpleNamespace

import numpy as np

import kernelabstractions as ka

from ...workloads import Sizes

FIELD, IRREGULAR, SIZES, RESULT, NUMBA = "networks", True, Sizes(200, 200_000, 4_000_000), ("rank", 1e-12), {}


@ka.kernel
def share(shares, rank, out_degree):
    v = ka.index()
    shares[v] = rank[v] / out_degree[v]


@ka.kernel
def pull(rank, shares, starts, sources, base):
    v = ka.index()
    total = 0.0
    for edge in range(starts[v], starts[v + 1]):
        total += shares[sources[edge]]
    rank[v] = base + 0.85 * total


C = """
kernel void share(RANGE1, OUT(double) shares, IN(double) rank, IN(int) out_degree) {
    INDEX1(v)
    shares[v] = rank[v] / out_degree[v];
}
kernel void pull(RANGE1, OUT(double) rank, IN(double) shares, IN(int) starts, IN(int) sources, double base) {
    INDEX1(v)
    double total = 0;
    for (int edge = starts[v]; edge < starts[v + 1]; edge++) total += shares[sources[edge]];
    rank[v] = base + 0.85 * total;
}
"""


def make(n):
    rng = np.random.default_rng(0)
    degrees = np.minimum(3 * rng.pareto(1.3, n) + 1, 500).astype(np.int32)
    starts = np.concatenate([[0], degrees.cumsum()]).astype(np.int32)
    sources = (n * rng.random(starts[-1]) ** 2).astype(np.int32)
    out_degree = np.maximum(np.bincount(sources, minlength=n), 1).astype(np.int32)
    rank = np.full(n, 1 / n)
    return SimpleNamespace(n=n, rank=rank, shares=rank, starts=starts, sources=sources, out_degree=out_degree)


def run(launch, d):
    for _ in range(5):
        launch(share, (d.n,), d.shares, d.rank, d.out_degree)
        launch(pull, (d.n,), d.rank, d.shares, d.starts, d.sources, np.float64(0.15 / d.n))
