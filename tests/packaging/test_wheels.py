"""The packages as users get them: built, and run with nothing else in sight but what they declare."""

import contextlib
import email
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from importlib.util import find_spec
from pathlib import Path

import hatchling.build
import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
LAYERS = "kernelinterface", "kernelabstractions", "kernelcompiler"


def build(kind, source, folder):
    with contextlib.chdir(source):
        return folder / getattr(hatchling.build, f"build_{kind}")(str(folder))


def run(folder, *command, path=""):
    environment = os.environ | {"PYTHONPATH": path, "PYTEST_ADDOPTS": ""}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def requirements(distribution):
    found = map(Requirement, distribution.requires or ())
    return [each.name for each in found if not each.marker or each.marker.evaluate({"extra": ""})]


@pytest.fixture(scope="module")
def built(packages, tmp_path_factory):
    """By name: the files of the sdist, and the wheel that was built from that sdist."""
    folder, result = tmp_path_factory.mktemp("dist"), {}
    for name, package in packages.items():
        with tarfile.open(build("sdist", package.folder, folder)) as sdist:
            sdist.extraction_filter = lambda member, _: member  # `filter=` came in Python 3.11.4.
            sdist.extractall(folder)
            top = sdist.getnames()[0].partition("/")[0]
            files = {file.partition("/")[2] for file in sdist.getnames()}
        result[name] = files, build("wheel", folder / top, folder)
    return result


@pytest.fixture(scope="module")
def search_path(built, tmp_path_factory):
    """Gives a PYTHONPATH with only the named distributions, and others' packages that they need."""
    store = tmp_path_factory.mktemp("site")

    def folders(name):
        folder = store / name
        if not folder.exists():
            unpack(name, folder)
        (distribution,) = importlib.metadata.distributions(path=[str(folder)])
        others = (other for other in requirements(distribution) if other not in built)
        return [folder, *(found for other in others for found in folders(other))]

    def unpack(name, folder):
        if name in built:
            return shutil.unpack_archive(built[name][1], folder, "zip")
        folder.mkdir()
        distribution = importlib.metadata.distribution(name)
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            (folder / top).symlink_to(distribution.locate_file(top))

    return lambda names: os.pathsep.join(str(folder) for name in names for folder in folders(name))


@pytest.fixture(scope="module")
def python(search_path, tmp_path_factory):
    """Runs Python outside the checkout, with the named distributions."""
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    shutil.copy(ROOT / "examples" / "heat.py", elsewhere)
    return lambda names, *arguments: run(elsewhere, sys.executable, "-S", *arguments, path=search_path(names))


def test_the_sdist_and_the_wheel_are_whole_and_pure(package, built):
    sdist, wheel = built[package.name]
    assert {"LICENSE", f"src/{package.module}/py.typed"} <= sdist
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        files = set(archive.namelist())
        (licence,) = (file for file in files if file.endswith(".dist-info/licenses/LICENSE"))
        assert archive.read(licence) == (ROOT / "LICENSE").read_bytes()
    sources = {file.relative_to(package.folder / "src").as_posix() for file in package.sources}
    assert {file for file in files if ".dist-info/" not in file} == {*sources, f"{package.module}/py.typed"}


def test_the_metapackage_has_no_code_and_names_each_package_by_its_path(packages, tmp_path):
    with zipfile.ZipFile(build("wheel", ROOT, tmp_path)) as archive:
        assert all(".dist-info/" in file for file in archive.namelist())
        (metadata,) = (file for file in archive.namelist() if file.endswith("/METADATA"))
        found = list(
            map(Requirement, email.message_from_bytes(archive.read(metadata)).get_all("Requires-Dist"))
        )
    assert {each.name: each.url for each in found} == {
        name: package.folder.as_uri() for name, package in packages.items() if name != "kernelconformance"
    }
    assert {str(each.marker) for each in found if each.marker} == {
        f'extra == "{name}"' for name in ("opencl", "cuda", "oneapi", "torch", "jax")
    }


@pytest.mark.skipif(not (shutil.which("git") and find_spec("pip")), reason="needs git and pip")
def test_pip_installs_from_a_git_url(search_path, tmp_path):
    """Others' packages come from this environment, so that it needs no network."""
    repository = tmp_path / "repository"
    shutil.copytree(ROOT / "packages", repository / "packages", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, repository)
    author = "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    for command in (("init",), ("add", "."), (*author, "commit", "--message=all")):
        run(repository, "git", *command)
    venv.create(tmp_path / "venv", symlinks=os.name == "posix")
    python = tmp_path / "venv" / ("bin" if os.name == "posix" else "Scripts") / "python"
    path = search_path(
        [
            "numpy",
            "cloudpickle",
            "llvmlite",
            "ml_dtypes",
            "platformdirs",
            "pluggy",
            "psutil",
            "loky",
            "threadpoolctl",
            "hatchling",
            "pip",
        ]
    )
    install = "-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-compile", "--no-cache-dir"
    run(tmp_path, python, *install, f"git+{repository.as_uri()}", path=path)
    shutil.rmtree(repository)
    heat = shutil.copy(ROOT / "examples" / "heat.py", tmp_path)
    assert "agree with NumPy" in run(tmp_path, python, heat, "--size=40", "--steps=3", path=path)


ALONE = """
import importlib.util, pickle
import numpy as np
import kernelinterface as ki

def vadd(c, a, b):
    i = ki.get_global_id().x
    if i < len(c):
        c[i] = a[i] + b[i]

assert importlib.util.find_spec("kernelabstractions") is None
backend = ki.backend("debug")
a, c = ki.asarray(backend, np.arange(5.0)), ki.zeros(backend, 5)
ki.launch(backend, vadd, c, a, a, ndrange=5)
print(ki.to_numpy(c))
grid = ki.zeros(backend, 6, np.int32).reshape(2, -1)
grid.T[::2].fill(1)
grid[:, 1] = 2
ki.copyto(grid[1, ::-1], np.int8([5, 6, 7]))
print(ki.to_numpy(pickle.loads(pickle.dumps(grid.T))).tolist(), grid.item(0))
pickle.loads(pickle.dumps(ki.compile(backend, vadd, c, a, a)))(c, a, c.copy(), ndrange=5)
print(ki.to_numpy(c))
try:
    c == a
except TypeError as error:
    print(error)
"""


def test_the_interface_works_without_the_upper_layer(python):
    output = python(["kernelinterface", "kernelcompiler", "kernelabstractions-debug"], "-c", ALONE)
    assert "[0. 2. 4. 6. 8.]" in output and "needs the kernelabstractions package" in output
    assert "[[1, 7], [2, 6], [1, 5]] 1" in output and "[ 0.  3.  6.  9. 12.]" in output


def test_pickling_a_kernel_with_no_compiler_names_the_package(python):
    code = "import pickle, pytest, kernelabstractions as ka; "
    code += "print(pytest.raises(TypeError, pickle.dumps, ka.kernel(lambda: None)).value)"
    assert "needs the kernelcompiler package" in python([*LAYERS[:2], "pytest"], "-c", code)


def test_the_layers_and_one_backend_run_the_main_job(python):
    assert "agree with NumPy" in python(
        [*LAYERS, "kernelabstractions-cpu"], "heat.py", "--size=40", "--steps=3"
    )


def test_a_backend_appears_with_its_wheel(python):
    listing = "-c", "import kernelabstractions as ka; print(ka.backends())"
    wheels = [*LAYERS, "kernelabstractions-cpu"]
    assert python(LAYERS[:2], *listing).strip() == "[]"
    assert python(wheels, *listing).strip() == "['cpu']"
    assert python([*wheels, "kernelabstractions-debug"], *listing).strip() == "['cpu', 'debug']"


def test_conformance_runs_with_no_checkout(python):
    wheels = [*LAYERS, "kernelabstractions-debug", "kernelconformance"]
    selection = "--pyargs", "kernelconformance.kernels.test_launching", "-k", "first_program"
    assert "1 passed" in python(wheels, "-m", "pytest", *selection, "--backend=debug")


def test_importing_the_upper_layer_loads_no_compiler(python):
    code = "import sys, kernelabstractions; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(python([*LAYERS, "kernelabstractions-cpu"], "-c", code).split())
    assert "kernelinterface" in loaded
    assert not loaded & {"llvmlite", "kernelcompiler", "kernelabstractions_cpu", "cloudpickle", "ml_dtypes"}
