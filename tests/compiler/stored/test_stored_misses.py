"""Versions on disk are never stale: a change to what one depends on is a miss."""

import ctypes
import dataclasses
import functools
import inspect
import math
import os
import pickle
import platform
import sys

import numpy as np
import pytest
from stand_in_processes import POINT

import kernelabstractions as ka
from kernelabstractions_debug import DebugBackend, with_passes
from kernelcompiler import Target
from kernelcompiler.runtime import cache
from kernelcompiler.signature import pins

pytestmark = pytest.mark.stores_versions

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
    "dict's value": ("D = {'a': $}", "lib.D['a']", "1", "2"),
    "dict's key": ("D = {$: 1}", "lib.D.get(7, 0)", "7", "8"),
    "dict's length": ("D = {1: 1, $: 1}", "len(lib.D)", "1", "2"),
    "dict's order": ("D = dict.fromkeys($)", "next(iter(lib.D))", "(1, 2)", "(2, 1)"),
    "dict by enums": ("E = enum.Enum('E', 'A B')\nD = {E.$: 1}", "lib.D.get(lib.E.A, 0)", "A", "B"),
    "defaultdict": ("D = collections.defaultdict(int, $=1)", "lib.D.get('a', 0) + len(lib.D)", "a", "b"),
    "unit of a time": ("T = np.timedelta64(1, '$')", "lib.T / np.timedelta64(1, 's')", "h", "m"),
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
    "Numba's type": ("import numba\nT = numba.$", "lib.T(1.5)", "f8", "i8"),
    "prange": ("import numba\ndef f(): return sum(numba.prange($))", "lib.f()", "3", "4"),
    "vectorize": ("import numba\nf = numba.vectorize(['$(f8)'])(lambda x: x)", "lib.f(1.5)", "f8", "i8"),
    "jitable": (
        "import numba\ndef g(x): return x + x\n$\nf = numba.njit(lambda x: g(x))",
        "lib.f(np.uint8(200))",
        "pass",
        "numba.extending.register_jitable(g)",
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


def test_a_copy_from_a_pickle_hits_and_its_modules_promise_counts(processes):
    text, hits = "def k(a): a[ka.index()] = 1\nkernel = ka.kernel(k)", []
    for inbounds in (False, False, True):
        copy = pickle.loads(pickle.dumps(processes.load(text).kernel))
        copy.function.__globals__["__kernel_inbounds__"] = inbounds
        wrapper = processes.load("@ka.kernel\ndef k(a, f): f(a)", "wrapper").k
        wrapper(with_passes())(np.zeros(1), copy.function, ndrange=1)
        hits.append(not processes.translations)
    assert hits == [False, True, False]
