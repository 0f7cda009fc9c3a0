"""Runs conformance on each OpenCL driver of this machine, through each path that the driver takes.

Drivers build slowly, so each pair gets the quick subset unless `--full` is given. `--first` runs the other
tests on the first pair alone, but for those of derivatives, which no backend compiles in its own way.
Other arguments go to pytest.
"""

import argparse
import platform
import subprocess
import sys

import pytest

import kernelinterface as ki

POCL = "Portable Computing Language"
# That conftest has spirv-val check every module.
TARGETS = "conformance/src", "tests/opencl/conftest.py"


def pairs() -> list[tuple[str, str]]:
    """Drivers and paths, with PoCL last and SPIR-V first."""
    import pyopencl

    ki.backend("opencl")  # It finds the driver that pip installed, or says how to get one.
    drivers = sorted(
        {driver.name for driver in pyopencl.get_platforms()}, key=lambda name: (name == POCL, name)
    )
    return [(driver, path) for driver in drivers for path in ("spirv", "c") if works(driver, path)]


def works(driver: str, path: str) -> bool:
    try:
        ki.backend("opencl", platform=driver, program=path)
    except ki.BackendError as error:
        print(f"Left out: {driver}, {path}: {error}")
        return False
    return True


def passes(driver: str, path: str, arguments: list[str]) -> bool:
    print(f"\n{driver}, {path}", flush=True)
    options = f"--backend-option=platform={driver}", f"--backend-option=program={path}"
    command = sys.executable, "-m", "pytest", *TARGETS, "--backend=opencl", *options, *arguments
    code = subprocess.run(command).returncode
    return code == pytest.ExitCode.OK or (code == pytest.ExitCode.NO_TESTS_COLLECTED and "quick" in arguments)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    depth = parser.add_mutually_exclusive_group()
    depth.add_argument("--full", action="store_true")
    depth.add_argument("--first", action="store_true")
    options, arguments = parser.parse_known_args()
    pip_has_drivers = (sys.platform, platform.machine()) == ("linux", "x86_64")
    try:
        found = pairs()
    except ki.BackendError as error:
        print(f"OpenCL was NOT tested: {error}")
        return int(pip_has_drivers)
    if pip_has_drivers and not any(path == "spirv" for _, path in found):
        print("No driver takes SPIR-V, though Intel's runtime should.")
        return 1
    if options.first:
        if not (found := [pair for pair in found[:1] if pair[0] != POCL]):
            print("Nothing was tested: PoCL builds too slowly for this.")
            return 0
        arguments = ["-k", "not quick and not derivative", *arguments]
    elif not options.full:
        arguments = ["-m", "quick", *arguments]
    failed = [f"{driver}, {path}" for driver, path in found if not passes(driver, path, arguments)]
    print(
        f"\nFailed: {'; '.join(failed)}" if failed else f"\nPassed on {len(found)} pairs of driver and path."
    )
    return int(bool(failed) or not found)


if __name__ == "__main__":
    sys.exit(main())
