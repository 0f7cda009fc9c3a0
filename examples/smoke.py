"""Finds the swirl that carries a puff of smoke into a star, by differentiating the simulation."""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
from fractal import write_png

import kernelabstractions as ka

STEPS = 20
RATE = 3.0


@ka.kernel
def advect(new: Any, field: ka.Const, velocity: ka.Const) -> None:
    """Each cell takes the value from where the flow was a step ago. The edges wrap round."""
    i, j = ka.index()
    n = len(field)
    y, x = i - velocity[0, i, j], j - velocity[1, i, j]
    top, left = math.floor(y), math.floor(x)
    down, right = y - top, x - left
    above = (1 - right) * field[top % n, left % n] + right * field[top % n, (left + 1) % n]
    below = (1 - right) * field[(top + 1) % n, left % n] + right * field[(top + 1) % n, (left + 1) % n]
    new[i, j] = (1 - down) * above + down * below


def flow(controls: Any, blend: Any) -> Any:
    """The curl of a smooth stream function, so the smoke is neither squeezed nor thinned."""
    stream = blend @ controls @ blend.T
    along = np.roll(stream, -1, 1) - np.roll(stream, 1, 1)
    across = np.roll(stream, 1, 0) - np.roll(stream, -1, 0)
    return np.stack((along, across))


@ka.program
def simulate(controls: Any, blend: Any, puff: Any) -> Any:
    step = advect(ka.get_backend(puff))
    velocity, smoke, new = flow(controls, blend), puff.copy(), np.empty_like(puff)
    for _ in range(STEPS):
        step(new, smoke, velocity, ndrange=puff.shape)
        smoke, new = new, smoke
    return smoke


def mismatch(controls: Any, blend: Any, puff: Any, target: Any) -> Any:
    return ((simulate(controls, blend, puff) - target) ** 2).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--size", type=int, default=160, help="cells along each edge")
    parser.add_argument("--iterations", type=int, default=150)
    parser.add_argument("--output", type=Path, default=Path("smoke.png"))
    options = parser.parse_args()
    backend, n = ka.backend(options.backend), options.size

    line = np.linspace(-1, 1, n, dtype=np.float32)
    radius, angle = np.hypot(line[:, None], line), np.arctan2(line[:, None], line)
    puff = 0.5 - 0.5 * np.tanh(20 * (radius - 0.5))
    star = 0.5 - 0.5 * np.tanh(20 * (radius - 0.47 + 0.24 * np.sin(5 * angle)))
    # A bump round each control point. The scale makes the flow the same at every size.
    blend = np.exp(-((7 * (line[:, None] - np.linspace(-1, 1, 16, dtype=np.float32))) ** 2)) * n / 100
    controls = ka.zeros(backend, (16, 16), np.float32)
    scene = ka.asarray(backend, (blend, puff, star))

    descend, momentum, losses = ka.value_and_grad(mismatch), np.zeros_like(controls), []
    for _ in range(options.iterations):
        loss, gradient = descend(controls, *scene)
        momentum = 0.9 * momentum + gradient
        controls -= RATE * momentum
        losses.append(loss)
    assert losses[-1] < losses[0]

    frames = [ka.to_numpy(simulate(share * controls, *scene[:2])) for share in (0, 0.5, 1)]
    write_png(options.output, (np.hstack([*frames, star])[..., None] * (255, 235, 200)).astype(np.uint8))
    print(f"On {backend.name}, the mismatch fell from {losses[0]:.4f} to {losses[-1]:.4f}.")
    print(f"Wrote {options.output}: the smoke at the start, half way and at the end, and its target.")


if __name__ == "__main__":
    main()
