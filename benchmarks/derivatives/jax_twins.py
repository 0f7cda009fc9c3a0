"""The problems under `jax.jit`. Each takes first what wraps the body of its `scan`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .problems import GRAVITY, LEAST_MASS, LEAST_VARIANCE, OPAQUE, SOFTENING, TICK

jax.config.update("jax_enable_x64", True)

VERSION = jax.__version__
MOST_BYTES = {"cpu": 6 * 2**30, "cuda": 40 * 2**30}
SAMPLES_AT_ONCE = 16


def seismic(wrap, speed, sponge, sources, wavelets, receivers, observed):
    edge, squared = sponge[2:-2, 2:-2], speed[2:-2, 2:-2] ** 2

    def step(state, amplitudes):
        before, now = state
        u = jnp.pad(now, 2)
        near = u[1:-3, 2:-2] + u[3:-1, 2:-2] + u[2:-2, 1:-3] + u[2:-2, 3:-1]
        far = u[:-4, 2:-2] + u[4:, 2:-2] + u[2:-2, :-4] + u[2:-2, 4:]
        after = edge * (2 * now - edge * before + squared * (4 / 3 * near - 1 / 12 * far - 5 * now))
        after = after.at[*(sources.T - 2)].add(amplitudes)
        return (now, after), after[*(receivers.T - 2)]

    rest = jnp.zeros_like(edge)
    return 0.5 * ((lax.scan(wrap(step), (rest, rest), wavelets)[1] - observed) ** 2).sum()


def _stencil(x, y, side):
    """For each of the 3 x 3 nodes round the particles: its number, its weight, and the way to it."""
    i, j = jnp.floor(x - 0.5), jnp.floor(y - 0.5)
    first, fx, fy = i.astype(jnp.int32) * side + j.astype(jnp.int32), x - i, y - j
    wx, wy = ((0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2) for f in (fx, fy))
    return [(first + a * side + b, wx[a] * wy[b], a - fx, b - fy) for a, b in np.ndindex(3, 3)]


def mpm(wrap, velocity, stiffness, start, target, side, steps):
    # Each component is an array of its own, since short axes make XLA's code several times slower on cpu.
    free = jnp.arange(side * side) % side >= side // 4

    def step(state, _):
        (x, y), (u, v), (c0, c1, c2, c3), (f0, f1, f2, f3) = state
        f0, f2 = (1 + c0) * f0 + c1 * f2, c2 * f0 + (1 + c3) * f2
        f1, f3 = (1 + c0) * f1 + c1 * f3, c2 * f1 + (1 + c3) * f3
        k, bulk, shear = 4 * stiffness, jnp.log(f0 * f3 - f1 * f2) - 1, f0 * f2 + f1 * f3
        a0, a1 = c0 - k * (f0 * f0 + f1 * f1 + bulk), c1 - k * shear
        a2, a3 = c2 - k * shear, c3 - k * (f2 * f2 + f3 * f3 + bulk)
        nodes = _stencil(x, y, side)
        mass = across = up = jnp.zeros(side * side, x.dtype)
        for node, weight, dx, dy in nodes:
            mass = mass.at[node].add(weight)
            across = across.at[node].add(weight * (u + a0 * dx + a1 * dy))
            up = up.at[node].add(weight * (v + a2 * dx + a3 * dy))
        across, up = free * across / (mass + LEAST_MASS), free * (up / (mass + LEAST_MASS) - GRAVITY)
        terms = []
        for node, weight, dx, dy in nodes:
            du, dv = weight * across[node], weight * up[node]
            terms.append((du, dv, 4 * du * dx, 4 * du * dy, 4 * dv * dx, 4 * dv * dy))
        u, v, *C = map(sum, zip(*terms))
        return ([x + u, y + v], [u, v], C, [f0, f1, f2, f3]), None

    zero = jnp.zeros_like(stiffness)
    first = [*start.T], [*velocity.T], [zero] * 4, [zero + 1, zero, zero, zero + 1]
    return ((jnp.stack(lax.scan(wrap(step), first, length=steps)[0][0], 1) - target) ** 2).mean()


def greeks(wrap, market, strikes, normals):
    spot, rate, variance, reversion, level, wobble, correlation = market.T[..., None]
    dt, rest = 1 / len(normals), jnp.sqrt(1 - correlation**2)

    def step(state, draws):
        (growth, variance, total), (z, other) = state, draws
        floored = jnp.maximum(variance, LEAST_VARIANCE)
        spread = jnp.sqrt(floored * dt)
        growth += (rate - 0.5 * floored) * dt + spread * z
        variance += reversion * (level - floored) * dt + wobble * spread * (correlation * z + rest * other)
        return (growth, variance, total + jnp.exp(growth)), None

    zeros = jnp.zeros((len(market), normals.shape[2]))
    total = lax.scan(wrap(step), (zeros, zeros + variance, zeros), normals)[0][2]
    return (jnp.exp(-rate) * jnp.maximum(spot * total * dt - strikes[:, None], 0)).mean(1).sum()


def rendering(wrap, volume, origins, strides, photo, samples):
    # Reverse mode refuses `while_loop`, so rays that have ended are masked.
    side, voxels = len(volume), volume.reshape(-1, 4)

    def step(state, ks):
        colour, depth = state
        point = origins + ks[:, None, None] * strides
        inside = ((point >= 0) & (point < side - 1)).all(-1)
        corner = jnp.clip(jnp.floor(point), 0, side - 2)
        f, (i, j, k) = point - corner, jnp.moveaxis(corner.astype(jnp.int32), -1, 0)
        w, voxel = (1 - f, f), 0
        for a, b, c in np.ndindex(2, 2, 2):
            found = voxels.at[((i + a) * side + j + b) * side + k + c].get(mode="promise_in_bounds")
            voxel += (w[a][..., 0] * w[b][..., 1] * w[c][..., 2])[..., None] * found
        density = inside * voxel[..., 3]
        depths = depth + density.cumsum(0)
        light = jnp.exp(density - depths)
        weight = jnp.where(light < OPAQUE, 0, light * (1 - jnp.exp(-density)))
        return (colour + (weight[..., None] * voxel[..., :3]).sum(0), depths[-1]), None

    ks = jnp.arange(samples, dtype=volume.dtype).reshape(-1, SAMPLES_AT_ONCE)
    image = lax.scan(wrap(step), (jnp.zeros_like(photo), jnp.zeros_like(photo[:, 0])), ks)[0][0]
    return ((image - photo) ** 2).mean()


def nbody(wrap, velocity, masses, start, target, steps):
    def step(state, _):
        x, v = state
        ways = [axis - axis[:, None] for axis in x]
        strength = masses * lax.rsqrt(sum(way * way for way in ways) + SOFTENING) ** 3
        v += TICK * jnp.stack([(strength * way).sum(1) for way in ways])
        return (x + TICK * v, v), None

    return ((lax.scan(wrap(step), (start.T, velocity.T), length=steps)[0][0].T - target) ** 2).mean()


def mixture(_, logits, means, log_scales, points):
    # With the square expanded, the work is one product of matrices.
    precisions = jnp.exp(-2 * log_scales)
    offsets = logits - (log_scales + 0.5 * precisions * means**2).sum(1)
    scores = offsets + jnp.hstack([points, points**2]) @ jnp.hstack([precisions * means, -0.5 * precisions]).T
    return jax.nn.logsumexp(logits) - jax.nn.logsumexp(scores, 1).mean()


def forms(name, argnums, args, on):
    """With each step stored, and with each recomputed, where that fits: either may be the faster."""
    device = jax.devices(on)[0]
    arrays = [jax.device_put(arg, device) for arg in args if isinstance(arg, np.ndarray)]
    wraps = [functools.partial(jax.checkpoint, prevent_cse=False)] * (name != "mixture") + [lambda step: step]
    for wrap in wraps:

        def loss(*given, wrap=wrap):
            return globals()[name](wrap, *given, *args[len(given) :])

        compiled = jax.jit(jax.value_and_grad(loss, argnums)).lower(*arrays).compile()
        if compiled.memory_analysis().temp_size_in_bytes < MOST_BYTES[on]:
            yield lambda compiled=compiled: jax.block_until_ready(compiled(*arrays))


fetch = np.asarray
