"""Waves in a periodic basin: a shallow-water model on a staggered grid, built from dataclasses.

The structs, their methods and the functions passed between them all compile away.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import kernelabstractions as ka

AXES = range(2)


@dataclass(frozen=True)
class Grid:
    """Heights are at the centres of cells. A velocity is on the face that its cell shares with the next."""

    shape: tuple[int, int]
    spacing: float

    def shifted(self, I: ka.Index, axis: int, by: int) -> ka.Index:
        return (I + by * ka.Index.unit(axis, len(I))) % self.shape

    def mean_on_face(self, field: Any, I: ka.Index, axis: int) -> Any:
        return (field[self.shifted(I, axis, 1)] + field[I]) / 2

    def slope_on_face(self, field: Any, I: ka.Index, axis: int) -> Any:
        return (field[self.shifted(I, axis, 1)] - field[I]) / self.spacing

    def divergence(self, flux: Callable[[ka.Index, int], Any], I: ka.Index) -> Any:
        return sum(flux(I, axis) - flux(self.shifted(I, axis, -1), axis) for axis in AXES) / self.spacing


@dataclass(frozen=True)
class LinearDrag:
    rate: float

    def __call__(self, velocity: Any) -> Any:
        return -self.rate * velocity


@dataclass(frozen=True)
class Model:
    grid: Grid
    height: Any
    velocity: tuple[Any, Any]
    gravity: float = 9.81
    drag: Callable[[Any], Any] | None = None

    def acceleration(self, I: ka.Index, axis: int) -> Any:
        result = -self.gravity * self.grid.slope_on_face(self.height, I, axis)
        return result if self.drag is None else result + self.drag(self.velocity[axis][I])

    def flux(self, I: ka.Index, axis: int) -> Any:
        return self.grid.mean_on_face(self.height, I, axis) * self.velocity[axis][I]


@ka.kernel
def accelerate(model: Model, dt: float) -> None:
    I = ka.index()
    for axis in ka.unroll(AXES):
        model.velocity[axis][I] += dt * model.acceleration(I, axis)


@ka.kernel
def transport(new_height: Any, model: ka.Const[Model], dt: float) -> None:
    I = ka.index()
    new_height[I] = model.height[I] - dt * model.grid.divergence(model.flux, I)


def simulate(backend: ka.Backend, start: Model, dt: float, steps: int) -> Any:
    model = ka.asarray(backend, start, copy=True)
    new_height = ka.similar(model.height)
    for _ in range(steps):
        accelerate(backend)(model, dt, ndrange=model.grid.shape)
        transport(backend)(new_height, model, dt, ndrange=model.grid.shape)
        ka.copyto(model.height, new_height)
    return ka.to_numpy(model.height)


def simulate_with_numpy(model: Model, dt: float, steps: int) -> Any:
    height, velocity, dx = model.height, np.array(model.velocity), model.grid.spacing
    for _ in range(steps):
        ahead = np.array([np.roll(height, -1, axis) for axis in AXES])
        velocity += dt * (
            -model.gravity * (ahead - height) / dx + (model.drag(velocity) if model.drag else 0)
        )
        flux = (ahead + height) / 2 * velocity
        height = height - dt * sum(flux[axis] - np.roll(flux[axis], 1, axis) for axis in AXES) / dx
    return height


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--size", type=int, default=256, help="cells along each edge")
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    backend, n = ka.backend(options.backend), options.size

    y, x = np.indices((n, n), np.float32) / n - 0.5
    hump = 1 + 0.1 * np.exp(-100 * (x * x + y * y))
    model = Model(Grid((n, n), 100 / n), hump, (np.zeros_like(x), np.zeros_like(y)), drag=LinearDrag(0.01))
    dt = 0.1 * model.grid.spacing

    height = simulate(backend, model, dt, options.steps)
    np.testing.assert_allclose(height, simulate_with_numpy(model, dt, options.steps), atol=1e-5)
    np.testing.assert_allclose(height.sum(), hump.sum(), rtol=1e-5)
    print(f"{options.steps} steps on {backend.name} conserve the water and agree with NumPy.")
    print(f"The hump of {hump.max() - 1:.3f} m has spread into a ring of {height.max() - 1:.3f} m.")


if __name__ == "__main__":
    main()
