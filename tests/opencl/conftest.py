"""Has spirv-val check every module that a driver is given in this run, the conformance suite's included."""

import functools
import shutil
import subprocess

import pytest

import kernelinterface as ki


def pytest_configure(config):
    if not shutil.which("spirv-val"):
        return
    from kernelcompiler.writers.spirv import SpirvModule

    unchecked = SpirvModule.binary

    def checked(module):
        binary, environment = unchecked(module), "spv{}.{}".format(*module.version)
        done = subprocess.run(
            ["spirv-val", "--target-env", environment, "-"], input=binary, capture_output=True
        )
        assert done.returncode == 0, f"{(done.stdout + done.stderr).decode()}\n{module.text()}"
        return binary

    patch = pytest.MonkeyPatch()
    patch.setattr(SpirvModule, "binary", checked)
    config.add_cleanup(patch.undo)


@pytest.fixture(scope="session")
def open_opencl(pytestconfig):
    """Opens the backend with the run's options. Only a run that asks for it needs a driver."""
    asked = pytestconfig.getoption("backend", None) == "opencl"
    opener = functools.partial(
        ki.backend, "opencl", **dict(pytestconfig.getoption("backend_option") if asked else ())
    )
    try:
        opener()
    except ki.BackendError as error:
        pytest.skip(str(error))
    return opener


@pytest.fixture(scope="session")
def opencl(open_opencl):
    return open_opencl()
