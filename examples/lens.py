"""Designs a lens: the map of sound speeds in a slab that focuses a plane wave on a point off its axis."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from fractal import write_png

import kernelabstractions as ka

SPEED = 0.6  # In cells a step, which is stable up to 0.707.
WAVELENGTH = 16  # In cells.


@ka.kernel
def propagate(old: Any, u: ka.Const, speed: ka.Const, damping: ka.Const) -> None:
    """One step of the wave equation. The new field replaces the old one."""
    i, j = ka.index()
    curvature = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]
    old[i, j] = u[i, j] + (1 - damping[i, j]) * (u[i, j] - old[i, j]) + speed[i, j] ** 2 * curvature


def speeds(design: Any, slab: Any) -> Any:
    """Whatever the design, the slab slows sound by 0 to 40%."""
    return SPEED * (1 - 0.2 * slab * (1 + np.tanh(design)))


@ka.program
def intensity(design: Any, slab: Any, damping: Any) -> Any:
    """The mean square of the pressure, over the last quarter of the run."""
    n = len(design)
    step = propagate(ka.get_backend(design)).over((range(1, n - 1), range(1, n - 1)))
    speed, frequency = speeds(design, slab), 2 * np.pi * SPEED / WAVELENGTH
    old, u, total = np.zeros_like(design), np.zeros_like(design), np.zeros_like(design)
    for t in range(2 * n):
        step(old, u, speed, damping)
        old, u = u, old
        u[1:-1, n // 8] += frequency * np.sin(np.float32(frequency * t))
        if 2 * t >= 3 * n:
            total += u * u
    return total / (n / 2)


def brightness(design: Any, slab: Any, damping: Any) -> Any:
    n = len(design)
    return intensity(design, slab, damping)[2 * n // 5, 3 * n // 4]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--size", type=int, default=160, help="cells along each edge")
    parser.add_argument("--iterations", type=int, default=15)
    parser.add_argument("--output", type=Path, default=Path("lens.png"))
    options = parser.parse_args()
    backend, n = ka.backend(options.backend), options.size

    y, x = np.meshgrid(*[np.linspace(-1, 1, n, dtype=np.float32)] * 2, indexing="ij")
    slab = ((abs(x + 0.2) < 0.3) & (abs(y) < 0.75)).astype(np.float32)
    damping = 10 * np.maximum(np.maximum(abs(x), abs(y)) - 0.8, 0) ** 2  # The edges absorb waves.
    design, scene = ka.zeros(backend, (n, n), np.float32), ka.asarray(backend, (slab, damping))

    ascend, history = ka.value_and_grad(brightness), []
    for _ in range(options.iterations):
        value, gradient = ascend(design, *scene)
        design += 0.3 * gradient / np.abs(gradient).max()
        history.append(value)
    assert history[-1] > history[0]

    slowness = 2.5 * (1 - speeds(ka.to_numpy(design), slab) / SPEED)
    field = ka.to_numpy(intensity(design, *scene))
    panels = slowness[..., None] * (120, 200, 255), np.sqrt(field / field.max())[..., None] * (255, 210, 120)
    write_png(options.output, np.hstack(panels).clip(0, 255).astype(np.uint8))
    print(f"On {backend.name}, the focus became {history[-1] / history[0]:.1f} times as intense.")
    print(f"Wrote {options.output}: the lens, lighter where sound is slower, and the sound's intensity.")


if __name__ == "__main__":
    main()
