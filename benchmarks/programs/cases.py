"""Plain NumPy code. Ours is each function under `ka.program`, and CuPy's is the function itself."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import kernelabstractions as ka


def _normal(d):
    k = 1 / (1 + 0.2316419 * np.abs(d))
    series = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    tail = 0.3989422804014327 * np.exp(-0.5 * d * d) * series
    return np.where(d > 0, 1 - tail, tail)


def options(price, strike, years, rate, volatility):
    root = np.sqrt(years)
    d1 = (np.log(price / strike) + (rate + 0.5 * volatility**2) * years) / (volatility * root)
    return price * _normal(d1) - strike * np.exp(-rate * years) * _normal(d1 - volatility * root)


def energy(density, u, v, pressure):
    kinetic = 0.5 * density * (u * u + v * v)
    return kinetic + pressure / 0.4 + 9.81 * density


def heat(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return u


def wave(now, steps):
    before, after = now.copy(), now.copy()
    for _ in range(steps):
        after[1:-1] = 2 * now[1:-1] - before[1:-1] + 0.25 * (now[2:] - 2 * now[1:-1] + now[:-2])
        before, now, after = now, after, before
    return now


def _laplacian(a):
    return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a


def reaction(u, v, steps):
    for _ in range(steps):
        made = u * v * v
        u, v = u + 0.16 * _laplacian(u) - made + 0.035 * (1 - u), v + 0.08 * _laplacian(v) + made - 0.1 * v
    return u + v


def relax(u, source, tolerance):
    change = tolerance + 1
    while change > tolerance:
        new = 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] + source[1:-1, 1:-1])
        change = np.abs(new - u[1:-1, 1:-1]).max()
        u[1:-1, 1:-1] = new
    return u


def regression(features, labels, steps):
    weights = np.zeros_like(features[0])
    for _ in range(steps):
        errors = 1 / (1 + np.exp(-(features @ weights))) - labels
        weights -= 0.5 * (errors @ features) / len(labels)
    return weights


def standardise(table):
    scores = (table - table.mean(axis=0)) / table.std(axis=0)
    return np.sqrt((scores * scores).sum(axis=1))


@ka.kernel
def spmv(y, rowptr, cols, vals, x):
    i, total = ka.index(), 0.0
    for k in range(rowptr[i], rowptr[i + 1]):
        total += vals[k] * x[cols[k]]
    y[i] = total


def solve(x, b, rowptr, cols, vals, tolerance):
    backend = ka.get_backend(x)
    r, p, Ap = b.copy(), b.copy(), np.empty_like(b)
    rr, steps = r @ r, 0
    while rr > tolerance:
        spmv(backend)(Ap, rowptr, cols, vals, p, ndrange=len(b))
        alpha = rr / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        rr, old = r @ r, rr
        p[:] = r + rr / old * p
        steps += 1
    return x


class Case(NamedTuple):
    function: Callable
    size: str
    make: Callable
    """Gives the arguments, from a random generator."""

    @property
    def name(self):
        return self.function.__name__

    def args(self):
        return self.make(np.random.default_rng(0))


def _system(rng, rows):
    """A seven-point stencil, with more on the diagonal."""
    side = round(rows ** (1 / 3))
    cols = np.arange(rows)[:, None] + np.array([-side * side, -side, -1, 0, 1, side, side * side])
    inside = (cols >= 0) & (cols < rows)
    vals = np.broadcast_to([-1, -1, -1, 6.5, -1, -1, -1], cols.shape)[inside]
    rowptr = np.append(0, inside.sum(1).cumsum()).astype(np.int32)
    return np.zeros(rows), rng.random(rows), rowptr, cols[inside].astype(np.int32), vals, 1e-12 * rows


def _sizes(function, make, *sizes):
    return [
        Case(function, " x ".join(f"{n:,}" for n in size), lambda r, n=size: make(r, *n)) for size in sizes
    ]


SOLVERS = _sizes(solve, _system, (3000,), (5_000_000,))
NUMPY_STYLE = [
    *_sizes(options, lambda r, n: (*(1 + r.random((3, n))), 0.02, 0.3), (10_000,), (4_000_000,)),
    *_sizes(energy, lambda r, n: (*r.random((4, n)),), (50_000,), (8_000_000,)),
    *_sizes(heat, lambda r, *n: (r.random(n), 100), (100, 100), (1500, 1500)),
    *_sizes(wave, lambda r, n: (r.random(n), 500), (2000,), (300_000,)),
    *_sizes(reaction, lambda r, *n: (r.random(n), 0.2 * r.random(n), 50), (128, 128), (1000, 1000)),
    *_sizes(relax, lambda r, *n: (np.zeros(n), r.random(n), 1e-9), (70, 70), (1000, 1000)),
    *_sizes(regression, lambda r, n, k: (r.normal(size=(n, k)), r.random(n), 30), (2000, 20), (100_000, 100)),
    *_sizes(standardise, lambda r, *n: (r.random(n),), (5000, 30), (20_000, 700)),
]
