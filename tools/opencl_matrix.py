"""Runs conformance on each OpenCL driver of this machine, through each path that the driver takes.

Drivers build slowly, so only the first pair gets the whole suite, and PoCL never does, unless `--full` is
given. Without that, each gets only the quick tests of derivatives, which no backend compiles in its own way.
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


def passes(driver: str, path: str, whole: bool, arguments: list[str]) -> bool:
    print(f"\n{driver}, {path}: {'the whole suite' if whole else 'the quick subset'}", flush=True)
    options = f"--backend-option=platform={driver}", f"--backend-option=program={path}"
    subset = () if whole else ("-m", "quick")
    command = sys.executable, "-m", "pytest", *TARGETS, "--backend=opencl", *options, *subset, *arguments
    code = subprocess.run(command).returncode
    return code == pytest.ExitCode.OK or (code == pytest.ExitCode.NO_TESTS_COLLECTED and not whole)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--full", action="store_true")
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
    if not options.full:
        arguments = ["-k", "quick or not derivative", *arguments]
    failed = [
        f"{driver}, {path}"
        for position, (driver, path) in enumerate(found)
        if not passes(driver, path, options.full or (position == 0 and driver != POCL), arguments)
    ]
    print(
        f"\nFailed: {'; '.join(failed)}" if failed else f"\nPassed on {len(found)} pairs of driver and path."
    )
    return int(bool(failed) or not found)


if __name__ == "__main__":
    sys.exit(main())
