"""The heat equation of heat.py, with the plate's rows split over MPI ranks.

pip install mpi4py mpich
KA_NUM_THREADS=1 mpiexec -n 2 python examples/heat_mpi.py
"""

import argparse
from typing import Any

import numpy as np
from heat import RATE, diffuse, solve, timed
from mpi4py import MPI

import kernelabstractions as ka


def own_device(name: str, world: MPI.Intracomm) -> ka.Backend:
    """The ranks on one machine take its devices in turn."""
    machine = world.Split_type(MPI.COMM_TYPE_SHARED)
    devices = ka.backend(name).devices()
    return devices[machine.rank % len(devices)]


def step(new: Any, u: Any, world: MPI.Intracomm) -> None:
    """`u` holds this rank's rows, between two halo rows: a neighbour's, or the plate's edge."""
    run, rows, columns = diffuse(ka.get_backend(u)), len(u) - 2, range(1, u.shape[1] - 1)
    requests, halos = [], {}
    for neighbour, edge, halo in (world.rank - 1, 1, 0), (world.rank + 1, rows, rows + 1):
        if 0 <= neighbour < world.size:
            halos[halo] = np.empty(u.shape[1], u.dtype)
            requests += [world.Irecv(halos[halo], neighbour), world.Isend(ka.to_numpy(u[edge]), neighbour)]

    run(new, u, RATE, ndrange=(range(2, rows), columns))  # These rows need no halo, which is on its way.

    MPI.Request.Waitall(requests)
    for halo, received in halos.items():
        ka.copyto(u[halo], received)
    first_and_last = range(1, rows + 1, max(rows - 1, 1))
    run(new, u, RATE, ndrange=(first_and_last, columns))


def solve_together(backend: ka.Backend, plate: Any, steps: int, world: MPI.Intracomm) -> Any:
    """The whole plate on rank 0, and None on the others."""
    rows = np.array_split(np.arange(1, len(plate) - 1), world.size)[world.rank]
    strip = plate[rows[0] - 1 : rows[-1] + 2]
    u, new = ka.asarray(backend, strip, copy=True), ka.asarray(backend, strip, copy=True)
    for _ in range(steps):
        step(new, u, world)
        u, new = new, u
    strips = world.gather(ka.to_numpy(u[1:-1]))
    return None if strips is None else np.concatenate([plate[:1], *strips, plate[-1:]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--size", type=int, default=1024, help="cells along each edge")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--output", help="a .npy file for the result")
    options, world = parser.parse_args(), MPI.COMM_WORLD
    n, steps = options.size, options.steps
    if n - 2 < world.size:
        parser.error(f"{world.size} ranks need a --size of at least {world.size + 2}")
    backend = own_device(options.backend, world)

    plate = np.full((n, n), 20, np.float32)
    plate[n // 4 : n // 2, n // 4 : 3 * n // 4] = 100

    solve_together(backend, plate, 1, world)  # Compiles.
    result, seconds = timed(solve_together, backend, plate, steps, world)
    if world.rank == 0:
        np.testing.assert_array_equal(result, solve(backend, plate, steps))
        print(f"{steps} steps on {n} x {n} cells agree with one process, bit for bit.")
        print(f"{world.size} ranks on {backend.name}: {1000 * seconds:.1f} ms")
        if options.output:
            np.save(options.output, result)


if __name__ == "__main__":
    main()
