"""Kernels under multiprocessing and Dask."""

import multiprocessing

import pytest

RUN_CELLS = """
import sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in open("cells").read().split("\\n# %%\\n"):
    if not shell.run_cell(cell, store_history=True).success:
        sys.exit(1)
"""


@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_multiprocessing(method, python, script, tmp_path):
    (tmp_path / "main.py").write_text(script("processes.py"))
    assert python(tmp_path, "main.py", method).strip() == "[[95, 94, 93], [100, 95, 90]]"


def test_dask_from_a_notebook(python, script, tmp_path):
    (tmp_path / "cells").write_text(script("notebook.py"))
    assert "all agree" in python(tmp_path, "-c", RUN_CELLS)


def test_a_program_on_dask_workers(python, script, tmp_path):
    (tmp_path / "main.py").write_text(script("programs.py"))
    assert "all agree" in python(tmp_path, "main.py")
