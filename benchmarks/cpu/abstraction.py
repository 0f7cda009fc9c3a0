"""What a dataclass, a lambda and small arrays cost: n-body forces, spelled with and without them."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import kernelabstractions as ka

from .. import harness
from ..harness import figure
from ..workloads.workload import close, sample, uniform


@ka.kernel
def _scalar(force, position, mass, softening):
    i = ka.index()
    x, y, z = position[i, 0], position[i, 1], position[i, 2]
    fx = fy = fz = np.float32(0)
    for j in range(len(mass)):
        dx, dy, dz = position[j, 0] - x, position[j, 1] - y, position[j, 2] - z
        square = dx * dx + dy * dy + dz * dz + softening
        pull = mass[j] / (square * math.sqrt(square))
        fx, fy, fz = fx + pull * dx, fy + pull * dy, fz + pull * dz
    force[i, 0], force[i, 1], force[i, 2] = fx, fy, fz


@dataclass
class _Bodies:
    position: Any
    mass: Any
    softening: float

    def pull(self, j, here, law):
        offset = self.position[j] - here
        return law(self.mass[j], offset @ offset + self.softening) * offset


@ka.kernel
def _composed(force, bodies, law):
    i = ka.index()
    here, total = bodies.position[i].copy(), np.zeros(3, np.float32)
    for j in range(len(bodies.mass)):
        total += bodies.pull(j, here, law)
    force[i] = total


def measure(n: int = 4096) -> dict[str, float]:
    cpu, some = ka.backend("cpu"), sample(n)
    position, mass, softening = uniform((n, 3)), uniform(n, 1), 0.01
    offsets = position - position[some, None].astype(float)
    expected = ((mass / ((offsets**2).sum(2) + softening) ** 1.5)[..., None] * offsets).sum(1)
    spellings = {
        "scalars": (_scalar, position, mass, softening),
        "dataclass, lambda and small arrays": (
            _composed,
            _Bodies(position, mass, softening),
            lambda mass, square: mass / (square * math.sqrt(square)),
        ),
    }
    runs = {}
    for name, (kernel, *args) in spellings.items():
        force = np.zeros_like(position)
        runs[name] = functools.partial(kernel(cpu), force, *args, ndrange=n)
        runs[name]()
        assert close(force[some], expected, 1e-3), name
    # They take turns, because the machine's speed drifts by more than they differ.
    rounds = [[harness.best_time(run, 0.05) for run in runs.values()] for _ in range(10)]
    return dict(zip(runs, map(min, zip(*rounds))))


def study(peers: list[str]) -> str:
    times = harness.isolated(measure)
    rows = [[name, figure(time, 1e3), figure(time / times["scalars"])] for name, time in times.items()]
    return harness.table(["n-body forces, 4096", "ms", "relative time"], rows)
