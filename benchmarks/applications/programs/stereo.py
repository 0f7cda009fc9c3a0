"""Depth from two 8-bit images, by matching blocks of their horizontal gradients."""

from types import SimpleNamespace

import numpy as np

import kernelabstractions as ka

from ...workloads import Sizes

FIELD, IRREGULAR, SIZES, RESULT, NUMBA = "computer vision", False, Sizes(48, 384, 3072), ("disparity", 0), {}
BLOCK, SHIFTS, CAP = 7, 32, 63


@ka.kernel
def sobel(edges, image):
    i, j = ka.index()
    left = int(image[i, j]) + 2 * int(image[i + 1, j]) + int(image[i + 2, j])
    right = int(image[i, j + 2]) + 2 * int(image[i + 1, j + 2]) + int(image[i + 2, j + 2])
    edges[i + 1, j + 1] = min(max(right - left, -CAP), CAP) + CAP


@ka.kernel
def match(disparity, left, right):
    i, j = ka.index()
    least, best = 1 << 30, 0
    for shift in range(SHIFTS):
        cost = 0
        for a in range(BLOCK):
            for b in range(BLOCK):
                cost += abs(np.int32(left[i + a, j + b]) - np.int32(right[i + a, j + b + shift]))
        if cost < least:
            least, best = cost, shift
    disparity[i, j] = best


C = """
#define BLOCK 7
#define SHIFTS 32
#define CAP 63
kernel void sobel(RANGE2, OUT(uchar) edges, IN(uchar) image) {
    INDEX2(i, j)
    const int row = n1 + 2, at = i * row + j;
    int left = image[at] + 2 * image[at + row] + image[at + 2 * row];
    int right = image[at + 2] + 2 * image[at + row + 2] + image[at + 2 * row + 2];
    edges[at + row + 1] = clamp(right - left, -CAP, CAP) + CAP;
}
kernel void match(RANGE2, OUT(uchar) disparity, IN(uchar) left, IN(uchar) right) {
    INDEX2(i, j)
    const int row = n0 + BLOCK - 1, at = i * row + j;
    int least = 1 << 30, best = 0;
    for (int shift = 0; shift < SHIFTS; shift++) {
        int cost = 0;
        for (int a = 0; a < BLOCK; a++)
            for (int b = 0; b < BLOCK; b++)
                cost += abs(left[at + a * row + b] - right[at + a * row + b + shift]);
        if (cost < least) least = cost, best = shift;
    }
    disparity[at] = best;
}
"""


def make(side):
    left = np.random.default_rng(0).integers(0, 64, (side, side), np.uint8)
    right = np.stack([np.roll(row, i * SHIFTS // side) for i, row in enumerate(left)])
    blank = dict.fromkeys(("left_edges", "right_edges", "disparity"), np.zeros_like(left))
    return SimpleNamespace(side=side, left=left, right=right, **blank)


def run(launch, d):
    inner, blocks = (d.side - 2,) * 2, d.side - BLOCK + 1
    launch(sobel, inner, d.left_edges, d.left)
    launch(sobel, inner, d.right_edges, d.right)
    launch(match, (blocks, blocks - SHIFTS + 1), d.disparity, d.left_edges, d.right_edges)
