"""Races the opencl backend against OpenCL C and raw pyopencl calls on the same driver."""

import argparse

import kernelabstractions as ka

from .. import harness, workloads
from . import latency, race

_SETS = {"standard": workloads.STANDARD, "unlike": workloads.UNLIKE}
_PAGE = harness.ROOT / "docs" / "backends" / "opencl.md"


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.opencl", description=__doc__)
    choices = ["launch", *_SETS, *workloads.ALL]
    add = parser.add_argument
    add("what", nargs="*", help=f"any of: {', '.join(choices)} (default: standard launch)")
    add("--platform", help="part of a platform's name, such as intel, pocl or nvidia")
    add("--programs", nargs="+", choices=("spirv", "c"), help="default: all that the driver takes")
    add("--seconds", type=float, default=0.3, help="how long to repeat each measurement")
    add("--size", choices=("tiny", "cpu", "gpu"), help="default: the device's kind")
    add("--publish", action="store_true", help=f"write the tables into {_PAGE.relative_to(harness.ROOT)}")
    options = parser.parse_args()
    if unknown := set(options.what) - set(choices):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    if options.publish and (not options.platform or options.size or set(options.what) & set(workloads.ALL)):
        parser.error("--publish takes a --platform and whole sets, at full size")
    return options


def main() -> None:
    options = _parse()
    what, default = options.what or ["standard", "launch"], ka.backend("opencl", platform=options.platform)
    programs = options.programs or dict.fromkeys((default.options["program"], "c"))
    backends = [ka.backend("opencl", platform=options.platform, program=program) for program in programs]
    size = options.size or ("cpu" if default.capabilities.serial_groups else "gpu")
    tables = {}
    for section, members in _SETS.items():
        if chosen := [member for name, member in members.items() if section in what or name in what]:
            tables[section] = race.study(backends, chosen, size, options.seconds)
    if "launch" in what:
        tables["launch"] = latency.study(backends[0])
    for section, table in tables.items():
        print(text := f"{table}\n\n{default.description.rpartition(', through')[0]}.", end="\n\n")
        if options.publish:
            harness.publish(f"{options.platform.lower()}-{section}", text, _PAGE)


if __name__ == "__main__":
    main()
