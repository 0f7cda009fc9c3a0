"""Pickles kernels of every kind, with the module that the first argument names."""

from __future__ import annotations

import enum
import functools
import importlib
import math
import pickle
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

import kernelabstractions as ka
import kernelinterface as ki

T = TypeVar("T")
ReadOnly = ka.Const[np.ndarray]
OFFSET, TABLE = 0, np.array([5, 6, 7])
shape = threading.Lock()  # It cannot be pickled, and kernels use its name only as an attribute's.
halve, double = (lambda x: x // 2), (lambda x: 2 * x)


class Mode(enum.Enum):
    PLAIN = 1
    NEGATED = 2

    def sign(self):
        return -1 if self is Mode.NEGATED else 1


class Pair(NamedTuple):
    low: int
    high: int = 10

    def width(self):
        return self.high - self.low


@dataclass(frozen=True)
class Scale(Generic[T]):
    factor: T
    shift: int = field(default=1)

    @property
    def squared(self):
        return self.factor**2

    def __call__(self, x):
        return double(x) * self.squared + self.shift

    def launch(self, out):
        """Makes a cycle: the kernel reaches this class, which reaches the kernel."""
        structs(ka.get_backend(out))(out, ndrange=len(out))


@dataclass(frozen=True, slots=True)
class Affine(Scale):
    @staticmethod
    def origin():
        return 100


def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def look_up(i, *, extra=3):
    return TABLE[i] + extra + OFFSET + factorial(3)


@ka.kernel(inbounds=True)
def helpers(out):
    i = ka.index()
    out[i] = look_up(i) + halve(out.shape[0]) + math.floor(0.5)


@ka.kernel
def structs(out):
    i = ka.index()
    out[i] = Mode.NEGATED.sign() * (Scale(3)(i) + Pair(i).width() + Affine(1).origin())


def make_closure(step):
    def times(i):
        return i * step

    add = functools.partial(lambda a, b: a + b, 1)

    @ka.kernel
    def closure(out):
        out[ka.index()] = add(times(ka.index()))

    return closure


def plain(out):
    out[ki.get_global_id().x] = double(ki.get_global_id().x)


@ka.kernel
def writes_const(out: ReadOnly):
    out[0] = 1


@ka.kernel
def overruns(out):
    out[ka.index() + 1] = 1


TEXT = """
def cube(x):
    return x**3
def from_text(out):
    out[ka.index()] = cube(ka.index()) + halve(bias)
"""

if __name__ == "__main__":
    OFFSET, cpu = 1000, ka.backend("cpu")
    kernels = {
        "helpers": helpers,
        "structs": structs,
        "closure": make_closure(7),
        "text": ka.kernel_from_source(TEXT, namespace={"bias": 8, "halve": halve}),
        "bound": make_closure(2)(cpu, None, 3),
        "compiled": ki.compile(cpu, plain, np.zeros(3, np.int64)),
        "function": ka.with_source(lambda x: ka.map(lambda v: look_up(v), x)),
        "writes_const": writes_const,
        "overruns": overruns,
    }
    dumps = importlib.import_module(sys.argv[1]).dumps
    Path("kernels.pickle").write_bytes(pickle.dumps({name: dumps(thing) for name, thing in kernels.items()}))
