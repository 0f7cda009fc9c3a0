"""Random loops over arrays mean the same once their checks are removed, tested ahead or speculated on.

The interpreter refuses a load outside its array. Set KA_FUZZ_PROGRAMS for a longer run.
"""

import itertools
import os
import random

import numpy as np
import pytest

import kernelinterface as ki
from kernelabstractions_debug import interpret
from kernelcompiler import ir
from kernelcompiler.passes import pipeline, simplify
from kernelcompiler.passes.bounds_checks import eliminate_checks
from kernelcompiler.passes.loop_versioning import loop_versioning
from kernelcompiler.passes.lower import lower_integers
from kernelcompiler.passes.narrow import narrow
from kernelcompiler.runtime.plans import Matcher
from kernelcompiler.signature import ARGS, Example, Source

PROGRAMS = int(os.environ.get("KA_FUZZ_PROGRAMS", 24))
TYPES = [ir.I32, ir.I32, ir.I64, ir.U8, ir.I8, ir.F32]
ODD_INTEGERS = [-1, -2, -9, 12, 100, 127, -128, 2**31 - 1, -(2**31), 2**32 + 1, ir.I64.max, ir.I64.min]
ODD_FLOATS = [-0.5, -1.5, 2.0**30, 2.0**32, -(2.0**40), 2.0**63, np.inf, np.nan]


class Program:
    """One item, whose indices are mostly in range."""

    def __init__(self, seed):
        self.random, self.b, self.sites = random.Random(seed), ir.Builder(), itertools.count()
        self.out = ir.Buffer("out", ir.Space.GLOBAL, ir.I64, source=ARGS.item(len(TYPES)))
        self.arrays = [self.array(k, type) for k, type in enumerate(TYPES)]
        self.values, self.counters, self.targets = [ir.const(ir.I64, 1)], [], []
        self.variables, self.total, self.writes = [ir.Var(ir.I64), ir.Var(ir.I64)], ir.Var(ir.I64), True
        for var in (*self.variables, self.total):
            self.b.assign(var, self.random.randrange(3))
        for _ in range(2):
            self.load(0)
        self.loop(3)
        for var in (*self.variables, self.total):
            self.record(self.b.read(var))
        self.kernel = ir.Kernel("fuzz", self.b.block, (ir.const(ir.I64, 1),))

    def array(self, k, type):
        length = ir.Param(ir.I64, Source("extent", (ARGS.item(k),), 0))
        geometry = ((length, ir.const(ir.I64, 1)),)
        return ir.Buffer(f"a{k}", ir.Space.GLOBAL, type, source=ARGS.item(k), geometry=geometry)

    def site(self, *values):
        message = (
            "text",
            f"failed {next(self.sites)} ",
            ("tuple", *(("slot", k) for k in range(len(values)))),
        )
        return ir.Site(IndexError, None, message, tuple(value.type for value in values)), values

    def check(self, condition, *values):
        self.b.emit(ir.Check(condition, *self.site(*values)))

    def simple(self):
        b, choice = self.b, self.random.choice
        return choice(
            [*self.values[-4:], *self.values, *self.counters[-1:] * 4, b.read(choice(self.variables))]
        )

    def value(self):
        b, choice, x = self.b, self.random.choice, self.simple()
        type = choice([ir.I64] * 4 + [ir.I32, ir.I32, ir.I8, ir.U8])
        op, y = choice(
            [("add", 0)] * 5
            + [("add", 1), ("add", 2), ("add", -1), ("mul", 2), ("mul", 128), ("and", 3), ("floordiv", 2)]
            + [(op, b.cast(self.simple(), type)) for op in ("add", "add", "sub", "min")]
        )
        value = b.op(op, b.cast(x, type), y)
        return b.cast(b.op("sub", 7, value) if self.random.random() < 0.1 else value, ir.I64)

    def condition(self):
        return self.b.op(self.random.choice(["lt", "le", "ne"]), self.value(), self.value())

    def record(self, value):
        b = self.b
        old = b.emit(ir.Load(self.out, ir.const(ir.I64, 0), ir.I64)) if self.writes else b.read(self.total)
        new = b.op("add", b.op("mul", old, 1_000_003), value)
        b.emit(ir.Store(self.out, ir.const(ir.I64, 0), new)) if self.writes else b.assign(self.total, new)

    def load(self, depth):
        b, first, array = self.b, self.value(), self.random.choice(self.arrays)
        for step in self.random.choice([[0], [0], [0], [0, 1], [1, -1], [0, 0]]):
            index = b.op("add", first, step)
            offset = b.emit(ir.Index(index, array.geometry[0][0], *self.site(index)))
            value = b.emit(ir.Load(array, offset, array.element))
            if value.type.is_float:
                self.check(b.op("eq", value, value))
                self.check(b.op("and", b.op("le", -(2.0**63), value), b.op("lt", value, 2.0**63)), value)
            self.values.append(b.cast(value, ir.I64))
            self.record(self.values[-1])
            array = self.random.choice([array, array, *self.arrays[:2]])

    def assign(self, depth):
        self.b.assign(self.random.choice(self.variables), self.value())

    def require(self, depth):
        """Of the kind that shows later indices to be in range."""
        value, limit = self.value(), self.random.choice(self.arrays).geometry[0][0]
        sides = self.random.choice([(value, limit), (-1, value), (self.value(), self.b.op("add", value, 6))])
        self.check(self.b.op("lt", *sides), value)

    def branch(self, depth):
        for block in self.b.emit(ir.If(self.condition(), [], [])).blocks:
            with self.b.inside(block):
                self.statements(self.random.randint(0, 2), depth)
                if self.random.random() < 0.12:
                    self.b.emit(self.random.choice([*map(ir.Leave, self.targets * 3), ir.Return()]))

    def scope(self, depth):
        self.nest(ir.Scope([]), depth)

    def loop(self, depth):
        b, choice, writes = self.b, self.random.choice, self.writes
        type = choice([ir.I64, ir.I32])
        start = b.cast(choice([ir.const(ir.I64, 0), self.simple(), self.simple()]), type)
        trips = b.cast(b.op("and", self.simple(), 7), type)
        stop = b.op("add", start, trips)
        loop = ir.For(start, b.select(b.op("lt", stop, start), start, stop), [])
        self.writes = writes and self.random.random() < 0.3
        self.nest(loop, depth)
        self.writes = writes

    def nest(self, node, depth):
        self.targets.append(self.b.emit(node))
        count = len(self.counters)
        with self.b.inside(node.blocks[0]):
            self.counters += [self.b.cast(node, ir.I64)] if isinstance(node, ir.For) else []
            self.statements(self.random.randint(2, 4), depth)
        del self.targets[-1], self.counters[count:]

    def statements(self, count, depth):
        kinds = [self.load] * 7 + [self.assign, self.assign, self.require]
        kinds += [self.branch, self.branch, self.scope, self.loop] if depth else []
        visible = len(self.values)
        for _ in range(count):
            self.random.choice(kinds)(depth - 1)
        del self.values[visible:]

    def launch(self, lengths=None):
        choice, rate = self.random.choice, self.random.choice([0, 0.03, 0.1])
        lengths = lengths or [choice([0, 1, 5, 8] + [16] * 20 + [20] * 8) for _ in TYPES]

        def number(type):
            if self.random.random() >= rate:
                return self.random.randrange(1, 6)
            return choice(ODD_FLOATS) if type.is_float else type.wrap(choice(ODD_INTEGERS))

        arrays = [np.array([number(type) for _ in range(n)], type.dtype) for type, n in zip(TYPES, lengths)]
        return None, (*arrays, None), ki.Geometry(ki.Dim3(1, 1, 1), ki.Dim3(1, 1, 1), 1)

    def run(self, kernel, launch):
        example, out = Example(*launch), np.zeros(1, np.int64)
        numbers = {param: example[param.source] for param in ir.params(kernel)}
        try:
            interpret(kernel, {self.out: out, **dict(zip(self.arrays, launch[1])), **numbers})
        except IndexError as error:
            assert str(error).startswith("failed")
            return out[0], str(error)
        return out[0], None


@pytest.mark.parametrize("branches", [False, True])
def test_versions_of_a_loop_agree(branches):
    versioned = failed = compared = 0
    for seed in range(PROGRAMS // (1 + branches)):
        program = Program(2 * seed + branches)
        first = program.launch()
        example = Example(*first)
        result = eliminate_checks(simplify.simplify(program.kernel), example, True)
        result = pipeline.run([*simplify.PASSES, simplify.LICM, simplify.LOAD_LICM], result)
        result = pipeline.run([loop_versioning(lambda _: branches)], result)
        versioned += any(isinstance(node, ir.Unlikely) for node in ir.walk(result.body))
        result = lower_integers(narrow(result, example), index=bool(seed % 2))
        ir.validate(result)
        matches, lengths = Matcher(example.guards.values()).match, [len(array) for array in first[1][:-1]]
        others = [program.launch(lengths if k % 3 else None) for k in range(6)]
        for launch in [first, *(launch for launch in others if matches(*launch))]:
            expected = program.run(program.kernel, launch)
            assert program.run(result, launch) == expected, (seed, launch)
            failed, compared = failed + bool(expected[1]), compared + 1
    assert versioned > PROGRAMS // 8 and compared // 5 < failed < compared * 4 // 5
