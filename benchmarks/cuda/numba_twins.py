"""The standard workloads in numba-cuda, with float32 kept throughout. It contracts, and checks nothing."""

import math

import numpy as np

from .c_twins import shapes

np.row_stack = np.vstack  # numba-cuda still looks for it.

from numba import cuda, float32, int32  # noqa: E402


@cuda.jit
def triad(out, a, b):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = a[i] + float32(3) * b[i]


@cuda.jit
def copy3d(out, a):
    x, y, z = cuda.grid(3)
    if z < a.shape[0] and y < a.shape[1] and x < a.shape[2]:
        out[z, y, x] = a[z, y, x]


@cuda.jit
def stencil7(out, a):
    x, y, z = cuda.grid(3)
    i, j, k, last = z + 1, y + 1, x + 1, a.shape[0] - 1
    if i < last and j < last and k < last:
        around = a[z, j, k] + a[i + 1, j, k] + a[i, y, k] + a[i, j + 1, k] + a[i, j, x] + a[i, j, k + 1]
        out[i, j, k] = around - float32(6) * a[i, j, k]


@cuda.jit
def transpose(out, a):
    j, i = cuda.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        out[i, j] = a[j, i]


@cuda.jit
def mandelbrot(out, step, limit):
    j, i = cuda.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        cx, cy = float32(j) * step - float32(2), float32(i) * step - float32(1.5)
        x = y = float32(0)
        count = int32(0)
        while count < limit and x * x + y * y <= float32(4):
            x, y = x * x - y * y + cx, float32(2) * x * y + cy
            count = int32(count + 1)
        out[i, j] = count


@cuda.jit(device=True)
def normal_cdf(x):
    return float32(0.5) * (float32(1) + math.erf(x * float32(0.70710678)))


@cuda.jit
def blackscholes(out, spot, strike, years, rate, volatility):
    i = cuda.grid(1)
    if i < out.size:
        s, k, t = spot[i], strike[i], years[i]
        spread = volatility * math.sqrt(t)
        d1 = (math.log(s / k) + (rate + float32(0.5) * volatility * volatility) * t) / spread
        out[i] = s * normal_cdf(d1) - k * math.exp(-rate * t) * normal_cdf(d1 - spread)


@cuda.jit
def nbody(out, x, y, z, mass):
    i = cuda.grid(1)
    if i < out.size:
        xi, yi, zi, total = x[i], y[i], z[i], float32(0)
        for j in range(mass.size):
            dx, dy, dz = x[j] - xi, y[j] - yi, z[j] - zi
            total += mass[j] / math.sqrt(dx * dx + dy * dy + dz * dz + float32(0.01))
        out[i] = total


@cuda.jit
def matmul(out, a, b):
    j, i = cuda.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        total = float32(0)
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        out[i, j] = total


@cuda.jit
def tiled_matmul(out, a, b):
    j, i = cuda.grid(2)
    column, row = cuda.threadIdx.x, cuda.threadIdx.y
    left, right = cuda.shared.array((16, 16), float32), cuda.shared.array((16, 16), float32)
    total = float32(0)
    for start in range(0, a.shape[1], 16):
        left[row, column] = a[i, start + column]
        right[row, column] = b[start + row, j]
        cuda.syncthreads()
        for k in range(16):
            total += left[row, k] * right[k, column]
        cuda.syncthreads()
    out[i, j] = total


@cuda.jit
def tree_sum(out, a):
    at = cuda.threadIdx.x
    partial = cuda.shared.array(256, float32)
    partial[at] = a[cuda.grid(1)]
    cuda.syncthreads()
    stride = 128
    while stride > 0:
        if at < stride:
            partial[at] += partial[at + stride]
        cuda.syncthreads()
        stride //= 2
    if at == 0:
        out[cuda.blockIdx.x] = partial[0]


@cuda.jit
def histogram(out, data):
    i, at = cuda.grid(1), cuda.threadIdx.x
    counts = cuda.shared.array(256, int32)
    counts[at] = 0
    cuda.syncthreads()
    for k in range(64):
        cuda.atomic.add(counts, data[i * 64 + k], 1)
    cuda.syncthreads()
    cuda.atomic.add(out, at, counts[at])


def launchers(workload, case, args):
    if (kernel := globals().get(workload.name)) is None:
        return []
    args = [x if np.isscalar(x) else cuda.as_cuda_array(x, sync=False) for x in args]
    return [lambda shape=shape: kernel[shape](*args) for shape in shapes(case)]
