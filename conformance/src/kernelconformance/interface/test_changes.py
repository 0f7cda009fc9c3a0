"""Whatever a kernel has read of the host may change between launches, also by being added or taken away.

Each case gives a function, and then a change to what it uses.
"""

import builtins
import dataclasses
import enum
import functools
import math
import sys
import types
from typing import NamedTuple

import numpy as np
import pytest

import kernelinterface as ki

WARM_UP = 60
CASES = []


def case(function):
    CASES.append(function)
    return function


def point(**options):
    return dataclasses.make_dataclass("Point", [("x", int, 1)], **options)


@case
def attribute_added_to_a_module(patch):
    config = types.ModuleType("config")
    return lambda i: getattr(config, "scale", 1), lambda: patch(config, "scale", 10)


@case
def getattr_added_to_a_module(patch):
    config = types.ModuleType("config")
    return lambda i: hasattr(config, "scale"), lambda: patch(config, "__getattr__", {"scale": 1}.get)


@case
def attribute_added_to_a_class(patch):
    cls = point()
    return lambda i: getattr(cls, "scale", 1), lambda: patch(cls, "scale", 10)


@case
def attribute_added_to_the_base_of_a_new_object(patch):
    cls = point(bases=(base := type("Base", (), {}),))
    return lambda i: getattr(cls(i), "scale", 1), lambda: patch(base, "scale", 10)


@case
def attribute_added_to_a_function(patch):
    def f(i):
        return getattr(f, "scale", 1)

    return f, lambda: patch(f, "scale", 10)


@case
def attribute_added_ahead_of_getattr(patch):
    class Defaults:
        def __getattr__(self, name):
            if name != "scale":
                raise AttributeError(name)
            return 1

    settings = Defaults()
    return lambda i: settings.scale, lambda: patch(vars(settings), "scale", 10)


@case
def cached_property_filled_in(patch):
    class Model:
        @functools.cached_property
        def scale(self):
            return 1

    model = Model()
    return lambda i: model.scale, lambda: patch(vars(model), "scale", 10)


@case
def static_method_hidden_by_an_attribute(patch):
    class Model:
        @staticmethod
        def f(i):
            return i

    model = Model()
    return lambda i: model.f(i), lambda: patch(model, "f", lambda i: -i)


@case
def attribute_of_an_enum_member(patch):
    Planet = enum.Enum("Planet", "EARTH")
    Planet.EARTH.gravity = 9
    return lambda i: Planet.EARTH.gravity, lambda: patch(Planet.EARTH, "gravity", 10)


@case
def contents_of_an_enum_members_value(patch):
    Preset = enum.Enum("Preset", {"FAST": types.SimpleNamespace(steps=1)})
    return lambda i: sum(p.value.steps for p in Preset), lambda: patch(Preset.FAST.value, "steps", 10)


@case
def what_an_enums_operator_reads(patch):
    state = types.SimpleNamespace(offset=1)

    class Level(enum.Enum):
        LOW = 1

        def __add__(self, other):
            return self.value + other + state.offset

    return lambda i: Level.LOW + 1, lambda: patch(state, "offset", 10)


@case
def generated_operator_replaced(patch):
    cls = point()
    return lambda i: cls(i) == cls(2), lambda: patch(cls, "__eq__", lambda a, b: True)


@case
def operator_added_to_a_named_tuple(patch):
    class Pair(NamedTuple):
        a: int
        b: int

    return lambda i: (Pair(i, 2) * 2)[0], lambda: patch(Pair, "__mul__", lambda p, n: (p.a * n, p.b))


@case
def field_replaced_by_a_property(patch):
    class Pair(NamedTuple("Pair", [("a", int), ("b", int)])):
        pass

    return lambda i: Pair(i, 2).a, lambda: patch(Pair, "a", property(lambda pair: pair[1]))


@case
def truth_added_to_a_class(patch):
    cls = point()
    return lambda i: 1 if cls(i) else 2, lambda: patch(cls, "__bool__", lambda p: p.x > 1)


@case
def constructor_replaced(patch):
    def initialise(self, x):
        self.x = 2 * x

    cls = point()
    return lambda i: cls(i).x, lambda: patch(cls, "__init__", initialise)


@case
def default_of_a_constructor(patch):
    cls = point()
    return lambda i: cls().x, lambda: patch(cls.__init__, "__defaults__", (10,))


@case
def code_of_a_default_factory(patch):
    def make():
        return 1

    cls = dataclasses.make_dataclass("Point", [("x", int, dataclasses.field(default_factory=make))])
    return lambda i: cls().x, lambda: patch(make, "__code__", (lambda: 10).__code__)


@case
def defaults_of_a_function(patch):
    def f(i, a=1, *, b=1):
        return a + b

    return f, lambda: (patch(f, "__defaults__", (10,)), patch(f.__kwdefaults__, "b", 100))


@case
def base_replaced(patch):
    old, new = (type("Base", (), {"scale": scale}) for scale in (1, 10))
    cls = point(bases=(old,))
    return lambda i: cls(i).scale, lambda: patch(cls, "__bases__", (new,))


@case
def builtin_shadowed(patch):
    return lambda i: ord("a"), lambda: patch(sys.modules[__name__], "ord", lambda c: 10)


@case
def name_added_to_the_builtins(patch):
    patch(builtins, "conformance_scale", 1)
    return lambda i: conformance_scale, lambda: patch(builtins, "conformance_scale", 10)  # noqa: F821


@case
def constant_of_the_standard_library(patch):
    return lambda i: int(math.tau), lambda: patch(math, "tau", 10.0)


@case
def function_of_numpy(patch):
    return lambda i: np.gcd(i, 4), lambda: patch(np, "gcd", lambda a, b: a + b)


@case
def global_of_a_users_library(patch):
    def f(i):
        return WARM_UP

    f = types.FunctionType(f.__code__, {"__name__": "mine", "__kernel_library__": True, "WARM_UP": 1})
    return f, lambda: patch(f.__globals__, "WARM_UP", 10)


@case
def object_in_a_cache(patch):
    settings = functools.cache(lambda name: types.SimpleNamespace(scale=1))
    return lambda i: settings("a").scale, lambda: patch(settings("a"), "scale", 10)


def tabulate(out, function):
    i = ki.get_global_id().x
    out[i] = function(i)


@pytest.mark.parametrize("make", CASES, ids=lambda make: make.__name__)
def test_a_change_takes_effect(device, monkeypatch, make):
    def patch(owner, name, value):
        if isinstance(owner, dict):
            return monkeypatch.setitem(owner, name, value)
        if name in ("__bases__", "__code__", "__defaults__"):
            return setattr(owner, name, value)
        return monkeypatch.setattr(owner, name, value, raising=False)

    (function, change), out = make(patch), device.output(4)
    for _ in range(WARM_UP):
        device.run(tabulate, out, function, items=4)
    device.expect(out, before := [function(i) for i in range(4)], "the result before")
    change()
    device.run(tabulate, out, function, items=4)
    device.expect(out, after := [function(i) for i in range(4)], "the result after")
    assert before != after
