"""Records the code of every benchmark workload and algorithm for several devices, none of which is needed.

python tools/generated_code.py FOLDER [--against OLD_FOLDER] [--targets ptx,avx2] [NAME ...]

A refactoring is proved by recording before and after. It exits with 1 if any file differs.
"""

import argparse
import operator
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np

import kernelabstractions as ka
from kernelcompiler import offline

sys.path.insert(0, str(Path(__file__).parent.parent))
from benchmarks import workloads

TARGETS = {
    "avx2": lambda: offline.llvm(["avx2"]),
    "avx512": lambda: offline.llvm(["avx512f", "avx512bw", "avx512dq", "avx512vl"]),
    "neon": lambda: offline.llvm(["neon"]),
    "ptx": offline.ptx,
    "spirv-gpu": offline.spirv,
    "spirv-cpu": lambda: offline.spirv(cpu=True, compute_units=8),
    "c-gpu": lambda: offline.opencl_c(sub_group_size=None),
    "c-pocl": lambda: offline.opencl_c(
        cpu=True, compute_units=8, sub_group_size=None, vectorises_loops=False, runs_barriers=False
    ),
}
ALGORITHMS = {
    "reduce": lambda x: ka.reduce(operator.add, x.reshape(-1, 1024), 1),
    "scan": lambda x: ka.scan(operator.add, x),
    "map": lambda x: ka.map(lambda a: np.sin(a) * np.exp(a), x),
    "argsort": ka.argsort,
}


def programs(names: list[str]) -> Iterator[tuple[str, Callable[[ka.Backend], object]]]:
    for name, workload in workloads.ALL.items():
        if not names or name in names:
            case = workload.make(workload.sizes.cpu)
            yield name, lambda backend, workload=workload, case=case: workload.launcher(backend, case)[0]()
    for name, algorithm in ALGORITHMS.items():
        if not names or name in names:
            yield name, lambda backend, run=algorithm: run(ka.allocate(backend, 1 << 22, np.float32))


def record(program: Callable[[ka.Backend], object], backend: ka.Backend) -> str:
    launched: dict[int, offline.Listing] = {}
    with mock.patch.object(
        offline.Listing, "run", lambda listing, *_: launched.setdefault(id(listing), listing)
    ):
        program(backend)
    return "\n".join(listing.inspect("llvm") for listing in launched.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--against", type=Path)
    parser.add_argument("--targets", default=",".join(TARGETS))
    options = parser.parse_intermixed_args()
    backends = {target: TARGETS[target]() for target in options.targets.split(",")}
    options.folder.mkdir(parents=True, exist_ok=True)
    count = changed = 0
    for name, program in programs(options.names):
        for target, backend in backends.items():
            path, text = options.folder / f"{name}.{target}", record(program, backend)
            path.write_text(text, "utf-8")
            count += 1
            if options.against and (old := (options.against / path.name).read_text("utf-8")) != text:
                print(f"{path.name} differs: {len(old.splitlines())} lines became {len(text.splitlines())}")
                changed += 1
    print(f"{count} files recorded" + f", {changed} changed" * bool(options.against))
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
