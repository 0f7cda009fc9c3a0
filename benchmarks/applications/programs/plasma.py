"""An electrostatic particle-in-cell code on a periodic grid."""

from types import SimpleNamespace

import numpy as np

import kernelabstractions as ka

from ...workloads import Sizes

FIELD, IRREGULAR, SIZES, RESULT = "plasma physics", True, Sizes(500, 400_000, 16_000_000), ("v", 1e-9)
NUMBA = {"deposit": {"privatise": ["charge"]}}
CELLS, DT = 128, 0.1


@ka.kernel
def clear(charge, background):
    i, j = ka.index()
    charge[i, j] = background


@ka.kernel
def deposit(charge, x):
    p = ka.index()
    i, j = int(x[p, 0]), int(x[p, 1])
    a, b = x[p, 0] - i, x[p, 1] - j
    up, right = (i + 1) % CELLS, (j + 1) % CELLS
    charge[i, j] += (1 - a) * (1 - b)
    charge[i, right] += (1 - a) * b
    charge[up, j] += a * (1 - b)
    charge[up, right] += a * b


@ka.kernel
def relax(new, phi, charge, scale):
    i, j = ka.index()
    around = phi[i - 1, j] + phi[(i + 1) % CELLS, j] + phi[i, j - 1] + phi[i, (j + 1) % CELLS]
    new[i, j] = 0.25 * (around + scale * charge[i, j])


@ka.kernel
def push(x, v, phi):
    p = ka.index()
    i, j = int(x[p, 0]), int(x[p, 1])
    a, b = x[p, 0] - i, x[p, 1] - j
    up, right = (i + 1) % CELLS, (j + 1) % CELLS
    v[p, 0] -= DT * ((phi[up, j] - phi[i, j]) * (1 - b) + (phi[up, right] - phi[i, right]) * b)
    v[p, 1] -= DT * ((phi[i, right] - phi[i, j]) * (1 - a) + (phi[up, right] - phi[up, j]) * a)
    for axis in range(2):
        moved = x[p, axis] + DT * v[p, axis]
        if moved < 0:
            moved += CELLS
        if moved >= CELLS:
            moved -= CELLS
        x[p, axis] = moved


C = """
#define CELLS 128
#define DT 0.1
#define AT(i, j) [(i) * CELLS + (j)]
#define LOCATE int i = x[2 * p], j = x[2 * p + 1], up = (i + 1) % CELLS, right = (j + 1) % CELLS; \\
    double a = x[2 * p] - i, b = x[2 * p + 1] - j;
kernel void clear(RANGE2, OUT(double) charge, double background) {
    INDEX2(i, j)
    charge AT(i, j) = background;
}
kernel void deposit(RANGE1, OUT(double) charge, IN(double) x) {
    INDEX1(p) LOCATE
    add_double(&charge AT(i, j), (1 - a) * (1 - b));
    add_double(&charge AT(i, right), (1 - a) * b);
    add_double(&charge AT(up, j), a * (1 - b));
    add_double(&charge AT(up, right), a * b);
}
kernel void relax(RANGE2, OUT(double) next, IN(double) phi, IN(double) charge, double scale) {
    INDEX2(i, j)
    double around = phi AT((i + CELLS - 1) % CELLS, j) + phi AT((i + 1) % CELLS, j)
        + phi AT(i, (j + CELLS - 1) % CELLS) + phi AT(i, (j + 1) % CELLS);
    next AT(i, j) = 0.25 * (around + scale * charge AT(i, j));
}
kernel void push(RANGE1, OUT(double) x, OUT(double) v, IN(double) phi) {
    INDEX1(p) LOCATE
    double here = phi AT(i, j), above = phi AT(up, j), beside = phi AT(i, right), far = phi AT(up, right);
    v[2 * p] -= DT * ((above - here) * (1 - b) + (far - beside) * b);
    v[2 * p + 1] -= DT * ((beside - here) * (1 - a) + (far - above) * a);
    for (int axis = 0; axis < 2; axis++) {
        double moved = x[2 * p + axis] + DT * v[2 * p + axis];
        if (moved < 0) moved += CELLS;
        if (moved >= CELLS) moved -= CELLS;
        x[2 * p + axis] = moved;
    }
}
"""


def make(n):
    rng, grid = np.random.default_rng(0), np.zeros((CELLS, CELLS))
    x, v = CELLS * rng.random((n, 2)), rng.normal(size=(n, 2))
    return SimpleNamespace(n=n, x=x, v=v, charge=grid, phi=grid, spare=grid, density=np.float64(n / CELLS**2))


def run(launch, d):
    grid = CELLS, CELLS
    for _ in range(4):
        launch(clear, grid, d.charge, -d.density)
        launch(deposit, (d.n,), d.charge, d.x)
        for _ in range(3):
            launch(relax, grid, d.spare, d.phi, d.charge, 0.01 / d.density)
            launch(relax, grid, d.phi, d.spare, d.charge, 0.01 / d.density)
        launch(push, (d.n,), d.x, d.v, d.phi)
