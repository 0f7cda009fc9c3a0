"""The passes for programs. A case's range is not used."""

import numpy as np

import kernelabstractions as ka

from ..workloads.workload import Case, close, uniform
from . import gain


def _case(program, out, *inputs):
    """What is expected is what the undecorated function leaves in its first argument."""
    expected = out.copy()
    program.function(expected, *(each.copy() for each in inputs))
    return Case((out, *inputs), (), lambda out: close(out, expected))


@ka.program
def advect(u, v, steps):
    for _ in range(steps):
        v[1:] = 0.75 * u[1:] + 0.25 * u[:-1]
        u, v = v, u


@gain("array-unswitching", advect, "cpu", "cuda")
def _advect():
    return _case(advect, *uniform((2, 1 << 20)), np.int64(8))


@ka.program
def symmetrise(out, x, steps):
    u = x * x
    for _ in range(steps):
        u = 0.75 * u + 0.25 * u[::-1]
    out[:] = u


@gain("exchanges", symmetrise, "cpu", "cuda")
def _symmetrise():
    return _case(symmetrise, *uniform((2, 1 << 20)), np.int64(8))


@ka.program
def ranges(out, samples):
    out[:] = samples.max(axis=0) - samples.min(axis=0)


@gain("column-folds", ranges, "cpu", "cuda")
def _ranges():
    samples = uniform((20_000, 200))
    return _case(ranges, np.zeros_like(samples[0]), samples)


@ka.program
def outliers(counts, samples):
    counts[:] = (np.abs(samples - samples.mean(axis=0)) > 3 * samples.std(axis=0)).sum(axis=1)


@gain("repeated-nests", outliers, "cpu")
def _outliers():
    samples = uniform((20_000, 200))
    return _case(outliers, np.zeros_like(samples[:, 0]), samples)


@ka.program
def shares(out, counts):
    weights = np.sqrt(np.abs(counts) / np.abs(counts).max(axis=1, keepdims=True))
    out[:] = weights / weights.sum(axis=1, keepdims=True)


@gain("row-fusion", shares, "cpu")
@gain("array-contraction", shares, "cpu")
def _shares():
    return _case(shares, *uniform((2, 16_384, 300)))


@ka.program
def erode(image):
    image[1:-1, 1:] = np.minimum(np.minimum(image[:-2, 1:], image[2:, 1:]), image[1:-1, :-1])


@gain("lagged-fusion", erode, "cpu")
def _erode():
    return _case(erode, uniform((4000, 2000)))


@ka.kernel
def brighten(out, image):
    out[ka.index()] = min(image[ka.index()] * np.float32(1.5), np.float32(255))


@ka.program
def expose(out, image):
    wide = np.empty(len(image), np.float32)
    brighten(ka.get_backend(image))(wide, image.astype(np.float32), ndrange=len(image))
    out[:] = wide


@gain("launch-copies", expose, "cpu")
def _expose():
    return _case(expose, np.zeros(1 << 22, np.float32), (200 * np.abs(uniform(1 << 22))).astype(np.uint8))
