import itertools
import operator

import numpy as np
import pytest

import kernelinterface as ki
from kernelabstractions_debug import interpret
from kernelcompiler import ir
from kernelcompiler.passes.lower import lower_integers
from kernelcompiler.signature import ARGS, Example

INTEGERS = [type for type in ir.Type if type.is_int]
ITEM = ir.Id(ir.IdKind.GLOBAL)


def edges(type):
    near = [0, 7, 10, 2 ** (type.bits // 2), type.max // 3, type.max // 2, type.max]
    numbers = {sign * (number + step) for number in near for step in (-1, 0, 1) for sign in (1, -1)}
    return sorted(number for number in numbers if type.min <= number <= type.max)


def elementwise(type, count, compute, **options):
    """The lowered kernel `out[i] = compute(builder, out[i])`, and a function that runs it."""
    builder, out = ir.Builder(), ir.Buffer("out", ir.Space.GLOBAL, type, source=ARGS.item(1))
    builder.emit(ir.Store(out, ITEM, compute(builder, builder.emit(ir.Load(out, ITEM, type)))))
    kernel = lower_integers(ir.Kernel("test", builder.block, (ir.const(ir.I64, count),)), **options)
    ir.validate(kernel)

    def run(numbers, argument=None):
        data, one = np.array(numbers, type.dtype), ki.Dim3(1, 1, 1)
        example = Example(None, (argument,), ki.Geometry(one, one, 1))
        interpret(kernel, {out: data, **{param: example[param.source] for param in ir.params(kernel)}})
        return data.tolist()

    return {node.op for node in ir.walk(kernel.body) if isinstance(node, ir.Op)}, run


@pytest.mark.parametrize("type", INTEGERS, ids=str)
@pytest.mark.parametrize("op", ["floordiv", "mod"])
def test_division_by_a_param_is_pythons(op, type):
    for magic, promised in itertools.product([True, False], [0, 1, 2] if type.is_signed else [0]):
        dividends = [number for number in edges(type) if number >= 0 or promised < 2]

        def compute(builder, a, promised=promised):
            b = ir.Param(type, ARGS.item(0))
            b = builder.op("within", b, 1, type.max) if promised else b
            return builder.op(op, builder.op("within", a, 0, type.max) if promised == 2 else a, b)

        ops, run = elementwise(type, len(dividends), compute, magic=magic)
        assert not ops & {"floordiv", "mod", "within"}
        assert bool(ops & {"quot", "rem"}) == (not magic or type is ir.U64)
        for b in edges(type)[:: 1 if magic else 3]:
            if b > 0 or (b and not promised):
                expected = [type.wrap(getattr(operator, op)(a, b)) for a in dividends]
                assert run(dividends, type.dtype.type(b)) == expected, (b, magic, promised)


@pytest.mark.parametrize("type", [ir.I8, ir.I32, ir.U32, ir.I64], ids=str)
@pytest.mark.parametrize("op", ["floordiv", "mod"])
def test_division_by_a_constant_is_pythons(op, type):
    for b in (2, 7, 64, type.max, *((-1, -8, type.min) if type.is_signed else ())):
        ops, run = elementwise(type, len(edges(type)), lambda builder, a, b=b: builder.op(op, a, b))
        assert run(edges(type)) == [type.wrap(getattr(operator, op)(a, b)) for a in edges(type)]
        assert b not in (2, 64) or ops <= {"shr", "and"}


def test_an_index_becomes_a_check_and_a_wrap():
    site = ir.Site(IndexError, None, ("text", "index ", ("slot", 0)), (ir.I64,))

    def compute(builder, index):
        return builder.emit(ir.Index(index, ir.Param(ir.I64, ARGS.item(0)), site, [index]))

    _, run = elementwise(ir.I64, 4, compute, index=True)
    assert run([0, 4, -1, -5], 5) == [0, 4, 4, 0]
    for index, length in [(5, 5), (-6, 5), (ir.I64.min, 5), (ir.I64.max, 5), (0, 0), (-1, 0)]:
        with pytest.raises(IndexError, match=f"index {index},"):
            run([index] * 4, length)
