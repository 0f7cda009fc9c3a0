"""Spreads a radio telescope's visibilities onto a grid, each through an oversampled 7 x 7 window."""

from types import SimpleNamespace

import numpy as np

import kernelabstractions as ka

from ...workloads import Sizes

FIELD, IRREGULAR, SIZES, RESULT = "radio astronomy", True, Sizes(200, 200_000, 4_000_000), ("grid", 1e-9)
NUMBA = {"spread": {"privatise": ["grid"]}}
SIDE, SUPPORT, PHASES = 512, 7, 64


@ka.kernel
def spread(grid, uv, visibility, window):
    s = ka.index()
    row, column = int(uv[s, 0]), int(uv[s, 1])
    down, across = int((uv[s, 0] - row) * PHASES), int((uv[s, 1] - column) * PHASES)
    for i in range(SUPPORT):
        value = visibility[s] * window[down, i]
        for j in range(SUPPORT):
            grid[row + i, column + j] += value * window[across, j]


C = """
#define SIDE 512
#define SUPPORT 7
#define PHASES 64
kernel void spread(RANGE1, OUT(double) grid, IN(double) uv, IN(double) visibility, IN(double) window) {
    INDEX1(s)
    int row = uv[2 * s], column = uv[2 * s + 1];
    int down = (uv[2 * s] - row) * PHASES, across = (uv[2 * s + 1] - column) * PHASES;
    for (int i = 0; i < SUPPORT; i++) {
        double value = visibility[s] * window[down * SUPPORT + i];
        for (int j = 0; j < SUPPORT; j++)
            add_double(&grid[(row + i) * SIDE + column + j], value * window[across * SUPPORT + j]);
    }
}
"""


def make(n):
    """Each baseline draws an arc of 100 samples as the Earth turns, and most baselines are short."""
    rng = np.random.default_rng(0)
    radius = (SIDE / 2 - SUPPORT - 1) * rng.random((n // 100, 1)) ** 2
    angle = rng.uniform(0, 2 * np.pi, radius.shape) + np.linspace(0, 1, 100)
    uv = SIDE / 2 + np.stack([radius * np.cos(angle), 0.7 * radius * np.sin(angle)], -1).reshape(n, 2)
    distance = np.arange(SUPPORT) - SUPPORT // 2 - np.arange(PHASES)[:, None] / PHASES
    window = np.sinc(distance / 1.55) * np.exp(-((distance / 2.52) ** 2))
    return SimpleNamespace(n=n, grid=np.zeros((SIDE, SIDE)), uv=uv, visibility=rng.random(n), window=window)


def run(launch, d):
    launch(spread, (d.n,), d.grid, d.uv, d.visibility, d.window)
