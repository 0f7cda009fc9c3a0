"""Filtered back-projection of a CT slice."""

from types import SimpleNamespace

import numpy as np

import kernelabstractions as ka

from ...workloads import Sizes

FIELD, IRREGULAR, SIZES, RESULT, NUMBA = "medical imaging", False, Sizes(20, 256, 2048), ("image", 1e-4), {}
F = np.float32
ANGLES, TAPS = 180, 33


@ka.kernel
def sharpen(filtered, sinogram, taps):
    angle, detector = ka.index()
    total = F(0)
    for k in range(TAPS):
        total += taps[k] * sinogram[angle, detector + k]
    filtered[angle, detector] = total


@ka.kernel
def project_back(image, filtered, cosines, sines, middle):
    row, column = ka.index()
    x, y, total = F(column) - middle, F(row) - middle, F(0)
    for angle in range(len(cosines)):
        t = x * cosines[angle] + y * sines[angle] + (middle + middle)
        d = int(t)
        total += filtered[angle, d] + (t - F(d)) * (filtered[angle, d + 1] - filtered[angle, d])
    image[row, column] = total


C = """
kernel void sharpen(RANGE2, OUT(float) filtered, IN(float) sinogram, IN(float) taps) {
    INDEX2(angle, detector)
    float total = 0;
    for (int k = 0; k < 33; k++) total += taps[k] * sinogram[angle * (n1 + 32) + detector + k];
    filtered[angle * n1 + detector] = total;
}
kernel void project_back(RANGE2, OUT(float) image, IN(float) filtered, IN(float) cosines, IN(float) sines,
        float middle) {
    INDEX2(row, column)
    float x = column - middle, y = row - middle, total = 0;
    for (int angle = 0; angle < 180; angle++) {
        float t = x * cosines[angle] + y * sines[angle] + (middle + middle);
        int d = t, at = angle * 2 * n1 + d;
        total += filtered[at] + (t - d) * (filtered[at + 1] - filtered[at]);
    }
    image[row * n1 + column] = total;
}
"""


def make(side):
    angles, offsets = np.linspace(0, np.pi, ANGLES, endpoint=False), np.arange(TAPS) - TAPS // 2
    return SimpleNamespace(
        side=side,
        sinogram=np.random.default_rng(0).random((ANGLES, 2 * side + TAPS - 1), F).cumsum(1) / F(side),
        taps=(2 / (1 - 4 * offsets**2)).astype(F),
        filtered=np.zeros((ANGLES, 2 * side), F),
        image=np.zeros((side, side), F),
        cosines=np.cos(angles).astype(F),
        sines=np.sin(angles).astype(F),
    )


def run(launch, d):
    launch(sharpen, (ANGLES, 2 * d.side), d.filtered, d.sinogram, d.taps)
    launch(project_back, (d.side, d.side), d.image, d.filtered, d.cosines, d.sines, F(d.side / 2))
