"""Source files as people save them, and input past the stated limits."""

import os
import runpy
import subprocess
import sys

import numpy as np
import pytest

import kernelabstractions as ka

SOURCE = '''\
import kernelabstractions as ka

größe = 3
halve, double = (lambda x: x / 2), (lambda x: x * 2)

if True:
    @ka.kernel(
        fastmath=False,
    )
    def scale(données, i):
        """A docstring
with a line that is not indented."""
        données[0] = größe * \\
            double(halve(données[1])) + len("é")
        ñ = 0; données[i] += ñ
'''
SAVED = {
    "clean": SOURCE.encode(),
    "crlf": SOURCE.replace("\n", "\r\n").encode(),
    "cr": SOURCE.replace("\n", "\r").encode(),
    "bom": SOURCE.encode("utf-8-sig"),
    "tabs": SOURCE.replace("    ", "\t").encode(),
    "latin-1": b"# coding: latin-1\n" + SOURCE.encode("latin-1"),
    "form feed": SOURCE.replace("größe = 3", "\f\ngröße = 3").encode(),
    "no last newline": SOURCE.rstrip().encode(),
}


@pytest.fixture
def debug():
    return ka.backend("debug")


@pytest.mark.parametrize("style", SAVED)
def test_a_file_works_however_it_was_saved(debug, tmp_path, style):
    path = tmp_path / "mödel 1.py"
    path.write_bytes(SAVED[style])
    scale, a = runpy.run_path(str(path))["scale"](debug), ka.ones(debug, 2)
    scale(a, 0, ndrange=1)
    assert a.item(0) == 4
    scale(a, 2, ndrange=1)
    with pytest.raises(IndexError, match=r"`données`[^$]*\n    ñ = 0; données\[i\] \+= ñ\n {11}\^"):
        ka.synchronize(debug)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("for k in ka.unroll(range(10**9)): a[0] += k", ka.CompileError, "unroll"),
        ("a[0] = len([j for k in range(3000) for j in range(3000)])", ka.CompileError, "unroll"),
        ("a[0] = len((0,) * 10**12)", ka.CompileError, "at most"),
        ("f = lambda n: f(n - 1) + f(n - 1) if n else 1\n    a[0] = f(100)", ka.CompileError, "nested"),
        ("a[0] = np.zeros(10**12)[0]", MemoryError, "temporary array"),
        ("a[0] = np.arange(10**12)[0] + np.eye(10**6)[0, 0]", MemoryError, "temporary array"),
        ("a[0] = np.zeros((10**9, 0)).sum(1)[0]", MemoryError, "temporary array"),
        ("a[0] = 3 ** 10**12", ka.CompileError, "bits"),
        ("x = 3\n    for _ in ka.unroll(range(99)): x *= x", ka.CompileError, "bits"),
        ("x = (1,)\n    for _ in ka.unroll(range(99)): x += x", ka.CompileError, "at most"),
        ("ka.localmem(10**12, np.float32)[0] = 1", ValueError, "local memory"),
        ("ka.private((10**6, 10**6), np.float32)[0] = 1", ValueError, "private memory"),
        ("ka.private(-1, np.float32)", ValueError, "negative"),
        ("print(*a[:60], *a[:60])", ka.CompileError, "at most 64"),
        ("x = 0\n    while a[0]: x = (x,)\n    a[0] = len(x)", ka.CompileError, "`x`"),
    ],
)
def test_what_is_past_a_limit_is_refused(debug, body, error, message):
    kernel = ka.kernel_from_source(f"def f(a):\n    {body}")
    with pytest.raises(error, match=message):
        kernel(debug)(ka.zeros(debug, 100), ndrange=1)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a[0] = a.shpae[0]", "Did you mean `shape`"),
        ("a[0] = lenn(a)", "Did you mean `len`"),
        ("a[0] = np.add.reduceat(a, [0])[0]", "np.add.reduceat cannot be used"),
        ("a[0] = a.sum(into=a)", r"It takes \(a, axis, dtype, keepdims, initial, where, out\)"),
        ("a[0] = np.sum(a != None)", "!= is not defined"),
        ("a[1] = ka.group_reduce(max, None if a[0] else 1.0)", "math.inf"),
        ("t = ((1, 2), 0) if a[0] else ((1,), 0)\n    a[1] = t == ((1,), 0)", "one type on all paths"),
        ("t = ((1, 2), 0) if a[0] else ((1,), 0)\n    print(t)", "one type on all paths"),
        ("x = None if a[0] else a\n    a[1] = x.shpae[0]", "no attribute `shpae`"),
        ("g = lambda n: g(n - 1) if n else 0\n    a[0] = g(a[1])", r"\A(?!(.*\n){20}).*recursion"),
    ],
)
def test_a_refusal_says_what_to_write_instead(debug, body, message):
    kernel = ka.kernel_from_source(f"def f(a):\n    {body}")
    with pytest.raises(ka.CompileError, match=message):
        kernel(debug)(ka.zeros(debug, 4), ndrange=1)


def test_a_reductions_out_must_have_the_shape_of_its_result(debug):
    kernel = ka.kernel_from_source("def f(out, a):\n    a.sum(axis=0, out=out)")(debug)
    out, a = ka.zeros(debug, 3), ka.asarray(debug, np.arange(6.0).reshape(2, 3))
    kernel(out, a, ndrange=1)
    assert ka.to_numpy(out).tolist() == [3, 5, 7]
    with pytest.raises(ValueError, match=r"shape \(3,\), but out has \(2,\)"):
        kernel(out[:2], a, ndrange=1)
        ka.synchronize(debug)


def test_a_file_that_is_edited_after_import(debug, tmp_path):
    path, a = tmp_path / "model.py", ka.zeros(debug, 1)
    path.write_text("def moved(a): a[0] = 1\ndef changed(a): a[0] = 2\n")
    module = runpy.run_path(str(path))
    path.write_text("# A new line.\ndef changed(a): a[0] = 3\ndef moved(a): a[0] = 1\n")
    ka.kernel(module["moved"])(debug)(a, ndrange=1)
    assert a.item() == 1
    with pytest.raises(ka.CompileError, match="has changed"):
        ka.kernel(module["changed"])(debug)(a, ndrange=1)


def test_a_kernel_keeps_the_source_that_it_was_made_from(debug, tmp_path):
    path, a = tmp_path / "model.py", ka.zeros(debug, 1)
    path.write_text("def helper(): return 1\ndef f(a): a[0] = helper() + 1\n")
    kernel = ka.kernel(runpy.run_path(str(path))["f"])
    path.write_text("def helper(): return 20\ndef f(a): a[0] = helper() + 20\n")
    kernel(debug)(a, ndrange=1)
    assert a.item() == 2


NOTEBOOK = r"""
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
for cell in (
    "import kernelabstractions as ka\na, found = ka.ones(ka.backend('debug'), 1), []",
    "%time found.append(ka.map(lambda x: x + 1, a))",
    "%timeit -n 1 -r 1 found.append(ka.map(lambda x: x + 2, a))",
    "%%timeit -n1 -r1 step = 3\nfound.append(ka.map(lambda x: x + step, a))",
    "%%time\n\ndef later(x):\n    return x + 4",
    "found.append(ka.map(later, a))\nprint([each.item() for each in found])",
):
    shell.run_cell(cell).raise_error()
"""


def test_functions_under_the_timing_magics(tmp_path):
    environment = os.environ | {"IPYTHONDIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", NOTEBOOK], env=environment, text=True)
    assert output.splitlines()[-1] == "[2.0, 3.0, 4.0, 5.0]"


def test_a_compile_error_shows_none_of_the_compilers_work(debug):
    kernel = ka.kernel_from_source("def f(a):\n    a[0] = {1: 2}")
    with pytest.raises(ka.CompileError) as caught:
        kernel(debug)(ka.zeros(debug, 1), ndrange=1)
    assert not any("kernelcompiler/front" in str(entry.path) for entry in caught.traceback)
