"""A compiled kernel is a value: its text holds all that is needed to launch it, or to compile it further."""

import dataclasses
import enum
from typing import NamedTuple

import numpy as np

import kernelabstractions as ka
import kernelinterface as ki
from kernelabstractions import _space
from kernelabstractions_debug import with_passes
from kernelcompiler import Example, Version, front, offline
from kernelcompiler.ir.compiled import Compiled
from kernelcompiler.passes import shared, simt
from kernelcompiler.runtime.library import library_function
from kernelcompiler.signature import Facts
from kernelcompiler.writers import ptx
from kernelinterface import ArraySpec

TABLE = np.arange(4.0)


class Mode(enum.Enum):
    ADD = 1


class Pair(NamedTuple):
    scale: float
    mode: Mode


def scaled(y, x, pair):
    i = ka.index()
    if pair.mode is Mode.ADD:
        y[i] += pair.scale * x[i] + TABLE[i % 4]


def compiled(backend, function, args, count):
    geometry = _space.plan(backend, (range(count),), None, False, False)
    version = backend.compile(ki.Call(function, args, geometry, ki.Options()))
    return Compiled(version.program.kernel, version.guards), geometry


def test_parsed_text_launches_and_its_guards_hold_as_before():
    backend, args = with_passes(), (np.ones(8), np.ones(8), Pair(2.0, Mode.ADD))
    value, geometry = compiled(backend, scaled, args, 8)
    text, objects = value.to_text()
    assert {Mode, Pair, scaled.__code__} <= set(objects)
    parsed = Compiled.parse(text, objects)
    version = Version(backend.build(parsed.kernel, None), list(parsed.guards))
    backend.launch(version, ki.Call(scaled, args, geometry, ki.Options()))
    assert list(args[0]) == [3, 4, 5, 6] * 2
    for other in [(np.ones(8, np.float32), *args[1:]), (*args[:2], tuple(args[2])), (np.ones(7), *args[1:])]:
        assert not version.match(scaled, other, geometry)
    assert Compiled.parse(text).to_text()[0] == text


def softplus(y, x, n):
    i, j = ka.index()
    y[i, j] = np.log1p(np.exp(x[i, j + n]))


def test_a_translations_text_and_shapes_alone_give_the_same_code():
    backend, spec = offline.ptx(), ArraySpec((2048, 2048), np.dtype(np.float32))
    args = (*(ka.allocate(backend, spec.shape, spec.dtype) for _ in range(2)), 0)
    geometry = _space.plan(backend, (range(2048),) * 2, None, False, False)
    live = backend.compile(ki.Call(softplus, args, geometry, ki.Options())).inspect("llvm")

    example = Example(softplus, args, geometry)
    kernel = front.translate(example, backend, ki.Options(), {})
    text, _ = Compiled(kernel, [*example.guards.values()]).to_text()

    kernel, guards = Compiled.parse(text)
    facts = Facts.of(spec, dataclasses.replace(spec), 0, geometry=geometry)
    facts.guards.update((guard[:2], guard) for guard in guards)
    kernel = shared.prepare(kernel, facts, backend.target, backend.capabilities, library_function)
    assert ptx.write_llvm(simt.lower(kernel, facts, ptx.DEVICE, backend.capabilities)) == live
