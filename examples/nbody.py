"""Stars that attract each other. Rows of the arrays are small vectors, which live in registers."""

import argparse
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import kernelabstractions as ka

SOFTENING = 0.01
DT = 0.01


class Stars(NamedTuple):
    position: Any
    velocity: Any
    mass: Any


def gravity(d: Any) -> Any:
    """The pull of a unit mass at the offset `d`."""
    squared = d @ d + SOFTENING
    return d / (squared * math.sqrt(squared))


@ka.kernel
def kick(stars: Stars, force: Callable[[Any], Any], dt: float) -> None:
    i = ka.index()
    here = stars.position[i].copy()
    acceleration = np.zeros(3, here.dtype)
    for there, mass in zip(stars.position, stars.mass):
        acceleration += mass * force(there - here)
    stars.velocity[i] += dt * acceleration


@ka.kernel
def drift(stars: Stars, dt: float) -> None:
    i = ka.index()
    stars.position[i] += dt * stars.velocity[i]


def simulate(backend: ka.Backend, start: Stars, steps: int) -> Stars:
    stars = ka.asarray(backend, start, copy=True)
    for _ in range(steps):
        kick(backend)(stars, gravity, DT, ndrange=len(stars.mass))
        drift(backend)(stars, DT, ndrange=len(stars.mass))
    return ka.to_numpy(stars)


def simulate_with_numpy(start: Stars, steps: int) -> Stars:
    position, velocity, mass = start
    for _ in range(steps):
        d = position[None] - position[:, None]
        strength = mass * ((d * d).sum(axis=2) + SOFTENING) ** -1.5
        velocity = velocity + DT * np.einsum("ij,ijk->ik", strength, d)
        position = position + DT * velocity
    return Stars(position, velocity, mass)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--size", type=int, default=1000, help="the number of stars")
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    backend, n = ka.backend(options.backend), options.size

    random = np.random.default_rng(0)
    position = random.standard_normal((n, 3), np.float32)
    start = Stars(position, np.zeros_like(position), random.random(n, np.float32) / n)

    result, expected = simulate(backend, start, options.steps), simulate_with_numpy(start, options.steps)
    np.testing.assert_allclose(result.velocity, expected.velocity, atol=1e-6)
    np.testing.assert_allclose(result.position, expected.position, atol=1e-5)
    print(f"{options.steps} steps of {n} stars on {backend.name} agree with NumPy.")


if __name__ == "__main__":
    main()
