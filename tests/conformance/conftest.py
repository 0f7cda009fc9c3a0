"""Plugins that exist only for a test, and runs of the suite against them."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A folder in which the minimal backend's wheel is installed."""
    folder = tmp_path_factory.mktemp("installed")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT / "examples" / "minimal_backend", check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    shutil.unpack_archive(wheel, folder, "zip")
    return folder


@pytest.fixture
def register(installed, tmp_path, monkeypatch):
    """Make the minimal backend visible, and return a function that adds entry points beside it."""

    def add(**entry_points):
        info = tmp_path / "plugins" / "plugins-0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugins\nVersion: 0\n")
        lines = [f"{name} = {target}\n" for name, target in entry_points.items()]
        (info / "entry_points.txt").write_text("[kernelinterface]\n" + "".join(lines))
        monkeypatch.syspath_prepend(info.parent)

    monkeypatch.syspath_prepend(installed)
    monkeypatch.syspath_prepend(HERE)
    return add


@pytest.fixture
def run_suite(register, tmp_path, monkeypatch, capsys):
    """Run pytest in this process, outside the checkout, and return its exit code and output."""

    def run(*args):
        monkeypatch.chdir(tmp_path)
        monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        capsys.readouterr()
        code = pytest.main(["-p", "kernelconformance", "-q", "--tb=line", "--pyargs", *args])
        return code, "".join(capsys.readouterr())

    return run
