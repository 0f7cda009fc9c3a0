"""Source files as people save them, and input past the stated limits."""

import runpy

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
        ("a[0] = np.zeros(10**12)[0]", ka.CompileError, "small array"),
        ("a[0] = np.arange(10**12)[0] + np.eye(10**6)[0, 0]", ka.CompileError, "small array"),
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


def test_huge_constants_wrap_without_being_computed(debug):
    kernel, a = ka.kernel_from_source("def f(a): a[0] = (3 ** 10**12) & 255"), ka.zeros(debug, 1, np.int64)
    kernel(debug)(a, ndrange=1)
    assert a.item() == pow(3, 10**12, 256)


def test_a_compile_error_shows_none_of_the_compilers_work(debug):
    kernel = ka.kernel_from_source("def f(a):\n    a[0] = {1: 2}")
    with pytest.raises(ka.CompileError) as caught:
        kernel(debug)(ka.zeros(debug, 1), ndrange=1)
    assert not any("kernelcompiler/front" in str(entry.path) for entry in caught.traceback)
