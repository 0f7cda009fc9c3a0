"""A matrix product whose groups load tiles together into local memory."""

import argparse
from typing import Any

import numpy as np

import kernelabstractions as ka

TILE = 16


def element(matrix: Any, i: int, j: int) -> Any:
    """The matrix, with zeros beyond its edges."""
    return matrix[i, j] if i < matrix.shape[0] and j < matrix.shape[1] else 0


# Items beyond the edge of C have no result to write, but they must load their share of each tile.
@ka.kernel(padding="run")
def matmul(C: Any, A: ka.Const, B: ka.Const) -> None:
    i, j = ka.index()
    row, column = ka.index(ka.Local)
    a = ka.localmem((TILE, TILE), C.dtype)
    b = ka.localmem((TILE, TILE), C.dtype)

    total = C.dtype.type(0)
    for start in range(0, A.shape[1], TILE):
        a[row, column] = element(A, i, start + column)
        b[row, column] = element(B, start + row, j)
        ka.barrier()  # Both tiles are complete.
        for k in range(TILE):
            total += a[row, k] * b[k, column]
        ka.barrier()  # No item needs them any more.

    if i < C.shape[0] and j < C.shape[1]:
        C[i, j] = total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--size", type=int, default=500)
    options = parser.parse_args()
    backend, n = ka.backend(options.backend), options.size

    random = np.random.default_rng(0)
    a, b = random.random((n, n + 3), np.float32), random.random((n + 3, n), np.float32)
    C = ka.allocate(backend, (n, n), np.float32)
    matmul(backend, workgroupsize=(TILE, TILE))(C, *ka.asarray(backend, (a, b)), ndrange=C.shape)

    np.testing.assert_allclose(ka.to_numpy(C), a @ b, rtol=1e-4)
    print(f"The product of {a.shape} and {b.shape} matrices on {backend.name} agrees with NumPy.")


if __name__ == "__main__":
    main()
