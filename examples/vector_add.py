"""The interface alone: a plain function, hardware ids, and nothing masked."""

import argparse
from typing import Any

import numpy as np

import kernelinterface as ki


def vadd(c: Any, a: Any, b: Any) -> None:
    i = ki.get_global_id().x
    if i < len(c):  # The launch is rounded up to whole groups.
        c[i] = a[i] + b[i]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    backend = ki.backend(parser.parse_args().backend)

    x = np.arange(1000, dtype=np.float32)
    a, b = ki.asarray(backend, (x, 2 * x))
    c = ki.similar(a)

    ki.launch(backend, vadd, c, a, b, ndrange=len(c))
    np.testing.assert_array_equal(ki.to_numpy(c), 3 * x)

    # A kernel can also be compiled ahead of its launch, and wait for the events of any thread.
    kernel = ki.compile(backend, vadd, c, a, b)
    event = ki.record_event(backend)
    kernel(c, c, b, ndrange=len(c), wait_on=[event])
    np.testing.assert_array_equal(ki.to_numpy(c), 5 * x)
    print(f"Added vectors of {len(c)} elements on {backend.name}.")


if __name__ == "__main__":
    main()
