"""Which package may use which, in its metadata and in its code."""

import ast
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

INTERFACE, UPPER, COMPILER = "kernelinterface", "kernelabstractions", "kernelcompiler"
ALLOWED = {
    INTERFACE: {"ml_dtypes", "numpy", "pluggy"},
    UPPER: {INTERFACE},
    COMPILER: {INTERFACE, "cloudpickle", "llvmlite", "platformdirs", "psutil"},
    "kernelconformance": {INTERFACE, UPPER, "pytest"},
    f"{UPPER}-cpu": {INTERFACE, COMPILER, "loky", "threadpoolctl"},
    f"{UPPER}-debug": {INTERFACE, COMPILER},
    f"{UPPER}-opencl": {INTERFACE, COMPILER, "pyopencl"},
    f"{UPPER}-cuda": {INTERFACE, COMPILER, "cuda-bindings"},
    f"{UPPER}-oneapi": {INTERFACE, COMPILER, "dpctl"},
}
IMPORTED_AS = {"cuda-bindings": "cuda"}


def imports(text):
    """The dotted names that a module imports from outside its package, wherever it does so."""
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom(level=0):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            case ast.Call(
                func=ast.Name("__import__" | "import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(str(name)), *_],
            ) if not name.startswith("."):
                yield name


def branches(text, names):
    """The lines that compare, match or look up by a backend's name."""
    tree = ast.parse(text)
    aliases = {
        target.id
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and mentions(node.value, names, ())
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    for node in ast.walk(tree):
        match node:
            case ast.Compare():
                tested = [node.left, *node.comparators]
            case ast.MatchValue():
                tested = [node.value]
            case ast.Dict():
                tested = node.keys
            case ast.Call(func=ast.Attribute(attr="startswith" | "endswith")):
                tested = node.args
            case _:
                continue
        if any(mentions(part, names, aliases) for part in tested):
            yield node.lineno


def mentions(node, names, aliases):
    match node:
        case ast.Tuple() | ast.List() | ast.Set():
            return any(mentions(item, names, aliases) for item in node.elts)
        case ast.Name():
            return node.id in aliases
    return isinstance(node, ast.Constant) and node.value in names


def reachable(package, packages):
    """What installing a package is sure to bring."""
    ours = (packages[name] for name in package.requires if name in packages)
    return package.requires.union(*(reachable(other, packages) for other in ours))


def test_declared_dependencies(package):
    assert package.requires <= ALLOWED[package.name]


def test_each_lower_bound_is_the_version_that_tox_tries(package, packages):
    lines = (Path(__file__).parents[1] / "oldest.txt").read_text().splitlines()
    tried = {pin.name: _versions(pin, "==") for pin in map(Requirement, lines[1:])}
    for declared in map(Requirement, package.project["dependencies"]):
        assert declared.name in packages or _versions(declared, ">=") == tried[declared.name]


def _versions(requirement, operator):
    return [Version(each.version) for each in requirement.specifier if each.operator == operator]


def test_imports(package, packages):
    allowed = {IMPORTED_AS.get(name, name) for name in reachable(package, packages)}
    allowed |= {package.module, *sys.stdlib_module_names, "typing_extensions"}  # The last, for mypy alone.
    others = {other.module for other in packages.values()} - {package.module}
    for file in package.sources:
        for name in imports(file.read_text("utf-8")):
            top, *rest = name.split(".")
            extras = package.project.get("optional-dependencies", {}).keys() & {file.parent.name}
            assert top in allowed | extras, f"{file} imports {name}"
            assert top not in others or not any(part[0] == "_" for part in rest), f"{file} imports {name}"


def test_nothing_branches_on_the_name_of_another_backend(package, packages):
    names = set().union(*(other.backends for other in packages.values())) - package.backends
    found = [
        f"{file}:{line}" for file in package.sources for line in branches(file.read_text("utf-8"), names)
    ]
    assert not found


@pytest.mark.parametrize(
    "text",
    [
        "backend.name == 'cpu'",
        "name not in ('cuda', 'other')",
        "GPUS = {'cuda'}\nname in GPUS",
        "match name:\n case 'cpu': pass",
        "{'cpu': 1}[name]",
        "name.startswith('cuda')",
    ],
)
def test_a_branch_is_noticed(text):
    assert list(branches(text, {"cpu", "cuda"}))


def test_a_late_import_is_noticed():
    text = "def f():\n import a.b\n from c import _d\n importlib.import_module('e')\n from . import g"
    assert sorted(imports(text)) == ["a.b", "c._d", "e"]
