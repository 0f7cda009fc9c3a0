"""Corners of dataclasses, NamedTuples and enums, compared with CPython."""

import enum
import functools
import math
import operator
import sys
from dataclasses import InitVar, dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np
import pytest

import kernelabstractions as ka

CASES = []


def case(function):
    CASES.append(function)
    return function


class Mode(enum.Enum):
    ADD, SCALE = 1, 2

    def apply(self, x):
        return x + self.value if self is Mode.ADD else x * self.value


class Axis(enum.IntEnum):
    X, Y = 0, 1


@dataclass
class Base:
    x: float
    scale: ClassVar[int] = 3
    offset: InitVar[float] = 0.0
    history: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def __post_init__(self, offset):
        self.x += offset

    def size(self):
        return self.x * self.scale

    @classmethod
    def unit(cls):
        return cls(1.0)


@dataclass
class Derived(Base):
    def size(self):
        return super().size() + 1


@dataclass(frozen=True, order=True, slots=True)
class Dual:
    value: float
    slope: float = 0.0

    def __mul__(self, other):
        if not isinstance(other, Dual):
            return NotImplemented
        return Dual(self.value * other.value, self.value * other.slope + self.slope * other.value)

    def __rmul__(self, other):
        return Dual(other) * self


class Pair(NamedTuple):
    low: float
    high: float = 9.0


@case
def structs_change_and_inherit(a, n):
    item = Derived(a[0, 0], 2.0)
    alias = item
    for k in range(n):
        if k % 2:
            alias.x += 1
        item.history[k % 2] += k
    return item.size(), *item.history, Derived.unit().size(), replace(Dual(1.0), slope=a[1, 1]).slope


@case
def operators_of_structs(a, n):
    x = Dual(a[0, 0], 1.0)
    y = 2.0 * x
    for _ in range(n):
        y = y * x
    return y.value, y.slope, x < y, x == Dual(a[0, 0], 1.0), Pair(a[0, 0])._replace(low=1.0) == (1, 9)


@case
def enums(a, n):
    return *[mode.apply(a[0, Axis.Y]) for mode in Mode], Axis.Y + n, Mode["ADD"].name == "ADD"


@case
def a_struct_that_nothing_else_holds_can_change(a, n):
    item = Base(a[0, 0])
    for k in range(n):
        item.x += 1
        if a[k % 4, 1] > 0:
            item = Base(item.x * 2)
    item.x -= 3
    return (item.x,)


def bump_and_read(seen: ka.Const, item):
    item.x += 1
    return seen.x


@case
def const_promises_nothing_about_aliasing(a, n):
    item = Base(a[0, 0])
    return (bump_and_read(item, item),)


@dataclass
class Wrapper:
    inner: Pair

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def __doubled(self):
        return 2 * self.low

    def size(self):
        return self.__doubled()


class Tripled:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, x):
        return 3 * self.__wrapped__(x)


tripled, ends = Tripled(lambda x: x + 1), operator.attrgetter("inner.low", "high")


@case
def objects_that_wrap_others(a, n):
    wrapper = Wrapper(Pair(a[0, 0]))
    return wrapper.size(), *ends(wrapper), tripled(3), *operator.itemgetter(2, 0)(a[1])


@case
def odds_and_ends(a, n):
    first = next((k for k in range(n) if a[k % 4, 0] > 0), -1)
    padded = np.dtype([("a", "u1"), ("b", "f8")], align=True).itemsize
    return (
        first,
        padded,
        *(a[0, 0] == (a[0, 0], 1)),
        np.uint8(255) + Axis.Y,
        Axis(1) is Axis.Y,
        sys.float_info.epsilon,
        n in frozen,
    )


frozen = frozenset({1, 5})


@dataclass(eq=False)
class Counter:
    count: int = 0
    mark: float = field(init=False)

    def __call__(self):
        self.count += 1
        return self.count

    @functools.cached_property
    def start(self):
        return self.count


class Backwards(NamedTuple):
    first: float
    second: float

    def __iter__(self):
        return iter((self.second, self.first))


ONE_COUNTER = SAME_COUNTER = Counter()
OTHER_COUNTER = Counter()


@case
def objects_are_equal_by_identity(a, n):
    return ONE_COUNTER == SAME_COUNTER, ONE_COUNTER != OTHER_COUNTER, ONE_COUNTER in (OTHER_COUNTER,)


@case
def a_field_that_some_paths_assign(a, n):
    counter = Counter()
    if a[0, 0] > 0:
        counter.mark = 0.0
    return hasattr(counter, "mark"), getattr(counter, "mark", 5.0)


@case
def a_key_is_called_once_for_each_item(a, n):
    counter = Counter()
    return max(a[0], key=lambda x: x * counter()), min(3, 1, 2, key=lambda x: x * counter()), counter.count


@case
def named_tuples_are_made_and_unpacked(a, n):
    return *Backwards(n, a[0, 0]), *Pair._make(a[1, :2])


@case
def members_of_an_int_enum_stay_members(a, n):
    axis = Axis.X
    for x in a.flat:
        if x > 0:
            axis = Axis.Y if axis is Axis.X else Axis.X
    return a[0, axis], axis.value, axis.name == "X", isinstance(axis, Axis)


@case
def constants_inside_tuples_depend_on_the_path(a, n):
    pair = ("up", 1) if a[0, 0] > 0 else ("down", 1)
    return pair == ("up", 1), "down" in pair


@case
def the_data_chooses_an_enum_a_function_or_a_class(a, n):
    mode, function, item = Mode.ADD, abs, Base(1.0)
    for x in a[0]:
        if x < 0:
            mode, function, item = Mode.SCALE, math.cos, Pair(x)
    return mode.apply(3.0), function(a[1, 1]), item.low if isinstance(item, Pair) else item.size()


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_agrees_with_python(agrees, function):
    agrees(function)


def test_a_method_that_is_set_on_an_object_takes_effect():
    backend, item = ka.backend("debug"), Base(2.0)
    out = ka.zeros(backend, 1)
    for expected in (6, 7):
        ka.foreach_index(lambda i: out.fill(item.size()), out)
        assert out.item() == expected
        item.size = lambda: 7


def change_one_of_two(a, n):
    first = Base(1.0)
    chosen = first if a[0, 0] else Base(2.0)
    chosen.x = 5.0
    return (first.x,)


def compare_one_of_two(a, n):
    first = Counter()
    return ((first if a[0, 0] else Counter()) == first,)


def change_what_was_cached(a, n):
    counter = Counter()
    before = counter.start
    counter()
    return before, counter.start


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (change_one_of_two, "one of several"),
        (compare_one_of_two, "one object"),
        (change_what_was_cached, "cached_property"),
    ],
)
def test_what_would_differ_from_python_is_refused(agrees, function, message):
    with pytest.raises(ka.CompileError, match=message):
        agrees(function)
