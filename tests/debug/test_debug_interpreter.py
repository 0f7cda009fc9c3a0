"""The interpreter on IR that is built by hand."""

import itertools
import math

import numpy as np
import pytest

from kernelabstractions_debug import interpret
from kernelcompiler import ir

ONE = (ir.const(ir.I64, 1),)


def apply(op, result, *columns):
    builder, item = ir.Builder(), ir.Id(ir.IdKind.GLOBAL)
    arrays = [*columns, np.zeros(len(columns[0]), result)]
    *inputs, out = buffers = [ir.Buffer("a", ir.Space.GLOBAL, ir.Type.of(a.dtype)) for a in arrays]
    operands = [builder.emit(ir.Load(buffer, item, buffer.element)) for buffer in inputs]
    builder.emit(ir.Store(out, item, builder.op(op, *operands, type=out.element)))
    interpret(ir.Kernel("k", builder.block, (ir.const(ir.I64, len(columns[0])),)), dict(zip(buffers, arrays)))
    return arrays[-1]


def pairs(values, dtype):
    return np.array(list(itertools.product(values, repeat=2)), dtype).T.copy()


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64"])
@pytest.mark.parametrize(
    ("op", "ufunc"), [("add", np.add), ("mul", np.multiply), ("floordiv", np.floor_divide), ("mod", np.mod)]
)
def test_integers_wrap_as_in_numpy(op, ufunc, dtype):
    info = np.iinfo(dtype)
    a, b = pairs([v for v in (info.min, -7, -1, 1, 2, 5, info.max) if v and v >= info.min], dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(apply(op, dtype, a, b), ufunc(a, b))


@pytest.mark.parametrize("op", sorted(op for op in ir.ops.MATH | ir.ops.FLOAT if hasattr(np, op)))
def test_float_functions_give_numpys_special_values(op):
    columns = pairs([0.0, -0.0, 0.3, 1, -1, 2.5, -3, 1e308, -1e308, math.inf, -math.inf, math.nan], "f8")
    columns = [columns[0], np.full(144, 1000, "i4")] if op == "ldexp" else columns[: ir.ops.ARITY[op]]
    if op == "remainder":  # NumPy's is Python's %, and C's takes the nearest multiple.
        assert apply(op, "f8", np.array([5.0]), np.array([3.0])) == -1
        return
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(apply(op, "f8", *columns), getattr(np, op)(*columns), rtol=1e-15)


def test_results_are_rounded_once():
    # Each is just above a tie between two float32s, and exactly on it as a float64.
    assert apply("cast", "f4", np.array([2**60 + 2**36 + 1])) == 2**60 + 2**37
    a, c = np.array([1 + 2**-12], "f4"), np.array([2**-80], "f4")
    assert apply("fma", "f4", a, a, c) == 1 + 2**-11 + 2**-23
    a = np.array([1 + 2**-30])
    assert apply("fma", "f8", a, a, np.array([-1.0])) == 2**-29 + 2**-60


def test_the_bits_of_a_nan_survive():
    bits = np.array([0x7F800001, 0xFFC12345], "u4")
    assert apply("bitcast", "u4", apply("bitcast", "f4", bits)).tolist() == bits.tolist()


@pytest.mark.parametrize("target", [0, 15, 17, 70, 149])
def test_a_leave_crosses_any_depth(target):
    builder, count, out = ir.Builder(), ir.Var(ir.I64), ir.Buffer("out", ir.Space.GLOBAL, ir.I64)
    scopes = []

    def nest():
        scopes.append(builder.emit(ir.Scope([])))
        with builder.inside(scopes[-1].blocks[0]):
            nest() if len(scopes) < 150 else builder.emit(ir.Leave(scopes[target]))
        builder.assign(count, builder.op("add", builder.read(count), 1))

    builder.assign(count, 0)
    nest()
    builder.emit(ir.Store(out, ir.const(ir.I64, 0), builder.read(count)))
    result = np.zeros(1, np.int64)
    interpret(ir.Kernel("k", builder.block, ONE), {out: result})
    assert result[0] == target + 1


def test_an_unchecked_access_cannot_leave_its_array():
    parent, out = np.zeros(3, np.int64), ir.Buffer("out", ir.Space.GLOBAL, ir.I64)
    with pytest.raises(IndexError, match="offset 1 of out"):
        interpret(ir.Kernel("k", [ir.Store(out, *ONE, *ONE)], ONE), {out: parent[1:2]})
    assert not parent.any()
