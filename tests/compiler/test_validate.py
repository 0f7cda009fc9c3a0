"""The validator refuses each kind of broken IR."""

import pytest

import kernelinterface as ki
from kernelcompiler import ir

X, ONE, HALF = ir.Id(ir.IdKind.GLOBAL), ir.const(ir.I32, 1), ir.const(ir.F32, 0.5)
SUM, SCOPE, LOOP = ir.Op("add", ir.I64, (X, X)), ir.Scope([]), ir.For(X, X, [])
VAR, SITE = ir.Var(ir.I64), ir.Site(IndexError, None, str, (ir.I64,))
MEMORY = ir.Buffer("a", ir.Space.GLOBAL, ir.F32)


def validate(body):
    ir.validate(ir.Kernel("k", body, (ir.const(ir.I64, 4),)))


def test_valid_code_passes():
    validate([SUM, ir.If(ir.TRUE, [ir.Assign(VAR, SUM), ir.Return()], []), ir.Check(ir.TRUE, SITE, [SUM])])


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        ([SUM, SUM], "once"),
        ([X], "leaf"),
        ([ir.Assign(VAR, SUM), SUM], "defined earlier"),
        ([ir.Scope([SUM]), ir.Assign(VAR, SUM)], "defined earlier"),
        ([LOOP, ir.Assign(VAR, LOOP)], "defined earlier"),
        ([ir.Return(), ir.Fence()], "nothing may follow"),
        ([SCOPE, ir.Leave(SCOPE)], "around it"),
        ([ir.Op("add", ir.I64, (X, ONE))], "operands must be"),
        ([ir.Op("add", ir.I64, (X,))], "number of operands"),
        ([ir.Op("div", ir.I64, (X, X))], "this type"),
        ([ir.Op("lt", ir.BOOL, (ir.TRUE, ir.FALSE))], "no order"),
        ([ir.Op("cast", ir.BOOL, (X,))], "cast to bool"),
        ([ir.Op("bitcast", ir.I64, (HALF,))], "one size"),
        ([ir.Assign(VAR, ONE)], "operands must be"),
        ([ir.Assign(VAR, ir.Id(ir.IdKind.LOCAL))], "Kernel.group"),
        ([ir.If(ONE, [], [])], "operands must be"),
        ([ir.Store(MEMORY, X, ir.TRUE)], "no bools"),
        ([ir.Load(MEMORY, HALF, ir.F32)], "offset"),
        ([ir.Atomic("xor", MEMORY, X, [HALF], ir.F32)], "integers"),
        ([ir.Atomic("cas", MEMORY, X, [HALF], ir.F32)], "operands must be"),
        ([ir.Check(ir.TRUE, SITE, [])], "operands must be"),
        ([ir.Barrier()], "Kernel.group"),
    ],
)
def test_broken_code_is_the_compilers_fault(body, rule):
    with pytest.raises(ir.InternalError, match=f"compiler bug.*{rule}") as caught:
        validate(body)
    assert not isinstance(caught.value, ki.CompileError)
