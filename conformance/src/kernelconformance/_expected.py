"""The adopter's list of tests that must fail, each with its reason."""

import re
import tomllib
from pathlib import Path

import pytest


def read(file: Path, suite: Path) -> dict[str, str]:
    """Entries name a file, a test or one case of it: `interface/test_math.py::test_accuracy[float32]`."""
    try:
        entries = tomllib.loads(file.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise pytest.UsageError(f"cannot read the expected failures in {file}: {error}") from None
    for name, reason in entries.items():
        if not (isinstance(reason, str) and reason.strip()):
            raise pytest.UsageError(f'{file}: {name} needs a reason, as in "TEST" = "why it fails"')
        if not _exists(name, suite):
            raise pytest.UsageError(f"{file}: the suite has no test {name}")
    return entries


def reason_for(test: str, entries: dict[str, str]) -> str | None:
    return entries.get(test) or entries.get(test.partition("[")[0]) or entries.get(test.partition("::")[0])


def check_cases(test: str, names: list[str], entries: dict[str, str]) -> None:
    """Only collection tells which cases a test has. `test` is as in an entry, and `names` are its items'."""
    for entry in entries:
        if entry.startswith(f"{test}[") and entry.partition("::")[2] not in names:
            pytest.fail(f"the expected failures name {entry}, but the test has no such case", pytrace=False)


def _exists(name: str, suite: Path) -> bool:
    file, _, test = name.partition("[")[0].partition("::")
    if not (suite / file).is_file():
        return False
    return not test or test in re.findall(r"^def (\w+)", (suite / file).read_text(encoding="utf-8"), re.M)
