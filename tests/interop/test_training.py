"""The training example checks its own loss against the framework's."""

import runpy
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "examples" / "training"


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_the_loss_falls_as_with_the_frameworks_own_layers(framework, monkeypatch, capsys):
    pytest.importorskip(framework)
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", [framework, "--steps", "10"])
    runpy.run_path(str(FOLDER / f"with_{framework}.py"), run_name="__main__")
    assert capsys.readouterr().out.count("the loss fell") == 2
