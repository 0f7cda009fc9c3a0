"""Races the cpu backend against its peers. Each runs in its own process, and results are checked."""

import argparse
import json
import sys
from pathlib import Path

from .. import chart, harness, workloads
from . import abstraction, race, scaling, small, startup

_SETS = {"standard": workloads.STANDARD, "plain": workloads.PLAIN, "unlike": workloads.UNLIKE}
_STUDIES = {"abstraction": abstraction, "launch": small, "startup": startup, "scaling": scaling}


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cpu", description=__doc__)
    choices = ["all", *_SETS, *_STUDIES, *workloads.ALL]
    add = parser.add_argument
    add("what", nargs="*", help=f"any of: {', '.join(choices)} (default: standard)")
    add("--peers", nargs="*", choices=race.PEERS, default=list(race.PEERS), help="default: all that are here")
    add(
        "--saved",
        type=Path,
        metavar="FILE",
        help="while tuning: reuse the peers' times in FILE, and add to it",
    )
    add("--seconds", type=float, default=0.4, help="how long to repeat each workload")
    add("--size", choices=("cpu", "tiny"), default="cpu", help="tiny only shows that everything runs")
    add("--publish", action="store_true", help="write the tables and the chart into docs/performance.md")
    options = parser.parse_args()
    if unknown := set(options.what) - set(choices):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    if options.publish and (options.saved or options.size != "cpu" or set(options.what) & set(workloads.ALL)):
        parser.error("--publish takes whole sets, at full size, measured in one run")
    options.what = (
        ["standard", "unlike", *_STUDIES] if "all" in options.what else options.what or ["standard"]
    )
    return options


def _race(names: list[str], options: argparse.Namespace) -> tuple[race.Times, str]:
    saved = json.loads(options.saved.read_text()) if options.saved and options.saved.exists() else {}
    times = {runner: saved.setdefault(f"{runner}, {options.size}", {}) for runner in options.peers}
    times[race.OURS], versions = {}, []
    for runner in (race.OURS, *options.peers):
        if needed := [name for name in names if race.entered(runner, name) and name not in times[runner]]:
            version, measured = harness.isolated(race.measure, runner, needed, options.size, options.seconds)
            times[runner].update(measured)
            versions += [version] if version else []
    if options.saved:
        options.saved.write_text(json.dumps(saved, indent=1))
    return times, ", ".join([harness.processor(), *versions]) + "."


def _show(section: str, text: str, options: argparse.Namespace) -> None:
    print(f"\n{text}", flush=True)
    if options.publish:
        harness.publish(f"cpu-{section}", text)


def _race_and_show(names: list[str], options: argparse.Namespace) -> bool:
    """Returns whether all of our kernels gave the right result."""
    times, caption = _race(names, options)
    for section in ("standard", "unlike"):
        chosen = [name for name in names if name in _SETS[section]]
        if not chosen:
            continue
        text = f"{race.report(times, chosen)}\n\n{caption}"
        ratios = {name: ratio for name in chosen if (ratio := race.against_fastest(times, name))}
        if options.publish and ratios:
            title, picture = "Speed relative to the fastest peer", f"cpu-{section}.svg"
            harness.PAGE.with_name(picture).write_text(chart.ratio_chart(title, ratios), "utf-8")
            text += f"\n\n![{title}]({picture})"
        _show(section, text, options)
    return len(times[race.OURS]) == len(names)


def main() -> int:
    options = _parse()
    names = [n for n in workloads.ALL if any(n in _SETS.get(what, (what,)) for what in options.what)]
    succeeded = _race_and_show(names, options) if names else True
    for section, module in _STUDIES.items():
        if section in options.what:
            _show(section, f"{module.study(options.peers)}\n\n{harness.processor()}.", options)
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
