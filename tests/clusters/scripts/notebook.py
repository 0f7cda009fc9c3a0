"""Cells for IPython, divided by `# %%`. Dask's worker is another process, which cannot see them."""

import enum
import functools
from dataclasses import dataclass

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import kernelabstractions as ka


# %%
class Edge(enum.Enum):
    KEEP = 0
    CLEAR = 1


@dataclass
class Weights:
    centre: float
    edge: Edge = Edge.KEEP

    def blend(self, here, around):
        return self.centre * here + around if self.edge is Edge.KEEP else 0.0


# %%
def around(u, i, j):
    return u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]


# %%
@ka.kernel
def smooth(new, u: ka.Const, weights):
    i, j = ka.index()
    new[i, j] = Weights(weights.centre, weights.edge).blend(u[i, j], around(u, i, j))


# %%
def smooth_block(u, backend, weights):
    new = u.copy()
    smooth(backend)(new, u, weights, ndrange=(range(1, len(u) - 1), range(1, u.shape[1] - 1)))
    return new


def versions(kernel):
    return len(kernel(ka.backend("cpu"))._launcher.versions)


# %%
def cube(x):
    return x * x * x


# %%
def cube_block(x):
    return ka.map(lambda v: cube(v) + 1, x)


# %%
values = np.random.default_rng(0).random((16, 16))
cluster = LocalCluster(
    n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None, worker_dashboard_address=None
)
client = Client(cluster)
blocks, cpu = da.from_array(values, chunks=4), ka.backend("cpu")
sides = [np.roll(values, shift, axis) for axis in (0, 1) for shift in (1, -1)]


def check(expected):
    options = {"backend": cpu, "weights": Weights(2.0), "meta": values[:0, :0]}
    result = blocks.map_overlap(smooth_block, depth=1, boundary="periodic", **options).compute()
    np.testing.assert_array_equal(result, expected)
    here = smooth_block(values, cpu, Weights(2.0))
    np.testing.assert_array_equal(here[1:-1, 1:-1], expected[1:-1, 1:-1])


check(2.0 * values + sum(sides))
assert client.submit(versions, smooth).result() <= 2, "each of 16 tasks must not compile again"


# %%
def around(u, i, j):  # noqa: F811
    return u[i - 1, j]


# %%
check(2.0 * values + sides[0])

# %%
with pytest.raises(ka.CompileError, match="ka.with_source"):
    client.submit(cube_block, values).result()
result = blocks.map_blocks(ka.with_source(cube_block), meta=values[:0, :0]).compute()
np.testing.assert_array_equal(result, cube(values) + 1)
task = ka.with_source(functools.partial(ka.map, lambda v: v - 4))
np.testing.assert_array_equal(client.submit(task, values).result(), values - 4)

# %%
client.close()
cluster.close()
print("all agree")
