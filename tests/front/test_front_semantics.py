"""Corners of numbers, functions and control flow, compared with CPython."""

import functools
import itertools
import math
import operator

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

CASES = []


def case(function):
    CASES.append(function)
    return function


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


@case
def generators_are_lazy_in_enumerate_and_zip(a, n):
    for k, x in enumerate(a[0, j - 1] + 1 for j in range(3)):
        a[0, k] = x
    for k, x in zip(range(3), (a[1, j - 1] * 2 for j in range(int(a[2, 0] > 0) + 2))):
        a[1, k] = x
    return ()


@case
def a_lambda_outlives_its_loop(a, n):
    found = None
    for k in range(int(a[0, 0] > 0) + 3):
        if a[k, 1] > 0:
            found = lambda: k  # noqa: E731, B023
    return (found() if found else -1,)


@case
def slices_of_ranges(a, n):
    return *range(10)[::-3], sum(range(n, 20, 3)[1::2]), len(range(n)[::-1]), ord("A") + n


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_agrees_with_python(agrees, function):
    agrees(function, rtol=0 if function in (ints_divide_exactly, rounding) else 1e-12)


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


def test_a_result_must_have_one_type():
    backend = ka.backend("debug")
    with pytest.raises(ka.CompileError, match="float64 or None"):
        backend.result_of(lambda a: a[0] if a[0] > 0 else None, (ka.ones(backend, 1),))


def test_philox_gives_the_published_answer():
    """The vector for all zeros, from Random123's known-answer tests."""
    from kernelabstractions._random import _philox

    with np.errstate(over="ignore"):
        assert _philox((0, 0, 0, 0), 0, 0) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)


def test_clipping_keeps_the_sign_of_a_zero():
    @ka.kernel
    def clip(a):
        a[ka.index()] = np.clip(a[ka.index()], 0, 0.0)

    a = np.array([-0.0, 0.0])
    clip(ka.backend("cpu"))(a, ndrange=2)
    assert np.signbit(a).tolist() == [True, False]
