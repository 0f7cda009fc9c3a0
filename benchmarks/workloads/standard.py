"""Eight float32 kernels with one item per output."""

import math

import numpy as np

import kernelabstractions as ka

from .workload import Case, Sizes, close, sample, uniform, workload


@ka.kernel
def triad(out, a, b):
    i = ka.index()
    out[i] = a[i] + 3 * b[i]


TRIAD = """
kernel void triad(global float *restrict out, global const float *restrict a,
                  global const float *restrict b, int n) {
    Index i = get_global_id(0);
    SKIP(i >= n);
    out[i] = a[i] + 3 * b[i];
}"""


@workload(triad, Sizes(1000, 2**25, 2**28), TRIAD)
def _triad(n):
    a, b = uniform(n), uniform(n, 1)
    return Case((np.zeros_like(a), a, b), (n,), lambda out: close(out, a + 3 * b), (n,))


@ka.kernel
def copy3d(out, a):
    I = ka.index()
    out[I] = a[I]


COPY3D = """
kernel void copy3d(global float *restrict out, global const float *restrict a, int nz, int ny, int nx) {
    Index x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
    SKIP(x >= nx || y >= ny || z >= nz);
    Index i = (z * ny + y) * nx + x;
    out[i] = a[i];
}"""


@workload(copy3d, Sizes(8, 256, 768), COPY3D)
def _copy3d(n):
    a = uniform((n // 2 + 1, n + 1, n - 1))
    return Case((np.zeros_like(a), a), a.shape, lambda out: np.array_equal(out, a), a.shape)


@ka.kernel
def stencil7(out, a):
    i, j, k = ka.index()
    out[i, j, k] = (
        a[i - 1, j, k] + a[i + 1, j, k] + a[i, j - 1, k] + a[i, j + 1, k] + a[i, j, k - 1] + a[i, j, k + 1]
    ) - 6 * a[i, j, k]


STENCIL7 = """
kernel void stencil7(global float *restrict out, global const float *restrict a, int n) {
    Index x = get_global_id(0) + 1, y = get_global_id(1) + 1, z = get_global_id(2) + 1;
    SKIP(x >= n - 1 || y >= n - 1 || z >= n - 1);
    Index i = (z * n + y) * n + x;
    out[i] = a[i - n * n] + a[i + n * n] + a[i - n] + a[i + n] + a[i - 1] + a[i + 1] - 6 * a[i];
}"""


@workload(stencil7, Sizes(16, 256, 640), STENCIL7)
def _stencil7(n):
    a, inner = uniform((n, n, n)), (slice(1, -1),) * 3

    def check(out):
        around = sum(np.roll(a, shift, axis) for axis in range(3) for shift in (1, -1))
        return close(out[inner], (around - 6 * a)[inner])

    return Case((np.zeros_like(a), a), (range(1, n - 1),) * 3, check, (n,))


@ka.kernel
def transpose(out, a):
    i, j = ka.index()
    out[i, j] = a[j, i]


TRANSPOSE = """
kernel void transpose(global float *restrict out, global const float *restrict a, int n) {
    Index j = get_global_id(0), i = get_global_id(1);
    SKIP(i >= n || j >= n);
    out[i * n + j] = a[j * n + i];
}"""


@workload(transpose, Sizes(50, 4096, 16384), TRANSPOSE)
def _transpose(n):
    a = uniform((n, n))
    return Case((np.zeros_like(a), a), a.shape, lambda out: np.array_equal(out, a.T), (n,))


@ka.kernel
def mandelbrot(out, step, limit):
    i, j = ka.index()
    cx, cy = np.float32(j) * step - 2, np.float32(i) * step - 1.5
    x = y = np.float32(0)
    count = 0
    while count < limit and x * x + y * y <= 4:
        x, y = x * x - y * y + cx, 2 * x * y + cy
        count += 1
    out[i, j] = count


MANDELBROT = """
kernel void mandelbrot(global int *restrict out, float step, int limit, int n) {
    Index j = get_global_id(0), i = get_global_id(1);
    SKIP(i >= n || j >= n);
    float cx = j * step - 2, cy = i * step - 1.5f, x = 0, y = 0;
    int count = 0;
    while (count < limit && x * x + y * y <= 4) {
        float next = x * x - y * y + cx;
        y = 2 * x * y + cy;
        x = next;
        count++;
    }
    out[i * n + j] = count;
}"""


@workload(mandelbrot, Sizes(48, 1024, 8192), MANDELBROT)
def _mandelbrot(n):
    step, limit, rows = np.float32(3 / n), np.int32(256), sample(n, 24)

    def check(out):
        c = (np.arange(n) * step - 2) + 1j * (rows[:, None] * step - 1.5)
        z, count = np.zeros_like(c), np.zeros(c.shape, int)
        for _ in range(limit):
            inside = abs(z) <= 2
            z, count = np.where(inside, z * z + c, z), count + inside
        # Rounding changes the count of some points on the boundary.
        return (out[rows] == count).mean() > 0.99

    return Case((np.zeros((n, n), np.int32), step, limit), (n, n), check, (n,))


def normal_cdf(x):
    return 0.5 * (1 + math.erf(x * 0.7071067811865476))


@ka.kernel
def blackscholes(out, spot, strike, years, rate, volatility):
    i = ka.index()
    s, k, t = spot[i], strike[i], years[i]
    spread = volatility * math.sqrt(t)
    d1 = (math.log(s / k) + (rate + 0.5 * volatility * volatility) * t) / spread
    out[i] = s * normal_cdf(d1) - k * math.exp(-rate * t) * normal_cdf(d1 - spread)


BLACKSCHOLES = """
float normal_cdf(float x) { return 0.5f * (1 + erf(x * 0.70710678f)); }
kernel void blackscholes(global float *restrict out, global const float *restrict spot,
                         global const float *restrict strike, global const float *restrict years,
                         float rate, float volatility, int n) {
    Index i = get_global_id(0);
    SKIP(i >= n);
    float s = spot[i], k = strike[i], t = years[i], spread = volatility * sqrt(t);
    float d1 = (log(s / k) + (rate + 0.5f * volatility * volatility) * t) / spread;
    out[i] = s * normal_cdf(d1) - k * exp(-rate * t) * normal_cdf(d1 - spread);
}"""


@workload(blackscholes, Sizes(1000, 2**22, 2**27), BLACKSCHOLES)
def _blackscholes(n):
    spot, strike, years = 5 + 25 * uniform(n), 1 + 99 * uniform(n, 1), 0.25 + 10 * uniform(n, 2)
    rate, volatility, some = np.float32(0.02), np.float32(0.3), sample(n, 2000)

    def check(out):
        s, k, t = (x[some].astype(float) for x in (spot, strike, years))
        spread, cdf = volatility * np.sqrt(t), np.vectorize(normal_cdf)
        d1 = (np.log(s / k) + (rate + volatility**2 / 2) * t) / spread
        return close(out[some], s * cdf(d1) - k * np.exp(-rate * t) * cdf(d1 - spread))

    return Case((np.zeros_like(spot), spot, strike, years, rate, volatility), (n,), check, (n,))


@ka.kernel
def nbody(out, x, y, z, mass):
    i = ka.index()
    xi, yi, zi = x[i], y[i], z[i]
    total = np.float32(0)
    for j in range(len(mass)):
        dx, dy, dz = x[j] - xi, y[j] - yi, z[j] - zi
        total += mass[j] / math.sqrt(dx * dx + dy * dy + dz * dz + 0.01)
    out[i] = total


NBODY = """
kernel void nbody(global float *restrict out, global const float *restrict x, global const float *restrict y,
                  global const float *restrict z, global const float *restrict mass, int n) {
    Index i = get_global_id(0);
    SKIP(i >= n);
    float xi = x[i], yi = y[i], zi = z[i], total = 0;
    for (int j = 0; j < n; j++) {
        float dx = x[j] - xi, dy = y[j] - yi, dz = z[j] - zi;
        total += mass[j] / sqrt(dx * dx + dy * dy + dz * dz + 0.01f);
    }
    out[i] = total;
}"""


@workload(nbody, Sizes(100, 8192, 2**18), NBODY)
def _nbody(n):
    (x, y, z, mass), some = (uniform(n, seed) for seed in range(4)), sample(n)

    def check(out):
        squares = sum((axis[some, None].astype(float) - axis) ** 2 for axis in (x, y, z))
        return close(out[some], (mass / np.sqrt(squares + 0.01)).sum(1), 1e-3)

    return Case((np.zeros_like(x), x, y, z, mass), (n,), check, (n,))


@ka.kernel
def matmul(out, a, b):
    i, j = ka.index()
    total = np.float32(0)
    for k in range(a.shape[1]):
        total += a[i, k] * b[k, j]
    out[i, j] = total


MATMUL = """
kernel void matmul(global float *restrict out, global const float *restrict a,
                   global const float *restrict b, int n) {
    Index j = get_global_id(0), i = get_global_id(1);
    SKIP(i >= n || j >= n);
    float total = 0;
    for (int k = 0; k < n; k++) total += a[i * n + k] * b[k * n + j];
    out[i * n + j] = total;
}"""


@workload(matmul, Sizes(37, 500, 4000), MATMUL)
def _matmul(n):
    a, b = uniform((n, n)), uniform((n, n), 1)
    return Case((np.zeros_like(a), a, b), a.shape, lambda out: close(out, a @ b), (n,))
