"""The problems under `torch.compile`. Only a step is compiled, since Dynamo would unroll the loop.

A first state asks for a gradient, as the later ones do, so that a step is compiled once.
"""

import numpy as np
import torch
from torch.nn.functional import grid_sample, pad
from torch.utils.checkpoint import checkpoint

from .problems import GRAVITY, LEAST_MASS, LEAST_VARIANCE, OPAQUE, SOFTENING, TICK

VERSION = torch.__version__
compiled = torch.compile(fullgraph=True, dynamic=False)


@compiled
def _propagate(before, now, squared, edge, sources, amplitudes, receivers):
    u = pad(now, (2, 2, 2, 2))
    near = u[1:-3, 2:-2] + u[3:-1, 2:-2] + u[2:-2, 1:-3] + u[2:-2, 3:-1]
    far = u[:-4, 2:-2] + u[4:, 2:-2] + u[2:-2, :-4] + u[2:-2, 4:]
    after = edge * (2 * now - edge * before + squared * (4 / 3 * near - 1 / 12 * far - 5 * now))
    after = after.index_put(sources, amplitudes, accumulate=True)
    return after, after[receivers]


def seismic(speed, sponge, sources, wavelets, receivers, observed):
    edge, squared = sponge[2:-2, 2:-2].contiguous(), speed[2:-2, 2:-2] ** 2
    sources, receivers = (tuple(axis.long() - 2 for axis in places.T) for places in (sources, receivers))
    before, now = (torch.zeros_like(edge, requires_grad=True) for _ in range(2))
    traces = []
    for amplitudes in wavelets:
        after, samples = _propagate(before, now, squared, edge, sources, amplitudes, receivers)
        before, now = now, after
        traces.append(samples)
    return 0.5 * ((torch.stack(traces) - observed) ** 2).sum()


@compiled
def _transfer(x, v, C, F, stiffness, side):
    # Products of 2 x 2 matrices are sums, which fuse, and the particles are the last axis, which coalesces.
    one, node = torch.eye(2, device=x.device)[..., None], torch.arange(9, device=x.device)[:, None]
    nodes = torch.stack([node // 3, node % 3])
    corner = torch.floor(x.detach() - 0.5)
    way = nodes - (x - corner)[:, None]
    weight = torch.where(nodes == 1, 0.75 - way**2, 0.5 * (1.5 - way.abs()) ** 2)
    weight = weight[0] * weight[1]
    i, j = corner.long()[:, None] + nodes
    cells = (i * side + j).flatten()
    F = ((one + C)[:, :, None] * F).sum(1)
    volume = F[0, 0] * F[1, 1] - F[0, 1] * F[1, 0]
    affine = C - 4 * stiffness * ((F[:, None] * F).sum(2) + (volume.log() - 1) * one)
    momentum = weight * (v[:, None] + (affine[:, :, None] * way).sum(1))
    momentum = x.new_zeros(2, side * side).index_add(1, cells, momentum.flatten(1))
    mass = x.new_zeros(side * side).index_add(0, cells, weight.flatten())
    free = torch.arange(side * side, device=x.device) % side >= side // 4
    flow = free * (momentum / (mass + LEAST_MASS) - GRAVITY * one[1])
    share = weight * flow.index_select(1, cells).view(2, 9, -1)
    v = share.sum(1)
    return tuple(part.contiguous() for part in (x + v, v, 4 * (share[:, None] * way).sum(2), F))


def mpm(velocity, stiffness, start, target, side, steps):
    x, v = start.T.contiguous().requires_grad_(), velocity.T.contiguous()
    F = torch.eye(2, device=x.device)[..., None].repeat(1, 1, len(start)).requires_grad_()
    C = torch.zeros_like(F, requires_grad=True)
    for _ in range(steps):
        x, v, C, F = _transfer(x, v, C, F, stiffness, side)
    return ((x.T - target) ** 2).mean()


@compiled
def _walk(growth, variance, total, market, draws, dt):
    (_, rate, _, reversion, level, wobble, correlation), (z, other) = market.T[..., None], draws
    floored = variance.clamp(min=LEAST_VARIANCE)
    spread, shock = (floored * dt).sqrt(), correlation * z + (1 - correlation**2).sqrt() * other
    growth = growth + (rate - 0.5 * floored) * dt + spread * z
    variance = variance + reversion * (level - floored) * dt + wobble * spread * shock
    return growth, variance, total + growth.exp()


def greeks(market, strikes, normals):
    spot, rate, variance = market.T[:3, :, None]
    growth, total = (market.new_zeros(len(market), normals.shape[2]).requires_grad_() for _ in range(2))
    variance, dt = variance.repeat(1, normals.shape[2]), market.new_full((), 1 / len(normals))
    for draws in normals:
        growth, variance, total = _walk(growth, variance, total, market, draws, dt)
    return (torch.exp(-rate) * (spot * total * dt - strikes[:, None]).relu()).mean(1).sum()


@compiled
def rendering(volume, origins, strides, photo, samples):
    # All samples at once, as radiance fields are trained. Rays that have ended are masked.
    last = len(volume) - 1
    point = origins + torch.arange(samples, device=volume.device)[:, None, None] * strides
    places = (2 / last * point - 1).flip(-1)
    voxel = grid_sample(volume.permute(3, 0, 1, 2)[None], places[None, None], align_corners=True)[0, :, 0]
    density = ((point >= 0) & (point < last)).all(-1) * voxel[3]
    light = torch.exp(density - density.cumsum(0))
    weight = torch.where(light < OPAQUE, 0, light * (1 - torch.exp(-density)))
    return (((weight * voxel[:3]).sum(1).T - photo) ** 2).mean()


def _pull(x, masses):
    ways = [axis - axis[:, None] for axis in x]
    strength = masses * torch.rsqrt(sum(way * way for way in ways) + SOFTENING) ** 3
    return torch.stack([(strength * way).sum(1) for way in ways])


@compiled
def _leap(x, v, masses):
    # Recomputed, or each step would keep arrays of all the pairs.
    v = v + TICK * checkpoint(_pull, x, masses, use_reentrant=False, preserve_rng_state=False)
    return x + TICK * v, v


def nbody(velocity, masses, start, target, steps):
    x, v = start.T.contiguous().requires_grad_(), velocity.T.contiguous()
    for _ in range(steps):
        x, v = _leap(x, v, masses)
    return ((x.T - target) ** 2).mean()


@compiled
def mixture(logits, means, log_scales, points):
    # With the square expanded, the work is one product of matrices.
    precisions = torch.exp(-2 * log_scales)
    offsets = logits - (log_scales + 0.5 * precisions * means**2).sum(1)
    factors = torch.hstack([precisions * means, -0.5 * precisions])
    scores = offsets + torch.hstack([points, points**2]) @ factors.T
    return logits.logsumexp(0) - scores.logsumexp(1).mean()


def forms(name, argnums, args, on):
    """Called from Python, and then as one CUDA graph, which saves the cost of each step's call."""
    args = [torch.from_numpy(arg).to(on) if isinstance(arg, np.ndarray) else arg for arg in args]

    def differentiate():
        leaves = [args[k].detach().requires_grad_() for k in argnums]
        value = globals()[name](*leaves, *args[len(leaves) :])
        return value.detach(), torch.autograd.grad(value, leaves)

    def waited(result):
        getattr(torch, on).synchronize()
        return result

    yield lambda: waited(differentiate())
    if on == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = differentiate()
        yield lambda: waited(graph.replay() or result)


def fetch(tensor):
    return tensor.cpu().numpy()
