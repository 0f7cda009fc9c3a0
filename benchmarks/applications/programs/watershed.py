"""Finds the pit that each cell of a terrain drains to, by following the steepest way down."""

from types import SimpleNamespace

import numpy as np

import kernelabstractions as ka

from ...workloads import Sizes

FIELD, IRREGULAR, SIZES, RESULT, NUMBA = "hydrology", True, Sizes(20, 1024, 6144), ("basin", 0), {}
DIAGONAL = np.float32(0.5**0.5)


@ka.kernel
def steepest(receiver, height):
    i, j = ka.index()
    rows, columns = height.shape
    best, target = np.float32(0), i * columns + j
    for a in range(max(i - 1, 0), min(i + 2, rows)):
        for b in range(max(j - 1, 0), min(j + 2, columns)):
            slope = height[i, j] - height[a, b]
            if a != i and b != j:
                slope *= DIAGONAL
            if slope > best:
                best, target = slope, a * columns + b
    receiver[i * columns + j] = target


@ka.kernel
def descend(basin, receiver):
    start = ka.index()
    cell = receiver[start]
    while receiver[cell] != cell:
        cell = receiver[cell]
    basin[start] = cell


C = """
kernel void steepest(RANGE2, OUT(int) receiver, IN(float) height) {
    INDEX2(i, j)
    float best = 0, here = height[i * n1 + j];
    int target = i * n1 + j;
    for (int a = max(i - 1, 0); a < min(i + 2, n0); a++)
        for (int b = max(j - 1, 0); b < min(j + 2, n1); b++) {
            float slope = here - height[a * n1 + b];
            if (a != i && b != j) slope *= 0.70710678f;
            if (slope > best) best = slope, target = a * n1 + b;
        }
    receiver[i * n1 + j] = target;
}
kernel void descend(RANGE1, OUT(int) basin, IN(int) receiver) {
    INDEX1(start)
    int cell = receiver[start], next;
    while ((next = receiver[cell]) != cell) cell = next;
    basin[start] = cell;
}
"""


def make(side):
    """A sum of plane waves, the longer the higher."""
    rng, x = np.random.default_rng(0), np.arange(side)
    k, phase = rng.normal(0, 0.04, (2, 24, 1)), rng.uniform(0, 2 * np.pi, (24, 1))
    waves = np.exp(1j * (k[0] * x + phase)) / np.hypot(*k)
    height = (waves.T @ np.exp(1j * k[1] * x)).real.astype(np.float32)
    cells = np.zeros(side * side, np.int32)
    return SimpleNamespace(side=side, height=height, receiver=cells, basin=cells)


def run(launch, d):
    launch(steepest, (d.side, d.side), d.receiver, d.height)
    launch(descend, (d.side**2,), d.basin, d.receiver)
