"""Races whole applications, with default settings, against Numba, CUDA C or OpenCL C.

python -m benchmarks.applications [--on cpu|cuda|intel|pocl|nvidia] [--avx2] [--publish] [NAME ...]
"""

import argparse
import os
import sys
import tempfile

import llvmlite.binding as llvm

from .. import harness
from . import ALL
from .race import PEERS, open_backend, race, report


def hide_avx512() -> None:
    """Both sides ask llvmlite what the processor has."""
    features = llvm.get_host_cpu_features()
    features.update({name: False for name in features if name.startswith(("avx512", "avx10"))})
    llvm.get_host_cpu_features = lambda: features


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--on", default="cpu", choices=list(PEERS))
    parser.add_argument("--size", choices=["tiny", "cpu", "gpu"])
    parser.add_argument("--avx2", action="store_true", help="on cpu, keep AVX-512 from both sides")
    parser.add_argument("--seconds", type=float, default=1, help="to spend timing each application")
    parser.add_argument("--publish", action="store_true", help="write the table into docs/applications.md")
    options = parser.parse_args()
    if options.avx2:
        hide_avx512()
    with tempfile.TemporaryDirectory() as folder:  # So that every side compiles.
        os.environ.update(harness.caches_in(folder), CUDA_CACHE_DISABLE="1", PYOPENCL_NO_CACHE="1")
        backend = open_backend(options.on)
        size = options.size or ("cpu" if backend.capabilities.serial_groups else "gpu")
        results = {}
        for name in options.names or ALL:
            results[name] = race(ALL[name], backend, PEERS[options.on][1], size, options.seconds)
            print(name, f"{results[name].ratio:.2f}", file=sys.stderr)
    hardware = f"{harness.processor()}, " * (options.on == "cpu") + backend.description
    print(text := f"On {hardware}.\n\n{report(results, PEERS[options.on][0])}")
    if options.publish:
        width = f"-{32 * backend.capabilities.sub_group_size}" if options.on == "cpu" else ""
        harness.publish(options.on + width, text, harness.PAGE.with_name("applications.md"))


if __name__ == "__main__":
    main()
