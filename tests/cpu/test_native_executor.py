"""The executors of a launch plan must accept the same launches, and pack the same arguments."""

import ctypes
import functools
import gc
import itertools
import random
import sys
import weakref
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import kernelinterface as ki
from kernelabstractions_cpu._dispatch import NativeDispatcher
from kernelabstractions_cpu._executable import CpuProgram
from kernelabstractions_cpu._native import objects
from kernelabstractions_cpu._table import Unsupported, encode
from kernelcompiler import Version, ir
from kernelcompiler.runtime.plans.executor import generate
from kernelcompiler.signature import (
    ABSENT,
    ARGS,
    EXACT,
    FUNCTION,
    ArrayFacts,
    Example,
    Guard,
    Pinned,
    Source,
    exact,
    fixed,
    geometry_field,
    same,
)
from kernelcompiler.signature.pins import Watched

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
    return Version(CpuProgram(kernel, lambda: text), [Guard(*guard) for guard in guards])


class Both:
    """One version, launched natively, by generated Python and by the interpreter. A miss gives None."""

    def __init__(self, *args, **options):
        self.version = version_of(*args, **options)
        self.generated = generate(self.version.plan)
        self.launcher = NativeDispatcher(None, None)
        self.launcher._tables = {self.version: encode(self.version)}
        self.run = self.launcher._builtin("run", lambda *args: "missed", (), (), None)

    def native(self, *args, function=None, geometry=GEOMETRY):
        SEEN.fill(0)
        return None if self.run(function, args, geometry) else SEEN.tolist()

    def python(self, match, args, function=None):
        SEEN.fill(0)
        if arguments := match(function, args, GEOMETRY):
            self.version.program.run(*arguments, GEOMETRY)
        return arguments and SEEN.tolist()

    def fits(self, *args, **options):
        result = self.native(*args, **options)
        for match in (self.generated, functools.partial(Version.match, self.version)):
            assert result == self.python(match, args, **options), args
        return result is not None


def type_is(source, type):
    return "type", source, Pinned(type)


def test_this_interpreters_objects_are_as_described(monkeypatch):
    assert objects.are_as_described()
    monkeypatch.setattr(objects, "TUPLE_ITEMS", objects.TUPLE_ITEMS - 8)
    assert not objects.are_as_described.__wrapped__()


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
        facts = ArrayFacts(ki.layouts.layout_of(example), written, None)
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
        if (
            (op == "floordiv" and not b)
            or (op == "shl" and not 0 <= b <= 62)
            or not ir.I64.min <= EXACT[op](a, b) <= ir.I64.max
        ):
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


def test_a_plan_misses_once_an_object_that_it_watches_is_gone():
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
        encode(version_of(numbers=[(ir.I64, exact("min", X, 2**80))]))


def test_reference_counts_are_exact():
    holder, number = SimpleNamespace(array=np.zeros(3), size=10**12), 2.5
    array = X.attribute("array")
    facts = ArrayFacts(ki.layouts.layout_of(holder.array), True, None)
    guards = [type_is(array, np.ndarray), ("array", array, facts), ("equals", Y, Pinned(number))]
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

    array, facts = X.through(make), ArrayFacts(ki.layouts.layout_of(np.zeros(3)), True, None)
    both = Both([type_is(array, np.ndarray), ("array", array, facts)], [array])
    spy = ctypes.CFUNCTYPE(None)(lambda: alive.append(made[0]() is not None))
    both.version.program._record[1] = ctypes.cast(spy, ctypes.c_void_p).value
    both.native(0)
    assert alive == [True]
    assert made[0]() is None


class World:
    """A seeded launch, whose arguments, globals, closure and class can all be changed."""

    def __init__(self, seed):
        self.random, self.block = random.Random(seed), np.zeros((6, 6), np.float32)
        self.cls, self.globals = type("Holder", (), {}), {}
        exec("def make(cell): return lambda: cell", self.globals)
        self.function, self.args = self.globals["make"](0), [None] * 7
        for place in range(11):
            self.change(place)

    def number(self):
        return self.random.choice([0, 1, 2, 3, -5, 1000, 2**20])

    def thing(self):
        others = [None, True, 0.0, -0.0, float("1"), "".join("ab"), np.int16(3), (1, 2.0), [1], len]
        return self.random.choice([*others, self.number(), (self.number(), self.number())])

    def array(self):
        rows, columns = (
            slice(self.random.randrange(7), None, self.random.choice([1, 1, 2, -1])) for _ in "ij"
        )
        view = self.block[rows, columns][: self.random.randrange(1, 4)]
        return self.random.choice([view, view, view.T, view.copy(), np.broadcast_to(view, view.shape)])

    def change(self, place):
        if place < 7:
            self.args[place] = [*[self.array] * 3, self.number, self.number, self.thing, self.cls][place]()
        elif place == 7:
            self.function.__closure__[0].cell_contents = self.thing()
        elif place == 8:
            self.cls.member = self.thing()
        else:
            self.globals[name := "ab"[place - 9]] = self.thing()
            if self.random.random() < 0.3:
                del self.globals[name]

    def guards(self):
        """Some that hold now, and the sources of the kernel's arrays and numbers."""
        example, pick = Example(self.function, tuple(self.args), GEOMETRY), self.random.choice
        arrays, ints = [ARGS.item(k) for k in range(3)], [ARGS.item(3), ARGS.item(4)]
        example.guard("length", ARGS, 7)
        example.guard("function", FUNCTION, Pinned(self.function.__code__))
        for source in (*arrays, *ints, ARGS.item(6)):
            example.guard("type", source, Pinned(type(example[source])))
        for source in arrays:
            written = example[source].flags.writeable and pick([False, True])
            example.guard("array", source, ArrayFacts(ki.layouts.layout_of(example[source]), written, None))
            ints += Source("extent", (source,), pick([0, 1])), Source("stride", (source,), (pick([0, 1]), 4))
        example.overlap(pick([1, 2, 3]), arrays)
        ints.append(arrays[0].through(ki.layouts.byte_distance, arrays[1]))
        for op in self.random.choices(["add", "sub", "min", "max", "and", "le", "floordiv", "mul"], k=6):
            ints.append(exact(op, pick(ints), pick([7, -3] if op in ("floordiv", "mul") else ints)))
        for source in self.random.sample(ints, 3):
            example.require(source, example[source] - pick([0, 2, 2**62]), example[source] + pick([0, 2**62]))
        names, member = (
            FUNCTION.attribute("__globals__"),
            fixed(self.cls).attribute("__dict__").entry("member"),
        )
        things = [ARGS.item(5), Source("cell", (FUNCTION,), 0), names.entry("a"), names.entry("b"), member]
        for source in things:
            value = example[source]
            kinds = (
                ["is"]
                if value is ABSENT
                else ["type", "equals" if type(value) is int else pick(["is", "equals"])]
            )
            example.guard(kind := pick(kinds), source, Pinned(type(value) if kind == "type" else value))
            if kind == "type" and type(value) in (tuple, list):
                example.guard("length", source, len(value))
                example.pin(source.item(0))
        return list(example.guards.values()), arrays, [(ir.I64, s) for s in self.random.sample(ints, 5)]

    def satisfies(self, guards):
        """By the definitions in `GuardKind`."""
        example = Example(self.function, tuple(self.args), GEOMETRY)
        meanings = {
            "is": lambda value, pin: value is pin.object,
            "type": lambda value, pin: type(value) is pin.object,
            "equals": lambda value, pin: same(value, pin.object),
            "function": lambda value, pin: value.__code__ is pin.object,
            "length": lambda value, length: len(value) == length,
            "between": lambda value, ends: ends[0] <= value <= ends[1],
            "array": lambda a, facts: (
                ki.layouts.layout_of(a) == facts.layout and a.flags.writeable >= facts.written
            ),
        }
        return all(meanings[kind](example[source], expected) for kind, source, expected in guards)


def test_all_executors_agree_with_the_guards_on_random_launches():
    outcomes = []
    for seed in range(150):
        world = World(seed)
        guards, *results = world.guards()
        both = Both(guards, *results)
        assert both.fits(*world.args, function=world.function), seed
        for _ in range(20):
            saved = world.args.copy(), world.globals.copy(), world.cls.member, world.function()
            world.change(world.random.randrange(11))
            outcomes.append(both.fits(*world.args, function=world.function))
            assert outcomes[-1] == world.satisfies(guards), seed
            if not outcomes[-1]:
                world.globals.clear()
                world.args, names, world.cls.member, world.function.__closure__[0].cell_contents = saved
                world.globals.update(names)
    assert 0.2 < np.mean(outcomes) < 0.8


def test_a_change_to_a_class_is_noticed_however_often_it_was_unchanged():
    base, other = type("Base", (), {}), type("Other", (), {})
    cls = type("Derived", (base,), {})
    members, bases = (fixed(cls).attribute(name) for name in ("__dict__", "__mro__"))
    guards = [("is", members.entry("x"), Pinned(ABSENT)), ("is", bases.item(1), Watched(base))]
    both = Both([("type", X, Watched(cls)), *guards])
    assert both.version.plan.class_steps

    def fits():
        getattr(cls, "x", None)  # This gives it a version.
        return {both.fits(cls()) for _ in range(3)}

    assert fits() == {True}
    cls.x = 1
    assert fits() == {False}
    del cls.x
    assert fits() == {True}
    cls.__bases__ = (other,)
    assert fits() == {False}


def test_a_plan_may_be_long_and_deep():
    total = X
    for _ in range(200):
        total = exact("max", exact("add", total, 1), Y)
    assert Both(numbers=[(ir.I64, total)]).fits(0, 50) and SEEN[2] == 249


def missed(*args, **keywords):
    return args, keywords


def test_a_lookup_answers_only_calls_that_are_alike():
    key, size = object(), (range(1, 10**9), 10**9)
    known = (key, 1, "one"), (key, size, "sized"), (key, None, "bare")
    lookup = Both().launcher.shortcut(missed, ("key", "size"), known)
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
    known = (None, GEOMETRY), (size, wide)
    launch = both.launcher.shortcut(missed, ("size",), known, missed)
    before = [sys.getrefcount(thing) for thing in (size, wide, known, missed)]
    assert (launch(3), SEEN[1:3].tolist()) == (None, [5, 3])
    assert (launch(4, size=size), SEEN[1:3].tolist()) == (None, [9, 4])
    assert launch(4.0, size=size) == ((4.0,), {"size": size})
    assert launch(4, size=size, wait_on=()) == ((4,), {"size": size, "wait_on": ()})
    assert launch(4, size=2) == ((4,), {"size": 2})
    assert before == [sys.getrefcount(thing) for thing in (size, wide, known, missed)]
