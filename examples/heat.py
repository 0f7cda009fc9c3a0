"""The 2-D heat equation on a plate with cold edges, solved by a kernel and by NumPy."""

import argparse
import time
from typing import Any

import numpy as np

import kernelabstractions as ka

RATE = 0.2  # diffusivity * dt / dx**2, which is stable up to 0.25


@ka.kernel
def diffuse(new: Any, u: ka.Const, rate: float) -> None:
    i, j = ka.index()
    new[i, j] = u[i, j] + rate * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j])


def solve(backend: ka.Backend, plate: Any, steps: int) -> Any:
    u, new = ka.asarray(backend, plate, copy=True), ka.asarray(backend, plate, copy=True)
    interior = range(1, plate.shape[0] - 1), range(1, plate.shape[1] - 1)
    for _ in range(steps):
        diffuse(backend)(new, u, RATE, ndrange=interior)
        u, new = new, u
    return ka.to_numpy(u)


def solve_with_numpy(plate: Any, steps: int) -> Any:
    u = plate.copy()
    centre = u[1:-1, 1:-1]
    for _ in range(steps):
        centre += RATE * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)
    return u


def timed(function: Any, *args: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--size", type=int, default=1024, help="cells along each edge")
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    backend, n, steps = ka.backend(options.backend), options.size, options.steps

    plate = np.full((n, n), 20, np.float32)
    plate[n // 4 : n // 2, n // 4 : 3 * n // 4] = 100

    _, first_time = timed(solve, backend, plate, 1)
    result, kernel_time = timed(solve, backend, plate, steps)
    expected, numpy_time = timed(solve_with_numpy, plate, steps)
    np.testing.assert_allclose(result, expected, rtol=1e-5)

    print(f"{steps} steps on {n} x {n} cells agree with NumPy.")
    print(
        f"{backend.name:>8}: {1000 * kernel_time:8.1f} ms, after a first call of {1000 * first_time:.0f} ms"
    )
    print(f"{'NumPy':>8}: {1000 * numpy_time:8.1f} ms")


if __name__ == "__main__":
    main()
