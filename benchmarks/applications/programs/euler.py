"""The Euler equations by finite volumes, on an unstructured mesh of triangles."""

import math
from types import SimpleNamespace

import numpy as np

import kernelabstractions as ka

from ...workloads import Sizes

FIELD, IRREGULAR, SIZES, RESULT, NUMBA = "aerodynamics", True, Sizes(8, 200, 1400), ("state", 1e-12), {}
GAMMA = 1.4


def flux(rho, mx, my, energy, nx, ny):
    """Through an edge with this normal, and the fastest wave's speed."""
    speed = (mx * nx + my * ny) / rho
    pressure = (GAMMA - 1) * (energy - 0.5 * (mx * mx + my * my) / rho)
    wave = abs(speed) + math.sqrt(GAMMA * pressure / rho * (nx * nx + ny * ny))
    return (
        rho * speed,
        mx * speed + pressure * nx,
        my * speed + pressure * ny,
        (energy + pressure) * speed,
        wave,
    )


@ka.kernel
def advance(new, state, neighbours, normals, dt):
    c = ka.index()
    rho, mx, my, energy = state[c, 0], state[c, 1], state[c, 2], state[c, 3]
    d0 = d1 = d2 = d3 = 0.0
    for edge in range(3):
        nx, ny, other = normals[c, edge, 0], normals[c, edge, 1], neighbours[c, edge]
        if other >= 0:
            r, x, y, e = state[other, 0], state[other, 1], state[other, 2], state[other, 3]
        else:
            across = 2 * (mx * nx + my * ny) / (nx * nx + ny * ny)
            r, x, y, e = rho, mx - across * nx, my - across * ny, energy
        ours, theirs = flux(rho, mx, my, energy, nx, ny), flux(r, x, y, e, nx, ny)
        wave = max(ours[4], theirs[4])
        d0 += ours[0] + theirs[0] - wave * (r - rho)
        d1 += ours[1] + theirs[1] - wave * (x - mx)
        d2 += ours[2] + theirs[2] - wave * (y - my)
        d3 += ours[3] + theirs[3] - wave * (e - energy)
    new[c, 0], new[c, 1], new[c, 2], new[c, 3] = rho - dt * d0, mx - dt * d1, my - dt * d2, energy - dt * d3


C = """
HELPER double flux(const double *u, double nx, double ny, double *f) {
    double speed = (u[1] * nx + u[2] * ny) / u[0];
    double pressure = (1.4 - 1) * (u[3] - 0.5 * (u[1] * u[1] + u[2] * u[2]) / u[0]);
    f[0] = u[0] * speed, f[1] = u[1] * speed + pressure * nx;
    f[2] = u[2] * speed + pressure * ny, f[3] = (u[3] + pressure) * speed;
    return fabs(speed) + sqrt(1.4 * pressure / u[0] * (nx * nx + ny * ny));
}
kernel void advance(RANGE1, OUT(double) next, IN(double) state, IN(int) neighbours, IN(double) normals,
        double dt) {
    INDEX1(c)
    double u[4], w[4], f[4], g[4], change[4] = {0};
    for (int k = 0; k < 4; k++) u[k] = state[4 * c + k];
    for (int edge = 0; edge < 3; edge++) {
        double nx = normals[6 * c + 2 * edge], ny = normals[6 * c + 2 * edge + 1];
        int other = neighbours[3 * c + edge];
        if (other >= 0) {
            for (int k = 0; k < 4; k++) w[k] = state[4 * other + k];
        } else {
            double across = 2 * (u[1] * nx + u[2] * ny) / (nx * nx + ny * ny);
            w[0] = u[0], w[1] = u[1] - across * nx, w[2] = u[2] - across * ny, w[3] = u[3];
        }
        double wave = fmax(flux(u, nx, ny, f), flux(w, nx, ny, g));
        for (int k = 0; k < 4; k++) change[k] += f[k] + g[k] - wave * (w[k] - u[k]);
    }
    for (int k = 0; k < 4; k++) next[4 * c + k] = u[k] - dt * change[k];
}
"""


def make(side):
    """Each square of a grid is two triangles. Their order is shuffled locally, as meshers leave it."""
    rng, n = np.random.default_rng(0), 2 * side * side
    cells = np.pad(np.arange(n).reshape(side, side, 2), ((1, 1), (1, 1), (0, 0)), constant_values=-1)
    lower = [cells[1:-1, 1:-1, 1], cells[:-2, 1:-1, 1], cells[1:-1, :-2, 1]]
    upper = [cells[1:-1, 1:-1, 0], cells[2:, 1:-1, 0], cells[1:-1, 2:, 0]]
    neighbours = np.array([lower, upper]).transpose(2, 3, 0, 1).reshape(n, 3)
    outward = np.array([[1.0, 1], [-1, 0], [0, -1]])
    normals = np.tile([outward, -outward], (n // 2, 1, 1))
    order = (np.arange(n) + 256 * rng.random(n)).argsort()
    renumbered = np.append(order.argsort(), -1)[neighbours[order]].astype(np.int32)
    state = np.where((order < n // 3)[:, None], [1.0, 0, 0, 2.5], [0.125, 0, 0, 0.25])
    return SimpleNamespace(n=n, state=state, spare=state, neighbours=renumbered, normals=normals[order])


def run(launch, d):
    for _ in range(4):
        launch(advance, (d.n,), d.spare, d.state, d.neighbours, d.normals, np.float64(0.03))
        launch(advance, (d.n,), d.state, d.spare, d.neighbours, d.normals, np.float64(0.03))
