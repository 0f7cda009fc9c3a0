import re
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]


class Package(NamedTuple):
    folder: Path
    project: dict

    @property
    def name(self):
        return self.project["name"]

    @property
    def module(self):
        return self.name.replace("-", "_")

    @property
    def requires(self):
        return {re.match(r"[\w-]+", requirement)[0] for requirement in self.project["dependencies"]}

    @property
    def backends(self):
        return set(self.project.get("entry-points", {}).get("kernelinterface", ()))

    @property
    def sources(self):
        return sorted((self.folder / "src").rglob("*.py"))


PACKAGES = [
    Package(file.parent, tomllib.loads(file.read_text())["project"])
    for file in (*sorted(ROOT.glob("packages/*/pyproject.toml")), ROOT / "conformance" / "pyproject.toml")
]


@pytest.fixture(scope="session")
def packages():
    return {package.name: package for package in PACKAGES}


@pytest.fixture(params=PACKAGES, ids=lambda package: package.name)
def package(request):
    return request.param
