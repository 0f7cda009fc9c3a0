"""The interface exports exactly what the manual lists."""

import importlib
import pkgutil
import re
from pathlib import Path

import kernelinterface as ki

PAGE = (Path(__file__).parents[2] / "docs" / "interface.md").read_text("utf-8")
LISTED = set(re.findall(r"`(\w+)(?:\(.*?\))?`", PAGE))
MODULES = [
    importlib.import_module(f"kernelinterface.{module.name}")
    for module in pkgutil.iter_modules(ki.__path__)
    if not module.name.startswith("_")
]


def test_each_exported_name_is_in_the_manual():
    assert set(ki.__all__) == {name for name in dir(ki) if not name.startswith("_")}
    assert not {name for module in (ki, *MODULES) for name in module.__all__} - LISTED


def test_each_exported_function_and_class_has_a_docstring():
    things = [getattr(module, name) for module in (ki, *MODULES) for name in module.__all__]
    ours = [thing for thing in things if getattr(thing, "__module__", "").startswith("kernelinterface")]
    assert len(ours) > 80 and not [thing for thing in ours if not thing.__doc__]


def test_each_name_in_the_manuals_lists_is_exported():
    rows = [line.split("|")[1:3] for line in PAGE.partition("## What other")[0].splitlines() if "|" in line]
    cells = [first if "`" in first else second for first, second in rows]
    names = {name for cell in cells for name in re.findall(r"`(\w+)(?:\(.*?\))?`", cell)}
    assert len(names) > 80 and not names - set(ki.__all__)
