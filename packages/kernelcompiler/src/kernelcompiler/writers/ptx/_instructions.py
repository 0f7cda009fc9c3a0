"""The hardware's own instructions: atomics, warp operations, and conversions and approximations."""

from collections.abc import Sequence

from ... import ir
from ...lowered import atomic_kinds
from ..llvm import Function, Operand, apply, constant

ATOMICS = (
    atomic_kinds(["add", "and", "or", "xor", "swap", "cas", "load", "store"], (ir.U32, ir.U64))
    | atomic_kinds(["min", "max"], (ir.I32, ir.U32, ir.I64, ir.U64))
    | atomic_kinds(["add"], (ir.F32, ir.F64))
    # The hardware adds only pairs, in global memory. ptxas makes a loop of any other such addition.
    | atomic_kinds(ir.ops.SHORT_SUMS, (ir.U32,), (ir.Space.GLOBAL,))
)
FLUSHING_ATOMICS = atomic_kinds(["add"], (ir.F32,), (ir.Space.GLOBAL,))

_REGISTERS = {"i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}
_RETURNS = "nounwind willreturn"
_WHOLE_WARP = constant(ir.I32, -1)


def operation(code: Function, node: ir.Op, args: Sequence[Operand], fastmath: bool) -> Operand:
    if node.op == "from_half":
        return _pure(code, "cvt.f32.f16", ir.F32, *args)
    if node.op == "to_half":
        return _pure(code, "cvt.rn.f16.f32", ir.U16, *args)
    if node.op == "from_bfloat":  # `cvt` would take two instructions for the upper half of a word.
        return _pure(code, "mov.b32", ir.F32, constant(ir.U16, 0), *args, places="$0, {$1, $2}")
    # LLVM converts these in pairs where it can, and in software before compute capability 8.0.
    if node.op == "to_bfloat":
        short = code.compute(f"fptrunc {args[0]} to bfloat")
        return code.value(ir.U16, 0, f"bitcast bfloat {short} to i16")
    if node.op == "hardware_exp2":
        return _pure(code, "ex2.approx.ftz.f32", ir.F32, *args)
    if node.op == "hardware_saturate":
        return _pure(code, "cvt.sat.f32.f32", ir.F32, *args)
    # LLVM takes its own roots and quotients to be cheap, and moves them out of the branches that guard them.
    if node.op == "div" and not fastmath and args[1].number is None:
        name, operands = ("rcp", args[1:]) if args[0].number == 1 else ("div", args)
        return _pure(code, f"{name}.rn.f{node.type.bits}", node.type, *operands)
    if node.op == "sqrt":
        rounding = "approx" if fastmath and node.type is ir.F32 else "rn"
        return _pure(code, f"sqrt.{rounding}.f{node.type.bits}", node.type, *args)
    return apply(code, node.op, node.type, args, fastmath)


def round_to_bfloat(code: Function, value: Operand) -> Operand:
    """As the upper half of a pair, it is a float32 already. Converting a lone one is also much slower."""
    pair = code.compute(f"insertelement <2 x float> zeroinitializer, {value}, i32 1")
    short = code.compute(f"fptrunc <2 x float> {pair} to <2 x bfloat>")
    return code.value(ir.F32, 0, f"bitcast <2 x bfloat> {short} to float")


def hidden_zero(code: Function) -> Operand:
    """LLVM only knows that it is a multiple of 16. The assembler knows the rest."""
    zero = code.value(ir.I32, 0, f'call i32 asm "mov.b32 $0, 0;", "=r"() {_RETURNS} memory(none)')
    return apply(code, "and", ir.I32, [zero, constant(ir.I32, -16)])


def _pure(code: Function, instruction: str, type: ir.Type, *args: Operand, places: str = "") -> Operand:
    result = constant(type, 0).type_name
    places = places or ", ".join(f"${k}" for k in range(len(args) + 1))
    registers = ",".join(_REGISTERS[name] for name in (result, *(arg.type_name for arg in args)))
    assembly = f'asm "{instruction} {places};", "={registers}"({", ".join(map(str, args))})'
    return code.value(type, 0, f"call {result} {assembly} {_RETURNS} memory(none)")


def atomic(code: Function, node: ir.Atomic, pointer: str, operands: Sequence[Operand]) -> Operand:
    """As assembly, because LLVM's choice between an instruction and a loop varies with its version."""
    type, zero = node.type, constant(node.type, 0)
    where = "relaxed.gpu.global" if node.buffer.space is ir.Space.GLOBAL else "relaxed.cta.shared"
    kind = "b" if node.op not in ("add", "min", "max") else "f" if type.is_float else "us"[type.is_signed]
    register = _REGISTERS[zero.type_name]
    inputs = ",".join(("l", *(register for _ in operands), "~{memory}"))
    args = ", ".join((pointer, *map(str, operands)))
    if node.op == "store":
        code.emit(
            f'call void asm sideeffect "st.{where}.b{type.bits} [$0], $1;", "{inputs}"({args}) {_RETURNS}'
        )
        return zero
    op = {"load": f"ld.{where}", "swap": f"atom.{where}.exch"}.get(node.op, f"atom.{where}.{node.op}")
    rest = "".join(f", ${k + 2}" for k in range(len(operands)))
    if short := ir.ops.SHORT_SUMS.get(node.op):
        instruction = f"atom.{where}.add.noftz.{short}x2"
    else:
        instruction = f"{op}.{kind}{type.bits}"
    assembly = f'"{instruction} $0, [$1]{rest};", "={register},{inputs}"'
    return Operand(
        type, 0, code.assign(f"call {zero.type_name} asm sideeffect {assembly}({args}) {_RETURNS}")
    )


def prefetch(code: Function, pointer: str) -> None:
    code.emit(f'call void asm sideeffect "prefetch.global.L1 [$0];", "l"({pointer}) {_RETURNS}')


def collective(code: Function, node: ir.Node, args: Sequence[Operand]) -> Operand | None:
    """All of a warp's threads take part, as `lockstep` sees to. The mask may name lanes that do not exist."""
    if isinstance(node, ir.Count):
        vote = apply(code, "cast", ir.I32, args)
        return Operand(ir.I32, 0, code.call("i32", "llvm.nvvm.barrier0.popc", vote))
    if isinstance(node, ir.Ballot):
        bits = Operand(ir.U32, 0, code.call("i32", "llvm.nvvm.vote.ballot.sync", _WHOLE_WARP, *args))
        return apply(code, "cast", ir.U64, [bits])
    if isinstance(node, ir.Converged):
        lanes = Operand(ir.I32, 0, code.call("i32", "llvm.nvvm.activemask"))
        return apply(code, "eq", ir.BOOL, [lanes, _WHOLE_WARP])
    if isinstance(node, ir.Shuffle):
        return _shuffle(code, *args)
    if isinstance(node, ir.SubGroupBarrier):
        code.call("void", "llvm.nvvm.bar.warp.sync", _WHOLE_WARP)
    else:
        code.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", "i32 0")
    return None


def _shuffle(code: Function, value: Operand, lane: Operand) -> Operand:
    count = value.type.size // 4
    words = code.value(ir.I32, count, f"bitcast {value} to <{count} x i32>")
    for k in range(count):
        word = code.extract(words, k)
        moved = code.call("i32", "llvm.nvvm.shfl.sync.idx.i32", _WHOLE_WARP, word, lane, "i32 31")
        words = code.value(ir.I32, count, f"insertelement {words}, i32 {moved}, i32 {k}")
    return code.value(value.type, 0, f"bitcast {words} to {value.type_name}")
