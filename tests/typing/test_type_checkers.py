"""mypy and pyright check a launch's arguments. Each is skipped where it is not installed."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLE = Path(__file__).with_name("launches.py")
WRONG = [n for n, line in enumerate(SAMPLE.read_text("utf-8").splitlines(), 1) if line.endswith("# wrong")]
SOURCES = os.pathsep.join(map(str, (Path(__file__).parents[2] / "packages").glob("kernel*/src")))


def output(folder, *command, **environment):
    shutil.copy(SAMPLE, folder)  # Away from this project's own settings.
    done = subprocess.run(
        [*command, SAMPLE.name], cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif(not importlib.util.find_spec("mypy"), reason="mypy is not installed")
def test_mypy(tmp_path):
    text = output(tmp_path, sys.executable, "-m", "mypy", "--follow-imports=silent", MYPYPATH=SOURCES)
    assert sorted({int(n) for n in re.findall(r"^launches\.py:(\d+): error", text, re.MULTILINE)}) == WRONG


@pytest.mark.skipif(not shutil.which("pyright"), reason="pyright is not installed")
def test_pyright(tmp_path):
    # With JSON for output, its Python wrapper does not look for a newer version.
    text = output(tmp_path, "pyright", "--outputjson", "--pythonpath", sys.executable, PYTHONPATH=SOURCES)
    errors = (each for each in json.loads(text)["generalDiagnostics"] if each["severity"] == "error")
    assert sorted({each["range"]["start"]["line"] + 1 for each in errors}) == WRONG
