"""A container often runs as a user that has no home folder."""

import os
import subprocess
import sys

import pytest

import kernelabstractions as ka

SCRIPT = """
import pwd, sys
pwd.getpwuid = {}.__getitem__
import kernelabstractions as ka
print(ka.to_numpy(ka.map(abs, ka.ones(ka.backend(sys.argv[1]), 1, "i4"))))
"""


@pytest.mark.skipif(os.name != "posix", reason="hides the user's entry from pwd")
@pytest.mark.parametrize("name", ["cpu", "opencl"])
def test_a_kernel_runs_and_leaves_no_folder_behind(name, tmp_path):
    try:
        ka.backend(name)
    except ka.BackendError as error:
        pytest.skip(str(error))
    hidden = "HOME", "XDG_CACHE_HOME", "KA_CACHE_DIR"
    environment = {key: value for key, value in os.environ.items() if key not in hidden}
    command = sys.executable, "-c", SCRIPT, name
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=200)
    assert done.stdout.strip() == "[1]", done.stderr
    assert not os.listdir(tmp_path)
