"""Functions that the tests of both frameworks' operators wrap. Called plainly, each is its own oracle."""

import dataclasses
from typing import NamedTuple

import numpy as np

import kernelabstractions as ka


@ka.kernel
def softmax_rows(y, x):
    i = ka.index()
    e = np.exp(x[i] - x[i].max())
    y[i] = e / e.sum()


def softmax(x):
    y = np.empty_like(x)
    softmax_rows(ka.get_backend(x))(y, x, ndrange=len(x))
    return y


def mixed(x, w, scale, shift):
    """Two arrays, a float and an int in; an array, a number and ints out."""
    y = np.tanh(x * w * scale) + shift
    return y, (y * y).sum(), np.argmax(y, axis=1)


def pooled(x, width):
    rows = len(x) // width
    return x[: rows * width].reshape(rows, width, x.shape[1]).sum(axis=1), np.concatenate((x, 2 * x))


@ka.kernel
def take(y, x, at):
    i = ka.index()
    y[i] = x[at[i]] ** 2


def gathered(x, at):
    y = np.empty(len(at), x.dtype)
    take(ka.get_backend(x))(y, x, at, ndrange=len(at))
    return y


@ka.kernel
def smooth(v, u):
    i = ka.index()
    v[i] = 0.25 * (u[i - 1] + u[(i + 1) % len(u)]) + 0.5 * np.sin(u[i])


def stepped(x, steps):
    """A long loop, which swaps arrays and uses its count."""
    u, v = x.copy(), np.empty_like(x)
    for step in range(steps):
        smooth(ka.get_backend(x))(v, u, ndrange=len(x))
        u, v = v, u
        u += step % 3
    return u


def converged(x, tolerance):
    """A loop and a branch that the data decide."""
    u, v, trips = x.copy(), np.empty_like(x), 0
    while np.abs(u).max() > tolerance:
        smooth(ka.get_backend(x))(v, u, ndrange=len(x))
        if trips % 2 == 0 and v[0] > 0:
            smooth(ka.get_backend(x))(u, v, ndrange=len(x))
        else:
            u[:] = v
        u *= 0.5
        trips += 1
    return u, trips


def delegated(x):
    """NumPy or the device arrays sort and multiply, and a temporary's length depends on the data."""
    return np.sort(x.ravel())[::7], x @ x.T, x[x > 0].sum()


@ka.kernel
def median_rows(y, x):
    i = ka.index()
    y[i] = np.sort(x[i])[x.shape[1] // 2]


def medians(x):
    """Each item has a long temporary."""
    y = np.empty(len(x), x.dtype)
    median_rows(ka.get_backend(x))(y, x, ndrange=len(x))
    return y


@ka.kernel
def claim_slots(y, count, x):
    y[ka.atomic_add(count, 0, 1)] = x[ka.index()]


def shuffled(x):
    """The order of items decides the result."""
    y = np.empty_like(x)
    claim_slots(ka.get_backend(x))(y, np.zeros(1, np.int32), x, ndrange=len(x))
    return y


def views(x):
    y = 2 * x
    return y, y, y[::2], y.T, y[:1], x[1:], x


WEIGHTS = np.array([1.0, 2.0, 4.0], np.float32)


@ka.kernel
def weigh(y, x):
    i = ka.index()
    y[i] = x[i] * WEIGHTS[i % 3]


def weighed(x):
    y = np.empty_like(x)
    weigh(ka.get_backend(x))(y, x, ndrange=len(x))
    return y


@dataclasses.dataclass
class Affine:
    weight: object
    bias: object
    name: str = "affine"


class Pair(NamedTuple):
    first: object
    second: object


def structured(layer, pair, table, *, activation, flip=False, dtype=np.float32):
    y = activation(pair.first * layer.weight + layer.bias) * table["gain"] + table.get("absent", 1)
    y = y[::-1] if flip else y
    return Affine(Pair(y.astype(dtype), pair.second.sum()), None, "out"), [len(y)]
