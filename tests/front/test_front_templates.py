"""Sites are plain data, from which the host makes the text that Python would have."""

import ast
import dataclasses
import enum
import gc
import sys
import typing

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.ir import templates
from kernelcompiler.signature import ONE_ITEM


class Colour(enum.IntEnum):
    RED = 1
    BLUE = 2


class Pair(typing.NamedTuple):
    first: int
    second: float


@dataclasses.dataclass
class Point:
    x: float
    hidden: int = dataclasses.field(default=0, repr=False)


@dataclasses.dataclass
class Metres:
    length: float

    def __repr__(self):
        return f"{self.length:.1f} m"


def plain(a, n):
    x = a[1]
    print(f"{n:>4} {x:.{n}f} {x!r} {n!s:^5} {'é'!a} {n > 1} {x > 1}", end="|\n")
    print(n, True, 1, 1.0, -0.0, None, 2j, n * 1j, np.complex64(x), np.float16(x), np.float16(0.1), sep=";")
    print((n,), [n, (x, "s")], range(n), slice(n, None), a[:2] * 2, a.dtype, n + 2**63, 10**30)
    print("%d%%" % n + f"{x}{n}{2}" + "-".join((str(n), repr(x), format(n, "03x"))))  # noqa: UP031
    print(None if n > 2 else n, x if n > 2 else 0, f"{n}" if n > 2 else f"{x}", f"{n}" if n > 2 else f"{-n}")


def with_classes(a, n):
    print(Pair(n, a[0]), Point(a[1], n), Metres(a[2]), Colour.RED, Colour, np.float32, ki.Dim3(n, 1, 1))
    print(repr(Colour.RED if n > 2 else Colour.BLUE), n)


@pytest.mark.parametrize("name", ["debug", "cpu"])
@pytest.mark.parametrize("function", [plain, with_classes])
def test_prints_are_pythons(name, function, capfd):
    backend, a = ka.backend(name), np.array([0.5, 1.25, 3], np.float32)
    for n in (2, 3):
        function(a, n)
        expected = capfd.readouterr().out
        ki.launch(backend, function, ka.asarray(backend, a), n, numgroups=1)
        ki.synchronize(backend)
        assert capfd.readouterr().out == expected


def test_messages_are_literals(capfd):
    backend, a = ka.backend("debug"), np.ones(3, np.float32)
    call = ki.Call(plain, (ka.asarray(backend, a), 1), ONE_ITEM, ki.Options())
    prints = [site for site in ir.sites(backend.compile(call).program.kernel) if not site.error]
    messages = [site.message for site in prints]
    assert ast.literal_eval(repr(messages)) == messages
    plain(a, 1)
    line = capfd.readouterr().out.splitlines(keepends=True)[0]
    assert templates.evaluate(messages[0], [1, 1.0, 1, 1.0, 1, False, False]) == line


def test_constants_that_print_differently_are_not_equal():
    things = [
        1,
        1.0,
        True,
        1 + 0j,
        0.0,
        -0.0,
        float("nan"),
        None,
        "1",
        2**70,
        np.dtype("f2"),
        np.dtype(">f2"),
    ]
    made = list(map(templates.constant, things))
    assert len(set(made)) == len(things)
    assert made[:-1] == list(map(templates.constant, things[:-1]))
    assert [repr(templates.evaluate(template)) for template in made] == list(map(repr, things))
    assert templates.evaluate(templates.constant(-(10**5000))) == -(10**5000)


def test_something_alike_stands_in_for_a_class_that_is_gone():
    def make():
        point = dataclasses.make_dataclass("Point", ["x", ("y", int, dataclasses.field(repr=False))])
        pair = typing.NamedTuple("Pair", [("a", int)])  # noqa: UP014
        struct = "struct", templates.structure_class(point), ("tuple", "x", ("slot", 0)), ("tuple", "y", 2)
        instance = "instance", templates.structure_class(pair), ("tuple", ("slot", 0))
        member = templates.constant(enum.Enum("Mode", "ON").ON)
        return ir.Site(type("Refused", (KeyError,), {}), None, ("text", struct, instance, member)), member

    site, (_, pin, _) = make()
    gc.collect()
    assert pin.object is None
    assert site.render([7]) == "Point(x=7)Pair(a=7)Mode.ON"
    assert site.error.__name__ == "Refused" and issubclass(site.error, KeyError)


def stops(unused, a, n):
    half, either = a[0] * 2, a if a[0] > 5 else a[1:]  # noqa: F841
    if n > 5:
        unassigned = a  # noqa: F841
    breakpoint()


def test_a_debugger_sees_the_variables(monkeypatch):
    backend, seen = ka.backend("debug"), {}
    monkeypatch.setattr(sys, "breakpointhook", lambda: seen.update(sys._getframe(1).f_locals))
    unused = ka.zeros(backend, 2, [("weight", "f2")])
    ki.launch(backend, stops, unused, ka.asarray(backend, np.float16([1.5, 2, 3])), 2, numgroups=1)
    ki.synchronize(backend)
    assert repr(seen["half"]) == repr(np.float16(3)) and seen["either"].tolist() == [2, 3]
    assert repr(seen["unused"]).startswith("<a 1-d array of") and "unassigned" not in seen
