"""The suite's options and summary, and how it behaves outside this checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kernelinterface as ki
from kernelconformance._compare import difference
from kernelconformance._device import Device

CONFORMANCE = Path(__file__).parents[2] / "conformance"
BACKEND_TESTS = "kernelconformance.interface.test_backend"
RESULT_OF = "interface/test_backend.py::test_result_of_gives_structure_and_types_without_running"


def pytest_in(folder, *args, path=()):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path)), "PYTEST_ADDOPTS": ""}
    command = [sys.executable, "-m", "pytest", *args]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)


def test_it_runs_from_a_wheel_under_xdist_and_sums_up(installed, tmp_path):
    site, elsewhere = tmp_path / "site", tmp_path / "elsewhere"
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=CONFORMANCE, check=True, capture_output=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site, "zip")
    elsewhere.mkdir()
    selection = "--pyargs", "kernelconformance", "-k", "test_backend or first_program or test_votes"
    done = pytest_in(elsewhere, *selection, "--backend=minimal", "-n1", "-rs", path=[site, installed])
    assert done.returncode == 0, done.stdout + done.stderr
    assert str(Path("site", "kernelconformance")) in done.stdout
    for pattern in (
        "max_group_size: 256",
        r"interface/backend +\d+\n",
        r"kernels/launching +1\n",
        "sub_groups +8\n",
    ):
        assert re.search(pattern, done.stdout), done.stdout


def test_it_leaves_other_projects_alone(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "def pytest_addoption(parser):\n    parser.addoption('--backend')\n"
    )
    (tmp_path / "test_theirs.py").write_text(
        "import sys\n"
        "def test_it(request):\n"
        "    assert request.config.getoption('backend') == 'theirs'\n"
        "    assert 'kernelinterface' not in sys.modules\n"
    )
    done = pytest_in(tmp_path, "--backend=theirs")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_interface_layer_needs_no_upper_layer(tmp_path):
    (tmp_path / "kernelabstractions.py").write_text("raise ImportError('not installed')")
    selection = "--pyargs", "kernelconformance", "--layer=interface", "-k", "test_vector_add"
    done = pytest_in(tmp_path, *selection, path=[tmp_path])
    assert done.returncode == 0 and "backend('cpu'" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--backend=absent"], "no backend named 'absent'"),
        (["--backend=minimal", "--backend-option", "device=3"], "only device 0, not 3"),
        (["--backend=minimal", "--backend-option", "device=first"], "only device 0, not 'first'"),
        (["--backend=minimal", "--backend-option", "colour=red"], "colour"),
        (["--backend-option", "device"], "KEY=VALUE"),
        (["--expected-failures=absent.toml"], "absent.toml"),
    ],
)
def test_a_missing_backend_or_a_bad_option_fails_the_run(run_suite, args, words):
    code, output = run_suite(BACKEND_TESTS, *args)
    assert code == pytest.ExitCode.USAGE_ERROR and words in output, output


@pytest.mark.parametrize(
    ("backend", "entry", "code", "words"),
    [
        ("empty", f'"{RESULT_OF}" = "no compiler yet"', "OK", "1 xfailed"),
        ("empty", '"interface/test_backend.py" = "no compiler yet"', "OK", "1 xfailed"),
        ("empty", "", "TESTS_FAILED", "1 failed"),
        ("minimal", f'"{RESULT_OF}" = "no compiler yet"', "TESTS_FAILED", "XPASS(strict)"),
        ("empty", f'"{RESULT_OF}" = " "', "USAGE_ERROR", "needs a reason"),
        ("empty", f'"{RESULT_OF}s" = "renamed"', "USAGE_ERROR", "has no test"),
        ("minimal", f'"{RESULT_OF}[int8]" = "renamed"', "INTERRUPTED", "no such case"),
        ("empty", RESULT_OF, "USAGE_ERROR", "cannot read"),
    ],
    ids=[
        "test",
        "file",
        "unlisted",
        "passes-after-all",
        "no-reason",
        "no-such-test",
        "no-such-case",
        "not-toml",
    ],
)
def test_expected_failures_are_strict(register, run_suite, tmp_path, backend, entry, code, words):
    register(empty="broken_backends:empty")
    (tmp_path / "known.toml").write_text(entry)
    options = "-k", "result_of", "--tb=short", f"--backend={backend}", "--expected-failures=known.toml"
    actual, output = run_suite(BACKEND_TESTS, *options)
    assert actual == pytest.ExitCode[code] and words in output, output


def test_only_capabilities_skip_tests():
    sources = (CONFORMANCE / "src").rglob("test_*.py")
    assert not [
        file for file in sources if re.search(r"pytest\.(mark\.)?(skip|xfail|importorskip)", file.read_text())
    ]


@pytest.mark.parametrize(
    ("actual", "expected", "ulps", "agrees"),
    [
        (np.nan, -np.nan, 0, True),
        (0.0, -0.0, 0, False),
        (1 + 2**-23, 1, 0, False),
        (1 + 2**-22, 1, 2, True),
        (1 + 2**-21, 1, 2, False),
        (np.nan, 1, 2, False),
        (3e38, np.inf, 2, False),
        (np.inf, np.finfo(np.float32).max / 2, 2, False),
    ],
)
def test_how_floats_are_compared(actual, expected, ulps, agrees):
    assert (difference(np.float32([actual]), np.float32([expected]), ulps) is None) == agrees


@pytest.mark.parametrize("offset", [-1, 3])
def test_a_write_beside_an_array_is_noticed(offset):
    device = Device(ki.backend("cpu"))
    array = device.zeros(3)
    array.base[len(array.base) // 2 - 1 + offset] = 0
    with pytest.raises(AssertionError, match="outside"):
        device.get(array)
