"""How many threads the pool has, where they may run, and what caches they have."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import kernelinterface as ki

MAX_THREADS = 1024

_OPENMP_BINDINGS = "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_MOST_SHARED = 32 << 20
"""A larger cache serves many more cores, often of other virtual machines."""


def thread_count() -> int:
    """How many threads a launch may use: KA_NUM_THREADS, or else the cores that this process has."""
    setting = os.environ.get("KA_NUM_THREADS", "").strip()
    if not setting:
        return min(_usable_cores(), MAX_THREADS)
    if not (setting.isdecimal() and len(setting) < 10 and 1 <= int(setting) <= MAX_THREADS):
        raise ki.BackendError(
            f"KA_NUM_THREADS must be a whole number from 1 to {MAX_THREADS}, not {setting!r}. "
            "Unset it to use every core"
        )
    return int(setting)


def _usable_cores() -> int:
    """Those of the affinity mask, within a container's quota."""
    with unbound():
        try:
            import loky
        except RuntimeError:  # Once the main thread has ended, Python refuses to import its executors.
            return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        return loky.cpu_count()


def caches(threads: int) -> dict[str, int]:
    """The sizes that Linux gives, as fields of a `Machine`. Those that it lacks keep their defaults."""
    found = {}
    for size in _CACHES.glob("index*/size"):
        with contextlib.suppress(OSError, ValueError):
            level, sharers = (size.with_name(name).read_text() for name in ("level", "shared_cpu_map"))
            amount = int(size.read_text().strip().removesuffix("K")) << 10
            if int(level) == 2:
                found["core_cache_bytes"] = amount
            elif int(level) == 3:
                cores = max(int(sharers.replace(",", ""), 16).bit_count(), 1)
                found["cache_bytes"] = min(amount, _MOST_SHARED) * -(-threads // cores)
    return {name: amount for name, amount in found.items() if amount}


@contextlib.contextmanager
def unbound() -> Iterator[None]:
    """Give this thread the cores that OpenMP took from it, for a while. Threads that it starts keep them.

    Told to bind, an OpenMP runtime confines the thread that loads it to its first place. Its places
    together are what the process had before, so a mask from `taskset` or MPI still holds.
    """
    if sys.platform != "linux" or not any(map(os.environ.get, _OPENMP_BINDINGS)):
        yield
        return
    import threadpoolctl

    own = os.sched_getaffinity(0)
    runtimes = threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers
    found = [places for runtime in runtimes if (places := _places(runtime.dynlib)) and places[0] == own]
    os.sched_setaffinity(0, own.union(*(place for places in found for place in places)))
    try:
        yield
    finally:
        os.sched_setaffinity(0, own)


def _places(runtime: Any) -> list[set[int]]:
    places = []
    for number in range(runtime.omp_get_num_places() if hasattr(runtime, "omp_get_num_places") else 0):
        cores = (ctypes.c_int * runtime.omp_get_place_num_procs(number))()
        runtime.omp_get_place_proc_ids(number, cores)
        places.append(set(cores))
    return places
