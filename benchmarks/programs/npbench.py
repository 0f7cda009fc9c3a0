"""python -m benchmarks.programs.npbench FOLDER [--on cuda] [--preset M] [--peers] [--publish] [NAME ...]

FOLDER is a checkout of spcl/npbench. Its NumPy versions run unchanged under `ka.program`. The peers are its
own versions for them.
"""

import argparse
import copy
import functools
import importlib.util
import json
import os
import signal
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import kernelabstractions as ka

from .. import harness

PAGE = harness.ROOT / "docs" / "programs.md"
PEERS = {"cpu": {"Numba": ("numba_np", "numba_npr", "numba_n")}, "cuda": {"CuPy": ("cupy",), "JAX": ("jax",)}}
PATIENCE = 45
SLACK = 4096


class Case:
    def __init__(self, folder, name, preset):
        self.info = info = json.loads(Path(folder, "bench_info", f"{name}.json").read_text())["benchmark"]
        self.stem = Path(folder, "npbench", "benchmarks", info["relative_path"], info["module_name"])
        known = dict(info["parameters"][preset])
        if start := info.get("init"):
            made = self.load("", start["func_name"])(*map(known.get, start["input_args"]))
            known.update(zip(start["output_args"], made if start["output_args"][1:] else [made]))
        self.args = [known[key] for key in info["input_args"]]

    def load(self, suffix, name=None):
        spec = importlib.util.spec_from_file_location(self.stem.name + suffix, f"{self.stem}{suffix}.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return getattr(module, name or self.info["func_name"])

    def fresh(self, move=np.array):
        return [move(arg) if isinstance(arg, np.ndarray) else copy.copy(arg) for arg in self.args]

    def time(self, function, move=np.array, wait=lambda result: None):
        """Each call has new copies, as most change their arguments."""
        best, deadline = np.inf, time.perf_counter() + 0.5
        for turn in range(200):
            wait(args := self.fresh(move))
            start = time.perf_counter()
            wait(function(*args))
            best = min(best, time.perf_counter() - start)
            if turn and time.perf_counter() > deadline:
                return best
        return best

    def outputs(self, result, args):
        written = (arg for key, arg in zip(self.info["input_args"], args) if key in self.info["output_args"])
        results = result if isinstance(result, tuple) else [result]
        return [ka.to_numpy(x) for x in (*results, *written) if x is not None]


def _require_close(got, expected, error):
    """By NPBench's own test."""
    for a, b in zip(got, expected, strict=True):
        assert np.shape(a) == np.shape(b) and np.result_type(a) == np.result_type(b), "another shape or type"
        if not np.allclose(a, b, rtol=1e-5, atol=1e-8, equal_nan=True):
            assert np.linalg.norm(a - b) <= error * np.linalg.norm(b), "another result"


def _peak(function, args):
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _ours(case, on):
    backend, plain = ka.backend(on), case.load("_numpy")
    program, move = ka.program(plain), functools.partial(ka.asarray, backend, copy=True)
    expected = case.outputs(plain(*(args := case.fresh())), args)
    start = time.perf_counter()
    result = program(*(args := case.fresh(move)))
    ka.synchronize(backend)
    found = {"first": time.perf_counter() - start, "on": backend.description}
    if on != "cpu" and not any(isinstance(arg, np.ndarray) for arg in case.args):
        raise ka.BackendError("it has no array, so it runs on cpu")
    _require_close(case.outputs(result, args), expected, case.info.get("norm_error", 1e-5))
    found["ours"] = case.time(program, move, lambda _: ka.synchronize(backend))
    if on == "cpu":
        found["NumPy"] = case.time(plain)
        found["memory"] = [_peak(function, case.fresh()) for function in (program, plain)]
    return found


def _peer(case, suffix):
    move, wait = np.array, lambda result: None
    if suffix == "cupy":
        import cupy

        move, wait = cupy.array, lambda result: cupy.cuda.Device().synchronize()
    elif suffix == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        move, wait = jax.numpy.array, jax.block_until_ready
    return case.time(case.load(f"_{suffix}"), move, wait)


def _give_up(*_):
    raise TimeoutError("it took too long")


def measure(folder, name, preset, on, side):
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(PATIENCE * (4 if side == "ours" else 1))  # Ours runs NumPy's too.
    try:
        case = Case(folder, name, preset)
        return _ours(case, on) if side == "ours" else {"seconds": _peer(case, side)}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {str(error).strip().splitlines()[0][:90]}"}


def _row(options, name):
    given = measure, options.folder, name, options.preset, options.on
    run = functools.partial(harness.isolated, *given, env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    found = run("ours")
    for peer, suffixes in PEERS.get(options.on, {}).items() if options.peers and "ours" in found else ():
        stem = Case(options.folder, name, "S").stem
        times = [run(suffix).get("seconds") for suffix in suffixes if Path(f"{stem}_{suffix}.py").exists()]
        found[peer] = min(filter(None, times), default=None)
    print(name, found, flush=True)
    return found


def _take_cores(shares):
    """For this thread, and so for the processes that it starts."""
    os.sched_setaffinity(0, shares.pop())


def _rows(options, names):
    if options.jobs == 1:
        return [_row(options, name) for name in names]
    shares = [share.tolist() for share in np.array_split(sorted(os.sched_getaffinity(0)), options.jobs)]
    with ThreadPoolExecutor(options.jobs, initializer=_take_cores, initargs=[shares]) as pool:
        return list(pool.map(functools.partial(_row, options), names))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--on", default="cpu")
    parser.add_argument("--preset", default="M")
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--jobs", type=int, default=1, help="cases at a time, which share out the cores")
    parser.add_argument("--publish", action="store_true")
    options = parser.parse_intermixed_args(argv)
    names = options.names or sorted(path.stem for path in Path(options.folder, "bench_info").glob("*.json"))
    found = dict(zip(names, _rows(options, names)))
    good = {name: row for name, row in found.items() if "ours" in row}
    lines = [
        f"{len(good)} of {len(names)} run unchanged, at size {options.preset},"
        f" on {f'{harness.processor()}, ' * (options.on == 'cpu')}{next(iter(good.values()))['on']}."
        + f" {options.jobs} ran at a time, each on its own share of the cores."
        * (options.jobs > 1)
    ]
    sides = ["NumPy"] * (options.on == "cpu") + [*PEERS.get(options.on, ())] * options.peers
    groups = {side: [side] for side in sides} | ({"the better": sides} if sides[1:] else {})
    rows = []
    for title, peers in groups.items():
        best = {name: min(filter(None, map(row.get, peers)), default=None) for name, row in good.items()}
        ratios = {name: seconds / good[name]["ours"] for name, seconds in best.items() if seconds}
        slow = [
            f"{name} {harness.figure(ratios[name])}"
            for name in sorted(ratios, key=ratios.get)
            if ratios[name] < 0.8
        ]
        rows.append(
            [
                title,
                str(len(ratios)),
                harness.figure(harness.geometric_mean(ratios.values())),
                ", ".join(slow),
            ]
        )
    lines += ["", harness.table(["against", "cases", "mean", "below 0.8"], rows), ""]
    if options.on == "cpu":
        peaks = {name: row["memory"] for name, row in good.items()}
        more = [
            f"{name} {a / 1e6:.2f} against {b / 1e6:.2f}" for name, (a, b) in peaks.items() if a > b + SLACK
        ]
        lines += [f"Peak memory, in MB, where it is over NumPy's by more than a page: {'; '.join(more)}.", ""]
    lines += [f"- {name}: {row['error']}" for name, row in found.items() if name not in good]
    print(text := "\n".join(lines).rstrip())
    if options.publish:
        harness.publish(f"npbench-{options.on}", text, PAGE)


if __name__ == "__main__":
    main()
