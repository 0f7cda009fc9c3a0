"""Six programs that give a loss, and their inputs. The differentiated arguments come first."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import kernelabstractions as ka

# Seismic waveform inversion, fourth order in space. The cell and the time step are the units.


@ka.kernel
def propagate(after, now, before, speed, sponge):
    i, j = ka.index()
    near = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1]
    far = now[i - 2, j] + now[i + 2, j] + now[i, j - 2] + now[i, j + 2]
    laplacian = 4 / 3 * near - 1 / 12 * far - 5 * now[i, j]
    after[i, j] = sponge[i, j] * (2 * now[i, j] - sponge[i, j] * before[i, j] + speed[i, j] ** 2 * laplacian)


@ka.kernel
def inject(field, sources, amplitudes):
    s = ka.index()
    field[sources[s, 0], sources[s, 1]] += amplitudes[s]


@ka.kernel
def listen(samples, field, receivers):
    r = ka.index()
    samples[r] = field[receivers[r, 0], receivers[r, 1]]


@ka.program
def seismic(speed, sponge, sources, wavelets, receivers, observed):
    backend, (rows, columns) = ka.get_backend(speed), speed.shape
    inside = range(2, rows - 2), range(2, columns - 2)
    before, now, after = np.zeros_like(speed), np.zeros_like(speed), np.zeros_like(speed)
    traces = np.empty_like(observed)
    for t in range(len(wavelets)):
        propagate(backend)(after, now, before, speed, sponge, ndrange=inside)
        inject(backend)(after, sources, wavelets[t], ndrange=len(sources))
        listen(backend)(traces[t], after, receivers, ndrange=len(receivers))
        before, now, after = now, after, before
    return 0.5 * ((traces - observed) ** 2).sum()


def _survey(rng, side, steps):
    """Shots and stations all over the map. The front of a lone wave is subnormal, which only XLA flushes."""

    def lattice(first):
        places = np.mgrid[first : side - 4 : 48, first : side - 4 : 48]
        return np.ascontiguousarray(places.reshape(2, -1).T, np.int32)

    line, sources, receivers = np.arange(side), lattice(12), lattice(28)
    speed = 0.4 + 0.05 * np.outer(np.sin(line / 17), np.cos(line / 23))
    edge = np.exp(-((0.03 * np.maximum(10 - np.minimum(line, line[::-1]), 0)) ** 2))
    phase = (np.pi * (np.arange(steps)[:, None] - rng.uniform(30, 60, len(sources))) / 30) ** 2
    ricker = (1 - 2 * phase) * np.exp(-np.minimum(phase, 30))
    observed = 0.1 * rng.normal(size=(steps, len(receivers)))
    return speed, np.outer(edge, edge), sources, ricker, receivers, observed


# The moving least squares material point method, for a neo-Hookean block on a sticky floor.
# The cell, the time step and a particle's mass are the units.

GRAVITY = 0.002
LEAST_MASS = 1e-4


def _spline(position):
    """The first of the 3 x 3 nodes round a particle, the way from there to it, and each axis's weights."""
    corner = np.floor(position - 0.5)
    f = position - corner
    weights = 0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2
    return int(corner[0]), int(corner[1]), f, weights


@ka.kernel
def to_grid(momentum, mass, x, v, C, F, stiffness):
    p = ka.index()
    i, j, f, w = _spline(x[p])
    one = np.eye(2, dtype=F.dtype)
    strain = (one + C[p]) @ F[p]
    F[p] = strain
    stress = stiffness[p] * (strain @ strain.T + (np.log(np.linalg.det(strain)) - 1) * one)
    affine = C[p] - 4 * stress
    for a in ka.unroll(range(3)):
        for b in ka.unroll(range(3)):
            weight, way = w[a][0] * w[b][1], np.array([a, b], f.dtype) - f
            momentum[i + a, j + b] += weight * (v[p] + affine @ way)
            mass[i + a, j + b] += weight


@ka.kernel
def on_grid(flow, momentum, mass, floor):
    i, j = ka.index()
    if j < floor:
        flow[i, j] = 0
    else:
        flow[i, j] = momentum[i, j] / (mass[i, j] + LEAST_MASS)
        flow[i, j, 1] -= GRAVITY


@ka.kernel
def from_grid(x, v, C, flow):
    p = ka.index()
    i, j, f, w = _spline(x[p])
    velocity, affine = np.zeros(2, v.dtype), np.zeros((2, 2), v.dtype)
    for a in ka.unroll(range(3)):
        for b in ka.unroll(range(3)):
            share = w[a][0] * w[b][1] * flow[i + a, j + b]
            velocity += share
            affine += 4 * np.outer(share, np.array([a, b], f.dtype) - f)
    v[p], C[p] = velocity, affine
    x[p] += velocity


@ka.program
def mpm(velocity, stiffness, start, target, side, steps):
    backend, count = ka.get_backend(start), len(start)
    x, v = start.copy(), velocity.copy()
    C, F = np.zeros((count, 2, 2), x.dtype), np.zeros((count, 2, 2), x.dtype)
    F[:] = np.eye(2)
    flow = np.empty((side, side, 2), x.dtype)
    for _ in range(steps):
        momentum, mass = np.zeros_like(flow), np.zeros((side, side), x.dtype)
        to_grid(backend)(momentum, mass, x, v, C, F, stiffness, ndrange=count)
        on_grid(backend)(flow, momentum, mass, side // 4, ndrange=(side, side))
        from_grid(backend)(x, v, C, flow, ndrange=count)
    return ((x - target) ** 2).mean()


def _block(rng, side, steps):
    """Four particles to a cell, in the middle of the grid."""
    start = side // 4 + (np.mgrid[:side, :side].reshape(2, -1).T + rng.random((side * side, 2))) / 2
    velocity = 0.04 * np.sin(start[:, ::-1] / 5) - [0, 0.02]
    return velocity, rng.uniform(0.03, 0.05, len(start)), start, start + [2, 0], side, steps


# The Greeks of a book of one-year Asian calls under Heston's model, with common random numbers.

LEAST_VARIANCE = 1e-4


@ka.kernel
def walk(payoffs, market, strikes, normals):
    option, path = ka.index()
    spot, rate, variance, reversion, level, wobble, correlation = market[option]
    steps = len(normals)
    dt, rest = 1 / steps, np.sqrt(1 - correlation**2)
    growth = total = 0.0
    for t in range(steps):
        z, other = normals[t, 0, path], normals[t, 1, path]
        floored = max(variance, LEAST_VARIANCE)
        spread = np.sqrt(floored * dt)
        growth += (rate - 0.5 * floored) * dt + spread * z
        variance += reversion * (level - floored) * dt + wobble * spread * (correlation * z + rest * other)
        total += np.exp(growth)
    payoffs[option, path] = np.exp(-rate) * max(spot * total / steps - strikes[option], 0.0)


@ka.program
def greeks(market, strikes, normals):
    payoffs = np.empty((len(market), normals.shape[2]))
    walk(ka.get_backend(market))(payoffs, market, strikes, normals, ndrange=payoffs.shape)
    return payoffs.mean(axis=1).sum()


def _book(rng, options, paths, steps):
    market = [100, 0.03, 0.05, 2, 0.06, 0.25, -0.6] * rng.uniform(0.9, 1.1, (options, 7))
    return market, rng.uniform(90, 110, options), rng.normal(size=(steps, 2, paths))


# Volume rendering. A voxel holds a colour and then a density.

OPAQUE = 0.01


def _trilinear(volume, point):
    corner = np.floor(point)
    (i, j, k), (x, y, z) = corner.astype(np.int32), point - corner

    def along(i, j):
        return (1 - z) * volume[i, j, k] + z * volume[i, j, k + 1]

    near = (1 - y) * along(i, j) + y * along(i, j + 1)
    far = (1 - y) * along(i + 1, j) + y * along(i + 1, j + 1)
    return (1 - x) * near + x * far


@ka.kernel
def march(image, volume, origins, strides, samples):
    ray = ka.index()
    colour, light = np.zeros(3, np.float32), np.float32(1)
    for k in range(samples):
        point = origins[ray] + k * strides[ray]
        if light < OPAQUE or point.min() < 0 or point.max() >= len(volume) - 1:
            break
        voxel = _trilinear(volume, point)
        passed = np.exp(-voxel[3])
        colour += light * (1 - passed) * voxel[:3]
        light *= passed
    image[ray] = colour


@ka.program
def rendering(volume, origins, strides, photo, samples):
    image = np.empty_like(photo)
    march(ka.get_backend(volume))(image, volume, origins, strides, samples, ndrange=len(image))
    return ((image - photo) ** 2).mean()


def _cloud(rng, side, pixels):
    """Rays fan out from one face. Their points are exact in float32, so all sides agree where they leave."""
    volume = rng.random((side, side, side, 4), np.float32)
    bell = np.exp(-4 * np.linspace(-1, 1, side) ** 2)
    volume[..., 3] *= (0.5 + 40 * bell[:, None, None] * bell[:, None] * bell) / side
    screen = np.mgrid[-1 : 1 : pixels * 1j, -1 : 1 : pixels * 1j].reshape(2, -1).T
    origins = np.column_stack([np.zeros(len(screen)), (side - 1) * (0.5 + 0.35 * screen)])
    strides = np.column_stack([np.full(len(screen), 0.5), 0.12 * screen])
    origins, strides = (np.round(4096 * a) / 4096 for a in (origins, strides))
    return volume, origins, strides, rng.random((len(screen), 3)), 2 * side


# Softened gravity between all pairs.

SOFTENING = 0.01
TICK = 0.02


@ka.kernel
def kick(v, x, masses):
    i = ka.index()
    pull = np.zeros(3)
    for j in range(len(x)):
        way = x[j] - x[i]
        square = way @ way + SOFTENING
        pull += masses[j] / (square * np.sqrt(square)) * way
    v[i] += TICK * pull


@ka.program
def nbody(velocity, masses, start, target, steps):
    x, v = start.copy(), velocity.copy()
    for _ in range(steps):
        kick(ka.get_backend(x))(v, x, masses, ndrange=len(x))
        x += TICK * v
    return ((x - target) ** 2).mean()


def _cluster(rng, bodies, steps):
    velocity, start, miss = rng.normal(size=(3, bodies, 3))
    return 0.3 * velocity, rng.uniform(0.5, 1.5, bodies) / bodies, start, start + 0.1 * miss, steps


# The likelihood of a mixture of Gaussians with diagonal covariances, in plain NumPy.


@ka.program
def mixture(logits, means, log_scales, points):
    z = (points[:, None, :] - means) * np.exp(-log_scales)
    scores = logits - log_scales.sum(axis=1) - 0.5 * (z * z).sum(axis=2)
    top = scores.max(axis=1)
    likelihood = top + np.log(np.exp(scores - top[:, None]).sum(axis=1))
    return np.log(np.exp(logits).sum()) - likelihood.mean()


def _clusters(rng, points, components, axes):
    means, log_scales = rng.normal(size=(2, components, axes))
    return rng.normal(size=components), means, 0.2 * log_scales, rng.normal(size=(points, axes))


class Problem(NamedTuple):
    program: Callable
    differentiated: int
    """How many of the arguments."""
    dtype: type
    make: Callable
    sizes: dict[str, tuple[int, ...]]

    @property
    def argnums(self):
        return tuple(range(self.differentiated))

    def args(self, size):
        def cast(arg):
            is_real = isinstance(arg, np.ndarray) and arg.dtype.kind == "f"
            return np.ascontiguousarray(arg, self.dtype) if is_real else arg

        return [*map(cast, self.make(np.random.default_rng(0), *size))]


def _sizes(small, cpu, cuda):
    return {"small": small, "cpu": cpu, "cuda": cuda}


PROBLEMS = {
    "seismic": Problem(seismic, 1, np.float32, _survey, _sizes((64, 150), (400, 500), (1536, 500))),
    "mpm": Problem(mpm, 2, np.float32, _block, _sizes((32, 20), (160, 32), (768, 32))),
    "greeks": Problem(greeks, 1, np.float64, _book, _sizes((2, 200, 50), (8, 4096, 365), (64, 16384, 365))),
    "rendering": Problem(rendering, 1, np.float32, _cloud, _sizes((16, 24), (64, 128), (128, 768))),
    "nbody": Problem(nbody, 2, np.float64, _cluster, _sizes((100, 4), (2560, 8), (16384, 8))),
    "mixture": Problem(
        mixture, 3, np.float64, _clusters, _sizes((500, 32, 8), (250_000, 32, 8), (3_000_000, 32, 8))
    ),
}
