"""What a class or a decorator adds is honoured, or refused: never skipped."""

import abc
import enum
import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest

import kernelabstractions as ka

AGREE = []


def agrees_case(function):
    AGREE.append(function)
    return function


def variant(base, **members):
    return type("Variant", (base,), members)


@dataclass
class Point:
    x: float
    note: int = field(default=0, compare=False)


class Pair(NamedTuple):
    first: float
    second: float


class LateHook(Point):
    def __post_init__(self):  # The `__init__` that it inherits does not call this.
        self.x = -1.0


@dataclass(init=False, eq=False)
class Inherits(Point):
    extra: int = 7


class Clamped(Point):
    @property
    def x(self):
        return self._x

    @x.setter
    def x(self, value):
        self._x = max(value, 0.0)


@agrees_case
def generated_methods_are_those_of_the_base(a, n):
    item = Inherits(a[0, 0], 1)
    item.extra += n
    return LateHook(a[0, 0]).x, item.extra, item == Inherits(a[0, 0], 2)


@agrees_case
def a_constructor_assigns_through_properties(a, n):
    return tuple(Clamped(x).x for x in a[0])


class Swapped(Pair):
    @property
    def first(self):
        return self[1]

    def _replace(self, first):
        return Pair(first, first)


class Shifted(Pair):
    def __getitem__(self, k):
        return 10.0 * k

    def __len__(self):
        return 5


class Doubled(Pair):
    def __iter__(self):
        return iter((2 * self.first, 2 * self.second, 0.0))


SHIFTED = Shifted(1.5, 2.5)


@agrees_case
def overrides_of_tuples(a, n):
    swapped, doubled = Swapped(a[0, 0], a[0, 1]), Doubled(a[1, 0], a[1, 1])
    results = swapped.first, *swapped._replace(first=3.0), max(doubled), len(doubled), *reversed(doubled)
    return *results, SHIFTED[1], SHIFTED.second, len(SHIFTED), sum(x for x in SHIFTED)


@dataclass
class Plain:
    x: float

    def __add__(self, other):
        return 1.0

    def __iadd__(self, other):
        return NotImplemented

    @classmethod
    def kind(cls):
        return cls is Plain


class Eager(Plain):
    def __radd__(self, other):
        return 2.0

    def parents_kind(self):
        return super().kind()


@agrees_case
def the_order_in_which_operators_are_tried(a, n):
    item = Plain(a[0, 0])
    item += item
    return item, Plain(1.0) + Eager(1.0), Eager(1.0) + Plain(1.0), Eager(1.0).parents_kind()


class Level(enum.Enum):
    OFF, HIGH = 0, 3

    def __eq__(self, other):
        return self.value == other

    def __bool__(self):
        return self.value > 0

    def __call__(self, x):
        return self.value * x

    __hash__ = enum.Enum.__hash__


@agrees_case
def operators_of_an_enum(a, n):
    return Level.HIGH == n + 1, Level.HIGH != n + 1, bool(Level.OFF), Level.HIGH(a[0, 0])


class Metres(float):
    def __repr__(self):
        return f"{float(self)} m"


LENGTH = Metres(0.1)


@agrees_case
def a_subclass_that_changes_no_arithmetic(a, n):
    return LENGTH * np.float32(a[0, 0]), isinstance(LENGTH, Metres), repr(LENGTH) == "0.1 m"


@functools.wraps(np.sum)
def renamed(x):
    return x


cached = functools.cache(lambda x: x + 1)


@agrees_case
def attributes_that_kernels_cannot_use_are_still_there(a, n):
    found = hasattr(a, "__len__"), hasattr(a, "tofile"), hasattr(n, "to_bytes"), hasattr(a, "nothing")
    found += (hasattr(Level.OFF, "__sizeof__"),)
    return *found, renamed.__name__ == "sum", cached(n), cached(2)


@pytest.mark.parametrize("function", AGREE, ids=lambda function: function.__name__)
def test_agrees_with_python(agrees, function):
    agrees(function)


class Positive:
    def __get__(self, item, cls):
        return item._x

    def __set__(self, item, value):
        item._x = abs(value)


class Checking(type):
    def __instancecheck__(cls, item):
        return True


def one(*_):
    return 1


@pytest.mark.parametrize(
    ("cls", "message"),
    [
        (variant(Point, __new__=one), "defines __new__"),
        (variant(Point, __setattr__=one), "defines __setattr__"),
        (variant(Point, __getattribute__=one), "defines __getattribute__"),
        (variant(Point, __del__=one), "defines __del__"),
        (variant(Point, x=Positive()), "`x` is a Positive"),
        (variant(Point, __bool__=functools.partialmethod(one)), "__bool__ of a Variant is a partialmethod"),
        (variant(Point, __bool__=None), "__bool__"),
        (variant(Pair, __init__=one), "defines __init__"),
        (variant(Pair, __new__=one), "defines __new__"),
    ],
)
def test_a_hook_that_would_be_skipped_is_refused(cls, message):
    with pytest.raises(ka.CompileError, match=message):
        ka.map(lambda x: 1 if cls(x, x) else 0, np.ones(1))


def with_attribute(thing):
    thing.scale = 2
    return thing


@pytest.mark.parametrize(
    ("thing", "use", "message"),
    [
        (variant(float, __mul__=one)(2), lambda t, x: t * x, "own __mul__"),
        (variant(int, __radd__=one)(2), lambda t, x: x + t, "own __radd__"),
        (variant(int, bit_length=one)(2), lambda t, x: t.bit_length(), "own bit_length"),
        (variant(str, __len__=one)("ab"), lambda t, x: len(t), "own __len__"),
        (variant(np.float64)(2), lambda t, x: t * x, "is a Variant"),
        (with_attribute(Metres(1)), lambda t, x: getattr(t, "scale", 1), "`scale`"),
        (with_attribute(Swapped(1, 2)), lambda t, x: getattr(t, "scale", 1), "attribute of its own"),
        (variant(Pair, __getattribute__=one)(1, 2), lambda t, x: t.first, "__getattribute__"),
        (variant(Pair, __array__=one)(1, 2), lambda t, x: np.sum(t), "__array__"),
        (variant(set)(), lambda t, x: 1 if t else 0, "__len__"),
        (variant(list)([1]), lambda t, x: t == [1], "is a Variant"),
        (Checking("Any", (), {}), lambda t, x: isinstance(x, t), "__instancecheck__"),
        (np.vectorize(one, otypes=[np.int8]), lambda t, x: t(x), "vectorize"),
    ],
)
def test_a_captured_object_that_would_be_misread_is_refused(thing, use, message):
    with pytest.raises(ka.CompileError, match=message):
        ka.map(lambda x: use(thing, x), np.ones(1))


def test_an_int_enum_with_its_own_arithmetic_is_refused():
    class Odd(enum.IntEnum):
        A = 1

        def __add__(self, other):
            return 0

    with pytest.raises(ka.CompileError, match="own __add__"):
        ka.map(lambda x: Odd.A + x, np.ones(1))


@ka.kernel
def apply(out, function, x):
    out[0] = function(x)


def applied(function, x):
    out = np.zeros(1)
    for _ in range(70):  # Enough to reach the native launcher.
        apply(ka.backend("cpu"))(out, function, x, ndrange=1)
    return out[0]


def second(x):
    return x[1]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones(2).view(variant(np.ndarray, __getitem__=one)), "own __getitem__"),
        (np.ones(2).view(variant(np.ndarray, __array_ufunc__=one)), "own __array_ufunc__"),
        (np.ones(2).view(variant(variant(np.ndarray, sum=one))), "own sum"),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), "filled"),
        (np.ones((2, 2)).view(np.matrix), "np.asarray"),
    ],
)
def test_an_array_with_its_own_operations_is_refused(array, message):
    with pytest.raises(TypeError, match=message):
        applied(second, array)


class Kilometres:
    def __init__(self, magnitude):
        self.magnitude = magnitude

    def __getattr__(self, name):
        return getattr(self.magnitude, name)

    def __getitem__(self, k):
        return 1000 * self.magnitude[k]


def test_an_object_that_forwards_to_an_array_is_not_taken_for_it():
    lengths = Kilometres(np.arange(3.0))
    assert applied(lambda k: lengths[k], 2) == 2000
    with pytest.raises(TypeError, match="Kilometres"):
        applied(second, lengths)


@pytest.mark.parametrize(
    "array", [Kilometres(np.ones(2)), np.ones(2).view(variant(np.ndarray, __getitem__=one))]
)
def test_algorithms_refuse_such_arrays_too(array):
    with pytest.raises(TypeError, match="own __getitem__"):
        ka.map(abs, array)


def test_an_array_that_only_carries_attributes_is_an_array():
    cls = variant(np.ndarray, __array_finalize__=lambda new, old: None)
    array = with_attribute(np.arange(3.0).view(cls))
    assert applied(lambda x: x[1:].sum() + isinstance(x, np.ndarray), array) == 4
    for question in (
        lambda x: getattr(x, "scale", 1),
        lambda x: isinstance(x, cls),
        lambda x: type(x) is cls,
    ):
        with pytest.raises(ka.CompileError, match="from a plain array"):
            applied(question, array)
    assert applied(second, array) == 1
    cls.__getitem__ = one
    with pytest.raises(TypeError, match="own __getitem__"):
        applied(second, array)


def test_a_class_that_is_registered_later_is_noticed():
    cls = abc.ABCMeta("Shape", (), {})

    def is_shape(x):
        return isinstance(x, cls)

    assert applied(is_shape, Point(1.0)) == 0
    cls.register(Point)
    assert applied(is_shape, Point(1.0)) == 1


def test_the_same_code_with_other_globals_reads_its_own():
    functions = [type(second)((lambda x: LENGTH).__code__, {"LENGTH": n}) for n in range(3)]
    assert [applied(function, 0) for function in functions] == [0, 1, 2]
    own = type(second)((lambda x: abs(x)).__code__, {"__builtins__": {"abs": one}})
    assert applied(own, 5) == 1
