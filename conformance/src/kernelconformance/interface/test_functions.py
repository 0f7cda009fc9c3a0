"""Helpers, lambdas, closures and other callables, and the values that exist only at compile time."""

import enum
import functools
import math
import operator
from math import floor as round_down

import numpy as np
import pytest

import kernelinterface as ki
import kernelinterface as other_name
from kernelinterface import get_global_id as where_am_i

from .._tables import Table, check
from .._values import pairs, sample

OPERANDS = pairs(np.int32([-4, 0, 3, 10]), np.int32([-1, 2, 7]))


def affine(x, scale=2, /, offset=1, *, negate=False):
    return -(x * scale + offset) if negate else x * scale + offset


def weighted(first, *rest, weight=10):
    for value in rest:
        first = first * weight + value
    return first


def nothing(x):
    if x > 0:
        return


def nested_result(x):
    return (x, (x + 1, None)), "label"


def rebinds_its_parameter(x):
    x += 1
    return x


def power(x, n):
    return 1 if n == 0 else x * power(x, n - 1)


def calls(a, b):
    ((same, (successor, none)), label) = nested_result(a)
    return (
        affine(a),
        affine(a, b),
        affine(a, offset=b),
        affine(a, 3, negate=b > 0),
        weighted(a),
        weighted(a, b, 3),
        weighted(*(a, b), *(1, 2), weight=b),
        nothing(a) is None,
        same + successor,
        none is None and label == "label",
        rebinds_its_parameter(a) - a,
        power(a, 3),
    )


def twice(f, x):
    return f(f(x))


def adder(amount):
    return lambda x: x + amount


def closures(a, b):
    def shifted(x, by=a):
        return x + by + b

    early = shifted(1)
    a, b = a + 100, b * 2
    steps = (abs, adder(b), operator.neg)
    piped = a
    for step in steps:
        piped = step(piped)
    return (
        early,
        shifted(1),
        twice(lambda x: x * b, a),
        twice(adder(a), b),
        (lambda *values, k=3: sum(values) * k)(a, b),
        piped,
        max(a, b, key=lambda x: -x),
    )


def library_functions(a, b):
    return (
        operator.add(a, b),
        operator.sub(a, b),
        operator.mul(a, b),
        operator.floordiv(a, b),
        operator.mod(a, b),
        operator.and_(a, b),
        operator.or_(a, b),
        operator.xor(a, b),
        operator.lshift(a, 2),
        operator.invert(a),
        operator.not_(a),
        operator.ge(a, b),
        operator.index(a),
        operator.getitem((a, b), 1),
        twice(np.negative, a),
        round_down(np.float32(a) / 4),
        math.prod((a, b, a)),
        min((a, b)),
        sum((a, b)),
        len(tuple((a, b))),  # noqa: C409
        pow(a, 2),
    )


def plus_one(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args) + 1

    return wrapper


decorated = plus_one(affine)
up, down = (lambda x: x + 1), (lambda x: x - 1)


def late_binding(a, b):
    getters = [lambda: k for k in range(3)]  # noqa: B023
    x, total = a, a

    def current():
        return x

    pending = (x + k for k in range(3))
    for _ in range(b):
        x += 1
        total += current()
    return (getters[0](), total, sum(pending), decorated(a), up(a), down(a))


@pytest.mark.quick
def test_calls(device):
    check(device, *(Table(function, *OPERANDS) for function in (calls, closures, late_binding)))


def test_builtins_and_operator(device):
    check(device, Table(library_functions, *OPERANDS))


def apply_each(functions, out, x):
    i = ki.get_global_id().x
    for k, function in enumerate(functions):
        out[k, i] = function(x[i])


def test_callables_as_arguments(device):
    x = sample(9, np.int32) - 50
    for amount in (3, -8):
        functions = (
            abs,
            np.square,
            affine,
            lambda v: v // 3,
            adder(amount),
            functools.partial(affine, offset=amount),
        )
        out = device.output((len(functions), 9))
        device.run(apply_each, functions, out, device.put(x), items=9)
        device.expect(out, [[function(value) for value in x] for function in functions])


def test_another_function_in_the_same_place_compiles_anew(device):
    x = sample(9, np.int32)
    for function in (lambda v: v + 1, lambda v: v - 1):
        out = device.output((1, 9))
        device.run(apply_each, (function,), out, device.put(x), items=9)
        device.expect(out, [function(x)])


def get_local_id():
    """Not the intrinsic, despite its name."""
    return 1000


def any_import_style(out: "no such type", unused: dict = None):  # noqa: F722
    """A docstring, annotations and a default are fine."""
    query = other_name.get_global_id
    out[where_am_i().x] = query()[0] + get_local_id()


def test_intrinsics_are_found_by_identity(device):
    out = device.output(5)
    device.run(any_import_style, out, items=5)
    device.expect(out, np.arange(1000, 1005))


class Mode(enum.Enum):
    PLAIN = 1
    DOUBLED = 2


def configured(out, x, bias, mode, name, dtype):
    i = ki.get_global_id().x
    value = dtype.type(x[i])
    if bias is not None:
        value += bias[i]
    if mode is Mode.DOUBLED:
        value *= 2
    elif mode != Mode.PLAIN:
        open("this is never compiled")
    if name in ("negated", "minus"):
        value = -value
    elif name != "kept":
        value = {"nor": "this"}
    if x.ndim == 2:
        value = x[i, 0]
    out[i] = value


@pytest.mark.quick
def test_a_branch_on_a_compile_time_value_is_compiled_only_if_taken(device):
    x, bias = np.int32([100, 200, 300]), np.uint8([1, 2, 3])
    out = device.output(3)
    device.run(configured, out, device.put(x), None, Mode.PLAIN, "negated", np.dtype(np.int32), items=3)
    device.expect(out, -x)
    device.run(configured, out, device.put(x), device.put(bias), Mode.DOUBLED, "kept", bias.dtype, items=3)
    device.expect(out, (x.astype(np.uint8) + bias) * 2)


def take_apart(out, x):
    value = (x[0], (x[1], np.array([x[2], x[3]])))
    numbers = ki.leaves(value)
    first, (second, rest) = ki.rebuild(value, numbers[::-1])
    out[0], out[1], out[2], out[3], out[4] = first, second, rest[0], rest[1], len(numbers)


def test_leaves_and_rebuild(device):
    out = device.output(5)
    device.run(take_apart, out, device.put([5, 6, 7, 8]))
    device.expect(out, [8, 7, 6, 5, 4])


def größe(int4, kernel, __global, λ):
    """Names that mean something in C, OpenCL or LLVM, or that are not ASCII."""
    double = barrier = get_global_id = ki.get_global_id().x
    int4[double] = kernel[barrier] + __global * λ + get_global_id


def test_names_are_only_text(device):
    out = device.output(3)
    device.run(größe, out, device.put([10, 20, 30]), 2, 3, items=3)
    device.expect(out, [16, 27, 38])
