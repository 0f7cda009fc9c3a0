"""A kernel reads the host's dicts, as they are at each launch."""

import collections
import enum
import types

import numpy as np
import pytest

import kernelinterface as ki

Mode = enum.Enum("Mode", "FAST EXACT")
VALUES = np.arange(-1, 5)
SETTINGS = {
    "scale": 3,
    "shift": np.int16(-4),
    "inner": {"pair": (5, 6)},
    "double": lambda x: 2 * x,
    "junk": set(),
}
ODD_KEYS = {0: 10, 3: 20, -1.0: 25, (1, "a"): 30, Mode.FAST: 40, Mode.EXACT: 45, None: 50, np.int8(4): 60}
WEIGHTS, OTHERS, EMPTY = {"x": 1, "yy": 20, "zzz": 300}, {"x": 7, "w": 9}, {}
holder = types.SimpleNamespace(table=WEIGHTS)


def tabulate(out, values, function):
    i = ki.get_global_id().x
    out[i] = function(values[i])


def expect_table(device, function, what="the result"):
    __tracebackhide__ = True
    out = device.output(len(VALUES))
    device.run(tabulate, out, device.put(VALUES), function, items=len(VALUES))
    device.expect(out, [function(x) for x in VALUES], what)


def matched(x):
    match SETTINGS:
        case {"scale": _, "absent": _}:
            return 0
        case {"scale": scale, "inner": {"pair": (_, last)}}:
            return x * scale + last


READS = {
    "subscripts": lambda x: SETTINGS["double"](x) * SETTINGS["scale"] + SETTINGS["inner"]["pair"][1],
    "get": lambda x: SETTINGS.get("shift", 0) + SETTINGS.get("absent", x) + (SETTINGS.get("other") is None),
    "in": lambda x: (
        ("junk" in SETTINGS) + 2 * ("absent" not in SETTINGS.keys()) + 4 * (20 in WEIGHTS.values())
    ),
    "in items": lambda x: ("x", x) in WEIGHTS.items(),
    "len and truth": lambda x: (
        len(WEIGHTS) + len(OTHERS.items()) * 10 + (100 if EMPTY or EMPTY.keys() else 0)
    ),
    "keys": lambda x: sum(k * len(name) * holder.table[name] for k, name in enumerate(holder.table)),
    "values": lambda x: max(WEIGHTS.values()) + [*reversed(WEIGHTS.values())][x % 3],
    "items": lambda x: sum(len(name) * weight * x for name, weight in WEIGHTS.items() if name != "yy"),
    "odd keys": lambda x: (
        ODD_KEYS[1, "a"] + ODD_KEYS[Mode.FAST] + ODD_KEYS[None] + ODD_KEYS[False] + ODD_KEYS[4]
    ),
    "all odd keys": lambda x: sum(value for key, value in ODD_KEYS.items() if key is not Mode.FAST),
    "a loop's index": lambda x: sum(ODD_KEYS.get(k, 1) for k in range(5)),
    "an int from the data": lambda x: ODD_KEYS.get(x, -1) + 100 * (x + 1 in ODD_KEYS),
    "a chosen key": lambda x: WEIGHTS["x" if x > 1 else "yy"] + ODD_KEYS[Mode.FAST if x else Mode.EXACT],
    "a key that may be None": lambda x: ODD_KEYS[None if x > 1 else Mode.FAST],
    "a chosen dict": lambda x: (WEIGHTS if x > 1 else OTHERS)["x"] + (OTHERS if x else EMPTY).get("w", 50),
    "identity": lambda x: (holder.table is WEIGHTS) + 2 * (OTHERS is WEIGHTS) + 4 * isinstance(EMPTY, dict),
    "keywords": lambda x: (lambda w, x: w * 10 + x)(**OTHERS),
    "match": matched,
}


@pytest.mark.parametrize("name", READS)
def test_a_read_gives_what_python_gives(device, name):
    expect_table(device, READS[name])


@pytest.mark.parametrize("cls", [dict, collections.OrderedDict, lambda **k: collections.defaultdict(int, k)])
def test_a_change_takes_effect_at_the_next_launch(device, cls):
    table = cls(a=1, b=2)
    reads = (
        lambda x: table.get("a", -5) * x + table.get("c", 70),
        lambda x: len(table),
        lambda x: sum(k * value for k, value in enumerate(table.values())),
    )

    def check(what):
        before = dict(table)
        for read in reads:
            expect_table(device, read, what)
        assert table == before

    check("at first")
    table["a"] = 4
    check("with another value")
    table["c"] = np.int8(9)
    check("with a new entry")
    table["a"] = table.pop("a")
    check("in another order")
    del table["a"]
    check("without an entry")
    table = cls(a=8, c=3)
    check("with another dict")


def apply(out, given):
    i = ki.get_global_id().x
    out[i] = given["data"][i] * given["factor"]
    given["data"][i] = 0


def test_an_argument_with_arrays(device):
    out = device.output(3)
    for factor in (2, 5):
        data = device.put([1, 2, 3])
        device.run(apply, out, {"factor": factor, "data": data}, items=3)
        device.expect(out, np.array([1, 2, 3]) * factor)
        device.expect(data, [0, 0, 0])


def test_an_update_through_equal_keys_is_whole(device):
    def count(given):
        given["hits", 0][0] = given["hits", 0][0] + 1

    hits = device.zeros(1, np.int32)
    device.run(count, {("hits", 0): hits}, items=500)
    device.expect(hits, [500])


def test_the_arrays_of_a_const_dict_are_closed(device):
    def write(given: ki.Const):
        for array in given.values():
            array[0] = 1

    with pytest.raises(ki.CompileError, match="Const"):
        device.run(write, {"data": device.zeros(1)})


def test_a_missing_key_fails_in_the_items_that_read_it(device):
    expect_table(device, lambda x: WEIGHTS["absent"] if x > 100 else 0)
    for function, key in ((lambda x: WEIGHTS["absent"], "absent"), (lambda x: ODD_KEYS[x], "7")):
        with device.raises(KeyError, key):
            device.run(tabulate, device.output(1), device.put([7]), function)


class Fallback(dict):
    def __missing__(self, key):
        return len(key) + self["x"]


class Doubling(dict):
    def __getitem__(self, key):
        return 2 * super().__getitem__(key)

    def __iter__(self):
        return iter(("x",))


@pytest.mark.parametrize("cls", [Fallback, Doubling, collections.Counter])
def test_what_a_subclass_overrides_is_honoured(device, cls):
    table = cls(WEIGHTS)
    key = "yy" if cls is Doubling else "absent"
    expect_table(device, lambda x: table[key] + table.get("x") + sum(table.values()) + len([*table]) * 1000)


DEFAULTING = collections.defaultdict(int)


def assigns(x):
    WEIGHTS["x"] = x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (assigns, "cannot change it"),
        (lambda x: WEIGHTS.pop("x"), "cannot change it"),
        (lambda x: WEIGHTS == OTHERS, "__eq__"),
        (lambda x: DEFAULTING["x"], "cannot add it"),
        (lambda x: ODD_KEYS[x / 2], "must be known"),
        (lambda x: WEIGHTS[[1]], "unhashable"),
        (lambda x: SETTINGS["junk"], r"SETTINGS\['junk'\]` is a set"),
        (lambda x: print(WEIGHTS), "cannot be formatted"),
    ],
)
def test_what_is_refused(device, function, message):
    with pytest.raises(ki.CompileError, match=message):
        device.run(tabulate, device.output(1), device.put([1]), function)
    assert not DEFAULTING
