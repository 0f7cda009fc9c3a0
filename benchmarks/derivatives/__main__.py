"""python -m benchmarks.derivatives [--on cuda] [--only NAME ...] [--no-peers] [--long] [--publish]"""

import argparse
import importlib.util
import itertools
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import kernelabstractions as ka

from .. import harness
from ..harness import figure
from . import measures
from .problems import PROBLEMS

PAGE = harness.ROOT / "docs" / "derivatives.md"
PEERS = {"cpu": ("warp", "jax"), "cuda": ("jax", "torch")}
TITLES = {"warp": "Warp", "jax": "JAX", "torch": "PyTorch"}
TOLERANCES = {np.float32: 1e-3, np.float64: 1e-9}


def _fresh(function, *args):
    with tempfile.TemporaryDirectory() as folder:
        return harness.isolated(function, *args, env=harness.caches_in(folder))


def _ours(on, name, size, seconds, folder):
    try:
        found = _fresh(measures.time_ours, on, name, size, seconds, folder)
        found["compile forward"] = _fresh(measures.compile_forward, on, name, size)
    except subprocess.CalledProcessError:
        return {}  # Its traceback has been shown, and the other problems still count.
    print(f"{name}, ours: {', '.join(f'{k} {figure(t, 1e3)}' for k, t in found.items())} ms", flush=True)
    return found


def _peer(on, peer, names, size, seconds, folder):
    if peer == "torch" and on == "cuda":
        # Compiling is most of its time, so all problems do it at once, while nothing is being timed.
        with ThreadPoolExecutor(len(names)) as pool:
            for name in names:
                pool.submit(
                    harness.isolated,
                    *(measures.warm_torch, on, name, size),
                    env={"TORCHINDUCTOR_COMPILE_THREADS": "4"},
                )
    env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    try:
        return harness.isolated(measures.time_peer, on, peer, names, size, seconds, folder, env=env)
    except subprocess.CalledProcessError:
        return "failed", {}


def differences(folder, name):
    """For each two sides, the largest relative difference of the value or a gradient, in the 2-norm."""
    sides = {}
    for path in sorted(Path(folder).glob(f"{name}-*.npz")):
        with np.load(path) as arrays:
            sides[path.stem] = [array.astype(float) for array in arrays.values()]
    return {
        (a, b): np.max([np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in zip(xs, ys, strict=True)])
        for (a, xs), (b, ys) in itertools.combinations(sides.items(), 2)
    }


def report(ours, peers):
    """The table, from our times by problem, and each peer's."""
    rows, columns = [], []
    for name, found in ours.items():
        forward, gradient = found.get("forward"), found.get("gradient")
        against = [harness.ratio(times.get(name), gradient) for times in peers.values()]
        against += [min(filter(None, against), default=None)] * (len(peers) > 1)
        compiling = harness.ratio(found.get("compile"), found.get("compile forward"))
        columns.append([harness.ratio(gradient, forward), *against, compiling])
        title = f"{name}, {PROBLEMS[name].dtype.__name__}"
        rows.append([title, figure(forward, 1e3), figure(gradient, 1e3), *map(figure, columns[-1])])
    rows.append(["geometric mean", "", "", *(figure(harness.geometric_mean(c)) for c in zip(*columns))])
    header = ["problem", "forward, ms", "value and gradient, ms", "over forward"]
    header += [*(f"against {TITLES[peer]}" for peer in peers), *["the better"] * (len(peers) > 1)]
    return harness.table([*header, "compiling, over forward"], rows)


def _race(options):
    """The text, and what went wrong."""
    on, size, names = options.on, "small" if options.small else options.on, options.only
    wanted = PEERS[on] if options.peers is None else options.peers
    present = [peer for peer in wanted if importlib.util.find_spec(peer)]
    with tempfile.TemporaryDirectory() as folder:
        ours = {name: _ours(on, name, size, options.seconds, folder) for name in names}
        peers = {peer: _peer(on, peer, names, size, options.seconds, folder) for peer in present}
        apart = {name: differences(folder, name) for name in names}
    faults = [f"{peer} is not installed" for peer in wanted if peer not in present]
    for name, pairs in apart.items():
        faults += [f"{name} failed"] * (not ours[name])
        faults += [f"{name} failed in {peer}" for peer, (_, times) in peers.items() if not times.get(name)]
        most = TOLERANCES[PROBLEMS[name].dtype]
        faults += [f"{a} and {b} differ by {d:.1e}" for (a, b), d in pairs.items() if not d <= most]
    notes = [
        f"In {dtype.__name__}, values and gradients differ between sides by at most {np.max(found):.0e}."
        for dtype in TOLERANCES
        if (found := [d for name in names if PROBLEMS[name].dtype is dtype for d in apart[name].values()])
    ]
    versions = ", ".join(f"{TITLES[peer]} {version}" for peer, (version, _) in peers.items())
    notes += [f"Peers: {versions}."] * bool(peers) + ["Warp has one thread on a CPU."] * ("warp" in peers)
    table = report(ours, {peer: times for peer, (_, times) in peers.items()})
    return f"{table}\n\n{''.join(f'{note} ' for note in notes)}", faults


def _long(options):
    side, steps, memory = (100, 2000, 2**24) if options.small else (1000, 10_000, 2**31)
    # The short run has room for five fields a step, so it recomputes none.
    runs = [(steps // 25, 4 * memory), (steps, memory)]
    found = [harness.isolated(measures.time_steps, options.on, side, *run) for run in runs]
    rows = [
        [
            f"{steps:,}",
            figure(memory, 2**-20),
            figure(run["peak"], 2**-20),
            figure(run["forward"], 1e6),
            figure(run["gradient"], 1e6),
            figure(run["gradient"] / found[0]["gradient"]),
        ]
        for (steps, memory), run in zip(runs, found)
    ]
    header = ["steps", "`memory`, MiB", "peak, MiB", "forward, µs a step", "value and gradient, µs a step"]
    table = harness.table([*header, "over the short run"], rows)
    return f"{table}\n\nThe seismic problem, on a {side:,} x {side:,} grid of float32. ", []


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on", choices=PEERS, default="cpu")
    parser.add_argument("--only", nargs="+", choices=PROBLEMS, default=[*PROBLEMS])
    parser.add_argument("--peers", nargs="+", choices=TITLES, help="in place of the backend's usual two")
    parser.add_argument("--no-peers", dest="peers", action="store_const", const=[])
    parser.add_argument("--long", action="store_true", help="10,000 steps within 2 GiB, in place of the six")
    parser.add_argument("--small", action="store_true", help="sizes that check results, too small to time")
    parser.add_argument("--seconds", type=float, default=0.3)
    parser.add_argument("--publish", action="store_true")
    options = parser.parse_args(argv)
    if options.publish and options.small:
        parser.error("--small gives no figures to publish")
    if options.on == "cuda" and "warp" in (options.peers or ()):
        parser.error("the Warp versions are written for cpu")
    text, faults = (_long if options.long else _race)(options)
    hardware = f"{harness.processor()}, " * (options.on == "cpu") + ka.backend(options.on).description
    print(text := f"{text}Hardware: {hardware}.")
    if faults:
        sys.exit("\n".join(faults))
    if options.publish:
        harness.publish(f"derivatives-{'long-' * options.long}{options.on}", text, PAGE)


if __name__ == "__main__":
    main()
