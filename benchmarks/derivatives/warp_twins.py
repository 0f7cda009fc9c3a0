"""The problems on Warp's tape, on cpu, where it has one thread.

Its gradients are wrong where an array is overwritten, or where a loop of run-time length carries more
than a sum. So each state has a place of its own, in arrays that are allocated before the timing.
"""

import numpy as np
import warp as wp

from .problems import GRAVITY, LEAST_MASS, LEAST_VARIANCE, OPAQUE, SOFTENING, TICK

wp.config.log_level = wp.LOG_WARNING
wp.set_device("cpu")

VERSION = wp.__version__
f64 = wp.float64


def _given(array, dtype=None, varies=False):
    return wp.array(array, dtype=dtype or wp.dtype_from_numpy(array.dtype), requires_grad=varies)


def _states(shape, dtype):
    return wp.zeros(shape, dtype=dtype, requires_grad=True)


@wp.kernel
def _propagate(u: wp.array3d[float], t: int, speed: wp.array2d[float], sponge: wp.array2d[float]):
    a, b = wp.tid()
    i, j = a + 2, b + 2
    near = u[t, i - 1, j] + u[t, i + 1, j] + u[t, i, j - 1] + u[t, i, j + 1]
    far = u[t, i - 2, j] + u[t, i + 2, j] + u[t, i, j - 2] + u[t, i, j + 2]
    here, c, edge = u[t, i, j], speed[i, j], sponge[i, j]
    laplacian = 4.0 / 3.0 * near - 1.0 / 12.0 * far - 5.0 * here
    u[t + 1, i, j] = edge * (2.0 * here - edge * u[t - 1, i, j] + c * c * laplacian)


@wp.kernel
def _inject(u: wp.array3d[float], t: int, sources: wp.array2d[int], wavelets: wp.array2d[float]):
    s = wp.tid()
    u[t + 2, sources[s, 0], sources[s, 1]] += wavelets[t, s]


@wp.kernel
def _misfit(
    loss: wp.array[f64], u: wp.array3d[float], receivers: wp.array2d[int], observed: wp.array2d[float]
):
    t, r = wp.tid()
    miss = u[t + 2, receivers[r, 0], receivers[r, 1]] - observed[t, r]
    loss[0] += f64(0.5 * miss * miss)


def seismic(loss, speed, *data):
    sponge, sources, wavelets, receivers, observed = map(_given, data)
    u, speed = _states((len(wavelets) + 2, *speed.shape), float), _given(speed, varies=True)

    def forward():
        for t in range(len(wavelets)):
            wp.launch(_propagate, [n - 4 for n in speed.shape], [u, t + 1, speed, sponge])
            # It adds a constant, which has no adjoint.
            wp.launch(_inject, len(sources), [u, t, sources, wavelets], record_tape=False)
        wp.launch(_misfit, observed.shape, [loss, u, receivers, observed])

    return forward, [speed]


@wp.func
def _spline(f: float):
    return wp.vec3(0.5 * (1.5 - f) * (1.5 - f), 0.75 - (f - 1.0) * (f - 1.0), 0.5 * (f - 0.5) * (f - 0.5))


@wp.kernel
def _to_grid(
    grid: wp.array2d[wp.vec3],
    new_F: wp.array[wp.mat22],
    x: wp.array[wp.vec2],
    v: wp.array[wp.vec2],
    C: wp.array[wp.mat22],
    F: wp.array[wp.mat22],
    stiffness: wp.array[float],
):
    p = wp.tid()
    position, velocity, one = x[p], v[p], wp.identity(2, float)
    i, j = int(position[0] - 0.5), int(position[1] - 0.5)
    f = position - wp.vec2(float(i), float(j))
    across, up = _spline(f[0]), _spline(f[1])
    strain = (one + C[p]) @ F[p]
    new_F[p] = strain
    stress = stiffness[p] * (strain @ wp.transpose(strain) + (wp.log(wp.determinant(strain)) - 1.0) * one)
    affine = C[p] - 4.0 * stress
    for a in range(3):
        for b in range(3):
            momentum = velocity + affine @ (wp.vec2(float(a), float(b)) - f)
            wp.atomic_add(grid, i + a, j + b, across[a] * up[b] * wp.vec3(momentum[0], momentum[1], 1.0))


@wp.kernel
def _on_grid(flow: wp.array2d[wp.vec2], grid: wp.array2d[wp.vec3], floor: int):
    i, j = wp.tid()
    if j >= floor:
        node = grid[i, j]
        flow[i, j] = wp.vec2(node[0], node[1]) / (node[2] + LEAST_MASS) - wp.vec2(0.0, GRAVITY)


@wp.kernel
def _from_grid(
    new_x: wp.array[wp.vec2],
    v: wp.array[wp.vec2],
    C: wp.array[wp.mat22],
    x: wp.array[wp.vec2],
    flow: wp.array2d[wp.vec2],
):
    p = wp.tid()
    position = x[p]
    i, j = int(position[0] - 0.5), int(position[1] - 0.5)
    f = position - wp.vec2(float(i), float(j))
    across, up = _spline(f[0]), _spline(f[1])
    velocity, affine = wp.vec2(), wp.mat22()
    for a in range(3):
        for b in range(3):
            share = across[a] * up[b] * flow[i + a, j + b]
            velocity = velocity + share
            affine = affine + 4.0 * wp.outer(share, wp.vec2(float(a), float(b)) - f)
    v[p] = velocity
    C[p] = affine
    new_x[p] = position + velocity


@wp.kernel
def _distance(loss: wp.array[f64], x: wp.array[wp.vec2], target: wp.array[wp.vec2]):
    p = wp.tid()
    loss[0] += f64(wp.length_sq(x[p] - target[p])) / f64(2 * x.shape[0])


def mpm(loss, velocity, stiffness, start, target, side, steps):
    count, stiffness, target = len(start), _given(stiffness, varies=True), _given(target, wp.vec2)
    firsts = start, velocity, np.zeros((count, 2, 2)), np.tile(np.eye(2), (count, 1, 1))
    x, v, C, F = (
        [_given(first, dtype, varies=True), *(_states(count, dtype) for _ in range(steps))]
        for first, dtype in zip(firsts, (wp.vec2, wp.vec2, wp.mat22, wp.mat22))
    )
    grids = [(_states((side, side), wp.vec3), _states((side, side), wp.vec2)) for _ in range(steps)]

    def forward():
        for t, (grid, flow) in enumerate(grids):
            grid.zero_()
            wp.launch(_to_grid, count, [grid, F[t + 1], x[t], v[t], C[t], F[t], stiffness])
            wp.launch(_on_grid, (side, side), [flow, grid, side // 4])
            wp.launch(_from_grid, count, [x[t + 1], v[t + 1], C[t + 1], x[t], flow])
        wp.launch(_distance, count, [loss, x[steps], target])

    return forward, [v[0], stiffness]


@wp.kernel
def _walk(states: wp.array3d[wp.vec3d], market: wp.array2d[f64], normals: wp.array2d[wp.vec2d]):
    option, path = wp.tid()
    rate, reversion, level = market[option, 1], market[option, 3], market[option, 4]
    wobble, correlation = market[option, 5], market[option, 6]
    steps = normals.shape[1]
    dt, rest = f64(1.0) / f64(steps), wp.sqrt(f64(1.0) - correlation * correlation)
    states[option, path, 0] = wp.vec3d(f64(0.0), market[option, 2], f64(0.0))
    for t in range(steps):
        state, z = states[option, path, t], normals[path, t]
        floored = wp.max(state[1], f64(LEAST_VARIANCE))
        spread = wp.sqrt(floored * dt)
        growth = state[0] + (rate - f64(0.5) * floored) * dt + spread * z[0]
        change = reversion * (level - floored) * dt + wobble * spread * (correlation * z[0] + rest * z[1])
        states[option, path, t + 1] = wp.vec3d(growth, state[1] + change, state[2] + wp.exp(growth))


@wp.kernel
def _pay(loss: wp.array[f64], states: wp.array3d[wp.vec3d], market: wp.array2d[f64], strikes: wp.array[f64]):
    option, path = wp.tid()
    steps = states.shape[2] - 1
    last = states[option, path, steps]
    payoff = wp.max(market[option, 0] * last[2] / f64(steps) - strikes[option], f64(0.0))
    loss[0] += wp.exp(-market[option, 1]) * payoff / f64(states.shape[1])


def greeks(loss, market, strikes, normals):
    items = len(market), normals.shape[2]
    states, market = _states((*items, len(normals) + 1), wp.vec3d), _given(market, varies=True)
    # One thread takes a path at a time, so a path's numbers lie together.
    strikes, normals = _given(strikes), _given(normals.transpose(2, 0, 1).copy(), wp.vec2d)

    def forward():
        wp.launch(_walk, items, [states, market, normals])
        wp.launch(_pay, items, [loss, states, market, strikes])

    return forward, [market]


@wp.func
def _trilinear(volume: wp.array3d[wp.vec4], point: wp.vec3):
    i, j, k = int(point[0]), int(point[1]), int(point[2])
    x, y, z = point[0] - float(i), point[1] - float(j), point[2] - float(k)
    near = (1.0 - y) * ((1.0 - z) * volume[i, j, k] + z * volume[i, j, k + 1])
    near = near + y * ((1.0 - z) * volume[i, j + 1, k] + z * volume[i, j + 1, k + 1])
    far = (1.0 - y) * ((1.0 - z) * volume[i + 1, j, k] + z * volume[i + 1, j, k + 1])
    far = far + y * ((1.0 - z) * volume[i + 1, j + 1, k] + z * volume[i + 1, j + 1, k + 1])
    return (1.0 - x) * near + x * far


@wp.kernel
def _march(
    image: wp.array[wp.vec3],
    lights: wp.array2d[float],
    volume: wp.array3d[wp.vec4],
    origins: wp.array[wp.vec3],
    strides: wp.array[wp.vec3],
):
    ray = wp.tid()
    origin, stride, last = origins[ray], strides[ray], float(volume.shape[0] - 1)
    lights[ray, 0] = 1.0
    # A ray that has ended leaves its later lights at zero, which stands in for `break`.
    for k in range(lights.shape[1] - 1):
        light = lights[ray, k]
        if light >= OPAQUE:
            point = origin + float(k) * stride
            if wp.min(point) >= 0.0 and wp.max(point) < last:
                voxel = _trilinear(volume, point)
                passed = wp.exp(-voxel[3])
                image[ray] += light * (1.0 - passed) * wp.vec3(voxel[0], voxel[1], voxel[2])
                lights[ray, k + 1] = light * passed


@wp.kernel
def _compare(loss: wp.array[f64], image: wp.array[wp.vec3], photo: wp.array[wp.vec3]):
    ray = wp.tid()
    loss[0] += f64(wp.length_sq(image[ray] - photo[ray])) / f64(3 * image.shape[0])


def rendering(loss, volume, origins, strides, photo, samples):
    origins, strides, photo = (_given(array, wp.vec3) for array in (origins, strides, photo))
    volume, rays = _given(volume, wp.vec4, varies=True), len(photo)
    image, lights = _states(rays, wp.vec3), _states((rays, samples + 1), float)

    def forward():
        image.zero_()
        lights.zero_()
        wp.launch(_march, rays, [image, lights, volume, origins, strides])
        wp.launch(_compare, rays, [loss, image, photo])

    return forward, [volume]


@wp.kernel
def _leap(
    new_x: wp.array[wp.vec3d],
    new_v: wp.array[wp.vec3d],
    x: wp.array[wp.vec3d],
    v: wp.array[wp.vec3d],
    masses: wp.array[f64],
):
    i = wp.tid()
    here, pull = x[i], wp.vec3d()
    # The sum is only used linearly, so it does no harm that the adjoint does not replay the loop.
    for j in range(x.shape[0]):
        way = x[j] - here
        square = wp.dot(way, way) + f64(SOFTENING)
        pull += masses[j] / (square * wp.sqrt(square)) * way
    velocity = v[i] + f64(TICK) * pull
    new_v[i] = velocity
    new_x[i] = here + f64(TICK) * velocity


@wp.kernel
def _miss(loss: wp.array[f64], x: wp.array[wp.vec3d], target: wp.array[wp.vec3d]):
    i = wp.tid()
    loss[0] += wp.length_sq(x[i] - target[i]) / f64(3 * x.shape[0])


def nbody(loss, velocity, masses, start, target, steps):
    count, masses, target = len(start), _given(masses, varies=True), _given(target, wp.vec3d)
    x, v = (
        [_given(first, wp.vec3d, varies=True), *(_states(count, wp.vec3d) for _ in range(steps))]
        for first in (start, velocity)
    )

    def forward():
        for t in range(steps):
            wp.launch(_leap, count, [x[t + 1], v[t + 1], x[t], v[t], masses])
        wp.launch(_miss, count, [loss, x[steps], target])

    return forward, [v[0], masses]


def mixture(loss, logits, means, log_scales, points):
    # The kernels are made for these lengths, since a loop is only right if it is unrolled.
    (components, axes), count = means.shape, len(points)
    row = wp.types.vector(axes, f64)
    unique = wp.kernel(module="unique", module_options={"max_unroll": max(components, axes)})

    @unique
    def prepare(
        offsets: wp.array[f64], inverses: wp.array[row], logits: wp.array[f64], log_scales: wp.array[row]
    ):
        k = wp.tid()
        scales, inverse, total = log_scales[k], row(), f64(0.0)
        for d in range(axes):
            inverse[d] = wp.exp(-scales[d])
        for other in range(components):
            total = total + wp.exp(logits[other])
        inverses[k] = inverse
        offsets[k] = logits[k] - wp.dot(scales, row(f64(1.0))) - wp.log(total)

    @unique
    def score(
        scores: wp.array2d[f64],
        offsets: wp.array[f64],
        inverses: wp.array[row],
        means: wp.array[row],
        points: wp.array[row],
    ):
        n, k = wp.tid()
        scores[n, k] = offsets[k] - f64(0.5) * wp.length_sq(wp.cw_mul(points[n] - means[k], inverses[k]))

    @unique
    def add_up(loss: wp.array[f64], scores: wp.array2d[f64]):
        n = wp.tid()
        top, total = f64(-wp.inf), f64(0.0)
        for k in range(components):
            top = wp.max(top, scores[n, k])
        for k in range(components):
            total = total + wp.exp(scores[n, k] - top)
        loss[0] -= (top + wp.log(total)) / f64(scores.shape[0])

    logits, points = _given(logits, varies=True), _given(points, row)
    means, log_scales = _given(means, row, varies=True), _given(log_scales, row, varies=True)
    offsets, inverses = _states(components, f64), _states(components, row)
    scores = _states((count, components), f64)

    def forward():
        wp.launch(prepare, components, [offsets, inverses, logits, log_scales])
        wp.launch(score, scores.shape, [scores, offsets, inverses, means, points])
        wp.launch(add_up, count, [loss, scores])

    return forward, [logits, means, log_scales]


def forms(name, argnums, args, on):
    loss = _states(1, f64)
    forward, leaves = globals()[name](loss, *args)

    def differentiate():
        loss.zero_()
        with wp.Tape() as tape:
            forward()
        tape.backward(loss)
        result = loss.numpy()[0], [leaf.grad.numpy().copy() for leaf in leaves]
        tape.zero()
        return result

    yield differentiate


fetch = np.asarray
