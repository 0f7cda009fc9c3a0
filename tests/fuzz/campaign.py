"""Runs many random programs: `python tests/fuzz/campaign.py --count 20000 --backends debug,cpu`.

Each distinct finding is shrunk and saved as SEED.case. `--replay FILE...` runs such files again. Once
one is fixed, move it into tests/fuzz/cases, where the tests run it.
"""

import argparse
import collections
import faulthandler
import functools
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import fuzz_array_programs
import fuzz_arrays
import fuzz_barriers
import fuzz_derivative_programs
import fuzz_derivatives
import fuzz_host_programs
import fuzz_hosts
import fuzz_integers
import fuzz_layouts
import fuzz_limits
import fuzz_text
import fuzz_trials
import fuzz_updates
import fuzz_walks
import fuzz_warps
from fuzz_compare import FailsAlike, compare
from fuzz_programs import generate
from fuzz_shrink import shrink

# Programs run in a series of workers, so that a crash or a hang is a finding like any other.
_BATCH = 250
_PATIENCE = 180
_KINDS = {
    "programs": (generate, compare),
    "arrays": (fuzz_array_programs.generate, fuzz_arrays.compare),
    "host": (fuzz_host_programs.generate, fuzz_hosts.compare),
    "large": (functools.partial(generate, large=True), compare),
    "layouts": (fuzz_layouts.generate, fuzz_layouts.compare),
    "barriers": (fuzz_barriers.generate, compare),
    "integers": (fuzz_integers.generate, fuzz_integers.compare),
    "walks": (fuzz_walks.generate, fuzz_walks.compare),
    "updates": (fuzz_updates.generate, fuzz_updates.compare),
    "warps": (fuzz_warps.generate, fuzz_warps.compare),
    "derivatives": (fuzz_derivative_programs.generate, fuzz_derivatives.compare),
    "rows": (fuzz_derivative_programs.generate_rows, fuzz_derivatives.compare),
}
_DERIVATIVES = "derivatives", "rows"
_DETOURS = {"text": fuzz_text.compare, "trials": fuzz_trials.compare, "limits": fuzz_limits.compare}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--backends", "--backend", default="debug,cpu", help="such as debug,passes,cpu,opencl:program=c"
    )
    parser.add_argument("--kind", choices=_KINDS, default="programs", help="see docs/debugging.md")
    parser.add_argument("--through", choices=_DETOURS, help="see docs/debugging.md")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1, help="processes, each with a share of the seeds")
    parser.add_argument("--findings", type=int, default=5, help="stop after this many distinct ones")
    parser.add_argument("--shrink", type=int, default=200, help="the most attempts for each finding")
    parser.add_argument("--out", type=Path, default=Path(tempfile.gettempdir(), "ka-fuzz"))
    parser.add_argument("--matching", default="", help="only programs in which this regex is found")
    parser.add_argument("--resume", action="store_true", help="go on from the log in --out")
    parser.add_argument("--replay", type=Path, nargs="+")
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--is-share", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.backends = options.backends.split(",")
    options.generate, options.compare = _KINDS[options.kind]
    options.notes = []
    if options.kind in _DERIVATIVES:
        options.compare = functools.partial(options.compare, notes=options.notes)
    if options.through:
        options.compare = functools.partial(_DETOURS[options.through], compare=options.compare)
    options.log, options.current = options.out / "log.jsonl", options.out / "current"
    if options.replay:
        return replay(options)
    if options.worker is not None:
        return work(options)
    if options.jobs > 1:
        return share_out(options)
    status = supervise(options)
    if not options.is_share:
        summarise(read(options))
    return status


def share_out(options):
    bounds = [options.start + options.count * k // options.jobs for k in range(options.jobs + 1)]
    folders = [options.out / f"job{k}" for k in range(options.jobs)]
    command = [sys.executable, *sys.argv, "--jobs=1", "--is-share"]
    # Each would otherwise start a thread for every core.
    settings = {"KA_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"} | os.environ
    jobs = [
        subprocess.Popen([*command, f"--start={a}", f"--count={b - a}", f"--out={folder}"], env=settings)
        for a, b, folder in zip(bounds, bounds[1:], folders)
    ]
    statuses = [job.wait() for job in jobs]
    lines = [line for folder in folders for line in (folder / "log.jsonl").read_text().splitlines()]
    summarise(list(map(json.loads, lines)))
    return any(statuses)


def summarise(entries):
    seeds = collections.defaultdict(list)
    for entry in entries:
        for note in entry.get("notes", ()):
            seeds[note].append(entry["seed"])
    for note, found in sorted(seeds.items()):
        print(f"{len(found):6} {note} (first: seed {min(found)})")
    print(f"In all, {len(entries)} run and {sum(entry['kind'] is not None for entry in entries)} disagree")


def program(seed, options):
    stream = random.Random(seed)
    texts = (options.generate(stream) for _ in range(10_000))
    return next(text for text in texts if re.search(options.matching, text))


def replay(options):
    findings = [options.compare(path.read_text(), options.backends) for path in options.replay]
    for path, finding in zip(options.replay, findings):
        print(f"{path}: " + ("agrees" if finding is None else "\n".join(finding)))
        if finding and options.kind in _DERIVATIVES:
            print(fuzz_derivatives.script(path.read_text(), options.backends[0], finding))
    for note in options.notes:
        print(note)
    return any(findings)


def supervise(options):
    options.out.mkdir(parents=True, exist_ok=True)
    options.log.open("a" if options.resume else "w").close()
    done = read(options)
    while len(done) < options.count and len(kinds(done)) < options.findings:
        options.current.write_text("")
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, *sys.argv, f"--worker={options.start + len(done)}"]
            status = subprocess.run(command, env=os.environ | {"KA_CACHE_DIR": cache}).returncode
        done = read(options)
        if status and len(done) < options.count:
            seed = options.start + len(done)
            if options.current.read_text() != str(seed):
                return "a worker failed outside any program"
            save(options, seed, program(seed, options), f"the worker ended with status {status}")
            record(options, seed, f"crash or hang: status {status}")
            done = read(options)
        failed = sum(entry["kind"] is not None for entry in done)
        print(f"{len(done)} programs run, {failed} disagree", flush=True)
    return bool(kinds(done))


def work(options):
    seen = kinds(read(options))
    faulthandler.enable()
    for seed in range(options.worker, min(options.worker + _BATCH, options.start + options.count)):
        options.current.write_text(str(seed))
        text = program(seed, options)
        options.notes.clear()
        faulthandler.dump_traceback_later(_PATIENCE, exit=True)
        finding = options.compare(text, options.backends)
        kind = finding and f"{finding.backend}: {finding.kind}"
        # Wrong values all look alike, so each is kept.
        kind = f"{kind} ({seed})" if finding and finding.kind.endswith("wrong values") else kind
        if finding and kind not in seen:
            seen.add(kind)
            save(options, seed, *smallest(text, finding, options))
        record(options, seed, kind)
        if len(seen) >= options.findings:
            break
    return False


def smallest(text, finding, options):
    if options.kind in _DERIVATIVES:
        faulthandler.dump_traceback_later(_PATIENCE + 2 * options.shrink, exit=True)
        text, finding = fuzz_derivatives.smallest(text, finding, options.shrink)
        return text, "\n".join(finding), finding
    if options.compare not in (compare, fuzz_arrays.compare, fuzz_hosts.compare):
        return text, "\n".join(finding)
    # The first backend stays, as it refuses the races that shrinking can make.
    backends = [options.backends[0]] * (options.compare is compare) + [finding.backend]
    fails = FailsAlike(finding, list(dict.fromkeys(backends)), options.compare)
    faulthandler.dump_traceback_later(_PATIENCE + 2 * options.shrink, exit=True)
    return shrink(text, fails, options.shrink), "\n".join(fails.finding)


def save(options, seed, text, description, finding=None):
    path = options.out / f"{seed}.case"
    path.write_text(text)
    if options.kind in _DERIVATIVES:
        path, text = path.with_suffix(".py"), fuzz_derivatives.script(text, options.backends[-1], finding)
        path.write_text(text)
    print(f"--- {path}\n{text}{description}\n", flush=True)


def record(options, seed, kind):
    with options.log.open("a") as log:
        log.write(json.dumps({"seed": seed, "kind": kind, "notes": sorted(set(options.notes))}) + "\n")


def read(options):
    return [json.loads(line) for line in options.log.read_text().splitlines()]


def kinds(entries):
    return {entry["kind"] for entry in entries} - {None}


if __name__ == "__main__":
    sys.exit(main())
