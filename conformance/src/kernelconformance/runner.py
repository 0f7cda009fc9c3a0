"""The suite's options, fixtures and summary. A project gets them with `-p kernelconformance.runner`."""

import argparse
import ast
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

import kernelinterface as ki

from . import _expected
from ._device import Device, require

_ROOT = Path(__file__).resolve().parent
_LAYERS = ("interface", "kernels")
_OUTCOMES = ("passed", "failed", "error", "skipped", "xfailed")
_EXPECTED = pytest.StashKey[dict[str, str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("kernelconformance").addoption
    add("--backend", metavar="NAME", help="the backend to test (default: cpu)")
    add(
        "--backend-option",
        metavar="KEY=VALUE",
        type=_option,
        action="append",
        default=[],
        help="an option for the backend; a value that is no Python literal is a string",
    )
    add("--layer", choices=_LAYERS, help="run one layer of the suite alone")
    add("--expected-failures", metavar="FILE", help='a TOML file with lines of "TEST" = "the reason"')


def _option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    try:
        return key, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return key, value


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "quick: part of a representative subset, for drivers that build slowly"
    )
    config.addinivalue_line("markers", "needs(*capabilities): skipped unless the backend declares them")
    file = config.getoption("expected_failures")
    config.stash[_EXPECTED] = _expected.read(config.invocation_params.dir / file, _ROOT) if file else {}


def pytest_sessionstart(session: pytest.Session) -> None:
    if session.config.getoption("backend"):
        _open(session.config)


def _open(config: pytest.Config) -> ki.Backend:
    try:
        return ki.backend(config.getoption("backend") or "cpu", **dict(config.getoption("backend_option")))
    except (ki.BackendError, TypeError, ValueError) as error:
        raise pytest.UsageError(f"cannot test this backend: {error}") from None


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    others = {_ROOT / layer for layer in _LAYERS if config.getoption("layer") not in (None, layer)}
    return collection_path.resolve() in others or None


def _file_in_suite(node: pytest.Item | pytest.Collector) -> str | None:
    path = node.path.resolve()
    return path.relative_to(_ROOT).as_posix() if path.is_relative_to(_ROOT) else None


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, name: str) -> Generator[None, Any, Any]:
    items = yield
    if isinstance(items, list) and (entries := collector.config.stash[_EXPECTED]):
        _expected.check_cases(f"{_file_in_suite(collector)}::{name}", [item.name for item in items], entries)
    return items


def pytest_itemcollected(item: pytest.Item) -> None:
    if (file := _file_in_suite(item)) is None:
        return
    # A property, because those reach the controller under xdist.
    item.user_properties.append(("conformance_area", file.removesuffix(".py").replace("/test_", "/")))
    if reason := _expected.reason_for(f"{file}::{item.name}", item.config.stash[_EXPECTED]):
        item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


def pytest_runtest_setup(item: pytest.Item) -> None:
    for marker in item.iter_markers("needs"):
        require(_open(item.config).capabilities, *marker.args)


@pytest.fixture(scope="session")
def backend(pytestconfig: pytest.Config) -> ki.Backend:
    """The backend under test."""
    return _open(pytestconfig)


@pytest.fixture
def device(backend: ki.Backend) -> Iterator[Device]:
    """The backend under test, with arrays that have guard cells."""
    yield Device(backend)
    ki.synchronize(backend)  # An error that this test left pending is not the next one's.


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    areas: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for outcome in _OUTCOMES:
        for report in terminalreporter.stats.get(outcome, ()):
            if area := dict(getattr(report, "user_properties", ())).get("conformance_area"):
                areas[area][outcome] += 1
    if not areas:
        return
    terminalreporter.section("conformance")
    backend = _open(config)
    for line in (
        f"{backend!r}: {backend.description}",
        str(backend.capabilities),
        "",
        _row("area", _OUTCOMES),
    ):
        terminalreporter.line(line)
    for area, counts in sorted(areas.items()):
        broken = bool(counts["failed"] or counts["error"])
        terminalreporter.line(_row(area, [counts[outcome] or "" for outcome in _OUTCOMES]), red=broken)


def _row(area: str, cells: Any) -> str:
    return (f"{area:<28}" + "".join(f"{cell:>9}" for cell in cells)).rstrip()
