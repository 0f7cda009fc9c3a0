"""The kernels, their inputs, and what NumPy makes of those. Each writes its first argument."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import kernelabstractions as ka


@ka.kernel
def softmax(y, x):
    i = ka.index()
    row = x[i].astype(np.float32)
    e = np.exp(row - row.max())
    y[i] = e / e.sum()


@ka.kernel
def layernorm(y, x, weight, bias):
    i = ka.index()
    row = x[i].astype(np.float32)
    y[i] = (row - row.mean()) / np.sqrt(row.var() + 1e-5) * weight + bias


@ka.kernel
def cross_entropy(loss, x, labels):
    i = ka.index()
    row = x[i].astype(np.float32)
    top = row.max()
    loss[i] = np.log(np.exp(row - top).sum()) + top - row[labels[i]]


@ka.kernel
def kmeans(sums, x, centres):
    i = ka.index()
    nearest = np.argmin(((centres - x[i]) ** 2).sum(axis=1))
    sums[nearest] += x[i]


@ka.kernel
def csr(y, starts, columns, weights, x):
    i = ka.index()
    a, b = starts[i], starts[i + 1]
    y[i] = weights[a:b] @ x[columns[a:b]]


def numpy_softmax(y, x):
    np.subtract(x, x.max(axis=1, keepdims=True), out=y)
    np.exp(y, out=y)
    y /= y.sum(axis=1, keepdims=True)


def numpy_layernorm(y, x, weight, bias):
    np.subtract(x, x.mean(axis=1, keepdims=True), out=y)
    y /= np.sqrt(np.einsum("ij,ij->i", y, y) / x.shape[1] + 1e-5)[:, None]
    y *= weight
    y += bias


def numpy_cross_entropy(loss, x, labels):
    top = x.max(axis=1)
    e = x - top[:, None]
    loss[:] = np.log(np.exp(e, out=e).sum(axis=1)) + top - x[np.arange(len(x)), labels]


def numpy_kmeans(sums, x, centres):
    """Both halves as products, for BLAS."""
    scores = x @ (-2 * centres.T)
    scores += (centres**2).sum(axis=1)
    sums += (scores.argmin(axis=1) == np.arange(len(centres))[:, None]).astype(x.dtype) @ x


def numpy_csr(y, starts, columns, weights, x):
    terms = x.take(columns)
    terms *= weights
    np.add.reduceat(terms, starts[:-1], out=y)


class Case(NamedTuple):
    kernel: ka.Kernel
    label: str
    make: Callable[[], tuple[Any, ...]]

    @property
    def name(self):
        return self.kernel.__name__

    def items(self, args):
        return len(args[self.kernel is kmeans])

    def with_numpy(self, *args):
        globals()[f"numpy_{self.name}"](*args)

    def verify(self, args, result, who):
        """`args` are as `make` gave them."""
        wide = [a.astype(np.float64) if a.dtype.kind == "f" else a for a in args]
        self.with_numpy(*wide)
        tolerance = (2e-3 if result.itemsize == 2 else 1e-4) * abs(wide[0]).max()
        if not abs(result - wide[0]).max() <= tolerance:
            raise AssertionError(f"{self.name} ({self.label}) is wrong in {who}")


def _normal(shape, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype)


def rows(shape, dtype):
    """The three cases of machine learning."""
    (count, length), label = shape, f"{shape[0]} x {shape[1]}, {np.dtype(dtype)}"

    def labelled():
        labels = np.random.default_rng(1).integers(length, size=count)
        return np.zeros(count, np.float32), _normal(shape, dtype), labels

    def plain():
        return np.zeros(shape, dtype), _normal(shape, dtype)

    return [
        Case(softmax, label, plain),
        Case(layernorm, label, lambda: (*plain(), _normal(length, dtype, 1), _normal(length, dtype, 2))),
        Case(cross_entropy, label, labelled),
    ]


def clusters(points, count):
    def make():
        centres = _normal((count, 128), np.float32, 1)
        x = (
            centres[np.random.default_rng(2).integers(count, size=points)]
            + _normal((points, 128), np.float32) / 2
        )
        return np.zeros_like(centres), x, centres

    return Case(kmeans, f"{points} points, {count} centres", make)


def sparse(label, count, draw):
    def make():
        random = np.random.default_rng(3)
        lengths = draw(random, count)
        starts = np.concatenate([[0], np.cumsum(lengths)])
        near = np.repeat(np.arange(count), lengths) + random.integers(-2000, 2000, starts[-1])
        columns = (near % count).astype(np.int32)
        return np.zeros(count), starts, columns, random.random(starts[-1]), random.random(count)

    return Case(csr, label, make)


ON_CPU = [
    *rows((2048, 1024), np.float32),
    *rows((10000, 200), np.float32),
    clusters(20000, 32),
    clusters(4000, 256),
    sparse("rows of 7", 100_000, lambda random, count: np.full(count, 7)),
    sparse("rows of 27", 100_000, lambda random, count: np.full(count, 27)),
    sparse("rows of 100 to 500", 10_000, lambda random, count: random.integers(100, 500, count)),
    sparse("Zipf lengths", 100_000, lambda random, count: np.minimum(random.zipf(1.7, count), 5000)),
]
ON_CUDA = [
    *rows((65536, 256), np.float32),
    *rows((16384, 1000), np.float32),
    *rows((8192, 4096), np.float32),
    *rows((8192, 4096), np.float16),
    *rows((4096, 16384), np.float16),
    *rows((2048, 32768), np.float32),
    rows((2048, 50257), np.float32)[2],
    rows((2048, 128256), np.float16)[2],
]
