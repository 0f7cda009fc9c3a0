"""The smallest kernel: copy one array to another, with a work-item for each element."""

import argparse
from typing import Any

import numpy as np

import kernelabstractions as ka


@ka.kernel
def copy(A: Any, B: ka.Const) -> None:
    I = ka.index()
    A[I] = B[I]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    backend = ka.backend(parser.parse_args().backend)

    A = ka.zeros(backend, (128, 128), np.float64)
    B = ka.ones(backend, (128, 128), np.float64)
    copy(ka.get_backend(A))(A, B, ndrange=A.shape)
    ka.synchronize(backend)

    assert (ka.to_numpy(A) == 1).all()
    print(f"Copied {A.size} elements on {backend.name}.")


if __name__ == "__main__":
    main()
