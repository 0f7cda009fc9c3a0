"""Smith-Waterman scores, with affine gaps, of reads against the parts of a genome that they may come from."""

from types import SimpleNamespace

import numpy as np

import kernelabstractions as ka

from ...workloads import Sizes

FIELD, IRREGULAR, SIZES, RESULT, NUMBA = "genomics", True, Sizes(10, 2000, 400_000), ("scores", 0), {}
LONGEST, WINDOW, OPEN, EXTEND = 100, 120, 5, 1


@ka.kernel
def align(scores, letters, starts, genome, places):
    r = ka.index()
    above = ka.private(LONGEST, np.int32)
    gap_above = ka.private(LONGEST, np.int32)
    first, length, best = starts[r], starts[r + 1] - starts[r], 0
    for j in range(length):
        above[j] = gap_above[j] = 0
    for i in range(WINDOW):
        letter, diagonal, left, gap_left = genome[places[r] + i], 0, 0, 0
        for j in range(length):
            gap_above[j] = max(gap_above[j] - EXTEND, above[j] - OPEN)
            gap_left = max(gap_left - EXTEND, left - OPEN)
            paired = diagonal + (2 if letters[first + j] == letter else -3)
            left = max(max(paired, 0), max(gap_left, gap_above[j]))
            diagonal, above[j] = above[j], left
            best = max(best, left)
    scores[r] = best


C = """
kernel void align(RANGE1, OUT(int) scores, IN(uchar) letters, IN(int) starts, IN(uchar) genome,
        IN(int) places) {
    INDEX1(r)
    int above[100], gap_above[100], first = starts[r], length = starts[r + 1] - first, best = 0;
    for (int j = 0; j < length; j++) above[j] = gap_above[j] = 0;
    for (int i = 0; i < 120; i++) {
        int letter = genome[places[r] + i], diagonal = 0, left = 0, gap_left = 0;
        for (int j = 0; j < length; j++) {
            gap_above[j] = max(gap_above[j] - 1, above[j] - 5);
            gap_left = max(gap_left - 1, left - 5);
            int paired = diagonal + (letters[first + j] == letter ? 2 : -3);
            left = max(max(paired, 0), max(gap_left, gap_above[j]));
            diagonal = above[j], above[j] = left;
            best = max(best, left);
        }
    }
    scores[r] = best;
}
"""


def make(n):
    rng = np.random.default_rng(0)
    genome, lengths = rng.integers(0, 4, 1 << 20, np.uint8), rng.integers(40, LONGEST + 1, n)
    places = rng.integers(0, len(genome) - WINDOW, n, np.int32)
    starts = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    letters = genome[np.repeat(places + 10 - starts[:-1], lengths) + np.arange(starts[-1])]
    letters[rng.random(len(letters)) < 0.05] = 0
    scores = np.zeros(n, np.int32)
    return SimpleNamespace(n=n, scores=scores, letters=letters, starts=starts, genome=genome, places=places)


def run(launch, d):
    launch(align, (d.n,), d.scores, d.letters, d.starts, d.genome, d.places)
