"""A version from disk skips the translation, and then acts as one that this process compiled."""

import gc
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest
from stand_in_processes import HEAD, POINT

import kernelabstractions as ka
import kernelinterface as ki
from kernelabstractions_debug import DebugBackend, with_passes

pytestmark = pytest.mark.stores_versions


def test_a_deeply_nested_kernel_is_stored(processes):
    library = "def f(x):\n" + "".join(
        f"    {'el' * (n > 0)}if x == {n + 1}: return {n}\n" for n in range(150)
    )
    library += "    return 7"
    assert [processes.run(library, "lib.f(out[0])", DebugBackend()) for _ in range(2)] == [
        (7, False),
        (7, True),
    ]


def test_a_method_is_stored_for_each_set_of_keywords(processes):
    text = POINT.format("", 1) + "    @ka.kernel\n    def k(self, out, *, a=0, b=0): out[0] = self.x + a - b"
    out, seen = np.zeros(1), []
    for name in "abab":
        processes.load(text).P(5).k(with_passes())(out, ndrange=1, **{name: 2})
        seen.append((out[0], not processes.translations))
    assert seen == [(7, False), (3, False), (7, True), (3, True)]


def test_arrays_that_a_compile_would_refuse_are_refused(processes):
    text = "@ka.kernel\ndef k(a, b):\n    a[ka.index()] = b[ka.index() + 1]"
    a, b, other = np.zeros(8), np.zeros(8), DebugBackend()
    processes.load(text).k(with_passes())(a, b, ndrange=7)
    with pytest.raises(ki.RaceError):
        processes.load(text).k(with_passes())(a, a, ndrange=7)
    with pytest.raises(IndexError):
        processes.load(text).k(with_passes())(a, b, ndrange=8)
    with pytest.raises(ValueError, match="read-only"):
        processes.load(text).k(with_passes())(np.broadcast_to(a, 8), b, ndrange=7)
    processes.load(text).k(other)(ka.asarray(other, a), ka.asarray(other, b), ndrange=7)
    with pytest.raises(TypeError, match="but the kernel runs on"):
        processes.load(text).k(DebugBackend())(ka.asarray(other, a), ka.asarray(other, b), ndrange=7)


def test_guards_from_the_disk_watch_this_processs_objects(processes):
    text = (
        POINT.format("", 1)
        + "    def f(self): return self.y\n@ka.kernel\ndef k(a): a[0] = P(0).f() + N\nN = 0"
    )
    for hits in (False, True):
        module, backend, a = processes.load(text), with_passes(), np.zeros(1)
        module.k(backend)(a, ndrange=1)
        assert (a[0], not processes.translations) == (1, hits)
    module.P.f = processes.load("def f(self): return 5", "other").f
    module.k(backend)(a, ndrange=1)
    assert a[0] == 5
    module.N = 10
    module.k(backend)(a, ndrange=1)
    assert a[0] == 15


REPORTING = """
class Shade(enum.Enum):
    DARK = 1

class Point(typing.NamedTuple):
    x: int
    shade: Shade

class Lost(Exception):
    def __init__(self, at):
        super().__init__(f"lost at {at}")
        self.at = at

@ka.kernel
def k(a):
    print(Point(ka.index(), Shade.DARK), Shade.DARK)
    if not a[0]:
        raise Lost(Point(ka.index(), Shade.DARK))
"""


def test_a_hit_reports_with_this_processs_classes_and_keeps_none_alive(processes, capsys):
    seen, backends = [], [DebugBackend(), DebugBackend()]
    for backend in backends:
        module = processes.load(REPORTING)
        with pytest.raises(module.Lost) as caught:
            module.k(backend)(ka.zeros(backend, 1, np.int32), ndrange=1)
            ka.synchronize(backend)
        assert type(caught.value.at) is module.Point and caught.value.at.shade is module.Shade.DARK
        seen.append((str(caught.value), capsys.readouterr().out))
    assert seen[0] == seen[1] and "Point(x=0, shade=<Shade.DARK: 1>)" in seen[0][1]
    assert not processes.translations
    watched = [weakref.ref(thing) for thing in (module.Point, module.Shade, module.Lost, module.k.function)]
    del module, caught
    gc.collect()
    assert [each() for each in watched] == [None] * 4


def test_algorithms_and_the_types_of_results_hit(processes):
    text = "class Pair(typing.NamedTuple):\n    a: float\n    b: int\ndef f(x): return Pair(x * 2, 1)"
    for hits in (False, True):
        module, backend = processes.load(text), DebugBackend()
        x = ka.asarray(backend, np.arange(5, dtype=np.float32))
        assert float((x * 2 + 1).sum()) == 25
        result = backend.result_of(module.f, (np.float32(1),))
        assert type(result) is module.Pair and type(result.a) is np.float32
        assert (not processes.translations) == hits


SCRIPT = """
import hashlib, sys, numpy as np, kernelabstractions as ka, lib
from kernelcompiler.runtime import cache
cache._edited_since_import = lambda package: False
backend = ka.backend(sys.argv[1])

@ka.kernel
def k(out, a, p):
    i = ka.index()
    out[i] = lib.f(a[i + p.x]) + lib.TABLE[i % 2] * (lib.NAME in lib.NAMES)

out, a = ka.zeros(backend, 64, np.float32), ka.asarray(backend, np.ones(64, np.float32))
k(backend)(out, a, lib.P(0), ndrange=64)
print(float(out.sum()))
try:
    k(backend)(out, a, lib.P(1), ndrange=64)
    ka.synchronize(backend)
except IndexError as error:
    print(error)
stages = "front", "passes.shared", "passes.pipeline", "analysis"
loaded = [stage for stage in stages if f"kernelcompiler.{stage}" in sys.modules]
for stage in ("ir", "llvm"):
    print(hashlib.sha256(k(backend).inspect(out, a, lib.P(0), ndrange=64, stage=stage).encode()).hexdigest())
print(loaded)
"""
LIBRARY = HEAD + POINT.format("", 0) + "TABLE = np.float32([0, 2])\nNAME, NAMES = 'a', ('a', 'b')\n"
LIBRARY += "def f(x): return np.exp(x - 1) if math.floor(x) in {1, 2, 3} else x"


@pytest.mark.parametrize(("name", "together"), [("cpu", 2), ("opencl", 1)])
def test_real_processes(tmp_path, name, together):
    try:
        ka.backend(name)
    except ki.BackendError as error:
        pytest.skip(str(error))
    (tmp_path / "lib.py").write_text(LIBRARY)
    (tmp_path / "main.py").write_text(SCRIPT)

    def start(seed):
        env = {**os.environ, "KA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONHASHSEED": str(seed)}
        command = [sys.executable, "-B", "main.py", name]
        return subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True)

    cold = [child.communicate()[0].splitlines() for child in [*map(start, range(together))]]
    *warm, loaded = start(3).communicate()[0].splitlines()
    assert warm[0] == "128.0" and "index 64 is out of bounds" in warm[1]
    assert [lines[:-1] for lines in cold] == [warm] * together and loaded == "[]"


@pytest.mark.parametrize("name", ["cpu", "debug", "opencl"])
def test_a_version_with_long_arrays_keeps_its_guards_and_its_heap(processes, name):
    text = """
        @ka.kernel
        def k(y, x, lengths):
            i = ka.index()
            table = np.ones(lengths[i], np.float32)
            table[0] = 2
            y[i] = x[i] + table.sum()
            y[i] += y[i, ::-1]
    """
    try:
        backend = ka.backend(name)
    except ka.BackendError as error:
        pytest.skip(str(error))
    hits = []
    for columns, given in ((100, 100), (100, 100), (100, 1), (700, 700)):
        y, x = ka.zeros(backend, (3, columns), np.float32), ka.ones(backend, (3, given), np.float32)
        lengths = ka.asarray(backend, np.array([1, 50, 900]))
        processes.load(text).k(backend)(y, x, lengths, ndrange=3)
        hits.append(not processes.translations)
        assert (ka.to_numpy(y).T == [6, 104, 1804]).all()
    assert hits[:3] == [False, True, False]
