"""How speed grows with the number of threads, against Numba's."""

import kernelabstractions as ka

from .. import harness
from ..harness import figure, ratio
from . import race

_NAMES = ["mandelbrot", "nbody"]


def _times(runner: str, threads: int) -> dict[str, float]:
    env = dict.fromkeys(("KA_NUM_THREADS", "NUMBA_NUM_THREADS"), str(threads))
    return harness.isolated(race.measure, runner, _NAMES, "cpu", 1, env=env)[1]


def study(peers: list[str]) -> str:
    most = ka.backend("cpu").capabilities.compute_units
    counts = sorted({most, *(2**power for power in range(most.bit_length()))})
    runners = {race.OURS: "ours"} | ({"numba": "Numba"} if "numba" in peers else {})
    times = {(runner, count): _times(runner, count) for runner in runners for count in counts}

    def cells(runner: str, name: str, count: int) -> list[str]:
        alone, time = times[runner, 1].get(name), times[runner, count].get(name)
        return [figure(time, 1e3), figure(ratio(alone, time))]

    rows = [
        [name, str(count), *(cell for runner in runners for cell in cells(runner, name, count))]
        for name in _NAMES
        for count in counts
    ]
    titles = [title for label in runners.values() for title in (f"{label}, ms", "speed-up")]
    return harness.table(["workload", "threads", *titles], rows)
