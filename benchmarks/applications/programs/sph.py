"""Smoothed-particle hydrodynamics, over lists of neighbours that differ in length."""

import itertools
import math
from types import SimpleNamespace

import numpy as np

import kernelabstractions as ka

from ...workloads import Sizes

FIELD, IRREGULAR, SIZES, RESULT, NUMBA = "astrophysics", True, Sizes(6, 36, 110), ("v", 1e-10), {}
REACH, MOST = 1.6, 32


@ka.kernel
def find_density(density, x, near, counts):
    p = ka.index()
    total = 1.0
    for k in range(counts[p]):
        q = near[p, k]
        dx, dy, dz = x[p, 0] - x[q, 0], x[p, 1] - x[q, 1], x[p, 2] - x[q, 2]
        inside = 1 - (dx * dx + dy * dy + dz * dz) / (REACH * REACH)
        if inside > 0:
            total += inside * inside * inside
    density[p] = total


@ka.kernel
def accelerate(v, density, x, near, counts, dt):
    p = ka.index()
    ax = ay = az = 0.0
    for k in range(counts[p]):
        q = near[p, k]
        dx, dy, dz = x[p, 0] - x[q, 0], x[p, 1] - x[q, 1], x[p, 2] - x[q, 2]
        r = math.sqrt(dx * dx + dy * dy + dz * dz)
        if r < REACH:
            push = (density[p] + density[q] - 4) * (REACH - r) ** 2 / (density[q] * r)
            ax, ay, az = ax + push * dx, ay + push * dy, az + push * dz
    v[p, 0] += dt * ax
    v[p, 1] += dt * ay
    v[p, 2] += dt * az


@ka.kernel
def drift(x, v, dt):
    p = ka.index()
    for axis in range(3):
        x[p, axis] += dt * v[p, axis]


C = """
#define REACH 1.6
#define OFFSET int q = near[32 * p + k]; \\
    double dx = x[3 * p] - x[3 * q], dy = x[3 * p + 1] - x[3 * q + 1], dz = x[3 * p + 2] - x[3 * q + 2];
kernel void find_density(RANGE1, OUT(double) density, IN(double) x, IN(int) near, IN(int) counts) {
    INDEX1(p)
    double total = 1;
    for (int k = 0; k < counts[p]; k++) {
        OFFSET
        double inside = 1 - (dx * dx + dy * dy + dz * dz) / (REACH * REACH);
        if (inside > 0) total += inside * inside * inside;
    }
    density[p] = total;
}
kernel void accelerate(RANGE1, OUT(double) v, IN(double) density, IN(double) x, IN(int) near,
        IN(int) counts, double dt) {
    INDEX1(p)
    double ax = 0, ay = 0, az = 0;
    for (int k = 0; k < counts[p]; k++) {
        OFFSET
        double r = sqrt(dx * dx + dy * dy + dz * dz);
        if (r < REACH) {
            double push = (density[p] + density[q] - 4) * ((REACH - r) * (REACH - r)) / (density[q] * r);
            ax += push * dx, ay += push * dy, az += push * dz;
        }
    }
    v[3 * p] += dt * ax, v[3 * p + 1] += dt * ay, v[3 * p + 2] += dt * az;
}
kernel void drift(RANGE1, OUT(double) x, IN(double) v, double dt) {
    INDEX1(p)
    for (int k = 3 * p; k < 3 * p + 3; k++) x[k] += dt * v[k];
}
"""


def make(side):
    """A shaken lattice. The lists reach a little further than the kernel does, as Verlet's do."""
    rng, n = np.random.default_rng(0), side**3
    x = np.indices((side,) * 3).reshape(3, n).T + rng.uniform(-0.25, 0.25, (n, 3))
    lattice = np.pad(np.arange(n).reshape(side, side, side), 1, constant_values=-1)
    near, counts = np.zeros((n, MOST), np.int32), np.zeros(n, np.int32)
    for corner in set(itertools.product(range(3), repeat=3)) - {(1, 1, 1)}:
        others = lattice[tuple(slice(start, start + side) for start in corner)].ravel()
        close = np.flatnonzero((others >= 0) & (((x - x[others]) ** 2).sum(1) < (1.05 * REACH) ** 2))
        near[close, counts[close]] = others[close]
        counts[close] += 1
    x = np.ascontiguousarray(x)
    return SimpleNamespace(n=n, x=x, v=np.zeros((n, 3)), density=np.ones(n), near=near, counts=counts)


def run(launch, d):
    dt = np.float64(1e-4)
    for _ in range(3):
        launch(find_density, (d.n,), d.density, d.x, d.near, d.counts)
        launch(accelerate, (d.n,), d.v, d.density, d.x, d.near, d.counts, dt)
        launch(drift, (d.n,), d.x, d.v, dt)
