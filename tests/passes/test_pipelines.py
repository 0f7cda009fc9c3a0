"""What holds for every pass of every pipeline."""

import pathlib
import re
import shutil
import subprocess
import sys
import textwrap

import pytest
from benchmarks.passes import all_gains

from kernelcompiler import ir
from kernelcompiler.passes import pipeline, simplify
from kernelcompiler.passes.pipeline import Pass

TESTS = pathlib.Path(__file__).parent.parent
PASSES = pipeline.all_passes()
KERNEL = "kernel extents=[8]\n  global @a: i64\n  %x = load @a, 0\n"


def test_each_pass_has_a_test_that_fails_without_it():
    sources = (path.read_text("utf-8") for path in TESTS.rglob("test_*.py"))
    marks = [
        mark for text in sources for mark in re.findall(r"^@pytest.mark.needs_pass\(([^)]*)", text, re.M)
    ]
    assert set(re.findall(r'"(.+?)"', " ".join(marks))) == {each.name for each in PASSES}


def test_each_optional_pass_has_a_kernel_that_shows_its_gain():
    assert {gain.name for gain in all_gains()} == {each.name for each in PASSES if each.optional}


def test_a_name_stands_for_one_pass():
    """A lambda only gives a list's own options to a pass."""
    functions = {(each.name, each.run) for each in PASSES if each.run.__name__ != "<lambda>"}
    assert sorted(name for name, _ in functions) == sorted(dict(functions))


MARKED = """
    import os, pytest

    @pytest.mark.needs_pass("dce")
    def test_idle():
        assert os.environ["KA_VERIFY"]

    @pytest.mark.needs_pass("dce")
    def test_strict():
        assert "dce" not in os.environ.get("KA_DISABLE", "")
"""


def test_the_marker_objects_to_a_test_that_can_do_without_its_pass(tmp_path):
    shutil.copy(TESTS / "conftest.py", tmp_path)
    (tmp_path / "test_marked.py").write_text(textwrap.dedent(MARKED))
    result = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert "1 failed, 3 passed" in result.stdout and "test_idle[fails-without-dce]" in result.stdout


def test_a_pass_that_leaves_invalid_ir_is_named():
    def repeat(kernel):
        return ir.Kernel(kernel.name, kernel.body * 2, kernel.extents)

    with pytest.raises(AssertionError, match="the pass repeat left invalid IR"):
        pipeline.run([Pass("repeat", repeat)], ir.parse(KERNEL))


def test_a_cleanup_runs_only_after_a_change():
    ran = []
    cleanup = [Pass("note", lambda kernel: ran.append(kernel))]
    passes = [
        Pass("same", lambda kernel: kernel, cleanup=cleanup),
        Pass("new", lambda kernel: ir.Rewriter().kernel(kernel), cleanup=cleanup),
    ]
    assert [pipeline.run(passes, ir.parse(KERNEL))] == ran


def test_the_ir_is_dumped_after_a_chosen_pass(monkeypatch, capsys):
    monkeypatch.setenv("KA_DUMP", "dce")
    kernel = simplify.simplify(ir.parse(KERNEL))
    assert not kernel.body and capsys.readouterr().err == f"# after dce\n{ir.to_text(kernel)}"


def test_an_optional_pass_can_be_disabled(monkeypatch):
    monkeypatch.setenv("KA_DISABLE", "sroa, dce")
    assert simplify.simplify(ir.parse(KERNEL)).body


@pytest.mark.parametrize(
    ("variable", "name", "message"),
    [
        ("KA_DISABLE", "lockstep", "results depend on"),
        ("KA_DISABLE", "lcm", "no pass.*licm"),
        ("KA_DUMP", "?", "no pass.*takes"),
    ],
)
def test_a_setting_refuses_a_name_that_it_cannot_take(monkeypatch, variable, name, message):
    monkeypatch.setenv(variable, name)
    with pytest.raises(ValueError, match=f"{variable} names .*{message}"):
        simplify.simplify(ir.parse(KERNEL))
