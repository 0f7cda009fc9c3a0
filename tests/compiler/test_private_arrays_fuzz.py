"""A private array reads as zero where it is unwritten, in random programs that fill rows and use stacks.

Set KA_FUZZ_PROGRAMS for a longer run.
"""

import os
import random

import numpy as np

from kernelabstractions_debug import interpret
from kernelcompiler import ir
from kernelcompiler.passes import private_arrays
from kernelcompiler.passes.simplify import simplify
from kernelcompiler.signature import ARGS

PROGRAMS = int(os.environ.get("KA_FUZZ_PROGRAMS", 100))
ITEMS = 6


class Program:
    def __init__(self, seed):
        self.random, self.b, self.targets = random.Random(seed), ir.Builder(), []
        b, self.item = self.b, ir.Id(ir.IdKind.GLOBAL)
        self.out = ir.Buffer("out", ir.Space.GLOBAL, ir.I64, source=ARGS.item(0))
        self.own = ir.Buffer("own", ir.Space.PRIVATE, ir.I64, self.random.choice([12, 300]))
        self.values, self.top, self.total = [self.item, ir.const(ir.I64, 0)], ir.Var(ir.I64), ir.Var(ir.I64)
        dirty = b.emit(ir.For(ir.const(ir.I64, 0), ir.const(ir.I64, self.own.length), []))
        with b.inside(dirty.blocks[0]):
            b.emit(ir.Store(self.own, dirty, ir.const(ir.I64, 77)))
        b.assign(self.total, 0)
        self.renew(0)
        self.random.choice([self.fill, self.push])(0)
        self.statements(3, 2)
        self.load(0)
        b.emit(ir.Store(self.out, self.item, b.read(self.total)))
        self.kernel = simplify(ir.Kernel("fuzz", b.block, (ir.const(ir.I64, ITEMS),)))

    def value(self):
        b, choice = self.b, self.random.choice
        x = choice([*self.values, self.values[-1], b.read(self.top), b.read(self.top)])
        op, y = choice(
            [("add", k) for k in (0, 0, -1, -1, -1, 1)] + [(choice(["min", "max", "sub"]), self.item)]
        )
        return b.op(op, x, y)

    def at(self, offset):
        return self.b.when(self.b.op("and", self.b.op("le", 0, offset), self.b.op("lt", offset, 12)))

    def renew(self, depth):
        self.b.emit(ir.Renew(self.own))
        self.b.assign(self.top, 0)

    def store(self, depth, offset=None):
        offset = offset or self.value()
        with self.b.when(self.b.op("lt", self.b.cast(offset, ir.U64), 12)) as branch:
            pass
        branch.blocks[1].append(ir.Return())
        self.b.emit(ir.Store(self.own, offset, self.b.op("add", offset, 1)))

    def load(self, depth):
        b = self.b
        with self.at(offset := self.value()):
            value = b.emit(ir.Load(self.own, offset, ir.I64))
            b.assign(self.total, b.op("add", b.op("mul", b.read(self.total), 101), value))

    def push(self, depth):
        top = self.b.read(self.top)
        self.store(depth, top)
        self.b.assign(self.top, self.b.op("add", top, self.random.choice([1] * 5 + [0, 2])))

    def pop(self, depth):
        top = self.b.read(self.top)
        self.b.assign(self.top, self.b.op("max", self.b.op("add", top, -1), 0))

    def fill(self, depth):
        self.loop(
            0, lambda counter: self.store(0, self.b.op("add", counter, self.random.choice([0] * 5 + [1])))
        )

    def loop(self, depth, first=lambda counter: None):
        start = self.random.choice([ir.const(ir.I64, 0)] * 3 + [self.value()])
        self.targets.append(loop := self.b.emit(ir.For(start, self.b.op("add", self.value(), 1), [])))
        self.values.append(loop)
        with self.b.inside(loop.blocks[0]):
            first(loop)
            self.statements(self.random.randint(0, 2), depth)
        del self.values[-1], self.targets[-1]

    def branch(self, depth):
        for block in self.b.emit(ir.If(self.b.op("lt", self.value(), 3), [], [])).blocks:
            with self.b.inside(block):
                self.statements(self.random.randint(0, 2), depth)
                if self.targets and self.random.random() < 0.3:
                    self.b.emit(ir.Leave(self.random.choice(self.targets)))

    def statements(self, count, depth):
        kinds = [self.load, self.store, self.push, self.push, self.pop] * 3 + [self.renew]
        kinds += [self.loop, self.branch, self.fill] * 3 if depth > 0 else []
        for _ in range(count):
            self.random.choice(kinds)(depth - 1)

    def run(self, kernel):
        interpret(private_arrays.zero_eagerly(kernel), {self.out: (out := np.zeros(ITEMS, np.int64))})
        return out.tolist()


def test_arrays_that_are_not_zeroed_are_not_read_unwritten():
    skipped = 0
    for seed in range(PROGRAMS):
        program = Program(seed)
        result = private_arrays.skip_zeroing(program.kernel)
        skipped += result is not program.kernel
        if (result := private_arrays.zero_lazily(result)) is not program.kernel:
            assert program.run(result) == program.run(program.kernel), seed
    assert PROGRAMS // 10 < skipped < PROGRAMS // 2
