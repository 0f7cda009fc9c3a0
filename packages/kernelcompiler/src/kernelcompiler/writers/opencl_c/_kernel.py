"""The kernel function: its declarations, statements and control flow."""

from ... import ir
from ...lowered import Lowered
from ..interface import Order
from ..names import Names, entry_point
from . import _expressions
from ._expressions import TYPES, Expression, Precedence, cast, constant, negation
from ._inlining import inlined_values
from ._memory import CMemory

# Clang refuses more than 256 open brackets. Deeper control flow is spelled with labels.
_DEEPEST = 48
_LINE_LENGTH = 110
_BOTH_SPACES = "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE"
_IDS = {
    ir.IdKind.GLOBAL: "get_global_id({})",
    ir.IdKind.LOCAL: "get_local_id({})",
    ir.IdKind.GROUP: "get_group_id({})",
    ir.IdKind.SUB_GROUP: "get_sub_group_id()",
    ir.IdKind.LANE: "get_sub_group_local_id()",
}
_FUNCTIONS = {
    "from_half": "float from_half(ushort bits) { return vload_half(0, (const half *)&bits); }",
    "to_half": "ushort to_half(float x) { ushort bits; vstore_half_rte(x, 0, (half *)&bits); return bits; }",
    "ballot": "ulong ballot(bool vote) { return as_ulong(sub_group_ballot(vote).xy); }",
    "device_fence": f"""\
#ifdef __NV_CL_C_VERSION  // Its OpenCL C has no fence with a scope.
#define device_fence(order) asm volatile("membar.gl;" ::: "memory")
#else  // This needs OpenCL C 2.0 or later. The mem_fence of 1.2 may order accesses for the group alone.
#define device_fence(order) atomic_work_item_fence({_BOTH_SPACES}, order, memory_scope_device)
#endif""",
}


def write(lowered: Lowered, order: Order = "seq_cst", scalar: bool = False) -> str:
    """The source of a program with one kernel. `scalar` asks a CPU's driver not to vectorise across items."""
    return _CWriter(lowered, order).program(lowered.sub_group_size, scalar)


class _CWriter:
    def __init__(self, lowered: Lowered, order: Order) -> None:
        self.kernel = kernel = lowered.kernel
        self.order, self.exact = order, lowered.no_wrap
        self.names = Names()
        self.preamble = {f"#pragma OPENCL FP_CONTRACT {'ON' if kernel.fastmath else 'OFF'}": None}
        self.memory = CMemory(lowered, self.names, self.preamble)
        self.inlined = inlined_values(kernel)
        self.used = {arg for node in ir.walk(kernel.body) for arg in node.args}
        self.spelled: dict[ir.Value, Expression] = {}
        self.declarations: list[str] = []
        self.lines: list[str] = []
        self.depth = 1
        self.jumps: dict[ir.Node, str] = {}
        """The statement that leaves a node from here, where `break` or `continue` does."""

    def program(self, sub_group_size: int | None, scalar: bool) -> str:
        # A driver leaves alone what its author is said to have vectorised.
        head = ["__attribute__((vec_type_hint(float4)))"] * scalar + self._head(sub_group_size)
        self._block(self.kernel.body)
        if any(value.type is ir.F64 for value in self.used):
            self.preamble = {"#pragma OPENCL EXTENSION cl_khr_fp64 : enable": None, **self.preamble}
        declarations = [f"    {line}" for line in self.declarations]
        return "\n".join([*self.preamble, "", *head, "{", *declarations, *self.lines, "}", ""])

    def _head(self, sub_group_size: int | None) -> list[str]:
        parameters, self.declarations = self.memory.interface()
        attributes = [f"reqd_work_group_size{tuple(self.kernel.group)}"] if self.kernel.group else []
        attributes += [f"intel_reqd_sub_group_size({sub_group_size})"] if sub_group_size else []
        start = f"kernel void {entry_point(self.kernel.name)}("
        signature = f"{start}{', '.join(parameters)})"
        if len(signature) > _LINE_LENGTH:
            signature = start + ",".join(f"\n    {parameter}" for parameter in parameters) + ")"
        return [*(f"__attribute__(({attribute}))" for attribute in attributes), signature]

    # Values

    def _value(self, value: ir.Value) -> Expression:
        if isinstance(value, ir.Const):
            return constant(value.type, value.value)
        if isinstance(value, ir.Id):
            return Expression(self._id(value))
        return self.spelled.get(value) or Expression(self.names[value])

    def _id(self, id: ir.Id) -> str:
        name = f"{id.kind.value}_{'xyz'[id.axis]}{'' if id.type is ir.I32 else f'_{id.type}'}"
        if name not in self.names:
            self.names[name] = name
            self.declarations.append(f"const {TYPES[id.type]} {name} = {_IDS[id.kind].format(id.axis)};")
        return name

    def _variable(self, var: ir.Var) -> str:
        if var not in self.names:  # Reading one with no value would be undefined, not just arbitrary.
            self.declarations.append(f"{TYPES[var.type]} {self.names.add(var, var.name, 'v')} = 0;")
        return self.names[var]

    def _helper(self, name: str) -> str:
        self.preamble[_FUNCTIONS[name]] = None
        return name

    def _expression(self, node: ir.Value, args: list[Expression]) -> Expression:
        match node:
            case ir.Op():
                if node.op in _FUNCTIONS:
                    self._helper(node.op)
                return _expressions.operation(node, args, node in self.exact)
            case ir.Read():
                return Expression(self._variable(node.var))
            case ir.Load():
                return self.memory.place(node.buffer, args[0], node.type)
            case ir.LoadVector():
                return self.memory.place(node.buffer, args[0], node.type, node.count)
            case ir.Element():
                return Expression(f"{args[0].text}.s{int(args[1].text):x}")
            case ir.Atomic():
                return self.memory.atomic(node, args)
            case ir.Ballot():
                return _expressions.call(self._helper("ballot"), *args)
            case ir.Shuffle():
                return _expressions.call("sub_group_shuffle", args[0], cast(args[1], ir.U32))
        ir.refuse(node, "the OpenCL C writer")

    def _define(self, node: ir.Value, args: list[Expression]) -> None:
        expression = self._expression(node, args)
        if node in self.inlined or isinstance(node, ir.Element):
            self.spelled[node] = expression
        elif node not in self.used and not node.effects.only_reads:
            self._line(f"{expression.text};")
        else:
            type = TYPES[node.type] + str(getattr(node, "count", ""))
            self._line(f"{type} {self.names.add(node, '')} = {expression.text};")
        if isinstance(node, ir.Atomic) and node.op == "store":
            self.spelled[node] = constant(node.type, 0)

    # Statements

    def _line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def _block(self, block: ir.Block) -> None:
        for node in block:
            args = [self._value(arg) for arg in node.args]
            if isinstance(node, ir.If):
                self._if(node, args[0])
            elif isinstance(node, ir.Loop | ir.For):
                self._loop(node, args)
            elif isinstance(node, ir.Scope):
                self._block(node.blocks[0])
                self._place_label(node, "end")
            elif isinstance(node, ir.Value):
                self._define(node, args)
            else:
                self._line(f"{self._statement(node, args)};")

    def _statement(self, node: ir.Node, args: list[Expression]) -> str:
        match node:
            case ir.Assign():
                return f"{self._variable(node.var)} = {args[0].text}"
            case ir.Store():
                return f"{self.memory.place(node.buffer, args[0], node.args[1].type).text} = {args[1].text}"
            case ir.StoreVector():
                element, count = node.buffer.element, len(args) - 1
                vector = _expressions.call(f"({TYPES[element]}{count})", *args[1:])
                return f"{self.memory.place(node.buffer, args[0], element, count).text} = {vector.text}"
            case ir.Leave():
                return self.jumps.get(node.target) or f"goto {self._label(node.target, 'end')}"
            case ir.Barrier():
                return f"barrier({_BOTH_SPACES})"
            case ir.SubGroupBarrier():
                return f"sub_group_barrier({_BOTH_SPACES})"
            case ir.Fence():
                return f"{self._helper('device_fence')}(memory_order_{self.order})"
        ir.refuse(node, "the OpenCL C writer")

    # Control flow

    def _label(self, node: ir.Node, role: str) -> str:
        return self.names.get((node, role)) or self.names.add((node, role), role)

    def _place_label(self, node: ir.Node, role: str) -> None:
        if (node, role) in self.names:
            self.lines.append(f"{'    ' * (self.depth - 1)}{self.names[node, role]}:;")

    def _braced(self, head: str, block: ir.Block) -> None:
        self._line(f"{head} {{")
        self.depth += 1
        self._block(block)
        self.depth -= 1
        self._line("}")

    def _if(self, node: ir.If, condition: Expression) -> None:
        then, otherwise = node.blocks
        if not then or (ir.ends(otherwise) and not ir.ends(then)):
            condition, then, otherwise = negation(condition), otherwise, then
        if self.depth > _DEEPEST:
            self._line(f"if ({negation(condition).text}) goto {self._label(node, 'else')};")
            self._block(then)
            self._line(f"goto {self._label(node, 'end')};")
            self._place_label(node, "else")
            self._block(otherwise)
            self._place_label(node, "end")
        elif len(then) == 1 and ir.ends(then):
            self._line(f"if ({condition.text}) {self._statement(then[0], [])};")
            self._block(otherwise)
        else:
            self._braced(f"if ({condition.text})", then)
            if otherwise and not ir.ends(then):
                self.lines.pop()
                self._braced("} else", otherwise)
            else:
                self._block(otherwise)

    def _loop(self, node: ir.Loop | ir.For, args: list[Expression]) -> None:
        start = test = step = ""
        if isinstance(node, ir.For):
            name = self.names.add(node, "k")
            start, step = f"{TYPES[node.type]} {name} = {args[0].text}", f"{name}++"
            test = f"{name} < {args[1].at(Precedence.SUM)}"
        outer, body = self.jumps, node.blocks[0]
        if self.depth > _DEEPEST:
            self._flat_loop(node, start, test, step)
        else:
            self.jumps = {node: "break"} | ({body[-1]: "continue"} if body and body[-1].blocks else {})
            self._braced(f"for ({start}; {test}; {step})" if start else "while (true)", body)
            self.jumps = outer
        self._place_label(node, "end")

    def _flat_loop(self, node: ir.Node, start: str, test: str, step: str) -> None:
        again = self._label(node, "again")
        self._line(f"{start};")
        self._place_label(node, "again")
        if test:
            self._line(f"if (!({test})) goto {self._label(node, 'end')};")
        self._block(node.blocks[0])
        self._line(f"{step}; goto {again};")
