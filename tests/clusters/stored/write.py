"""Pickles backends and device arrays with whichever version is installed: `python write.py FILE`.

The files beside this one were written by the commits that they are named after. Never write them again.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import kernelabstractions as ka

BACKENDS = {
    "cpu": ("cpu", {}),
    "debug": ("debug", {}),
    "intel": ("opencl", {"platform": "Intel"}),
    "pocl": ("opencl", {"platform": "Portable", "program": "c"}),
}
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
RECORD = np.dtype([("a", "u1"), ("b", "f8"), ("c", "i2", 2)])
RECORDS = np.array([(1, 2.5, (3, 4)), (5, 6.5, (7, 8))], RECORD)


def arrays(put):
    grid = put(GRID)
    return {
        "whole": grid,
        "the same again": grid,
        "stepped": grid[::-1, 1::2],
        "transposed": grid.T,
        "0-d": grid[1, 2, ...],
        "empty": grid[:0],
        "complex": put(np.complex64([1 + 2j, -3j])),
        "records": put(RECORDS),
        "field": put(RECORDS)["c"],
    }


def unified(backend, host):
    array = ka.allocate(backend, host.shape, host.dtype, memory="unified")
    ka.copyto(array, host)
    return array


def contents(backend):
    found = {"backend": backend, "device": arrays(lambda host: ka.asarray(backend, host))}
    if backend.capabilities.unified_memory:
        found["unified"] = arrays(lambda host: unified(backend, host))
    return found


if __name__ == "__main__":
    things = {key: contents(ka.backend(name, **options)) for key, (name, options) in BACKENDS.items()}
    # A pickle for each backend, so that one which is missing does not stop the others from loading.
    Path(sys.argv[1]).write_bytes(pickle.dumps({key: pickle.dumps(thing) for key, thing in things.items()}))
