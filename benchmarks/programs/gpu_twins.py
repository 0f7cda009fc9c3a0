"""The cases under `jax.jit`, with its own loops, and `solve` as CUDA C launched from CuPy."""

import functools

import cupy
import jax
import jax.numpy as jnp
from jax import lax

from . import cases

jax.config.update("jax_enable_x64", True)


def _with_jax(function):
    """The same code, with `jax.numpy` for NumPy."""
    names = {**vars(cases), "np": jnp}
    for name in ("_normal", "_laplacian", function.__name__):
        names[name] = type(function)(getattr(cases, name).__code__, names)
    return names[function.__name__]


def _around(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]


def heat(u, steps):
    return lax.fori_loop(
        0, steps, lambda _, u: u.at[1:-1, 1:-1].add(0.2 * (_around(u) - 4 * u[1:-1, 1:-1])), u
    )


def wave(now, steps):
    def step(_, state):
        before, now = state
        return now, before.at[1:-1].set(
            2 * now[1:-1] - before[1:-1] + 0.25 * (now[2:] - 2 * now[1:-1] + now[:-2])
        )

    return lax.fori_loop(0, steps, step, (now, now))[1]


def reaction(u, v, steps):
    laplacian = _with_jax(cases._laplacian)

    def step(_, state):
        u, v = state
        made = u * v * v
        return u + 0.16 * laplacian(u) - made + 0.035 * (1 - u), v + 0.08 * laplacian(v) + made - 0.1 * v

    return sum(lax.fori_loop(0, steps, step, (u, v)))


def relax(u, source, tolerance):
    def step(state):
        u, _ = state
        new = 0.2 * (_around(u) + source[1:-1, 1:-1])
        return u.at[1:-1, 1:-1].set(new), jnp.abs(new - u[1:-1, 1:-1]).max()

    return lax.while_loop(lambda state: state[1] > tolerance, step, (u, tolerance + 1))[0]


def regression(features, labels, steps):
    def step(_, weights):
        errors = 1 / (1 + jnp.exp(-(features @ weights))) - labels
        return weights - 0.5 * (errors @ features) / len(labels)

    return lax.fori_loop(0, steps, step, jnp.zeros_like(features[0]))


def jitted(case):
    function = globals().get(case.name) or _with_jax(case.function)
    return jax.jit(function, static_argnames=["steps"] * ("steps" in function.__code__.co_varnames))


_SOURCE = r"""
__device__ void add_up(double* total, double value) {
    __shared__ double warps[8];
    for (int step = 16; step; step /= 2) value += __shfl_down_sync(~0u, value, step);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int k = 1; k < 8; k++) value += warps[k];
        atomicAdd(total, value);
    }
}
#define EACH(i) for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256)
extern "C" __global__ void product(int n, double* __restrict__ y, const int* __restrict__ rowptr,
        const int* __restrict__ cols, const double* __restrict__ vals, const double* __restrict__ p,
        double* sums) {
    double curvature = 0;
    EACH(i) {
        double total = 0;
        for (int k = rowptr[i]; k < rowptr[i + 1]; k++) total += vals[k] * p[cols[k]];
        y[i] = total;
        curvature += total * p[i];
    }
    add_up(sums + 1, curvature);
}
extern "C" __global__ void advance(int n, double* __restrict__ x, double* __restrict__ r,
        const double* __restrict__ p, const double* __restrict__ y, double* sums) {
    double alpha = sums[0] / sums[1], squares = 0;
    EACH(i) {
        x[i] += alpha * p[i];
        r[i] -= alpha * y[i];
        squares += r[i] * r[i];
    }
    add_up(sums + 2, squares);
}
extern "C" __global__ void turn(int n, double* __restrict__ p, const double* __restrict__ r,
        const double* sums) {
    double beta = sums[2] / sums[0];
    EACH(i) p[i] = r[i] + beta * p[i];
}
"""
_MOST_STEPS = 1000


@functools.cache
def _kernels():
    return [*map(cupy.RawModule(code=_SOURCE).get_function, ("product", "advance", "turn"))]


def solve(x, b, rowptr, cols, vals, tolerance):
    """The numbers stay on the device, and the host reads one in each step."""
    (product, advance, turn), n = _kernels(), cupy.int32(len(b))
    r, p, y, sums = b.copy(), b.copy(), cupy.empty_like(b), cupy.zeros(2 * _MOST_STEPS + 1)
    sums[0], shape = r @ r, ((min(-(-len(b) // 256), 132 * 16),), (256,))
    while sums[0].item() > tolerance:
        product(*shape, (n, y, rowptr, cols, vals, p, sums))
        advance(*shape, (n, x, r, p, y, sums))
        turn(*shape, (n, p, r, sums))
        sums = sums[2:]
    return x
