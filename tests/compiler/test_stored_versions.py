"""Versions on disk: a later process skips the translation, and never gets what it would not have compiled.

Most tests stand in for a process by loading their modules anew, for a new backend.
"""

import ctypes
import dataclasses
import functools
import gc
import inspect
import linecache
import math
import os
import pickle
import platform
import subprocess
import sys
import textwrap
import time
import types
import warnings
import weakref

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelabstractions_debug import DebugBackend, with_passes
from kernelcompiler import Target, front
from kernelcompiler.runtime import cache, stored
from kernelcompiler.signature import pins

pytestmark = pytest.mark.stores_versions

HEAD = """\
import abc, collections, ctypes, dataclasses, enum, functools, math, operator, typing
import numpy as np
import kernelabstractions as ka, kernelinterface as ki
"""


class Processes:
    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch, self.translations = folder, monkeypatch, 0
        monkeypatch.setenv("KA_CACHE_DIR", str(folder / "cache"))
        monkeypatch.setattr(cache, "_IMPORTED", time.time() + 3600)
        for name in ("translate", "result_of"):
            monkeypatch.setattr(front, name, self._counted(getattr(front, name)))

    def _counted(self, function):
        def counted(*args):
            self.translations += 1
            return function(*args)

        return counted

    def load(self, text, name="program"):
        path, module = self.folder / f"{name}.py", types.ModuleType(name)
        path.write_text(HEAD + textwrap.dedent(text))
        linecache.checkcache(str(path)), linecache.cache.pop(str(path), None)
        module.__file__, self.translations = str(path), 0
        with pytest.MonkeyPatch.context() as patch:  # Dataclasses look for it there.
            patch.setitem(sys.modules, name, module)
            exec(compile(path.read_text(), str(path), "exec", dont_inherit=True), vars(module))
        return module

    def run(self, library, expression, backend=None):
        """What a kernel makes of an expression over another module, `lib`, and whether it was a hit."""
        helper = self.load(library, "lib")
        program = self.load(f"@ka.kernel\ndef k(out):\n    out[ka.index()] = {expression}")
        program.lib, backend = helper, backend or with_passes()
        out = ka.zeros(backend, 1, np.float64)
        try:
            program.k(backend)(out, ndrange=1)
            return float(ka.to_numpy(out)[0]), not self.translations
        except (ki.CompileError, IndexError) as error:
            return str(error), not self.translations

    def entries(self):
        return sorted(self.folder.glob("cache/*/*"))


@pytest.fixture
def processes(tmp_path, monkeypatch):
    return Processes(tmp_path, monkeypatch)


POINT = "@dataclasses.dataclass{}\nclass P:\n    x: int\n    y: int = {}\n"
SHADE = "class Shade(enum.{}):\n    DARK = {}\n    LIGHT = 4\n"

# In each library, $ is first the one text and then the other.
EDITS = {
    "helper": ("def f(): return $", "lib.f()", "1", "2"),
    "inner helper": ("def g(): return $\ndef f(): return g()", "lib.f()", "1", "2"),
    "global": ("N = $", "lib.N", "1", "2"),
    "sign of zero": ("N = $", "math.copysign(1, lib.N)", "0.0", "-0.0"),
    "type of a global": ("N = $", "isinstance(lib.N, int)", "1", "1.0"),
    "table": ("T = (0, $)", "lib.T[ka.index() + 1]", "1", "2"),
    "dtype": ("T = np.dtype('$')", "lib.T.itemsize", "f4", "f8"),
    "dtypes of one name": ("T = np.dtype('$')", "lib.T.char == 'q'", "l", "q"),
    "builtin hidden": ("$\ndef f(): return abs(-3)", "lib.f()", "pass", "abs = operator.pos"),
    "library function": ("f = math.$", "lib.f(1.5)", "floor", "ceil"),
    "default": ("N = $\ndef f(x=N): return x", "lib.f()", "1", "2"),
    "keyword default": ("N = $\ndef f(*, x=N): return x", "lib.f()", "1", "2"),
    "closure": ("def make(n): return lambda: n\nf = make($)", "lib.f()", "1", "2"),
    "partial": ("f = functools.partial(operator.add, $)", "lib.f(1)", "1", "2"),
    "getter": ("f = operator.itemgetter($)", "lib.f((5, 6))", "0", "1"),
    "cached helper": ("D = {0: $}\n@functools.cache\ndef f(k): return D[k]", "ki.static(lib.f(0))", "1", "2"),
    "class attribute": ("class C:\n    n = $", "lib.C.n", "1", "2"),
    "object": ("class C: pass\nc = C()\nc.n = $", "lib.c.n", "1", "2"),
    "property": ("class C:\n    @property\n    def n(self): return $\nc = C()", "lib.c.n", "1", "2"),
    "member added": ("class C: pass\n$", "hasattr(lib.C, 'n')", "pass", "C.n = 1"),
    "metaclass": (
        "class M(type):\n    def __instancecheck__(cls, x): return False\nclass C(metaclass=M):\n    n = $",
        "lib.C.n",
        "1",
        "2",
    ),
    "class name": ("C = type('$', (), {})", "len(lib.C.__name__)", "A", "Bb"),
    "base": ("class A: pass\nclass B: pass\nclass C($): pass", "issubclass(lib.C, lib.A)", "A", "B"),
    "registered": ("class A(abc.ABC): pass\n$", "isinstance(1.0, lib.A)", "A.register(float)", "pass"),
    "one class or two": (
        "def make():\n    class C: pass\n    return C\nA = make()\nB = $",
        "lib.A is lib.B",
        "A",
        "make()",
    ),
    "field default": (POINT.format("", "$"), "lib.P(1).y", "1", "2"),
    "field order": ("P = dataclasses.make_dataclass('P', list('$'))", "lib.P(1, 2).x", "xy", "yx"),
    "field compared": (
        POINT.format("", "dataclasses.field(compare=$)"),
        "lib.P(1, 2) == lib.P(1, 3)",
        "True",
        "False",
    ),
    "frozen": (
        POINT.format("(frozen=$)", 0) + "def f(p):\n    p.x = 5\n    return p.x",
        "lib.f(lib.P(1))",
        "False",
        "True",
    ),
    "tuple fields": ("P = collections.namedtuple('P', '$')\np = P(1, 2)", "lib.p.x", "x y", "y x"),
    "int enum": (SHADE.format("IntEnum", "$"), "lib.Shade.DARK + 0", "1", "2"),
    "enum lookup": (SHADE.format("Enum", "$"), "lib.Shade(4) is lib.Shade.DARK", "1", "4"),
    "enum loop": (SHADE.format("IntEnum", "$"), "sum(s for s in lib.Shade)", "1", "2"),
    "flags": (SHADE.format("Flag", "$"), "(lib.Shade.DARK | lib.Shade.LIGHT).value", "1", "2"),
    "set": ("S = frozenset([$])", "3 in lib.S", "3", "4"),
    "union": ("U = str | $", "isinstance(1, lib.U)", "int", "float"),
    "class as dtype": ("class C:\n    dtype = np.dtype('$')", "np.dtype(lib.C).itemsize", "f4", "f8"),
    "text on the host": (
        "def word(): return '$'\n" + POINT.format("", 0) + "    def __str__(self): return word()",
        "len(f'{lib.P(1)}')",
        "a",
        "bb",
    ),
    "annotation": (
        "M = $\ndef f(a: M):\n    a[0] = 1\n    return 2",
        "lib.f(out)",
        "np.ndarray",
        "ka.Const",
    ),
    "quoted annotation": (
        "M = $\ndef f(a):\n    def g(b: 'M'):\n        b[0] = 1\n    g(a)\n    return 2",
        "lib.f(out)",
        "np.ndarray",
        "ka.Const",
    ),
    "moved line": ("$\ndef f(a): return a[a.size]", "lib.f(out)", "", "\n"),
    "same bytecode": ("def f(a): return a[a.size + ($)]", "lib.f(out)", "1 + 1", "1 * 2"),
    "njit": ("import numba\nf = numba.njit('$(f8)')(lambda x: x)", "lib.f(1.5)", "f8", "i8"),
    "njit locals": (
        "import numba\n@numba.njit(locals={'y': numba.$})\ndef f(x):\n    y = x\n    return y",
        "lib.f(1.5)",
        "f8",
        "i8",
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_takes_effect(processes, edit):
    library, expression, *texts = EDITS[edit]
    if library.startswith("import"):
        pytest.importorskip(library.split()[1])
    old, new = (library.replace("$", text) for text in texts)
    first, was_hit = processes.run(old, expression)
    assert not was_hit and (isinstance(first, float) or "out of bounds" in first)
    assert processes.run(old, expression) == (first, True)
    second, was_hit = processes.run(new, expression)
    assert second != first and not was_hit
    assert processes.run(old, expression) == (first, True)


def test_the_promise_of_a_helpers_module_counts(processes):
    library = "{}\ndef f(a): return a[ka.index()]"
    for first_line, hits in [("pass", False), ("__kernel_inbounds__ = True", False), ("pass", True)]:
        assert processes.run(library.format(first_line), "lib.f(out)") == (0, hits)


def test_what_a_kernel_does_not_depend_on_may_change(processes):
    library = "T = np.array([{0}, 0.0])\ndef f(): return T[0]\ndef unused(): return {0}\nN = {0}"
    assert [processes.run(library.format(n), "lib.f()") for n in (1, 2)] == [(1, False), (2, True)]


@pytest.mark.parametrize(
    ("library", "expression"),
    [
        (
            "def n(): return $\nclass E(enum.Enum):\n    A = 1\n    B = 2\n"
            "    @classmethod\n    def _missing_(cls, value): return cls(n())",
            "lib.E(7).value",
        ),
        (
            "class E(enum.IntEnum):\n    A = 0\n    __add__ = functools.partialmethod(lambda _, n, b: n, $)",
            "lib.E.A + 5",
        ),
        (
            "class A(ctypes.Structure):\n    _fields_ = [('x', ctypes.c_int8 * $)]\n"
            "class B(ctypes.Structure):\n    _fields_ = [('a', A)]",
            "np.dtype(lib.B).itemsize",
        ),
    ],
    ids=["hook", "hook that is no function", "ctypes"],
)
def test_what_cannot_be_described_is_not_stored(processes, library, expression):
    assert [processes.run(library.replace("$", n), expression) for n in "112"] == [
        (1, False),
        (1, False),
        (2, False),
    ]
    assert not processes.entries()


def test_a_list_that_grows_while_it_is_compiled_for_leaves_no_entry(processes):
    class Growing(DebugBackend):
        def build_stored(self, kernel, facts):
            module.L.append(2)
            return super().build_stored(kernel, facts)

    module, backend = processes.load("L = [1]\n@ka.kernel\ndef k(a): a[0] = sum(L)"), Growing()
    with pytest.raises(RuntimeError, match="changed while it was being compiled"):
        module.k(backend)(ka.zeros(backend, 1, np.int32), ndrange=1)
    assert not processes.entries()


def test_a_deeply_nested_kernel_is_stored(processes):
    library = "def f(x):\n" + "".join(
        f"    {'el' * (n > 0)}if x == {n + 1}: return {n}\n" for n in range(150)
    )
    library += "    return 7"
    assert [processes.run(library, "lib.f(out[0])", DebugBackend()) for _ in range(2)] == [
        (7, False),
        (7, True),
    ]


@pytest.mark.parametrize("order", [(True, False), (False, True)])
def test_a_patch_that_our_own_code_reads_holds_in_its_process_alone(processes, order):
    for patched in order:
        with pytest.MonkeyPatch.context() as patch:
            if patched:
                patch.setattr(math, "prod", processes.load("def prod(sizes): return 3", "patch").prod)
            assert processes.run("", "ka._space.unfold(9, (4, 4), (1, 1))[0]") == (0 if patched else 2, False)


@pytest.mark.parametrize(
    ("module", "name", "expression"),
    [(np, "sum", "np.sum((1, 2))"), (math, "sqrt", "math.sqrt(9)"), (ka, "index", "ka.index() + 3")],
)
@pytest.mark.parametrize("disguised", [False, True])
def test_a_patched_library_function_misses(processes, module, name, expression, disguised):
    library = f"def f(): return {expression}"
    assert processes.run(library, "lib.f()") == (3, False)
    replacement = processes.load("def f(*args): return -1", "patch").f
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            module, name, functools.wraps(vars(module)[name])(replacement) if disguised else replacement
        )
        assert processes.run(library, "lib.f()") == (2 if module is ka else -1, False)
    assert processes.run(library, "lib.f()") == (3, True)


def test_an_extensions_class_may_be_built_anew(processes, monkeypatch):
    # An abstract class now passes for one that is written in C.
    monkeypatch.setattr(pins, "_IMMUTABLE_TYPE", pins._IMMUTABLE_TYPE | inspect.TPFLAGS_IS_ABSTRACT)
    library = "class C(collections.abc.Sized):\n    n = {}"
    assert [processes.run(library.format(n), "lib.C.n") for n in "112"] == [(1, False), (1, True), (2, False)]


@pytest.mark.skipif(sys.platform != "linux", reason="it uses the C library's constants")
def test_constants_folded_in_another_rounding_mode_miss(processes):
    libc, upward = ctypes.CDLL(None), 0x800 if platform.machine() == "x86_64" else 0x400000
    libc.fesetround(upward)
    try:
        rounded_up, _ = processes.run("N = 3.0", "1 / lib.N")
    finally:
        libc.fesetround(0)
    assert rounded_up > 1 / 3 and processes.run("N = 3.0", "1 / lib.N") == (1 / 3, False)


SURROUNDINGS = {
    "numpy": lambda patch: patch.setattr(np, "__version__", "9.9"),
    "python": lambda patch: patch.setattr(sys, "version", "9.9"),
    "disabled pass": lambda patch: patch.setenv("KA_DISABLE", "licm"),
    "dumping": lambda patch: patch.setenv("KA_DUMP", "licm"),
    "target": lambda patch: patch.setattr(DebugBackend, "target", Target(optimize=False, trace=True)),
    "device": lambda patch: patch.setattr(DebugBackend, "description", "another"),
    "capabilities": lambda patch: patch.setattr(
        DebugBackend, "capabilities", dataclasses.replace(DebugBackend.capabilities, sub_group_size=8)
    ),
    **{
        package: lambda patch, package=package, digest=cache._source_digest: patch.setattr(
            cache, "_source_digest", lambda name: b"new" if name == package else digest(name)
        )
        for package in ("kernelcompiler", "kernelinterface", "kernelabstractions", "kernelabstractions_debug")
    },
}


@pytest.mark.parametrize("change", SURROUNDINGS)
def test_other_surroundings_miss(processes, monkeypatch, change):
    assert [processes.run("", "1", DebugBackend())[1] for _ in range(2)] == [False, True]
    SURROUNDINGS[change](monkeypatch)
    assert [processes.run("", "1", DebugBackend())[1] for _ in range(2)] == [False, change != "dumping"]


def test_a_new_scipy_misses(processes, monkeypatch):
    scipy, case = pytest.importorskip("scipy"), ("from scipy.special import erf", "lib.erf is None")
    assert [processes.run(*case)[1] for _ in range(2)] == [False, True]
    monkeypatch.setattr(scipy, "__version__", "9.9")
    assert processes.run(*case) == (0, False)


def test_other_options_miss(processes):
    hits = []
    for options in ("", "fastmath=True", "inbounds=True", "fastmath=True"):
        module = processes.load(f"def f(a): a[ka.index()] = 1\nk = ka.kernel({options})(f)")
        module.k(with_passes())(np.zeros(1), ndrange=1)
        hits.append(not processes.translations)
    assert hits == [False, False, False, True]


PLUGIN = """
from kernelabstractions_debug import DebugBackend

class Plugin(DebugBackend):
    def build(self, kernel, example):
        self.built = kernel.name, {}
        return super().build(kernel, example)
"""


def test_a_plugins_build_is_always_called_and_its_source_counts(processes, monkeypatch):
    for release, hits in [(1, False), (1, True), (2, False)]:
        monkeypatch.setitem(sys.modules, "plugin", processes.load(PLUGIN.format(release), "plugin"))
        cache._source_digest.cache_clear()
        backend = sys.modules["plugin"].Plugin()
        assert processes.run("", "1", backend) == (1, hits)
        assert backend.built == ("k", release)
    cache._source_digest.cache_clear()


SCALE = """
@ka.kernel
def k(a, n: ka.Static):
    a[ka.index()] += n
"""


@pytest.mark.filterwarnings("ignore::kernelinterface.RecompileWarning")
def test_many_versions_stand_side_by_side_and_each_is_found_in_a_few_reads(processes, monkeypatch):
    cases = [(dtype, n) for dtype in (np.int32, np.float32) for n in range(8)]
    kernel, backend = processes.load(SCALE).k, with_passes()
    for dtype, n in cases:
        kernel(backend)(np.zeros(4, dtype), n, ndrange=4)
    kernel, backend, reads, read = processes.load(SCALE).k, with_passes(), [], cache.read
    monkeypatch.setattr(cache, "read", lambda key: reads.append(key) or read(key))
    for dtype, n in reversed(cases):
        kernel(backend)(a := np.zeros(100, dtype), n, ndrange=100)
        assert (a == n).all()
    assert not processes.translations and len(reads) <= 3 * len(cases)


def test_a_full_path_of_the_tree_still_takes_the_newest(processes, monkeypatch):
    monkeypatch.setattr(stored, "_MAX_DEPTH", 1)
    assert [processes.run(f"N = {n}", "lib.N") for n in (1, 2, 2)] == [(1, False), (2, False), (2, True)]
    assert len(processes.entries()) == 1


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


def versions_and_warnings(processes, text, launch, count):
    module, backend = processes.load(text), with_passes()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for turn in range(count):
            launch(module, backend, turn)
    versions = backend.launcher(module.k.function, module.k.options).versions
    return [version.inspect("ir") for version in versions], [str(each.message) for each in caught]


def rebind(module, backend, turn):
    module.T = turn
    module.k(backend)(a := np.zeros(1), ndrange=1)
    assert a[0] == turn


@pytest.mark.parametrize(
    ("text", "launch", "versions", "warned"),
    [
        ("@ka.kernel\ndef k(a): a[0] = T", rebind, 2, 0),
        ("@ka.kernel\ndef k(a): a[0] = ki.static(T)", rebind, 12, 1),
    ],
    ids=["changing", "static"],
)
def test_hits_make_the_history_that_compiles_made(processes, text, launch, versions, warned):
    cold = versions_and_warnings(processes, text, launch, 12)
    assert tuple(map(len, cold)) == (versions, warned)
    assert versions_and_warnings(processes, text, launch, 12) == cold
    assert not processes.translations


def test_a_number_is_a_constant_until_it_has_changed_in_this_process(processes):
    text = "@ka.kernel\ndef k(a): a[0] = T"
    (changing, _), _ = versions_and_warnings(processes, text, rebind, 2)
    (steady,), _ = versions_and_warnings(processes, text, lambda *given: rebind(*given[:2], 1), 1)
    assert "entry('T'" in changing and "entry('T'" not in steady


def test_a_version_that_assumes_nothing_is_only_taken_once_assumptions_have_kept_failing(
    processes, monkeypatch
):
    monkeypatch.setattr("kernelcompiler.runtime.history._MAX_ASSUMING", 1)
    text = "@ka.kernel\ndef k(a, n): a[ka.index() + n] = 1"

    def launch(module, backend, turn):
        module.k(backend)(np.zeros(8), (1, -5)[turn], ndrange=2)

    cold, _ = versions_and_warnings(processes, text, launch, 2)
    assert versions_and_warnings(processes, text, launch, 2)[0] == cold and not processes.translations
    (fresh,), _ = versions_and_warnings(processes, text, lambda *given: launch(*given[:2], 1), 1)
    assert " index " in cold[1] and fresh not in cold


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


@pytest.mark.parametrize("damage", ["truncated", "no pickle", "a folder"])
def test_a_damaged_entry_is_a_miss(processes, damage):
    processes.run("", "1")
    (entry,) = processes.entries()
    if damage == "truncated":
        os.truncate(entry, entry.stat().st_size // 2)
    elif damage == "no pickle":
        cache.write(bytes.fromhex(entry.name), b"junk", ())
    else:
        entry.unlink(), entry.mkdir()
    assert [processes.run("", "1") for _ in range(2)] == [(1, False), (1, damage != "a folder")]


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


def test_a_version_for_long_rows_is_not_taken_where_a_compile_would_specialise(processes):
    text, cpu = "@ka.kernel\ndef k(a): a[ka.index()] = 1", type(ka.backend("cpu"))
    seen = []
    for shape in [(64, 64), (80, 100), (2000, 3)]:
        a = np.zeros((shape[0], 200))[:, : shape[1]]
        code = processes.load(text).k(cpu()).inspect(a, ndrange=shape, stage="ir")
        seen.append((code, not processes.translations))
    assert seen[1] == (seen[0][0], True) and seen[2][0] != seen[0][0]


def test_a_version_that_divides_is_not_taken_where_a_compile_would_not(processes):
    text, cpu = (
        "@ka.kernel\ndef k(a, b, n): a[ka.index()] = b[(ka.index() + n) % len(b)]",
        type(ka.backend("cpu")),
    )
    far, near = (
        processes.load(text).k(cpu()).inspect(np.zeros(9), np.zeros(9), n, ndrange=9, stage="ir")
        for n in (100, 1)
    )
    assert " mod " in far and " mod " not in near


def test_a_copy_from_a_pickle_hits_and_its_modules_promise_counts(processes):
    text, hits = "def k(a): a[ka.index()] = 1\nkernel = ka.kernel(k)", []
    for inbounds in (False, False, True):
        copy = pickle.loads(pickle.dumps(processes.load(text).kernel))
        copy.function.__globals__["__kernel_inbounds__"] = inbounds
        wrapper = processes.load("@ka.kernel\ndef k(a, f): f(a)", "wrapper").k
        wrapper(with_passes())(np.zeros(1), copy.function, ndrange=1)
        hits.append(not processes.translations)
    assert hits == [False, True, False]
