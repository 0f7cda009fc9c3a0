"""python -m benchmarks.cuda: the figures of docs/backends/cuda.md."""

import argparse
from concurrent.futures import ThreadPoolExecutor

import kernelabstractions as ka

from .. import harness
from ..workloads import ALL, STANDARD
from . import latency, race

PEERS = [*race.TWINS, race.OPENCL]


def workloads_table(names, peers):
    times = {}
    with ThreadPoolExecutor() as pool:  # Making the inputs takes longer than the race.
        for name, case in zip(names, pool.map(lambda name: ALL[name].make(ALL[name].sizes.gpu), names)):
            times[name] = race.race(ALL[name], case, peers)
    ratios = {
        name: [harness.ratio(row.get(peer), row["ours"]) for peer in peers] for name, row in times.items()
    }
    rows = [
        (name, harness.figure(times[name]["ours"], 1e3), *map(harness.figure, ratios[name])) for name in names
    ]
    means = (harness.figure(harness.geometric_mean(column)) for column in zip(*ratios.values()))
    header = ("workload", "ours, ms", *(f"times {peer}" for peer in peers))
    return harness.table(header, [*rows, ("geometric mean", "", *means)])


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cuda")
    parser.add_argument("names", nargs="*", default=list(STANDARD), metavar="WORKLOAD")
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--publish", action="store_true", help="write the tables into the manual")
    options = parser.parse_args()
    parts = [f"On one {ka.backend('cuda').description}:"]
    print(parts[0])
    for measure in (latency.latency, race.bandwidth, lambda: workloads_table(options.names, options.peers)):
        parts.append(measure())
        print(f"\n{parts[-1]}", flush=True)
    if options.publish:
        harness.publish("figures", "\n\n".join(parts), harness.ROOT / "docs" / "backends" / "cuda.md")


if __name__ == "__main__":
    main()
