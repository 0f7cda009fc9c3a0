"""Maxwell's equations on Yee's grid, in a box of varying permittivity."""

from types import SimpleNamespace

import numpy as np

import kernelabstractions as ka

from ...workloads import Sizes

FIELD, IRREGULAR, SIZES, RESULT, NUMBA = "photonics", False, Sizes(8, 96, 384), ("e", 1e-5), {}
COURANT = np.float32(0.5)


@ka.kernel
def update_h(h, e):
    i, j, k = ka.index()
    h[0, i, j, k] -= COURANT * (e[2, i, j + 1, k] - e[2, i, j, k] - e[1, i, j, k + 1] + e[1, i, j, k])
    h[1, i, j, k] -= COURANT * (e[0, i, j, k + 1] - e[0, i, j, k] - e[2, i + 1, j, k] + e[2, i, j, k])
    h[2, i, j, k] -= COURANT * (e[1, i + 1, j, k] - e[1, i, j, k] - e[0, i, j + 1, k] + e[0, i, j, k])


@ka.kernel
def update_e(e, h, factor):
    a, b, c = ka.index()
    i, j, k = a + 1, b + 1, c + 1
    e[0, i, j, k] += factor[i, j, k] * (h[2, i, j, k] - h[2, i, b, k] - h[1, i, j, k] + h[1, i, j, c])
    e[1, i, j, k] += factor[i, j, k] * (h[0, i, j, k] - h[0, i, j, c] - h[2, i, j, k] + h[2, a, j, k])
    e[2, i, j, k] += factor[i, j, k] * (h[1, i, j, k] - h[1, a, j, k] - h[0, i, j, k] + h[0, i, b, k])


C = """
kernel void update_h(RANGE3, OUT(float) h, IN(float) e) {
    INDEX3(i, j, k)
    const int row = n0 + 1, plane = row * row, y = plane * row, z = 2 * y, at = i * plane + j * row + k;
    h[at] -= 0.5f * (e[z + at + row] - e[z + at] - e[y + at + 1] + e[y + at]);
    h[y + at] -= 0.5f * (e[at + 1] - e[at] - e[z + at + plane] + e[z + at]);
    h[z + at] -= 0.5f * (e[y + at + plane] - e[y + at] - e[at + row] + e[at]);
}
kernel void update_e(RANGE3, OUT(float) e, IN(float) h, IN(float) factor) {
    INDEX3(i, j, k)
    const int row = n0 + 2, plane = row * row, y = plane * row, z = 2 * y;
    const int at = (i + 1) * plane + (j + 1) * row + k + 1;
    e[at] += factor[at] * (h[z + at] - h[z + at - row] - h[y + at] + h[y + at - 1]);
    e[y + at] += factor[at] * (h[at] - h[at - 1] - h[z + at] + h[z + at - plane]);
    e[z + at] += factor[at] * (h[y + at] - h[y + at - plane] - h[at] + h[at - row]);
}
"""


def make(side):
    rng, shape = np.random.default_rng(0), (side,) * 3
    e, factor = rng.random((3, *shape), np.float32), COURANT / (1 + rng.random(shape, np.float32))
    return SimpleNamespace(side=side, e=e, h=np.zeros_like(e), factor=factor)


def run(launch, d):
    for _ in range(8):
        launch(update_h, (d.side - 1,) * 3, d.h, d.e)
        launch(update_e, (d.side - 2,) * 3, d.e, d.h, d.factor)
