"""The text form of sources, guards and other plain data."""

import enum
import math
import operator
import re
import struct
import sys

import numpy as np
import pytest

import kernelinterface as ki
from kernelcompiler import Target, ir
from kernelcompiler.signature import (
    ABSENT,
    ARGS,
    FUNCTION,
    Guard,
    Pinned,
    Source,
    exact,
    fixed,
    overlap,
    same,
)
from kernelcompiler.signature.notation import Parser, Printer


class Colour(enum.IntEnum):
    RED = 1


def printed(thing):
    printer = Printer({"Guard": Guard})
    text = printer.write(thing)
    return [*printer.definitions, text], printer.objects


def parsed(lines, objects=()):
    parser = Parser({"Guard": Guard}, objects)
    for line in lines[:-1]:
        parser.define(line)
    return parser.read(lines[-1])


(ODD_NAN,) = struct.unpack("d", bytes.fromhex("010000000000f8ff"))
POINT = np.dtype([("x y", "f4", (2,)), ("n", ">i2")], align=True)


@pytest.mark.parametrize(
    "thing",
    [
        *(None, True, -7, -0.0, 0.1, -math.inf, ODD_NAN, complex(-0.0, math.nan), "a\n'\"\ud800", b"\0"),
        pytest.param(-(7**9000), id="huge"),
        *((), (1,), (1, (1.0, True)), [1], frozenset("ab"), slice(None, 2), range(1, 9, 2), ...),
        *(np.longlong(1), np.dtype("q"), np.dtype("l"), np.dtype("U3"), np.dtype("M8[s]")),
        *(np.float16(0.1), np.uint64(2**64 - 1), np.True_, np.complex64(1j), np.dtype("f4")),
        *(POINT, np.dtype((np.record, POINT)), np.dtype({"names": ["a"], "formats": ["i4"], "offsets": [4]})),
        *(ki.Dim3(1, 2, 3), Target(math=frozenset(["sin"])), ir.F32, IndexError, KeyboardInterrupt),
        *(np, np.sin, np.linalg.inv, vars(math), tuple.__getitem__, operator.lshift, overlap),
    ],
    ids=lambda thing: type(thing).__name__,
)
def test_plain_data_comes_back_exactly(thing):
    lines, objects = printed(thing)
    assert len(lines) == 1 and not objects
    assert same(parsed(lines), thing)


A = ARGS.item(0, "a")
ROWS = Source("extent", (A,), 0, "a.shape[0]")
SOURCES = [
    Source("stride", (A,), (1, 4), "a.strides[1]"),
    exact("add", exact("mul", ROWS, 1000), exact("sub", -1000, ROWS)),
    A.attribute("shape").item(0),
    A.attribute("class").attribute("é").attribute("x"),
    Source("cell", (FUNCTION,), 2, "n"),
    FUNCTION.attribute("__globals__").entry("a') + ('b"),
    fixed(0, "ticket"),
    fixed(2).through(overlap, A, ARGS.item(1)),
    fixed(Colour, "Colour").attribute("__dict__").entry("RED"),
    fixed(Colour.RED).through(hasattr, fixed("x")),
]


def labels(source):
    return [source.kind, source.label, *map(labels, source.parents)]


@pytest.mark.parametrize("source", SOURCES, ids=str)
def test_a_source_keeps_its_path_and_its_labels(source):
    lines, objects = printed(source)
    for again in (parsed(lines, objects), parsed(lines)):
        assert labels(again) == labels(source)
        assert printed(again)[0] == lines


def test_a_class_has_a_name_before_numpy_has_imported_its_module(monkeypatch):
    assert np.rec.recarray is np.recarray
    monkeypatch.delitem(sys.modules, "numpy.rec")
    assert printed(np.recarray) == ([f"named('{np.recarray.__module__}:recarray')"], [])


def test_what_is_shared_is_written_once():
    source = ROWS
    for _ in range(60):
        source = exact("mul", source, source)
    lines, _ = printed(source)
    left, right = parsed(lines).parents
    assert len(lines) == 62 and left is right
    assert lines[:2] == ["s1 = args[0] @ 'a'", "s2 = exact('mul', s1.shape[0], s1.shape[0])"]


def test_users_objects_are_numbered_and_can_be_given_back():
    guards = Guard("type", A, Pinned(Colour)), Guard("is", A, Pinned(ABSENT)), Guard("is", A, Pinned(Colour))
    lines, objects = printed(guards)
    assert objects == [Colour] and f"o1 = host('{__name__}.Colour')" in lines
    assert parsed(lines, objects) == guards


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("s9[0]", "`s9` is not defined"),
        ("args[0", "cannot read"),
        ("'a'.upper", "is no source"),
        ("named('builtins:print')('hello')", "no class of plain data"),
        ("named('pytest:main')", "names nothing"),
    ],
)
def test_bad_text_is_refused(text, reason):
    with pytest.raises(ValueError, match=re.escape(reason)):
        Parser().read(text)
