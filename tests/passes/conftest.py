"""Running passes on IR text."""

import types

import pytest

from kernelcompiler import Target, ir
from kernelcompiler.passes import pipeline
from kernelcompiler.signature import Facts


def _run_passes(passes, names, text, state=None, **given):
    """Run those of a list that have these names, separated by spaces. `given` makes a state, if none is."""
    chosen = [each for each in passes if each.name in names.split()]
    assert {each.name for each in chosen} == set(names.split())
    state = state or types.SimpleNamespace(
        **{"target": Target(), "facts": Facts(), "may_assume": True, **given}
    )
    return pipeline.run(chosen, ir.parse(text), state)


def _assert_ir(kernel, text):
    assert ir.to_text(kernel, bare=True) == ir.to_text(ir.parse(text), bare=True)


@pytest.fixture
def run_passes():
    return _run_passes


@pytest.fixture
def assert_ir():
    """Compares a kernel with IR text, apart from names, positions and sources."""
    return _assert_ir
