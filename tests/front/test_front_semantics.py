"""Corners of the language, each run by the debug backend and by CPython on the same data."""

import enum
import functools
import itertools
import math
import operator
import sys
import warnings
from dataclasses import InitVar, dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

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
def carried_arrays_keep_their_contents(a, n):
    previous, current = np.zeros(3), a[0].copy()
    for _ in range(n):
        previous, current = current, current + previous + 1
        previous[0] += 1
    return *previous, *current


@case
def a_view_becomes_a_small_array(a, n):
    y = a[1]
    for _ in range(n):
        y[0] += 1
        y = y * 2
    y[1] = 7
    return tuple(y)


@case
def a_copy_of_a_row_in_a_loop(a, n):
    y = a[1]
    for _ in range(n):
        y = y.copy()
    return tuple(y + 1)


@case
def the_best_so_far_is_shared(a, n):
    x = best = a[0] + 0
    for k in range(n):
        x = x + a[k % 4]
        if k % 2:
            best = x
        x[1] -= 1
    return *x, *best, x is a


@case
def global_arrays_swap(a, n):
    source, target, spare = a[0], a[1], np.ones(3)
    for _ in range(n):
        target[:] = source + 1
        source, target, spare = target, spare, source
    return *source, *spare


@case
def overlapping_copies(a, n):
    flat = a.reshape(-1)
    flat[n:] = flat[: 12 - n]
    a[:, 0] = a[::-1, 1]
    a[1:] = a[:-1]
    a.T[0, :n] = 5
    return a.sum(), a[:n].size


@case
def slices_of_a_known_length(a, n):
    flat, k = a.ravel(), int(a[0, 1] > 0) + n % 3
    return tuple(flat[3 * k : 3 * (k + 1)] * flat[k : k + 3])


@case
def reductions(a, n):
    return *a.sum(0), *a.max(axis=1), a.mean(), a[:, 1].argmin(), np.linalg.det(a[:3]), *np.cumsum(a[n % 4])


@case
def generators_of_any_length(a, n):
    total = sum(a[k % 4, j] for k in range(n) for j in range(3) if j != k)
    return total, any(a[k, 0] > 1 for k in range(n % 5)), max((a[k, 2] for k in range(n % 5)), default=-1.0)


@case
def any_stops_early(a, n):
    return (any(a[k, 0] == a[0, 0] for k in range(100)),)


@case
def closures_bind_late(a, n):
    count, getters = 0, [lambda: k for k in range(3)]  # noqa: B023

    def bump(by=2):
        nonlocal count
        count += by

    for _ in range(n):
        bump()
    return count, getters[0]()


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
def tuples_of_functions_by_a_loop_index(a, n):
    steps, x = (math.sin, abs, functools.partial(operator.mul, 2)), a[0, 0]
    for k in range(len(steps)):
        x = steps[k](x)
    return (x,)


@case
def a_function_chosen_by_an_argument(a, n):
    f = min if n > 2 else max
    extra = None if n == 0 else a[0]
    return f(a[0, 0], a[1, 1]), extra is None


@case
def a_size_from_a_loop(a, n):
    size = 1
    while size < n:
        size *= 2
    return (np.ones(size).sum(),)


@case
def ints_divide_exactly(a, n):
    big = 2**62 + 12345 * n + 1
    return big / (3 + n), (2**53 + 1 + 2 * n) / 1, -7 / big, big == float(big), big < float(2**62), -big / 7


@case
def integer_functions(a, n):
    return math.comb(n + 5, 3), math.isqrt(10**12 + n), math.lcm(n, 6), pow(n + 2, 61, 2**61 - 1) % 1000


@case
def rounding(a, n):
    return round(2.675 + 0 * n, 2), round(25 * n, -1), round(float(a[0, 0]), 3), math.fsum((1e100, n, -1e100))


@case
def powers(a, n):
    x = abs(a[0, 0])
    return x**-2, x**1.5, x**-2.5, (x * 1e160) ** -2 * 1e300, 2**n, (n + 1) ** -1, x**0


@case
def loop_else_and_jumps(a, n):
    found = -1
    while (n := n - 1) > 0:
        for found in range(4):
            if a[found, 0] > n:
                break
        else:
            continue
        break
    else:
        found -= 10
    return found, n


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **keywords):
        return 2 * function(*args, **keywords)

    return wrapper


@doubled
def shifted(x, by=1):
    return x + by


@case
def decorators_pass_keywords_on(a, n):
    return shifted(n), shifted(a[0, 0], by=n)


@case
def products_of_ranges(a, n):
    ring = sum(a[1 + i, 1 + j] * (i - 2 * j) for i, j in itertools.product((-1, 0, 1), repeat=2))
    total = 0.0
    for index in np.ndindex(n % 5, 3):
        total = total / 2 + a[index]
    return ring, total, *iter(a[0])


@case
def annealing_shares_arrays_on_some_paths(a, n):
    best = current = np.ones(2)
    for k in range(n):
        trial = current + a[k % 4, :2]
        if trial[0] > 0.5:
            current = trial
            if trial[1] > 1:
                best = current
        current[0] += 1
    return *best, *current


@case
def views_of_new_arrays_are_carried(a, n):
    x, m = np.zeros(3), np.eye(3)
    for k in range(n):
        if a[k % 4, 0] > 0:
            x, m = (x + a[0])[::-1], (m @ a[:3]).T
    return *x, *m.ravel()


@case
def a_row_or_a_new_array(a, n):
    x = np.zeros(3) if a[0, 0] > 0 else a[1]
    for k in range(n):
        if a[k % 4, 1] > 0:
            x = a[k % 4]
    return tuple(x * 2)


@case
def windows_have_a_length(a, n):
    flat, k = a.ravel(), np.int32(a[0, 1] > 0)
    window = flat[3 * k : 3 * k + 4]
    return *window, *(window[1:] - window[:-1]), *np.ones(len(window)), *flat[k : k + 5 : 2] * 2


@case
def windows_that_the_end_cuts_short(a, n):
    flat, k = a.ravel(), 5 + n + int(a[0, 0] > 0)
    flat[k : k + 4] += flat[k - 1 : 11][:4]
    window = flat[k : k + 4]
    return window.sum(), window.max(), window.mean(), window @ window


@case
def gathers(a, n):
    corners = np.array([n % 4, 0, -1])
    return *a[corners].ravel(), *a[corners, 1], *a[0][[2, 0]], *a[[0, 1], [1, 2]], a[np.array(1), 0]


@case
def statistics(a, n):
    spread = a.var(ddof=1), *a.std(axis=0), *a.mean(axis=(0, 1), keepdims=True)[0]
    return *spread, np.count_nonzero(a > 0), *np.maximum.reduce(a), np.hypot.reduce(a[n % 4, :1])


@case
def sorting(a, n):
    holes = np.where(a[0] > 0, math.nan, a[1])
    a[2].sort()
    return *np.sort(a.ravel()[:11]), *np.sort(a, axis=0)[1], *np.sort(holes), np.median(a), np.median(holes)


@case
def look_ups(a, n):
    knots, x = np.array([-1.0, 0.0, 1.0]), a[0, 0] * n
    found = np.searchsorted(knots, x), np.searchsorted(knots, x, side="right")
    return *found, np.interp(x, knots, a[1]), np.interp(x, knots, a[1], -5, 5), np.polyval(a[2], x)


@case
def linear_systems(a, n):
    pivoted, wide = np.array([[0, 1], [n + 1, 0]]), np.column_stack((a, np.roll(a[:, 0], 1)))
    solved = *np.linalg.solve(a[:3], a[3]), *np.linalg.solve(pivoted, (1, 2))
    return *solved, *np.linalg.inv(a[1:]).ravel(), np.linalg.det(wide), *np.trace(a.reshape(2, 2, 3))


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


def fibonacci(n):
    return 1 if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def area(u, v):
    if len(u) == 3:
        return np.linalg.norm(np.cross(u, v))
    return abs(u @ np.array([v[1], -v[0]]))


@case
def what_the_launch_never_reaches_is_not_compiled(a, n):
    bias = None
    return fibonacci(n), area(a[0], a[1]), bias[0] if a[0, 0] > 0 and bias is not None else 0.0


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


tripled, ends = Tripled(fibonacci), operator.attrgetter("inner.low", "high")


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


@ka.kernel
def run(out, function, a, n):
    for k, value in enumerate(function(a, n)):
        out[k] = value


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_agrees_with_python(function):
    backend = ka.backend("debug")
    for n in (0, 1, 2, 5):
        a = np.random.default_rng(n).normal(size=(4, 3))
        on_device = ka.asarray(backend, a)
        expected = np.array(function(a, n), float)
        out = ka.zeros(backend, len(expected))
        run(backend)(out, function, on_device, n, ndrange=1)
        exact = function in (ints_divide_exactly, rounding)
        np.testing.assert_allclose(ka.to_numpy(out), expected, rtol=0 if exact else 1e-12, err_msg=f"n = {n}")
        np.testing.assert_allclose(ka.to_numpy(on_device), a, rtol=1e-12, err_msg=f"n = {n}")


def test_a_captured_number_means_the_same_once_it_keeps_changing():
    def make(seed, scale):
        def hashed(out, data):
            h = seed
            for byte in data:
                h = (h ^ byte) * 16777619
            out[0] = h
            out[1] = np.uint64(3) * (seed * 0x9E3779B97F4A7C15 % 2**64) >> 40
            out[2] = (np.float32(0.1) if scale > 1 else np.float64(0.1)) * scale * 1e9

        return hashed

    backend, data = ka.backend("debug"), np.array([97, 98, 99], np.uint32)
    for seed, scale in ((2166136261, 0.5), (5, 2.5), (4000000000, 3.5), (17, 0.25), (18, 1.5)):
        expected, out = np.zeros(3, np.int64), ka.zeros(backend, 3, np.int64)
        with np.errstate(over="ignore"):
            make(seed, scale)(expected, data)
        ki.launch(backend, make(seed, scale), out, ka.asarray(backend, data), numgroups=1)
        assert ka.to_numpy(out).tolist() == expected.tolist()


def test_a_method_that_is_set_on_an_object_takes_effect():
    backend, item = ka.backend("debug"), Base(2.0)
    out = ka.zeros(backend, 1)
    for expected in (6, 7):
        ka.foreach_index(lambda i: out.fill(item.size()), out)
        assert out.item() == expected
        item.size = lambda: 7


def test_a_struct_that_others_hold_cannot_change_after_a_join():
    def change(a, n):
        first = Base(1.0)
        chosen = first if a[0, 0] else Base(2.0)
        chosen.x = 5.0
        return (first.x,)

    backend = ka.backend("debug")
    with pytest.raises(ka.CompileError, match="one of several"):
        run(backend)(ka.zeros(backend, 1), change, ka.ones(backend, (1, 1)), 0, ndrange=1)


def test_lengths_and_seeds_that_keep_changing_stop_recompiling():
    @ka.kernel
    def prefix(out, hashed, a, n, seed):
        out[0], out[1] = a[:n].sum(), a[:n] @ a[:n]
        hashed[0] = np.uint64(3) * seed >> 8

    backend, a = ka.backend("debug"), np.random.default_rng(0).normal(size=40)
    out, hashed = ka.zeros(backend, 2), ka.zeros(backend, 1, np.uint64)
    for n in range(1, 40, 2):
        with warnings.catch_warnings(action="error"):
            prefix(backend)(out, hashed, ka.asarray(backend, a), n, 2**64 - n**9, ndrange=1)
        assert (out.item(0), out.item(1)) == (a[:n].sum(), pytest.approx(a[:n] @ a[:n]))
        assert hashed.item() == 3 * (2**64 - n**9) % 2**64 >> 8


@pytest.mark.parametrize(
    ("op", "like", "expected"),
    [
        (operator.add, np.float32(0), True),
        (lambda a, b: (a[0] * b[0], max(a[1], b[1])), (1.0, 1), True),
        (operator.sub, 0, False),
        (lambda a, b: a, 0, False),
        (lambda a, b: (a[0] + b[0], a[1] + b[0]), (0, 0), False),
        (lambda a, b: a if a < b else b, 0.0, False),
    ],
)
def test_commutes(op, like, expected):
    assert ka.backend("debug").result_of(lambda x: ki.commutes(op, x), (like,)) is expected


def test_philox_gives_the_published_answer():
    """The vector for all zeros, from Random123's known-answer tests."""
    from kernelabstractions._random import _philox

    with np.errstate(over="ignore"):
        assert _philox((0, 0, 0, 0), 0, 0) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
