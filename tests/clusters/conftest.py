import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def python():
    """Runs a new interpreter in a folder, and returns what it printed."""

    def run(folder, *arguments):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | {"KA_NUM_THREADS": "1", "IPYTHONDIR": str(folder)},
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def script():
    """The text of one of the programs in scripts/."""
    return lambda name: (HERE / "scripts" / name).read_text()
