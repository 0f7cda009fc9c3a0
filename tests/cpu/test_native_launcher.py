"""The native launcher must accept what the Python matcher does, and pack the same arguments."""

import ctypes
import functools
import gc
import itertools
import sys
import weakref
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import kernelinterface as ki
from kernelabstractions_cpu._executable import Executable
from kernelabstractions_cpu._launcher import NativeLauncher
from kernelabstractions_cpu._native import objects
from kernelabstractions_cpu._table import Table, Unsupported
from kernelcompiler import Version, ir
from kernelcompiler.signature import (
    ABSENT,
    ARGS,
    EXACT,
    FUNCTION,
    ArrayFacts,
    Guard,
    Pinned,
    Source,
    exact,
    fixed,
    geometry_field,
)
from kernelcompiler.signature.pins import Watched
from kernelinterface.shortcuts import KnownCalls

GEOMETRY = ki.Geometry(ki.Dim3(5, 1, 1), ki.Dim3(1, 1, 1), 1)
X, Y = ARGS.item(0), ARGS.item(1)
SEEN = np.zeros(16, np.uint64)
EDGES = [0, 1, -1, 2, -7, 7, 2**31, 2**62, 2**63 - 1, -(2**63)]
Pair = namedtuple("Pair", "first second")

# Its first argument is SEEN, into which it copies the others.
ECHO = """
define void @plan(ptr %arguments, ptr %plan) {{
  store <4 x i64> <i64 1, i64 1, i64 0, i64 0>, ptr %plan, align 8
  ret void
}}
define void @run(ptr %arguments, i64 %first, i64 %stop, ptr %scratch, ptr %thread) {{
  %seen = load ptr, ptr %arguments
  %words = load [{count} x i64], ptr %arguments
  store [{count} x i64] %words, ptr %seen
  ret void
}}"""


def version_of(guards=(), arrays=(), numbers=()):
    buffers = [ir.Buffer("a", ir.Space.GLOBAL, ir.U8, source=source) for source in (fixed(SEEN), *arrays)]
    body = [ir.Load(buffer, ir.const(ir.I64, 0), ir.U8) for buffer in buffers]
    body += [ir.Op("neg", type, (ir.Param(type, source),)) for type, source in numbers]
    kernel = ir.Kernel("echo", body, (ir.Param(ir.I64, geometry_field("extents").item(0)),))
    text = ECHO.format(count=len(body) + 1)
    return Version(Executable(kernel, lambda: text), [Guard(*guard) for guard in guards])


class Both:
    """One version, launched natively and from Python. A miss gives None."""

    def __init__(self, *args, **options):
        self.version = version_of(*args, **options)
        self.launcher = NativeLauncher()
        self.launcher.use([Table(self.version)])
        self.run = self.launcher.run(lambda *args: "missed")

    def native(self, *args, function=None, geometry=GEOMETRY):
        SEEN.fill(0)
        return None if self.run(function, args, geometry) else SEEN.tolist()

    def python(self, *args, function=None):
        SEEN.fill(0)
        if arguments := self.version.match(function, args, GEOMETRY):
            self.version.program.run(*arguments, GEOMETRY)
        return arguments and SEEN.tolist()

    def fits(self, *args, **options):
        result = self.native(*args, **options)
        assert result == self.python(*args, **options), args
        return result is not None


def type_is(source, type):
    return "type", source, Pinned(type)


def test_this_interpreters_objects_are_as_described(monkeypatch):
    assert objects.are_as_described()
    monkeypatch.setattr(objects, "TUPLE_ITEMS", objects.TUPLE_ITEMS - 8)
    assert not objects.are_as_described()


def arrays():
    block = np.zeros((4, 6), np.float32)
    frozen = block.copy()
    frozen.flags.writeable = False
    odd = np.zeros(100, np.uint8)[1:97].view(np.float32).reshape(4, 6)
    packed = np.zeros((4, 6), "u1,f4")
    others = [block.astype(dtype) for dtype in ("f8", "i4", ">f4", np.dtype("f4", metadata={"a": 1}))]
    views = [block.T, block[::-1], block[:, ::2], block[:, ::-1], block[0], block[:0], block[0, 0, ...]]
    broadcast = np.broadcast_to(block[:, :1], (4, 6))
    return [block, frozen, odd, packed, packed.astype("u1,f4"), packed["f1"], broadcast, *others, *views]


@pytest.mark.parametrize("written", [False, True])
def test_array_guards_extents_and_strides(written):
    for example in arrays():
        facts = ArrayFacts(ki.layout_of(example), written, None)
        axes = range(example.ndim)
        sources = [Source("extent", (X,), k) for k in axes] + [Source("stride", (X,), (k, 4)) for k in axes]
        both = Both([type_is(X, np.ndarray), ("array", X, facts)], [X], [(ir.I64, s) for s in sources])
        assert both.fits(example) == (example.flags.writeable or not written)
        for other in (*arrays(), None, [1.0], np.float32(1), np.ma.array(example)):
            both.fits(other)


@pytest.mark.parametrize("op", [op for op in EXACT if op != "int"])
def test_exact_arithmetic_is_right_or_a_miss(op):
    both = Both([type_is(X, int), type_is(Y, int)], numbers=[(ir.I64, exact(op, X, Y))])
    for a, b in itertools.product(EDGES, EDGES):
        if (op == "floordiv" and not b) or not ir.I64.min <= EXACT[op](a, b) <= ir.I64.max:
            assert both.native(a, b) is None
        else:
            assert both.fits(a, b)
    assert both.native(2**64, 1) is None


@pytest.mark.parametrize(
    ("type", "values"),
    [
        (ir.F32, [0.1, -1.0, -0.0, 1e300, float("nan"), np.float32(0.3), np.float16(2), 3]),
        (ir.F64, [0.1, -1.0, float("-inf"), np.float64(0.3)]),
        (ir.I64, [-1, 2**63 - 1, True, np.int8(-3), np.bool_(True)]),
        (ir.U64, [np.uint64(2**64 - 1), 2**63, 5]),
    ],
)
def test_numbers(type, values):
    for value in values:
        assert Both([type_is(X, value.__class__)], numbers=[(type, X)]).fits(value)


def test_equality_identity_and_ranges():
    values = [0, 1, True, 1.0, 0.0, -0.0, float("nan"), 2**70, "ab", None, np.int32(1), np.dtype("f4"), 1j]
    copies = [float("nan"), float("1"), int(str(2**70)), "".join("ab"), np.int32(1)]
    for kind, expected in [*(("equals", value) for value in values), ("is", None), ("is", values[-2])]:
        both = Both([(kind, X, Pinned(expected))])
        assert both.fits(expected)
        for other in values + copies:
            both.fits(other)
    both = Both([type_is(X, int), ("between", X, (-7, 2**70)), ("equals", exact("le", X, 7), Pinned(True))])
    assert [value for value in EDGES if both.fits(value)] == [0, 1, -1, 2, -7, 7]


def test_containers_and_attributes():
    class Reversed(tuple):
        def __getitem__(self, index):
            return tuple.__getitem__(self, -1 - index)

    for container in ((1, 2), [1, 2], Pair(1, 2), Reversed((1, 2))):
        guards = [("length", ARGS, 1), type_is(X, type(container)), ("length", X, 2)]
        both = Both(guards, numbers=[(ir.I64, X.item(1))])
        assert both.fits(container)
        assert not any([both.fits(), both.fits(container, 1), both.fits(()), both.fits([1]), both.fits(3)])
    both = Both(numbers=[(ir.I64, X.attribute("size"))])
    assert both.fits(SimpleNamespace(size=4))
    assert not both.fits(SimpleNamespace())


def test_functions_cells_and_globals():
    namespace = {}
    exec(
        "def make(n):\n def f(): return n\n def forget():\n  nonlocal n; del n\n return f, forget", namespace
    )
    (f, forget), make = namespace["make"](3), namespace["make"]
    own = FUNCTION.attribute("__globals__")
    guards = [("function", FUNCTION, Pinned(f.__code__)), ("shares", own, fixed(namespace))]
    guards += [("is", own.entry("abs"), Pinned(ABSENT)), type_is(own.entry("make"), type(make))]
    both = Both(guards, numbers=[(ir.I64, Source("cell", (FUNCTION,), 0))])
    fits = functools.partial(both.fits, function=f)
    assert fits() and fits(function=make(4)[0])
    assert not any(
        fits(function=other)
        for other in (make, len, None, type(f)(f.__code__, dict(namespace), closure=f.__closure__))
    )
    namespace["abs"] = 1
    assert not fits()
    del namespace["abs"]
    assert fits()
    forget()
    assert not fits()


def test_a_table_is_retired_when_an_object_that_it_watches_is_gone():
    cls = type("Short", (), {"size": 3})
    size = fixed(cls).attribute("__dict__").entry("size")
    both = Both([("type", X, Watched(cls))], numbers=[(ir.I64, size)])
    assert both.fits(cls())
    cls = weakref.ref(cls)
    gc.collect()
    assert cls() is None
    assert not any(both.fits(type("Other", (), {"size": 4})()) for _ in range(50))


def test_calls_and_their_errors():
    def convert(value, size):
        if isinstance(value, BaseException):
            raise value
        return value + size

    both = Both(numbers=[(ir.I64, X.through(convert, exact("add", Y, 1)))])
    assert both.fits(1, 2)
    assert not both.fits(KeyError(), 2)
    with pytest.raises(KeyboardInterrupt):
        both.native(KeyboardInterrupt(), 2)


def test_what_a_table_cannot_do_is_left_to_python():
    assert Both().native(geometry=GEOMETRY._replace(extents=ki.Dim3(0, 1, 1))) is None
    assert Both().run() == "missed"
    with pytest.raises(Unsupported):
        Table(version_of(numbers=[(ir.I64, exact("min", X, 2**80))]))


def test_reference_counts_are_exact():
    holder, number = SimpleNamespace(array=np.zeros(3), size=10**12), 2.5
    array = X.attribute("array")
    guards = [type_is(array, np.ndarray), ("equals", Y, Pinned(number))]
    both = Both(guards, [array], [(ir.F64, exact("add", X.attribute("size"), 1))])
    watched = holder, holder.array, holder.size, number, GEOMETRY, None, True

    def counts():
        for _ in range(300):
            assert both.native(holder, number) and not both.native(holder, 3.5)
        gc.collect()
        return [sys.getrefcount(thing) for thing in watched]

    counts()
    assert counts() == counts()


def test_an_array_lives_until_its_launch_ends():
    made, alive = [], []

    def make(_):
        made.append(weakref.ref(array := np.zeros(3)))
        return array

    both = Both(arrays=[X.through(make)])
    spy = ctypes.CFUNCTYPE(None)(lambda: alive.append(made[0]() is not None))
    both.version.program._record[1] = ctypes.cast(spy, ctypes.c_void_p).value
    both.native(0)
    assert alive == [True]
    assert made[0]() is None


def missed(*args, **keywords):
    return args, keywords


def test_a_lookup_answers_only_calls_that_are_alike():
    key, size = object(), (range(1, 10**9), 10**9)
    known = KnownCalls(missed, ("key", "size")).adding(key, None, "bare").adding(key, size, "sized")
    lookup = NativeLauncher().lookup(known.adding(key, 1, "one"))
    assert [lookup(key), lookup(key=key), lookup(key, None), lookup(key, size=1)] == ["bare"] * 3 + ["one"]
    assert lookup(key, size) == lookup(key, (range(1, int(1e9)), int(1e9))) == "sized"
    unlike = [2, True, 1.0, np.int64(1), (1,), list(size), Pair(*size), size[:1], (*size, 1), (size[0], 1e9)]
    calls = [((key, other), {}) for other in (*unlike, (range(10**9), 10**9))]
    calls += [((), {}), ((key, 1, 2), {}), ((key, 1), {"size": 1}), ((key,), {"other": None}), ((1,), {})]
    for args, keywords in calls:
        assert lookup(*args, **keywords) == (args, keywords)


def test_a_launch_shortcut_takes_its_geometry_from_the_known_calls():
    both, size = Both([type_is(X, int)], numbers=[(ir.I64, X)]), 10**9
    wide = GEOMETRY._replace(extents=ki.Dim3(9, 1, 1))
    known = KnownCalls(missed, ("size",)).adding(size, wide).adding(None, GEOMETRY)
    launch = both.launcher.launch(known, None)
    before = [sys.getrefcount(thing) for thing in (size, wide, known, missed)]
    assert (launch(3), SEEN[1:3].tolist()) == (None, [5, 3])
    assert (launch(4, size=size), SEEN[1:3].tolist()) == (None, [9, 4])
    assert launch(4.0, size=size) == ((4.0,), {"size": size})
    assert launch(4, size=size, wait_on=()) == ((4,), {"size": size, "wait_on": ()})
    assert launch(4, size=2) == ((4,), {"size": 2})
    assert before == [sys.getrefcount(thing) for thing in (size, wide, known, missed)]
