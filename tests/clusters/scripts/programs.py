"""A program in a script's `__main__`, run by Dask's worker, which is another process."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import kernelabstractions as ka


@ka.kernel
def damp(u, rate):
    u[ka.index()] *= rate


def differences(u):
    return u[2:] - 2 * u[1:-1] + u[:-2]


@ka.program
def diffuse(block, steps):
    u = block.copy()
    for _ in range(steps):
        u[1:-1] += differences(u) / 4
        damp(ka.get_backend(u))(u, 0.5, ndrange=len(u))
    return ka.sort(u, key=lambda value: -value)


if __name__ == "__main__":
    values = np.random.default_rng(0).integers(0, 100, 800).astype(float)
    expected = np.concatenate([diffuse.function(block, 3) for block in np.split(values, 8)])
    addresses = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=2, **addresses) as cluster, Client(cluster) as client:
        blocks = da.from_array(values, chunks=100).map_blocks(diffuse, steps=3, meta=values[:0])
        np.testing.assert_array_equal(blocks.compute(), expected)
        np.testing.assert_array_equal(client.submit(diffuse, values[:100], 3).result(), expected[:100])
    print("all agree")
