"""A histogram of bytes. Each group counts in local memory, and then adds its counts to the total."""

import argparse
from typing import Any

import numpy as np

import kernelabstractions as ka

BINS = 256
GROUP = 256
CHUNK = 64 * GROUP  # bytes for each group


@ka.kernel
def histogram(counts: Any, data: ka.Const) -> None:
    item, start = ka.index(ka.Local), ka.index(ka.Group) * CHUNK
    local_counts = ka.localmem(BINS, counts.dtype, fill=0)
    for k in range(start + item, min(start + CHUNK, len(data)), GROUP):
        ka.atomic_add(local_counts, data[k], 1)
    ka.barrier()
    for k in range(item, BINS, GROUP):
        ka.atomic_add(counts, k, local_counts[k])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--size", type=int, default=10_000_000, help="bytes of data")
    options = parser.parse_args()
    backend = ka.backend(options.backend)

    data = np.random.default_rng(0).normal(128, 30, options.size).clip(0, 255).astype(np.uint8)
    counts = ka.zeros(backend, BINS, np.int32)
    groups = (len(data) + CHUNK - 1) // CHUNK
    histogram(backend, GROUP)(counts, ka.asarray(backend, data), ndrange=groups * GROUP)

    result = ka.to_numpy(counts)
    np.testing.assert_array_equal(result, np.bincount(data, minlength=BINS))
    for k, count in enumerate(result.reshape(16, -1).sum(axis=1)):
        print(f"{16 * k:3} {'#' * round(250 * count / len(data))}")
    print(f"The counts of {len(data)} bytes on {backend.name} agree with NumPy.")


if __name__ == "__main__":
    main()
