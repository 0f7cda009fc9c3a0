"""The plain workloads in Numba: `prange` outermost, float32 throughout, no checks, and no fastmath."""

import math

import numba
import numpy as np
from numba import float32, prange

parallel = numba.njit(parallel=True, error_model="numpy")


@parallel
def triad(out, a, b):
    for i in prange(len(out)):
        out[i] = a[i] + float32(3) * b[i]


@parallel
def copy3d(out, a):
    for i in prange(a.shape[0]):
        for j in range(a.shape[1]):
            for k in range(a.shape[2]):
                out[i, j, k] = a[i, j, k]


@parallel
def stencil7(out, a):
    for i in prange(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            for k in range(1, a.shape[2] - 1):
                around = a[i - 1, j, k] + a[i + 1, j, k] + a[i, j - 1, k] + a[i, j + 1, k]
                out[i, j, k] = around + a[i, j, k - 1] + a[i, j, k + 1] - float32(6) * a[i, j, k]


@parallel
def transpose(out, a):
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = a[j, i]


@parallel
def _mandelbrot(out, step, limit):
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            cx, cy = float32(j) * step - float32(2), float32(i) * step - float32(1.5)
            x = y = float32(0)
            count = 0
            while count < limit and x * x + y * y <= float32(4):
                x, y = x * x - y * y + cx, float32(2) * x * y + cy
                count += 1
            out[i, j] = count


def mandelbrot(out, step, limit):
    # Rows differ in cost, so they are handed out a few at a time.
    with numba.parallel_chunksize(4):
        _mandelbrot(out, step, limit)


@numba.njit
def _normal_cdf(x):
    return float32(0.5) * (float32(1) + math.erf(x * float32(0.7071067811865476)))


@parallel
def blackscholes(out, spot, strike, years, rate, volatility):
    for i in prange(len(out)):
        s, k, t = spot[i], strike[i], years[i]
        spread = volatility * math.sqrt(t)
        d1 = (math.log(s / k) + (rate + float32(0.5) * volatility * volatility) * t) / spread
        out[i] = s * _normal_cdf(d1) - k * math.exp(-rate * t) * _normal_cdf(d1 - spread)


@parallel
def nbody(out, x, y, z, mass):
    for i in prange(len(out)):
        xi, yi, zi = x[i], y[i], z[i]
        total = float32(0)
        for j in range(len(mass)):
            dx, dy, dz = x[j] - xi, y[j] - yi, z[j] - zi
            total += mass[j] / np.sqrt(dx * dx + dy * dy + dz * dz + float32(0.01))
        out[i] = total


@parallel
def matmul(out, a, b):
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            total = float32(0)
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            out[i, j] = total
