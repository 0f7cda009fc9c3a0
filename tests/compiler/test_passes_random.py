"""Random IR, interpreted before and after the passes."""

import contextlib
import os
import random

import numpy as np
import pytest

import kernelinterface as ki
from kernelabstractions_debug import interpret
from kernelcompiler import ir, signature
from kernelcompiler.analysis.uniformity import Level, analyse
from kernelcompiler.passes import pipeline, simplify
from kernelcompiler.passes.collectives import lower_counts, lower_fills
from kernelcompiler.passes.lockstep import lockstep

GROUP, WIDTH = 4, 2
SEEDS = range(*map(int, os.environ.get("PASSES_SEEDS", "0:100").split(":")))
GLOBAL, LOCAL, GROUP_ID, SUB_GROUP, LANE = (ir.Id(kind) for kind in ir.IdKind)
FAILURE = ir.Site(IndexError, None, "failed")


class Program:
    """Nested control flow over a few variables. Each item folds what it sees into its own output."""

    def __init__(self, seed, collectives):
        self.random = random.Random(seed)
        self.collectives, self.b = collectives, ir.Builder()
        self.data = ir.Buffer("data", ir.Space.GLOBAL, ir.I64, source=signature.ARGS.item(0))
        self.out = ir.Buffer("out", ir.Space.GLOBAL, ir.I64, source=signature.ARGS.item(1))
        self.tile = ir.Buffer("tile", ir.Space.LOCAL, ir.I64, GROUP, shape=(GROUP,))
        length = self.random.choice([3, 12])
        self.own = ir.Buffer("own", ir.Space.PRIVATE, ir.I64, length, shape=(length,))
        self.n = ir.Param(ir.I64, signature.ARGS.item(2))
        # Each pool draws on those before it: steady, the same in a sub-group, loaded alike, varying.
        self.pools = [[ir.Var(ir.I64) for _ in range(2)] for _ in range(4)]
        self.has_sub_groups = collectives and self.random.random() < 0.4
        self.targets, self.counters = [], []
        b = self.b
        for pool in self.pools:
            for var in pool:
                b.assign(var, self.random.randrange(4))
        for at in range(length):
            b.emit(ir.Store(self.own, ir.const(ir.I64, at), LOCAL))
        b.emit(ir.Fill(self.tile, [ir.const(ir.I64, 1)]))
        self.block(3, 5)
        extent = ir.const(ir.I64, self.random.choice([8, 8, 7, 5]))
        self.kernel = ir.Kernel("random", b.block, (extent,), ki.Dim3(GROUP, 1, 1), extent.value != 8)
        self.numbers = np.array([self.random.randrange(5) for _ in range(8)])

    def run(self, kernel):
        ir.validate(kernel)
        out = np.zeros(8, np.int64)
        arguments = {self.data: self.numbers, self.out: out, self.n: 3}
        try:
            interpret(kernel, arguments, sub_group_size=WIDTH, ordered_sub_groups=True)
        except (IndexError, ki.BarrierError, ki.RaceError) as error:
            return error
        return out.tolist()

    def rank(self):
        return self.random.choice([0, 0, 0, 1 if self.has_sub_groups else 0, 2, 2, 3, 3])

    def value(self, rank, depth=2):
        b, pick = self.b, self.random.choice
        if depth and self.random.random() < 0.5:
            operands = self.value(rank, depth - 1), self.value(self.random.randint(0, rank), depth - 1)
            return b.op(pick(["add", "sub", "xor", "mul", "min"]), *operands)
        if self.random.random() < 0.4:
            return b.read(pick(self.pools[rank]))
        if rank == 0:
            return pick([self.n, GROUP_ID, ir.const(ir.I64, self.random.randrange(4)), *self.counters])
        if rank == 1:
            return SUB_GROUP if self.has_sub_groups else self.n
        if rank == 3 and self.random.random() < 0.5:
            return pick([LOCAL, GLOBAL, b.emit(ir.Load(self.own, self.own_offset(), ir.I64))])
        return b.emit(ir.Load(self.data, b.op("and", self.value(rank if rank == 3 else 0, 0), 7), ir.I64))

    def own_offset(self):
        return self.b.op("mod", self.value(self.random.choice([0, 0, 2]), 0), self.own.length)

    def small(self, rank):
        return self.b.op("and", self.value(rank), 3)

    def condition(self):
        return self.b.op(self.random.choice(["lt", "eq", "ne"]), self.small(self.rank()), self.small(0))

    def block(self, depth, length=3):
        for _ in range(self.random.randint(1, length)):
            kinds = [self.assign, self.assign, self.record, self.record, self.jump, self.keep]
            kinds += [self.branch, self.branch, self.scope, self.count_up, self.repeat] if depth else []
            kinds += [self.collective] * 3 if self.collectives else []
            if not ir.ends(self.b.block):
                self.random.choice(kinds)(depth - 1)
        if not ir.ends(self.b.block):
            self.record(0)

    def assign(self, depth):
        rank = self.rank()
        is_copy = self.random.random() < 0.3
        value = self.b.read(self.random.choice(self.pools[rank])) if is_copy else self.value(rank)
        self.b.assign(self.random.choice(self.pools[rank]), value)

    def keep(self, depth):
        self.b.emit(ir.Store(self.own, self.own_offset(), self.value(self.rank())))

    def record(self, depth, value=None):
        b = self.b
        value = b.cast(value or self.value(self.rank()), ir.I64)
        old = b.emit(ir.Load(self.out, GLOBAL, ir.I64))
        b.emit(ir.Store(self.out, GLOBAL, b.op("add", b.op("mul", old, 31), b.op("add", value, 1))))

    def exit(self):
        is_leave = self.targets and self.random.random() < 0.7
        self.b.emit(ir.Leave(self.random.choice(self.targets)) if is_leave else ir.Return())

    def jump(self, depth):
        b, choice = self.b, self.random.random()
        if choice < 0.15:
            b.emit(ir.Check(b.op("ne", b.op("and", self.value(self.rank()), 7), 3), FAILURE, []))
        elif choice < 0.25:
            index = b.op("sub", b.op("and", self.value(self.rank()), 7), self.random.choice([2, 4, 5]))
            self.record(0, b.emit(ir.Index(index, b.op("add", self.n, 1), FAILURE, [])))
        else:
            with b.when(self.condition()):
                self.assign(0)
                self.exit()

    def branch(self, depth):
        node = self.b.emit(ir.If(self.condition(), [], []))
        for block in node.blocks[: self.random.randint(1, 2)]:
            with self.b.inside(block):
                self.block(depth) if self.random.random() < 0.8 else self.assign(0)
                if not ir.ends(block) and self.random.random() < 0.25:
                    self.exit()

    def body(self, node, depth, counter=None):
        self.targets.append(node)
        self.counters += [counter] if counter else []
        self.block(depth)
        self.counters = self.counters[: len(self.counters) - bool(counter)]
        self.targets.pop()

    def scope(self, depth):
        node = self.b.emit(ir.Scope([]))
        with self.b.inside(node.blocks[0]):
            self.body(node, depth)

    def count_up(self, depth):
        start = self.b.op("and", self.value(self.random.choice([0, 0, 0, 3]), 0), 1)
        stop = self.random.choice([self.small(self.rank()), ir.const(ir.I64, 2)])
        node = self.b.emit(ir.For(start, stop, []))
        with self.b.inside(node.blocks[0]):
            self.body(node, depth, node)

    def repeat(self, depth):
        b, var = self.b, ir.Var(ir.I64)
        b.assign(var, self.small(self.rank()))
        step, by = self.random.choice([("add", -1), ("floordiv", 2), ("shr", 1)])
        goes_on = self.random.choice([lambda x: b.op("lt", 0, x), lambda x: b.op("ne", x, 0)])
        node = b.emit(ir.Loop([]))
        with b.inside(node.blocks[0]):
            count = b.read(var)
            with b.when(b.op("not", goes_on(count))):
                b.emit(ir.Leave(node))
            self.body(node, depth, count)
            if not ir.ends(b.block):
                b.assign(var, b.op(step, count, by))

    def collective(self, depth):
        b = self.b
        kind = self.random.choice(
            ["barrier", "count", "exchange", "fill"] + ["lanes"] * 6 * self.has_sub_groups
        )
        if kind == "barrier":
            b.emit(ir.Barrier())
        elif kind == "count":
            b.assign(self.pools[0][0], b.cast(b.emit(ir.Count(self.condition())), ir.I64))
        elif kind == "lanes":
            live = b.emit(ir.Ballot(ir.TRUE))
            other = b.emit(ir.Shuffle(self.value(3), b.cast(b.op("xor", LANE, 1), ir.I32)))
            self.record(0, b.select(b.op("eq", live, 3), other, LANE))
            b.assign(self.pools[1][0], b.cast(b.emit(ir.Ballot(self.condition())), ir.I64))
        else:
            if kind == "fill":
                b.emit(
                    ir.Fill(
                        self.tile,
                        [self.random.choice([self.n, b.emit(ir.Load(self.data, GROUP_ID, ir.I64))])],
                    )
                )
            else:
                b.emit(ir.Barrier())
                b.emit(ir.Store(self.tile, LOCAL, self.value(3)))
                b.emit(ir.Barrier())
            self.record(0, b.emit(ir.Load(self.tile, b.op("xor", LOCAL, 3), ir.I64)))


class Parting(Program):
    """Items that pass collectives by, use local memory, and return."""

    def __init__(self, seed):
        self.leaver = None
        super().__init__(seed, True)

    def leaves(self):
        """Whether this item is one of those that avoid collectives."""
        if self.leaver is None:
            self.leaver = self.random.choice([(3, 3), (2, 2), (2, 0), (1, 1), (4, 1)])
        return self.b.op("eq", self.b.op("and", LOCAL, self.leaver[0]), self.leaver[1])

    def rank(self):
        return self.random.choice([0, 0, 0, 2, 2, 3])

    def condition(self):
        if self.random.random() < 0.35:
            return self.leaves() if self.random.random() < 0.5 else self.b.op("not", self.leaves())
        return super().condition()

    def block(self, depth, length=3):
        super().block(depth, length)
        if not ir.ends(self.b.block) and (depth == 3 or self.random.random() < 0.3):
            with self.b.when(self.leaves()):
                self.b.emit(ir.Store(self.tile, LOCAL, self.value(3)))
                self.exit() if self.random.random() < 0.2 else self.b.emit(ir.Return())

    def collective(self, depth):
        b = self.b
        if self.has_sub_groups and self.random.random() < 0.3:
            return super().collective(depth)
        with b.when(b.op("not", self.leaves())) if self.random.random() < 0.6 else contextlib.nullcontext():
            is_narrow = self.has_sub_groups and self.random.random() < 0.5
            for read in (True, False):
                b.emit(ir.SubGroupBarrier() if is_narrow else ir.Barrier())
                for flip in ([1] if is_narrow else [1, 2, 3]) if read else ():
                    self.record(0, b.emit(ir.Load(self.tile, b.op("xor", LOCAL, flip), ir.I64)))


def optimised(kernel):
    passes = [simplify.PRE, *simplify.PASSES, simplify.LICM, simplify.LOAD_LICM, simplify.SCALAR_PROMOTION]
    return pipeline.run(passes, simplify.simplify(kernel))


@pytest.mark.parametrize("collectives", [False, True])
def test_simplifying_keeps_results_and_errors(collectives):
    for seed in SEEDS:
        program = Program(seed, collectives)
        text = ir.to_text(program.kernel)
        expected, actual = program.run(program.kernel), program.run(optimised(program.kernel))
        assert actual == expected if isinstance(expected, list) else type(actual) is type(expected), seed
        assert ir.to_text(program.kernel) == text


@pytest.mark.parametrize("prepare", [lambda kernel: kernel, optimised], ids=["plain", "simplified"])
def test_lockstep_keeps_results_and_errors(prepare):
    for seed in SEEDS:
        program = Program(seed, True) if seed % 3 else Parting(seed)
        expected = program.run(program.kernel)
        if isinstance(expected, ki.RaceError) and isinstance(program, Parting):
            continue
        kernel = lockstep(prepare(program.kernel))
        actual = program.run(lower_counts(lower_fills(kernel)) if seed % 2 else kernel)
        if isinstance(expected, list):
            assert actual == expected, seed
            continue
        # Any one of a launch's errors will do, but a BarrierError must be reported, not run into.
        assert isinstance(actual, IndexError) or "an item missed" in str(actual), seed
        if FAILURE not in ir.sites(program.kernel):
            assert isinstance(actual, ki.BarrierError), seed


@pytest.mark.parametrize("prepare", [lambda kernel: kernel, optimised], ids=["plain", "simplified"])
def test_uniform_and_linear_values_are_so(prepare):
    """At each uniform value, every item that gets there notes it under the trips of the loops around."""
    for seed in SEEDS[::3]:
        program = Program(seed, False)
        kernel = prepare(program.kernel)
        seen = {}
        program.run(Spy(analyse(kernel), seen).kernel(kernel))
        assert all(len(values) == 1 for values in seen.values()), seed


class Spy(ir.Rewriter):
    def __init__(self, uniformity, seen):
        super().__init__()
        self.uniformity, self.seen, self.trips = uniformity, seen, []

    def block(self, block):
        if self.trips and self.trips[-1][0] is block:
            self.builder.assign(
                self.trips[-1][1], self.builder.op("add", self.builder.read(self.trips[-1][1]), 1)
            )
        super().block(block)

    def node(self, node):
        b = self.builder
        if isinstance(node, ir.Loop | ir.For):
            self.trips.append((node.blocks[0], ir.Var(ir.I64)))
            b.assign(self.trips[-1][1], 0)
            result = self.copy(node)
            self.trips.pop()
            return result
        result = self.copy(node)
        if (
            isinstance(node, ir.Value)
            and node.type is ir.I64
            and isinstance(self.uniformity.stride(node), int)
        ):
            who = ir.const(ir.I64, 0) if self.uniformity.is_uniform(node, Level.LAUNCH) else GROUP_ID
            first = b.op("sub", result, b.op("mul", LOCAL, self.uniformity.stride(node)))
            values = [first, who, *(b.read(var) for _, var in self.trips)]

            class Note(ir.Site):
                def render(_, numbers):
                    self.seen.setdefault((node, *numbers[1:]), set()).add(numbers[0])
                    return ""

            b.emit(ir.Report(Note(None, types=(ir.I64,) * len(values)), values))
        return result
