"""Races the algorithms against NumPy on the cpu backend, and against CuPy on cuda.

python -m benchmarks.algorithms [--backend cuda] [--publish] [NAME ...]
"""

import argparse
import operator
import sys
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import kernelabstractions as ka

from . import harness


class Race(NamedTuple):
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    inputs: tuple[Any, ...]
    tolerance: float = 0


def offsets_of(size: int, is_even: bool) -> Any:
    """No segment is empty, which `reduceat` would get wrong."""
    rng = np.random.default_rng(0)
    lengths = (
        rng.integers(1, 32, size // 16) if is_even else np.minimum(rng.zipf(1.5, size // 256), size // 16)
    )
    ends = np.cumsum(lengths)
    return np.concatenate([[0], ends[ends < size], [size]])


def races(xp: Any, size: int, sort_size: int) -> dict[str, Race]:
    """The peer's own arrays go to both sides."""
    rng = xp.random.default_rng(0)
    x = rng.random(size, dtype=xp.float32)
    mask, bins, keys = x < 0.5, (x * 1000).astype(xp.int64), x[:sort_size]
    # Small integers, so that the order of the additions cannot matter to the check.
    steps = xp.rint(2 * x - 1)
    table = xp.sort(x[: 1 << 16])
    square = x.reshape(-1, 4096)
    stable = {"kind": "stable"} if xp is np else {}
    repeats = (keys * 10**6).astype(xp.int32)
    even, uneven = (xp.asarray(offsets_of(size, is_even)) for is_even in (True, False))

    def segmented(offsets: Any) -> Race:
        return Race(
            lambda: ka.segmented_reduce(np.add, steps, offsets),
            lambda: xp.add.reduceat(steps, offsets[:-1]),
            (steps, offsets),
        )

    def their_top() -> Any:
        return xp.sort(xp.partition(keys, sort_size - 100)[-100:])[::-1]

    return {
        "reduce": Race(lambda: ka.reduce(operator.add, x), lambda: x.sum().item(), (x,), 1e-6),
        "reduce, by a lambda": Race(
            lambda: ka.reduce(lambda a, b: a + b, x), lambda: x.sum().item(), (x,), 1e-6
        ),
        "reduce, axis 0": Race(lambda: ka.reduce(operator.add, square, 0), lambda: square.sum(0), (x,), 1e-4),
        "reduce, axis 1": Race(lambda: ka.reduce(operator.add, square, 1), lambda: square.sum(1), (x,), 1e-5),
        "segmented_reduce, 1 to 31 each": segmented(even),
        "segmented_reduce, Zipf lengths": segmented(uneven),
        "scan": Race(lambda: ka.scan(operator.add, steps), lambda: xp.cumsum(steps), (steps,)),
        "bincount": Race(lambda: ka.bincount(bins), lambda: xp.bincount(bins), (bins,)),
        "compress": Race(lambda: ka.compress(mask, x), lambda: x[mask], (mask, x)),
        "searchsorted": Race(
            lambda: ka.searchsorted(table, keys), lambda: xp.searchsorted(table, keys), (keys,)
        ),
        "argsort, stable": Race(lambda: ka.argsort(keys), lambda: xp.argsort(keys, **stable), (keys,)),
        "sort": Race(lambda: ka.sort(keys), lambda: xp.sort(keys), (keys,)),
        "topk, 100": Race(lambda: ka.topk(keys, 100).values, their_top, (keys,)),
        "unique, with counts": Race(
            lambda: ka.unique(repeats, return_counts=True)[1],
            lambda: xp.unique(repeats, return_counts=True)[1],
            (repeats,),
        ),
    }


def scratch_share(race: Race) -> float:
    """The peak of host memory beyond the result, over the size of the inputs and the result."""
    tracemalloc.start()
    result = np.asarray(race.ours())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - result.nbytes) / (result.nbytes + sum(array.nbytes for array in race.inputs))


def run(name: str, race: Race, xp: Any, backend: ka.Backend) -> list[str]:
    on_host = xp is np
    ours, theirs = race.ours(), race.theirs()
    ours = xp.from_dlpack(ours) if isinstance(ours, ka.DeviceArray) else xp.asarray(ours)
    if not xp.allclose(ours, theirs, rtol=race.tolerance, atol=0):
        raise AssertionError(f"{name} gave another result than {xp.__name__}")
    del ours, theirs
    wait = (lambda: None) if on_host else xp.cuda.runtime.deviceSynchronize
    our_time = harness.best_time(lambda: (race.ours(), ka.synchronize(backend)))
    their_time = harness.best_time(lambda: (race.theirs(), wait()), runs=2)
    print(name, f"{their_time / our_time:.2f}", file=sys.stderr)
    figures = [(our_time, 1e3), (their_time, 1e3), (their_time / our_time, 1)]
    return [
        name,
        *(harness.figure(*f) for f in figures),
        *[harness.figure(scratch_share(race)) for _ in range(on_host)],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--backend", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--publish", action="store_true", help="write the table into docs/performance.md")
    options = parser.parse_args()
    backend = ka.backend(options.backend)
    if backend.capabilities.host_arrays:
        xp, peer, sizes, hardware = np, f"NumPy {np.__version__}", (24, 24), harness.processor()
    else:
        import cupy as xp

        peer, sizes, hardware = f"CuPy {xp.__version__}", (28, 26), backend.description
    chosen = {
        name: race
        for name, race in races(xp, *(1 << size for size in sizes)).items()
        if not options.names or name.partition(",")[0] in options.names
    }
    header = ["algorithm", "ours, ms", f"{peer}, ms", "times as fast", *["scratch / data"] * (xp is np)]
    text = harness.table(header, [run(name, race, xp, backend) for name, race in chosen.items()])
    text = f"2^{sizes[0]} elements (sorting and searching: 2^{sizes[1]}), on {hardware}.\n\n{text}"
    print(text)
    if options.publish:
        harness.publish(f"algorithms-{options.backend}", text)


if __name__ == "__main__":
    main()
