"""A lowered kernel as LLVM text."""

import dataclasses
import math
from collections.abc import Sequence

from ... import ir
from ...analysis.ranges import LIMIT
from ...lowered import Device, Lowered
from ...lowered.arguments import REPORTS
from ...passes.collectives import linear_local_id
from ...passes.simt.tuning import work
from ..llvm import Function, Module, Operand, Routines, apply, constant, type_name
from ..names import entry_point
from . import _instructions
from ._machine import TRIPLE
from ._memory import GLOBAL, PtxMemory, parameters

DEVICE = Device(
    gpu=True,
    plain_buffers=False,
    bell=True,
    limits_registers=True,
    max_argument_bytes=4096,
    atomics=_instructions.ATOMICS,
    flushing_atomics=_instructions.FLUSHING_ATOMICS,
    nodes=frozenset((ir.Count, ir.Ballot, ir.Shuffle, ir.Converged, ir.Extreme, ir.LoadVector, ir.Prefetch)),
)
_UNROLLED_NODES = 200
_FULLY_UNROLLED_NODES = 512


def device_for(architecture: int) -> Device:
    """`DEVICE`, without what only newer cards have."""
    kinds = (kind for kind in DEVICE.atomics if architecture >= 90 or kind[0] != ir.BF16.add_bits)
    return dataclasses.replace(DEVICE, atomics=frozenset(kinds))


def write_llvm(lowered: Lowered) -> str:
    """A module with one kernel, which `names.entry_point` names."""
    module = Module(f'target triple = "{TRIPLE}"')
    kernel, module.routines = lowered.kernel, Routines(module, lowered.kernel)
    # The bound keeps each thread's registers so few that a whole group fits.
    threads = ",".join(map(str, kernel.group or (lowered.max_group_size,)))
    bound = f'"nvvm.{"reqntid" if kernel.group else "maxntid"}"="{threads}"'
    bound += f' "nvvm.maxnreg"="{lowered.max_registers}"' if lowered.max_registers else ""
    head = f"ptx_kernel void @{entry_point(kernel.name)}({parameters(lowered)})"
    code = module.function(f"{head} convergent nounwind {bound}")
    memory = PtxMemory(code, lowered)
    _PtxWriter(memory, dict(memory.params.items()), {}).block(kernel.body)
    code.terminate("ret void")
    return str(module)


def _unrolling(loop: ir.For) -> str:
    """Unrolled loads merge and overlap. LLVM's own choice is timid, and forbids ptxas to do more."""
    if isinstance(loop, ir.Rolled):
        return '!"llvm.loop.unroll.disable"'
    size, (start, stop) = _unrolled_size(loop.blocks[0]), loop.args
    if isinstance(start, ir.Const) and isinstance(stop, ir.Const):
        if (stop.value - start.value) * size <= _FULLY_UNROLLED_NODES:
            return '!"llvm.loop.unroll.full"'
    count = next((count for count in (8, 4, 2) if count * size <= _UNROLLED_NODES), 1)
    if count > 1:
        return f'!"llvm.loop.unroll.count", i32 {count}'
    # Longer trips overlap only at the cost of registers.
    return '!"llvm.loop.unroll.disable"' if size < math.inf else ""


def _unrolled_size(body: ir.Block) -> float:
    """Infinite if it holds a loop or a barrier, which leave little to gain."""
    nested = any(
        node.effects.repeats or node.effects.convergent for node in ir.walk(body, closed=ir.Unlikely)
    )
    return math.inf if nested else work(body)


class _PtxWriter:
    def __init__(self, memory: PtxMemory, operands: dict[ir.Node, Operand], outlined: dict[str, str]) -> None:
        self.memory, self.code, self.kernel = memory, memory.code, memory.lowered.kernel
        self.operands, self.outlined = operands, outlined
        """The latter has the name of each function so far, by its text."""
        self.ids: dict[object, Operand] = {}
        """Those that have been read on every path to this point."""
        self.slots: dict[ir.Var, str] = {}
        self.exits: dict[ir.Node, str] = {}
        self.is_cold = False
        """Whether it is writing the report of an error."""

    def block(self, block: ir.Block) -> None:
        count = len(self.ids)
        for node in block:
            result = self._node(node, [self._operand(arg) for arg in node.args])
            if result is not None:
                self.operands[node] = result
        while len(self.ids) > count:
            self.ids.popitem()

    def _operand(self, value: ir.Value) -> Operand:
        if isinstance(value, ir.Const):
            return constant(value.type, value.value)
        if not isinstance(value, ir.Id):
            return self.operands[value]
        if (key := (value.kind, value.axis, value.type)) not in self.ids:
            self.ids[key] = self._id(value)
        return self.ids[key]

    def _node(self, node: ir.Node, args: list[Operand]) -> Operand | None:
        code = self.code
        match node:
            case ir.Op():
                return self._operation(node, args)
            case ir.Extreme():
                return code.intrinsic(f"{node.op}imum", *args)
            case ir.Read():
                return code.load(node.type, 0, self._slot(node.var))
            case ir.Assign():
                code.store(args[0], self._slot(node.var))
            case ir.Load() | ir.Store() | ir.Atomic() | ir.LoadVector() | ir.StoreVector():
                return self._access(node, node.buffer, self._pointer(node.buffer, node.args[0]), args[1:])
            case ir.Prefetch():
                _instructions.prefetch(code, self._pointer(node.buffer, node.args[0]))
            case ir.Element():
                return code.extract(*args)
            case ir.Fence():
                code.call("void", "llvm.nvvm.membar.gl")
            case ir.If():
                self._branch(node, args[0])
            case ir.Leave():
                code.jump(self.exits[node.target])
            case ir.Outlined():
                self._call(node.blocks[0])
            case ir.Scope() | ir.Loop() | ir.For():
                self._construct(node, args)
            case (
                ir.Barrier() | ir.Count() | ir.SubGroupBarrier() | ir.Ballot() | ir.Shuffle() | ir.Converged()
            ):
                return _instructions.collective(code, node, args)
            case _:
                ir.refuse(node, "the PTX writer")
        return None

    def _slot(self, var: ir.Var) -> str:
        """It starts at 0, since LLVM takes a branch on an undefined value to be impossible."""
        if var not in self.slots:
            self.slots[var] = self.code.slot(type_name(var.type))
            self.code.slots.append(f"store {constant(var.type, 0)}, ptr {self.slots[var]}")
        return self.slots[var]

    def _pointer(self, buffer: ir.Buffer, offset: ir.Value) -> str:
        """A small constant is added after widening, so that neighbours share an address, and can merge.

        That changes nothing, because `narrow` leaves a margin between any offset and where 32 bits wrap.
        """
        if isinstance(offset, ir.Op) and offset.op == "add" and isinstance(step := offset.args[1], ir.Const):
            if abs(step.value) < ir.I32.max - LIMIT:
                return self.memory.pointer(buffer, self._offset(offset.args[0]), step.value)
        return self.memory.pointer(buffer, self._offset(offset))

    def _offset(self, offset: ir.Value) -> Operand:
        """LLVM would widen a choice of 0 before it chooses, in five instructions for two."""
        match offset:
            case ir.Op(op="select", type=ir.I32, args=(passed, usual, ir.Const(value=0))):
                choices = self._operand(usual), _instructions.hidden_zero(self.code)
                return apply(self.code, "select", ir.I32, [self._operand(passed), *choices])
        return self._operand(offset)

    def _operation(self, node: ir.Op, args: list[Operand]) -> Operand:
        if node.op == "add" and node.type.is_float and self.kernel.fastmath:
            for old, term in (node.args, node.args[::-1]):
                match term:  # This is one predicated instruction, which LLVM would not contract.
                    case ir.Op(op="select", args=(skips, ir.Const(value=0), ir.Op(op="mul", args=factors))):
                        total = self.code.intrinsic("fma", *map(self._operand, (*factors, old)))
                        return apply(
                            self.code, "select", node.type, [*map(self._operand, (skips, old)), total]
                        )
        match node.op, node.args:
            case "from_bfloat", (ir.Op(op="to_bfloat", args=(wide,)),) if wide in self.operands:
                return _instructions.round_to_bfloat(self.code, self._operand(wide))
            case "and", (ir.Op(op="le", args=(ir.Const(value=0), a)), ir.Op(op="lt", args=(b, end))):
                if a is b and a.type.is_int and a.type.is_signed:
                    # One comparison, which LLVM only finds if it knows the end's sign.
                    length = apply(self.code, "max", a.type, [self._operand(end), constant(a.type, 0)])
                    sides = (
                        apply(self.code, "cast", a.type.unsigned, [x]) for x in (self._operand(a), length)
                    )
                    return apply(self.code, "lt", ir.BOOL, [*sides])
        return _instructions.operation(self.code, node, args, self.kernel.fastmath)

    def _access(self, node: ir.Node, buffer: ir.Buffer, pointer: str, args: list[Operand]) -> Operand | None:
        if isinstance(node, ir.Atomic):
            return _instructions.atomic(self.code, node, pointer, args)
        if isinstance(node, ir.Value):
            count = node.count if isinstance(node, ir.LoadVector) else 0
            return self.memory.load(buffer, pointer, node.type, count)
        self.memory.store(buffer, pointer, args[0] if isinstance(node, ir.Store) else self._vector(args))
        return None

    def _vector(self, elements: Sequence[Operand]) -> Operand:
        vector = Operand(elements[0].type, len(elements), "poison")
        for k, element in enumerate(elements):
            vector = self.code.value(vector.type, vector.lanes, f"insertelement {vector}, {element}, i32 {k}")
        return vector

    # Control

    def _branch(self, node: ir.If, condition: Operand) -> None:
        code = self.code
        then, otherwise, after = map(code.new_label, ("then", "else", "after"))
        code.branch(condition, then, otherwise, False if isinstance(node, ir.Unlikely) else None)
        for label, block in zip((then, otherwise), node.blocks):
            code.start(label)
            was_cold = self.is_cold
            self.is_cold |= isinstance(node, ir.Unlikely) and any(REPORTS in n.buffers_used for n in block)
            self.block(block)
            self.is_cold = was_cold
            code.jump(after)
        code.start(after)

    def _call(self, block: ir.Block) -> None:
        nodes, module = dict.fromkeys(ir.walk(block)), self.code.module
        used = dict.fromkeys(arg for node in nodes for arg in node.args if arg not in nodes)
        given = {value: self.operands[value] for value in used if not isinstance(value, ir.Const | ir.Id)}
        operands: dict[ir.Node, Operand] = {v: Operand(v.type, 0, f"%arg{k}") for k, v in enumerate(given)}
        starts = {
            buffer: f"%start{k}"
            for k, buffer in enumerate(dict.fromkeys(b for n in nodes for b in n.buffers_used))
        }
        parameters = [*map(str, operands.values()), *(f"{GLOBAL} {start}" for start in starts.values())]
        code = Function(module, f"internal void @NAME({', '.join(parameters)}) convergent noinline nounwind")
        _PtxWriter(self.memory.inside(code, starts), operands, self.outlined).block(block)
        code.terminate("ret void")
        if (text := str(code)) not in self.outlined:
            self.outlined[text] = f"@outlined{len(self.outlined)}"
            code.head = code.head.replace("@NAME", self.outlined[text])
            module.functions.append(code)
        args = [*map(str, given.values()), *(f"{GLOBAL} {self.memory.starts[buffer]}" for buffer in starts)]
        self.code.emit(f"call void {self.outlined[text]}({', '.join(args)})")

    def _construct(self, node: ir.Node, args: list[Operand]) -> None:
        code = self.code
        after = self.exits[node] = code.new_label("after")
        if isinstance(node, ir.For):
            self._count(node, args[0], args[1], after)
        else:
            code.start(top := code.new_label("top"))
            self.block(node.blocks[0])
            code.jump(top if isinstance(node, ir.Loop) else after)
        code.start(after)

    def _count(self, node: ir.For, start: Operand, stop: Operand, after: str) -> None:
        code, counter = self.code, self._slot(ir.Var(node.type))
        code.store(start, counter)
        body = code.new_label("for")
        code.branch(apply(code, "lt", ir.BOOL, [start, stop]), body, after)
        code.start(body)
        value = self.operands[node] = code.load(node.type, 0, counter)
        self.block(node.blocks[0])
        following = code.value(node.type, 0, f"add {'nsw' if node.type.is_signed else 'nuw'} {value}, 1")
        code.store(following, counter)
        again = apply(code, "lt", ir.BOOL, [following, stop])
        tail = ""
        if hint := _unrolling(node):
            name = f"!{len(code.module.lines)}"
            code.module.lines.append(f"{name} = distinct !{{{name}, !{{{hint}}}}}")
            tail = f", !llvm.loop {name}"
        code.terminate(f"br {again}, label %{body}, label %{after}{tail}")

    # Ids

    def _id(self, node: ir.Id) -> Operand:
        code, type = self.code, node.type
        if node.kind is ir.IdKind.SUB_GROUP:
            builder = ir.Builder()
            warp = builder.cast(builder.op("shr", linear_local_id(builder, self.kernel), 5), type)
            self.block(builder.block)
            return self._operand(warp)
        if node.kind is ir.IdKind.LANE:
            return self._register("laneid", type)
        group, local = (self._register(f"{name}.{'xyz'[node.axis]}", type) for name in ("ctaid", "tid"))
        if node.kind is not ir.IdKind.GLOBAL:
            return local if node.kind is ir.IdKind.LOCAL else group
        sizes = self.kernel.group
        size = constant(type, sizes[node.axis]) if sizes else self._register(f"ntid.{'xyz'[node.axis]}", type)
        # One launch has at most 2**31 threads along an axis.
        first = code.value(type, 0, f"mul nuw nsw {group}, {size.text}")
        return code.value(type, 0, f"add nuw nsw {first}, {local.text}")

    def _register(self, name: str, type: ir.Type) -> Operand:
        if self.is_cold:  # Read again, so that the first reading holds no register until here.
            text = self.code.assign(f'call i32 asm sideeffect "mov.u32 $0, %{name};", "=r"() nounwind')
        else:
            text = self.code.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}")
        value = Operand(ir.U32, 0, text)
        return apply(self.code, "cast", type, [value])
