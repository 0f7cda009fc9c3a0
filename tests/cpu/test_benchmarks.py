"""The benchmarks are not timed here, but they must run, and their checks must be able to fail."""

import importlib
import xml.dom.minidom

import pytest

import kernelabstractions as ka


@pytest.fixture
def load():
    return lambda name: importlib.import_module(f"benchmarks.{name}")


def test_every_workload_is_right_and_has_a_check_that_can_fail(load):
    for name, workload in load("workloads").ALL.items():
        case = workload.make(workload.sizes.tiny)
        assert not case.check(case.args[0]), name
        run, output = workload.launcher(ka.backend("cpu"), case)
        run()
        case.verify(output, name)


def test_the_report_shows_losses_and_means(load):
    times = {"ours": {"a": 1e-3, "b": 4e-3}, "numba": {"a": 8e-3}, "intel": {"a": 2e-3, "b": 2e-3}}
    lines = load("cpu.race").report(times, ["a", "b"]).splitlines()
    assert [line.replace(" ", "") for line in lines[2:]] == [
        "|a|1.00|8.00|2.00|8.00|2.00|",
        "|b|4.00|-|2.00|-|0.50|",
        "|geometricmean||||8.00|1.00|",
    ]
    chart = xml.dom.minidom.parseString(load("chart").ratio_chart("a & b", {"a": 2, "b": 0.5}))
    assert len({bar.getAttribute("fill") for bar in chart.getElementsByTagName("rect")[1:]}) == 2


def test_publishing_replaces_only_what_is_between_the_markers(load, tmp_path):
    page = tmp_path / "page.md"
    page.write_text("top\n<!-- a -->\nold\n<!-- /a -->\nend\n")
    load("harness").publish("a", "new", page)
    load("harness").publish("b", "more", page)
    assert page.read_text() == "top\n<!-- a -->\nnew\n<!-- /a -->\nend\n\n<!-- b -->\nmore\n<!-- /b -->\n"
