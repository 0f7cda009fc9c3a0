"""Predictions of a random forest whose trees are of uneven depth."""

from types import SimpleNamespace

import numpy as np

import kernelabstractions as ka

from ...workloads import Sizes

FIELD, IRREGULAR, SIZES, RESULT = "machine learning", True, Sizes(100, 16_000, 4_000_000), ("scores", 1e-6)
NUMBA = {}
TREES, FEATURES = 48, 20


@ka.kernel
def predict(scores, samples, roots, feature, threshold, left):
    s = ka.index()
    total = np.float32(0)
    for tree in range(len(roots)):
        node = roots[tree]
        while feature[node] >= 0:
            node = left[node] + (samples[s, feature[node]] > threshold[node])
        total += threshold[node]
    scores[s] = total


C = """
kernel void predict(RANGE1, OUT(float) scores, IN(float) samples, IN(int) roots, IN(int) feature,
        IN(float) threshold, IN(int) left) {
    INDEX1(s)
    float total = 0;
    for (int tree = 0; tree < 48; tree++) {
        int node = roots[tree];
        while (feature[node] >= 0) node = left[node] + (samples[s * 20 + feature[node]] > threshold[node]);
        total += threshold[node];
    }
    scores[s] = total;
}
"""


def make(n):
    """A leaf has no feature, and its threshold is its value. Siblings are adjacent."""
    rng, roots, depths, left = np.random.default_rng(0), [], [], []
    for _ in range(TREES):
        roots.append(len(depths))
        depths.append(0)
        while len(left) < len(depths):
            depth = depths[len(left)]
            splits = depth < 4 or (depth < 14 and rng.random() < 0.7)
            left.append(len(depths) if splits else -1)
            depths += [depth + 1] * 2 * splits
    left = np.array(left, np.int32)
    return SimpleNamespace(
        n=n,
        scores=np.zeros(n, np.float32),
        samples=rng.random((n, FEATURES), np.float32),
        roots=np.array(roots, np.int32),
        feature=np.where(left < 0, -1, rng.integers(0, FEATURES, len(left), np.int32)),
        threshold=rng.uniform(0.2, 0.8, len(left)).astype(np.float32),
        left=left,
    )


def run(launch, d):
    launch(predict, (d.n,), d.scores, d.samples, d.roots, d.feature, d.threshold, d.left)
