"""The text that is compiled is the code that Python runs, however Python was started or found it."""

import importlib
import os
import subprocess
import sys
import warnings
import zipfile

import numpy as np
import pytest

import kernelabstractions as ka

PRELUDE = "import sys, numpy as np, kernelabstractions as ka\n"


def python(folder, text, *flags):
    (folder / "main.py").write_text(PRELUDE + text)
    command = [sys.executable, *flags, "main.py"]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def mapped(function):
    return ka.map(function, ka.ones(ka.backend("debug"), 1)).item()


@pytest.fixture
def load(monkeypatch):
    """Imports `saved` from a folder or an archive."""

    def run(place):
        monkeypatch.syspath_prepend(place)
        return importlib.import_module("saved")

    yield run
    sys.modules.pop("saved", None)


OPTIMIZED = '''
def f(x):
    """A docstring."""
    assert x < 0
    return x + (10 if __debug__ else 20)
a = np.ones(3)
print({ka.map(f, a).sum().item() for _ in range(80)}, 3 * f(1.0))
'''


@pytest.mark.parametrize("flag", ["-O", "-OO"])
def test_asserts_are_dropped_when_python_drops_them(tmp_path, flag):
    assert python(tmp_path, OPTIMIZED, flag) == "{63.0} 63.0\n"


def test_lambdas_on_one_line_without_columns(tmp_path):
    text = (
        "fs = (lambda v: v + 1), (lambda v: v * 5), (lambda k: lambda v: v - k)(4), (lambda v: v + 1.5)\n"
        "print([ka.map(f, np.ones(1)).item() for f in fs])"
    )
    assert python(tmp_path, text, "-X", "no_debug_ranges") == "[2.0, 5.0, -3.0, 2.5]\n"


EDITED = """
import helper, pathlib, pytest
def test():
    path = pathlib.Path(helper.__file__)
    path.write_text(path.read_text().replace("+ 2", "+ 3").replace("> 0", "> 9"))
    assert ka.map(helper.same, np.ones(1)) == 5
    for function in (helper.body, helper.condition):
        with pytest.raises(ka.CompileError, match="has changed"):
            ka.map(function, np.ones(1))
"""
HELPER = """
def same(x):
    assert x >= 1 and abs(x) < 5, "a message"
    return x + 4
def body(x):
    assert x
    return x + 2
def condition(x):
    assert x > 0
    return x
"""


@pytest.mark.parametrize("pass_hook", [False, True])
def test_an_edit_is_noticed_where_pytest_has_rewritten_asserts(tmp_path, pass_hook):
    (tmp_path / "helper.py").write_text(HELPER)
    (tmp_path / "conftest.py").write_text("import pytest\npytest.register_assert_rewrite('helper')\n")
    python(tmp_path, EDITED, "-m", "pytest", "-o", f"enable_assertion_pass_hook={pass_hook}")


def test_an_edit_is_noticed_in_a_users_library(tmp_path, load):
    (tmp_path / "saved.py").write_text(text := "__kernel_library__ = True\ndef f(x):\n    return x + 2\n")
    module = load(tmp_path)
    (tmp_path / "saved.py").write_text(text.replace("2", "30"))
    with pytest.raises(ka.CompileError, match="has changed"):
        mapped(module.f)


ZIPPED = "# \f\ndef f(größe):\n    return größe + len('é')\n"


@pytest.mark.parametrize(
    "data",
    [
        ZIPPED.encode(),
        ZIPPED.encode("utf-8-sig"),
        ZIPPED.replace("\n", "\r\n").encode(),
        b"# coding: latin-1\n" + ZIPPED.encode("latin-1"),
    ],
    ids=["clean", "bom", "crlf", "latin-1"],
)
def test_a_zipped_module_works_however_it_was_saved(tmp_path, load, data):
    with zipfile.ZipFile(tmp_path / "modules.zip", "w") as archive:
        archive.writestr("saved.py", data)
    assert mapped(load(tmp_path / "modules.zip").f) == 2


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_kernels_text_may_have_any_newlines(newline):
    out = np.zeros(1)
    ka.kernel_from_source(f"  def f(out):{newline}    out[0] = 3{newline}")(ka.backend("cpu"))(out, ndrange=1)
    assert out[0] == 3


def test_what_python_has_warned_about_is_not_repeated(tmp_path, load):
    (tmp_path / "saved.py").write_text("def f(x):\n    return x + len('\\d')\n")
    with warnings.catch_warnings(action="ignore"):
        module = load(tmp_path)
    with warnings.catch_warnings(action="error"):
        before = list(warnings.filters)
        assert mapped(module.f) == 3
        assert warnings.filters == before


__offset, _Private__offset = 1, 20


class _Private:
    def variables(self, x):
        global __offset
        __own = 2 * x

        def __inner(__y):
            nonlocal __own
            __own += __y
            return (lambda: __offset)()

        return __inner(3) + __own

    def keywords(self, x, __step=5):
        return x + __step

    def caller(self, x):
        return self.keywords(x, _Private__step=7) + self.keywords(x)


class _:
    def unmangled(self, x):
        return x + __offset


@pytest.mark.parametrize("method", [_Private().variables, _().unmangled, _Private().caller])
def test_private_names_are_mangled_as_python_does(method):
    assert mapped(method) == method(1.0)


def test_a_yield_that_is_never_reached_still_makes_a_generator():
    def empty(x):
        return x
        yield

    with pytest.raises(ka.CompileError, match="yield"):
        mapped(empty)
