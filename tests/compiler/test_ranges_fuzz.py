"""Random integer programs mean the same after the passes that use ranges, on any launch that guards admit.

The intervals and polynomials of their values are checked as they run.
Set KA_FUZZ_PROGRAMS for a longer run.
"""

import os
import random

import numpy as np
import pytest

import kernelinterface as ki
from kernelabstractions_debug import interpret
from kernelcompiler import ir
from kernelcompiler.analysis.intervals import bounds
from kernelcompiler.analysis.offsets import Offsets
from kernelcompiler.passes.bounds_checks import eliminate_checks
from kernelcompiler.passes.lower import lower_integers
from kernelcompiler.passes.narrow import narrow
from kernelcompiler.runtime.plans import Matcher
from kernelcompiler.signature import ARGS, Example, geometry_field

PROGRAMS = int(os.environ.get("KA_FUZZ_PROGRAMS", 24))
EDGES = [
    sign * (2**bits + step) for bits in (7, 8, 29, 30, 31, 32, 62) for step in (-1, 0) for sign in (1, -1)
]
EDGES += [ir.I64.max, ir.I64.max - 2, ir.I64.min, ir.I64.min + 2]
PARAMS = 3
SITE = ir.Site(IndexError, None, "failed")


class Program:
    """Each item folds everything that it computes into its own element of `out`."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.b = ir.Builder()
        self.out = ir.Buffer("out", ir.Space.GLOBAL, ir.I64, source=ARGS.item(PARAMS))
        self.params = [ir.Param(ir.I64, ARGS.item(k)) for k in range(PARAMS)]
        self.extent, self.item = ir.Param(ir.I64, geometry_field("extents").item(0)), ir.Id(ir.IdKind.GLOBAL)
        self.group = self.random.choice([None, None, 2, 4])
        self.padded = self.random.random() < 0.5
        self.values = [*self.params, self.extent, self.item, self.item]
        if self.group:
            self.values += [ir.Id(ir.IdKind.LOCAL), ir.Id(ir.IdKind.GROUP)]
        self.variables, self.flag, self.targets = [ir.Var(ir.I64) for _ in range(2)], ir.Var(ir.BOOL), []
        for var in self.variables:
            self.b.assign(var, self.random.choice([*self.values, self.constant(), self.constant()]))
        self.b.assign(self.flag, self.condition())
        self.statements(6, 3)
        group = self.group and ki.Dim3(self.group, 1, 1)
        self.kernel = ir.Kernel("fuzz", self.b.block, (self.extent,), group, self.padded)

    def constant(self):
        rare = self.random.random() < 0.06
        return ir.const(ir.I64, self.random.choice(EDGES if rare else [-2, -1, 0, 0, 1, 1, 2, 3, 4, 7]))

    def value(self, depth=2):
        b, choice = self.b, self.random.choice
        if not depth or self.random.random() < 0.3:
            kind = self.random.random()
            return (
                self.constant()
                if kind < 0.25
                else b.read(choice(self.variables))
                if kind < 0.5
                else choice(self.values)
            )
        x, y = self.value(depth - 1), self.value(depth - 1)
        type = choice([ir.I64] * 12 + [ir.I32, ir.U32, ir.U8, ir.I8, ir.U64])
        x, y = b.cast(x, type), b.cast(y, type)
        op = choice(
            ["add", "sub"] * 4 + "mul min max and or xor floordiv mod shl shr neg not abs select".split()
        )
        if op in ("floordiv", "mod"):
            if choice([False, True]) and y is not ir.const(type, 0):
                b.emit(ir.Check(b.op("ne", y, 0), SITE, ()))
            else:
                y = b.select(b.op("eq", y, 0), ir.const(type, 3), y)
        elif op in ("shl", "shr"):
            y = b.op("and", y, 3)
        args = [self.condition(depth - 1), x, y] if op == "select" else [x, y][: ir.ops.ARITY[op]]
        return b.cast(b.op(op, *args), ir.I64)

    def condition(self, depth=1):
        op = self.random.choice(["lt", "le"] * 3 + ["eq", "ne", "and", "or", "not"])
        if op in ir.ops.COMPARISONS:
            return self.b.op(op, self.value(depth), self.value(depth))
        return self.b.op(op, *(self.condition(0) for _ in range(ir.ops.ARITY[op])))

    def record(self, value):
        b = self.b
        old = b.emit(ir.Load(self.out, self.item, ir.I64))
        b.emit(ir.Store(self.out, self.item, b.op("add", b.op("mul", old, 1_000_003), b.cast(value, ir.I64))))

    def statements(self, count, depth):
        kinds = [self.assign, self.assign, self.index, self.compare, self.compare, self.compute, self.check]
        kinds += [self.mix]
        kinds += [self.branch, self.branch, self.counted, self.loop, self.scope] if depth else []
        visible = len(self.values)
        for _ in range(count):
            self.random.choice(kinds)(depth - 1)
        del self.values[visible:]

    def assign(self, depth):
        b, var = self.b, self.random.choice(self.variables)
        steps = [("add", 1), ("add", -1), ("mul", 2), ("floordiv", 2), ("add", b.op("and", self.value(0), 3))]
        step = self.random.choice([*steps, ("add", self.random.choice(self.params)), None, None])
        b.assign(var, b.op(step[0], b.read(var), step[1]) if step else self.value())
        if self.random.random() < 0.3:
            b.assign(self.flag, self.random.choice([ir.TRUE, ir.FALSE, self.condition()]))

    def compute(self, depth):
        self.values += [self.value(3)] * 2
        self.record(self.values[-1])

    def compare(self, depth):
        for _ in range(3):
            self.record(self.condition(self.random.choice([0, 0, 1])))

    def index(self, depth):
        value = self.value(1)
        for _ in range(self.random.choice([1, 2])):
            size = self.random.choice([*self.params, self.extent])
            length = size if size is self.extent else self.b.op("max", size, self.random.choice([0, 9]))
            length = self.random.choice([length, length, ir.const(ir.I64, self.random.randint(2, 6))])
            self.values.append(self.b.emit(ir.Index(value, length, SITE, ())))
            self.record(self.values[-1])

    def mix(self, depth):
        """As a variable that is a Python int on one path and an int32 on another."""
        b, var, step = self.b, self.random.choice(self.variables), self.random.choice([-5, -1, 1])
        old = b.read(self.random.choice(self.variables))
        wrapped = b.cast(b.op("add", b.cast(old, ir.I32), step), ir.I64)
        new, other = (
            b.select(b.read(self.flag), b.op("add", old, step), wrapped),
            b.cast(self.value(0), ir.I32),
        )
        b.assign(var, b.op(self.random.choice(["min", "max"]), new, b.cast(other, ir.I64)))
        self.record(b.read(var))

    def check(self, depth):
        self.b.emit(ir.Check(self.b.op("or", self.condition(), self.condition()), SITE, ()))

    def branch(self, depth):
        condition = self.b.read(self.flag) if self.random.random() < 0.25 else self.condition()
        for block in self.b.emit(ir.If(condition, [], [])).blocks:
            with self.b.inside(block):
                self.statements(self.random.randint(0, 3), depth)
                if self.random.random() < 0.2:
                    self.b.emit(ir.Leave(self.random.choice(self.targets)) if self.targets else ir.Return())

    def body(self, node, depth, start=lambda: None):
        self.targets.append(self.b.emit(node))
        with self.b.inside(node.blocks[0]):
            start()
            self.statements(3, depth)
        self.targets.pop()

    def leave_if(self, condition):
        with self.b.when(condition):
            self.b.emit(ir.Leave(self.targets[-1]))

    def fuel(self):
        """Returns a function that ends the current loop after a few iterations."""
        left = ir.Var(ir.I8)
        self.b.assign(left, 4)

        def burn():
            self.b.assign(left, self.b.op("sub", self.b.read(left), 1))
            self.leave_if(self.b.op("lt", self.b.read(left), 0))

        return burn

    def scope(self, depth):
        self.body(ir.Scope([]), depth)

    def counted(self, depth):
        if self.random.random() < 0.5:
            burn, node = self.fuel(), ir.For(self.value(0), self.value(1), [])
        else:
            start = self.random.choice([self.item, self.extent, ir.const(ir.I64, 0)])
            burn, node = lambda: None, ir.For(start, self.b.op("add", start, self.random.randint(-1, 3)), [])
        self.values += [node] * 2
        self.body(node, depth, burn)
        del self.values[-2:]

    def loop(self, depth):
        burn = self.fuel()

        def start():
            burn()
            ends = [self.b.read(self.random.choice(self.variables)), self.value(0)]
            self.leave_if(self.b.op("le", *self.random.sample(ends, 2)))

        self.body(ir.Loop([]), depth, start)

    def launch(self, like=None):
        choice = self.random.choice
        numbers = [
            choice(EDGES) if self.random.random() < 0.12 else choice(range(-2, 12)) for _ in self.params
        ]
        if like:
            numbers = [
                choice([old, old, ir.I64.wrap(old + choice([-1, 1])), new])
                for old, new in zip(like[1], numbers)
            ]
        size = self.group or 1
        extent = choice(range(1, 7)) if self.padded else size * choice([1, 2, 3])
        geometry = ki.Geometry(ki.Dim3(extent, 1, 1), ki.Dim3(size, 1, 1), 1, padded=self.padded)
        return None, (*numbers, None), geometry

    def run(self, kernel, launch):
        example, out = Example(*launch), np.zeros(launch[2].extents.x, np.int64)
        numbers = {param: example[param.source] for param in ir.params(kernel)}
        assert all(param.type.min <= number <= param.type.max for param, number in numbers.items())
        try:
            interpret(kernel, {self.out: out, **numbers})
        except IndexError as error:
            assert str(error).startswith("failed")
            return out.tolist(), True
        return out.tolist(), False


@pytest.mark.parametrize("may_assume", [True, False])
def test_passes_keep_the_meaning(may_assume):
    compared = 0
    for seed in range(PROGRAMS if may_assume else PROGRAMS // 4):
        program = Program(2 * seed + may_assume)
        first = program.launch()
        example = Example(*first)
        result = eliminate_checks(program.kernel, example, may_assume) if seed % 4 else program.kernel
        result = lower_integers(narrow(result, example, may_assume), index=bool(seed % 2))
        ir.validate(result)
        assert may_assume or not example.guards
        matches = Matcher(example.guards.values()).match
        assert matches(*first)
        others = [launch for launch in (program.launch(first) for _ in range(30)) if matches(*launch)]
        for launch in [first, *others[:3]]:
            assert program.run(result, launch) == program.run(program.kernel, launch), (seed, launch)
            compared += 1
    assert compared > PROGRAMS // 2


class Auditor(ir.Rewriter):
    """Checks each integer against its interval and its polynomial."""

    def __init__(self):
        super().__init__()
        self.offsets, self.narrower, self.expanded = Offsets(), 0, 0

    def node(self, node):
        result = self.copy(node)
        if isinstance(node, ir.For):
            with self.builder.inside([]) as checks:
                self.audit(node, result)
            result.blocks[0][:0] = checks
        elif isinstance(node, ir.Value) and node.type.is_int:
            self.audit(node, result)
        return result

    def audit(self, old, new):
        b, (low, high), total = self.builder, bounds(old), ir.const(old.type, 0)
        for monomial, factor in self.offsets[old].terms.items():
            term = ir.const(old.type, factor)
            for atom in monomial:
                value = self.offsets.values[atom]
                term = b.op("mul", term, new if value is old else self.value(value))
            total = b.op("add", total, term)
        for holds in (b.op("le", low, new), b.op("le", new, high), b.op("eq", new, total)):
            b.emit(ir.Check(holds, ir.Site(AssertionError), ()))
        self.narrower += high - low < old.type.max - old.type.min
        self.expanded += len(self.offsets[old].terms) > 1


def test_intervals_and_polynomials_hold():
    narrower = expanded = 0
    for seed in range(PROGRAMS):
        program, auditor = Program(seed), Auditor()
        launch = program.launch()
        kernel, example = program.kernel, Example(*launch)
        if seed % 2:  # These spell out what they know.
            kernel = narrow(eliminate_checks(kernel, example, True), example)
        assert program.run(auditor.kernel(kernel), launch) == program.run(kernel, launch), seed
        narrower, expanded = narrower + auditor.narrower, expanded + auditor.expanded
    assert min(narrower, expanded) > PROGRAMS
