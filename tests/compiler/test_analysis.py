"""The shared domains, held against what the operations really give."""

import itertools
import math
import random

import pytest

from kernelcompiler import ir
from kernelcompiler.analysis.float_intervals import FloatIntervals
from kernelcompiler.analysis.intervals import TRANSFER, of_node
from kernelcompiler.analysis.offsets import Offsets
from kernelcompiler.analysis.strides import AXES, Strides
from kernelcompiler.analysis.uniformity import analyse
from kernelcompiler.analysis.variation import IRREGULAR, RUN_TIME
from kernelcompiler.ir.fold import fold
from kernelcompiler.signature import ARGS

IDS = [ir.Id(ir.IdKind.GLOBAL, axis) for axis in range(3)]
N = ir.Param(ir.I64, ARGS.item(0))


def evaluate(block, leaves):
    """Each operation's constant, or None where it is undefined."""
    known = dict(leaves)
    for node in block:
        args = [arg if isinstance(arg, ir.Const) else known[arg] for arg in node.args]
        if None in args:
            known[node] = None
        elif node.op == "select":
            known[node] = args[1 if args[0].value else 2]
        else:
            known[node] = fold(node.op, node.type, args)
    return known


@pytest.mark.parametrize("op", sorted(TRANSFER.keys() - {"cast", "select", "within"}))
@pytest.mark.parametrize("type", [ir.I8, ir.U8])
def test_a_transfer_function_holds_every_result(op, type):
    rng, arity, narrower = random.Random(op), ir.ops.ARITY[op], 0
    for _ in range(60):
        lows = [
            rng.choice([type.min, type.max - 3, rng.randint(type.min, type.max), -4, 0]) for _ in range(arity)
        ]
        operands = [
            (max(low, type.min), min(max(low, type.min) + rng.randint(0, 7), type.max)) for low in lows
        ]
        low, high = of_node(ir.Op(op, type, (ir.const(type, 0),) * arity), operands)
        for numbers in itertools.product(*(range(a, b + 1) for a, b in operands)):
            result = fold(op, type, [ir.const(type, number) for number in numbers])
            assert result is None or low <= result.value <= high, (operands, numbers)
        narrower += (low, high) != (type.min, type.max)
    assert narrower or (op in ("neg", "not") and not type.is_signed)


def test_floats_stay_in_their_intervals():
    rng, finite = random.Random(0), 0
    for _ in range(150):
        b, byte, free = ir.Builder(), ir.Param(ir.I8, ARGS.item(0)), ir.Param(ir.F32, ARGS.item(1))
        values = [b.cast(b.op(rng.choice(["and", "mod", "add"]), byte, rng.randint(2, 99)), ir.F32), free]
        for _ in range(6):
            x, y = rng.choice(values), rng.choice([*values, ir.const(ir.F32, rng.uniform(-9, 99))])
            op = rng.choice(["add", "sub", "mul", "div", "floor", "rint", "lt", "le"])
            result = b.op(op, *[x, y][: ir.ops.ARITY[op]])
            values.append(b.select(result, *rng.sample([x, y], 2)) if result.type is ir.BOOL else result)
        intervals = [*map(FloatIntervals().of, values[2:])]
        finite += sum(each.is_finite for each in intervals)
        for number in (math.nan, math.inf, -3e38, rng.uniform(-99, 99), 0.0):
            leaves = {byte: ir.const(ir.I8, rng.randrange(256)), free: ir.const(ir.F32, number)}
            known = evaluate(b.block, leaves)
            for value, (low, high, may_be_nan) in zip(values[2:], intervals):
                result = known.get(value, value).value
                assert may_be_nan if math.isnan(result) else low <= result <= high
    assert finite > 150


def test_strides_and_axes_are_those_of_the_values():
    rng, proved = random.Random(0), 0
    for _ in range(150):
        b, values = ir.Builder(), [*IDS, IDS[0], N]
        for _ in range(8):
            op = rng.choice(["add", "sub", "mul"] * 3 + ["neg", "not", "shl", "min", "xor", "floordiv"])
            operands = rng.choice(values), rng.choice([rng.choice(values), rng.randint(1, 5)])
            values.append(b.op(op, *operands[: ir.ops.ARITY[op]]))
        strides, uniformity = Strides(b.block), analyse(ir.Kernel("", b.block, (N, N, N)))
        start = {leaf: ir.const(ir.I64, rng.randint(1, 6)) for leaf in (*IDS, N)}
        here = evaluate(b.block, start)
        for axis, id in enumerate(IDS):
            there = evaluate(b.block, {**start, id: ir.const(ir.I64, start[id].value + 1)})
            for node in (node for node in b.block if here[node] and there[node]):
                step = ir.I64.wrap(there[node].value - here[node].value)
                assert strides[node].axes >> axis & 1 or not step
                if axis == 0 and isinstance(stride := uniformity.stride(node), int):
                    assert stride == step == strides[node].strides[0]
                    proved += bool(step)
    assert proved > 150


def values_of(text):
    kernel = ir.parse(text)
    return kernel, [node.args[1] for node in ir.walk(kernel.body) if isinstance(node, ir.Store)]


def test_estimates_look_through_clamps_and_round_loops():
    kernel, values = values_of("""
        kernel extents=[8, 8]
          global @a: i64
          param %n: i64
          var $first: i64
          var $second: i64
          var $third: i64
          %clamped = min global.x, %n
          %row = mul global.y, %n
          %at = add %row, %clamped
          store @a, 0, %at
          %half = floordiv global.x, 2
          store @a, 0, %half
          %loaded = load @a, global.y
          store @a, 0, %loaded
          %k = for 0, %n
            %c = read $third
            store @a, 0, %c
            %b = read $second
            assign $third, %b
            %a = read $first
            assign $second, %a
            assign $first, global.y
          %old = atomic.add @a, 0, 1
          store @a, 0, %old
    """)
    assert [*map(Strides(kernel.body).__getitem__, values)] == [
        ((1, RUN_TIME, 0), 0b11, True),
        ((0.5, 0, 0), 0b01, False),
        ((0, IRREGULAR, 0), 0b10, False),
        ((0, 1, 0), 0b10, True),
        ((IRREGULAR,) * 3, AXES, False),
    ]


def test_offsets_that_differ_only_in_spelling_are_equal():
    b, offsets, (x, y, _) = ir.Builder(), Offsets(), IDS
    first = b.op("add", b.op("mul", b.op("add", y, 1), N), b.op("shl", x, 1))
    second = b.op(
        "sub", b.op("add", b.op("mul", N, y), b.op("within", N, 0, 9)), b.op("not", b.op("add", x, x))
    )
    assert (offsets[second] - offsets[first]).terms == {(): 1}
    assert offsets.coefficients(first) == {x: 2}


def test_a_step_is_a_constant_beside_invariant_terms():
    kernel, values = values_of("""
        kernel extents=[8]
          global @a: i64
          param %n: i64
          %k = for 0, %n
            %row = max global.x, %n
            %twice = mul %k, 2
            %back = sub %row, %twice
            store @a, 0, %back
            %far = mul %k, %n
            store @a, 0, %far
            %loaded = load @a, 0
            %moving = add %k, %loaded
            store @a, 0, %moving
    """)
    (loop,) = kernel.body
    assert [Offsets().step(value, loop, set(loop.blocks[0])) for value in values] == [-2, 0, 0]
